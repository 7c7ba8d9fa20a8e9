//! What owners do. No write of theirs may be refused, whatever fault is in force.

use jiff::{Timestamp, ToSpan as _};
use serde_json::{Value, json};

use self::Operation::{
    Abort, Approve, DeletePod, DeleteSecret, EditAndStartPod, EditPinned, EditSecret, EditShared, Freeze, Label,
    LabelSource, Pause, Promote, Reapply, Release, Replace, Retry, RevertPinned, RevertSecret, RevertShared, Scale,
    Undo, Unhold, Window,
};
use super::{
    Soak,
    cast::{self, Kind, Member, Mode},
    excuse::Excuse,
    faults::Strike,
    objects::{
        awaits_promotion, is_aborted, mark, name, pending_hash, pins, stamp_and_pins, template, template_of_revision,
        value_of,
    },
    tally::Heading,
};
use crate::harness::{
    api::Reply,
    manifest::{Manifest, source},
    text,
};

/// The label by which each of an owner's writes to a workload says what it is, so that the journal tells it from
/// restamp's.
pub const WRITE: &str = "write";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// It also creates one that is absent.
    EditSecret,
    EditPinned,
    EditShared,
    /// Edits the Secret and deletes a pod, so that one starts on the edit before any restart.
    EditAndStartPod,
    /// Gives a pinned source the value of an earlier revision. Only a revert ever uses a value twice.
    RevertPinned,
    /// Takes back the last edit or deletion of a Secret, or the last revert.
    RevertSecret,
    RevertShared,
    DeleteSecret,
    LabelSource,
    Label,
    Scale,
    DeletePod,
    Release,
    Reapply,
    Replace,
    Undo,
    Pause,
    /// Gives it one that is shut.
    Window,
    Freeze,
    /// Ends a freeze, or else a pause and a window.
    Unhold,
    Approve,
    Promote,
    Abort,
    Retry,
}

/// How many of every hundred operations.
pub const MIX: [(Operation, usize); 24] = [
    (EditSecret, 10),
    (EditPinned, 6),
    (EditShared, 1),
    (EditAndStartPod, 3),
    (RevertPinned, 2),
    (RevertSecret, 6),
    (RevertShared, 1),
    (DeleteSecret, 1),
    (LabelSource, 9),
    (Label, 8),
    (Scale, 5),
    (DeletePod, 3),
    (Release, 3),
    (Reapply, 8),
    (Replace, 10),
    (Undo, 4),
    (Pause, 1),
    (Window, 2),
    (Freeze, 1),
    (Unhold, 6),
    (Approve, 3),
    (Promote, 3),
    (Abort, 3),
    (Retry, 1),
];

impl Operation {
    pub fn suits(self, member: &Member) -> bool {
        match self {
            EditPinned | RevertPinned => member.is(Mode::Pinned),
            Scale => member.kind != Kind::DaemonSet,
            Pause => member.kind == Kind::Deployment,
            Approve => member.is(Mode::Manual) || member.is(Mode::Pinned),
            Promote | Abort | Retry => member.is(Mode::Canary),
            _ => true,
        }
    }
}

impl Soak {
    /// Says whether there was anything to do it to.
    pub(super) fn operate(&mut self, operation: Operation, member: &Member) -> bool {
        let is_done = self.carry_out(operation, member).is_some();
        if is_done {
            self.tally.count(Heading::Operations, operation);
        }
        is_done
    }

    pub(super) fn carry_out(&mut self, operation: Operation, member: &Member) -> Option<()> {
        self.writes += 1;
        match operation {
            EditSecret | EditAndStartPod | DeleteSecret => self.note_value(&member.secret()),
            EditShared => self.note_value(member.shared_source()),
            _ => {}
        }
        let (lab, number, holder, runner) = (&self.lab, self.writes, member.holder(), member.runner());
        let signed = |changes: Value| {
            Manifest(changes).merged(&json!({"metadata": {"labels": {WRITE: format!("{operation:?}-{number}")}}}))
        };
        let patch = |what: &str, changes| lab.patch(what, &signed(changes).0);
        let edit = |name: &str, value: &str| lab.apply(&source(name, &[("value", value)]));
        let edit_afresh = |name: &str| edit(name, &cast::value(name, number));
        let setting =
            |name: &str, value: Value| json!({"metadata": {"annotations": {format!("restamp.dev/{name}"): value}}});
        let namespace = format!("namespace/{}", lab.namespace);
        // These may find their object gone, or changed by its controller.
        let attempt = |reply: Reply| (![404, 409].contains(&reply.status)).then(|| reply.ok());
        let delete_pod = || {
            let pods = lab.list(&format!("pod?labelSelector=app={}", member.name));
            attempt(lab.plane.api.delete(&lab.path(&format!("pod/{}", name(pick(&pods, number)?)))))
        };
        let steer = |applies: fn(&Value) -> bool, status: Value| {
            let rollout = Some(lab.get(&runner)).filter(applies)?;
            let unless_moved = json!({"resourceVersion": rollout["metadata"]["resourceVersion"]});
            let changes = json!({"metadata": unless_moved, "status": status});
            attempt(lab.plane.api.merge(&lab.path(&format!("{runner}/status")), &changes))
        };
        match operation {
            EditSecret => edit_afresh(&member.secret()),
            EditPinned => edit_afresh(&member.pinned_source()?),
            EditShared => edit_afresh(member.shared_source()),
            EditAndStartPod => {
                edit_afresh(&member.secret());
                delete_pod()?
            }
            // The fewer edits it may go back over, the more likely is the restart for this one to be unfinished.
            RevertSecret => self.revert(&member.secret(), [1, 4, 16][self.step % 3])?,
            RevertShared => self.revert(member.shared_source(), usize::MAX)?,
            RevertPinned => {
                let (source, revisions) = (member.pinned_source()?, lab.revisions(&runner));
                let revision = template_of_revision(pick(&revisions, number)?);
                let snapshot = attempt(lab.plane.api.get(&lab.path(pins(&revision).get(&*source)?)))?;
                edit(&source, text(&snapshot.body["data"]["value"]))
            }
            DeleteSecret => attempt(lab.plane.api.delete(&lab.path(&member.secret())))?,
            LabelSource => {
                attempt(lab.plane.api.merge(&lab.path(pick(&member.sources(), number)?), &signed(json!({})).0))?
            }
            Label => patch(&holder, json!({})),
            Scale => patch(&runner, json!({"spec": {"replicas": 1 + number % 2}})),
            DeletePod => delete_pod()?,
            Release => lab.apply(&signed(self.as_it_is(&member.manifests()[0]).image(&format!("app:{number}")).0)),
            Reapply => lab.apply(&signed(self.as_it_is(pick(&member.manifests(), number)?).0)),
            Replace => lab.replace(&signed(self.as_it_is(pick(&member.manifests(), number)?).0)),
            Undo => self.undo(member, &signed(json!({})).0["metadata"]["labels"])?,
            Pause => patch(&runner, json!({"spec": {"paused": true}})),
            Window => {
                patch(&holder, setting("window", (Timestamp::now() + 72.hours()).strftime("%a").to_string().into()))
            }
            Freeze => lab.annotate(&namespace, "freeze", "true"),
            Unhold if lab.mark(&namespace, "freeze").is_some() => lab.annotate(&namespace, "freeze", None),
            Unhold => {
                let live = Some(lab.get(&holder)).filter(is_held_by_owner)?;
                let resume = if live["spec"]["paused"] == true { json!({"paused": false}) } else { json!({}) };
                patch(&holder, Manifest(setting("window", Value::Null)).spec(&resume).0)
            }
            Approve => patch(&holder, setting("approved", unapproved_hash(&lab.get(&holder))?.into())),
            Promote => steer(awaits_promotion, json!({"pauseConditions": null}))?,
            Abort => steer(is_in_canary, json!({"abort": true}))?,
            Retry => steer(is_aborted, json!({"abort": false}))?,
        };
        Some(())
    }

    /// For a revert to bring back.
    fn note_value(&mut self, source: &str) {
        let value = value_of(&self.lab.plane.api.get(&self.lab.path(source)).body);
        self.overwritten.extend(value.map(|value| (source.to_owned(), value)));
    }

    /// Gives a source the value that it had before, if it is among those that the last `edits` have overwritten.
    pub(super) fn revert(&mut self, name: &str, edits: usize) -> Option<Reply> {
        let (_, value) = self.overwritten.iter().rev().take(edits).find(|(source, _)| source == name)?.clone();
        self.note_value(name);
        Some(self.lab.apply(&source(name, &[("value", &value)])))
    }

    /// The manifest with what its owner has changed since, and none of restamp's marks.
    pub(super) fn as_it_is(&self, manifest: &Manifest) -> Manifest {
        let live = self.lab.get(&manifest.id());
        let manifest = (manifest.clone())
            .spec(&json!({"replicas": live["spec"]["replicas"], "paused": live["spec"]["paused"]}))
            .merged(&json!({"metadata": {"annotations": {"restamp.dev/window": mark(&live, "window")}}}));
        match template(&manifest.0) {
            Value::Null => manifest,
            _ => manifest.image(text(&template(&live)["spec"]["containers"][0]["image"])),
        }
    }

    /// Sends what `kubectl rollout undo` does. Promise 8: the pins of that revision come back with it.
    fn undo(&self, member: &Member, labels: &Value) -> Option<Reply> {
        let (lab, live) = (&self.lab, self.lab.get(&member.holder()));
        let mut revisions = lab.revisions(&member.runner());
        revisions.retain(|revision| stamp_and_pins(&template_of_revision(revision)) != stamp_and_pins(template(&live)));
        let revision = pick(&revisions, self.writes).filter(|_| live["spec"]["paused"] != true)?;
        let sent = template_of_revision(revision);
        let mut patch = vec![
            json!({"op": "replace", "path": "/spec/template", "value": sent}),
            json!({"op": "add", "path": "/metadata/labels", "value": labels}),
        ];
        if member.kind == Kind::Deployment {
            let annotations = &revision["metadata"]["annotations"];
            patch.push(json!({"op": "replace", "path": "/metadata/annotations", "value": annotations}));
        }
        let url = lab.path(&format!("{}?fieldManager=kubectl", member.holder()));
        let reply = lab.plane.api.send("PATCH", &url, "application/json-patch+json", &patch.into()).ok();
        if pins(&sent).is_empty() {
            return Some(reply);
        }

        let is_retained = || lab.revisions(&member.runner()).iter().any(|retained| name(retained) == name(revision));
        if pins(template(&reply.body)) == pins(&sent) {
            self.tally.count(Heading::Checks, "undo-brings-pins-back");
        } else if reply.warnings.iter().any(|warning| warning.contains("the config was not rolled back")) {
            self.tally.excuse(Excuse::UndoWarnedOfFailedReads);
        } else if reply.warnings.iter().any(|warning| warning.contains("has content that was undone")) {
            self.tally.excuse(Excuse::UndoToRejectedConfig);
        } else if self.strike.as_ref().is_some_and(Strike::alters_templates) || !is_retained() {
            self.tally.excuse(Excuse::UndoToNoRetainedTemplate);
        } else {
            let (sent, stored) = (pins(&sent), pins(template(&reply.body)));
            panic!("promise 8: an undo of {} to {sent:?} has left {stored:?}: {:?}", member.name, reply.warnings);
        }
        Some(reply)
    }
}

fn pick<T>(choices: &[T], number: usize) -> Option<&T> {
    choices.get(number.checked_rem(choices.len())?)
}

pub fn is_held_by_owner(workload: &Value) -> bool {
    workload["spec"]["paused"] == true || mark(workload, "window").is_some()
}

/// That of the change which is held.
pub fn unapproved_hash(holder: &Value) -> Option<&str> {
    pending_hash(holder).filter(|hash| mark(holder, "approved") != Some(hash))
}

fn is_in_canary(rollout: &Value) -> bool {
    rollout["status"]["stableRS"] != rollout["status"]["currentPodHash"] && !is_aborted(rollout)
}
