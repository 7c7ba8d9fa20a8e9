//! What every step of a visit has to work with.

use jiff::{SignedDuration, Timestamp};

use super::{memory::Memory, step::Facts};
use crate::model::{
    policy::Defaults,
    report::Report,
    restart::Event,
    schedule::{RolloutCap, Stages, Traffic},
    source::HashingKey,
};

/// For what no watch reports: a window that closes, a rerun that ends, a webhook that comes or goes.
pub(super) const RECHECK: SignedDuration = SignedDuration::from_secs(15);

/// What is the same for every workload.
#[derive(Clone, Debug)]
pub struct Context<'a> {
    pub defaults: &'a Defaults,
    pub key: HashingKey,
    pub webhook: WebhookMode,
}

impl Context<'_> {
    /// No pod is really replaced, so there is no progress to follow.
    pub(super) fn is_dry_run(&self) -> bool {
        self.webhook == WebhookMode::Assumed
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WebhookMode {
    On,
    /// The controller stamps, and nothing can let a sync through.
    Off,
    /// The controller stamps, and plans as if a webhook were there. A dry run stands in for such an install.
    Assumed,
}

/// All that a step reads and changes, but for the view.
pub(super) struct VisitState<'a> {
    pub context: &'a Context<'a>,
    pub memory: &'a mut Memory,
    pub facts: &'a mut Facts,
    pub cap: &'a mut RolloutCap,
    pub stages: &'a mut Stages,
    pub traffic: &'a mut Traffic,
    pub now: Timestamp,
    pub reports: Vec<Report>,
}

/// What one look at a restart has found.
#[derive(Debug, Default)]
pub(super) struct Update {
    pub event: Option<Event>,
    /// When to come back, whatever the plan.
    pub look_again: Option<Timestamp>,
}

impl Update {
    pub fn event(event: Event) -> Self {
        Self { event: Some(event), look_again: None }
    }

    pub fn later(time: Timestamp) -> Self {
        Self { event: None, look_again: Some(time) }
    }
}
