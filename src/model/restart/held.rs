//! A restart that is held back: as the record stores it, and as the `pending` line shows it to people.
//!
//! `HASH | secret/db changed | window: it is outside … | since TIME | next attempt TIME`

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::stage::Stage;
use crate::model::{
    field,
    policy::Method,
    source::{ConfigHash, SourceRef},
};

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
    EarlierStage,
    #[serde(alias = "stuck-rollouts")]
    Halted,
    MaxConcurrentRollouts,
    AwaitingApproval,
    AwaitingSync,
    /// One that a later release has stored.
    #[serde(other)]
    Unknown,
}

impl HoldKind {
    /// Whether it keeps content out for as long as the source has it, and does not only put it off.
    pub fn is_rejection(self) -> bool {
        matches!(self, Self::RolledBack | Self::Halted)
    }
}

impl fmt::Display for HoldKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HeldFor {
    /// The pods need a restart once the hold lifts.
    #[default]
    Change,
    /// Nothing has happened but that a source or a key is missing, and it may yet come back as it was.
    MissingSource,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldRestart {
    /// `None` if the release that held it did not say.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    /// The config that waits.
    pub hash: ConfigHash,
    pub hold: HoldKind,
    #[serde(rename = "for", default, deserialize_with = "field::if_known")]
    pub held_for: HeldFor,
    /// Since when any hold has applied, whichever it was.
    pub since: Timestamp,
    /// `None` if the hold does not end by the clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_attempt: Option<Timestamp>,
    /// The one that it waits in, or was halted in.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    /// The source whose stage that is.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub stage_of: Option<SourceRef>,
    /// What happened to the sources, for people.
    pub change: String,
    /// The hold, for people.
    pub reason: String,
}

impl HeldRestart {
    pub fn stage_for(&self, source: &SourceRef) -> Option<Stage> {
        self.stage.filter(|_| self.stage_of.as_ref() == Some(source))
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
}
