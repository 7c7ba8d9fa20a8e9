//! What restamp cannot be expected to know about one workload's sources, since the last checkpoint.
//!
//! What restamp writes is used here only to take an excuse away, and never to give one.

use std::collections::HashSet;

use super::{
    audit::Setting,
    cast::Member,
    edits::{Edit, Edits},
    excuse::Excuse,
    lag::{Lag, SETTLING},
};

#[derive(Clone)]
pub struct Sight {
    pub member: &'static Member,
    /// What the soak has done that keeps restamp from telling what the pods have read.
    pub doubt: Option<Excuse>,
    pub has_release_after_a_revert: bool,
    /// The version of the checkpoint.
    chapter: u64,
    /// The version at which restamp last answered an edit with a hold or a restart.
    answered_at: u64,
    /// The versions of the edits that it has certainly seen, since it answered them.
    answered: HashSet<u64>,
}

impl Sight {
    pub fn since(member: &'static Member, chapter: u64) -> Self {
        Self {
            member,
            doubt: None,
            has_release_after_a_revert: false,
            chapter,
            answered_at: chapter,
            answered: HashSet::new(),
        }
    }

    pub fn is_of_this_chapter(&self, edit: &Edit) -> bool {
        edit.began.version > self.chapter
    }

    /// An owner has changed the template, by a release or an undo.
    pub fn note_release(&mut self, edits: &Edits) {
        self.has_release_after_a_revert |= self.edits_after(self.chapter, edits).iter().any(|edit| edit.is_revert);
        if edits.of(&self.member.secret()).next().is_some_and(|edit| edit.value.is_none()) {
            self.doubt.get_or_insert(Excuse::ReleaseWithoutItsSecret);
        }
    }

    /// restamp has written a new stamp, or published a new hold. With several edits in quick succession, that could be
    /// about any of them. A restart that `ends_a_hold` needs no further edit, and may have been decided on before one.
    pub fn note_answer(&mut self, ends_a_hold: bool, setting: Setting) {
        let unanswered = self.edits_after(self.answered_at, setting.edits);
        let newest = unanswered.iter().map(|edit| edit.began).max_by_key(|began| began.version);
        let is_the_only_cause = unanswered.len() == 1 && !ends_a_hold;
        let certain = newest.filter(|began| is_the_only_cause || began.at < setting.lag.oldest_read(setting.now));
        self.answered.extend(certain.map(|began| began.version));
        self.answered_at = setting.now.version;
    }

    /// The record has gone, or an old one has come back, and with it what restamp had noted.
    pub fn note_bypass(&mut self) {
        self.doubt = Some(Excuse::RecordWasLost);
        self.answered.clear();
    }

    /// Why the record may have no trace of an edit that has been overwritten.
    pub fn may_have_missed(&self, edit: &Edit, lag: &Lag) -> Option<Excuse> {
        let ended = edit.ended.filter(|ended| ended.version > self.chapter)?;
        if self.answered.contains(&edit.began.version) {
            None
        } else if lag.may_hide(edit.began.at) {
            Some(Excuse::DataUnseenInAFault)
        } else {
            (ended.at < edit.began.at + SETTLING).then_some(Excuse::BriefDataNotActedOnYet)
        }
    }

    fn edits_after<'a>(&self, version: u64, edits: &'a Edits) -> Vec<&'a Edit> {
        let of = |source: &String| edits.of(source).take_while(move |edit| edit.began.version > version);
        self.member.sources().iter().flat_map(of).collect()
    }
}
