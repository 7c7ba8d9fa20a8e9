//! Keeping the snapshots in step with their users. This is no visit's business, since a snapshot is shared, and
//! outlives the template that it was taken for.
//!
//! One loop deletes those that nothing names. Another mends what a vanished, forged or outdated one has broken, and is
//! never kept waiting by the first. A third tells of the pods that are left on snapshots outside restamp's scope. None
//! makes a request while there is nothing to do.

mod chores;
mod collection;
mod evictions;
mod forgeries;
mod mending;
mod stranded;
mod telling;
mod turns;

use jiff::SignedDuration;

use self::{collection::Collection, mending::Mending};
use super::reconcile::Reconciler;
use crate::model::policy::Pinnable;

/// Runs until it is dropped.
pub async fn keep(reconciler: &Reconciler, grace: SignedDuration) {
    collection::warn_of_leftovers(reconciler);
    if reconciler.defaults.pinnable != Pinnable::NOTHING {
        let (collection, mending) = (Collection::new(reconciler, grace), Mending::new(reconciler));
        tokio::join!(collection.run(), mending.run(), stranded::report(reconciler));
    }
}
