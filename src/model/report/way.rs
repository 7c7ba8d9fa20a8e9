//! Where one follower is on a change's way, as a reader can tell from its record and its pods.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    reach::{Exposure, Reach},
    standing::Standing,
};
use crate::model::{
    group::Group,
    health::{Steadiness, Trial, steadiness},
    policy::Policy,
    restart::Stage,
    schedule::{FEWEST, Tried, Verdict, stage_at},
    source::{SourceKind, SourceRef},
    workload::Pod,
};

/// In the order in which a bar shows them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Lot {
    Passed,
    Failed,
    Inconclusive,
    Rolling,
    Waiting,
    Halted,
}

#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// As the default stages see it, in which a pass takes the pause.
    lot: Lot,
    /// `None` if it has yet to get the change.
    tried: Option<Tried>,
    declared: i32,
    held_in: Option<Stage>,
    /// The change may have default stages, and it counts towards them.
    counts: bool,
    /// It had not failed, and may well have passed.
    is_undone_by_hand: bool,
}

/// All that a reader has of one follower.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    pub group: &'a Group,
    pub policy: &'a Policy,
    pub standing: &'a Standing,
    pub pods: Option<&'a [Pod]>,
    pub now: Timestamp,
}

impl Position {
    /// `None` if the source's latest change, which was `written` then, does not concern it.
    pub fn of(sighting: Sighting, source: &SourceRef, written: Option<Timestamp>) -> Option<Self> {
        let Sighting { group, policy, standing, pods, now } = sighting;
        let (record, reach) = (group.record()?, Reach::of(group, standing, source, written));
        let is_kept_out = standing.undone.contains(source) && !reach.is_due;
        let (lot, tried) = match reach.exposure {
            _ if is_kept_out && record.halts().any(|(halted, _)| halted == source) => (Lot::Halted, None),
            _ if is_kept_out => (Lot::Failed, Some(Tried::undone(record, now))),
            _ if reach.is_due => (Lot::Waiting, None),
            Exposure::Pinned | Exposure::Unpinned => {
                // The verdict on a restart for another source says nothing about this change.
                let last = record.restarts.last().filter(|last| last.delivers(source))?;
                let tried = Tried::of(group, policy, record, source, now)?;
                let lot = match (
                    tried.verdict,
                    steadiness(&Trial::at_a_glance(group, last, pods, now), policy.staging.pause),
                ) {
                    (Verdict::Passed, _) => Lot::Passed,
                    (Verdict::Failed, _) => Lot::Failed,
                    (Verdict::Pausing, Steadiness::By(time)) if time <= now && tried.has_ended => Lot::Passed,
                    (Verdict::Pausing, Steadiness::By(time)) if time <= now => Lot::Inconclusive,
                    _ if tried.is_undecided() && tried.is_recent(now) => Lot::Rolling,
                    _ => Lot::Inconclusive,
                };
                (lot, Some(tried))
            }
            _ => return None,
        };
        let may_have_stages = source.kind == SourceKind::ConfigMap && policy.staging.is_on();
        Some(Self {
            lot,
            tried,
            declared: policy.stage,
            held_in: record.restarts.held().and_then(|held| held.stage_for(source)).filter(|_| tried.is_none()),
            counts: may_have_stages && group.has_healthy_pods_at_stake(),
            is_undone_by_hand: is_kept_out && lot == Lot::Failed && standing.failure.is_none(),
        })
    }

    fn tried_at(&self) -> Option<Timestamp> {
        self.tried.map(|tried| tried.at)
    }

    /// Where there is no pause, a rollout has passed once it has ended.
    fn lot_without_a_pause(self) -> Lot {
        match self.tried {
            Some(tried) if self.lot != Lot::Failed => {
                if tried.has_ended {
                    Lot::Passed
                } else {
                    Lot::Rolling
                }
            }
            _ => self.lot,
        }
    }
}

/// The stage and the lot of each follower of one change. They have no stage if it goes to all at once.
pub fn place(positions: &[Position]) -> Vec<(Option<Stage>, Lot)> {
    let all = positions.iter().filter(|it| it.counts).count();
    let has_default_stages = all >= FEWEST || positions.iter().any(|it| matches!(it.held_in, Some(Stage::Default(_))));
    let is_ordered = positions.iter().any(|it| Some(it.declared) != positions.first().map(|first| first.declared));
    // Where both apply, it shows those that somebody waits in.
    let is_ordered = is_ordered
        && (!has_default_stages || positions.iter().any(|it| matches!(it.held_in, Some(Stage::Declared(_)))));
    if is_ordered || !has_default_stages {
        let placed = |it: &Position| (is_ordered.then_some(Stage::Declared(it.declared)), it.lot_without_a_pause());
        return positions.iter().map(placed).collect();
    }
    // No record says which stage a restart was in, but their order does. One that drops out makes way for the next.
    let mut line: Vec<_> = positions.iter().enumerate().collect();
    line.sort_by_key(|(_, it)| (it.tried.is_none(), it.tried_at(), it.held_in));
    // An undo of the whole change comes after every stage that it has reached, and makes way for nobody.
    let last_to_go = positions.iter().filter(|it| !it.is_undone_by_hand).filter_map(Position::tried_at).max();
    let has_made_way = |it: &Position| {
        matches!(it.lot, Lot::Failed | Lot::Inconclusive) && (!it.is_undone_by_hand || it.tried_at() < last_to_go)
    };
    let mut before = 0;
    let place = |(index, position): (usize, &Position)| {
        let stage = position.held_in.unwrap_or(stage_at(before, all));
        before += usize::from(position.held_in.is_none() && !has_made_way(position));
        (index, (Some(stage), position.lot))
    };
    let mut placed: Vec<_> = line.into_iter().map(place).collect();
    placed.sort_by_key(|(index, _)| *index);
    placed.into_iter().map(|(_, placed)| placed).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tried(second: i64, lot: Lot) -> Position {
        let tried = Tried { at: Timestamp::constant(second, 0), verdict: Verdict::Passed, has_ended: true };
        Position { lot, tried: Some(tried), declared: 0, held_in: None, counts: true, is_undone_by_hand: false }
    }

    fn undone_by_hand(second: i64) -> Position {
        Position { is_undone_by_hand: true, ..tried(second, Lot::Failed) }
    }

    /// Of those that have had the change, among twenty.
    fn stages(reached: &[Position]) -> Vec<Option<Stage>> {
        let halted = Position { tried: None, held_in: Some(Stage::LAST_DEFAULT), ..tried(0, Lot::Halted) };
        let all: Vec<_> = reached.iter().copied().chain(std::iter::repeat(halted)).take(20).collect();
        place(&all).into_iter().take(reached.len()).map(|(stage, _)| stage).collect()
    }

    #[test]
    fn whoever_drops_out_shares_a_stage_with_its_replacement() {
        for dropout in [tried(2, Lot::Failed), tried(2, Lot::Inconclusive), undone_by_hand(2)] {
            let reached = [tried(1, Lot::Passed), dropout, tried(3, Lot::Passed), tried(4, Lot::Rolling)];
            assert_eq!(stages(&reached), [1, 1, 1, 2].map(|it| Some(Stage::Default(it))));
        }
    }

    #[test]
    fn an_undo_of_the_whole_change_leaves_its_stages_as_they_were() {
        assert_eq!(stages(&[undone_by_hand(9); 4]), [1, 1, 2, 2].map(|it| Some(Stage::Default(it))));
    }
}
