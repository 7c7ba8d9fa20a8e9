//! The objects that a watch has passed on so far. With those, a relist turns into just the changes
//! that were missed, deletions included.

use std::collections::HashMap;

use serde_json::Value;
use tracing::warn;

use super::raw::Raw;
use crate::cluster::client::fetch::Version;

#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// `None` if it was deleted.
    pub object: Option<&'a Value>,
}

pub struct Seen {
    sink: Box<dyn FnMut(Change) + Send>,
    lists: u32,
    seen: HashMap<Box<str>, Entry>,
}

struct Entry {
    /// The last list that it was in.
    list: u32,
    version: Version,
}

impl Seen {
    pub fn new(sink: impl FnMut(Change) + Send + 'static) -> Self {
        Self { sink: Box::new(sink), lists: 0, seen: HashMap::new() }
    }

    pub fn begin_list(&mut self) {
        self.lists += 1;
    }

    pub fn apply<const METADATA: bool>(&mut self, raw: &Raw<METADATA>) {
        let (namespace, name) = raw.identity();
        let (key, version) = (format!("{namespace}/{name}"), raw.version());
        // A relist brings mostly what is known, and rebuilding all that would leave the heap in pieces.
        if let Some(seen) = self.seen.get_mut(&*key).filter(|seen| seen.version == version) {
            seen.list = self.lists;
            return;
        }
        match raw.parse() {
            Ok(object) => {
                self.seen.insert(key.into(), Entry { list: self.lists, version });
                (self.sink)(Change { namespace, name, object: Some(&object) });
            }
            Err(error) => warn!(namespace, name, "skipped an object that cannot be read: {error}"),
        }
    }

    pub fn delete<const METADATA: bool>(&mut self, raw: &Raw<METADATA>) {
        let (namespace, name) = raw.identity();
        self.seen.remove(format!("{namespace}/{name}").as_str());
        (self.sink)(Change { namespace, name, object: None });
    }

    pub fn finish_list(&mut self) {
        for (vanished, _) in self.seen.extract_if(|_, seen| seen.list != self.lists) {
            let (namespace, name) = vanished.split_once('/').unwrap_or_default();
            (self.sink)(Change { namespace, name, object: None });
        }
    }
}
