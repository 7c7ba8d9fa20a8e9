//! What a notification says of one workload.

use crate::model::{report::Notice, source::SourceRef, text::without_pod_names, workload::WorkloadId};

#[derive(Debug)]
pub struct Note {
    pub about: WorkloadId,
    pub reason: &'static str,
    pub message: Box<str>,
    /// It is about the source, and `about` is only the first workload that it has come up for.
    is_for_all: bool,
    /// What it is gathered by. Copies of a source in many namespaces count as one, since they change together.
    pub source: Option<SourceRef>,
}

impl Note {
    pub fn new(about: &WorkloadId, notice: &Notice) -> Self {
        let message = notice.to_string();
        Self {
            about: about.clone(),
            reason: notice.reason(),
            is_for_all: matches!(notice, Notice::Halted { .. }),
            source: first_source(&message),
            message: message.into(),
        }
    }

    /// How it reads by itself, with `message` for its own, which may be too long.
    pub fn line(&self, message: &str) -> String {
        match self.source.as_ref().filter(|_| self.is_for_all) {
            Some(source) => format!("{} the workloads that use {source}: {message}", self.reason),
            None => format!("{} {} in {}: {message}", self.reason, self.about, self.about.namespace),
        }
    }

    /// What it has in common with the note of another workload that has fared alike.
    pub fn gist(&self) -> String {
        without_pod_names(&self.message)
    }

    /// Roughly the memory that it takes while it waits.
    pub fn bytes(&self) -> usize {
        let source = self.source.as_ref().map_or(0, |source| source.name().len());
        size_of::<Self>() + self.about.namespace.len() + self.about.name.len() + self.message.len() + source
    }
}

/// A hold comes from the record, which keeps its sources only in words.
fn first_source(message: &str) -> Option<SourceRef> {
    message.split([' ', ',', ';', ':']).find_map(|word| word.parse::<SourceRef>().ok()).map(|source| source.at_home())
}
