//! The admission of a pod that has pins. It makes no request once their snapshots have been checked.

use tracing::warn;

use super::{
    review::Request,
    workloads::{Webhook, unless},
};
use crate::{
    model::{
        decide::Reply,
        pin::{NamedOwner, PodPins},
    },
    observe::metrics::Outcome,
};

impl Webhook {
    /// Stops reading when `give_up` says why.
    pub(super) async fn admit_pod(&self, request: &Request, give_up: impl Future<Output = String>) -> (Reply, Outcome) {
        if !request.is_write() || request.old().is_some() {
            return (Reply::default(), Outcome::Untouched);
        }
        let (namespace, snapshots) = (&request.namespace, &self.cluster.snapshots);
        let pod = PodPins::of(&request.object, self.defaults.pinnable);
        // Nothing moves the pins of a workload that has left the scope, so its pods would stay on them for good.
        let owner = NamedOwner::of(&request.object).map(|owner| owner.id(namespace));
        if !self.looks_after(request) || owner.is_some_and(|owner| !self.cluster.has_kind_in_scope(&owner)) {
            return (pod.unpin(), Outcome::Untouched);
        }
        let serve = async { snapshots.serve(namespace, &pod, &self.key.wait().await, request.mode()).await };
        let unavailable: Vec<_> = match unless(give_up, serve).await {
            Ok(unavailable) => unavailable.into_iter().map(|(source, why)| (source, why.to_string())).collect(),
            Err(why) => {
                let unconfirmed = snapshots.unconfirmed(namespace, &pod).into_iter();
                unconfirmed.map(|source| (source, format!("cannot check its snapshot: {why}"))).collect()
            }
        };
        for (source, why) in &unavailable {
            warn!(namespace, "a new pod reads {source} directly instead of its snapshot: {why}");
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
