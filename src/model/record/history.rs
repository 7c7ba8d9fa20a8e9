//! When a source had which data. A pod reads whatever is there when it starts, so this tells what it runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::doubt::Doubt;
use crate::model::{
    field,
    source::{Checksum, SourceDigest},
    time::{SKEW, is_within, whole_second},
};

/// How many a period keeps. A template from later than its first seconds adds nothing to what a pod's times show.
const MAX_TEMPLATES: usize = 4;

/// Oldest first. It is empty for as long as restamp knows of no other data than the record's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History(Vec<Period>);

/// It lasts until the next one begins. Times are in whole seconds, so the second of a change belongs to both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    /// `None` for the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    pub data: Data,
    /// Stands for which keys there are, as in an entry. Only the latest period has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub names: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// A restart or a release has begun to replace the pods that are in doubt.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub replacing: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    templates: Vec<Template>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Data {
    /// An optional source did not exist.
    Absent,
    /// A required source or key did not exist, so pods had to wait.
    Missing,
    /// Something earlier than all that follows.
    Older,
    /// A change that left no time on the source was made somewhere in here.
    Changing,
    /// Anything: the history had no room for these periods.
    Forgotten,
    /// What the source has today, to a reader who cannot compare it with the record.
    Unread,
    /// The start of its digest.
    #[serde(untagged)]
    Digest(u32),
}

/// A pod template that was written during a period. It shows that a pod started in there where times cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Template {
    /// The start of the SHA-256 of its stamp.
    stamp: u32,
    /// Earlier pods may have this stamp too, so it speaks only for those that were created in the period's first second.
    #[serde(default, skip_serializing_if = "field::is_default")]
    reused: bool,
}

impl Data {
    pub fn of(digest: Option<SourceDigest>) -> Self {
        digest.map_or(Self::Absent, |digest| Self::Digest(digest.short()))
    }

    /// Whether it is one value that restamp has seen.
    pub fn is_known(self) -> bool {
        matches!(self, Self::Digest(_) | Self::Absent)
    }
}

impl Period {
    pub fn new(since: Option<Timestamp>, data: Data) -> Self {
        Self { since, data, names: None, doubt: None, replacing: false, templates: Vec::new() }
    }

    /// Whether a pod with this stamp cannot be older than this period, whatever its times say.
    fn claims(&self, stamp: Option<&str>, created: Timestamp) -> bool {
        self.templates.iter().any(|it| (!it.reused || self.since == Some(created)) && it.stamp == short(stamp))
    }
}

impl FromIterator<Period> for History {
    fn from_iter<I: IntoIterator<Item = Period>>(periods: I) -> Self {
        Self(periods.into_iter().collect())
    }
}

/// What it says.
impl History {
    /// For pods that all have other data than the source has now.
    pub fn outdated() -> Self {
        Self(vec![Period::new(None, Data::Older)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, data: Data) -> bool {
        self.0.iter().any(|period| period.data == data)
    }

    pub fn latest(&self) -> Option<&Period> {
        self.0.last()
    }

    /// What every pod ran when they last all ran the same.
    pub fn first_data(&self) -> Option<Data> {
        self.0.iter().map(|period| period.data).find(|data| data.is_known())
    }

    /// Whether it has had other data since every pod last ran the same.
    pub fn has_changed(&self) -> bool {
        let latest = self.latest().map(|period| period.data);
        self.0.iter().any(|period| period.data.is_known() && Some(period.data) != latest)
    }

    /// Whether its latest data may have been there before, and so on pods that have the stamp for it.
    pub fn has_returned(&self) -> bool {
        let Some((latest, earlier)) = self.0.split_last() else { return false };
        let could_be_anything =
            |it: &Period| it.data == Data::Forgotten || (it.data == Data::Older && it.doubt.is_some());
        earlier.iter().any(|period| period.data == latest.data || could_be_anything(period))
    }

    /// The earliest time at which its latest change can have been made.
    pub fn last_change(&self) -> Option<Timestamp> {
        match &*self.0 {
            [.., undated, _] if undated.data == Data::Changing => undated.since,
            _ => self.latest()?.since,
        }
    }

    /// Each with the second in which it ends, unless it lasts.
    pub fn doubts(&self) -> impl Iterator<Item = (&Doubt, Option<Timestamp>)> {
        let ends = self.0.iter().skip(1).map(|next| next.since).chain([None]);
        self.0.iter().zip(ends).filter_map(|(period, end)| Some((period.doubt.as_ref()?, end)))
    }

    /// The periods in which such a pod can have been at `time`: one, or more in the second of a change.
    pub fn at(&self, time: Timestamp, stamp: Option<&str>, created: Timestamp) -> &[Period] {
        let earliest = self.0.iter().rposition(|period| period.claims(stamp, created)).unwrap_or(0);
        let first = self.0.iter().rposition(|period| period.since < Some(time)).unwrap_or(0).max(earliest);
        let last = self.0.iter().rposition(|period| period.since <= Some(time)).unwrap_or(0).max(first);
        self.0.get(first..=last).unwrap_or_default()
    }
}

/// How it changes.
impl History {
    /// Appends a period, and forgets the middle of the history if that has more than `limit` of them.
    pub fn push(&mut self, mut next: Period, limit: usize) {
        // A source that comes back as it was has not changed.
        if let [.., before, gap] = &mut *self.0
            && (before.data, gap.data) == (next.data, Data::Missing)
        {
            before.names = next.names;
            self.0.pop();
            return;
        }
        if let Some(latest) = self.0.last_mut() {
            latest.names = None;
            // restamp dates a missing source by when it noticed, which can be after the source was back.
            if latest.data == Data::Missing {
                latest.since = latest.since.min(next.since);
            }
        }
        next.since = next.since.max(self.0.iter().rev().take(2).filter_map(|period| period.since).max());
        self.0.push(next);
        // Pods that have outlasted all these changes started in one of the first two periods, so those stay.
        while self.0.len() > limit.max(4) {
            let since = self.0.remove(2).since;
            self.0.get_mut(2).into_iter().for_each(|period| *period = Period::new(since, Data::Forgotten));
        }
    }

    /// For latest data that may have gone and come again, at any time up to `written`.
    pub fn allow_for_a_gap(&mut self, written: Timestamp, limit: usize) {
        let Some(latest) = self.0.pop_if(|it| it.data.is_known() && it.since < Some(written)) else { return };
        if self.latest().is_none_or(|before| before.data != Data::Changing) {
            self.push(Period::new(latest.since, Data::Changing), limit);
        }
        self.push(Period { since: Some(written), ..latest }, limit);
    }

    /// For the same data under another digest, as when other keys are followed.
    pub fn rename(&mut self, from: Data, to: Data, names: Option<u32>) {
        self.0.iter_mut().filter(|period| period.data == from).for_each(|period| period.data = to);
        self.0.last_mut().into_iter().filter(|latest| latest.data == to).for_each(|latest| latest.names = names);
    }

    /// For when every pod runs the latest data. All that is left to say is since when that has been there.
    pub fn compact(&mut self) {
        let Some(latest) = self.latest().filter(|it| it.data.is_known() && self.doubts().next().is_none()) else {
            return;
        };
        let first = self.0.iter().find(|period| period.data == latest.data).unwrap_or(latest);
        let older = first.since.map(|_| Period::new(None, Data::Older));
        self.0 = older.into_iter().chain([Period { names: latest.names, ..first.clone() }]).collect();
    }

    /// Empties it if no pod can have read anything but `data`.
    pub fn clear_if_only(&mut self, data: Data) {
        if self.0.iter().all(|period| period.data == data && period.doubt.is_none()) {
            self.0.clear();
        }
    }

    /// Puts the pods that started `until` then in doubt.
    pub fn doubt(&mut self, doubt: Doubt, until: Timestamp) {
        let until = Some(whole_second(until));
        self.0.drain(..self.0.iter().rposition(|period| period.since <= until).unwrap_or(0));
        if let Some(first) = self.0.first_mut() {
            first.since = until;
            first.templates.clear();
        }
        self.0.insert(0, Period { doubt: Some(doubt), ..Period::new(None, Data::Older) });
    }

    /// Puts the pods that start from the latest change on in doubt.
    pub fn doubt_latest(&mut self, doubt: Doubt) {
        if let Some(latest) = self.0.last_mut() {
            latest.doubt = Some(doubt);
        }
    }

    /// For when no pod is left that a doubt is about.
    pub fn clear_doubts(&mut self) {
        self.0.iter_mut().for_each(|period| (period.doubt, period.replacing) = (None, false));
    }

    /// Notes that a restart or a release replaces every pod that there is now.
    pub fn note_replacing(&mut self) {
        self.0.iter_mut().filter(|it| it.data == Data::Older).for_each(|it| it.replacing = it.doubt.is_some());
    }

    /// Whether no doubt is left once the present rollout has finished.
    pub fn are_doubts_being_replaced(&self) -> bool {
        self.0.iter().all(|period| period.doubt.is_none() || period.replacing)
    }

    /// Notes a pod template that is written now. With `reused`, pods from an earlier period may have its stamp.
    pub fn note_template(&mut self, stamp: Option<&str>, reused: bool, now: Timestamp) {
        let Some(Period { since: Some(since), templates, .. }) = self.0.last_mut() else { return };
        let template = Template { stamp: short(stamp), reused };
        let is_needed =
            if reused { *since == whole_second(now) } else { templates.is_empty() || is_within(*since, SKEW, now) };
        if is_needed && templates.len() < MAX_TEMPLATES && !templates.contains(&template) {
            templates.push(template);
        }
    }
}

fn short(stamp: Option<&str>) -> u32 {
    Checksum::of(stamp.unwrap_or_default()).short()
}
