//! The objects that a watch has passed on so far. With those, a relist turns into just the changes
//! that were missed, deletions included.
//!
//! Events arrive while a list is still being read. Once an event has named an object, the list has no
//! say about it: the page may be older than the event, and anything newer comes as an event too.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::Value;
use tracing::error;

use crate::cluster::{
    cache::by_namespace::ByNamespace,
    client::{Identity, Raw, fetch::Version},
};

#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// `None` if it was deleted.
    pub object: Option<&'a Value>,
}

pub struct Seen {
    sink: Box<dyn FnMut(Change) + Send + Sync>,
    confirmed: Versions,
    /// From before the list that is being read, which has yet to bring them again.
    unconfirmed: Versions,
    /// While a list is read: the objects that events have named since it began.
    overtaken: Option<ByNamespace<Box<str>, ()>>,
}

type Versions = ByNamespace<Box<str>, Version>;

impl Seen {
    pub fn new(sink: impl FnMut(Change) + Send + Sync + 'static) -> Self {
        Self { sink: Box::new(sink), confirmed: Versions::default(), unconfirmed: Versions::default(), overtaken: None }
    }

    pub fn is_empty(&self) -> bool {
        self.confirmed.is_empty() && self.unconfirmed.is_empty()
    }

    pub fn begin_list(&mut self) {
        let of_an_unfinished_list = std::mem::replace(&mut self.unconfirmed, std::mem::take(&mut self.confirmed));
        of_an_unfinished_list.drain(|namespace, name, version| _ = self.unconfirmed.insert(namespace, name, version));
        self.overtaken = Some(ByNamespace::default());
    }

    /// For an object in a page.
    pub fn list(&mut self, raw: Raw) {
        let identity = raw.identity();
        if self.overtaken.as_ref().is_none_or(|it| it.get(&identity.namespace, &*identity.name).is_none()) {
            self.keep(&identity, raw);
        }
    }

    pub fn finish_list(&mut self) {
        self.overtaken = None;
        let vanished = std::mem::take(&mut self.unconfirmed);
        vanished.drain(|namespace, name, _| pass_on(&mut self.sink, Change { namespace, name: &name, object: None }));
    }

    /// For an event. Returns the object's resource version.
    pub fn apply(&mut self, raw: Raw) -> String {
        let identity = raw.identity();
        self.overtake(&identity);
        self.keep(&identity, raw);
        identity.resource_version
    }

    /// For an event. Returns the resource version of the deletion.
    pub fn delete(&mut self, raw: Raw) -> String {
        let identity = raw.identity();
        self.overtake(&identity);
        let (namespace, name) = (&*identity.namespace, &*identity.name);
        self.confirmed.remove(namespace, name);
        self.unconfirmed.remove(namespace, name);
        pass_on(&mut self.sink, Change { namespace, name, object: None });
        identity.resource_version
    }

    fn overtake(&mut self, identity: &Identity) {
        if let Some(overtaken) = &mut self.overtaken {
            overtaken.insert(&identity.namespace, identity.name.as_str().into(), ());
        }
    }

    fn keep(&mut self, identity @ Identity { namespace, name, .. }: &Identity, raw: Raw) {
        let earlier = self.unconfirmed.remove(namespace, name.as_str());
        let earlier = self.confirmed.insert(namespace, name.as_str().into(), version(identity)).or(earlier);
        // A relist brings mostly what is known, and rebuilding all that would leave the heap in pieces.
        if earlier != Some(version(identity)) {
            // One that cannot be read counts as deleted, so that nothing acts on an earlier view of it.
            pass_on(&mut self.sink, Change { namespace, name, object: raw.parse().as_ref() });
        }
    }
}

fn version(identity: &Identity) -> Version {
    Version::new(Some(&identity.resource_version))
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

    #[test]
    fn a_page_undoes_no_event_that_came_before_it() {
        let (sender, passed) = std::sync::mpsc::channel();
        let mut seen = Seen::new(move |Change { name, object, .. }| {
            let version = object.and_then(|object| object["metadata"]["resourceVersion"].as_str());
            sender.send(format!("{name} {}", version.unwrap_or("gone"))).unwrap();
        });
        let [edited, edit, deleted, created] = [("edited", 1), ("edited", 2), ("deleted", 1), ("created", 3)]
            .map(|(name, version)| format!(r#"{{"metadata": {{"name": "{name}", "resourceVersion": "{version}"}}}}"#));
        let raw = |text| serde_json::from_str(text).unwrap();

        seen.begin_list();
        seen.apply(raw(&edit));
        seen.delete(raw(&deleted));
        seen.apply(raw(&created));
        seen.list(raw(&edited));
        seen.list(raw(&deleted));
        seen.finish_list();
        assert_eq!(passed.try_iter().collect::<Vec<_>>(), ["edited 2", "deleted gone", "created 3"]);

        // The next list is newer than those events.
        seen.begin_list();
        seen.list(raw(&edit));
        seen.list(raw(&deleted));
        seen.finish_list();
        assert_eq!(passed.try_iter().collect::<Vec<_>>(), ["deleted 1", "created gone"]);

        // A list that breaks off leaves the next to find all that is gone.
        seen.begin_list();
        seen.list(raw(&edit));
        seen.begin_list();
        seen.finish_list();
        let mut gone: Vec<_> = passed.try_iter().collect();
        gone.sort();
        assert!(gone == ["deleted gone", "edited gone"] && seen.is_empty(), "{gone:?}");
    }
}
