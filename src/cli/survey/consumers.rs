//! Who uses a source, and who has or will get an older value of it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;

use super::subject::{Followed, Subject};
use crate::model::{
    freshness::{follows_every_dated_write, judge_by_last_write},
    group::progress,
    json::Lenient,
    record::Entry,
    source::{KeySet, Pin, Source, SourceRef},
    workload::{Owner, Pod, Usage, Usages},
};

/// A source that was named, as one namespace has it. In all namespaces, a name may stand for many.
pub struct Instance {
    /// That of the consumers.
    pub namespace: String,
    /// As the consumers know it: with its own namespace, if they follow it from another.
    pub name: SourceRef,
    /// `None` if something uses it, and it does not exist. It may be an outline, with no values.
    pub source: Option<Arc<Source>>,
    /// When its data last changed.
    pub last_change: Option<Timestamp>,
    pub consumers: Vec<Consumer>,
}

pub struct Consumer {
    /// A workload, or whatever else owns pods that use the source, or a pod with no owner.
    pub name: String,
    pub keys: KeySet,
    /// The annotation by which restamp follows the source, and the survey's subject.
    pub followed: Option<(&'static str, usize)>,
    pub old_pods: Vec<String>,
    /// A restart for the source is unfinished, or may be due.
    pub is_restarting: bool,
    /// Its template gives new pods a snapshot that restamp is not going to replace.
    pub old_snapshot: Option<SourceRef>,
}

impl Consumer {
    pub fn is_current(&self) -> bool {
        self.old_pods.is_empty() && !self.is_restarting && self.old_snapshot.is_none()
    }

    fn unfollowed(name: String, keys: KeySet) -> Self {
        Self { name, keys, followed: None, old_pods: Vec::new(), is_restarting: false, old_snapshot: None }
    }
}

/// A pod whose own spec names the source or a snapshot of it. That covers what a pod webhook has added, and what no
/// workload owns.
pub(super) struct User {
    pod: Pod,
    owner: String,
    keys: KeySet,
}

impl User {
    pub fn of(source: &SourceRef, pod: &Pod, object: &Value) -> Option<Self> {
        let owner =
            object.controller().and_then(|owner| Some(format!("{}/{}", owner.text("kind")?, owner.text("name")?)));
        let owner = owner.unwrap_or_else(|| format!("Pod/{}", pod.name));
        Some(Self { keys: keys_in(&pod.usages, source)?, pod: pod.clone(), owner })
    }

    /// A patch that removes a key leaves no time, only a version that no write accounts for. This means something
    /// only if pods and sources share one etcd.
    pub fn may_have_a_removed_key(&self, source: &Source) -> bool {
        self.pod.version < source.version && follows_every_dated_write(&self.pod, source)
    }
}

/// The keys that are read from the source or from any snapshot of it. `None` if neither is used. No pod
/// reads from another namespace.
fn keys_in(usages: &Usages, source: &SourceRef) -> Option<KeySet> {
    if source.namespace().is_some() {
        return None;
    }
    let names = usages.sources().filter(|name| *name == source || Pin::named(name, source).is_some());
    names
        .filter_map(|name| usages.get(name))
        .map(|Usage { keys, .. }| keys.clone())
        .reduce(|all, more| all.union(&more))
}

/// One source, as a survey has found it.
pub(super) struct Named<'a> {
    pub name: &'a SourceRef,
    /// `None` if it does not exist.
    pub source: Option<&'a Source>,
    /// Those of one namespace, each with its index in the survey.
    pub subjects: &'a [(usize, &'a Subject)],
    /// Whether its resource version can be compared with those of pods.
    pub shares_etcd_with_pods: bool,
    pub now: Timestamp,
}

impl Named<'_> {
    pub fn consumers(&self, users: &[User]) -> Vec<Consumer> {
        let (mut consumers, mut names, mut recorded) = (BTreeMap::new(), HashMap::new(), HashMap::new());
        for &(index, subject) in self.subjects {
            let owners = || subject.group.members().flat_map(|member| Owner::all(&member.workload));
            names.extend(owners().map(|owner| (owner, subject.name())));
            let followed = subject.followed.as_ref().and_then(|it| self.follower(subject, it, index));
            // A Job's record says whether a rerun is due, and nothing of its pods.
            if let Some(consumer) = followed.as_ref().filter(|_| !subject.group.id().kind.is_batch()) {
                recorded.extend(owners().map(|owner| (owner, consumer.keys.clone())));
            }
            let keys = subject.group.usages().and_then(|usages| keys_in(usages, self.name));
            let old_snapshot = keys.as_ref().and_then(|keys| self.old_snapshot_in(subject, keys, followed.as_ref()));
            let consumer = followed.or_else(|| keys.map(|keys| Consumer::unfollowed(subject.name(), keys)));
            consumers.extend(consumer.map(|it| (it.name.clone(), Consumer { old_snapshot, ..it })));
        }
        let is_covered = |user: &User| {
            let followed = user.pod.owner.as_ref().and_then(|owner| recorded.get(owner));
            followed.is_some_and(|followed| user.keys.without(followed) == KeySet::NONE)
        };
        for user in users.iter().filter(|user| !is_covered(user)) {
            let owner = user.pod.owner.as_ref().and_then(|owner| names.get(owner)).unwrap_or(&user.owner);
            let consumer =
                consumers.entry(owner.clone()).or_insert_with(|| Consumer::unfollowed(owner.clone(), KeySet::NONE));
            consumer.keys = consumer.keys.union(&user.keys);
            if !self.is_current_in(user) && !consumer.old_pods.contains(&user.pod.name) {
                consumer.old_pods.push(user.pod.name.clone());
            }
        }
        consumers.into_values().collect()
    }

    /// When its data last changed. The time on a source also moves when the writer of its data sets a label, so the
    /// records are asked instead if they cover every key that is used.
    pub fn last_change(&self, consumers: &[Consumer]) -> Option<Timestamp> {
        let (written, entries) = (self.source?.written, self.unchanged_entries());
        let followed = entries.iter().fold(KeySet::NONE, |all, (_, entry)| all.union(&entry.keys));
        let are_all_covered = consumers.iter().all(|consumer| consumer.keys.without(&followed) == KeySet::NONE);
        let changes = entries
            .iter()
            .map(|(subject, it)| it.history.last_change().unwrap_or(subject.group.created()).min(written));
        Some(changes.max().filter(|_| are_all_covered).unwrap_or(written))
    }

    /// The entry of each record that has the source as it is today.
    fn unchanged_entries(&self) -> Vec<(&Subject, &Entry)> {
        let agrees = |it: &Followed| it.standing.findings.iter().all(|(_, source)| source != self.name);
        let subjects = self
            .subjects
            .iter()
            .map(|(_, subject)| *subject)
            .filter(|it| !it.group.id().kind.is_batch() && it.followed.as_ref().is_some_and(agrees));
        subjects.filter_map(|subject| Some((subject, subject.group.record()?.sources.get(self.name)?))).collect()
    }

    /// Only a record can say what is in a snapshot.
    fn is_todays(&self, pin: Pin, keys: &KeySet) -> bool {
        self.unchanged_entries()
            .iter()
            .any(|(_, it)| it.snapshot == Some(pin) && keys.without(&it.keys) == KeySet::NONE)
    }

    /// For a pod that no record speaks for.
    fn is_current_in(&self, user @ User { pod, keys, .. }: &User) -> bool {
        let has_read_todays = |source| {
            judge_by_last_write(pod, self.name, source, self.now).is_current()
                && !(self.shares_etcd_with_pods && user.may_have_a_removed_key(source))
        };
        pod.snapshot_of(self.name).is_none_or(|pin| self.is_todays(pin, keys))
            && (pod.usages.get(self.name).is_none() || self.source.is_some_and(has_read_todays))
    }

    /// A template that was copied from a pinned workload or from one of its pods keeps that day's snapshot for good.
    fn old_snapshot_in(&self, subject: &Subject, keys: &KeySet, follower: Option<&Consumer>) -> Option<SourceRef> {
        let (group, holder) = (&subject.group, &subject.group.holder);
        let is_restamps = follower.is_some()
            && group.record().is_some_and(|record| record.is_pinned(self.name))
            && group.id().kind.can_pin();
        let pinned = holder.marks.pins.read().get(self.name).filter(|_| !is_restamps);
        let named = group.usages()?.sources().filter_map(|name| Pin::named(name, self.name));
        let starts_pods = !holder.status().has_finished;
        named.chain(pinned).find(|pin| starts_pods && !self.is_todays(*pin, keys)).map(|pin| pin.target(self.name))
    }

    /// `None` unless the subject's record has the source. What is due for its other sources does not count here.
    fn follower(
        &self,
        subject: &Subject,
        Followed { reading, standing, .. }: &Followed,
        index: usize,
    ) -> Option<Consumer> {
        let (name, group) = (self.name, &subject.group);
        let record = group.record().filter(|it| it.sources.contains_key(name) || it.departed.contains_key(name))?;
        let how = &reading.0.get(name)?.followed;
        let is_due = standing.findings.iter().any(|(_, source)| source == name)
            || progress::active(group, self.now).is_some_and(|last| last.delivers(name))
            || (subject.pods.is_none() && !group.id().kind.is_batch());
        // With no pod to show it, the stable revision may pin anything.
        let may_wake_on_stable =
            record.is_pinned(name) && subject.has_no_pods() && group.rollouts().any(|it| it.status().canary.is_some());
        let old_pods = standing.old_pods.iter().filter(|pod| pod.sources.contains(name));
        Some(Consumer {
            followed: Some((how.by, index)),
            old_pods: old_pods.map(|pod| pod.name.clone()).collect(),
            is_restarting: may_wake_on_stable || (is_due && (record.is_pinned(name) || !subject.has_no_pods())),
            ..Consumer::unfollowed(subject.name(), how.keys.clone())
        })
    }
}
