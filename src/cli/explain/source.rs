//! The story of a source: who uses it, who would restart, and which pods have an older value.

use serde::Serialize;

use super::next;
use crate::{
    cli::{
        naming::Name,
        output::table,
        survey::{Consumer, Instance, Survey},
        way::Way,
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
    /// `None` for all.
    namespace: Option<String>,
    source: SourceRef,
    /// Anywhere.
    exists: bool,
    /// Each that has the source or uses it.
    namespaces: Vec<Place>,
    consumers: Vec<Row>,
    /// Those that are on their way through stages, or halted.
    changes: Vec<Way>,
    warnings: Vec<String>,
    not_seen: Vec<String>,
    #[serde(skip)]
    has_pods: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Place {
    namespace: String,
    /// With its own namespace, if this one follows it from afar.
    source: SourceRef,
    exists: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    workload: String,
    keys: KeySet,
    /// The annotation by which restamp follows the source, if it does.
    followed_by: Option<&'static str>,
    state: Option<State>,
    old_pods: Vec<String>,
    next: String,
}

impl Story {
    pub fn of(source: SourceRef, survey: &Survey, not_seen: Vec<String>) -> Self {
        let row = |instance: &Instance, consumer: &Consumer| {
            let subject = survey.follower(consumer);
            let next = match subject {
                _ if let Some(snapshot) = &consumer.old_snapshot => format!("new pods get the old snapshot {snapshot}"),
                None => "a change does not restart it".to_owned(),
                Some((_, followed)) if consumer.is_current() || followed.standing.state == State::Current => {
                    next::after_a_change(followed, &instance.name)
                }
                Some((subject, followed)) => {
                    format!("{}: {}", followed.standing.state, next::of(&subject.group, followed))
                }
            };
            Row {
                namespace: instance.namespace.clone(),
                workload: consumer.name.clone(),
                keys: consumer.keys.clone(),
                followed_by: consumer.followed.map(|(by, _)| by),
                state: subject.map(|(_, followed)| followed.standing.state),
                old_pods: consumer.old_pods.clone(),
                next,
            }
        };
        let place = |it: &Instance| Place {
            namespace: it.namespace.clone(),
            source: it.name.clone(),
            exists: it.source.is_some(),
        };
        let namespaces: Vec<_> = survey.instances.iter().map(place).collect();
        let consumers =
            survey.instances.iter().flat_map(|it| it.consumers.iter().map(|consumer| row(it, consumer))).collect();
        let (warnings, has_pods) = (survey.warnings.clone(), survey.has_pods);
        Self {
            namespace: survey.namespace.clone(),
            source,
            exists: namespaces.iter().any(|place| place.exists),
            namespaces,
            consumers,
            changes: Way::unfinished(survey),
            warnings,
            not_seen,
            has_pods,
        }
    }

    pub fn lines(self) -> Vec<(&'static str, String)> {
        let name = |row: &Row| Name::new(&row.workload, &row.namespace, self.namespace.as_deref());
        let place = |Place { namespace, source, exists }: &Place| {
            let remark = if *exists { "" } else { ", which does not exist" };
            match source.namespace() {
                Some(home) => format!("{} in {home}{remark}, followed from {namespace}", source.at_home()),
                None => format!("{source} in {namespace}{remark}"),
            }
        };
        let cells = |row: &Row| {
            let followed = row.followed_by.map_or_else(|| "not followed".to_owned(), |by| format!("followed by {by}"));
            vec![name(row).to_string(), row.keys.to_string(), followed, row.next.clone()]
        };
        let old = self.consumers.iter().filter(|row| !row.old_pods.is_empty()).map(|row| {
            let guess = if row.followed_by.is_none() { ", going by when it was last written" } else { "" };
            format!("{}: {}{guess}", name(row), text::pods(&row.old_pods))
        });
        let or = |lines: Vec<String>, none: &str| if lines.is_empty() { vec![none.to_owned()] } else { lines };
        let sections = [
            ("Source", self.namespaces.iter().map(place).collect()),
            ("Used by", or(table(&self.consumers.iter().map(cells).collect::<Vec<_>>()), "nothing")),
            ("Older value", or(old.collect(), if self.has_pods { "no pod" } else { "unknown" })),
            ("Stages", self.changes.iter().flat_map(Way::lines).collect()),
            ("Warning", self.warnings),
            ("Not seen", self.not_seen),
        ];
        sections.into_iter().flat_map(|(label, lines)| lines.into_iter().map(move |line| (label, line))).collect()
    }
}
