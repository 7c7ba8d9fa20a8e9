//! What is not there yet in one survey, and whether waiting can help it.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    cli::{
        naming::Name,
        survey::{Consumer, Followed, Instance, Subject, Survey},
    },
    model::{
        annotation::PINS,
        report::{Finding, State},
        source::SourceRef,
        text,
        time::whole_second,
    },
};

/// Just after a write, a status may still tell of the failure before it.
const LINGERING: Duration = Duration::from_secs(2);
/// restamp tries a refused write again at least this often.
const LONGEST_RETRY: Duration = Duration::from_secs(35);
pub const NOT_FOLLOWED: &str = "not followed";

/// A workload that is not there yet.
pub struct Laggard {
    pub name: Name,
    pub state: &'static str,
    pub reason: String,
    pub old_pods: Vec<String>,
    /// For a state that no waiting will end: how long it must last to be sure of that.
    pub hopeless_after: Option<Duration>,
}

/// The two are the flags of those names.
pub fn all(survey: &Survey, changed_since: Option<Timestamp>, baked: bool) -> Vec<Laggard> {
    let mut laggards = Vec::new();
    for (instance, changed) in survey.instances.iter().filter_map(|it| Some((it, it.last_change?))) {
        laggards.extend(changed_since.filter(|since| changed < whole_second(*since)).map(|since| {
            let reason = format!("it has not changed since {since}; check whether the tool that writes it has synced");
            Laggard::waiting(survey.name_in(&instance.namespace, &instance.name), "unchanged", reason, Vec::new())
        }));
    }
    for subject in survey.subjects.iter().filter(|subject| subject.is_selected && !subject.is_parked()) {
        // A doubt about a CronJob is whether it has missed a rerun, and its next run ends that.
        let is_done =
            |state| state == State::Current || (state == State::MayBeStale && subject.group.id().kind.is_batch());
        let name = survey.name_of(subject);
        let behind = subject.followed.as_ref().filter(|followed| !is_done(followed.standing.state));
        let behind = behind.map(|it| Laggard::of(name.clone(), it, it.standing.old_pod_names(), None, survey));
        laggards.extend(behind.or_else(|| Laggard::if_baking(name, subject).filter(|_| baked)));
    }
    for instance @ Instance { namespace, name: source, consumers, .. } in &survey.instances {
        let on_trial = consumers.iter().filter(|consumer| consumer.is_current());
        laggards.extend(on_trial.filter_map(|consumer| Laggard::if_on_trial(consumer, instance, baked, survey)));
        for consumer in consumers.iter().filter(|consumer| !consumer.is_current()) {
            let (name, old_pods) = (survey.name_in(namespace, &consumer.name), consumer.old_pods.clone());
            let behind = survey.follower(consumer).filter(|(_, it)| it.standing.state != State::Current);
            laggards.push(match (&consumer.old_snapshot, behind) {
                (Some(snapshot), _) => {
                    let reason = format!(
                        "its template gives new pods {snapshot}, an old snapshot of {source}; refer to {source} in \
                         the template instead, and remove {PINS}"
                    );
                    Laggard::waiting(name, NOT_FOLLOWED, reason, old_pods)
                }
                (None, Some((_, followed))) => Laggard::of(name, followed, old_pods, Some(source), survey),
                (None, None) if old_pods.is_empty() => {
                    let reason = format!("its stable revision may pin an older value of {source}; promote the Rollout");
                    Laggard::waiting(name, State::AwaitingPromotion.as_str(), reason, old_pods)
                }
                (None, None) => {
                    let reason = format!(
                        "{} started before the last write to {source}, or on an old snapshot, and restamp will not \
                         restart it for that; restart it by hand",
                        text::pods(&old_pods)
                    );
                    Laggard::waiting(name, NOT_FOLLOWED, reason, old_pods)
                }
            });
        }
    }
    laggards
}

impl Laggard {
    /// For what somebody else may yet mend.
    fn waiting(name: Name, state: &'static str, reason: String, old_pods: Vec<String>) -> Self {
        Self { name, state, reason, old_pods, hopeless_after: None }
    }

    /// For a consumer whose pods all have the latest value, and may yet fail on it.
    fn if_on_trial(consumer: &Consumer, instance: &Instance, baked: bool, survey: &Survey) -> Option<Self> {
        let (subject, followed) = survey.follower(consumer)?;
        let (last, name, source) = (subject.group.last_restart()?, survey.name_of(subject), &instance.name);
        if !last.answers_for(source) {
            None
        } else if last.has_failing_pods() {
            Some(Self::of(name, followed, Vec::new(), Some(source), survey))
        } else {
            Self::if_baking(name, subject).filter(|_| baked)
        }
    }

    /// Only restamp says when a bake has passed, since it looks at the pods then.
    fn if_baking(name: Name, Subject { group, followed, .. }: &Subject) -> Option<Self> {
        let last = group.last_restart().filter(|last| last.before.is_some() && followed.is_some())?;
        let until = last.bakes_until.map(|until| format!(" until {until}")).unwrap_or_default();
        Some(Self::waiting(name, "baking", format!("restamp is watching the new pods for crashes{until}"), Vec::new()))
    }

    /// `source` is the one that is waited for, if it is not the whole workload.
    fn of(
        name: Name,
        Followed { standing, reading, policy, .. }: &Followed,
        old_pods: Vec<String>,
        source: Option<&SourceRef>,
        survey: &Survey,
    ) -> Self {
        // A source or a release that may have brought a fix is worth waiting for, whatever went wrong before.
        let may_be_mended = standing.may_be_recovering || standing.has(Finding::Rewritten);
        let since_the_write = survey.now.duration_since(reading.written()).unsigned_abs();
        // What is kept out with no snapshot keeps every other change out with it.
        let is_in_the_way = |undone| source.is_none_or(|source| source == undone) || !policy.pins.has(undone);
        let is_undone = standing.undone.iter().any(is_in_the_way);
        let hopeless_after = match standing.state {
            // An approval that has just been written takes restamp a moment.
            State::Held | State::Failed if is_undone => Some(LINGERING),
            State::Failing => Some(LONGEST_RETRY.min(LINGERING + since_the_write)),
            State::Failed | State::Stuck | State::MayBeStale | State::Unknown if !may_be_mended => Some(LINGERING),
            _ => None,
        };
        Self { name, state: standing.state.as_str(), reason: standing.reason.clone(), old_pods, hopeless_after }
    }

    pub fn in_brief(&self) -> String {
        match self.old_pods.len() {
            0 => format!("{} ({})", self.name, self.state),
            pods => format!("{} ({}, {pods} to go)", self.name, self.state),
        }
    }
}
