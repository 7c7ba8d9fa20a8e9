//! All that a restart is judged by, and which pods are its doing.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    group::Group,
    restart::{Outcome, Restart},
    time::{after, is_future},
    workload::Pod,
};

#[derive(Clone, Copy, Debug)]
pub struct Trial<'a> {
    pub group: &'a Group,
    pub last: &'a Restart,
    /// `None` if they cannot be listed.
    pub pods: Option<&'a [Pod]>,
    /// What its [`super::deadline`] has come to, if that has passed.
    pub overdue: Option<Outcome>,
    pub bake: SignedDuration,
    /// Since when every look has found a pod whose container cannot be created.
    pub no_container_since: Option<Timestamp>,
    /// These two take requests, so they are known only once a failure would rest on them.
    pub unready_nodes: &'a BTreeSet<String>,
    pub lacks_a_source: bool,
    pub now: Timestamp,
}

impl<'a> Trial<'a> {
    /// For a question that the pods alone answer.
    pub fn at_a_glance(group: &'a Group, last: &'a Restart, pods: Option<&'a [Pod]>, now: Timestamp) -> Self {
        static NO_NODES: BTreeSet<String> = BTreeSet::new();
        let (overdue, bake, no_container_since, lacks_a_source) = Default::default();
        Self { group, last, pods, overdue, bake, no_container_since, unready_nodes: &NO_NODES, lacks_a_source, now }
    }

    /// Those that the restart has made. An older pod of the same revision has a past that is not the restart's doing.
    pub fn new_pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (last, stamp) = (self.last, &self.group.holder.marks.stamp);
        let is_new = move |pod: &&Pod| {
            // Where the stamp tells, the clocks need not agree to the second.
            if last.is_in_place() {
                pod.created >= last.at
            } else {
                pod.stamp == *stamp && !is_future(last.at, pod.created)
            }
        };
        self.pods.into_iter().flatten().filter(|pod| !pod.is_terminating()).filter(is_new)
    }

    /// Those that run what was there before any change that is on trial.
    pub(super) fn old_pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (last, stamp) = (self.last, &self.group.holder.marks.stamp);
        let is_old = move |pod: &&Pod| match last.before.as_ref().and_then(|before| before.at) {
            Some(first_change) => pod.created < first_change,
            None if last.is_in_place() => pod.created < last.at,
            None => pod.stamp != *stamp,
        };
        self.pods.into_iter().flatten().filter(is_old)
    }

    pub(super) fn is_on_an_unready_node(&self, pod: &Pod) -> bool {
        pod.node.as_ref().is_some_and(|node| self.unready_nodes.contains(node))
    }

    /// Trouble that begins later is not the restart's doing. A canary may stay paused for days, so until the bake has
    /// begun, each pod has a time of its own.
    pub(super) fn ends_for(&self, pod: &Pod) -> Timestamp {
        self.last.bakes_until.unwrap_or(after(after(pod.placed, self.group.deadline()), self.bake))
    }
}
