//! Who uses a source, and which of their pods may have an older value of it.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use super::subject::{Followed, Subject};
use crate::model::{
    group::restart,
    json::Lenient,
    record::Phase,
    source::{KeySet, Source, SourceRef},
    workload::{Owner, Pod, Usage, Usages},
};

pub struct Consumer {
    /// A workload, or whatever else owns pods that use the source, or a pod with no owner.
    pub name: String,
    pub keys: KeySet,
    /// The annotation by which restamp follows the source, and the survey's subject.
    pub followed: Option<(&'static str, usize)>,
    pub old_pods: Vec<String>,
    /// A restart for the source is unfinished, or may be due.
    pub is_restarting: bool,
}

impl Consumer {
    pub fn is_current(&self) -> bool {
        self.old_pods.is_empty() && !self.is_restarting
    }
}

/// A pod whose own spec names the source. That covers what a pod webhook has added, and what no workload owns.
pub(super) struct User {
    pod: Pod,
    owner: String,
    usage: Usage,
}

impl User {
    pub fn of(source: &SourceRef, pod: &Pod, object: &Value) -> Option<Self> {
        let usage = Usages::of(object).before_pinning(&pod.pins).get(source)?.clone();
        let owner =
            object.controller().and_then(|owner| Some(format!("{}/{}", owner.text("kind")?, owner.text("name")?)));
        Some(Self { pod: pod.clone(), owner: owner.unwrap_or_else(|| format!("Pod/{}", pod.name)), usage })
    }

    /// No record says what it has read, so times are all that there is to go by. They say nothing of a snapshot.
    fn is_current(&self, name: &SourceRef, source: &Source) -> bool {
        if self.pod.pins.has(name) {
            return false;
        }
        let (pod, is_written_since) = (&self.pod, self.pod.version < source.version);
        // A patch that removes a key leaves no time, only a version that no write accounts for.
        let has_lost_a_key = is_written_since && source.touched <= Some(pod.created);
        // A source and its pods are often created in one second, and they cannot start without it.
        let came_together = [source.written, pod.created] == [source.created; 2] && self.usage.required.is_some();
        source.touched.is_some()
            && !has_lost_a_key
            && (pod.has_started_after(source.written)
                || (came_together && (!is_written_since || source.touched > Some(source.written))))
    }
}

pub(super) fn of(
    name: &SourceRef,
    source: Option<&Source>,
    subjects: &[Subject],
    users: &[User],
    now: Timestamp,
) -> Vec<Consumer> {
    let (mut consumers, mut names, mut recorded) = (BTreeMap::new(), HashMap::new(), HashMap::new());
    for (index, subject) in subjects.iter().enumerate() {
        let owners = || subject.group.members().flat_map(|member| Owner::all(&member.workload));
        names.extend(owners().map(|owner| (owner, subject.name())));
        let followed = subject.followed.as_ref().and_then(|it| following(name, source, subject, it, index, now));
        // A Job's record says whether a rerun is due, and nothing of its pods.
        if let Some(consumer) = followed.as_ref().filter(|_| !subject.group.id().kind.is_batch()) {
            recorded.extend(owners().map(|owner| (owner, consumer.keys.clone())));
        }
        let usage = subject.group.usages().and_then(|usages| usages.get(name));
        let consumer = followed.or_else(|| usage.map(|usage| unfollowed(subject.name(), usage)));
        consumers.extend(consumer.map(|consumer| (consumer.name.clone(), consumer)));
    }
    let is_covered = |user: &User| {
        let followed = user.pod.owner.as_ref().and_then(|owner| recorded.get(owner));
        followed.is_some_and(|followed| user.usage.keys.without(followed) == KeySet::NONE)
    };
    for user in users.iter().filter(|user| !is_covered(user)) {
        let owner = user.pod.owner.as_ref().and_then(|owner| names.get(owner)).unwrap_or(&user.owner);
        let consumer = consumers.entry(owner.clone()).or_insert_with(|| unfollowed(owner.clone(), &user.usage));
        consumer.keys = consumer.keys.union(&user.usage.keys);
        if !source.is_some_and(|source| user.is_current(name, source)) && !consumer.old_pods.contains(&user.pod.name) {
            consumer.old_pods.push(user.pod.name.clone());
        }
    }
    consumers.into_values().collect()
}

fn unfollowed(name: String, usage: &Usage) -> Consumer {
    Consumer { name, keys: usage.keys.clone(), followed: None, old_pods: Vec::new(), is_restarting: false }
}

/// `None` unless the subject's record has the source. What is due for its other sources does not count here.
fn following(
    name: &SourceRef,
    source: Option<&Source>,
    subject: &Subject,
    followed: &Followed,
    index: usize,
    now: Timestamp,
) -> Option<Consumer> {
    let Followed { reading, decision, standing, .. } = followed;
    let record = subject.group.record().filter(|it| it.sources.contains_key(name) || it.departed.contains_key(name))?;
    let record = decision.as_ref().map_or(&record, |decision| &decision.rebased);
    let how = &reading.0.get(name)?.followed;
    let finding = standing.findings.iter().find(|(_, source)| source == name).map(|(finding, _)| *finding);
    let is_rolling = restart::rolling(&subject.group, now).is_some_and(|last| last.sources().any(|it| it == name));

    let has_changed_lately = record.timeline.as_ref().is_none_or(|timeline| timeline.cause.contains(name));
    let may_have_strays =
        record.timeline.is_some() && (record.phase() == Phase::Unchecked || record.evicting.is_some());
    let is_undated = decision.as_ref().is_some_and(|decision| decision.has_undated_change);
    let is_old = |pod: &&Pod| {
        let is_older = source.is_none_or(|source| pod.created <= source.written);
        match finding {
            _ if pod.pins.has(name) => {
                finding.is_some() || (standing.old_pods.contains(&pod.name) && record.has_moved_on_from(pod, name))
            }
            None if record.is_pinned(name) => is_older && standing.old_pods.contains(&pod.name),
            Some(_) => is_older || is_undated || source.is_none_or(|source| source.touched.is_none()),
            None if !standing.old_pods.contains(&pod.name) => false,
            None if record.owed || record.unseen.is_some() => is_older || may_have_strays,
            None => has_changed_lately && (is_older || may_have_strays || is_rolling),
        }
    };
    Some(Consumer {
        name: subject.name(),
        keys: how.keys.clone(),
        followed: Some((how.by, index)),
        old_pods: subject.pods.iter().flatten().filter(is_old).map(|pod| pod.name.clone()).collect(),
        is_restarting: !subject.is_parked()
            && (is_rolling || finding.is_some() || (subject.pods.is_none() && !subject.group.id().kind.is_batch())),
    })
}
