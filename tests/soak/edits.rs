//! The values that each source has had.

use std::collections::HashMap;

use base64::prelude::*;
use jiff::Timestamp;

use super::{
    journal::Entry,
    objects::{id, time, version},
};
use crate::harness::items;

#[derive(Clone, Debug)]
pub struct Edit {
    pub version: u64,
    /// `None` for a deletion.
    pub value: Option<String>,
    /// The API server's, to the second.
    pub at: Option<Timestamp>,
}

/// Snapshots are among them.
#[derive(Clone, Default)]
pub struct Edits(HashMap<String, Vec<Edit>>);

impl Edits {
    /// Returns the edit, unless the write left the data as it was.
    pub fn enter(&mut self, Entry { object, is_deleted }: &Entry) -> Option<&Edit> {
        let stored = object["data"]["value"].as_str().filter(|_| !is_deleted);
        let decode = |stored| String::from_utf8(BASE64_STANDARD.decode(stored).unwrap()).unwrap();
        let value = if object["kind"] == "Secret" { stored.map(decode) } else { stored.map(str::to_owned) };
        let at = items(&object["metadata"]["managedFields"]).iter().filter_map(|manager| time(&manager["time"])).max();
        let edits = self.0.entry(id(object)).or_default();
        if edits.last().is_some_and(|last| last.value == value) {
            return None;
        }
        edits.push(Edit { version: version(object), value, at });
        edits.last()
    }

    /// Newest first.
    pub fn of(&self, source: &str) -> impl Iterator<Item = &Edit> {
        self.0.get(source).into_iter().flatten().rev()
    }

    pub fn in_force_at(&self, source: &str, version: u64) -> Option<&Edit> {
        self.of(source).find(|edit| edit.version <= version)
    }

    /// Those that gave `source` what a snapshot has, or had.
    pub fn behind(&self, source: &str, snapshot: &str) -> impl Iterator<Item = &Edit> {
        let content = self.content(snapshot);
        self.of(source).filter(move |edit| content.is_some() && edit.value.as_ref() == content)
    }

    pub fn content(&self, snapshot: &str) -> Option<&String> {
        self.of(snapshot).find_map(|edit| edit.value.as_ref())
    }
}
