//! What a visit and its caller say to each other.

use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{
    decide::{Fetched, Freshness, Wanted},
    delivery::Effect,
    group::{Group, Member},
    report::Report,
    schedule::Obstacles,
    workload::WorkloadId,
};

#[derive(Debug)]
pub struct Step {
    /// These are true already, whatever becomes of `next`.
    pub reports: Vec<Report>,
    pub next: Next,
}

#[derive(Debug)]
pub enum Next {
    LookUp(Lookup),
    /// In this order, stopping at the first that fails.
    Apply(Vec<Effect>),
    /// With when to come back, if no watch event would say so.
    Done(Option<Timestamp>),
}

/// Most visits need only the sources, and from the cache. The others may cost a request, so a visit
/// asks for them only once it needs them.
#[derive(Debug)]
pub enum Lookup {
    Sources {
        namespace: Arc<str>,
        wanted: Wanted,
        freshness: Freshness,
    },
    Obstacles(Group),
    NewestRevision(Group),
    /// What a `workloadRef` names.
    Target(WorkloadId),
    Job(WorkloadId),
}

/// The answer to a lookup, or the result of an effect.
#[derive(Debug)]
pub enum Fact {
    Sources(Freshness, Vec<Fetched>),
    Obstacles(Obstacles),
    /// When it was made, if that is known.
    NewestRevision(Option<Timestamp>),
    Target(TargetLookup),
    JobExists(bool),
    /// The object as the API server has stored it, after the webhook.
    Marked(Arc<Member>),
    JobCreated,
}

#[derive(Clone, Debug)]
pub enum TargetLookup {
    Found(Group),
    Missing,
    /// Of a kind that restamp is set to leave alone.
    OutOfScope,
}

/// What a visit has learned so far. `None` stands for what it has not asked.
#[derive(Debug, Default)]
pub(super) struct Facts {
    pub sources: Option<(Freshness, Vec<Fetched>)>,
    pub obstacles: Option<Obstacles>,
    #[expect(clippy::option_option, reason = "the answer itself may be that there is none")]
    pub newest_revision: Option<Option<Timestamp>>,
    pub target: Option<TargetLookup>,
    pub job_exists: Option<bool>,
    /// The object that was written last. A restart always ends with its holder.
    pub marked: Option<Arc<Member>>,
}

impl Facts {
    pub fn add(&mut self, fact: Fact) {
        match fact {
            // The obstacles must be no older than the reading that they go with.
            Fact::Sources(freshness, fetched) => (self.sources, self.obstacles) = (Some((freshness, fetched)), None),
            Fact::Obstacles(obstacles) => self.obstacles = Some(obstacles),
            Fact::NewestRevision(time) => self.newest_revision = Some(time),
            Fact::Target(target) => self.target = Some(target),
            Fact::JobExists(exists) => self.job_exists = Some(exists),
            Fact::Marked(member) => self.marked = Some(member),
            Fact::JobCreated => {}
        }
    }
}
