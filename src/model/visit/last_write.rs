//! The controller's last write to an object: has the cache caught up with it, and has somebody undone it?

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    group::Member,
    source::Checksum,
    time::{after, is_within},
};

/// How long to wait for the watch to bring a write. It never will if etcd was restored just then.
const WATCH_LAG: SignedDuration = SignedDuration::from_mins(2);
/// A write that is undone sooner than this was undone by a program.
const PROMPT: SignedDuration = SignedDuration::from_secs(20);
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(5);
/// One undone write may be a release that came at a bad moment. So many in a row are a contest.
const CONTEST: u32 = 2;

#[derive(Clone, Debug, Default)]
pub struct LastWrite {
    write: Option<Write>,
    /// How many writes in a row were undone, and when the last was.
    undone: u32,
    undone_at: Timestamp,
}

#[derive(Clone, Copy, Debug)]
struct Write {
    at: Timestamp,
    /// The resource versions that the visit started from, and that it left.
    from: u64,
    to: u64,
    /// The object's marks before it.
    found: Checksum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Acting on an older view would report a restart again, or try to make it again.
    ForTheWatch,
    Contested {
        until: Timestamp,
        is_new: bool,
    },
}

impl LastWrite {
    pub fn is_recent(&self) -> bool {
        self.write.is_some() || self.undone > 0
    }

    pub fn was_undone(&self) -> bool {
        self.undone > 0
    }

    pub fn note(&mut self, before: &Member, written: &Member, now: Timestamp) {
        let (from, to) = (before.workload.version, written.workload.version);
        self.write = Some(Write { at: now, from, to, found: summary(before) });
    }

    /// When to come back if the watch has not brought the write by then. A restore that takes it back before that
    /// causes no event at all.
    pub fn overdue_at(&self, now: Timestamp) -> Option<Timestamp> {
        let awaited = self.write.filter(|write| write.from < write.to && is_within(write.at, WATCH_LAG, now));
        awaited.map(|write| after(write.at, WATCH_LAG))
    }

    /// Why not to visit the object in this view, if there is a reason.
    pub fn pause(&mut self, member: &Member, now: Timestamp) -> Option<Pause> {
        let (version, mut is_new) = (member.workload.version, false);
        // From now on a lower version comes from a restore, and no write is on its way.
        if let Some(write) = self.write.as_mut().filter(|write| version >= write.to) {
            write.from = write.to;
        }
        match self.write {
            Some(write) if (write.from..write.to).contains(&version) && is_within(write.at, WATCH_LAG, now) => {
                return Some(Pause::ForTheWatch);
            }
            Some(write) if !is_within(write.at, PROMPT, now) => *self = Self::default(),
            Some(write) if version > write.to && summary(member) == write.found => {
                *self = Self { write: None, undone: self.undone.saturating_add(1), undone_at: now };
                is_new = self.undone == CONTEST;
            }
            _ => {}
        }
        let pause = FIRST_PAUSE.saturating_mul(2_i32.saturating_pow(self.undone.checked_sub(CONTEST)?));
        let pause = pause.min(LONGEST_PAUSE);
        is_within(self.undone_at, pause, now).then(|| Pause::Contested { until: after(self.undone_at, pause), is_new })
    }
}

/// Opting out takes the marks off too, and so does creating the object anew. Neither undoes a write.
fn summary(member: &Member) -> Checksum {
    Checksum::of(&format!("{:?}", (&member.marks, member.opts_in(), &member.workload.uid)))
}
