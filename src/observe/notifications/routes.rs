//! Which destinations a namespace has chosen.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::destination::{DEFAULT, is_name};
use crate::model::{annotation::NOTIFY, text::list};

/// The annotation is read for every note, and may be 256 KiB long.
const LONGEST_CHOICE: usize = 4096;
/// As long as the API server keeps an Event.
const REMINDER: Duration = Duration::from_hours(1);

pub struct Routes {
    names: BTreeSet<Arc<str>>,
    /// The problem that each namespace was last told of, and when.
    told: HashMap<Arc<str>, (String, Instant)>,
}

pub struct Route {
    pub destinations: BTreeSet<Arc<str>>,
    /// The namespace has asked for a destination that does not exist.
    pub is_mistaken: bool,
    /// What to tell it of that, unless it knows.
    pub problem: Option<String>,
}

impl Routes {
    pub fn new(names: impl IntoIterator<Item = Arc<str>>) -> Self {
        Self { names: names.into_iter().collect(), told: HashMap::new() }
    }

    /// `choice` is the namespace's annotation. The default stands in for each name that is unknown.
    pub fn find(&mut self, namespace: &Arc<str>, choice: &str, now: Instant) -> Route {
        let chosen = names_in(choice);
        let known = |name: &str| self.names.get(name).cloned();
        let unknown: Vec<_> = chosen.iter().filter(|name| known(name).is_none()).collect();
        let is_mistaken = !unknown.is_empty();
        let fallback = (chosen.is_empty() || is_mistaken).then_some(DEFAULT);
        let destinations = chosen.iter().map(String::as_str).chain(fallback).filter_map(known).collect();
        let problem = is_mistaken.then(|| self.explain(namespace, &unknown));
        Route { destinations, is_mistaken, problem: problem.filter(|problem| self.is_news(namespace, problem, now)) }
    }

    fn explain(&self, namespace: &str, unknown: &[&String]) -> String {
        // Anything but a name may be a piece of a URL, and so of a credential.
        let fault = if unknown.iter().all(|name| is_name(name)) {
            format!("names {}, which this install has no destination for", list(unknown))
        } else {
            "takes names of destinations, and never a URL".to_owned()
        };
        let effect = if self.names.contains(DEFAULT) {
            "the default destination is used instead"
        } else {
            "there is no default destination, so see the Events"
        };
        let cure =
            if self.names.is_empty() { String::new() } else { format!("choose among {}, or ", list(&self.names)) };
        format!("{NOTIFY} on Namespace {namespace} {fault}; {effect}; {cure}add one to --notify-destinations")
    }

    fn is_news(&mut self, namespace: &Arc<str>, problem: &str, now: Instant) -> bool {
        let is_fresh = |at: Instant| now < at + REMINDER;
        if self.told.get(namespace).is_some_and(|(told, at)| told == problem && is_fresh(*at)) {
            return false;
        }
        self.told.retain(|_, (_, at)| is_fresh(*at));
        self.told.insert(namespace.clone(), (problem.to_owned(), now));
        true
    }
}

/// As people type them: in any case, with spaces or quotes, or as a list in brackets.
fn names_in(choice: &str) -> BTreeSet<String> {
    if choice.len() > LONGEST_CHOICE {
        return ["…".to_owned()].into();
    }
    let words = choice.split(|c: char| c.is_whitespace() || ",;\"'[]".contains(c));
    words.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase).collect()
}
