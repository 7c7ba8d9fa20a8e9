//! Promises 7 and 8: what the real `restamp status` says, against what the pods have read.

use std::{collections::BTreeMap, path::PathBuf};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Soak,
    cast::{CAST, Member},
    excuse::Excuse,
    journal,
    objects::{name, pins, reading, template_of_revision, uid, version},
    tally::{Heading, Tally},
};
use crate::harness::{
    items,
    kubelet::{self, Started},
    lab::Lab,
    text, wait_for,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    WithKey,
    WithoutKey,
}

/// The row of each member, by name.
pub type Rows = BTreeMap<&'static str, Value>;

/// One that has not read today's data, although its workload is said to be `current`.
#[derive(Debug)]
pub struct StalePod {
    pub member: &'static Member,
    pub name: String,
    pub uid: String,
    pub source: String,
    pub value: String,
}

impl Soak {
    /// Returns the rows, and each stale pod that a limit has excused. Any other fails the run.
    pub(super) fn look(&mut self, reader: Reader) -> (Rows, Vec<(StalePod, Excuse)>) {
        let looked_at = Timestamp::now();
        let (rows, stale) = self.status.look(reader, &self.lab, &self.tally);
        if !stale.is_empty() {
            self.audit_so_far();
        }
        let excused = stale.into_iter().map(|pod| {
            let Some(excuse) = self.audit.excuse_for(&pod, looked_at) else {
                let (row, edits) = (&rows[pod.member.name], self.audit.edits.of(&pod.source).take(4));
                panic!("promise 7: {reader:?} is told {row}\ndespite {pod:?}\nafter {:?}", edits.collect::<Vec<_>>());
            };
            self.tally.excuse(excuse);
            (pod, excuse)
        });
        let excused = excused.collect();
        (rows, excused)
    }
}

pub struct Status {
    /// That of somebody who may read the workloads' namespace, and not restamp's.
    tenant: PathBuf,
    /// The template of each revision that a pinned pod has come from, by name.
    revisions: BTreeMap<String, Value>,
}

impl Status {
    pub fn new(lab: &Lab) -> Self {
        Self { tenant: lab.reader("tenant", &["*"]), revisions: BTreeMap::new() }
    }

    /// Runs it and checks it. No source is written meanwhile, but restamp and the controllers carry on.
    fn look(&mut self, reader: Reader, lab: &Lab, tally: &Tally) -> (Rows, Vec<StalePod>) {
        let kubeconfig = if reader == Reader::WithKey { lab.plane.kubeconfig("admin") } else { self.tenant.clone() };
        let began = journal::now(lab);
        let report: Value = lab.restamp_as(&kubeconfig, &["status", "-ojson"]).ok().parse().unwrap();
        let row = |member: &Member| {
            let row =
                items(&report["items"]).iter().find(|row| text(&row["workload"]).to_lowercase() == member.runner());
            (member.name, row.unwrap_or_else(|| panic!("{} has no row in {report}", member.name)).clone())
        };
        let rows: Rows = CAST.iter().map(row).collect();

        let today = wait_for("the sources", || kubelet::config(&lab.plane.api, &lab.namespace).ok_or_else(String::new));
        let mut stale = Vec::new();
        // These were there all along, so the command has seen them.
        for pod in lab.list("pod").iter().filter(|pod| version(pod) <= began) {
            let Some((member, started)) = Member::of_pod(pod).zip(lab.plane.kubelet.pod(uid(pod))) else { continue };
            let row = &rows[member.name];
            if row["state"] == "current" {
                for (source, value) in reading(pod, &started) {
                    if today.get(&source).map(|data| &data["value"]) != Some(&value) {
                        stale.push(StalePod { member, name: name(pod).into(), uid: uid(pod).into(), source, value });
                    }
                }
                tally.count(Heading::Checks, format!("current-is-true-{reader:?}"));
            }
            if member.pinned_source().is_some() {
                self.check_pins(pod, &started, row, lab, tally);
            }
        }
        (rows, stale)
    }

    fn check_pins(&mut self, pod: &Value, started: &Started, row: &Value, lab: &Lab, tally: &Tally) {
        let Some(revision) = self.revision_of(pod, lab) else { return };
        let read = reading(pod, started);
        let pinned = |snapshot: &String| started.config.get(snapshot).map(|data| &data["value"]);
        // One that asks for the source itself has its revision's config only by luck.
        let named = kubelet::consumed(&pod["spec"], &started.config).unwrap();
        let is_astray =
            |(source, snapshot): &(&str, String)| named.contains_key(*source) || read.get(*source) != pinned(snapshot);
        match pins(revision).into_iter().find(is_astray) {
            None => tally.count(Heading::Checks, "pod-has-its-revisions-config"),
            Some((source, snapshot)) => {
                let (pod, read, pinned) = (name(pod), read.get(source), pinned(&snapshot));
                assert!(
                    items(&row["unpinnedPods"]).contains(&pod.into()),
                    "promise 8: {pod} has read {read:?}, not from {snapshot} with {pinned:?}, and that is not reported: {row}"
                );
                tally.count(Heading::Checks, "pod-without-it-is-reported");
            }
        }
    }

    /// Pod admission could alter the pod's own copy of the pins. `None` if the revision has gone.
    fn revision_of(&mut self, pod: &Value, lab: &Lab) -> Option<&Value> {
        let (owner, hash) =
            (&pod["metadata"]["ownerReferences"][0], &pod["metadata"]["labels"]["controller-revision-hash"]);
        let revision = match text(&owner["kind"]) {
            "ReplicaSet" => format!("replicaset/{}", text(&owner["name"])),
            "DaemonSet" => format!("controllerrevision/{}-{}", text(&owner["name"]), text(hash)),
            _ => format!("controllerrevision/{}", text(hash)),
        };
        if !self.revisions.contains_key(&revision) {
            let reply = Some(lab.plane.api.get(&lab.path(&revision))).filter(|reply| reply.status != 404)?;
            self.revisions.insert(revision.clone(), template_of_revision(&reply.ok().body));
        }
        self.revisions.get(&revision)
    }
}
