//! What several commands say of a group's hold and of its last restart.

use jiff::Timestamp;
use serde::Serialize;

use crate::model::{
    group::{Group, progress},
    policy::Method,
    report::change,
    restart::{HeldRestart, HoldKind},
    source::{ConfigHash, SourceRef},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LastRestart {
    pub at: Timestamp,
    pub cause: Vec<SourceRef>,
}

impl LastRestart {
    pub fn of(group: &Group) -> Option<Self> {
        group.last_restart().map(|last| Self { at: last.at, cause: last.cause.clone() })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub hash: ConfigHash,
    pub change: String,
    pub hold: HoldKind,
    pub reason: String,
    pub since: Timestamp,
    pub next_attempt: Option<Timestamp>,
}

impl Pending {
    pub fn of(group: &Group) -> Option<Self> {
        let HeldRestart { hash, change, hold, reason, since, next_attempt, .. } = group.holder.marks.held()?;
        Some(Self { hash, change, hold, reason, since, next_attempt })
    }
}

/// What an approval of the held change would let through besides, to follow "it".
pub fn risk_of_approval(group: &Group) -> Option<String> {
    use HoldKind::{Aborted, DuringRollout, Freeze, Halted, Misconfigured, Paused, RolledBack};
    let held = group.holder.marks.held()?;
    let rolling = progress::active(group, Timestamp::now()).filter(|last| last.method == Some(Method::Rollout));
    let is_in_place = held.method.is_some_and(Method::is_in_place);
    match (held.hold, group.aborted(), rolling) {
        (Aborted | DuringRollout | Freeze | Misconfigured | Paused, _, Some(last))
            if is_in_place && last.unpinned().next().is_some() =>
        {
            Some(format!(
                "would give every pod the change to {}, whose own rollout {}",
                change::sources(last.unpinned()),
                if group.aborted().is_some() { "was aborted" } else { "is unfinished" }
            ))
        }
        (Halted, ..) => Some("would deliver a change that is halted".to_owned()),
        _ if is_in_place => None,
        (RolledBack, ..) => Some("would deliver the config that was rolled back".to_owned()),
        (Aborted, Some(rollout), _) => Some(format!("would start the aborted release of {rollout} again")),
        // These come first, and so may hide that hold.
        (DuringRollout | Freeze | Misconfigured | Paused, Some(rollout), _) => {
            Some(format!("may start the aborted release of {rollout} again"))
        }
        _ => None,
    }
}
