//! What the API server and the writer get back.

use std::collections::BTreeSet;

use super::steps::{Admission, Reply, Undoing};
use crate::model::{
    annotation::{PIN, PINS, RECORD, STAMP},
    decide::{
        decision::Decision,
        reason::StampReason,
        rejection::Rejection,
        restore, undo,
        write::{Write, Writer},
    },
    json::Lenient,
    record::{Marks, patch},
    text::list,
};

impl Admission<'_> {
    pub fn finish(mut self) -> Reply {
        let Write { kind, object, old, .. } = self.write;
        // A change that nothing has confirmed moves no mark.
        let mut marks = self.if_unchanged.as_ref().map_or(&*self.member, |(unchanged, _)| unchanged).marks.clone();
        let altered = old.filter(|old| self.keeps_template && old.at(kind.template) != object.at(kind.template));
        let (mut patch, mut from) = (Vec::from_iter(self.settings.take()), self.sent.clone());
        if let Some(old) = altered {
            // restamp's own write may have lost a mark to another webhook.
            if !self.is_undo() {
                marks = marks.with_template_of(&Marks::of(kind, old));
            }
            let template = patch::with_marks(old.at(kind.template), &marks);
            patch.extend((template != *object.at(kind.template)).then(|| patch::template(kind, &template)));
            from = from.with_template_of(&marks);
        }
        if marks == from {
            return Reply { patch, warnings: self.warnings };
        }
        // Marks that overflow the annotations would have the whole write refused.
        let (record_fits, stamp_fits) = (marks.fit_on(object), marks.stamp_fits_on(object.at(kind.template)));
        if !(record_fits && stamp_fits) {
            self.warnings.push(
                "restamp cannot add its annotations, because this object's annotations are too close to the 256 KiB \
                 limit"
                    .to_owned(),
            );
            marks = if stamp_fits { marks.opted_out() } else { restore::unstamped(&marks) };
        }
        self.warnings.extend(self.overruled(&marks));
        patch.extend(patch::between(&from, &marks, kind, self.member.layout));
        Reply { patch, warnings: self.warnings }
    }

    /// A warning for a writer who sent a stamp or a record that is not the one to be stored.
    fn overruled(&self, marks: &Marks) -> Option<String> {
        let Write { kind, old, .. } = self.write;
        let old = Marks::of(kind, old.filter(|_| !matches!(self.undoing, Undoing::Refused) && !self.is_undo())?);
        let is_overruled = |mark: fn(&Marks) -> Option<String>, parent: &str, key: &str| {
            let is_other = |sent| [&old, marks].iter().all(|other| mark(other).as_ref() != Some(&sent));
            mark(&self.sent).is_some_and(is_other) && self.write.may_have_set(parent, key)
        };
        let has_other_stamp = is_overruled(|marks| marks.stamp.clone(), kind.template, STAMP);
        let has_other_record = is_overruled(|marks| Some(marks.record_id()?.to_string()), "", RECORD);
        if undo::is_to_before_pinning(self.write, &old, &self.sent) {
            Some(
                "the config is not rolled back, because that revision is from before pinning; revert the ConfigMap or \
                 Secret"
                    .to_owned(),
            )
        } else if is_overruled(|marks| marks.pins.map.clone(), kind.template, PINS) {
            Some(format!("{PINS} is managed by restamp; to go back to old config, run `restamp undo`"))
        } else if self.write.writer == Writer::Kubectl && !old.pins.are_there() && (has_other_stamp || has_other_record)
        {
            Some(format!("an undo does not bring the old config back without {PIN}; revert the ConfigMap or Secret"))
        } else if has_other_stamp {
            Some(format!("{STAMP} is managed by restamp; to go back to old config, revert the ConfigMap or Secret"))
        } else {
            has_other_record.then(|| format!("{RECORD} is managed by restamp; leave it out of manifests"))
        }
    }

    pub(super) fn about_rejected(&self, decision: &Decision) -> Vec<String> {
        let Rejection { sources, restored, readmitted, .. } = &decision.pinning.rejection;
        let kept_out: BTreeSet<_> = sources.keys().chain(restored.keys()).collect();
        let (pinned, unpinned): (Vec<_>, Vec<_>) = kept_out.into_iter().partition(|it| decision.running.is_pinned(it));
        let warning = match self.reason {
            Some(StampReason::NewPods) if !pinned.is_empty() => Some(format!(
                "the pods keep the earlier {}, because its latest change {}; revert or fix it",
                list(&pinned),
                if decision.running.has_an_undo() { "was undone or aborted" } else { "is halted" }
            )),
            Some(StampReason::Undo(_)) if !unpinned.is_empty() => Some(format!(
                "{} is not pinned, so any new pod still reads its latest content; revert it",
                list(unpinned)
            )),
            _ => None,
        };
        readmitted.iter().map(|(source, why)| why.explain(source)).chain(warning).collect()
    }
}
