//! When the followed data had which value. A pod reads whatever is there when it starts, so this tells what it runs.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::field;
use crate::model::{
    source::{ConfigHash, SourceRef},
    time::{SECOND, after, next_whole_second, whole_second},
    workload::Pod,
};

const MAX_SPANS: usize = 8;

/// It begins when every pod was last known to run the same data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// Oldest first. Between two of them the data is in doubt.
    earlier: Vec<Span>,
    pub latest: Span,
    /// The sources that have changed along it.
    pub cause: BTreeSet<SourceRef>,
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub phase: Phase,
}

/// How far the pods have got with the latest value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    /// The record has yet to move to it.
    Pending,
    /// The record has it, and pods with the template's stamp may have read something else.
    Unchecked,
    /// The same, but a release is replacing the pods, so the check waits for that.
    Releasing,
    /// Any pod that has read something else has an old stamp, or is being evicted.
    #[default]
    Checked,
}

/// A time during which the data certainly had one value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The start of the value's hash.
    pub hash: u32,
    /// That of its first selection of sources, if a release has changed that. A revert may bring it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub was: Option<u32>,
    /// Stands for which keys there were. A change that keeps them leaves its time on the source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<End>,
}

/// The second in which a span ended, and the resource version of the write that ended it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End(pub Timestamp, pub u64);

impl Span {
    fn has(&self, hash: u32) -> bool {
        self.hash == hash || self.was == Some(hash)
    }

    fn holds(&self, start: Timestamp, pod: &Pod) -> bool {
        self.from.is_none_or(|from| from <= start) && self.until.is_none_or(|end| end.is_after(start, pod))
    }
}

impl End {
    /// A pod that has not been written since is older than the change, whatever a tie suggests.
    fn is_after(self, start: Timestamp, pod: &Pod) -> bool {
        let Self(second, version) = self;
        start < second || (start <= after(second, SECOND) && pod.version < version)
    }
}

impl Timeline {
    /// For pods that all run the data of `hash`.
    pub fn new(hash: ConfigHash) -> Self {
        let latest = Span { hash: hash.short(), was: None, keys: None, from: None, until: None };
        Self { earlier: Vec::new(), latest, cause: BTreeSet::new(), phase: Phase::Checked }
    }

    /// For pods that may run anything, unless they have started since `from`.
    pub fn since(hash: ConfigHash, from: Timestamp, cause: BTreeSet<SourceRef>) -> Self {
        let known = Self::new(hash);
        Self { latest: Span { from: Some(from), ..known.latest }, cause, ..known }
    }

    /// Whether it tells some pods from others.
    pub fn has_a_past(&self) -> bool {
        self.latest.from.is_some() || !self.earlier.is_empty()
    }

    pub fn is_at(&self, hash: ConfigHash) -> bool {
        self.latest.hash == hash.short()
    }

    /// Ends the latest span, and begins `next`.
    pub fn push(&mut self, end: End, next: Span) {
        // The first stays: it is the one that a stable revision runs.
        if self.earlier.len() >= MAX_SPANS {
            self.earlier.remove(1);
        }
        self.earlier.push(Span { until: Some(end), keys: None, ..std::mem::replace(&mut self.latest, next) });
    }

    /// For a new selection of sources, which gives the same data another hash.
    pub fn rename(&mut self, from: ConfigHash, to: ConfigHash) {
        let spans = self.earlier.iter_mut().chain([&mut self.latest]);
        for span in spans.filter(|span| span.has(from.short()) && from != to) {
            (span.was, span.hash) = (span.was.or(Some(span.hash)).filter(|was| *was != to.short()), to.short());
        }
    }

    pub fn changes(&self) -> impl DoubleEndedIterator<Item = End> {
        self.earlier.iter().filter_map(|span| span.until)
    }

    /// When the data last ceased to be what it was.
    pub fn last_change(&self) -> Option<End> {
        self.changes().next_back()
    }

    pub fn began_with(&self, hash: ConfigHash) -> bool {
        self.earlier.first().is_some_and(|span| span.has(hash.short()))
    }

    /// Whether the latest value may be one that was there before.
    pub fn has_returned(&self) -> bool {
        let has_unknown_past = self.earlier.first().unwrap_or(&self.latest).from.is_some();
        has_unknown_past
            || self.earlier.len() >= MAX_SPANS
            || self.earlier.iter().any(|span| span.has(self.latest.hash))
    }

    /// Whether every part of the pod started on the latest value.
    pub fn vouches_for(&self, pod: &Pod) -> bool {
        let is_right = |start| {
            let mut spans = self.earlier.iter().chain([&self.latest]);
            let span = spans.find(|span| span.until.is_none_or(|end| end.is_after(start, pod)));
            span.is_some_and(|span| span.has(self.latest.hash) && span.holds(start, pod))
        };
        pod.starts().all(is_right)
    }

    /// Whether every part of the pod has certainly started on one other value.
    pub fn rules_out(&self, pod: &Pod) -> bool {
        let mut others = self.earlier.iter().filter(|span| !span.has(self.latest.hash));
        others.any(|span| pod.starts().all(|start| span.holds(start, pod)))
    }

    /// Whether the pod is from before every change.
    pub fn predates_changes(&self, pod: &Pod) -> bool {
        self.earlier.first().is_none_or(|first| pod.starts().all(|start| first.holds(start, pod)))
    }

    /// The same, and the data is back to what it was then.
    pub fn has_come_back_to(&self, pod: &Pod) -> bool {
        self.earlier.first().is_some_and(|first| first.has(self.latest.hash)) && self.predates_changes(pod)
    }

    /// For a template that is written in the very second of the change. The pods of that second are its own.
    pub fn note_new_template(&mut self, now: Timestamp) {
        if self.latest.from == Some(next_whole_second(now)) {
            self.latest.from = Some(whole_second(now));
        }
    }
}
