//! A preview for people. Copies that change alike are one section, and workloads that fare alike are one line.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    apply::Applier,
    change::Keys,
    impact::{Effect, Outcome},
    report::{Entry, Report},
};
use crate::{
    cli::{naming::Name, output::Colour},
    model::{
        policy::Method,
        text::{self, list},
    },
};

pub fn lines(report: &Report) -> Vec<String> {
    let mut sections = Vec::<Vec<&Entry>>::new();
    for entry in &report.sources {
        match sections.iter_mut().find(|copies| copies.first().is_some_and(|first| are_alike(first, entry))) {
            Some(copies) => copies.push(entry),
            None => sections.push(vec![entry]),
        }
    }
    let mut lines: Vec<_> = sections.iter().flat_map(|copies| section(copies)).collect();
    lines.extend((!sections.is_empty()).then(|| summary(report)));
    lines
}

/// For standard error, whatever the format.
pub fn remarks(Report { sources, unchanged, errors, warnings, not_seen }: &Report) -> Vec<String> {
    let is_all_same = sources.is_empty() && *unchanged > 0;
    let same = is_all_same.then(|| format!("nothing would change in {}", count(*unchanged, "source")));
    let warnings = warnings.iter().map(|warning| format!("warning: {warning}"));
    let not_seen = not_seen.iter().map(|note| format!("output is incomplete: {note}"));
    same.into_iter().chain(warnings).chain(not_seen).chain(errors.iter().cloned()).collect()
}

fn are_alike(a: &Entry, b: &Entry) -> bool {
    (&a.source, a.exists, &a.keys, &a.diff) == (&b.source, b.exists, &b.keys, &b.diff)
}

fn section(copies: &[&Entry]) -> Vec<String> {
    let Some(first) = copies.first() else { return Vec::new() };
    let namespaces = list(copies.iter().map(|copy| &copy.namespace));
    let (place, home) = match copies.len() {
        1 => (namespaces, Some(&*first.namespace)),
        many => (format!("{many} namespaces ({namespaces})"), None),
    };
    let mut lines = vec![Colour::Bold.paint(&format!("{} in {place}: {}", first.source, what_changes(copies, first)))];
    lines.extend(first.diff.iter().cloned());

    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for effect in copies.iter().flat_map(|copy| &copy.workloads) {
        alike.entry((effect.outcome, &effect.stages, circumstances(effect))).or_default().push(effect);
    }
    lines.extend(alike.is_empty().then(|| "  Nothing uses it".to_owned()));
    for ((outcome, _, circumstances), effects) in alike {
        let name = |it: &&Effect| Name::new(&it.workload, &it.namespace, home.filter(|home| *home == it.namespace));
        lines.push(format!("  {} {}{circumstances}", effects.len(), verb(outcome)));
        lines.push(format!("      {}", list(effects.iter().map(name))));
        lines.extend(why_held(&effects).map(|why| format!("      {why}")));
    }
    lines.push(String::new());
    lines
}

fn what_changes(copies: &[&Entry], first: &Entry) -> String {
    let Keys { added, changed, removed } = &first.keys;
    let clauses = [("changes", changed), ("adds", added), ("removes", removed)].into_iter();
    let clauses =
        clauses.filter(|(_, keys)| !keys.is_empty()).map(|(verb, keys)| format!("{verb} {}", text::keys(keys)));
    let mut clauses: Vec<_> = (!first.exists).then(|| "is new".to_owned()).into_iter().chain(clauses).collect();
    if clauses.is_empty() {
        clauses.push("its annotations change who follows it".to_owned());
    }
    // Only a removal depends on who applies the file.
    let appliers: BTreeSet<_> = copies.iter().map(|copy| how_applied(&copy.applied_by)).collect();
    let assumption = if removed.is_empty() { String::new() } else { format!(" (if applied {})", list(appliers)) };
    clauses.join("; ") + &assumption
}

fn how_applied(applier: &Applier) -> String {
    match applier {
        Applier::ClientSide => "client-side".to_owned(),
        Applier::ServerSide(manager) => format!("server-side by {}", manager.escape_debug()),
        Applier::Helm(manager) => format!("by {manager}"),
    }
}

fn verb(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Restart => "would restart",
        Outcome::Held => "would be held",
        Outcome::None => "would not restart",
    }
}

/// Workloads fare alike if this is the same.
fn circumstances(effect: &Effect) -> String {
    if effect.outcome == Outcome::None {
        return format!(": {}", effect.reason.as_deref().unwrap_or_default());
    }
    let how = match effect.method {
        Some(Method::RestartAt | Method::Evict) => Some("in place"),
        Some(Method::Rerun) => Some("as a new Job"),
        Some(Method::Rollout) | None => None,
    };
    let pinned = if effect.pinned { "pinned" } else { "not pinned" };
    let details = [Some(pinned), how, (!effect.has_pods).then_some("scaled to zero")].into_iter().flatten();
    let hold = effect.hold.map(|hold| format!(" ({hold})")).unwrap_or_default();
    let details = effect.stages.iter().map(ToString::to_string).chain(details.map(str::to_owned));
    format!("{hold}: {}", details.collect::<Vec<_>>().join(", "))
}

/// The words of a hold may name its workload, so those with one kind of hold can have several.
fn why_held(effects: &[&Effect]) -> Option<String> {
    let held = || effects.iter().filter(|effect| effect.outcome == Outcome::Held);
    let reasons: BTreeSet<_> = held().filter_map(|effect| effect.reason.as_deref()).collect();
    let ends: BTreeSet<_> = held().filter_map(|effect| effect.until).collect();
    let at_the_latest = if ends.len() > 1 { " at the latest" } else { "" };
    let until = ends.last().map(|end| format!("; until {end}{at_the_latest}")).unwrap_or_default();
    (!reasons.is_empty()).then(|| list(reasons) + &until)
}

/// A workload restarts once, however many of its sources change.
fn summary(report: &Report) -> String {
    let mut outcomes = BTreeMap::new();
    for effect in report.sources.iter().flat_map(|entry| &entry.workloads) {
        let outcome = outcomes.entry((&effect.namespace, &effect.workload)).or_insert(effect.outcome);
        *outcome = effect.outcome.min(*outcome);
    }
    let [restart, held] = [Outcome::Restart, Outcome::Held].map(|it| outcomes.values().filter(|x| **x == it).count());
    let unchanged = if report.unchanged > 0 { format!(", and {} would not", report.unchanged) } else { String::new() };
    let held = if held > 0 { format!(", and {held} would be held") } else { String::new() };
    let (sources, restart) = (count(report.sources.len(), "source"), count(restart, "workload"));
    format!("{sources} would change{unchanged}. {restart} would restart{held}.")
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
