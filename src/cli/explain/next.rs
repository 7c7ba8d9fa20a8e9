//! What happens next to a followed group, and what a person can do about it.

use crate::{
    cli::{output::relative, summary::risk_of_approval, survey::Followed},
    model::{
        group::Group,
        policy::{Gate, Method},
        report::State,
        restart::HoldKind,
        schedule::Settling,
        source::SourceRef,
    },
};

pub fn of(group: &Group, Followed { standing, policy, .. }: &Followed) -> String {
    use State::{AwaitingApproval, AwaitingSync, Blocked, Current, Held};
    let held = group
        .holder
        .marks
        .held()
        .filter(|_| matches!(standing.state, Held | Blocked | AwaitingApproval | AwaitingSync));
    let Some(held) = held else {
        return match standing.state {
            Current if group.last_restart().is_some_and(|last| last.before.is_some()) => {
                "restamp watches the new pods for crashes until the bake time has ended".to_owned()
            }
            Current => "nothing, until its config changes".to_owned(),
            State::Settling => Settling::explain(policy.settle),
            _ => standing.reason.clone(),
        };
    };
    let approval = match risk_of_approval(group) {
        Some(risk) => format!("note that `restamp approve` {risk}"),
        None => "`restamp approve` restarts it now".to_owned(),
    };
    match (held.hold, held.next_attempt) {
        (HoldKind::Blocked, _) => "nothing until that is fixed; then it restarts if its data has changed".to_owned(),
        (HoldKind::Misconfigured, _) => "it restarts once that is fixed".to_owned(),
        (HoldKind::Paused, _) => "it restarts once it is resumed".to_owned(),
        (HoldKind::AwaitingApproval, _) => "it restarts once it is approved".to_owned(),
        (HoldKind::AwaitingSync, _) => {
            format!("the next GitOps sync restarts it, if the tool is set up as `restamp gitops` prints; {approval}")
        }
        (HoldKind::Aborted, _) => format!("it restarts once what was aborted is reverted or fixed; {approval}"),
        (HoldKind::RolledBack | HoldKind::Halted, _) => {
            format!("the pods keep their config until the ConfigMap or Secret changes; {approval}")
        }
        (HoldKind::EarlierStage, _) => format!("it restarts once the earlier stages have passed; {approval}"),
        (_, Some(time)) => format!("restamp tries again at {time} ({}); {approval}", relative(time)),
        (_, None) => format!("it restarts when the hold lifts; {approval}"),
    }
}

/// How and when a change to `source` would reach the group's pods.
pub fn after_a_change(Followed { policy, reading, .. }: &Followed, source: &SourceRef) -> String {
    if let Some(fault) = &policy.fault {
        return format!("a change is held: {fault}");
    }
    let is_pinned = policy.pins.has(source);
    let is_in_place =
        !is_pinned && reading.0.get(source).is_some_and(|it| policy.is_in_place(source, &it.followed.keys));
    let how = match if is_in_place { policy.in_place_method } else { policy.method } {
        _ if is_pinned => "gives it a new revision",
        Method::Rollout => "rolls it",
        Method::RestartAt | Method::Evict => "replaces its pods in place",
        Method::Rerun => "starts a Job",
    };
    let gate = match policy.gate {
        Gate::AtOnce if policy.windows.is_empty() => "once it has settled".to_owned(),
        Gate::AtOnce => String::new(),
        Gate::Sync if !is_in_place => "with the next GitOps sync".to_owned(),
        Gate::Sync | Gate::Approval => "once it is approved".to_owned(),
    };
    let windows =
        policy.windows.iter().filter(|_| policy.gate != Gate::Approval).map(|window| format!("within {window}"));
    let interval = (!policy.min_interval.is_zero()).then(|| format!("at most every {:#}", policy.min_interval));
    let when: Vec<_> = [gate].into_iter().filter(|gate| !gate.is_empty()).chain(windows).chain(interval).collect();
    format!("a change {how} {}", when.join(", "))
}
