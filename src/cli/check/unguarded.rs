//! Workloads whose new pods count as available the moment they start, so that a restart outruns the first crash.

use serde_json::Value;

use super::{
    report::Follows,
    templates::{Template, Workload},
};
use crate::{
    cli::manifests::Mistake,
    model::{
        json::Lenient,
        policy::{Method, Policy},
        workload::kind::{DAEMON_SET, DEPLOYMENT, DEPLOYMENT_CONFIG, ROLLOUT, STATEFUL_SET},
    },
};

/// The fields that can make a restart wait.
pub const GUARDS: [&str; 6] =
    ["readinessProbe", "startupProbe", "readinessGates", "minReadySeconds", "steps", "autoPromotion"];

pub fn notes(template: &Template, policy: &Policy, follows: &[Follows]) -> Vec<Mistake> {
    let holder = template.holder;
    let pod = holder.object.value().at(holder.member.id().kind.template).at("spec");
    if follows.is_empty() || has_to_get_ready(pod) {
        return Vec::new();
    }
    // A pinned source always takes a new revision.
    let evicts = follows.iter().any(|it| it.in_place || (!it.pinned && policy.method == Method::RestartAt));
    let rolls = follows.iter().any(|it| it.pinned || (!it.in_place && policy.method == Method::Rollout));
    let is_unguarded = |workload: &&Workload| {
        let (Some(replicas), status) = (replicas(workload), workload.member.status()) else { return false };
        // A probe cannot save an only pod that is evicted.
        let could_stop_halfway = (evicts && replicas > 1) || (rolls && rolls_by_readiness(workload, replicas));
        could_stop_halfway && !status.min_ready.is_positive()
    };
    // A Rollout takes the template from its target, and goes by its own replicas, strategy and `minReadySeconds`.
    let owners_of_pods = if template.referrers.is_empty() { &[holder][..] } else { &template.referrers };
    owners_of_pods.iter().copied().filter(is_unguarded).map(note).collect()
}

fn note(Workload { object, member }: &Workload) -> Mistake {
    let message = format!(
        "{} has no readiness probe and no minReadySeconds, so bad config can replace all its pods before the first \
         one crashes; add one of them",
        member.id()
    );
    Mistake { position: object.document.position(["kind"]), message }
}

/// A container is not ready before its startup probe has passed, so that holds a restart back too.
fn has_to_get_ready(pod: &Value) -> bool {
    let is_probed =
        |container: &Value| ["readinessProbe", "startupProbe"].iter().any(|it| container.at(it).is_object());
    !pod.items("readinessGates").is_empty()
        || pod.items("containers").iter().chain(pod.items("initContainers")).any(is_probed)
}

/// `None` if it runs no pods, or is of a kind whose pace is not known to go by their readiness.
fn replicas(Workload { object, member }: &Workload) -> Option<i64> {
    /// For a count that the nodes or an autoscaler decide.
    const MANY: i64 = 1000;
    let (kind, given) = (member.id().kind, object.value().number("spec.replicas"));
    let is_known = [&DEPLOYMENT, &STATEFUL_SET, &DAEMON_SET, &ROLLOUT, &DEPLOYMENT_CONFIG].contains(&kind);
    let replicas = given.unwrap_or(if *kind == STATEFUL_SET { 1 } else { MANY });
    (is_known && replicas > 0).then_some(replicas)
}

/// Whether some old pod stays until a new one is available, and for no other reason.
fn rolls_by_readiness(Workload { object, member }: &Workload, replicas: i64) -> bool {
    let spec = object.value().at("spec");
    let limits = [
        "strategy.rollingUpdate.maxUnavailable",
        "strategy.rollingParams.maxUnavailable",
        "strategy.canary.maxUnavailable",
        "updateStrategy.rollingUpdate.maxUnavailable",
    ];
    let takes_all_down = spec.text("strategy.type") == Some("Recreate")
        || limits.iter().any(|it| spec.text(it) == Some("100%") || spec.number(it) >= Some(replicas))
        // It cannot start a pod beside the old one, as the other kinds can.
        || (*member.id().kind == STATEFUL_SET && replicas == 1);
    !takes_all_down && member.status().spared.is_none() && !pauses_before_the_end(spec.at("strategy"))
}

fn pauses_before_the_end(strategy: &Value) -> bool {
    let mut early_steps = strategy.items("canary.steps").iter().take_while(|it| it.number("setWeight") != Some(100));
    let blue_green = strategy.at("blueGreen");
    early_steps.any(|step| ["pause", "analysis", "experiment", "plugin"].iter().any(|it| step.at(it).is_object()))
        || blue_green.at("autoPromotionEnabled") == false
        || blue_green.number("autoPromotionSeconds") > Some(0)
        || blue_green.at("prePromotionAnalysis").is_object()
}
