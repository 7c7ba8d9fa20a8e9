//! What happened to the sources, in words.

use std::collections::BTreeSet;

use crate::model::{
    decide::{Decision, Fetched, Reading},
    source::{KeySet, SourceRef},
    text::{self, list},
};

/// Says what a decision found: the sources that changed, or else those that are missing.
pub fn found_by(decision: &Decision, now: &Reading, before: &[Fetched]) -> String {
    if decision.is_behind() { of(&decision.changed, now, before) } else { list(&decision.missing) }
}

/// Says what happened to the `changed` sources. The record holds one digest for each, so the keys
/// are known only from an earlier reading that agreed with it, or if just one is followed.
pub fn of(changed: &[SourceRef], now: &Reading, before: &[Fetched]) -> String {
    let describe = |source: &SourceRef| {
        let Some(observed) = now.0.get(source) else { return format!("{source} changed") };
        let earlier = before.iter().find(|(candidate, _)| candidate == source).map(|(_, found)| found);
        let which = match (&observed.found, earlier, &observed.followed.keys) {
            (None, ..) => return format!("{source} was deleted"),
            (Some(_), Some(None), _) => return format!("{source} was created"),
            (Some(data), Some(Some(earlier)), followed) => data.changed_since(earlier, followed),
            (Some(_), None, KeySet::Only(followed)) if followed.len() == 1 => followed.clone(),
            (Some(_), None, _) => BTreeSet::new(),
        };
        if which.is_empty() {
            format!("{source} changed")
        } else {
            format!("{source} changed ({})", text::keys(&which))
        }
    };
    if changed.is_empty() { "an earlier change is still due".to_owned() } else { list(changed.iter().map(describe)) }
}
