//! The templates that `restamp undo` may write, and what to tell people about each.

use serde_json::Value;

use super::{
    last_good::{LastGood, unpinned_changes},
    referrers::Group,
};
use crate::model::{
    record::{Marks, PinMarks, patch},
    source::{Pins, SourceRef},
    text::list,
    workload::{Images, Revision},
};

#[derive(Debug, thiserror::Error)]
pub enum NoWayBack {
    #[error("it has no revision {0}; it has {retained}", retained = list(.1))]
    NoSuchRevision(i64, Vec<i64>),
    #[error("revision {0} is from before pinning, so its config would not come back; revert the ConfigMap or Secret")]
    BeforePinning(i64),
    #[error("what changed last is {}, which is not pinned, so an undo cannot bring its old content back; revert it, or \
         choose an earlier revision with --to-revision", list(.0))]
    NotPinned(Vec<SourceRef>),
    #[error("it has no earlier revision")]
    NoEarlierRevision,
    #[error("its config has not changed; to take a release back, name a revision with --to-revision")]
    NoConfigChange,
    #[error("the revision with its last good config is gone; revert the ConfigMap or Secret")]
    RevisionIsGone,
}

#[derive(Debug)]
pub struct UndoTarget {
    /// `None` if the template stays, but for its pins.
    pub revision: Option<i64>,
    pub template: Value,
}

impl UndoTarget {
    /// In the order in which to try them. None, if the workload is there already.
    pub fn all(
        group: &Group,
        revisions: &[Revision],
        template: &Value,
        number: Option<i64>,
    ) -> Result<Vec<Self>, NoWayBack> {
        if let Some(number) = number {
            let retained = || NoWayBack::NoSuchRevision(number, revisions.iter().rev().map(|it| it.number).collect());
            let revision = revisions.iter().find(|revision| revision.number == number).ok_or_else(retained)?;
            let is_there = revision.has_marks_of(template) && revisions.last().is_some_and(|it| it.number == number);
            return Ok(Vec::from_iter((!is_there).then_some(Self::of(revision)?)));
        }
        let has_just_been_undone = group.last_restart().is_some_and(|last| last.undo);
        match (LastGood::of(group, revisions), unpinned_changes(group)) {
            (Some(good), _) if !good.is_running(group) => Self::of_last_good(&good, group, revisions.last(), template),
            _ if has_just_been_undone => Ok(Vec::new()),
            (_, sources) if !sources.is_empty() => Err(NoWayBack::NotPinned(sources)),
            (Some(_), _) => Ok(Vec::new()),
            (None, _) if revisions.len() < 2 => Err(NoWayBack::NoEarlierRevision),
            (None, _) => Err(NoWayBack::NoConfigChange),
        }
    }

    /// Whatever else has changed since stays if it can, since a GitOps tool would only bring it back. Old config may
    /// not suit another image, and may lack a key that the template has come to require.
    fn of_last_good(
        good: &LastGood,
        group: &Group,
        latest: Option<&Revision>,
        template: &Value,
    ) -> Result<Vec<Self>, NoWayBack> {
        let Marks { pins, .. } = &group.holder.marks;
        let marks = Marks { pins: PinMarks::of(&pins.read().moved_to(&good.pins)), ..group.holder.marks.clone() };
        let pins_alone = (group.good().is_some() && marks.pins != *pins)
            .then(|| Self { revision: None, template: patch::with_marks(template, &marks) });

        let alike = good.revisions.iter().find(|it| latest.is_some_and(|latest| latest.is_like(&it.template)));
        let whole = alike.or(good.revisions.first()).map(|it| Self::of(it)).transpose()?;
        let is_whole_first = alike.is_some() || good.images != Images::of(template);
        let targets = if is_whole_first { [whole, pins_alone] } else { [pins_alone, whole] };
        let targets: Vec<_> = targets.into_iter().flatten().collect();
        if targets.is_empty() { Err(NoWayBack::RevisionIsGone) } else { Ok(targets) }
    }

    fn of(revision: &Revision) -> Result<Self, NoWayBack> {
        let target = Self { revision: Some(revision.number), template: revision.template.clone() };
        if target.pins().is_empty() { Err(NoWayBack::BeforePinning(revision.number)) } else { Ok(target) }
    }

    pub fn pins(&self) -> Pins {
        Pins::on(&self.template)
    }

    /// Where it goes from the template `from`.
    pub fn describe(&self, from: &Value) -> String {
        let (then, now) = (self.pins(), Pins::on(from));
        let sources = list(then.iter().filter(|(source, pin)| now.get(source) != Some(*pin)).map(|(source, _)| source));
        match self.revision {
            None => format!("the last good {sources}"),
            Some(number) if sources.is_empty() => format!("revision {number}, which has the same config"),
            Some(number) => format!("revision {number}, with its {sources}"),
        }
    }

    /// Each image that it changes in the template `from`.
    pub fn image_changes(&self, from: &Value) -> Vec<String> {
        let (then, now) = (Images::by_container(&self.template), Images::by_container(from));
        let added =
            now.keys().filter(|name| !then.contains_key(*name)).map(|name| format!("container {name} is removed"));
        let changed = then.iter().filter(|(name, image)| now.get(*name) != Some(image)).map(|(name, image)| match now
            .get(name)
        {
            Some(present) => format!("container {name} goes from {present} back to {image}"),
            None => format!("container {name} comes back, with {image}"),
        });
        changed.chain(added).collect()
    }
}
