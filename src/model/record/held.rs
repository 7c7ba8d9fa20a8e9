//! A restart that is held back: as the record stores it, and as the `pending` line shows it to people.
//!
//! `HASH | secret/db changed | window: it is outside … | since TIME | next attempt TIME`
//!
//! The first release, 0.1.0, stored only that line, and reads it still, so its form cannot change.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::value::StrDeserializer};

use super::field;
use crate::model::{policy::Method, source::ConfigHash};

const SEPARATOR: &str = " | ";

/// The names appear in `pending`, in Events and in the command line's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldKind {
    Blocked,
    Misconfigured,
    Freeze,
    Paused,
    Aborted,
    RolledBack,
    DuringRollout,
    MinInterval,
    PausePeriod,
    ConcurrencyPolicy,
    Brake,
    Window,
    Unobserved,
    MaxConcurrentRollouts,
    StuckRollouts,
    AwaitingApproval,
    AwaitingSync,
    /// One that a later release has stored.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for HoldKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldRestart {
    /// `None` if the first release held it.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    /// The config that waits.
    pub hash: ConfigHash,
    pub hold: HoldKind,
    /// Since when any hold has applied, whichever it was.
    pub since: Timestamp,
    /// `None` if the hold does not end by the clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_attempt: Option<Timestamp>,
    /// The sources changed again during the hold, by a write that left no time on them.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub undated: bool,
    /// What happened to the sources, for people.
    pub change: String,
    /// The hold, for people.
    pub reason: String,
}

impl HeldRestart {
    /// False if it only waits for a missing source or key, which may yet come back as it was. `change` is
    /// then a part of `reason`, in the first release's line too.
    pub fn is_for_a_change(&self) -> bool {
        self.hold != HoldKind::Blocked || !self.reason.contains(&self.change)
    }

    /// The value of `pending`.
    pub fn line(&self) -> String {
        let Self { hash, change, hold, reason, since, next_attempt, .. } = self;
        let next = next_attempt.map_or_else(|| "when the hold lifts".to_owned(), |time| time.to_string());
        let parts = [
            hash.to_string(),
            change.clone(),
            format!("{hold}: {reason}"),
            format!("since {since}"),
            format!("next attempt {next}"),
        ];
        parts.join(SEPARATOR)
    }

    /// For a `pending` that has no `held` to go with it, as the first release writes it.
    pub(super) fn from_line(line: &str) -> Option<Self> {
        // Only the reason can quote an owner's text, so it is whatever the other parts leave.
        let (hash, rest) = line.split_once(SEPARATOR)?;
        let (change, rest) = rest.split_once(SEPARATOR)?;
        let (rest, next) = rest.rsplit_once(SEPARATOR)?;
        let (rest, since) = rest.rsplit_once(SEPARATOR)?;
        let (hold, reason) = rest.split_once(": ")?;
        Some(Self {
            method: None,
            hash: hash.parse().ok()?,
            hold: HoldKind::deserialize(StrDeserializer::<serde::de::value::Error>::new(hold)).ok()?,
            since: since.strip_prefix("since ")?.parse().ok()?,
            next_attempt: next.strip_prefix("next attempt ")?.parse().ok(),
            undated: false,
            change: change.to_owned(),
            reason: reason.to_owned(),
        })
    }
}
