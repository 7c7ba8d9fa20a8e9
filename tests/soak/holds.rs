//! No restart gets past a hold that its owner has set, unless the owner has approved what it delivers.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::Value;

use super::{
    audit::Setting,
    cast::{Member, Mode},
    edits::Edit,
    excuse::Excuse,
    journal::Moment,
    objects::{mark, pins, template},
    operations::is_held_by_owner,
    tally::Heading,
};

#[derive(Clone)]
pub struct Holds {
    member: &'static Member,
    /// Since when it has been paused, or had a window that is shut.
    held_since: Option<Moment>,
    /// The values that an approval may have been for. It counts whenever that content is there.
    approved: HashSet<String>,
    pub approved_at: u64,
}

/// What a restart delivers.
pub struct Delivery<'a> {
    /// The edits that may have made it due.
    pub edits: Vec<&'a Edit>,
    /// A hold from before this time binds it, even if an edit is older still.
    pub decided_after: Timestamp,
}

impl Holds {
    pub fn new(member: &'static Member) -> Self {
        Self { member, held_since: None, approved: HashSet::new(), approved_at: 0 }
    }

    pub fn enter(&mut self, before: &Value, after: &Value, setting: Setting) {
        let Setting { edits, lag, now, .. } = setting;
        self.held_since = is_held_by_owner(after).then(|| self.held_since.unwrap_or(now));
        if mark(after, "approved").is_some_and(|hash| mark(before, "approved") != Some(hash)) {
            self.approved_at = now.version;
            // The owner has copied the hash from a hold, and that may be about data which has changed again.
            for source in self.member.sources() {
                self.approved.extend(edits.values_since(&source, lag.oldest_knowledge(now)).cloned());
            }
        }
    }

    /// `holder` is as it was before the restart. Returns the name of a hold that the restart has got past.
    pub fn check(&self, delivery: &Delivery, holder: &Value, setting: Setting) -> Result<(), &'static str> {
        // A restart may be on its way already when a hold begins.
        let due_since = delivery.edits.iter().map(|edit| edit.began.version).min().unwrap_or(0);
        let binds = |since: Option<Moment>| {
            since.is_some_and(|since| since.version <= due_since || since.at < delivery.decided_after)
        };
        let is_shown = |hold| mark(holder, "pending").is_some_and(|pending| pending.contains(&format!("| {hold}: ")));
        let (hold, is_known) = if self.member.is(Mode::Manual) {
            ("manual trigger", true)
        } else if binds(setting.frozen_since) {
            ("freeze", is_shown("freeze"))
        } else if binds(self.held_since) {
            ("pause or window", is_shown("paused") || is_shown("window"))
        } else {
            return Ok(());
        };
        if self.is_approved(delivery, holder, setting) {
            setting.tally.count(Heading::Checks, "held-restart-was-approved");
        } else if !is_known && setting.lag.may_miss_events(setting.now) {
            setting.tally.excuse(Excuse::HoldBehindABrokenWatch);
        } else {
            return Err(hold);
        }
        Ok(())
    }

    fn is_approved(&self, delivery: &Delivery, holder: &Value, Setting { edits, lag, now, .. }: Setting) -> bool {
        let is_approved = |value: &String| self.approved.contains(value);
        let pins = pins(template(holder));
        let mut unpinned = self.member.sources().into_iter().filter(|source| !pins.contains_key(source.as_str()));
        (delivery.edits.is_empty() || delivery.edits.iter().filter_map(|edit| edit.value.as_ref()).any(is_approved))
            && unpinned.all(|source| edits.values_since(&source, lag.oldest_knowledge(now)).any(is_approved))
    }
}
