//! One group in a survey, with all that has been read about it.

use std::sync::Arc;

use super::{
    demand::Demand,
    snapshots,
    sources::{self, Hidden, Sources},
    surroundings::Surroundings,
};
use crate::{
    cli::selection::Selection,
    model::{
        decide::{Basis, Decision, Observed, Reading, Snapshot},
        group::{Group, Member},
        policy::{Need, Policy, Unpinned, Why},
        record::Record,
        report::{Evidence, Standing},
        source::{SourceRef, is_snapshot_name},
        workload::{Kind, Pod},
    },
};

pub struct Subject {
    pub group: Group,
    /// `None` if restamp follows nothing for it.
    pub followed: Option<Followed>,
    /// `None` if they could not be listed.
    pub pods: Option<Vec<Pod>>,
    /// It was named or matched. Otherwise it is here only since it may use a source that was named.
    pub is_selected: bool,
}

pub struct Followed {
    pub policy: Policy,
    pub reading: Reading,
    /// The sources that the caller may not read.
    pub hidden: Vec<SourceRef>,
    /// `None` without restamp's key.
    pub decision: Option<Decision>,
    pub standing: Standing,
}

impl Subject {
    /// The members that own pods, by whose names people know it.
    pub fn owners(&self) -> &[Arc<Member>] {
        if self.group.referrers.is_empty() { std::slice::from_ref(&self.group.holder) } else { &self.group.referrers }
    }

    /// The member that the caller has named, or else the first owner. Their rights may reach no other.
    pub fn addressee(&self, selection: &Selection) -> &Member {
        let is_named = |member: &&Arc<Member>| {
            let id = member.id();
            selection.workloads().any(|named| named.name == *id.name && Kind::typed(&[id.kind], &named.kind).is_ok())
        };
        self.group.members().find(is_named).map_or(self.group.first_owner(), Arc::as_ref)
    }

    /// It has no pod, and wants none.
    pub fn has_no_pods(&self) -> bool {
        self.pods.as_ref().is_some_and(Vec::is_empty) && self.group.count(|status| status.replicas) == 0
    }

    /// The same, and any pod that it gets later starts on the data of that day.
    pub fn is_parked(&self) -> bool {
        self.has_no_pods() && !self.group.holder.marks.pins.are_there()
    }

    pub fn name(&self) -> String {
        self.group.first_owner().id().to_string()
    }
}

impl Followed {
    /// The sources that it names or requires, and that do not exist.
    pub fn absent(&self) -> impl Iterator<Item = &SourceRef> {
        let is_named = |source, need| matches!(need, &Need::Required(_)) || self.policy.named().any(|it| it == source);
        let absent = self.reading.0.iter().filter(|(_, observed)| observed.found.is_none());
        absent.filter(move |(source, observed)| is_named(*source, &observed.followed.need)).map(|(source, _)| source)
    }

    /// Those that `pin` asks for and that have no pin, for no reason that a reader can see.
    pub fn yet_to_pin(&self, group: &Group) -> Vec<&SourceRef> {
        let (policy, usages) = (&self.policy, group.usages());
        let lacks_its_pin =
            |source: &&SourceRef| policy.should_pin(source, usages) == Some(Ok(())) && !policy.pins.has(source);
        self.reading.0.keys().filter(lacks_its_pin).collect()
    }

    /// Those that `pin` asks for, and that new pods read as they are. Only restamp knows some of the reasons.
    pub fn not_pinned(&self, group: &Group) -> Vec<String> {
        let (policy, usages) = (&self.policy, group.usages());
        let not_yet = |source| format!("{source} is not pinned yet; if this lasts, `kubectl events` says why");
        let unexplained = self.yet_to_pin(group).into_iter().map(not_yet);
        let is_gone =
            |observed: &Observed| observed.pinned.as_ref().is_some_and(|(_, snapshot)| *snapshot == Snapshot::Gone);
        let gone = self.reading.0.iter().filter(|(_, observed)| is_gone(observed));
        let gone = gone.map(|(source, _)| Unpinned { source: source.clone(), why: Why::SnapshotIsGone });
        policy.unpinned(usages).into_iter().chain(gone).map(|it| it.to_string()).chain(unexplained).collect()
    }

    /// Whether the change that is due, or else the last one, is to `source`.
    pub fn is_changing(&self, group: &Group, source: &SourceRef) -> bool {
        let (findings, record) = (&self.standing.findings, group.record());
        let may_differ = findings.iter().any(|(_, it)| it == source);
        let changed: Vec<_> = record.into_iter().flat_map(Record::recently_changed).collect();
        if changed.is_empty() {
            may_differ || group.holder.marks.held().is_none()
        } else {
            changed.contains(&source) && (may_differ || findings.is_empty())
        }
    }

    pub(super) fn assess(
        group: &Group,
        Demand { policy, sources: wanted }: Demand,
        pods: Option<&[Pod]>,
        sources: &Sources,
        surroundings: &Surroundings,
    ) -> Self {
        let (mut fetched, mut hidden) = (Vec::new(), Vec::new());
        for (source, stand_in) in wanted {
            let read = || sources.get(&sources::address(&group.id().namespace, &source));
            match stand_in.map_or_else(read, |stand_in| Ok(Some(stand_in))) {
                Ok(found) => fetched.push((source, found)),
                Err(Hidden) if is_snapshot_name(source.name()) => {}
                Err(Hidden) => hidden.push(source),
            }
        }
        let Surroundings { now, restamp_is_down, ref key, ref failures, .. } = *surroundings;
        let forged = snapshots::forgeries(group, &policy.pins, sources, key.as_ref());
        snapshots::disown(&forged, &mut fetched);
        let reading = Reading::new(group, &policy, &fetched);
        let is_whole = group.record().is_some_and(|record| hidden.iter().all(|it| !record.sources.contains_key(it)));
        let decide = |key| Decision::new(group, &policy, &reading, key, None, now).ok();
        let decision = key.as_ref().filter(|_| is_whole).and_then(decide).filter(|it| it.basis == Basis::Record);
        let failure = failures.get(&group.holder.workload.uid);
        let evidence = Evidence {
            group,
            reading: &reading,
            hidden: &hidden,
            decision: decision.as_ref(),
            pods,
            restamp_is_down,
            failure,
            now,
        };
        let forged = [forged, snapshots::ended_forgeries(group, sources, now)].concat();
        let (pods, standing) = (pods.unwrap_or_default(), Standing::of(&evidence, &policy));
        let standing = snapshots::heed_forgeries(&forged, pods, standing);
        let standing = snapshots::heed_deletions(group, &policy.pins, sources, pods, standing);
        Self { policy, reading, hidden, decision, standing }
    }
}
