//! What a write comes out of the webhook as.
//!
//! [`Admission::begin`] puts back the marks that the write lost, and reads nothing. Only if it
//! finds an [`Occasion`] does the caller read the sources, live, and pass them to
//! [`Admission::stamp`]. Whether or not that happens in time, [`Admission::finish`] has a reply.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use json_patch::PatchOperation;
use serde_json::Value;

use super::{
    annotation::{MANAGER, RECORD, STAMP},
    decision::{Basis, Decision, Verdict},
    digest::Digest,
    group::Group,
    hold::AWAITING_SYNC,
    json::Lenient,
    kind::Kind,
    marks::Marks,
    notice::list,
    pending::Pending,
    policy::{Dialect, Policy, Trigger},
    reading::Reading,
    template,
    workload::Workload,
};

/// A `restartAt` further from the present than this does not replace today's pods today.
const RESTART_AT_SKEW: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Restamp,
    GitOps,
    RolloutsController,
    Other,
}

impl Writer {
    pub fn of(field_manager: &str, gitops_managers: &[String]) -> Self {
        match field_manager {
            MANAGER => Self::Restamp,
            "rollouts-controller" => Self::RolloutsController,
            _ if gitops_managers.iter().any(|manager| manager == field_manager) => Self::GitOps,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    pub kind: &'static Kind,
    pub namespace: &'a str,
    pub writer: Writer,
    pub object: &'a Value,
    /// `None` on CREATE.
    pub old: Option<&'a Value>,
}

/// Why a write may move the stamp. Any other write moves nothing: otherwise an autoscaler, a label
/// edit or a dry run would get past every hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The object is new, or the rest of its template is changing: new pods start anyway.
    NewPods,
    /// restamp bumped the trigger field, having seen this hash.
    Requested(Option<Digest>),
    /// A GitOps tool syncs while this hash awaits that.
    Sync(Digest),
    /// Somebody else sets a Rollout's `spec.restartAt` to this time, as Reloader does.
    RestartAt(Timestamp),
}

impl Occasion {
    /// A value for the trigger field that no earlier bump has had.
    pub fn request(hash: Digest, now: Timestamp) -> String {
        format!("{hash} {now:.3}")
    }

    /// `marks` with the stamp and the record moved, if this occasion moves them.
    pub fn stamp(self, marks: &Marks, policy: &Policy, decision: &Decision, now: Timestamp) -> Option<Marks> {
        let is_approved = |hash| policy.approved.contains(&hash);
        let allowed = match self {
            // The controller has a Warning to give, and a held change to keep.
            _ if decision.basis == Basis::UnknownKey => false,
            Self::NewPods => return Some(decision.follow(marks, now)),
            Self::RestartAt(at) => {
                let is_now = at.duration_since(now).abs() <= RESTART_AT_SKEW;
                return (is_now && decision.verdict() == Verdict::Stale).then(|| decision.in_place(marks, now));
            }
            // An approval may be all that lifted a hold, and it is for that one hash.
            Self::Requested(seen) if policy.trigger == Trigger::Manual || seen.is_some_and(is_approved) => {
                is_approved(decision.hash)
            }
            Self::Requested(_) => true,
            // The window may have closed since, with no controller there to say so.
            Self::Sync(awaited) => {
                let is_open = policy.windows.iter().all(|window| window.opens(now) == now);
                policy.trigger == Trigger::Sync && decision.hash == awaited && is_open
            }
        };
        (allowed && decision.verdict() == Verdict::Stale).then(|| decision.roll(marks, now))
    }
}

/// The revision that a delete with `--cascade=orphan` has left running, for a new object to adopt.
#[derive(Clone, Debug)]
pub struct Orphan {
    pub stamp: Option<String>,
    pub created: Timestamp,
}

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
    workload: Arc<Workload>,
    occasion: Option<Occasion>,
    warnings: Vec<String>,
}

impl<'a> Admission<'a> {
    /// `None` for a write that is never restamp's to enqueue.
    pub fn begin(write: Write<'a>, dialect: &Dialect) -> Option<Self> {
        if write.writer == Writer::RolloutsController {
            return None;
        }
        let mut new = Workload::of(write.kind, write.namespace, write.object, dialect)?;
        let sent = new.marks.clone();
        let occasion =
            match write.old.and_then(|old| Some((old, Workload::of(write.kind, write.namespace, old, dialect)?))) {
                None => create(&mut new),
                Some((_, old)) if write.writer == Writer::Restamp => bump(&old.marks, &sent),
                Some((old_object, old)) => {
                    let same_template = template::same(write.kind, old_object, write.object);
                    update(&old, &mut new, same_template, write.writer)
                }
            };
        let warnings = if write.writer == Writer::Restamp {
            Vec::new()
        } else {
            new.problems().map(|problem| problem.message).collect()
        };
        Some(Self {
            write,
            sent,
            occasion: occasion.filter(|_| new.usages().is_some() && !write.kind.reruns()),
            workload: new.into(),
            warnings,
        })
    }

    pub fn occasion(&self) -> Option<Occasion> {
        self.occasion
    }

    /// The object as it stands, with its marks put back.
    pub fn workload(&self) -> &Arc<Workload> {
        &self.workload
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Moves the stamp and the record if the occasion calls for it, and says whether it did.
    pub fn stamp(&mut self, policy: &Policy, decision: &Decision, now: Timestamp) -> bool {
        let Some(marks) = self.occasion.and_then(|o| o.stamp(&self.workload.marks, policy, decision, now)) else {
            return false;
        };
        self.warnings.extend(decision.missing.iter().map(|missing| format!("pods cannot start while {missing}")));
        Arc::make_mut(&mut self.workload).marks = marks;
        true
    }

    /// Of a new object: its template, which pods may be running already.
    pub fn new_template(&self) -> Option<&'a Value> {
        self.write.old.is_none().then(|| self.write.object.at(self.write.kind.template))
    }

    /// After [`Self::stamp`]: spells the hash as the stamp that orphaned pods have, so that they stay.
    /// That is right unless a source has changed since their revision was made.
    pub fn take_over(&mut self, orphan: Orphan, reading: &Reading, decision: &Decision) {
        let marks = &self.workload.marks;
        if orphan.stamp == marks.stamp {
            return;
        }
        // Pods with no stamp give no sign that they have ever had what is absent.
        let gone = reading.optional_and_absent().filter(|_| orphan.stamp.is_some());
        let changed = list(reading.written_after(orphan.created).chain(gone));
        let why = if !decision.missing.is_empty() {
            "for now; they are replaced once new pods can start"
        } else if changed.is_empty() {
            "since no source is newer than their revision"
        } else {
            return self.warn(format!("the orphaned pods will be replaced, since {changed} may have changed"));
        };
        let marks = decision.taken_over(marks, orphan.stamp);
        Arc::make_mut(&mut self.workload).marks = marks;
        self.warn(format!("kept the stamp of the orphaned pods {why}"));
    }

    /// With its referrers read, `group` turns out to follow nothing.
    pub fn unfollowed(&mut self, group: &Group) {
        if self.occasion == Some(Occasion::NewPods) && group.holder.marks.rollouts.is_some() {
            Arc::make_mut(&mut self.workload).marks = Marks { stamp: None, ..self.workload.marks.opted_out() };
        }
    }

    pub fn finish(mut self) -> Reply {
        let Write { kind, object, .. } = self.write;
        let mut marks = self.workload.marks.clone();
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
        let old = self.write.old.map(|old| Marks::of(kind, old)).unwrap_or_default();
        let overruled = |mark: fn(&Marks) -> &Option<String>| {
            mark(&self.sent).is_some() && mark(&self.sent) != mark(&old) && mark(&self.sent) != mark(&marks)
        };
        if self.write.old.is_some() && overruled(|marks| &marks.stamp) {
            self.warnings.push(format!("{STAMP} is restamp's to set; to go back to old config, revert the source"));
        } else if self.write.old.is_some() && overruled(|marks| &marks.record) {
            self.warnings.push(format!("{RECORD} is restamp's to set; leave it out of manifests"));
        }
        Reply { patch: self.sent.patch(&marks, kind, self.workload.layout), warnings: self.warnings }
    }
}

fn create(new: &mut Workload) -> Option<Occasion> {
    if new.usages().is_none() {
        new.marks = Marks::referring(new, new.opts_in());
    }
    // Marks that come with a new object, as from a backup, are for the controller to judge.
    let unmarked = new.marks.stamp.is_none() && new.marks.record.is_none();
    (unmarked && may_follow(new)).then_some(Occasion::NewPods)
}

fn bump(old: &Marks, sent: &Marks) -> Option<Occasion> {
    let request = sent.requested.as_ref().filter(|_| sent.requested != old.requested)?;
    Some(Occasion::Requested(request.split(' ').next().and_then(|hash| hash.parse().ok())))
}

fn update(old: &Workload, new: &mut Workload, same_template: bool, writer: Writer) -> Option<Occasion> {
    // The pods are still those of the old object, and a replace comes with no status.
    (new.status, new.generation) = (old.status.clone(), old.generation);
    let sent = std::mem::replace(&mut new.marks, old.marks.clone());
    // Others write these two as well, so they are put back only when they are gone.
    new.marks.requested = sent.requested.or(new.marks.requested.take());
    let followed = may_follow(new) || old.marks.workload_ref.is_some();
    new.marks.restart_at = sent.restart_at.or(new.marks.restart_at.take().filter(|_| followed));

    // Whatever else moves here does so because of this write. Marks that were wrong before it are
    // the controller's to mend, so that a write that changes nothing comes out unchanged.
    let opts_out = (may_follow(old) && !may_follow(new)) || (new.declared.disabled && !old.declared.disabled);
    if opts_out {
        new.marks = new.marks.opted_out();
    }
    if new.usages().is_none() {
        if new.template != old.template || (new.opts_in() && !old.opts_in()) {
            new.marks = Marks::referring(new, new.opts_in());
        }
        return None;
    }
    if !same_template || old.usages().is_none() {
        new.marks.workload_ref = None;
        if may_follow(new) {
            return Some(Occasion::NewPods);
        }
        new.marks = Marks { stamp: None, ..new.marks.opted_out() };
    }
    let time = |marks: &Marks| marks.restart_at.as_ref()?.parse().ok();
    if let Some(at) = time(&new.marks).filter(|at| Some(*at) != time(&old.marks) && may_follow(new)) {
        return Some(Occasion::RestartAt(at));
    }
    let pending = Pending::parse(new.marks.pending.as_deref()).filter(|pending| pending.hold == AWAITING_SYNC);
    pending.filter(|_| writer == Writer::GitOps).map(|pending| Occasion::Sync(pending.hash))
}

/// Whether anything may be followed for it, as far as the object alone tells.
fn may_follow(workload: &Workload) -> bool {
    !workload.declared.disabled && (workload.opts_in() || workload.marks.rollouts.is_some())
}
