//! What `status` prints. It has fields of its own, so that it stays as it is when the record gains one.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::{
    cli::{
        naming::{Name, alike},
        summary::{LastRestart, Pending},
        survey::{Followed, Subject, Survey},
        way::Way,
    },
    model::{
        report::State,
        source::SourceRef,
        text::{self, list},
        time::after,
    },
};

#[derive(Serialize)]
pub struct Report {
    pub items: Vec<Row>,
    pub warnings: Vec<String>,
    /// Of the sources that were named.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Way>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub namespace: String,
    pub workload: String,
    /// The object that holds the template, if that is another.
    target: Option<String>,
    pub trigger: &'static str,
    pub sources: Vec<SourceRef>,
    /// Those that are named, and do not exist.
    absent: Vec<SourceRef>,
    pub state: State,
    reason: String,
    /// What has gone wrong with the last restart, or led to an automatic undo.
    failure: Option<String>,
    old_pods: Vec<String>,
    /// The snapshot that the template has for each pinned source.
    pub pins: BTreeMap<SourceRef, String>,
    /// Those that read a source which their revision pins.
    unpinned_pods: Vec<String>,
    #[serde(skip)]
    not_pinned: Vec<String>,
    pub pending: Option<Pending>,
    pub last_restart: Option<LastRestart>,
}

impl Report {
    pub fn of(survey: Survey, since: Option<SignedDuration>) -> Self {
        let is_recent = |(subject, followed): &(&Subject, &Followed)| {
            since.is_none_or(|since| latest_activity(subject, followed) >= Some(after(survey.now, -since)))
        };
        let mut items: Vec<_> =
            survey.followed().filter(is_recent).flat_map(|(it, followed)| rows(it, followed)).collect();
        items.sort_by(|a, b| a.key().cmp(&b.key()));
        Self { items, changes: Way::all(&survey), warnings: survey.warnings }
    }

    pub fn news_since(&self, before: &Self) -> Self {
        let rows: HashMap<_, _> = before.items.iter().map(|row| (row.key(), row)).collect();
        let is_news = |row: &&Row| rows.get(&row.key()).is_none_or(|was| was.in_brief() != row.in_brief());
        Self {
            items: self.items.iter().filter(is_news).cloned().collect(),
            warnings: self.warnings.iter().filter(|it| !before.warnings.contains(it)).cloned().collect(),
            changes: self.changes.iter().filter(|it| !before.changes.contains(it)).cloned().collect(),
        }
    }

    /// What the table has no room for.
    pub fn remarks(&self, namespace: Option<&str>) -> impl Iterator<Item = String> {
        use State::{Failed, Failing, MayBeStale, Stale, Stuck, Unknown};
        let about = move |row: &Row| {
            let needs_a_reason = matches!(row.state, Failed | Failing | MayBeStale | Stale | Stuck | Unknown);
            let remarks = [
                (needs_a_reason.then_some(&row.reason).or(row.failure.as_ref()))
                    .map(|why| format!("{}: {why}", row.state)),
                (!row.absent.is_empty()).then(|| format!("follows {}, which does not exist", list(&row.absent))),
                (!row.unpinned_pods.is_empty()).then(|| format!("unpinned: {}", text::pods(&row.unpinned_pods))),
                row.not_pinned.first().cloned(),
            ];
            let name = Name::new(&row.workload, &row.namespace, namespace);
            remarks.into_iter().flatten().map(move |remark| (name.clone(), remark))
        };
        self.warnings.iter().cloned().chain(alike(self.items.iter().flat_map(about)))
    }
}

impl Row {
    fn key(&self) -> (&str, &str) {
        (&self.namespace, &self.workload)
    }

    /// Less what changes with every pod.
    fn in_brief(&self) -> Self {
        Self { reason: String::new(), failure: None, old_pods: Vec::new(), unpinned_pods: Vec::new(), ..self.clone() }
    }
}

/// Its last restart, or the change that has yet to get one.
fn latest_activity(subject: &Subject, followed: &Followed) -> Option<Timestamp> {
    let restarted = subject.group.last_restart().map(|last| last.at);
    let held = subject.group.holder.marks.held().map(|held| held.since);
    restarted.max(held).max((!followed.standing.findings.is_empty()).then(|| followed.reading.written()))
}

/// A row for each member that owns pods.
fn rows(subject: &Subject, followed @ Followed { policy, standing, .. }: &Followed) -> Vec<Row> {
    let (holder, record) = (&subject.group.holder, subject.group.record());
    let row = Row {
        namespace: holder.id().namespace.to_string(),
        workload: String::new(),
        target: (!subject.group.referrers.is_empty()).then(|| holder.id().to_string()),
        trigger: policy.trigger().as_str(),
        sources: record.iter().flat_map(|record| record.sources.keys().cloned()).collect(),
        absent: followed.absent().cloned().collect(),
        state: standing.state,
        reason: standing.reason.clone(),
        failure: standing.failure.clone(),
        old_pods: standing.old_pod_names(),
        pins: policy.pins.names(),
        unpinned_pods: standing.unpinned_pods.clone(),
        not_pinned: followed.not_pinned(&subject.group),
        pending: Pending::of(&subject.group),
        last_restart: LastRestart::of(&subject.group),
    };
    subject.owners().iter().map(|owner| Row { workload: owner.id().to_string(), ..row.clone() }).collect()
}
