//! The last restart that has begun, and the storm brake that goes by it.

use std::{collections::BTreeSet, fmt};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::field;
use crate::model::{
    policy::Method,
    source::{Checksum, ConfigHash, SourceRef},
    time::{after, is_future, whole_second},
};

/// Three restarts within this time engage the brake, and as much quiet releases it.
const STORM: SignedDuration = SignedDuration::from_mins(10);
const FIRST_GAP: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_GAP: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRestart {
    pub at: Timestamp,
    pub cause: Vec<SourceRef>,
    /// The time of the restart before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Timestamp>,
    /// How many restarts in a row have engaged the storm brake.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub brake: u32,
    /// Its old pods are known to be gone, so a rollout that the status shows now is another one.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub over: bool,
    /// `None` if the first release wrote the record, as is `hash`.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    /// The config that it delivers.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub hash: Option<ConfigHash>,
    /// The causes of the unfinished restarts that it took over from.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub carries: BTreeSet<SourceRef>,
    /// Only a bad one is stored. That it has completed shows in the status.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// What had become of the restart before it. `None` if that had completed.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub supersedes: Option<Outcome>,
    /// The sources that it, or a rollout that it has passed, has changed, and that the old pods have snapshots of.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pinned: BTreeSet<SourceRef>,
    /// The hash that was approved for it, if that is not `hash`.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub approval: Option<ConfigHash>,
    /// It goes back to an earlier revision.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub undo: bool,
}

/// What has become of a restart that has not completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Failed,
    Aborted,
    /// It has got no further for its whole deadline, and its kind has no way to fail.
    Stuck,
    /// The next one began first.
    Superseded,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl LastRestart {
    /// The restart that begins now, after `earlier`.
    pub fn begin(
        earlier: Option<&Self>,
        method: Method,
        hash: ConfigHash,
        cause: Vec<SourceRef>,
        now: Timestamp,
    ) -> Self {
        let at = whole_second(now);
        // A restart that is dated in the future says nothing about how often they come.
        let earlier = earlier.filter(|earlier| !is_future(earlier.at, now));
        let brake = earlier.map_or(0, |earlier| match earlier.braked_until() {
            Some(released) if at <= after(released, STORM) => earlier.brake.saturating_add(1),
            Some(_) => 0,
            None => earlier.previous.is_some_and(|third| at <= after(third, STORM)).into(),
        });
        let previous = earlier.map(|earlier| earlier.at);
        let (method, hash) = (Some(method), Some(hash));
        let (over, carries, outcome, supersedes, pinned, approval, undo) = Default::default();
        Self { at, cause, previous, brake, over, method, hash, carries, outcome, supersedes, pinned, approval, undo }
    }

    /// Takes over from a restart that has not completed.
    pub fn supersede(&mut self, unfinished: &Self, outcome: Outcome) {
        self.pinned.extend(unfinished.pinned.iter().cloned());
        self.pinned.retain(|source| !unfinished.unpinned().any(|it| it == source));
        self.carries = unfinished.sources().filter(|source| !self.cause.contains(source)).cloned().collect();
        // Each pod is replaced within its revision, and so keeps its snapshots.
        if self.is_in_place() {
            self.carries = &self.carries - &self.pinned;
        }
        self.supersedes = Some(outcome);
    }

    pub fn is_in_place(&self) -> bool {
        self.method.is_some_and(Method::is_in_place)
    }

    /// After an abort, the stable revision has all the pods already.
    pub fn replaces_no_pod(&self) -> bool {
        self.undo && self.supersedes == Some(Outcome::Aborted)
    }

    /// Whether it delivers what was held as `hash`, as far as the record says.
    pub fn is_for(&self, hash: ConfigHash) -> bool {
        self.hash.is_none_or(|own| own == hash) || self.approval == Some(hash)
    }

    /// Every source that its old pods may have an older value of.
    pub fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.cause.iter().chain(&self.carries)
    }

    /// Those of them that any pod would read as they are today, whatever its revision.
    pub fn unpinned(&self) -> impl Iterator<Item = &SourceRef> {
        self.sources().filter(|source| !self.pinned.contains(source))
    }

    /// Tells it from any other restart. It leaves out `over`, which changes, and the fields that a
    /// replica of the first release drops.
    pub fn id(&self) -> Checksum {
        Checksum::of(&format!("{:?}", (self.at, &self.cause, self.previous, self.brake)))
    }

    pub fn braked_until(&self) -> Option<Timestamp> {
        let doublings = self.brake.checked_sub(1)?;
        Some(after(self.at, FIRST_GAP.saturating_mul(2_i32.saturating_pow(doublings)).min(LONGEST_GAP)))
    }
}
