//! The checks that go by the journal, and so see every write and every pod.

use std::{collections::BTreeMap, ops::Range};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    cast::{CAST, Member},
    edits::{Edit, Edits},
    excuse::Excuse,
    fleet,
    journal::{Entry, Moment},
    lag::Lag,
    objects::{id, mark, name, namespace, pins, reading, uid},
    status::StalePod,
    story::Story,
    tally::{Heading, Tally},
};
use crate::harness::{
    items,
    kubelet::{self, Kubelet},
    lab::Lab,
    text,
};

/// How long restamp may take to act on a revert, with no fault.
const TIME_TO_ACT: SignedDuration = SignedDuration::from_secs(10);

/// A copy goes with each backup of etcd, and comes back with it.
#[derive(Clone)]
pub struct Audit {
    pub stories: BTreeMap<&'static str, Story>,
    pub edits: Edits,
    pub lag: Lag,
    pub fleet: fleet::Audit,
    /// The versions at which a write may have met a second webhook that its dry run did not.
    pub webhook_arrival: Range<u64>,
    frozen_since: Option<Moment>,
    deleted_pods: Vec<String>,
}

/// What a write is judged against, besides its workload's own past.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    /// That of the write.
    pub now: Moment,
    pub edits: &'a Edits,
    pub kubelet: &'a Kubelet,
    pub lag: &'a Lag,
    pub frozen_since: Option<Moment>,
    pub is_webhook_new: bool,
    pub tally: &'a Tally,
}

impl Audit {
    pub fn new() -> Self {
        Self {
            stories: CAST.iter().map(|member| (member.name, Story::new(member))).collect(),
            edits: Edits::default(),
            lag: Lag::default(),
            fleet: fleet::Audit::new(),
            webhook_arrival: 0..0,
            frozen_since: None,
            deleted_pods: Vec::new(),
        }
    }

    pub fn enter(&mut self, entry: Entry, lab: &Lab, tally: &Tally) {
        if fleet::NAMESPACES.contains(&namespace(&entry.object)) {
            self.fleet.enter(entry, &lab.plane.kubelet, tally);
        } else if [&lab.namespace, ""].contains(&namespace(&entry.object)) {
            self.enter_for_the_cast(entry, lab, tally);
        }
    }

    fn enter_for_the_cast(&mut self, entry: Entry, lab: &Lab, tally: &Tally) {
        let (object, now) = (&entry.object, entry.moment);
        let setting = Setting {
            now,
            edits: &self.edits,
            kubelet: &lab.plane.kubelet,
            lag: &self.lag,
            frozen_since: self.frozen_since,
            is_webhook_new: self.webhook_arrival.contains(&now.version),
            tally,
        };
        match text(&object["kind"]) {
            "Namespace" if name(object) == lab.namespace => {
                self.frozen_since = mark(object, "freeze").map(|_| self.frozen_since.unwrap_or(now));
            }
            "ConfigMap" | "Secret" => self.enter_source(&entry),
            "Pod" => {
                let Some(story) = Member::of_pod(object).and_then(|it| self.stories.get_mut(it.name)) else { return };
                story.enter_pod(&entry);
                if entry.is_deleted {
                    if items(&object["status"]["conditions"]).iter().any(|it| it["reason"] == "EvictionByEvictionAPI") {
                        story.check_eviction(uid(object), setting);
                    }
                    check_pins(object, setting);
                    self.deleted_pods.push(uid(object).to_owned());
                }
            }
            "Deployment" | "StatefulSet" | "DaemonSet" | "Rollout" => {
                if let Some(story) = self.stories.get_mut(name(object)) {
                    story.enter(entry.object, setting);
                }
            }
            _ => {}
        }
    }

    /// Every pod is current, and no backup is going to bring one back.
    pub fn close_chapter(&mut self, version: u64, lab: &Lab) {
        self.lag = Lag::default();
        self.fleet.close_chapter(&lab.plane.kubelet);
        self.stories.values_mut().for_each(|story| story.close_chapter(version));
        self.deleted_pods.drain(..).for_each(|uid| lab.plane.kubelet.forget(&uid));
    }

    /// Promise 7 has one limit: the pod has read data that restamp has no trace of, since a revert has covered it up.
    pub fn excuse_for(&self, stale: &StalePod, looked_at: Timestamp) -> Option<Excuse> {
        let story = &self.stories[stale.member.name];
        let revert = self.edits.of(&stale.source).find(|edit| edit.value.is_some()).filter(|edit| edit.is_revert)?;
        let born = story.pod(&stale.uid).born;
        let may_have_read = |edit: &&Edit| {
            edit.value.as_ref() == Some(&stale.value) && edit.ended.is_some_and(|ended| ended.version > born.version)
        };
        let read = self.edits.of(&stale.source).filter(may_have_read);
        let excuse = read.filter_map(|edit| story.sight.may_have_missed(edit, &self.lag)).min()?;
        match excuse {
            // The leader knew, and a fault has come before it could act.
            Excuse::BriefDataNotActedOnYet if self.lag.may_hide(revert.began.at) => Some(Excuse::DataUnseenInAFault),
            Excuse::BriefDataNotActedOnYet if looked_at > revert.began.at + TIME_TO_ACT => None,
            _ => Some(excuse),
        }
    }

    fn enter_source(&mut self, entry: &Entry) {
        let source = id(&entry.object);
        let earlier = self.edits.content(&source).cloned();
        let Some(edit) = self.edits.enter(entry) else { return };
        if entry.object["immutable"] == true && earlier.is_some() && !entry.is_deleted {
            assert_eq!(edit.value, earlier, "promise 8: {source} was made again with other content");
        }
    }
}

/// Promise 8, for the pods that no `restamp status` has met too: each reads its snapshots, or plainly the source.
fn check_pins(pod: &Value, setting: Setting) {
    let Some(started) = setting.kubelet.pod(uid(pod)) else { return };
    let (read, named) = (reading(pod, &started), kubelet::consumed(&pod["spec"], &started.config).unwrap());
    for (source, snapshot) in pins(pod) {
        if named.contains_key(source) {
            setting.tally.excuse(Excuse::UnpinnedPod);
        } else {
            let pinned = setting.edits.content(&snapshot);
            assert_eq!(read.get(source), pinned, "promise 8: {} has not read its {snapshot}", name(pod));
            setting.tally.count(Heading::Checks, "pod-read-its-snapshot");
        }
    }
}
