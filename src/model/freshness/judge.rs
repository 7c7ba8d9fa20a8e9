//! The one rule for what a pod has read.
//!
//! A pod that names a snapshot has that snapshot. Otherwise each container has what the source held when it last
//! started. A volume counts from the pod's creation too, since the kubelet refreshes its files late, or never.

use jiff::Timestamp;

use crate::model::{
    group::Group,
    record::{Data, Doubt, Entry, Forgery, History, Period, Record},
    restart::Step,
    source::{Source, SourceRef},
    time::{SECOND, after, is_future},
    workload::Pod,
};

/// From best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Current,
    Unknown(Unknown),
    Stale,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknown {
    /// Its times are in the future, so one of the clocks is wrong.
    FutureDated,
    Doubt(Doubt),
    /// It started too near a change to tell on which side.
    NearChange,
}

impl Judgement {
    pub fn is_current(&self) -> bool {
        *self == Self::Current
    }

    /// Whether a change that restamp has seen may have passed the pod by. A doubt alone restarts nothing.
    pub fn calls_for_a_restart(&self) -> bool {
        *self >= Self::Unknown(Unknown::NearChange)
    }

    pub fn doubt(&self) -> Option<&Doubt> {
        if let Self::Unknown(Unknown::Doubt(doubt)) = self { Some(doubt) } else { None }
    }
}

/// Whether the pod has the latest data that restamp has seen in `source`.
pub fn judge(pod: &Pod, source: &SourceRef, entry: &Entry, now: Timestamp) -> Judgement {
    let is_latest = |pin| entry.snapshot == Some(pin) && !entry.has_pending_change();
    let by_snapshot =
        pod.snapshot_of(source).map(|pin| if is_latest(pin) { Judgement::Current } else { Judgement::Stale });
    let reads_the_source = by_snapshot.is_none() || pod.usages.get(source).is_some();
    let latest = entry.history.latest().filter(|_| reads_the_source);
    let by_time = latest.map(|latest| by_time(pod, source, &entry.history, latest.data, now));
    by_snapshot.max(by_time).unwrap_or(Judgement::Current)
}

/// For each source in the record, but for those that only a later revision's pods use.
pub fn judge_each<'a>(
    pod: &Pod,
    group: &Group,
    record: &'a Record,
    now: Timestamp,
) -> impl Iterator<Item = (&'a SourceRef, Judgement)> {
    let sources = record.sources.iter().filter(|(source, _)| !pod.lacks(source, group.usages()));
    sources.map(move |(source, entry)| {
        let is_undated = entry.history.is_empty() && entry.snapshot.is_none();
        let is_old = is_undated && awaits_restart_for(pod, source, group, record);
        (source, if is_old { Judgement::Stale } else { judge(pod, source, entry, now) })
    })
}

/// Whether a restart for `source` has yet to replace the pod. That is all there is to go by if no history dates the
/// change, as when an earlier release began the restart.
fn awaits_restart_for(pod: &Pod, source: &SourceRef, group: &Group, record: &Record) -> bool {
    let last = record.restarts.last().filter(|last| last.step != Step::Ended && last.cause.contains(source));
    let is_left_to_go = pod.stamp != group.holder.marks.stamp
        || group.rollouts().any(|rollout| rollout.status().restarting > Some(pod.created));
    is_left_to_go && last.is_some_and(|last| pod.created <= last.at)
}

/// The worst of it among the sources that are not pinned, which is all that replacing the pod in place can mend.
pub fn judge_unpinned(pod: &Pod, group: &Group, record: &Record, now: Timestamp) -> Judgement {
    // The pod's revision may still pin a source that the template no longer does.
    let keeps_its_snapshot =
        |source: &SourceRef| pod.snapshot_of(source).is_some() && group.replacements_keep_their_revision();
    let is_unpinned = |source: &SourceRef| !record.is_pinned(source) && !keeps_its_snapshot(source);
    let unpinned = judge_each(pod, group, record, now).filter(|(source, _)| is_unpinned(source));
    unpinned.map(|(_, judgement)| judgement).max().unwrap_or(Judgement::Current)
}

/// For a source that restamp has not been watching for this pod. Its history is then what its metadata shows.
pub fn judge_by_last_write(pod: &Pod, name: &SourceRef, source: &Source, now: Timestamp) -> Judgement {
    let is_required = pod.usages.get(name).is_some_and(|usage| usage.required.is_some());
    let since = match source.touched {
        None => return Judgement::Unknown(Unknown::NearChange),
        // A source and its pods are often created in one second, and they cannot start without it.
        Some(_) if source.is_unedited && is_required => after(source.written, -SECOND),
        Some(_) => source.written,
    };
    let history = History::from_iter([Period::new(None, Data::Older), Period::new(Some(since), Data::Unread)]);
    by_time(pod, name, &history, Data::Unread, now)
}

/// For a pod that reads `source` in place of its snapshot. That happens while restamp is down, which is just when a
/// history has gaps.
pub fn judge_missed_pin(pod: &Pod, name: &SourceRef, entry: &Entry, source: &Source, now: Timestamp) -> Judgement {
    // Removing a key leaves no time, only a version that no write accounts for.
    if entry.witness.is_some_and(|it| it.is_older_than(source)) && follows_every_dated_write(pod, source) {
        Judgement::Unknown(Unknown::NearChange)
    } else {
        judge_by_last_write(pod, name, source, now)
    }
}

/// Whether no time on the source accounts for a write since the pod was created. If there has been one all the same,
/// it has removed a key.
pub fn follows_every_dated_write(pod: &Pod, source: &Source) -> bool {
    source.touched <= Some(pod.created)
}

/// Whether one of its containers may have read the forgery, or is about to. A kubelet keeps its copy for the pods that it
/// has, so only a pod that was created after the forgery's end is safe from it.
pub fn may_have_read(pod: &Pod, forgery @ Forgery { since, until, .. }: &Forgery) -> bool {
    pod.usages.get(&forgery.name()).is_some()
        && until.is_none_or(|until| pod.created <= until)
        && (pod.may_have_started_unseen || pod.starts.iter().max().is_none_or(|start| since <= start))
}

/// Whether a container may have started with nothing, because the snapshot had been deleted. A snapshot is older than
/// its pods unless it was made again, and nothing tells for how long it was gone. `created` is `None` while it is.
pub fn may_have_missed(pod: &Pod, snapshot: &SourceRef, created: Option<Timestamp>) -> bool {
    let is_too_early = |created| {
        let has_read =
            pod.mounts(snapshot) || pod.may_have_started_unseen || pod.starts.iter().any(|at| *at <= created);
        pod.created < created && has_read
    };
    pod.usages.get(snapshot).is_some_and(|usage| usage.optional) && created.is_none_or(is_too_early)
}

/// Whether the pod still has what all the pods ran before the changes in the record.
pub fn predates_changes(pod: &Pod, record: &Record, now: Timestamp) -> bool {
    record.unpinned().all(|(source, Entry { history, .. })| {
        history.first_data().is_none_or(|first| !by_time(pod, source, history, first, now).calls_for_a_restart())
    })
}

/// Whether all that the pod has read is `wanted`.
fn by_time(pod: &Pod, source: &SourceRef, history: &History, wanted: Data, now: Timestamp) -> Judgement {
    let at = |time| at(history.at(time, pod.stamp.as_deref(), pod.created), wanted);
    // A pod that was created while the source was missing has waited for it. A container that started then has not.
    let creation = (pod.mounts(source) || pod.may_have_started_unseen).then(|| at(pod.created)).flatten();
    let starts = pod.starts.iter().map(|start| at(*start).unwrap_or(Judgement::Unknown(Unknown::NearChange)));
    let is_future_dated = pod.starts.iter().chain([&pod.created]).any(|time| is_future(*time, now));
    let clock = is_future_dated.then_some(Judgement::Unknown(Unknown::FutureDated));
    starts.chain(creation).chain(clock).max().unwrap_or(Judgement::Current)
}

/// For a read in any one of `periods`. `None` if there was nothing to read.
fn at(periods: &[Period], wanted: Data) -> Option<Judgement> {
    let of = |period: &Period| match (period.data, &period.doubt) {
        (data, Some(doubt)) if data == wanted || data == Data::Older => {
            Judgement::Unknown(Unknown::Doubt(doubt.clone()))
        }
        (Data::Changing | Data::Forgotten, _) => Judgement::Unknown(Unknown::NearChange),
        (data, None) if data == wanted && data != Data::Older => Judgement::Current,
        _ => Judgement::Stale,
    };
    let possible = || periods.iter().filter(|period| period.data != Data::Missing).map(of);
    Some(match (possible().min()?, possible().max()?) {
        (Judgement::Current, Judgement::Stale) => Judgement::Unknown(Unknown::NearChange),
        (_, worst) => worst,
    })
}
