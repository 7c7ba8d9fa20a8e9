//! A write that may be an undo.
//!
//! [`Admission::find_undo`] takes the revisions, and [`Admission::honour`] lets the template go back, unless
//! [`Admission::reconsider`] then finds that it should not.

use serde_json::Value;

use super::steps::{Admission, Course, Undoing};
use crate::model::{
    decide::{
        decision::Decision,
        reading::Reading,
        reason::StampReason,
        rejection::Rejection,
        undo::{Back, Claim, Undo},
        write::Write,
    },
    group::Group,
    json::Lenient,
    source::{HashingKey, Pins, SourceRef},
    text::list,
    workload::Revision,
};

impl<'a> Admission<'a> {
    /// The template that the write may be an undo to, and the stored one.
    pub fn template_to_look_for(&self) -> Option<(&'a Value, &'a Value)> {
        let Write { kind, object, old, .. } = self.write;
        old.filter(|_| matches!(self.undoing, Undoing::Claimed(_)))
            .map(|old| (object.at(kind.template), old.at(kind.template)))
    }

    /// What to tell the writer if [`Self::honour`] cannot be got to.
    pub fn advice_on_failure(&self) -> &'static str {
        let is_claimed =
            matches!(&self.undoing, Undoing::Claimed(Claim::Marks) | Undoing::Found(Undo { claim: Claim::Marks, .. }));
        let is_undo = is_claimed && self.sent.pins != self.member.marks.pins;
        if is_undo {
            "the config was not rolled back; undo again, with --to-revision"
        } else {
            "could not check the config for this write, and will catch up"
        }
    }

    /// The pins that the write goes back to, if the record alone shows that it is an undo. For each list of revisions,
    /// the API server goes through all of the namespace's, and a shared source would take one for each follower.
    pub fn find_usual_undo(&mut self, group: &Group, key: &HashingKey) -> Option<Pins> {
        let (Undoing::Claimed(claim), (sent, old)) = (&self.undoing, self.template_to_look_for()?) else { return None };
        let undo = Undo::by_record(*claim, group, old, sent, key)?;
        let pins = undo.pins.read();
        self.undoing = Undoing::Found(undo);
        Some(pins)
    }

    /// The same for any undo.
    pub fn find_undo(&mut self, group: &Group, revisions: &[Revision]) -> Option<Pins> {
        let (Undoing::Claimed(claim), (sent, old)) = (&self.undoing, self.template_to_look_for()?) else { return None };
        let undo = Undo::find(*claim, group, revisions, old, sent);
        let pins = undo.as_ref().map(|undo| undo.pins.read());
        self.undoing = undo.map_or(Undoing::No, Undoing::Found);
        pins
    }

    /// Lets the stamp and the pins go back, unless the snapshots of the `lost` sources cannot be had.
    pub fn honour(&mut self, lost: &[SourceRef]) {
        let Undoing::Found(undo) = std::mem::replace(&mut self.undoing, Undoing::Refused) else { return };
        if !lost.is_empty() {
            return self.warn(format!(
                "the config is not rolled back: that revision's snapshot of {} is gone; revert the ConfigMap or Secret",
                list(lost)
            ));
        }
        let unpinned = undo.unpinned(&self.member);
        if !unpinned.is_empty() {
            self.warn(format!("{} is not rolled back, because that revision has no snapshot of it", list(unpinned)));
        }
        let reason = self.reason.replace(StampReason::Undo(undo.back));
        let otherwise = Course { member: self.member.clone(), reason, if_unchanged: self.if_unchanged.take() };
        self.set_marks(undo.marks(&self.member));
        (self.undoing, self.keeps_template) =
            (Undoing::Honoured(undo.claim, otherwise.into()), undo.is_of_config_alone);
    }

    /// Whether the sources speak against an undo. The write is then as it was before [`Self::honour`].
    pub(super) fn objects_to_undo(&mut self, group: &Group, reading: &Reading, decision: &Decision) -> bool {
        let Undoing::Honoured(claim, _) = self.undoing else { return false };
        let (Rejection { revived, undone, .. }, served) = (&decision.pinning.rejection, &decision.pinning.served);
        let unfit: Vec<_> = undone.iter().filter(|source| !served.contains(source)).collect();
        let warning = match claim {
            Claim::Template if !revived.is_empty() || decision.is_a_release_after_all(group, reading) => None,
            Claim::Marks if !revived.is_empty() => Some(format!(
                "{} is not rolled back, because that revision has content that was undone or reverted before; see \
                 `restamp history`",
                list(revived)
            )),
            Claim::Marks if self.reason == Some(StampReason::Undo(Back::ToGood)) && !unfit.is_empty() => Some(format!(
                "the config is not rolled back: the pods require a key that the old {} lacks",
                list(unfit)
            )),
            _ => return false,
        };
        if let Undoing::Honoured(_, otherwise) = std::mem::replace(&mut self.undoing, Undoing::Refused) {
            Course { member: self.member, reason: self.reason, if_unchanged: self.if_unchanged } = *otherwise;
        }
        self.warnings.extend(warning);
        (self.keeps_template, self.is_reconsidered) = (false, true);
        true
    }

    /// Whether [`Self::stamp`] has found that the write is no undo after all. It has to be called again then.
    pub fn reconsider(&mut self) -> bool {
        std::mem::take(&mut self.is_reconsidered)
    }
}
