//! Single values, read as people type them. Flags and annotations share these.

use std::str::FromStr;

use jiff::{SignedDuration, Span, SpanRelativeTo};

const LONGEST: SignedDuration = SignedDuration::from_hours(24 * 366);

/// Lower case, with no padding or quotes, and with dashes between words.
pub(super) fn word(text: &str) -> String {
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

pub(super) fn stage(text: &str) -> Result<i32, &'static str> {
    text.trim()
        .trim_matches(['"', '\''])
        .parse()
        .or(Err("use a whole number, such as -1 for a database or 1 for its clients"))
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

/// What to do about a restart that fails on its config.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OnFailure {
    /// Take pinned ConfigMaps back, and count the failure towards a halt.
    #[default]
    Undo,
    /// Only count it.
    Halt,
    /// Only report it. Nor does the workload wait for any other.
    Continue,
}

impl FromStr for OnFailure {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match word(text).as_str() {
            "undo" => Ok(Self::Undo),
            "halt" => Ok(Self::Halt),
            "continue" => Ok(Self::Continue),
            _ => Err("use undo, halt or continue"),
        }
    }
}
