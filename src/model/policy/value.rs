//! Single values, read as people type them. Flags and annotations share these.

use std::{fmt, str::FromStr};

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::{Deserialize, Serialize};

const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 366);

/// Lower case, with no padding or quotes, and with dashes between words.
fn word(text: &str) -> String {
    text.trim().trim_matches(['"', '\'']).to_ascii_lowercase().replace(['_', ' '], "-")
}

pub fn boolean(text: &str) -> Result<bool, &'static str> {
    match word(text).as_str() {
        "true" | "yes" | "on" | "y" | "t" | "1" | "enabled" => Ok(true),
        "false" | "no" | "off" | "n" | "f" | "0" | "disabled" => Ok(false),
        _ => Err("use true or false"),
    }
}

pub fn duration(text: &str) -> Result<SignedDuration, &'static str> {
    let text = text.trim().trim_matches(['"', '\'']).to_ascii_lowercase();
    if text == "0" {
        return Ok(SignedDuration::ZERO);
    }
    let span = text.parse::<Span>().and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    match span {
        Ok(duration) if duration > LONGEST => Err("use a year at most"),
        Ok(duration) if !duration.is_negative() => Ok(duration),
        _ => Err("use a duration with a unit, such as 30s, 5m or 1h30m"),
    }
}

/// What the owner allows restamp to do. Where owners share a template, the later one here wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    RestartAt,
    #[default]
    Rollout,
    Sync,
    Manual,
}

impl Trigger {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RestartAt => "restart-at",
            Self::Rollout => "rollout",
            Self::Sync => "sync",
            Self::Manual => "manual",
        }
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl FromStr for Trigger {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match word(text).as_str() {
            "rollout" => Ok(Self::Rollout),
            "restart-at" | "restartat" => Ok(Self::RestartAt),
            "sync" => Ok(Self::Sync),
            "manual" => Ok(Self::Manual),
            _ => Err("use rollout, restart-at, sync or manual"),
        }
    }
}

/// What to do while an earlier rollout is unfinished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum DuringRollout {
    #[default]
    Supersede,
    Wait,
}

impl FromStr for DuringRollout {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match word(text).as_str() {
            "supersede" => Ok(Self::Supersede),
            "wait" => Ok(Self::Wait),
            _ => Err("use supersede or wait"),
        }
    }
}
