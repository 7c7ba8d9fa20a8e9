//! Where a group stands, checked against its sources and its pods. This is what keeps promise 7.

use jiff::{SignedDuration, Timestamp};

use super::{
    change,
    evidence::{Evidence, Finding},
    notice::Notice,
    state::State,
    trouble,
};
use crate::model::{
    decide::Decision,
    delivery::eviction::{self, Turn},
    group::restart,
    policy::Policy,
    record::{Outcome, Phase, Record},
    schedule::Settling,
    source::SourceRef,
    text::{self, list},
    time::after,
    workload::{Pod, Progress, Written},
};

/// A reader cannot see `--settle`, so a change counts as settling for at least this long.
const SHORTEST_PATIENCE: SignedDuration = SignedDuration::from_secs(90);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub state: State,
    /// What has happened, and what to do. Empty if it is current.
    pub reason: String,
    /// The pods that are not known to run today's data.
    pub old_pods: Vec<String>,
    /// The pods that read a source which their revision pins.
    pub unpinned_pods: Vec<String>,
    /// The sources that are not known to be as the record has them.
    pub findings: Vec<(Finding, SourceRef)>,
}

impl Standing {
    pub fn of(evidence: &Evidence, policy: &Policy) -> Self {
        let Evidence { group, decision, .. } = *evidence;
        let unpinned = evidence.pods.into_iter().flatten().filter(|pod| !pod.unpinned.is_empty());
        let unpinned_pods = unpinned.map(|pod| pod.name.clone()).collect();
        let Some(stored) = group.record() else {
            let (state, reason) = match group.holder.marks.stored().newer() {
                Some(newer) => (State::Unknown, newer.to_string()),
                None => (State::Unrecorded, format!("restamp has yet to adopt it; {IS_IT_RUNNING}")),
            };
            return Self { state, reason, old_pods: Vec::new(), unpinned_pods, findings: Vec::new() };
        };
        let findings = evidence.findings(&stored);
        let mut record = decision.map_or(stored, |decision| decision.rebased.clone());
        record.unseen = evidence.unrecorded_doubt(&record).or(record.unseen);
        let case = Case { evidence, policy, record: &record, findings: &findings };
        let old_pods = case.old_pods();
        let (state, reason) = case.state(&old_pods);
        Self { state, reason, old_pods: old_pods.iter().map(|pod| pod.name.clone()).collect(), unpinned_pods, findings }
    }
}

const IS_IT_RUNNING: &str = "if that lasts, see whether restamp is running and has this namespace in scope";

struct Case<'a> {
    evidence: &'a Evidence<'a>,
    policy: &'a Policy,
    /// With the key, as restamp is about to see it. Otherwise as it is stored.
    record: &'a Record,
    findings: &'a [(Finding, SourceRef)],
}

impl Case<'_> {
    fn sources(&self, wanted: Finding) -> impl Iterator<Item = &SourceRef> {
        self.findings.iter().filter(move |(finding, _)| *finding == wanted).map(|(_, source)| source)
    }

    fn old_pods(&self) -> Vec<&Pod> {
        let Self { evidence, record, .. } = *self;
        let is_old = |pod: &&Pod| {
            record.owed
                || self.sources(Finding::Changed).any(|source| record.timeline.is_none() || record.is_pinned(source))
                || evidence.may_have_strayed(pod)
                || self.sources(Finding::Rewritten).any(|source| !evidence.is_newer_than(pod, source))
                || evidence.is_left_over(pod, record)
                || record.unseen.as_ref().is_some_and(|unseen| unseen.covers(pod))
        };
        evidence.pods.into_iter().flatten().filter(is_old).collect()
    }

    fn state(&self, old_pods: &[&Pod]) -> (State, String) {
        let Evidence { group, reading, decision, now, .. } = *self.evidence;
        let (recorded, _) = State::of_restart(group, now);
        let due = decision.filter(|decision| decision.is_behind() || !decision.missing.is_empty());
        let is_held = |due: &Decision| group.holder.marks.held().is_some_and(|held| held.hash == due.held_as);
        let has_hold = group.holder.marks.pending.is_some();
        let has_work = due.is_some() || !self.findings.is_empty() || self.record.phase() != Phase::Checked;
        if let Some(failure) = self.failure().filter(|(at, _)| has_work || self.has_not_evicted_since(*at)) {
            return (State::Failing, failure.1.clone());
        }
        let missing = reading.missing();
        match due {
            Some(due) if !is_held(due) => self.awaiting_restamp(&change::found_by(due, reading, &[])),
            None if let Some(withheld) = decision.filter(|it| !it.pinning.withheld.is_empty() && !has_hold) => {
                self.awaiting_restamp(&change::found_by(withheld, reading, &[]))
            }
            _ if recorded != State::Current => (recorded, self.progress(recorded, old_pods)),
            // A release records what is missing as missing, so the record agrees with it until the hold is back.
            None if decision.is_none() && self.findings.is_empty() && !missing.is_empty() => {
                self.awaiting_restamp(&list(missing))
            }
            _ => self.unconfirmed().map_or_else(|| self.by_pods(old_pods), |why| (State::Unknown, why)),
        }
    }

    /// One from before the latest change, hold or restart is about something else.
    fn failure(&self) -> Option<&(Timestamp, String)> {
        let Evidence { group, reading, failure, .. } = *self.evidence;
        let held =
            group.holder.workload.pending_written.and_then(|it| if let Written::At(at) = it { Some(at) } else { None });
        let latest = Some(reading.written()).max(held).max(self.record.last.as_ref().map(|last| last.at));
        failure.filter(|(at, _)| Some(*at) >= latest)
    }

    /// Whether an eviction has been due since then.
    fn has_not_evicted_since(&self, time: Timestamp) -> bool {
        let Evidence { group, pods, now, .. } = *self.evidence;
        let eviction = self.record.evicting.as_ref().filter(|eviction| eviction.obstacle.is_none());
        eviction.zip(pods).is_some_and(|(eviction, pods)| {
            pods.iter().all(|pod| pod.created <= time)
                && matches!(eviction::next(eviction, group, pods, now), Turn::Evict(_))
        })
    }

    fn awaiting_restamp(&self, change: &str) -> (State, String) {
        let Evidence { reading, restamp_is_down, now, .. } = *self.evidence;
        let since = self.record.timeline.as_ref().and_then(|it| it.latest.from).unwrap_or(now).max(reading.written());
        let patience = after(after(since, Settling::longest(self.policy.settle)), SHORTEST_PATIENCE);
        if restamp_is_down {
            (State::Stale, format!("{change}, and restamp is not running; it catches up once it is"))
        } else if now > patience {
            (State::Stale, format!("{change}, and restamp has not acted since {since}; {IS_IT_RUNNING}"))
        } else {
            (State::Settling, format!("{change}; restamp acts once that has settled"))
        }
    }

    fn unconfirmed(&self) -> Option<String> {
        let (finding, _) = self.findings.iter().max()?;
        let sources = list(self.sources(*finding));
        Some(match finding {
            Finding::Hidden => format!("you may not read {sources}, so a change to it cannot be ruled out"),
            Finding::Unexplained => format!(
                "restamp follows {sources}, and no annotation says so; give this command the flags that `restamp run` \
                 has, and the right to `get` the Namespace"
            ),
            _ => format!(
                "{sources} has been written since restamp recorded it, and it takes restamp's key to tell whether \
                 followed data has changed; if it has, restamp acts on it shortly"
            ),
        })
    }

    /// The record has today's data, and shows no restart.
    fn by_pods(&self, old_pods: &[&Pod]) -> (State, String) {
        let Self { evidence, record, .. } = *self;
        let (group, named) = (evidence.group, text::pods(old_pods.iter().map(|pod| &pod.name)));
        let cause = change::sources(record.timeline.iter().flat_map(|timeline| &timeline.cause));
        let is_left_over = |pod: &&Pod| evidence.is_left_over(pod, record);
        let may_go_by_themselves = |pod: &&Pod| pod.terminating || pod.stamp != group.holder.marks.stamp;
        match &record.unseen {
            Some(unseen) if group.id().kind.is_batch() => (State::MayBeStale, unseen.why.clone()),
            _ if record.owed || record.phase() == Phase::Pending => self.awaiting_restamp(&format!("{cause} changed")),
            _ if group.id().kind.is_batch() => (State::Current, String::new()),
            _ if evidence.pods.is_none() => (
                State::Unknown,
                "its pods could not be listed; that takes `list` on pods and replicasets.apps".to_owned(),
            ),
            _ if old_pods.is_empty() => (State::Current, String::new()),
            _ if old_pods.iter().all(|pod| evidence.may_have_strayed(pod) && !is_left_over(pod)) => (
                State::MayBeStale,
                format!("{named} got no snapshot, and may have read an earlier value; use `kubectl delete pod`"),
            ),
            Some(unseen) if !old_pods.iter().any(is_left_over) && (!unseen.replacing || group.is_rolled_out()) => {
                (State::MayBeStale, format!("{named} may have missed a change: {}", unseen.why))
            }
            _ if record.phase() == Phase::Unchecked => {
                let cause: Vec<_> =
                    record.timeline.iter().flat_map(|timeline| timeline.cause.iter().cloned()).collect();
                let change = change::of_strays(old_pods.iter().copied(), &cause);
                let advice =
                    "restamp sees to that if it is running and may list pods; if not, use `kubectl delete pod`";
                (self.awaiting_restamp(&change).0, format!("{change}; {advice}"))
            }
            _ if group.progress() != Progress::Complete => {
                let state = State::of_progress(group.progress());
                (state, self.progress(state, old_pods))
            }
            _ if record.phase() == Phase::Releasing || old_pods.iter().all(may_go_by_themselves) => {
                (State::Rolling, format!("{named} from before the change will go shortly"))
            }
            _ => (State::Stale, format!("the restart has ended, and left {named} as before; delete what is left")),
        }
    }

    /// The reason for a state that the record or the status shows.
    fn progress(&self, state: State, old_pods: &[&Pod]) -> String {
        let Evidence { group, pods, now, .. } = *self.evidence;
        if let Some(held) = group.holder.marks.held().filter(|_| state != State::Rolling) {
            return Notice::Held(held).to_string();
        }
        let named = if old_pods.is_empty() {
            "the old pods".to_owned()
        } else {
            text::pods(old_pods.iter().map(|pod| &pod.name))
        };
        let last = restart::rolling(group, now);
        let failure = last.as_ref().and_then(|last| restart::failure(group, last));
        let outcome = if state == State::Stuck { Some(Outcome::Stuck) } else { failure };
        let unready: Vec<_> = pods.into_iter().flatten().filter(|pod| !pod.is_ready() && !pod.terminating).collect();
        let waits = (!unready.is_empty())
            .then(|| format!("; it waits for {} to be ready", text::pods(unready.iter().map(|pod| &pod.name))));
        match (state, outcome.zip(last), &self.record.evicting, group.holder.status().spared) {
            (State::Failed | State::Stuck, Some((outcome, last)), ..) => {
                trouble::of(outcome, &last, group, pods.unwrap_or_default())
            }
            (State::Failed, ..) => {
                format!("a release has failed, and leaves {named} on older config; finish or undo it")
            }
            (State::AwaitingPromotion, ..) => {
                format!("promote the Rollout; until then the old config stays on {named}")
            }
            (State::AwaitingDeletion, ..) if old_pods.is_empty() && pods.is_some() => {
                "every pod has the latest config, but some are of an earlier revision; the restart ends once you replace those".to_owned()
            }
            (State::AwaitingDeletion, _, _, Some(spared)) => trouble::of_spared(spared, &named),
            (_, _, Some(eviction), _) => {
                let wait = match pods.map(|pods| eviction::next(eviction, group, pods, now)) {
                    Some(Turn::Wait(wait)) => Some(wait.to_string()),
                    _ => None,
                };
                let wait = eviction.obstacle.clone().or(wait).map(|wait| format!("; {wait}")).unwrap_or_default();
                if old_pods.is_empty() && pods.is_some() {
                    format!("restamp has evicted the old pods{wait}")
                } else {
                    format!("restamp is evicting {named} one by one{wait}")
                }
            }
            _ if old_pods.is_empty() && pods.is_some() => format!("no old pod is left{}", waits.unwrap_or_default()),
            _ if group.paused().is_some() => format!("it is paused, which leaves {named} on the old config; resume it"),
            _ => format!("its own controller is replacing {named}{}", waits.unwrap_or_default()),
        }
    }
}
