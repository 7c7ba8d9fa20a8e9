//! Owners write one word, the trigger. It answers two questions: when pods restart, and how.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::value;
use crate::model::workload::Kind;

/// When a restart that nothing else holds may go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gate {
    AtOnce,
    /// With the next write by a GitOps tool.
    Sync,
    Approval,
}

/// How pods come to run new config.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// A new stamp, and so a new revision.
    Rollout,
    /// A Rollout's `spec.restartAt`, which replaces the pods of the same revision.
    RestartAt,
    /// Evicting the pods one by one, which replaces them in the same revision.
    Evict,
    /// A new Job.
    Rerun,
}

impl Method {
    /// Whether the pods are replaced within their revision.
    pub fn is_in_place(self) -> bool {
        matches!(self, Self::RestartAt | Self::Evict)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The value of `trigger`. Where Rollouts share a template, the one that comes later here wins.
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
    /// What the word means for a workload of this kind.
    pub fn split(self, kind: &Kind) -> (Gate, Method) {
        let gate = match self {
            Self::Rollout | Self::RestartAt => Gate::AtOnce,
            Self::Sync => Gate::Sync,
            Self::Manual => Gate::Approval,
        };
        let method = match self {
            _ if kind.is_batch() => Method::Rerun,
            Self::RestartAt => Method::RestartAt,
            _ => Method::Rollout,
        };
        (gate, method)
    }

    /// The word for a gate and a method.
    pub fn join(gate: Gate, method: Method) -> Self {
        match (gate, method) {
            (Gate::Approval, _) => Self::Manual,
            (Gate::Sync, _) => Self::Sync,
            (Gate::AtOnce, Method::RestartAt) => Self::RestartAt,
            (Gate::AtOnce, Method::Rollout | Method::Evict | Method::Rerun) => Self::Rollout,
        }
    }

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
        match value::word(text).as_str() {
            "rollout" => Ok(Self::Rollout),
            "restart-at" | "restartat" => Ok(Self::RestartAt),
            "sync" => Ok(Self::Sync),
            "manual" => Ok(Self::Manual),
            _ => Err("use rollout, restart-at, sync or manual"),
        }
    }
}
