//! One write on its way through the webhook.
//!
//! [`Admission::begin`] puts back the marks that the write lost, and reads nothing. If there is a
//! [`StampReason`], the caller reads what each further step takes: [`Admission::join`] the referrers,
//! [`Admission::stamp`] the sources, and [`Admission::adopt`] the orphaned revision. However far it
//! gets in the time that it has, [`Admission::finish`] has a reply.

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
    workload::{WorkloadId, kind::ROLLOUT, template},
};

/// Bounds the reads that one annotation can ask for.
const MAX_REFERRERS: usize = 64;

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
        let sent = new.marks.clone();
        let reason = match old.and_then(|old| Some((old, Member::of(kind, namespace, old, dialect)?))) {
            None => restore::on_create(&mut new),
            Some((_, old)) if writer == Writer::Restamp => StampReason::of_bump(&old.marks, &sent),
            Some((old_object, old)) => {
                restore::on_update(&old, &mut new, template::same(kind, old_object, object), writer)
            }
        };
        let reason = reason.filter(|_| new.workload.usages().is_some() && !kind.is_batch());
        let warnings = new.problems().filter(|_| writer != Writer::Restamp).map(|problem| problem.message).collect();
        Some(Self { write, sent, member: new.into(), reason, decided: None, warnings })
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
        self.member.marks.referrers().map(|name| self.id().sibling(&ROLLOUT, name)).take(MAX_REFERRERS).collect()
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
    pub fn reusable(&self, group: &Group, policy: &Policy, mut cached: Vec<Fetched>, key: &HashingKey) -> Vec<Fetched> {
        if let Some(StampReason::Requested(Some(requested))) = self.reason
            && !policy.approved.contains(&requested)
            && let Ok(decision) = Decision::new(&group.holder, policy, &Reading::new(group, policy, &cached), key)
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
        let decision = Decision::new(&group.holder, policy, &reading, key);
        let Ok(decision) = decision.inspect_err(|newer| self.warn(newer.to_string())) else { return false };
        let marks = self.reason.and_then(|reason| reason.marks(group, policy, &decision, now));
        let is_stamped = marks.is_some();
        if let Some(marks) = marks {
            self.warnings.extend(decision.missing.iter().map(|missing| format!("pods cannot start while {missing}")));
            self.set_marks(marks);
        }
        self.decided = Some((reading, decision));
        is_stamped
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
        let Write { kind, object, .. } = self.write;
        let mut marks = self.member.marks.clone();
        if marks == self.sent {
            return Reply { patch: Vec::new(), warnings: self.warnings };
        }
        // Marks that overflow the annotations would have the whole write refused.
        let (record_fits, stamp_fits) = (marks.fit_on(object), marks.stamp_fits_on(object.at(kind.template)));
        if !(record_fits && stamp_fits) {
            self.warnings.push("the annotations are too near their 256 KiB limit to take restamp's".to_owned());
            marks =
                Marks { stamp: marks.stamp.filter(|_| stamp_fits), restart_at: marks.restart_at, ..Marks::default() };
        }
        if let Some(old) = self.write.old.map(|old| Marks::of(kind, old)) {
            let is_overruled = |mark: fn(&Marks) -> Option<String>| {
                mark(&self.sent)
                    .is_some_and(|sent| [&old, &marks].iter().all(|other| mark(other).as_ref() != Some(&sent)))
            };
            if is_overruled(|marks| marks.stamp.clone()) {
                self.warnings.push(format!("{STAMP} is restamp's to set; to go back to old config, revert the source"));
            } else if is_overruled(Marks::record_without_hold) {
                self.warnings.push(format!("{RECORD} is restamp's to set; leave it out of manifests"));
            }
        }
        Reply { patch: patch::between(&self.sent, &marks, kind, self.member.layout), warnings: self.warnings }
    }
}
