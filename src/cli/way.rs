//! The way of a change through its stages: a bar for each, who is waited for, and who has failed.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::{
    naming::{Name, alike},
    output::table,
    survey::{Followed, Subject, Survey},
};
use crate::model::{
    report::{Lot, Position, Sighting, place},
    restart::{HoldKind, Stage},
    schedule::Change,
    source::SourceRef,
    text::list,
    workload::WorkloadId,
};

const BAR: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Way {
    source: SourceRef,
    stages: Vec<Bar>,
    /// Those whose verdict the next stage needs.
    waiting_for: Vec<String>,
    /// Some wait for a stage, and those before them are in namespaces that were not looked at.
    waits_elsewhere: bool,
    /// One for all that fail alike.
    failures: Vec<String>,
    #[serde(skip)]
    pub is_over: bool,
    #[serde(skip)]
    followers: Vec<WorkloadId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
struct Bar {
    /// `None` for a change that has no stages.
    stage: Option<Stage>,
    workloads: BTreeMap<Lot, usize>,
}

struct Traveller<'a> {
    subject: &'a Subject,
    followed: &'a Followed,
    stage: Option<Stage>,
    lot: Lot,
}

impl Way {
    /// One for each change to a named source that has stages, or is halted. Copies of a ConfigMap with other content
    /// are other changes.
    pub fn all(survey: &Survey) -> Vec<Self> {
        let (mut changes, mut indices) = (Vec::<(SourceRef, Vec<_>, Vec<_>)>::new(), HashMap::new());
        for (instance, subject @ Subject { group, pods, .. }, followed) in survey.followers() {
            let Followed { policy, standing, reading, .. } = followed;
            let (source, found) = (&instance.name, reading.found(&instance.name));
            let sighting = Sighting { group, policy, standing, pods: pods.as_deref(), now: survey.now };
            let Some(position) = Position::of(sighting, source, found.map(|found| found.written)) else { continue };
            let change = (source.at_home(), Change::of(group.id(), source, found, policy.staging));
            let index = *indices.entry(change).or_insert_with(|| {
                changes.push((source.at_home(), Vec::new(), Vec::new()));
                changes.len() - 1
            });
            if let Some((_, followers, positions)) = changes.get_mut(index) {
                followers.push((subject, followed));
                positions.push(position);
            }
        }
        let way = |(source, followers, positions): (_, Vec<_>, Vec<_>)| {
            let traveller = |((subject, followed), (stage, lot))| Traveller { subject, followed, stage, lot };
            let travellers: Vec<_> = followers.into_iter().zip(place(&positions)).map(traveller).collect();
            let is_worth_drawing = travellers.iter().any(|it| it.stage.is_some() || it.lot == Lot::Halted);
            is_worth_drawing.then(|| Self::of(source, &travellers, survey))
        };
        changes.into_iter().filter_map(way).collect()
    }

    /// Those that have yet to reach every follower, or have failed in some.
    pub fn unfinished(survey: &Survey) -> Vec<Self> {
        Self::all(survey).into_iter().filter(|way| !way.is_over).collect()
    }

    fn of(source: SourceRef, travellers: &[Traveller], survey: &Survey) -> Self {
        let mut bars = BTreeMap::<_, BTreeMap<_, usize>>::new();
        travellers.iter().for_each(|it| *bars.entry(it.stage).or_default().entry(it.lot).or_default() += 1);
        let mut last_in_line = HashMap::<_, Option<Stage>>::new();
        for traveller in travellers.iter().filter(|it| it.is_in_line()) {
            let last = last_in_line.entry(traveller.namespace()).or_default();
            *last = traveller.stage.max(*last);
        }
        let is_waited_for = |it: &&Traveller| match it.stage {
            // The next in line may itself be held for some other reason.
            Some(Stage::Declared(_)) if it.lot != Lot::Passed && !it.is_in_line() && !it.subject.has_no_pods() => {
                last_in_line.get(it.namespace()).is_some_and(|last| it.stage < *last)
            }
            _ => it.lot == Lot::Rolling && !last_in_line.is_empty(),
        };
        let waiting_for: Vec<_> =
            travellers.iter().filter(is_waited_for).map(|it| it.name(survey).to_string()).collect();
        let failed = travellers.iter().filter(|it| it.lot == Lot::Failed);
        let why = |it: &Traveller| it.followed.standing.failure.clone().unwrap_or("it was undone".to_owned());
        Self {
            source,
            stages: bars.into_iter().map(|(stage, workloads)| Bar { stage, workloads }).collect(),
            waits_elsewhere: waiting_for.is_empty() && !last_in_line.is_empty() && survey.namespace.is_some(),
            waiting_for,
            failures: alike(failed.map(|it| (it.name(survey), why(it)))),
            is_over: travellers.iter().all(|it| matches!(it.lot, Lot::Passed | Lot::Inconclusive)),
            followers: travellers.iter().map(|it| it.subject.group.id().clone()).collect(),
        }
    }

    pub fn names_whom_it_waits_for(&self) -> bool {
        !self.waiting_for.is_empty()
    }

    pub fn concerns(&self, id: &WorkloadId) -> bool {
        self.followers.contains(id)
    }

    /// With no word of why workloads have failed, for a caller that says so itself.
    pub fn bars(&self) -> Vec<String> {
        let has = |lot| self.stages.iter().any(|bar| bar.workloads.contains_key(&lot));
        let state = match () {
            () if has(Lot::Halted) => "halted",
            () if has(Lot::Waiting) || has(Lot::Rolling) => "on its way",
            () if has(Lot::Failed) => "has failed",
            () => "delivered",
        };
        let bars = table(&self.stages.iter().map(Bar::cells).collect::<Vec<_>>());
        let waiting = (!self.waiting_for.is_empty()).then(|| format!("waiting for {}", list(&self.waiting_for)));
        let elsewhere = self.waits_elsewhere.then(|| "waiting for other namespaces; add -A to see them".to_owned());
        let details = bars.into_iter().chain(waiting).chain(elsewhere).map(|line| format!("  {line}"));
        [format!("{}: {state}", self.source)].into_iter().chain(details).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        self.bars().into_iter().chain(self.failures.iter().map(|failure| format!("  failed: {failure}"))).collect()
    }
}

impl Traveller<'_> {
    fn name(&self, survey: &Survey) -> Name {
        survey.name_of(self.subject)
    }

    fn namespace(&self) -> &str {
        &self.subject.group.id().namespace
    }

    fn is_in_line(&self) -> bool {
        let held = self.subject.group.record().and_then(|record| record.restarts.held());
        self.lot == Lot::Waiting && held.is_some_and(|held| held.hold == HoldKind::EarlierStage)
    }
}

impl Bar {
    fn cells(&self) -> Vec<String> {
        let name = match self.stage {
            Some(Stage::Default(number)) => format!("stage {number}"),
            Some(stage) => stage.to_string(),
            None => "all".to_owned(),
        };
        let counts = self.workloads.iter().map(|(lot, count)| format!("{count} {}", look(*lot).1));
        vec![name, format!("[{}]", self.drawn()), counts.collect::<Vec<_>>().join(", ")]
    }

    /// Each lot gets a mark at least, so that one failure among a thousand shows.
    fn drawn(&self) -> String {
        let (all, shared): (usize, _) = (self.workloads.values().sum(), BAR - self.workloads.len());
        let mut so_far = 0;
        let part = |(lot, count): (&Lot, &usize)| {
            let start = so_far * shared / all;
            so_far += count;
            look(*lot).0.repeat(1 + so_far * shared / all - start)
        };
        self.workloads.iter().map(part).collect()
    }
}

fn look(lot: Lot) -> (&'static str, &'static str) {
    match lot {
        Lot::Passed => ("#", "passed"),
        Lot::Failed => ("x", "failed"),
        Lot::Inconclusive => ("?", "with no verdict"),
        Lot::Rolling => (">", "rolling"),
        Lot::Waiting => (".", "waiting"),
        Lot::Halted => ("-", "halted"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bar_has_one_length_and_shows_a_lone_failure() {
        let drawn = |lots: &[(Lot, usize)]| Bar { stage: None, workloads: lots.iter().copied().collect() }.drawn();
        assert_eq!(drawn(&[(Lot::Passed, 500), (Lot::Failed, 1), (Lot::Waiting, 499)]), "#########x..........");
        assert_eq!(drawn(&[(Lot::Halted, 3)]), "-".repeat(BAR));
    }
}
