//! What a restart keeps while it is on trial: from its start until it has passed its bake.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{field, source::Pins, workload::Images};

/// How the workload stood before the changes that are on trial. A change that comes during a trial takes this over,
/// since the config that it replaces may have been about to crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Before {
    /// When the first of those changes began to go out. `None` if that is this restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Timestamp>,
    /// Most of its pods were not ready, or half of them kept crashing.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub failing: bool,
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub unavailable: i64,
    /// Where an automatic undo goes. Empty if nothing was pinned.
    #[serde(default, skip_serializing_if = "Pins::is_empty")]
    pub pins: Pins,
    pub images: Images,
}

/// What has gone wrong with a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    /// Which pods and how, for people. Empty if the pods show nothing.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub what: String,
    /// `None` if the config is to blame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excuse: Option<Excuse>,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub not_undone: Option<NotUndone>,
}

/// Why trouble says nothing about the config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    /// The rollout has stopped, and the pods that have started are not what stops it.
    Stalled,
    /// The rollout has stopped, and restamp cannot list the pods.
    Unseen,
    /// The pods fail on the config that they have gone back to.
    GoodConfigFails,
    /// They may have been failing for long, and restamp has not seen how that began.
    Unwatched,
    FailingBefore,
    OldPodsFail,
    MissingSource,
}

/// Why config that is to blame is still out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NotUndone {
    NotPinned,
    Secret,
    NewImage,
    Approved,
    OnFailure,
    InvalidSetting,
    Freeze,
    Paused,
    /// The good snapshot is gone, or lacks a key that the pods have come to require.
    NoSnapshot,
    NoWebhook,
}

impl NotUndone {
    /// Whether the undo still comes, once this has passed.
    pub fn puts_it_off(self) -> bool {
        matches!(self, Self::Freeze | Self::Paused | Self::NoWebhook)
    }
}

impl Trouble {
    /// Whether the new pods fail, whoever is to blame. Otherwise their rollout has only stopped.
    pub fn is_with_the_pods(&self) -> bool {
        !matches!(self.excuse, Some(Excuse::Stalled | Excuse::Unseen))
    }

    /// Whether it speaks against giving the same content to other workloads. Where restamp cannot tell, it does.
    pub fn counts(&self) -> bool {
        matches!(self.excuse, None | Some(Excuse::Unseen | Excuse::Unwatched))
    }
}
