//! A rollout: a new stamp on the template.
//!
//! The controller bumps the trigger field, and the webhook moves the stamp and the record within that
//! same write. The two always move together, unless another webhook drops the stamp.

use jiff::Timestamp;

use super::effect::Effect;
use crate::model::{
    decide::{self, Decision, StampReason},
    group::Group,
    policy::Policy,
    record::Marks,
    source::ConfigHash,
};

/// `marks` are the holder's, with whatever else is due.
pub fn bumped(marks: Marks, hash: ConfigHash, now: Timestamp) -> Marks {
    Marks { requested: Some(decide::request(hash, now)), ..marks }
}

/// For a bump that came back with the record unmoved. Either the webhook was not reached, or it found
/// nothing to do. Taking its decision here, on a `live` reading, tells which.
pub fn fall_back(
    group: &Group,
    policy: &Policy,
    live: &Decision,
    bumped_for: ConfigHash,
    now: Timestamp,
) -> Option<Effect> {
    Effect::mark(&group.holder, StampReason::Requested(Some(bumped_for)).marks(group, policy, live, now)?)
}
