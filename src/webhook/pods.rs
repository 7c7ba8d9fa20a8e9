//! The admission of a pod that has pins. It makes no request while the index has their snapshots.

use tracing::warn;

use super::{
    review::Request,
    workloads::{Webhook, unless},
};
use crate::{
    model::{decide::Reply, pin::PodPins},
    observe::metrics::Outcome,
};

impl Webhook {
    /// Stops reading when `give_up` says why.
    pub(super) async fn admit_pod(&self, request: &Request, give_up: impl Future<Output = String>) -> (Reply, Outcome) {
        if !self.looks_after(request) || request.old().is_some() {
            return (Reply::default(), Outcome::Untouched);
        }
        let (namespace, snapshots) = (&request.namespace, &self.cluster.snapshots);
        let pod = PodPins::of(&request.object, self.defaults.pinnable);
        let restore = async { snapshots.restore(namespace, &pod.pins, &self.key.wait().await, request.mode()).await };
        let unavailable: Vec<_> = match unless(give_up, restore).await {
            Ok(unavailable) => unavailable.into_iter().map(|(source, why)| (source, why.to_string())).collect(),
            Err(why) => {
                let unlisted = snapshots.unlisted(namespace, &pod.pins).into_iter();
                unlisted.map(|(source, _)| (source, format!("cannot tell if its snapshot exists: {why}"))).collect()
            }
        };
        for (source, why) in &unavailable {
            warn!(namespace, "a new pod reads {source} as it is today: {why}");
        }
        let reply = pod.reply(&unavailable);
        let outcome = match (&*reply.warnings, &*reply.patch) {
            ([], []) => Outcome::Untouched,
            ([], _) => Outcome::Pinned,
            _ => Outcome::Unpinned,
        };
        (reply, outcome)
    }
}
