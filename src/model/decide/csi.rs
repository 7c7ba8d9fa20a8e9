//! The ways in which a SecretProviderClass is compared differently. All come from its data being
//! what pods report, which changes as pods come and go.

use crate::model::{record::Entry, source::Source};

/// When the pods that noticed a rotation first are gone, only older reports may be left. Neither
/// those, nor a later report of the same versions, are a rotation.
pub fn is_no_rotation(was: &Entry, now: &Entry) -> bool {
    now.reported.is_some() && (now.reported <= was.reported || now.digest == was.digest)
}

/// Whether an entry is still worth comparing after its source has gone. A class goes when its last
/// pod does, and the next pod mounts today's versions anyway.
pub fn counts_once_gone(was: &Entry) -> bool {
    was.reported.is_none()
}

/// `entry`, dated after every report that is known not to be a rotation. Only a replica that watched such
/// a report being made can tell, so the record has to carry that.
pub fn past_remounts(entry: &Entry, data: Option<&Source>) -> Entry {
    Entry { reported: entry.reported.max(data.and_then(|data| data.remounted)), ..entry.clone() }
}
