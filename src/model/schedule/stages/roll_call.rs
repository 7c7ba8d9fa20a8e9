//! Who has yet to say how it stands with a source.
//!
//! Workloads are visited one by one, so the first to find a change knows nothing of the others. It calls on every
//! subscriber of the source. A new leader calls on everybody.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::part::Address;
use crate::model::{
    source::SourceRef,
    time::{after, is_within},
    workload::WorkloadId,
};

/// A workload whose visits keep failing must not hold the others up in silence for longer.
const LONGEST: SignedDuration = SignedDuration::from_secs(30);

/// With no namespace, it is about the sources of that name in all of them.
type Subject = (Option<Arc<str>>, SourceRef);

#[derive(Debug, Default)]
pub struct RollCalls {
    calls: HashMap<Subject, Call>,
    unheard: HashMap<WorkloadId, Vec<Subject>>,
}

#[derive(Debug)]
struct Call {
    /// An answer counts if it has seen this resource version of the source.
    version: u64,
    since: Timestamp,
    unheard: usize,
}

impl RollCalls {
    pub fn has_called(&self, (namespace, source): Address, version: u64) -> bool {
        self.calls.get(&(Some(namespace), source)).is_some_and(|call| call.version == version)
    }

    pub fn call<'a>(
        &mut self,
        subject: &Subject,
        version: u64,
        ids: impl IntoIterator<Item = &'a WorkloadId>,
        now: Timestamp,
    ) {
        let call = self.calls.entry(subject.clone()).or_insert(Call { version, since: now, unheard: 0 });
        // A source that never stands still must not keep a call open for good.
        (call.version, call.since) = (version, if call.unheard == 0 { now } else { call.since });
        for id in ids {
            let subjects = self.unheard.entry(id.clone()).or_default();
            if !subjects.contains(subject) {
                subjects.push(subject.clone());
                call.unheard += 1;
            }
        }
    }

    /// `seen` is the version that it has read of a source, if it follows that. Returns whether a call was waiting for it.
    pub fn hear(&mut self, id: &WorkloadId, seen: impl Fn(&Subject) -> Option<u64>) -> bool {
        let Some(mut subjects) = self.unheard.remove(id) else { return false };
        subjects.retain(|subject| {
            let Some(call) = self.calls.get_mut(subject) else { return false };
            let is_behind = seen(subject).is_some_and(|version| version < call.version);
            call.unheard = call.unheard.saturating_sub((!is_behind).into());
            is_behind
        });
        self.unheard.extend((!subjects.is_empty()).then(|| (id.clone(), subjects)));
        true
    }

    /// How many answers are still worth waiting for.
    pub fn awaited(&self, (namespace, source): Address, now: Timestamp) -> usize {
        let calls = [Some(namespace), None].into_iter().filter_map(|it| self.calls.get(&(it, source.clone())));
        calls.filter(|call| is_within(call.since, LONGEST, now)).map(|call| call.unheard).sum()
    }

    pub fn unheard(&self) -> impl Iterator<Item = (&WorkloadId, &SourceRef)> {
        self.unheard.iter().flat_map(|(id, subjects)| subjects.iter().map(move |(_, source)| (id, source)))
    }

    pub fn size(&self) -> usize {
        self.calls.len() + self.unheard.len()
    }

    /// Returns when the next call runs out.
    pub fn forget_old(&mut self, now: Timestamp) -> Option<Timestamp> {
        self.calls.retain(|_, call| call.unheard > 0 || is_within(call.since, LONGEST, now));
        self.calls.shrink_to_fit();
        self.unheard.shrink_to_fit();
        self.calls.values().map(|call| after(call.since, LONGEST)).filter(|end| now < *end).min()
    }
}
