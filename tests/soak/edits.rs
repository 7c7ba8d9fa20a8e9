//! The values that each source has had.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{
    journal::{Entry, Moment},
    objects::{id, time, value_of},
};
use crate::harness::items;

#[derive(Clone, Debug)]
pub struct Edit {
    pub began: Moment,
    /// When the next edit came.
    pub ended: Option<Moment>,
    /// `None` for a deletion.
    pub value: Option<String>,
    /// The API server's time of the write, to the second. A deletion has none.
    pub second: Option<Timestamp>,
    /// The source has had this value before.
    pub is_revert: bool,
}

impl Edit {
    pub fn was_in_force_since(&self, time: Timestamp) -> bool {
        self.ended.is_none_or(|ended| ended.at >= time)
    }
}

/// Snapshots are among them.
#[derive(Clone, Default)]
pub struct Edits(HashMap<String, Vec<Edit>>);

impl Edits {
    /// Returns the edit, unless the write left the data as it was.
    pub fn enter(&mut self, Entry { object, is_deleted, moment }: &Entry) -> Option<&Edit> {
        let value = value_of(object).filter(|_| !is_deleted);
        let writes = items(&object["metadata"]["managedFields"]).iter().filter_map(|manager| time(&manager["time"]));
        let second = writes.max().filter(|_| !is_deleted);
        let edits = self.0.entry(id(object)).or_default();
        if let Some(last) = edits.last_mut() {
            if last.value == value {
                return None;
            }
            last.ended = Some(*moment);
        }
        let is_revert = value.is_some() && edits.iter().any(|earlier| earlier.value == value);
        edits.push(Edit { began: *moment, ended: None, value, second, is_revert });
        edits.last()
    }

    /// Newest first.
    pub fn of(&self, source: &str) -> impl Iterator<Item = &Edit> + use<'_> {
        self.0.get(source).into_iter().flatten().rev()
    }

    /// Each value that the source has had from that time on.
    pub fn values_since(&self, source: &str, time: Timestamp) -> impl Iterator<Item = &String> + use<'_> {
        self.of(source).take_while(move |edit| edit.was_in_force_since(time)).filter_map(|edit| edit.value.as_ref())
    }

    /// The newest that gave `source` what a snapshot has, or had.
    pub fn behind(&self, source: &str, snapshot: &str) -> Option<&Edit> {
        let content = self.content(snapshot)?;
        self.of(source).find(|edit| edit.value.as_ref() == Some(content))
    }

    /// The value that a source or a snapshot has, or had last.
    pub fn content(&self, source: &str) -> Option<&String> {
        self.of(source).find_map(|edit| edit.value.as_ref())
    }
}
