//! A restart that has begun, and the storm brake that goes by it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    eviction::Eviction,
    trial::{Before, Trouble},
};
use crate::model::{
    field,
    policy::Method,
    source::{Checksum, ConfigHash, SourceKind, SourceRef},
    time::{after, is_future, whole_second},
};

/// Three restarts within this time engage the brake, and as much quiet releases it.
const STORM: SignedDuration = SignedDuration::from_mins(10);
const FIRST_GAP: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_GAP: SignedDuration = SignedDuration::from_mins(15);

/// What is due although the sources match the record. Each includes those above it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Due {
    /// A look at the pods: some may have the template's stamp, and other data.
    Check,
    /// The same, once a release has finished. It has moved no stamp, so until then any pod may be one that it replaces.
    CheckAfterRelease,
    /// A restart of every pod, as when the key was lost during a hold.
    Restart,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// The workload's own controller has yet to finish.
    #[default]
    Rolling,
    Evicting(Eviction),
    /// A rollout that the status shows from now on is somebody else's.
    Ended,
}

/// What has become of a restart that has not completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Failed,
    Aborted,
    /// It has got no further for its whole deadline, and its kind has no way to fail.
    Stuck,
    /// The next one began first.
    Superseded,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Why rejected content goes out after all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Readmission {
    Approved,
    /// An image was undone with it, so the blame was unclear, and this is another.
    NewImage,
    /// It has failed on another image, and may have been written for this one.
    SecondTry,
    /// The template requires a key that the good snapshot lacks.
    RequiredKey,
    /// New pods start, and nothing keeps it from them.
    NoSnapshot,
    /// The same for content that is halted, and was never out here.
    PastAHalt,
}

impl Readmission {
    /// For the writer, and for the Event.
    pub fn explain(self, source: &SourceRef) -> String {
        let why = match self {
            Self::Approved => "it has been approved",
            Self::NewImage => "it was undone together with an image, and the image has changed again",
            Self::SecondTry => "the image has changed, and the config may need the new image",
            Self::RequiredKey => "the pods require a key that the last good version lacks",
            Self::NoSnapshot => "there is no snapshot of the earlier version to give new pods",
            Self::PastAHalt => {
                return format!(
                    "the change to {source} is halted, but these new pods get it anyway, because no earlier snapshot \
                     works for them; revert or fix it"
                );
            }
        };
        format!("the change to {source} that was undone is being rolled out again, because {why}")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restart {
    pub at: Timestamp,
    pub cause: Vec<SourceRef>,
    /// The time of the restart before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Timestamp>,
    /// How many restarts in a row have engaged the storm brake.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub brake: u32,
    /// `None` if the release that began it did not say, as is `hash`.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub method: Option<Method>,
    /// The config that it delivers.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub hash: Option<ConfigHash>,
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "field::is_default")]
    pub step: Step,
    /// `None` while all goes well, and once it has completed.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Outcome>,
    /// What had become of the restart before it. `None` if that had completed.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub supersedes: Option<Outcome>,
    /// The causes of the unfinished restarts that it took over from.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub carries: BTreeSet<SourceRef>,
    /// The changed sources that the old pods read from snapshots, and so have not seen change.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub pinned: BTreeSet<SourceRef>,
    /// The hash that was approved for it, if that is not `hash`.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub approval: Option<ConfigHash>,
    /// It goes back to an earlier revision.
    #[serde(default, skip_serializing_if = "field::is_default")]
    pub undo: bool,
    /// The sources whose rejected content it delivers.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "BTreeMap::is_empty")]
    pub readmits: BTreeMap<SourceRef, Readmission>,
    /// The time of the abort that its new template has ended.
    #[serde(default, rename = "endsAbort", skip_serializing_if = "Option::is_none")]
    pub ends_abort: Option<Timestamp>,
    /// Of an automatic undo: the failure that it takes back, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
    /// `None` once it has passed its bake, or if an earlier release began it.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub before: Option<Before>,
    /// `None` until every pod has been replaced and ready, and once it has passed.
    #[serde(default, rename = "bakesUntil", skip_serializing_if = "Option::is_none")]
    pub bakes_until: Option<Timestamp>,
    /// The start of the hash of the config that ran well before it. `None` if none did, or if it goes back to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<u32>,
    /// What lies behind a bad `outcome`.
    #[serde(default, deserialize_with = "field::if_known", skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Trouble>,
}

/// A restart that begins, and how the workload stands at that moment.
#[derive(Clone, Debug)]
pub struct Start {
    pub method: Method,
    pub hash: ConfigHash,
    /// That of the config which the pods have had so far.
    pub earlier_hash: ConfigHash,
    pub cause: Vec<SourceRef>,
    pub pinned: BTreeSet<SourceRef>,
    pub approval: Option<ConfigHash>,
    pub undo: bool,
    pub undoes: Option<String>,
    /// How the workload stands now.
    pub before: Before,
    pub readmits: BTreeMap<SourceRef, Readmission>,
    /// The sources of an aborted canary that it leaves out.
    pub leaves_out: BTreeSet<SourceRef>,
    /// What has become of the last restart, if that is still under way.
    pub cuts_short: Option<Outcome>,
    pub has_old_pods: bool,
    pub is_aborted: bool,
    pub aborted_at: Option<Timestamp>,
}

impl Start {
    /// What the restart is judged against. Amid an `earlier` trial, the status shows that one's doing.
    fn before(&self, earlier: Option<&Restart>, now: Timestamp) -> Before {
        let present = self.before.clone();
        let Some((earlier, first)) = earlier.and_then(|it| Some((it, it.before.as_ref()?))) else { return present };
        let trouble = earlier.trouble.as_ref().filter(|trouble| trouble.is_with_the_pods());
        let is_baking = !earlier.undo && earlier.bakes_until.is_none_or(|until| now < until);
        let has_mended_it = first.failing && !present.failing && self.cuts_short.is_none() && trouble.is_none();
        if has_mended_it || !(self.cuts_short.is_some() || trouble.is_some() || is_baking) {
            return present;
        }
        let has_own_target = self.undo || self.readmits.values().any(|why| *why == Readmission::SecondTry);
        // Going back would not mend what such a source has broken.
        let stays = |source: &SourceRef| source.kind != SourceKind::ConfigMap || !earlier.pinned.contains(source);
        let has_another_cause = earlier.sources().any(|source| stays(source) && !self.cause.contains(source));
        Before {
            at: first.at.or(Some(earlier.at)),
            failing: first.failing || trouble.is_some_and(|trouble| trouble.excuse.is_some() || has_another_cause),
            unavailable: first.unavailable,
            ..if has_own_target { present } else { first.clone() }
        }
    }

    /// Config that is replaced during its own trial has not run well.
    fn replaces(&self, earlier: Option<&Restart>, before: &Before) -> Option<u32> {
        let last_good = earlier.and_then(|earlier| earlier.replaces);
        let is_return = self.undo || last_good == Some(self.hash.short());
        let replaced = if before.at.is_some() { last_good } else { Some(self.earlier_hash.short()) };
        replaced.filter(|replaced| !is_return && *replaced != self.hash.short())
    }
}

impl Restart {
    pub(super) fn begin(earlier: Option<&Self>, start: Start, now: Timestamp) -> Self {
        let before = (start.method != Method::Rerun).then(|| start.before(earlier, now));
        let replaces =
            before.as_ref().filter(|before| !before.failing).and_then(|before| start.replaces(earlier, before));
        let Start { method, hash, cause, pinned, approval, undo, undoes, readmits, .. } = start;
        let Start { leaves_out, cuts_short, has_old_pods, is_aborted, aborted_at, .. } = start;
        let ends_abort = aborted_at.filter(|_| method == Method::Rollout);
        let (at, method, hash) = (whole_second(now), Some(method), Some(hash));
        let mut restart = Self {
            at,
            cause,
            method,
            hash,
            pinned,
            approval,
            undo,
            readmits,
            ends_abort,
            undoes,
            before,
            replaces,
            ..Self::default()
        };
        let Some(earlier) = earlier else { return restart };

        restart.supersedes = cuts_short.or(earlier.outcome.filter(|_| earlier.step == Step::Ended));
        if cuts_short.is_some() {
            restart.take_over(earlier);
            restart.carries = &restart.carries - &leaves_out;
            restart.pinned = &restart.pinned - &leaves_out;
        }
        // Pods that are replaced in place stay in their revision, so a canary of pinned config is still unfinished.
        if earlier.is_in_place() && restart.is_in_place() && has_old_pods {
            restart.pinned.extend(earlier.pinned.iter().cloned());
        }
        // A restart that is dated in the future says nothing about how often they come.
        if !is_future(earlier.at, now) {
            restart.previous = Some(earlier.at);
            // Otherwise each bad try would count twice against the fix.
            let is_no_try = (undo && is_aborted) || restart.undoes.is_some();
            restart.brake = if is_no_try { earlier.brake } else { earlier.brake_of_one_at(at) };
        }
        restart
    }

    fn take_over(&mut self, unfinished: &Self) {
        self.pinned.extend(unfinished.pinned.iter().cloned());
        self.pinned.retain(|source| !unfinished.unpinned().any(|it| it == source));
        self.carries = unfinished.sources().filter(|source| !self.cause.contains(source)).cloned().collect();
        // Each pod is replaced within its revision, and so keeps its snapshots.
        if self.is_in_place() {
            self.carries = &self.carries - &self.pinned;
        }
    }

    fn brake_of_one_at(&self, at: Timestamp) -> u32 {
        match self.braked_until() {
            Some(released) if at <= after(released, STORM) => self.brake.saturating_add(1),
            Some(_) => 0,
            None => self.previous.is_some_and(|third| at <= after(third, STORM)).into(),
        }
    }

    pub fn braked_until(&self) -> Option<Timestamp> {
        let doublings = self.brake.checked_sub(1)?;
        Some(after(self.at, FIRST_GAP.saturating_mul(2_i32.saturating_pow(doublings)).min(LONGEST_GAP)))
    }

    /// Whether its health has yet to be settled.
    pub fn is_on_trial(&self) -> bool {
        self.step != Step::Ended || self.before.is_some() || self.trouble.is_some()
    }

    /// Whether its new pods crash, or never get ready. No status shows that for certain.
    pub fn has_failing_pods(&self) -> bool {
        self.outcome == Some(Outcome::Failed) && self.trouble.as_ref().is_some_and(Trouble::is_with_the_pods)
    }

    /// Pods that have once failed for some other reason than their config may well do so again.
    pub(super) fn without_trouble(self) -> Self {
        let is_excused = self.has_failing_pods() && self.trouble.as_ref().is_some_and(|it| it.excuse.is_some());
        let before = self.before.map(|before| Before { failing: before.failing || is_excused, ..before });
        Self { outcome: None, trouble: None, before, ..self }
    }

    pub fn awaits_its_bake(&self) -> bool {
        self.before.is_some() && self.bakes_until.is_none() && !self.has_failing_pods()
    }

    pub fn is_in_place(&self) -> bool {
        self.method.is_some_and(Method::is_in_place)
    }

    /// After an abort, the stable revision has all the pods already.
    pub fn replaces_no_pod(&self) -> bool {
        self.undo && self.supersedes == Some(Outcome::Aborted)
    }

    /// Whether it delivers what was held as `hash`, as far as the record says.
    pub fn is_for(&self, hash: ConfigHash) -> bool {
        self.hash.is_none_or(|own| own == hash) || self.approval == Some(hash)
    }

    /// Every source that its old pods may have an older value of.
    pub fn sources(&self) -> impl Iterator<Item = &SourceRef> {
        self.cause.iter().chain(&self.carries)
    }

    pub fn delivers(&self, source: &SourceRef) -> bool {
        self.sources().any(|it| it == source)
    }

    /// Whether its health speaks for a change to `source`. One that takes over during a trial answers for the earlier
    /// change too.
    pub fn answers_for(&self, source: &SourceRef) -> bool {
        self.delivers(source) || self.before.as_ref().is_some_and(|before| before.at.is_some())
    }

    /// Those of its sources that any pod would read as they are today, whatever its revision.
    pub fn unpinned(&self) -> impl Iterator<Item = &SourceRef> {
        self.sources().filter(|source| !self.pinned.contains(source))
    }

    /// Tells it from any other restart, whatever step it is at.
    pub fn id(&self) -> Checksum {
        Checksum::of(&format!("{:?}", (self.at, &self.cause, self.previous, self.brake)))
    }
}
