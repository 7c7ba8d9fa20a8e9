//! What restamp tells people: each notice becomes an Event and a log line.

use std::{collections::BTreeSet, fmt::Display};

use super::{
    decision::Decision,
    hold::Hold,
    pending::Pending,
    reading::{Fetched, Reading},
    source::{Keys, SourceRef},
};

const LISTED: usize = 5;
const QUOTED_CHARS: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub severity: Severity,
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    pub fn normal(reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Normal, reason, message: message.into() }
    }

    pub fn is_restart(&self) -> bool {
        matches!(self.reason, "Restarted" | "WouldRestart")
    }

    pub fn is_hold(&self) -> bool {
        matches!(self.reason, "Held" | "Blocked")
    }

    pub fn warning(reason: &'static str, message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, reason, message: message.into() }
    }
}

/// `a, b, c`, cut short if it is long.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn keys(keys: &BTreeSet<String>) -> String {
    format!("{} {}", if keys.len() == 1 { "key" } else { "keys" }, list(keys))
}

/// Somebody's text, made safe to repeat: short, and on one line.
pub fn quote(text: &str) -> String {
    let head: String = text.chars().take(QUOTED_CHARS).collect();
    format!("{head:?}{}", if head.len() < text.len() { "..." } else { "" })
}

pub fn held(hold: &Hold, pending: &Pending, is_behind: bool) -> Notice {
    let next = pending.next_attempt.map(|time| format!("; next attempt {time}")).unwrap_or_default();
    let message = match hold {
        _ if !is_behind => hold.to_string(),
        Hold::AwaitingApproval => format!("{}; held ({}) as {}: {hold}", pending.change, hold.name(), pending.hash),
        _ => format!("{}; held ({}): {hold}{next}", pending.change, hold.name()),
    };
    Notice {
        severity: hold.severity(),
        reason: if matches!(hold, Hold::Blocked(_)) { "Blocked" } else { "Held" },
        message,
    }
}

/// Says what a decision found: the sources that changed, or else those that are missing.
pub fn changes(decision: &Decision, now: &Reading, before: &[Fetched]) -> String {
    if decision.is_behind() { changes_to(&decision.changed, now, before) } else { list(&decision.missing) }
}

/// Says what happened to the `changed` sources. The record holds one digest for each, so the keys
/// are known only from an earlier reading that agreed with it, or if just one is followed.
pub fn changes_to(changed: &[SourceRef], now: &Reading, before: &[Fetched]) -> String {
    let describe = |source: &SourceRef| {
        let Some(observed) = now.0.get(source) else { return format!("{source} changed") };
        let earlier = before.iter().find(|(candidate, _)| candidate == source).map(|(_, found)| found);
        let which = match (&observed.found, earlier, &observed.followed.keys) {
            (None, ..) => return format!("{source} was deleted"),
            (Some(_), Some(None), _) => return format!("{source} was created"),
            (Some(data), Some(Some(earlier)), followed) => data.changed_since(earlier, followed),
            (Some(_), None, Keys::Only(followed)) if followed.len() == 1 => followed.clone(),
            (Some(_), None, _) => BTreeSet::new(),
        };
        if which.is_empty() { format!("{source} changed") } else { format!("{source} changed ({})", keys(&which)) }
    };
    if changed.is_empty() { "an earlier change is still due".to_owned() } else { list(changed.iter().map(describe)) }
}
