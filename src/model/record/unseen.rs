//! A change that restamp may have missed, kept for as long as pods from before it may run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::field;
use crate::model::{time::whole_second, workload::Pod};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unseen {
    /// The pods that were created before this are in doubt.
    pub before: Timestamp,
    /// For people.
    pub why: String,
    /// A restart or a release has begun to replace them since.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub replacing: bool,
}

impl Unseen {
    /// Some controllers restart the containers and keep the pod. They then read their config again, unless it is pinned.
    pub fn covers(&self, pod: &Pod) -> bool {
        pod.created < self.before && !(pod.pins.is_empty() && pod.has_started_after(self.before))
    }

    /// The pods that replace them may come within this very second.
    pub fn begin_replacing(&mut self, now: Timestamp) {
        (self.before, self.replacing) = (self.before.min(whole_second(now)), true);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::workload::ReplicaSets;

    #[test]
    fn an_old_pod_is_in_doubt_until_each_container_has_started_again() {
        let at = |hour: u8| format!("2027-01-04T{hour}:00:00Z");
        let unseen = Unseen { before: at(11).parse().unwrap(), why: String::new(), replacing: false };
        let covers = |starts: [u8; 2]| {
            let containers = starts.map(|hour| json!({"state": {"running": {"startedAt": at(hour)}}}));
            let pod = json!({"metadata": {"creationTimestamp": at(10)}, "status": {"containerStatuses": containers}});
            unseen.covers(&Pod::of(&pod, &ReplicaSets::default()))
        };
        assert_eq!([[10, 10], [10, 12], [12, 12]].map(covers), [true, true, false]);
    }
}
