//! The checks that go by the journal, and so see every write and every pod.

use std::{collections::BTreeMap, ops::Range};

use jiff::ToSpan as _;
use serde_json::Value;

use super::{
    cast::{CAST, Kind, Member, Mode},
    edits::Edits,
    journal::Entry,
    objects::{id, mark, name, pins, reading, time, uid, version},
    story::{Setting, Story},
    tally::{Heading, Tally},
};
use crate::harness::{items, kubelet, lab::Lab, text};

/// A copy goes with each backup of etcd, and comes back with it.
#[derive(Clone)]
pub struct Audit {
    pub stories: BTreeMap<&'static str, Story>,
    /// When a fault first broke restamp's watches, since they were last seen to be well.
    pub watches_broke_at: Option<u64>,
    /// The versions at which a write may have met a second webhook that its dry run did not.
    pub webhook_arrival: Range<u64>,
    edits: Edits,
    frozen_since: Option<u64>,
    deleted_pods: Vec<String>,
}

impl Audit {
    pub fn new() -> Self {
        let stories = CAST.iter().map(|member| (member.name, Story::new(member))).collect();
        Self {
            stories,
            watches_broke_at: None,
            webhook_arrival: 0..0,
            edits: Edits::default(),
            frozen_since: None,
            deleted_pods: Vec::new(),
        }
    }

    pub fn enter(&mut self, entry: Entry, lab: &Lab, tally: &Tally) {
        let object = &entry.object;
        match text(&object["kind"]) {
            "Namespace" if name(object) == lab.namespace => {
                self.frozen_since = mark(object, "freeze").map(|_| self.frozen_since.unwrap_or(version(object)));
            }
            "ConfigMap" | "Secret" => self.enter_source(&entry),
            "Pod" => {
                let Some(member) = Member::of_pod(object) else { return };
                self.stories.entry(member.name).and_modify(|story| story.enter_pod(&entry));
                if entry.is_deleted {
                    self.check_eviction(member, object, tally);
                    self.check_pins(object, lab, tally);
                    self.deleted_pods.push(uid(object).to_owned());
                }
            }
            "Deployment" | "StatefulSet" | "DaemonSet" | "Rollout" => {
                let watches_may_lag = self.watches_broke_at.is_some_and(|broke_at| broke_at < version(object));
                let is_webhook_new = self.webhook_arrival.contains(&version(object));
                let setting = Setting {
                    edits: &self.edits,
                    frozen_since: self.frozen_since,
                    watches_may_lag,
                    is_webhook_new,
                    tally,
                };
                if let Some(story) = self.stories.get_mut(name(object)) {
                    story.enter(entry.object, setting);
                }
            }
            _ => {}
        }
    }

    /// Every pod is current, and no backup is going to bring one back.
    pub fn close_chapter(&mut self, version: u64, lab: &Lab) {
        self.watches_broke_at = None;
        self.stories.values_mut().for_each(|story| story.close_chapter(version));
        self.deleted_pods.drain(..).for_each(|uid| lab.plane.kubelet.forget(&uid));
    }

    fn enter_source(&mut self, entry: &Entry) {
        let source = id(&entry.object);
        let earlier = self.edits.content(&source).cloned();
        let Some(edit) = self.edits.enter(entry) else { return };
        if entry.object["immutable"] == true && earlier.is_some() && !entry.is_deleted {
            assert_eq!(edit.value, earlier, "promise 8: {source} was made again with other content");
        }
        if let Some(story) = self.stories.get_mut(name(&entry.object)).filter(|_| entry.is_deleted) {
            story.may_have_missed_a_change = true;
        }
    }

    /// Promise 2: a pod is evicted only if a source that it reads itself has been edited since it was created.
    fn check_eviction(&self, member: &Member, pod: &Value, tally: &Tally) {
        if !items(&pod["status"]["conditions"]).iter().any(|it| it["reason"] == "EvictionByEvictionAPI") {
            return;
        }
        let (story, created) = (&self.stories[member.name], time(&pod["metadata"]["creationTimestamp"]).unwrap());
        let pinned: Vec<_> = kubelet::snapshots(pod).into_iter().map(|(source, _)| source).collect();
        let sources = member.sources().into_iter().filter(|source| !pinned.contains(source));
        let edited = sources.filter_map(|source| self.edits.of(&source).next()?.at).max().unwrap();
        // A StatefulSet would wait for such a pod to get ready, only to replace it.
        let is_due = member.kind == Kind::StatefulSet && !member.is(Mode::OnDelete) && story.has_moved_on_from(pod);
        if created < edited || Some(created) < story.restart_at || is_due {
            tally.count(Heading::Checks, "evicted-pod-was-old");
        } else if created <= edited + 1.second() {
            tally.count(Heading::Limits, "eviction-within-a-second-of-a-change");
        } else {
            assert!(story.may_have_missed_a_change, "promise 2: {} was evicted, and is newer than {edited}", name(pod));
            tally.count(Heading::Limits, "eviction-of-a-pod-in-doubt");
        }
    }

    /// Promise 8, for the pods that no `restamp status` has met too: each reads its snapshots, or plainly the source.
    fn check_pins(&self, pod: &Value, lab: &Lab, tally: &Tally) {
        let Some(started) = lab.plane.kubelet.pod(uid(pod)) else { return };
        let (read, named) = (reading(pod, &started), kubelet::consumed(&pod["spec"], &started.config).unwrap());
        for (source, snapshot) in pins(pod) {
            if named.contains_key(source) {
                tally.count(Heading::Limits, "unpinned-pod");
            } else {
                let pinned = self.edits.content(&snapshot);
                assert_eq!(read.get(source), pinned, "promise 8: {} has not read its {snapshot}", name(pod));
                tally.count(Heading::Checks, "pod-read-its-snapshot");
            }
        }
    }
}
