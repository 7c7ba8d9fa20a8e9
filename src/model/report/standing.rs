//! Where a group stands, checked against its sources and its pods. This is what keeps promise 7.

use jiff::Timestamp;

use super::{
    change,
    evidence::{Evidence, Finding},
    notice::Notice,
    trouble,
};
use crate::model::{
    decide::Decision,
    delivery::eviction::{self, Turn},
    freshness::{Judgement, Unknown},
    group::progress,
    health,
    policy::{Method, Policy},
    record::{Doubt, Record},
    restart::{Due, HoldKind, Outcome, State},
    schedule::Settling,
    source::SourceRef,
    text::{self, list},
    time::after,
    workload::{Pod, Progress, Written},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub state: State,
    /// What has happened, and what to do. Empty if it is current.
    pub reason: String,
    /// What has gone wrong with the last restart, or led to an automatic undo, whatever is held behind that.
    pub failure: Option<String>,
    /// The pods show that the failure may be about to end.
    pub may_be_recovering: bool,
    /// The sources that are known to hold content which was undone.
    pub undone: Vec<SourceRef>,
    /// The pods that are not known to run today's data.
    pub old_pods: Vec<OldPod>,
    /// The pods that read a source which their revision pins.
    pub unpinned_pods: Vec<String>,
    /// The sources that are not known to be as the record has them.
    pub findings: Vec<(Finding, SourceRef)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OldPod {
    pub name: String,
    /// The sources of which it may have an older value. None, if it only lacks one that its successors use.
    pub sources: Vec<SourceRef>,
}

impl Standing {
    pub fn of(evidence: &Evidence, policy: &Policy) -> Self {
        let Evidence { group, pods, .. } = *evidence;
        let unpinned = pods.into_iter().flatten().filter(|pod| !pod.missed_pins.is_empty());
        let unpinned_pods = unpinned.map(|pod| pod.name.clone()).collect();
        let Some(stored) = group.record() else {
            let (state, reason) = match group.stored().newer() {
                Some(newer) => (State::Unknown, newer.to_string()),
                None => (State::Unrecorded, format!("restamp has not processed it yet; {IS_IT_RUNNING}")),
            };
            let (failure, may_be_recovering, undone, old_pods, findings) = Default::default();
            return Self { state, reason, failure, may_be_recovering, undone, old_pods, unpinned_pods, findings };
        };
        let record = evidence.up_to_date(stored);
        let findings = evidence.findings(stored, &record);
        let old: Vec<_> = pods.into_iter().flatten().filter_map(|pod| Judged::if_old(pod, evidence, &record)).collect();
        let (state, reason) = Case { evidence, policy, record: &record, findings: &findings, old: &old }.state();
        let old_pods = old.into_iter().map(|it| OldPod { name: it.pod.name.clone(), sources: it.sources }).collect();
        Self {
            state,
            reason,
            failure: failure(evidence),
            may_be_recovering: health::may_be_recovering(evidence.group, pods.unwrap_or_default(), evidence.now),
            undone: evidence.undone(stored),
            old_pods,
            unpinned_pods,
            findings,
        }
    }

    /// `None` if the source is known to be as the record has it.
    pub fn finding(&self, source: &SourceRef) -> Option<Finding> {
        self.findings.iter().find(|(_, it)| it == source).map(|(finding, _)| *finding)
    }

    pub fn has(&self, finding: Finding) -> bool {
        self.findings.iter().any(|(it, _)| *it == finding)
    }

    pub fn old_pod_names(&self) -> Vec<String> {
        self.old_pods.iter().map(|pod| pod.name.clone()).collect()
    }
}

fn failure(&Evidence { group, pods, now, .. }: &Evidence) -> Option<String> {
    let last = group.last_restart().filter(|last| last.trouble.is_some());
    let failed = last.and_then(|last| Some(trouble::of(last.outcome?, last, group, pods.unwrap_or_default(), now)));
    let undone = || {
        let rolled_back = group.record()?.rolled_back.as_ref()?;
        Some(trouble::of_undo(
            rolled_back.failure.as_ref()?,
            rolled_back.rejected.iter().filter(|(_, it)| it.is_automatic()).map(|(source, _)| source),
        ))
    };
    failed.or_else(undone)
}

/// A pod that is not known to run today's data.
struct Judged<'a> {
    pod: &'a Pod,
    worst: Judgement,
    sources: Vec<SourceRef>,
}

impl<'a> Judged<'a> {
    fn if_old(pod: &'a Pod, evidence: &Evidence, record: &Record) -> Option<Self> {
        let (sources, judgements): (Vec<_>, Vec<_>) = evidence
            .judge(pod, record)
            .filter(|(_, it)| !it.is_current())
            .map(|(source, it)| (source.clone(), it))
            .unzip();
        let lacks_a_source = pod.stamp != evidence.group.holder.marks.stamp
            && record.sources.keys().any(|source| pod.lacks(source, evidence.group.usages()));
        let worst = judgements.into_iter().chain(lacks_a_source.then_some(Judgement::Stale)).max()?;
        Some(Self { pod, worst, sources })
    }

    fn has_only_missed_its_pins(&self) -> bool {
        !self.sources.is_empty() && self.sources.iter().all(|source| self.pod.missed_pins.has(source))
    }
}

const IS_IT_RUNNING: &str = "if that lasts, check that restamp is running and has this namespace in scope";

struct Case<'a> {
    evidence: &'a Evidence<'a>,
    policy: &'a Policy,
    /// With its histories up to date.
    record: &'a Record,
    findings: &'a [(Finding, SourceRef)],
    old: &'a [Judged<'a>],
}

impl Case<'_> {
    /// The stored state, unless the reader's own look at the sources or the pods shows more.
    fn state(&self) -> (State, String) {
        let Evidence { group, reading, decision, now, .. } = *self.evidence;
        let ((stored, _), held) = (State::of(group, now), self.record.restarts.held());
        let due = decision.filter(|decision| !decision.is_settled());
        let has_work = due.is_some() || !self.findings.is_empty() || self.record.restarts.next().is_some();
        if let Some(failure) = self.failure().filter(|(at, _)| has_work || self.has_not_evicted_since(*at)) {
            return (State::Failing, failure.1.clone());
        }
        let is_unseen = |decision: &&Decision| match held {
            Some(held) => due.is_some() && !decision.may_be_held_as(held.hash, group),
            None => due.is_some() || !decision.pinning.withheld.is_empty(),
        };
        if let Some(decision) = decision.filter(is_unseen) {
            return self.awaiting_restamp(&change::found_by(decision, reading, &[]));
        }
        match (stored, reading.missing(), self.unconfirmed()) {
            (State::Current | State::MayBeStale | State::Settling, _, Some(why)) => (State::Unknown, why),
            // A release records what is missing as missing, so the record agrees with it until the hold is back.
            (State::Current | State::MayBeStale | State::Settling, missing, _) if !missing.is_empty() => {
                self.awaiting_restamp(&list(missing))
            }
            (State::Settling, ..) => self.awaiting_restamp(&format!("{} changed", self.cause())),
            (State::Current | State::MayBeStale, ..) => self.by_pods(),
            _ => (stored, self.progress(stored)),
        }
    }

    fn cause(&self) -> String {
        change::sources(self.record.recently_changed())
    }

    fn old_pods(&self) -> String {
        if self.old.is_empty() { "the old pods".to_owned() } else { text::pods(self.old.iter().map(|it| &it.pod.name)) }
    }

    /// One from before the latest change, hold or restart is about something else.
    fn failure(&self) -> Option<&(Timestamp, String)> {
        let Evidence { group, reading, failure, .. } = *self.evidence;
        let held =
            group.holder.workload.pending_written.and_then(|it| if let Written::At(at) = it { Some(at) } else { None });
        let latest = Some(reading.written()).max(held).max(self.record.restarts.last().map(|last| last.at));
        failure.filter(|(at, _)| Some(*at) >= latest)
    }

    /// Whether an eviction has been due since then.
    fn has_not_evicted_since(&self, time: Timestamp) -> bool {
        let Evidence { group, pods, now, .. } = *self.evidence;
        let eviction = self.record.restarts.eviction().filter(|eviction| eviction.obstacle.is_none());
        eviction.zip(pods).is_some_and(|(eviction, pods)| {
            pods.iter().all(|pod| pod.created <= time)
                && matches!(eviction::next(eviction, group, self.record, pods, now), Turn::Evict(_))
        })
    }

    fn awaiting_restamp(&self, change: &str) -> (State, String) {
        let Evidence { reading, restamp_is_down, now, .. } = *self.evidence;
        let since = self
            .record
            .sources
            .values()
            .filter_map(|it| it.history.latest()?.since)
            .max()
            .unwrap_or(now)
            .max(reading.written());
        let patience = after(since, Settling::patience_of_a_reader(self.policy.settle));
        if restamp_is_down {
            (State::Stale, format!("{change}, and restamp is not running; it catches up when it starts"))
        } else if now > patience {
            (State::Stale, format!("{change}, and restamp has not acted since {since}; {IS_IT_RUNNING}"))
        } else {
            (State::Settling, format!("{change}; {}", Settling::explain(self.policy.settle)))
        }
    }

    fn unconfirmed(&self) -> Option<String> {
        let (finding, _) = self.findings.iter().max()?;
        let sources = list(self.findings.iter().filter(|(it, _)| it == finding).map(|(_, source)| source));
        Some(match finding {
            Finding::Hidden => format!("you are not allowed to read {sources}, so a change to it cannot be ruled out"),
            Finding::Unexplained => format!(
                "restamp follows {sources}, but this command sees no annotation for that; run it with the same flags \
                 as `restamp run`, and with permission to `get` the Namespace"
            ),
            _ => format!(
                "{sources} has been written since restamp recorded it, and without read access to the Secret \
                 restamp-key this command cannot tell whether its data has changed; if it has, restamp acts on it \
                 shortly"
            ),
        })
    }

    /// For a record that has today's data, and shows no restart.
    fn by_pods(&self) -> (State, String) {
        let Self { evidence, record, old, .. } = *self;
        let (group, named, next) = (evidence.group, self.old_pods(), record.restarts.next());
        let only_in_doubt = old.iter().map(|it| it.worst.doubt()).reduce(|first, other| other.and(first)).flatten();
        let is_being_replaced =
            record.sources.values().all(|it| it.history.are_doubts_being_replaced()) && !group.is_rolled_out();
        let may_go_by_themselves = |it: &Judged| it.pod.is_terminating() || it.pod.stamp != group.holder.marks.stamp;
        let has_kept_the_stamp = |it: &Judged| it.worst == Judgement::Stale && !may_go_by_themselves(it);
        let has_rolled = record.restarts.last().is_some_and(|last| last.method == Some(Method::Rollout));
        let stuck = old.iter().find(|it| it.pod.is_stuck_terminating(evidence.now));
        match (only_in_doubt, stuck) {
            _ if group.id().kind.is_batch() => match record.doubt() {
                Some((doubt, sources)) => (State::MayBeStale, doubt.explain(sources)),
                None => (State::Current, String::new()),
            },
            _ if evidence.pods.is_none() => (
                State::Unknown,
                "its pods could not be listed; that needs `list` on pods and replicasets.apps".to_owned(),
            ),
            _ if old.is_empty() => (State::Current, String::new()),
            _ if old.iter().all(|it| it.has_only_missed_its_pins() && !may_go_by_themselves(it)) => (
                State::MayBeStale,
                format!(
                    "{named} did not get the pinned snapshot, and may have read an earlier value; use `kubectl delete \
                     pod`"
                ),
            ),
            (Some(doubt), _) if !is_being_replaced => (
                State::MayBeStale,
                format!("{named} may have missed a change: {}", doubt.explain(record.sources_with(doubt))),
            ),
            _ if old.iter().all(|it| it.worst == Judgement::Unknown(Unknown::FutureDated)) => {
                (State::MayBeStale, format!("{named} started in the future; check the cluster's clocks"))
            }
            _ if next == Some(Due::Check) => {
                let change = change::of_strays(old.iter().map(|it| it.pod), &self.cause());
                let advice = "restamp replaces such pods if it is running and can list pods; otherwise use \
                              `kubectl delete pod`";
                (self.awaiting_restamp(&change).0, format!("{change}; {advice}"))
            }
            // A rollout gives every new pod a new stamp. So if a stale pod has the template's, somebody has put an old stamp
            // back. A reader with the key has seen that from the record.
            _ if evidence.decision.is_none() && next.is_none() && has_rolled && old.iter().any(has_kept_the_stamp) => {
                (State::MayBeStale, format!("{named} may have missed a change: {}", Doubt::StampMoved.explain([])))
            }
            _ if group.progress() != Progress::Complete => {
                let state = State::of_progress(group.progress());
                (state, self.progress(state))
            }
            (_, Some(stuck)) => (State::Rolling, eviction::still_terminating(stuck.pod)),
            _ if next.is_some() || old.iter().all(may_go_by_themselves) => {
                (State::Rolling, format!("{named} from before the change will be gone shortly"))
            }
            _ => (State::Stale, format!("the restart has ended without replacing {named}; use `kubectl delete pod`")),
        }
    }

    /// The reason for a state that the record or the status shows.
    fn progress(&self, state: State) -> String {
        let Evidence { group, pods, now, .. } = *self.evidence;
        let is_undone = self.record.undone_failure().is_some() && state == State::Held;
        let is_told = match self.record.restarts.held() {
            Some(held) => is_undone && held.hold == HoldKind::RolledBack,
            None => is_undone || self.record.restarts.has_failing_pods(),
        };
        if let Some(failure) = failure(self.evidence).filter(|_| is_told) {
            return failure;
        }
        match self.record.restarts.held() {
            Some(held) if state != State::Rolling => return Notice::Held(held.clone()).to_string(),
            None if state == State::Held => {
                return "a change was undone or halted, and restamp is about to hold it".to_owned();
            }
            _ => {}
        }
        let (named, old_pods, last) = (self.old_pods(), self.old, progress::active(group, now));
        let failure = last.as_ref().and_then(|last| progress::failure(group, last));
        let outcome = if state == State::Stuck { Some(Outcome::Stuck) } else { failure };
        let unready: Vec<_> =
            pods.into_iter().flatten().filter(|pod| !pod.is_ready() && !pod.is_terminating()).collect();
        let waits = (!unready.is_empty())
            .then(|| format!("; it waits for {} to be ready", text::pods(unready.iter().map(|pod| &pod.name))));
        match (state, outcome.zip(last), self.record.restarts.eviction(), group.holder.status().spared) {
            (State::Failed | State::Stuck, Some((outcome, last)), ..) => {
                trouble::of(outcome, &last, group, pods.unwrap_or_default(), now)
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
                let wait = match pods.map(|pods| eviction::next(eviction, group, self.record, pods, now)) {
                    Some(Turn::Wait(wait)) => Some(wait.to_string()),
                    _ => None,
                };
                let wait = eviction.obstacle.clone().or(wait).map(|wait| format!("; {wait}")).unwrap_or_default();
                if old_pods.is_empty() && pods.is_some() {
                    format!("restamp has evicted the old pods{wait}")
                } else {
                    format!("restamp is evicting {named}{wait}")
                }
            }
            _ if old_pods.is_empty() && pods.is_some() => format!("no old pod is left{}", waits.unwrap_or_default()),
            _ if group.paused().is_some() => format!("it is paused, which leaves {named} on the old config; resume it"),
            _ => format!("its own controller is replacing {named}{}", waits.unwrap_or_default()),
        }
    }
}
