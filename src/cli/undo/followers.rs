//! The followers of the named sources, and what the undo is to do with each.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::SignedDuration;

use super::refusal::Refusal;
use crate::{
    cli::survey::{Instance, Subject, Survey},
    model::{
        report::{Exposure, Reach},
        source::SourceRef,
        time::after,
        workload::WorkloadId,
    },
};

/// Copies that were written this close together have had the same change.
const TOGETHER: SignedDuration = SignedDuration::from_hours(1);

/// The resource version of each source at the first look, by the namespace of its followers. That is the content which
/// the caller means. A later one may be the fix, and must be neither halted nor undone.
pub struct Meant {
    versions: HashMap<Key, u64>,
    /// The copies that the change has not been written to. Their followers run whatever came before it.
    untouched: HashSet<Key>,
}

type Key = (String, SourceRef);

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
        let written = |instance: &Instance| instance.source.as_ref().map(|source| source.written);
        let mut latest = HashMap::new();
        for instance in &survey.instances {
            let time = latest.entry(instance.name.at_home()).or_default();
            *time = written(instance).max(*time);
        }
        let is_old = |instance: &&Instance| {
            let latest = latest.get(&instance.name.at_home()).copied().flatten();
            written(instance).is_some_and(|written| Some(after(written, TOGETHER)) < latest)
        };
        let mut untouched: HashSet<_> = survey.instances.iter().filter(is_old).map(key).collect();
        for (instance, subject, followed) in survey.followers() {
            let has_failed = subject.group.record().is_some_and(|record| record.failed_on().contains(&instance.name));
            if has_failed || followed.standing.finding(&instance.name).is_some() {
                untouched.remove(&key(instance));
            }
        }
        Self { versions: survey.instances.iter().map(|it| (key(it), version(it))).collect(), untouched }
    }

    pub fn followers<'a>(&self, survey: &'a Survey) -> BTreeMap<&'a WorkloadId, Follower<'a>> {
        let mut followers = BTreeMap::new();
        for (instance, subject, followed) in survey.followers() {
            let new = || Follower { subject, due: Vec::new(), exposures: Vec::new(), moved: None };
            let (follower, source) = (followers.entry(subject.group.id()).or_insert_with(new), &instance.name);
            if self.untouched.contains(&key(instance)) {
                follower.exposures.push((source, Exposure::Unconcerned));
            } else if self.versions.get(&key(instance)) == Some(&version(instance)) {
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
            Exposure::Overtaken => Some(Refusal::Overtaken(source.clone())),
            Exposure::FromTheStart => Some(Refusal::FromTheStart(source.clone())),
            _ => None,
        });
        self.moved.cloned().map(Refusal::SourceMoved).or(exposed)
    }
}

fn key(instance: &Instance) -> Key {
    (instance.namespace.clone(), instance.name.clone())
}

fn version(instance: &Instance) -> u64 {
    instance.source.as_ref().map_or(0, |source| source.version)
}
