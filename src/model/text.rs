//! Pieces of messages.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
};

const LISTED: usize = 5;
const DEEDS: usize = 2;
const QUOTED_CHARS: usize = 60;

/// `a, b, c`, cut short if it is long.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `key a`, or `keys a, b`.
pub fn keys(keys: &BTreeSet<String>) -> String {
    format!("{} {}", if keys.len() == 1 { "key" } else { "keys" }, list(keys))
}

/// Somebody's text, made safe to repeat: short, and on one line.
pub fn quote(text: &str) -> String {
    let head: String = text.chars().take(QUOTED_CHARS).collect();
    format!("{head:?}{}", if head.len() < text.len() { "..." } else { "" })
}

/// `pod a`, or `pods a, b`.
pub fn pods(names: impl IntoIterator<Item = impl Display>) -> String {
    let names: Vec<_> = names.into_iter().collect();
    format!("{} {}", if names.len() == 1 { "pod" } else { "pods" }, list(names))
}

/// `text` with `pods` for each result of [`pods`], so that workloads which fail alike read the same.
pub fn without_pod_names(text: &str) -> String {
    let (words, mut kept): (Vec<_>, Vec<_>) = (text.split(' ').collect(), Vec::new());
    let mut rest = &*words;
    while let [word, after @ ..] = rest {
        // A controller puts a dash in the name of each of its pods.
        let names = after.iter().take_while(|name| name.contains('-')).position(|name| !name.ends_with(','));
        let after_names = names.filter(|_| ["pod", "pods"].contains(word)).and_then(|last| after.get(last + 1..));
        kept.push(if after_names.is_some() { "pods" } else { word });
        rest = match after_names {
            Some(["and", _, "more", rest @ ..] | rest) => rest,
            None => after,
        };
    }
    kept.join(" ")
}

/// `pods a, b did this, and pod c did that`, for the first few things that pods did.
pub fn pods_that(deeds: impl IntoIterator<Item = (impl Display, impl Display + Ord)>) -> String {
    let mut by_deed = BTreeMap::<_, Vec<_>>::new();
    deeds.into_iter().for_each(|(pod, deed)| by_deed.entry(deed).or_default().push(pod));
    let clauses = by_deed.into_iter().take(DEEDS).map(|(deed, names)| format!("{} {deed}", pods(names)));
    clauses.collect::<Vec<_>>().join(", and ")
}
