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
    /// Those that the restart has made. An older pod of the same revision has a past that is not the restart's doing.
    pub fn new_pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (last, stamp) = (self.last, &self.group.holder.marks.stamp);
        let is_new = move |pod: &&Pod| match last.released {
            Some(released) => pod.created >= released,
            None if last.is_in_place() => pod.created >= last.at,
            // The stamp tells, so the clocks need not agree to the second.
            None => pod.stamp == *stamp && !is_future(last.at, pod.created),
        };
        self.pods.into_iter().flatten().filter(|pod| !pod.is_terminating()).filter(is_new)
    }

    /// Those from before any change that is on trial.
    pub(super) fn old_pods(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let (last, stamp) = (self.last, &self.group.holder.marks.stamp);
        let began = last.before.as_ref().and_then(|before| before.at).unwrap_or(last.at);
        let is_old = move |pod: &&Pod| {
            if last.is_in_place() { pod.created < began } else { pod.created <= began && pod.stamp != *stamp }
        };
        self.pods.into_iter().flatten().filter(is_old)
    }

    pub(super) fn is_on_an_unready_node(&self, pod: &Pod) -> bool {
        pod.node.as_ref().is_some_and(|node| self.unready_nodes.contains(node))
    }

    /// Trouble that begins later is not the restart's doing. A canary may stay paused for days, so until the bake has
    /// begun, this goes by the newest pod.
    pub(super) fn ends(&self) -> Timestamp {
        let newest = self.new_pods().map(|pod| pod.created).max().unwrap_or(self.last.judged_from());
        self.last.bakes_until.unwrap_or(after(after(newest, self.group.deadline()), self.bake))
    }
}
