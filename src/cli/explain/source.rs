//! The story of a source: who uses it, who would restart, and which pods have an older value.

use serde::Serialize;

use super::next;
use crate::{
    cli::{
        output::table,
        survey::{Consumer, Survey},
    },
    model::{
        report::State,
        source::{KeySet, SourceRef},
        text,
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Story {
    namespace: String,
    source: SourceRef,
    exists: bool,
    consumers: Vec<Row>,
    warnings: Vec<String>,
    not_seen: Vec<String>,
    #[serde(skip)]
    has_pods: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    workload: String,
    keys: KeySet,
    /// The annotation by which restamp follows the source, if it does.
    followed_by: Option<&'static str>,
    state: Option<State>,
    old_pods: Vec<String>,
    next: String,
}

impl Story {
    pub fn of(namespace: &str, source: SourceRef, survey: &Survey, not_seen: Vec<String>) -> Self {
        let row = |consumer: &Consumer| {
            let subject = survey.follower(consumer);
            let next = match subject {
                _ if let Some(snapshot) = &consumer.old_snapshot => format!("new pods get the old snapshot {snapshot}"),
                None => "a change does not restart it".to_owned(),
                Some((_, followed)) if consumer.is_current() || followed.standing.state == State::Current => {
                    next::after_a_change(followed, &source)
                }
                Some((subject, followed)) => {
                    format!("{}: {}", followed.standing.state, next::of(&subject.group, followed))
                }
            };
            Row {
                workload: consumer.name.clone(),
                keys: consumer.keys.clone(),
                followed_by: consumer.followed.map(|(by, _)| by),
                state: subject.map(|(_, followed)| followed.standing.state),
                old_pods: consumer.old_pods.clone(),
                next,
            }
        };
        let consumers = survey.consumers.values().flatten().map(row).collect();
        let (warnings, has_pods) = (survey.warnings.clone(), survey.has_pods);
        Self {
            namespace: namespace.to_owned(),
            source,
            exists: survey.absent.is_empty(),
            consumers,
            warnings,
            not_seen,
            has_pods,
        }
    }

    pub fn lines(self) -> Vec<(&'static str, String)> {
        let cells = |row: &Row| {
            let followed = row.followed_by.map_or_else(|| "not followed".to_owned(), |by| format!("followed by {by}"));
            vec![row.workload.clone(), row.keys.to_string(), followed, row.next.clone()]
        };
        let old = self.consumers.iter().filter(|row| !row.old_pods.is_empty()).map(|row| {
            let guess = if row.followed_by.is_none() { ", going by when the source was last written" } else { "" };
            format!("{}: {}{guess}", row.workload, text::pods(&row.old_pods))
        });
        let or = |lines: Vec<String>, none: &str| if lines.is_empty() { vec![none.to_owned()] } else { lines };
        let sections = [
            (
                "Source",
                vec![format!(
                    "{} in {}{}",
                    self.source,
                    self.namespace,
                    if self.exists { "" } else { ", which does not exist" }
                )],
            ),
            ("Used by", or(table(&self.consumers.iter().map(cells).collect::<Vec<_>>()), "nothing")),
            ("Older value", or(old.collect(), if self.has_pods { "no pod" } else { "unknown" })),
            ("Warning", self.warnings),
            ("Not seen", self.not_seen),
        ];
        sections.into_iter().flat_map(|(label, lines)| lines.into_iter().map(move |line| (label, line))).collect()
    }
}
