//! The record: what a workload's pods were started with, and where its restarts stand. It is the
//! only state that restamp has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    doubt::Doubt,
    entry::Entry,
    forgery::Forgery,
    good::{self, Good},
    halt::Halt,
    history::{Data, History},
    rolled_back::RolledBack,
};
use crate::model::{
    field,
    policy::{Staging, Trigger},
    restart::{Due, Event, Outcome, Restart, Restarts, State, Step, Trouble},
    source::{Checksum, ConfigHash, HashingKey, Pins, SourceRef},
    workload::Pod,
};

pub(super) const VERSION: u64 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    #[serde(rename = "v")]
    pub(super) version: u64,
    /// The id of the key that the digests were made with.
    pub key: String,
    pub sources: BTreeMap<SourceRef, Entry>,
    /// Pattern matches that have been deleted, in case they are created again with other data.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub departed: BTreeMap<SourceRef, Entry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<Alias>,
    /// How often pods have got other config under the stamp that they had. Every stamp from before that
    /// may be on pods which run something else, so none of them is given out again.
    #[serde(default, rename = "inPlace", skip_serializing_if = "field::is_default")]
    pub in_place: u32,
    #[serde(flatten)]
    pub restarts: Restarts,
    /// The default trigger, for the command line, which cannot see restamp's flags and may not see the Namespace.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub trigger: Trigger,
    /// The same for the default stages.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "field::is_default")]
    pub staging: Staging,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub good: Option<Good>,
    #[serde(default, rename = "rolledBack", deserialize_with = "field::if_known")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<RolledBack>,
    /// Something has taken pins off the template. Putting them back might start a fight, with a rollout each time.
    #[serde(default, rename = "pinsDropped", skip_serializing_if = "field::is_default")]
    pub pins_dropped: bool,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Vec::is_empty")]
    pub forgeries: Vec<Forgery>,
}

/// Pods that run the config of `hash` have this stamp, or none, in place of the hash itself. With an
/// alias the record can move while the template stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    pub hash: ConfigHash,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stamp: Option<String>,
}

impl Record {
    pub fn empty(key: String) -> Self {
        Self { version: VERSION, key, ..Self::default() }
    }

    #[must_use]
    pub fn advanced(mut self, events: impl IntoIterator<Item = Event>, now: Timestamp) -> Self {
        self.restarts = events.into_iter().fold(self.restarts, |restarts, event| restarts.advance(event, now));
        self
    }

    /// For pods that run some other data than the sources have now, though there is no digest of it.
    #[must_use]
    pub fn with_all_pods_stale(mut self, now: Timestamp) -> Self {
        self.histories().for_each(|history| *history = History::outdated());
        self.advanced([Event::BecameDue(Due::Restart)], now)
    }

    /// With a doubt about all that pods have read `until` then.
    #[must_use]
    pub fn with_doubt(mut self, doubt: &Doubt, until: Timestamp) -> Self {
        self.sources.values_mut().for_each(|entry| entry.doubt(doubt.clone(), until));
        self
    }

    #[must_use]
    pub fn without_forgeries(self) -> Self {
        Self { forgeries: Vec::new(), ..self }
    }

    /// With these sources, and none departed.
    #[must_use]
    pub fn with_sources(&self, sources: BTreeMap<SourceRef, Entry>) -> Self {
        Self { sources, departed: BTreeMap::new(), ..self.clone() }
    }

    pub fn hash(&self, key: &HashingKey) -> ConfigHash {
        key.hash(self.sources.values().filter_map(|entry| entry.digest))
    }

    /// Stands for what the pods have been given. It stays the same while a restart waits, or gets on.
    pub fn id(&self) -> Checksum {
        let sources: Vec<_> =
            self.sources.iter().map(|(source, it)| (source, it.digest, &it.keys, it.snapshot)).collect();
        let restarts = (self.restarts.is_restart_due(), self.restarts.last().map(|last| (last.at, last.previous)));
        Checksum::of(&serde_json::to_string(&(&self.key, sources, self.in_place, restarts)).unwrap_or_default())
    }

    /// The value of the label `state`, as far as the record alone tells. What has gone wrong comes before any hold, so
    /// that a health check sees it until the fix is really on its way.
    pub fn label(&self) -> Option<String> {
        let (held, last) = (self.restarts.held(), self.restarts.last());
        let unfinished = last.filter(|last| last.step != Step::Ended || last.has_failing_pods());
        let state = match unfinished.and_then(|last| last.outcome) {
            Some(Outcome::Failed | Outcome::Aborted) => Some(State::Failed),
            Some(Outcome::Stuck) => Some(State::Stuck),
            _ if let Some(rolled_back) = &self.rolled_back => return Some(rolled_back.hold().to_string()),
            _ => held.map(|held| State::of_hold(held.hold)).or(unfinished.map(|_| State::Rolling)),
        };
        state.map(|state| state.to_string())
    }

    /// The failure that restamp has taken back, for as long as it keeps that content out.
    pub fn undone_failure(&self) -> Option<&str> {
        self.rolled_back.as_ref()?.failure.as_deref()
    }

    pub fn rejects(&self, source: &SourceRef) -> bool {
        self.rolled_back.as_ref().is_some_and(|it| it.rejected.contains_key(source))
    }

    pub fn has_an_undo(&self) -> bool {
        self.rolled_back.as_ref().is_some_and(RolledBack::has_an_undo)
    }

    pub fn halts(&self) -> impl Iterator<Item = (&SourceRef, &Halt)> {
        self.rolled_back.iter().flat_map(|it| &it.rejected).filter_map(|(source, it)| Some((source, it.halt()?)))
    }

    /// The sources whose content has failed here. An automatic undo does not end that,
    /// unless the good config fails too.
    pub fn failed_on(&self) -> Vec<SourceRef> {
        let Some(last) = self.restarts.last().filter(|last| !(last.undo && last.has_failing_pods())) else {
            return Vec::new();
        };
        let counts = !last.undo && last.trouble.as_ref().is_some_and(Trouble::counts);
        let undone = self.rolled_back.iter().flat_map(|it| &it.rejected).filter(|(_, it)| it.is_automatic());
        last.sources().filter(|_| counts).chain(undone.map(|(source, _)| source)).cloned().collect()
    }

    /// The snapshots that its pods have been given.
    pub fn pins(&self) -> Pins {
        good::pins(&self.sources)
    }

    /// Where an automatic undo would go, and where a person's would.
    pub fn good_pins(&self) -> impl Iterator<Item = &Pins> {
        let before = self.restarts.last().and_then(|last| last.before.as_ref()).map(|before| &before.pins);
        before.into_iter().chain(self.good.as_ref().map(|good| &good.pins))
    }

    pub fn is_pinned(&self, source: &SourceRef) -> bool {
        self.sources.get(source).is_some_and(|entry| entry.snapshot.is_some())
    }

    pub fn unpinned(&self) -> impl Iterator<Item = (&SourceRef, &Entry)> {
        self.sources.iter().filter(|(_, entry)| entry.snapshot.is_none())
    }

    /// Whether `restart` delivers a source that an undo does not take back.
    pub fn cannot_take_back(&self, restart: &Restart) -> bool {
        restart.unpinned().any(|source| !self.is_pinned(source))
    }

    /// Whether new pods get another snapshot of some source than this pod has.
    pub fn has_other_snapshots_than(&self, pod: &Pod) -> bool {
        self.sources
            .iter()
            .any(|(source, entry)| pod.snapshot_of(source).is_some_and(|pin| entry.snapshot != Some(pin)))
    }

    pub fn histories(&mut self) -> impl Iterator<Item = &mut History> {
        self.sources.values_mut().map(|entry| &mut entry.history)
    }

    /// Whether restamp has seen data that it has yet to deliver.
    pub fn has_pending_change(&self) -> bool {
        self.sources.values().any(Entry::has_pending_change)
    }

    /// The sources that have had other data since every pod last ran the same.
    pub fn recently_changed(&self) -> impl Iterator<Item = &SourceRef> {
        self.sources.iter().filter(|(_, entry)| entry.history.has_changed()).map(|(source, _)| source)
    }

    /// Whether one of those is not pinned.
    pub fn has_unpinned_change(&self) -> bool {
        self.unpinned().any(|(_, entry)| entry.history.has_changed())
    }

    /// The second since which the sources that are not pinned have certainly been as they are.
    pub fn data_since(&self) -> Option<Timestamp> {
        self.unpinned().filter_map(|(_, entry)| entry.history.latest()?.since).max()
    }

    /// Whether the sources that are not pinned may together have been as they are before.
    pub fn has_returned(&self) -> bool {
        let histories = || self.unpinned().map(|(_, entry)| &entry.history);
        histories().any(History::has_returned) && histories().all(|it| it.has_returned() || !it.has_changed())
    }

    /// Whether the sources that are not pinned have changed, and `data` of each is what the pods ran before that.
    pub fn began_with(&self, data: impl Fn(&Entry) -> Data) -> bool {
        self.has_unpinned_change()
            && self.unpinned().all(|(_, entry)| entry.history.first_data().is_none_or(|first| first == data(entry)))
    }

    /// The first doubt about any of its pods, and the sources that have it.
    pub fn doubt(&self) -> Option<(&Doubt, Vec<&SourceRef>)> {
        let (doubt, _) = self.sources.values().find_map(|entry| entry.history.doubts().next())?;
        Some((doubt, self.sources_with(doubt)))
    }

    pub fn sources_with(&self, doubt: &Doubt) -> Vec<&SourceRef> {
        let has_it = |entry: &Entry| entry.history.doubts().any(|(it, _)| it == doubt);
        self.sources.iter().filter(|(_, entry)| has_it(entry)).map(|(source, _)| source).collect()
    }

    /// The stamp that stands for `hash`.
    pub fn stamp_for(&self, hash: ConfigHash) -> Option<String> {
        match &self.alias {
            Some(alias) if alias.hash == hash => alias.stamp.clone(),
            _ => Some(self.plain_stamp(hash)),
        }
    }

    /// The stamp that the template gets if its pins alone go back to the last good ones, as far as the record tells.
    pub fn stamp_of_good(&self, key: &HashingKey) -> Option<String> {
        let good = &self.good.as_ref()?.data.as_ref()?.sources;
        let digests = self.sources.iter().filter_map(|(source, entry)| {
            good.get(source).filter(|good| good.keys == entry.keys).unwrap_or(entry).digest
        });
        self.stamp_for(key.hash(digests))
    }

    fn plain_stamp(&self, hash: ConfigHash) -> String {
        match self.in_place {
            0 => hash.to_string(),
            count => Checksum::of(&format!("{hash} {count}")).to_string(),
        }
    }

    /// Notes that some pods no longer run the config that their stamp stood for.
    pub fn retire_stamps(&mut self) {
        (self.in_place, self.alias) = (self.in_place.wrapping_add(1), None);
    }

    /// Makes `stamp` stand for this record's hash, by an alias if need be.
    #[must_use]
    pub fn with_stamp(mut self, stamp: Option<&str>, key: &HashingKey) -> Self {
        let hash = self.hash(key);
        if self.stamp_for(hash).as_deref() != stamp {
            let is_plain = stamp == Some(&self.plain_stamp(hash));
            self.alias = (!is_plain).then(|| Alias { hash, stamp: stamp.map(str::to_owned) });
        }
        self
    }

    pub fn to_json(&self) -> String {
        // Only a map with keys that are not strings could fail, and there is none.
        serde_json::to_string(self).unwrap_or_default()
    }
}
