//! Going on without what the caller has no right to read, and saying so.

use std::collections::BTreeSet;

use crate::cluster::client::{self, Resource};

/// What the caller had no right to read.
#[derive(Debug, Default)]
pub struct Forbidden(BTreeSet<String>);

impl Forbidden {
    /// Turns a refusal into `None`, and notes that `what` was not seen.
    pub fn allow<T>(&mut self, what: impl std::fmt::Display, result: client::Result<T>) -> anyhow::Result<Option<T>> {
        match result {
            Err(error) if error.is_forbidden() => {
                self.0.insert(what.to_string());
                Ok(None)
            }
            result => Ok(Some(result?)),
        }
    }

    /// The same, for what only adds to the picture.
    pub fn ignore<T>(result: client::Result<T>) -> anyhow::Result<Option<T>> {
        Self::default().allow("", result)
    }

    pub fn has(&self, resource: Resource) -> bool {
        self.0.contains(&resource.to_string())
    }

    pub fn note(&self) -> Option<String> {
        (!self.0.is_empty())
            .then(|| format!("you are not allowed to read {}", Vec::from_iter(self.0.clone()).join(", ")))
    }

    pub fn report(&self) {
        if let Some(note) = self.note() {
            eprintln!("restamp: output is incomplete: {note}");
        }
    }
}
