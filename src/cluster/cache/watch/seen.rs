//! The objects that a watch has passed on so far. With those, a relist turns into just the changes
//! that were missed, deletions included.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use serde_json::Value;
use tracing::error;

use crate::cluster::client::{Identity, Raw, fetch::Version};

#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// `None` if it was deleted.
    pub object: Option<&'a Value>,
}

pub struct Seen {
    sink: Box<dyn FnMut(Change) + Send + Sync>,
    lists: u32,
    seen: HashMap<Box<str>, Entry>,
}

struct Entry {
    /// The last list that it was in.
    list: u32,
    version: Version,
}

impl Seen {
    pub fn new(sink: impl FnMut(Change) + Send + Sync + 'static) -> Self {
        Self { sink: Box::new(sink), lists: 0, seen: HashMap::new() }
    }

    pub fn begin_list(&mut self) {
        self.lists += 1;
    }

    pub fn is_empty(&self) -> bool {
        self.seen.is_empty()
    }

    /// Returns the object's resource version.
    pub fn apply(&mut self, raw: Raw) -> String {
        let Identity { namespace, name, resource_version } = raw.identity();
        let (key, version) = (format!("{namespace}/{name}"), Version::new(Some(&resource_version)));
        // A relist brings mostly what is known, and rebuilding all that would leave the heap in pieces.
        if let Some(seen) = self.seen.get_mut(&*key).filter(|seen| seen.version == version) {
            seen.list = self.lists;
        } else {
            self.seen.insert(key.into(), Entry { list: self.lists, version });
            // One that cannot be read counts as deleted, so that nothing acts on an earlier view of it.
            pass_on(&mut self.sink, Change { namespace: &namespace, name: &name, object: raw.parse().as_ref() });
        }
        resource_version
    }

    /// Returns the resource version of the deletion.
    pub fn delete(&mut self, raw: Raw) -> String {
        let Identity { namespace, name, resource_version } = raw.identity();
        self.seen.remove(format!("{namespace}/{name}").as_str());
        pass_on(&mut self.sink, Change { namespace: &namespace, name: &name, object: None });
        resource_version
    }

    pub fn finish_list(&mut self) {
        for (vanished, _) in self.seen.extract_if(|_, seen| seen.list != self.lists) {
            let (namespace, name) = vanished.split_once('/').unwrap_or_default();
            pass_on(&mut self.sink, Change { namespace, name, object: None });
        }
    }
}

/// The object is stored, so a panic over it would come back at every start.
fn pass_on(sink: &mut impl FnMut(Change), change: Change) {
    if catch_unwind(AssertUnwindSafe(|| sink(change))).is_err() {
        error!(namespace = change.namespace, name = change.name, "skipped after an internal error; please report it");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_the_sink_panics_over_costs_no_other() {
        let (sender, passed) = std::sync::mpsc::channel();
        let mut seen = Seen::new(move |change| {
            assert_ne!(change.name, "odd");
            sender.send(change.name.to_owned()).unwrap();
        });
        for name in ["odd", "usual"] {
            seen.apply(serde_json::from_str(&format!(r#"{{"metadata": {{"name": "{name}"}}}}"#)).unwrap());
        }
        assert_eq!(passed.try_iter().collect::<Vec<_>>(), ["usual"]);
    }
}
