//! The stages that a change would go out in, if it were made now and no other were on its way.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;

use super::{
    follower::{Clearance, Follower, Role},
    part::{Change, Part, Place},
    review::{Declared, Review, Turn},
    roll_call::RollCalls,
};
use crate::model::{
    group::Group,
    policy::Policy,
    restart::Stage,
    source::{KeySet, Source, SourceRef},
};

/// A workload that would restart.
pub struct Prospect<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    /// The sources that it would restart for, each with its new content unless it is deleted.
    pub changes: Vec<(&'a SourceRef, Option<&'a Source>)>,
    /// Some other hold would keep it.
    pub is_kept: bool,
    /// The change is a fix for it, or a return to its last good content.
    pub goes_ahead: bool,
}

/// The stages of each of `prospects`, in their order. One that would wait for nobody, and that nobody would wait for,
/// has none.
pub fn forecast(prospects: &[Prospect], now: Timestamp) -> Vec<Vec<Stage>> {
    let mut followers: BTreeMap<_, _> = prospects.iter().map(|it| (it.group.id().clone(), it.follower())).collect();
    let (mut declared, mut orders) = (Declared::new(), HashMap::<_, BTreeSet<_>>::new());
    for (id, follower) in &followers {
        declared.entry(id.namespace.clone()).or_default().insert(id.clone(), follower.stage);
        for part in follower.parts.iter().filter(|_| follower.wants_pods) {
            orders.entry((id.namespace.clone(), part.source.clone())).or_default().insert(follower.stage);
        }
    }
    // One that waits for a lower stage lines up later, and so behind all that do not.
    let at_first = Review::of(&followers, &declared, &RollCalls::default(), now);
    for (id, follower) in &mut followers {
        let turn = at_first.answers.get(id).map(|answer| &answer.turn);
        follower.risk.tells_nothing |= matches!(turn, Some(Turn::Wait(_, Stage::Declared(_))));
    }
    let review = Review::of(&followers, &Declared::new(), &RollCalls::default(), now);
    let stages = |prospect: &Prospect| {
        let (id, follower) = followers.get_key_value(prospect.group.id()).filter(|it| it.1.role == Role::TakesTurns)?;
        let is_ordered =
            |part: &Part| orders.get(&(id.namespace.clone(), part.source.clone())).is_some_and(|it| it.len() > 1);
        let declared = follower.parts.iter().any(is_ordered).then_some(Stage::Declared(follower.stage));
        // One that is kept goes after those that are not.
        let is_left = review.answers.get(id).is_some_and(|answer| answer.turn == Turn::Undecided);
        let default = review.stages.get(id).copied().or(is_left.then_some(Stage::LAST_DEFAULT));
        Some(declared.into_iter().chain(default).collect())
    };
    prospects.iter().map(|prospect| stages(prospect).unwrap_or_default()).collect()
}

impl Prospect<'_> {
    fn follower(&self) -> Follower {
        let part = |&(source, found): &(&SourceRef, Option<&Source>)| Part {
            change: Change::of(self.group.id(), source, found, self.policy.staging),
            ..Part::new(source, found, &KeySet::ALL, Place::Waiting(None))
        };
        let follower = Follower::new(self.group, self.policy, self.changes.iter().map(part).collect(), self.goes_ahead);
        Follower { clearance: if self.is_kept { Clearance::Kept } else { Clearance::FREE }, ..follower }
    }
}
