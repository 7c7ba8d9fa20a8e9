//! The story of a workload: what it follows, what has changed, and what happens next.

use jiff::Timestamp;
use serde::Serialize;

use super::{
    next,
    settings::{self, Setting},
};
use crate::{
    cli::{
        output::{self, relative},
        summary::{LastRestart, Pending},
        survey::{Followed, Subject, Survey},
        way::Way,
    },
    model::{
        annotation::{AUTO, ENABLED, RERUN, SOURCES},
        group::{Group, Member},
        policy::Need,
        report::{Finding, State, change},
        source::{KeySet, SourceRef, Visibility},
        text::{self, list},
    },
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Story {
    namespace: String,
    workload: String,
    /// The object that holds the template, if Rollouts refer to it.
    target: Option<String>,
    rollouts: Vec<String>,
    /// `None`, as is `state`, if restamp follows nothing for it.
    trigger: Option<&'static str>,
    settings: Vec<Setting>,
    follows: Vec<Source>,
    last_restart: Option<LastRestart>,
    state: Option<State>,
    /// What has gone wrong with the last restart, or led to an automatic undo.
    failure: Option<String>,
    /// Until then a crash counts against the last restart.
    bakes_until: Option<Timestamp>,
    /// One that restamp has yet to act on, or holds.
    change: Option<String>,
    pending: Option<Pending>,
    /// Those in whose stages it waits, or is halted.
    pub changes: Vec<Way>,
    old_pods: Vec<String>,
    /// Those that read a source which their revision pins.
    unpinned_pods: Vec<String>,
    next: String,
    problems: Vec<String>,
    warnings: Vec<String>,
    pub not_seen: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    source: SourceRef,
    keys: KeySet,
    by: &'static str,
    in_place: bool,
    /// The one that the template pins it to.
    snapshot: Option<String>,
    condition: Option<&'static str>,
}

impl Story {
    pub fn of(subject: &Subject, named: &Member, survey: &Survey, not_seen: Vec<String>) -> Self {
        let group = &subject.group;
        let problems = group.members().flat_map(|member| member.problems()).map(|problem| problem.message);
        let story = Self {
            namespace: named.id().namespace.to_string(),
            workload: named.id().to_string(),
            target: (!group.referrers.is_empty()).then(|| group.id().to_string()),
            rollouts: group.referrers.iter().map(|referrer| referrer.id().to_string()).collect(),
            problems: problems.chain(group.stored().newer().map(|newer| newer.to_string())).collect(),
            settings: settings::of(group),
            warnings: survey.warnings.clone(),
            not_seen,
            ..Self::default()
        };
        let Some(followed @ Followed { policy, reading, decision, standing, .. }) = &subject.followed else {
            let next = if group.members().any(|member| member.declared.disabled) {
                format!("nothing: it has {ENABLED}: false")
            } else if group.is_disabled() {
                format!("nothing: its Namespace has {ENABLED}: false")
            } else if group.holder.workload.is_flaggers_primary() {
                "nothing: Flagger restarts it when it promotes a canary, so opt the Canary's target in".to_owned()
            } else if group.id().kind.is_batch() {
                format!("nothing: each run reads the latest config. With {RERUN} and an opt-in, a change starts a Job")
            } else {
                format!("nothing: opt in with {AUTO}: \"true\", or with {SOURCES}")
            };
            return Self { next, ..story };
        };
        let pending = Pending::of(group);
        let due = decision.as_ref().filter(|it| !it.is_settled());
        let due = due.filter(|due| pending.as_ref().is_none_or(|pending| pending.hash != due.hash));
        let change = due.map(|due| (change::found_by(due, reading, &[]), due.hash));
        let change = change.or_else(|| pending.as_ref().map(|pending| (pending.change.clone(), pending.hash)));
        Self {
            trigger: Some(policy.trigger().as_str()),
            follows: follows(group, followed),
            last_restart: LastRestart::of(group),
            state: Some(standing.state),
            failure: standing.failure.clone(),
            bakes_until: group.last_restart().and_then(|last| last.bakes_until).filter(|_| standing.failure.is_none()),
            change: change.map(|(change, hash)| format!("{change} (hash {hash})")),
            pending,
            old_pods: standing.old_pod_names(),
            unpinned_pods: standing.unpinned_pods.clone(),
            next: next::of(group, followed),
            problems: [story.problems, followed.not_pinned(group)].concat(),
            ..story
        }
    }

    pub fn lines(self) -> Vec<(&'static str, String)> {
        let mut lines = vec![("Workload", format!("{} in {}", self.workload, self.namespace))];
        lines.extend(
            self.target.as_ref().map(|target| ("Template", format!("in {target}, for {}", list(&self.rollouts)))),
        );
        if let Some((trigger, state)) = self.trigger.zip(self.state) {
            lines.push(("Trigger", trigger.to_owned()));
            let follows = output::table(&self.follows.iter().map(Source::cells).collect::<Vec<_>>());
            lines.extend(follows.is_empty().then(|| ("Follows", "no source at present".to_owned())));
            lines.extend(follows.into_iter().map(|line| ("Follows", line)));
            let last = self
                .last_restart
                .map(|it| format!("{} ({}), for {}", it.at, relative(it.at), change::sources(&it.cause)));
            lines.push(("Last restart", last.unwrap_or_else(|| "none so far".to_owned())));
            lines.push(("State", output::paint(state.as_str(), state)));
            lines.extend(self.failure.filter(|failure| *failure != self.next).map(|failure| ("Failure", failure)));
            lines.extend(self.bakes_until.map(|until| ("Bake", format!("until {until} ({})", relative(until)))));
            lines.extend(self.change.map(|change| ("Change", change)));
            lines.extend(self.pending.map(|it| ("Held", format!("{}: {} (since {})", it.hold, it.reason, it.since))));
            lines.extend(self.changes.iter().flat_map(Way::lines).map(|line| ("Stages", line)));
            lines.extend((!self.old_pods.is_empty()).then(|| ("Old config", text::pods(&self.old_pods))));
            lines.extend((!self.unpinned_pods.is_empty()).then(|| ("Unpinned", text::pods(&self.unpinned_pods))));
            lines.push(("Next", self.next));
        } else {
            lines.push(("Follows", self.next));
        }
        let settings = output::table(&self.settings.iter().map(Setting::cells).collect::<Vec<_>>());
        lines.extend(settings.into_iter().map(|line| ("Settings", line)));
        for (label, texts) in [("Problem", self.problems), ("Warning", self.warnings), ("Not seen", self.not_seen)] {
            lines.extend(texts.into_iter().map(|text| (label, text)));
        }
        lines
    }
}

impl Source {
    fn cells(&self) -> Vec<String> {
        let by = match &self.snapshot {
            Some(snapshot) => format!("by {}, pinned to {snapshot}", self.by),
            None => format!("by {}{}", self.by, if self.in_place { ", in place" } else { "" }),
        };
        vec![self.source.to_string(), self.keys.to_string(), by, self.condition.unwrap_or_default().to_owned()]
    }
}

fn follows(group: &Group, Followed { policy, reading, hidden, standing, .. }: &Followed) -> Vec<Source> {
    let record = group.record();
    let is_recorded = |source| record.as_ref().is_none_or(|record| record.sources.contains_key(source));
    let read = reading.0.iter().filter_map(|(source, observed)| {
        let condition = match (&observed.found, standing.finding(source)) {
            (None, _) if observed.followed.need == Need::Incidental => return None,
            _ if !is_recorded(source) => Some("not tracked yet: just added, or outside restamp's scope"),
            (None, _) => Some("absent"),
            (_, Some(Finding::Changed)) => Some("changed"),
            (_, Some(_)) => Some("written since"),
            (_, None) => None,
        };
        Some((source, observed.followed.clone(), condition))
    });
    // Taken as present, so that each is listed with the annotation that asks for it.
    let unread = hidden.iter().filter(|source| is_recorded(source)).filter_map(|source| {
        Some((source, policy.follows(source, group.usages(), Some(Visibility::Matched))?, Some("not seen")))
    });
    let mut sources: Vec<_> = (read.chain(unread))
        .map(|(source, how, condition)| Source {
            in_place: policy.is_in_place(source, &how.keys) && !policy.pins.has(source),
            snapshot: policy.pins.get(source).map(|pin| pin.target(source).name().to_owned()),
            source: source.clone(),
            keys: how.keys,
            by: how.by,
            condition,
        })
        .collect();
    sources.sort_by(|a, b| a.source.cmp(&b.source));
    sources
}
