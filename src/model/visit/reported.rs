//! What the leader has said of a workload already, so that it says nothing twice.

use jiff::Timestamp;

use crate::model::{policy::Unpinned, record::Marks, restart::Restart, source::Checksum, time::is_future};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Reported {
    problems: Option<Checksum>,
    unwritable: Option<Checksum>,
    unpinned: Option<Checksum>,
    /// `None` until the first visit.
    restart: Option<Noted>,
    pub overflow: bool,
    /// A revert may have left strays, and restamp cannot list pods.
    pub unchecked_pods: bool,
}

#[derive(Clone, Copy, Debug)]
struct Noted {
    id: Checksum,
    /// When it began or, if it is dated later, when this leader first saw it.
    at: Timestamp,
}

impl Reported {
    pub fn is_empty(&self) -> bool {
        self.restart.is_none() && self.problems.or(self.unwritable).is_none()
    }

    pub fn is_first_visit(&self) -> bool {
        self.restart.is_none()
    }

    /// What still counts for a workload that is not followed.
    pub fn about_annotations(self) -> Self {
        Self { problems: self.problems, unwritable: self.unwritable, ..Self::default() }
    }

    /// Notes these problems, and says whether they differ from the last ones.
    pub fn note_problems(&mut self, problems: &[String]) -> bool {
        let now = (!problems.is_empty()).then(|| Checksum::of(&problems.join("\n")));
        std::mem::replace(&mut self.problems, now) != now
    }

    /// The same for sources that go without a pin. A refusal's own words may differ each time, and do not count.
    pub fn note_unpinned(&mut self, unpinned: &[Unpinned]) -> bool {
        let kinds: Vec<_> = unpinned.iter().map(|it| (&it.source, std::mem::discriminant(&it.why))).collect();
        let now = (!kinds.is_empty()).then(|| Checksum::of(&format!("{kinds:?}")));
        std::mem::replace(&mut self.unpinned, now) != now
    }

    /// The same for marks that cannot be written, and the hold in them.
    pub fn note_unwritable(&mut self, marks: Option<&Marks>) -> bool {
        let now = marks.map(|marks| Checksum::of(&format!("{:?}", marks.held().map(|held| (held.hash, held.hold)))));
        std::mem::replace(&mut self.unwritable, now) != now
    }

    /// Notes a record's last restart, and says whether that has begun since the previous visit. One that is
    /// older than the last has come back with a restore.
    pub fn note_restart(&mut self, last: Option<&Restart>, now: Timestamp) -> bool {
        let (id, at) = last.map_or_else(|| (Checksum::of(""), Timestamp::MIN), |last| (last.id(), last.at.min(now)));
        let before = self.restart.map(|before| Noted { at: before.at.min(now), ..before });
        self.restart = before.filter(|before| before.id == id).or(Some(Noted { id, at }));
        last.is_some() && before.is_some_and(|before| before.id != id && !is_future(before.at, at))
    }

    /// A restart that is dated in the future counts from when it was first seen. The record stays as it is,
    /// since the clock that is wrong may be this one.
    pub fn redated(&self, last: &Restart, now: Timestamp) -> Restart {
        let seen = self.restart.filter(|_| is_future(last.at, now));
        Restart { at: seen.map_or(last.at, |seen| seen.at), ..last.clone() }
    }
}
