//! One write on its way through the webhook.
//!
//! [`Admission::begin`] puts back the marks that the write lost, and reads nothing. If there is a
//! [`StampReason`], the caller reads what each further step takes: [`Admission::join`] the referrers,
//! [`Admission::stamp`] the sources, and [`Admission::adopt`] the orphaned revision. Where it matters whether
//! the template really changes, [`Admission::confirm`] takes a dry run. However far the caller gets in the
//! time that it has, [`Admission::finish`] has a reply.

use std::sync::Arc;

use jiff::Timestamp;
use json_patch::PatchOperation;
use serde_json::Value;

use super::{
    decision::Decision,
    orphans::Orphan,
    reading::{Fetched, Reading},
    reason::StampReason,
    restore,
    write::{Write, Writer},
};
use crate::model::{
    annotation::{RECORD, STAMP},
    group::{Group, Member},
    json::Lenient,
    policy::{Defaults, Dialect, Policy},
    record::{Marks, patch},
    source::HashingKey,
    workload::{WorkloadId, template},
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

#[derive(Debug)]
pub struct Admission<'a> {
    write: Write<'a>,
    /// The marks as the writer sent them.
    sent: Marks,
    /// The object with the marks that it is to have.
    member: Arc<Member>,
    reason: Option<StampReason>,
    /// The member and the reason that apply if the new template turns out to be the old one. After
    /// admission the API server drops or resets the fields of features that are switched off.
    if_unchanged: Option<(Member, Option<StampReason>)>,
    /// The write is restamp's own, and is not to replace any pod unless it is stamped here.
    keeps_template: bool,
    /// What [`Self::stamp`] found.
    decided: Option<(Reading, Decision)>,
    warnings: Vec<String>,
}

impl<'a> Admission<'a> {
    /// `None` for a write that is never restamp's to touch.
    pub fn begin(write: Write<'a>, dialect: &Dialect) -> Option<Self> {
        let Write { kind, namespace, writer, object, old } = write;
        if writer == Writer::RolloutsController {
            return None;
        }
        let mut new = Member::of(kind, namespace, object, dialect)?;
        let can_stamp = new.workload.usages().is_some() && !kind.is_batch();
        let (sent, mut if_unchanged, mut keeps_template) = (new.marks.clone(), None, false);
        let reason = match old.and_then(|old| Some((old, Member::of(kind, namespace, old, dialect)?))) {
            None if kind.is_batch() => None,
            None => restore::on_create(&mut new),
            Some((_, old)) if writer == Writer::Restamp => {
                let reason = restore::on_own_write(&old, &mut new);
                keeps_template = restore::must_keep_template(&old, &new);
                reason
            }
            Some((old_object, old)) => {
                let is_same = template::same(kind, old_object, object);
                if can_stamp && !is_same && !template::surely_differ(kind, old_object, object) {
                    let mut unchanged = new.clone();
                    let reason = restore::on_update(&old, &mut unchanged, true, writer);
                    if_unchanged = Some((unchanged, reason));
                }
                restore::on_update(&old, &mut new, is_same, writer)
            }
        };
        let (reason, decided) = (reason.filter(|_| can_stamp), None);
        let warnings = new.problems().filter(|_| writer != Writer::Restamp).map(|problem| problem.message).collect();
        Some(Self { write, sent, member: new.into(), reason, if_unchanged, keeps_template, decided, warnings })
    }

    pub fn id(&self) -> &WorkloadId {
        self.member.id()
    }

    pub fn may_stamp(&self) -> bool {
        self.reason.is_some()
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// The Rollouts that the object's marks list as its referrers.
    pub fn referrers(&self) -> Vec<WorkloadId> {
        Group::listed_referrers(&self.member)
    }

    /// The object's group and its policy. `None` if it turns out to follow nothing.
    pub fn join(&mut self, referrers: Vec<Arc<Member>>, defaults: &Defaults) -> Option<(Group, Policy)> {
        let group = Group::new(self.member.clone(), referrers);
        let policy = group.policy(defaults);
        if policy.is_none() && self.reason == Some(StampReason::NewPods) && self.member.marks.rollouts.is_some() {
            self.set_marks(restore::unstamped(&self.member.marks));
        }
        Some((group, policy?))
    }

    /// Those of the `cached` sources that need no live read. For a bump they are the unchanged ones:
    /// if one of them has changed after all, that change gets a restart of its own. An approval is for
    /// exactly one hash, so it has everything read live.
    pub fn reusable(
        &self,
        group: &Group,
        policy: &Policy,
        mut cached: Vec<Fetched>,
        key: &HashingKey,
        now: Timestamp,
    ) -> Vec<Fetched> {
        if let Some(StampReason::Requested(Some(requested))) = self.reason
            && !policy.approved.contains(&requested)
            && let Ok(decision) = Decision::new(group, policy, &Reading::new(group, policy, &cached), key, None, now)
            && decision.hash == requested
        {
            cached.retain(|(source, _)| !decision.changed.contains(source));
            return cached;
        }
        Vec::new()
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
        let decision = Decision::new(group, policy, &reading, key, None, now);
        let Ok(decision) = decision.inspect_err(|newer| self.warn(newer.to_string())) else { return false };
        let marks = self.reason.and_then(|reason| reason.marks(group, policy, &decision, now));
        let is_stamped = marks.is_some();
        if let Some(marks) = marks {
            self.warnings.extend(decision.missing.iter().map(|missing| format!("pods cannot start while {missing}")));
            self.keeps_template = false;
            self.set_marks(marks);
        }
        self.decided = Some((reading, decision));
        is_stamped
    }

    /// A patch to dry-run, if the marks depend on whether the template really changes.
    pub fn template_to_confirm(&self) -> Option<PatchOperation> {
        let is_in_doubt = self.if_unchanged.as_ref().is_some_and(|(member, _)| member.marks != self.member.marks);
        is_in_doubt.then(|| patch::template(self.write.kind, self.write.object))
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

    pub fn adopt(&mut self, orphan: Orphan, key: &HashingKey) {
        if let Some((reading, decision)) = &self.decided {
            self.warnings.extend(orphan.adopt(&mut Arc::make_mut(&mut self.member).marks, reading, decision, key));
        }
    }

    fn set_marks(&mut self, marks: Marks) {
        Arc::make_mut(&mut self.member).marks = marks;
    }

    pub fn finish(mut self) -> Reply {
        let Write { kind, object, old, .. } = self.write;
        // A change that nothing has confirmed moves no mark.
        let mut marks = self.if_unchanged.as_ref().map_or(&*self.member, |(unchanged, _)| unchanged).marks.clone();
        let altered = old.filter(|old| self.keeps_template && old.at(kind.template) != object.at(kind.template));
        let mut patch = Vec::from_iter(altered.map(|old| patch::template(kind, old)));
        if altered.is_some() {
            marks.stamp.clone_from(&self.sent.stamp);
        }
        if marks == self.sent {
            return Reply { patch, warnings: self.warnings };
        }
        // Marks that overflow the annotations would have the whole write refused.
        let (record_fits, stamp_fits) = (marks.fit_on(object), marks.stamp_fits_on(object.at(kind.template)));
        if !(record_fits && stamp_fits) {
            self.warnings.push("the annotations are too near their 256 KiB limit to take restamp's".to_owned());
            marks =
                Marks { stamp: marks.stamp.filter(|_| stamp_fits), restart_at: marks.restart_at, ..Marks::default() };
        }
        self.warnings.extend(self.overruled(&marks));
        patch.extend(patch::between(&self.sent, &marks, kind, self.member.layout));
        Reply { patch, warnings: self.warnings }
    }

    /// A warning for a writer who sent a stamp or a record that is not the one to be stored.
    fn overruled(&self, marks: &Marks) -> Option<String> {
        let Write { kind, old, .. } = self.write;
        let old = Marks::of(kind, old?);
        let is_overruled = |mark: fn(&Marks) -> Option<String>, parent: &str, key: &str| {
            let path: Vec<_> = parent.split_terminator('.').chain(["metadata", "annotations", key]).collect();
            let is_other = |sent| [&old, marks].iter().all(|other| mark(other).as_ref() != Some(&sent));
            mark(&self.sent).is_some_and(is_other) && self.write.may_have_set(&path)
        };
        if is_overruled(|marks| marks.stamp.clone(), kind.template, STAMP) {
            Some(format!("{STAMP} is restamp's to set; to go back to old config, revert the source"))
        } else {
            is_overruled(Marks::record_at_rest, "", RECORD)
                .then(|| format!("{RECORD} is restamp's to set; leave it out of manifests"))
        }
    }
}
