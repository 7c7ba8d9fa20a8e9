//! What an admission knows, and the steps that any write goes through.

use std::sync::Arc;

use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::Value;

use crate::model::{
    annotation::{PINS, RECORD},
    decide::{
        decision::Decision,
        orphans::Orphan,
        reading::{Fetched, Reading},
        reason::StampReason,
        restore,
        reuse::{Cached, Reuse},
        undo::{self, Claim, Undo},
        write::{Write, Writer},
    },
    group::{Group, Member},
    json::Lenient,
    policy::{Defaults, Dialect, Occasion, Policy},
    record::{Doubt, Marks, NewerRecord, patch},
    source::{HashingKey, Pins, SourceRef},
    workload::{WorkloadId, kind::TARGETS, template},
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub patch: Vec<PatchOperation>,
    pub warnings: Vec<String>,
}

impl Reply {
    pub fn warning(warning: String) -> Self {
        Self { patch: Vec::new(), warnings: vec![warning] }
    }
}

/// What the caller has to see to before it replies, unless the write is a dry run.
#[derive(Clone, Debug)]
pub enum Aftermath {
    /// The workload's operator has taken the stamp off, and the reply puts it back.
    Reset(Arc<Member>),
    /// New pods will start, and the record may not say so. The controller then goes by their times, which are in
    /// whole seconds, so they should not start in the second of a change that came just before.
    UnrecordedRelease,
}

/// How far the write has got as an undo.
#[derive(Debug)]
pub(super) enum Undoing {
    No,
    Claimed(Claim),
    Found(Undo),
    /// With what applies if the sources speak against it.
    Honoured(Claim, Box<Course>),
    /// The writer has been told why.
    Refused,
}

/// What an admission is going to do.
#[derive(Debug)]
pub(super) struct Course {
    pub member: Arc<Member>,
    pub reason: Option<StampReason>,
    pub if_unchanged: Option<(Member, Option<StampReason>)>,
}

#[derive(Debug)]
pub struct Admission<'a> {
    pub(super) write: Write<'a>,
    /// The marks as the writer sent them.
    pub(super) sent: Marks,
    /// The object with the marks that it is to have.
    pub(super) member: Arc<Member>,
    pub(super) reason: Option<StampReason>,
    /// The member and the reason that apply if the new template turns out to be the old one. After
    /// admission the API server drops or resets the fields of features that are switched off.
    pub(super) if_unchanged: Option<(Member, Option<StampReason>)>,
    /// The stored template is to stay, but for its marks.
    pub(super) keeps_template: bool,
    pub(super) undoing: Undoing,
    /// Puts back the settings that an undo has replaced with old ones.
    pub(super) settings: Option<PatchOperation>,
    aftermath: Option<Aftermath>,
    /// What [`Self::stamp`] found.
    decided: Option<(Reading, Decision)>,
    /// It has found that the write is no undo after all.
    pub(super) is_reconsidered: bool,
    pub(super) warnings: Vec<String>,
}

impl<'a> Admission<'a> {
    /// `None` for a write that is never restamp's to touch.
    pub fn begin(write: Write<'a>, dialect: &Dialect) -> Option<Self> {
        let Write { kind, namespace, defaults, writer, object, old } = write;
        // That controller rewrites a Rollout in its own spelling. If the webhook patched those writes, the two would fight.
        if writer == Writer::RolloutsController {
            return None;
        }
        let member = |object| Some(Member::of(kind, namespace, object, dialect)?.within(defaults));
        let (mut new, stored) = (member(object)?, old.and_then(|old| Some((old, member(old)?))));
        let settings = stored.as_ref().and_then(|(_, old)| undo::keep_settings(write, old, &new));
        if let Some(operation) = &settings {
            let mut object = object.clone();
            json_patch::patch(&mut object, std::slice::from_ref(operation)).ok()?;
            new = Member::of(kind, namespace, &object, dialect)?.within(defaults);
        }
        let can_stamp = new.workload.usages().is_some() && !kind.is_batch();
        let (sent, mut if_unchanged, mut keeps_template) = (new.marks.clone(), None, false);
        let (mut claim, mut aftermath) = (None, None);
        let reason = match stored {
            None => restore::on_create(&mut new),
            Some((_, old)) if writer == Writer::Restamp => {
                let reason = restore::on_own_write(&old, &mut new);
                keeps_template = restore::must_keep_template(&old, &new);
                reason
            }
            Some((old_object, old)) if restore::is_verbatim(writer, &old, &new) => {
                restore::put_back(&old, &mut new);
                let is_release = can_stamp && old.marks.record.is_some() && !template::same(kind, old_object, object);
                aftermath = is_release.then_some(Aftermath::UnrecordedRelease);
                None
            }
            Some((old_object, old)) => {
                claim = Claim::of(write, &old, &sent).filter(|_| can_stamp && kind.can_pin());
                let is_same = template::same(kind, old_object, object);
                let is_reset = is_same && restore::resets_stamp(&old, &new) && old.marks.record.is_some();
                aftermath = is_reset.then(|| Aftermath::Reset(old.clone().into()));
                if can_stamp && !is_same && !template::surely_differ(kind, old_object, object) {
                    let mut unchanged = new.clone();
                    let reason = restore::on_update(&old, &mut unchanged, true, writer);
                    if_unchanged = Some((unchanged, reason));
                }
                let reason = restore::on_update(&old, &mut new, is_same, writer);
                let is_batch_edit = kind.is_batch() && (!is_same || write.edits_annotations());
                if is_batch_edit { restore::on_batch_edit(&old, &new) } else { reason }
            }
        };
        let can_record = new.workload.usages().is_some();
        let reason = reason.filter(|reason| if *reason == StampReason::Follows { can_record } else { can_stamp });
        let claim = claim.filter(|_| new.marks.record.is_some() || new.marks.pins.are_there());
        let warnings = new.problems().filter(|_| writer != Writer::Restamp).map(|problem| problem.message).collect();
        Some(Self {
            write,
            sent,
            member: new.into(),
            reason,
            if_unchanged,
            keeps_template,
            undoing: claim.map_or(Undoing::No, Undoing::Claimed),
            settings,
            aftermath,
            decided: None,
            is_reconsidered: false,
            warnings,
        })
    }

    pub fn id(&self) -> &WorkloadId {
        self.member.id()
    }

    pub fn may_stamp(&self) -> bool {
        self.reason.is_some()
    }

    pub fn drops_record(&self) -> bool {
        self.member.marks.record.is_none() && self.write.old.is_some_and(|old| old.annotation(RECORD).is_some())
    }

    /// For an opt-out that could not be confirmed. The controller sees to it.
    pub fn keep_record(&mut self) {
        if let Some(old) = self.write.old.filter(|_| self.drops_record()) {
            self.set_marks(Marks {
                restart_at: self.member.marks.restart_at.clone(),
                ..Marks::of(self.write.kind, old)
            });
            self.if_unchanged = None;
        }
    }

    pub fn aftermath(&self) -> Option<&Aftermath> {
        self.aftermath.as_ref()
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// The Rollouts that the object's marks list as its referrers.
    pub fn referrers(&self) -> Vec<WorkloadId> {
        Group::listed_referrers(&self.member)
    }

    /// The pins of a new object that is a copy of another.
    pub fn copied_pins(&self) -> Option<Pins> {
        let is_copy = self.write.old.is_none() && self.member.marks.pins.are_there() && !self.member.is_disabled();
        is_copy.then(|| self.sent.pins.read())
    }

    pub fn group(&self, referrers: Vec<Arc<Member>>) -> Group {
        Group::new(self.member.clone(), referrers)
    }

    /// Whether it is a new object that some Rollout may be waiting for, and that would have something to pin.
    pub fn may_be_awaited(&self) -> bool {
        let Write { kind, old, .. } = self.write;
        let reads_a_source = self.member.workload.usages().is_some_and(|usages| usages.sources().next().is_some());
        let is_unmarked = self.member.marks.stamp.is_none() && self.member.marks.record.is_none();
        old.is_none() && TARGETS.contains(&kind) && reads_a_source && is_unmarked && !self.member.declared.disabled
    }

    /// Has the template stamped for the first pods of the Rollouts in `group`.
    pub fn expect_pods_of(&mut self, group: &Group) {
        self.set_marks(Marks { rollouts: group.referrer_list(), ..self.member.marks.clone() });
        self.reason = Some(StampReason::NewPods);
    }

    /// The Rollout, if the write has it start pods from a target that it did not refer to.
    pub fn new_referrer(&self) -> Option<&Arc<Member>> {
        let is_new = self
            .write
            .old
            .is_none_or(|old| old.at("spec.workloadRef.name") != self.write.object.at("spec.workloadRef.name"));
        (is_new && self.member.workload.target().is_some() && !self.member.declared.disabled).then_some(&self.member)
    }

    /// As they are so far.
    pub fn marks(&self) -> &Marks {
        &self.member.marks
    }

    /// Has a copy stamped as any new object, if its pins cannot be read or the snapshots of the `lost` sources cannot be had.
    pub fn start_afresh(&mut self, lost: &[SourceRef]) {
        if self.write.old.is_none() && (!self.sent.pins.are_intact() || !lost.is_empty()) {
            self.warn(format!(
                "{PINS} names snapshots that are not in this namespace, so the latest config is pinned instead; leave \
                 it out of manifests"
            ));
            self.set_marks(Marks {
                rollouts: self.member.marks.rollouts.clone(),
                ..restore::unstamped(&self.member.marks)
            });
            self.reason = Some(StampReason::NewPods);
        }
    }

    /// The policy of the object's [`Self::group`]. `None` if it turns out to follow nothing.
    pub fn join(&mut self, group: &Group, defaults: &Defaults) -> Option<Policy> {
        let policy = group.policy(defaults);
        let was_presumed = self.member.marks.rollouts.is_some() || self.member.marks.pins.are_there();
        if policy.is_none() && self.reason == Some(StampReason::NewPods) && was_presumed {
            self.set_marks(restore::unstamped(&self.member.marks));
        }
        policy
    }

    /// Only a bump can reuse anything. An approval is for exactly one hash, so it has everything read live.
    pub fn reuse(
        &self,
        group: &Group,
        policy: &Policy,
        cached: Vec<Cached>,
        key: &HashingKey,
        now: Timestamp,
    ) -> Reuse {
        let fetched: Vec<_> = cached.iter().map(|it| it.fetched.clone()).collect();
        if let Some(StampReason::Requested(Some(requested))) = self.reason
            && !policy.approved.contains(&requested)
            && let Ok(decision) = Decision::new(group, policy, &Reading::new(group, policy, &fetched), key, None, now)
            && decision.held_as == requested
        {
            let fetched = cached.into_iter().filter(|it| it.is_good_for(&decision)).map(|it| it.fetched).collect();
            return Reuse { fetched, to_take: self.to_take(group, policy, decision, now) };
        }
        Reuse::default()
    }

    /// The pins that [`Self::stamp`] would write, and whose snapshots may have yet to be taken.
    pub fn snapshots_to_take(
        &self,
        group: &Group,
        policy: &Policy,
        fetched: &[Fetched],
        key: &HashingKey,
        now: Timestamp,
    ) -> Pins {
        let decide = || self.decide(group, policy, &Reading::new(group, policy, fetched), key, now).ok();
        let decision = self.reason_to_pin(policy).and_then(|_| decide());
        decision.map(|decision| self.to_take(group, policy, decision, now)).unwrap_or_default()
    }

    /// An undo brings its own pins.
    fn reason_to_pin(&self, policy: &Policy) -> Option<StampReason> {
        self.reason.filter(|_| policy.asks_for_pins() && !self.is_undo())
    }

    pub fn is_undo(&self) -> bool {
        matches!(self.reason, Some(StampReason::Undo(_)))
    }

    fn to_take(&self, group: &Group, policy: &Policy, decision: Decision, now: Timestamp) -> Pins {
        let stamps =
            self.reason_to_pin(policy).is_some_and(|reason| reason.marks(group, policy, &decision, now).is_some());
        if stamps { decision.pinning.to_take } else { Pins::default() }
    }

    /// Moves the stamp and the record if the reason and the sources call for it, and says whether it did.
    pub fn stamp(
        &mut self,
        group: &Group,
        policy: &Policy,
        fetched: &[Fetched],
        key: &HashingKey,
        now: Timestamp,
    ) -> bool {
        let reading = Reading::new(group, policy, fetched);
        let decided = self.decide(group, policy, &reading, key, now);
        let Ok(decision) = decided.inspect_err(|newer| self.warn(newer.to_string())) else { return false };
        if self.objects_to_undo(group, &reading, &decision) {
            return false;
        }
        let marks = self.reason.and_then(|reason| reason.marks(group, policy, &decision, now));
        let is_stamped = marks.is_some();
        if let Some(marks) = marks {
            self.warnings.extend(decision.missing.iter().map(|missing| format!("pods cannot start while {missing}")));
            self.warnings.extend(
                decision.pinning.spared.iter().map(|it| format!("{it}, so pods keep using the pinned snapshot")),
            );
            let unpinned = decision.pinning.unpinned(group, policy, &reading);
            let pins = marks.pins.read();
            self.warnings.extend(unpinned.iter().filter(|it| !pins.has(&it.source)).map(ToString::to_string));
            self.warnings.extend(self.about_rejected(&decision));
            if self.reason == Some(StampReason::Follows) {
                let written: Vec<_> = decision.written_before_first_record(group).map(|(source, _)| source).collect();
                self.warnings.extend((!written.is_empty()).then(|| Doubt::WrittenBeforeFollowed.explain(written)));
            }
            self.keeps_template &= self.is_undo();
            self.set_marks(marks);
        }
        self.decided = Some((reading, decision));
        is_stamped
    }

    fn decide(
        &self,
        group: &Group,
        policy: &Policy,
        reading: &Reading,
        key: &HashingKey,
        now: Timestamp,
    ) -> Result<Decision, NewerRecord> {
        let occasion = self.reason.map_or(Occasion::Visit, StampReason::occasion);
        let decision = Decision::new(group, &policy.on(occasion), reading, key, None, now)?;
        Ok(if self.write.writer == Writer::Terraform { decision.sparing_template() } else { decision })
    }

    /// A patch to dry-run, if the marks depend on whether the template really changes. The API server may still discard
    /// a change after admission, such as a field whose feature gate is off.
    pub fn template_to_confirm(&self) -> Option<PatchOperation> {
        let is_in_doubt = self.if_unchanged.as_ref().is_some_and(|(member, _)| member.marks != self.member.marks);
        is_in_doubt.then(|| patch::template(self.write.kind, self.write.object.at(self.write.kind.template)))
    }

    /// Takes what that patch would store, and says whether the template changes. If it does not, the write
    /// is as after [`Self::begin`] again, perhaps with another reason to stamp.
    pub fn confirm(&mut self, stored: &Value) -> bool {
        let is_unchanged = self.write.old.is_some_and(|old| template::same(self.write.kind, old, stored));
        if let Some((member, reason)) = self.if_unchanged.take().filter(|_| is_unchanged) {
            (self.member, self.reason, self.decided) = (member.into(), reason, None);
        }
        !is_unchanged
    }

    /// The template of a new object that has been stamped. Orphaned pods may be running it already.
    pub fn new_template(&self) -> Option<&'a Value> {
        (self.write.old.is_none() && self.decided.is_some()).then(|| self.write.object.at(self.write.kind.template))
    }

    pub fn adopt(&mut self, orphan: Orphan, key: &HashingKey, now: Timestamp) {
        if let Some((reading, decision)) = &self.decided {
            self.warnings.extend(orphan.adopt(&mut Arc::make_mut(&mut self.member).marks, reading, decision, key, now));
        }
    }

    pub(super) fn set_marks(&mut self, marks: Marks) {
        Arc::make_mut(&mut self.member).marks = marks;
    }
}
