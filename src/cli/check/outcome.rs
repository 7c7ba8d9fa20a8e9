//! What a change does to a workload, in words. The name of its trigger does not always tell.

use crate::model::{
    group::Group,
    policy::{Gate, Method, Policy},
    workload::{Spared, kind::CRON_JOB},
};

/// `None` where it does just what the trigger says.
pub fn of(group: &Group, policy: &Policy, has_pins: bool) -> Option<String> {
    if policy.fault.is_some() {
        return Some("each change is held until the annotations are fixed".to_owned());
    }
    // A pinned source always takes a new revision.
    let is_in_place = policy.is_all_in_place() && !has_pins;
    // In place there is no diff for a sync to apply, so that waits for an approval too.
    let needs_approval = policy.gate == Gate::Approval || (policy.gate == Gate::Sync && is_in_place);
    let change = if needs_approval { "each approved change" } else { "each change" };
    match (action(group, policy.method, is_in_place), group.paused()) {
        (Some(action), None) => Some(format!("{change} {action}")),
        (Some(action), Some(paused)) => Some(format!("{change} {action} once {paused} is resumed")),
        (None, paused) => paused.map(|paused| format!("each change is held until {paused} is resumed")),
    }
}

fn action(group: &Group, method: Method, is_in_place: bool) -> Option<&'static str> {
    match method {
        Method::Rerun if *group.id().kind == CRON_JOB => Some("starts a Job"),
        Method::Rerun => Some("starts a copy of the Job"),
        _ if is_in_place => Some("replaces its pods in place"),
        Method::RestartAt | Method::Evict => None,
        Method::Rollout => group.holder.status().spared.map(|spared| match spared {
            Spared::OnDelete => "reaches only the pods that you delete",
            Spared::BelowPartition(_) | Spared::Partition(_) => "rolls only the pods that its partition allows",
            Spared::NoConfigChangeTrigger => "waits for a rollout that you start",
        }),
    }
}
