//! The followers of the named sources, and what the undo is to do with each.

use std::collections::{BTreeMap, HashMap};

use super::refusal::Refusal;
use crate::{
    cli::survey::{Instance, Subject, Survey},
    model::{
        report::{Exposure, Reach},
        source::SourceRef,
        workload::WorkloadId,
    },
};

/// The resource version of each source at the first look, by the namespace of its followers. That is the content which
/// the caller means. A later one may be the fix, and must be neither halted nor undone.
pub struct Meant(HashMap<(String, SourceRef), u64>);

pub struct Follower<'a> {
    pub subject: &'a Subject,
    /// The sources whose content it has yet to get, each with its version.
    pub due: Vec<(&'a SourceRef, u64)>,
    pub exposures: Vec<(&'a SourceRef, Exposure)>,
    /// A source that no longer has the version that was meant.
    pub moved: Option<&'a SourceRef>,
}

impl Meant {
    pub fn of(survey: &Survey) -> Self {
        Self(survey.instances.iter().map(|instance| (key(instance), version(instance))).collect())
    }

    pub fn followers<'a>(&self, survey: &'a Survey) -> BTreeMap<&'a WorkloadId, Follower<'a>> {
        let mut followers = BTreeMap::new();
        for (instance, subject, followed) in survey.followers() {
            let new = || Follower { subject, due: Vec::new(), exposures: Vec::new(), moved: None };
            let (follower, source) = (followers.entry(subject.group.id()).or_insert_with(new), &instance.name);
            if self.0.get(&key(instance)) == Some(&version(instance)) {
                let written = instance.source.as_ref().map(|it| it.written);
                let Reach { is_due, exposure } = Reach::of(&subject.group, &followed.standing, source, written);
                follower.due.extend(is_due.then(|| (source, version(instance))));
                follower.exposures.push((source, exposure));
            } else {
                follower.moved = Some(source);
            }
        }
        followers
    }
}

impl Follower<'_> {
    pub fn has(&self, exposure: Exposure) -> bool {
        self.exposures.iter().any(|(_, it)| *it == exposure)
    }

    /// Why a change stays on its pods, whatever the undo does.
    pub fn beyond_help(&self) -> Option<Refusal> {
        let exposed = self.exposures.iter().find_map(|&(source, exposure)| match exposure {
            Exposure::Unpinned => Some(Refusal::Unpinned(source.clone())),
            Exposure::FromTheStart => Some(Refusal::FromTheStart(source.clone())),
            _ => None,
        });
        self.moved.cloned().map(Refusal::SourceMoved).or(exposed)
    }
}

fn key(instance: &Instance) -> (String, SourceRef) {
    (instance.namespace.clone(), instance.name.clone())
}

fn version(instance: &Instance) -> u64 {
    instance.source.as_ref().map_or(0, |source| source.version)
}
