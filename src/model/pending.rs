//! The `pending` annotation: a hold, as one line that a person can read.
//!
//! `HASH | secret/db changed | window: it is outside … | since TIME | next attempt TIME`

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use serde::Serialize;

use super::digest::Digest;

const SEPARATOR: &str = " | ";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub hash: Digest,
    pub change: String,
    /// The hold's one-word name.
    pub hold: String,
    pub reason: String,
    pub since: Timestamp,
    /// `None` if the hold does not end by the clock.
    pub next_attempt: Option<Timestamp>,
}

impl Pending {
    pub fn parse(text: Option<&str>) -> Option<Self> {
        text?.parse().ok()
    }
}

impl fmt::Display for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hash, change, hold, reason, since, next_attempt } = self;
        let next = next_attempt.map_or_else(|| "when the hold lifts".to_owned(), |time| time.to_string());
        let parts = [
            hash.to_string(),
            change.clone(),
            format!("{hold}: {reason}"),
            format!("since {since}"),
            format!("next attempt {next}"),
        ];
        f.write_str(&parts.join(SEPARATOR))
    }
}

impl FromStr for Pending {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let parse = || {
            // Only the reason can quote an owner's text, so it is whatever the other parts leave.
            let (hash, rest) = text.split_once(SEPARATOR)?;
            let (change, rest) = rest.split_once(SEPARATOR)?;
            let (rest, next) = rest.rsplit_once(SEPARATOR)?;
            let (rest, since) = rest.rsplit_once(SEPARATOR)?;
            let (hold, reason) = rest.split_once(": ")?;
            Some(Self {
                hash: hash.parse().ok()?,
                change: change.to_owned(),
                hold: hold.to_owned(),
                reason: reason.to_owned(),
                since: since.strip_prefix("since ")?.parse().ok()?,
                next_attempt: next.strip_prefix("next attempt ")?.parse().ok(),
            })
        };
        parse().ok_or(())
    }
}
