//! What has been found out about the objects that have a snapshot's name. It makes no request itself.
//!
//! A snapshot is immutable, so one look at its content holds for as long as its uid does.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::by_namespace::ByNamespace;
use crate::{
    cluster::client::fetch::{Uid, Version},
    model::{
        annotation::REPLACES_FORGERY,
        json::Lenient,
        pin::{Address, Claim, KeyNames, Verdict},
        record::Forgery,
        source::{HashingKey, Pin, SnapshotId, SourceRef, Visibility},
        time::after,
    },
};

/// Entries for names that no object has any more. They tell an object that comes under such a name from the one before.
const MAX_GONE: usize = 4096;
/// Of one snapshot, which is 1,024 keys. One with more is read for each pod that requires some.
const MAX_KEY_BYTES: usize = 4096;
const MAX_REPLACED: usize = 256;
/// An earlier leader has told of any older replacement, and has stored any older forgery that still matters.
const NEWS: SignedDuration = SignedDuration::from_mins(1);

/// What is under a snapshot's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Found {
    /// Nothing, or an object that holds no false data and lacks the label.
    #[default]
    Missing,
    Trusted {
        is_proven: bool,
    },
    Forged,
}

/// When a pin was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Minted {
    /// It has just been made from the source, so the key must give the snapshot's id.
    Today,
    /// It is from a template, a revision or a pod.
    Earlier,
}

impl Minted {
    pub fn is_settled_by(self, found: Found) -> bool {
        self == Self::Earlier || found != Found::Trusted { is_proven: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Forged {
    pub forgery: Forgery,
    /// Empty for one that is known only from a record.
    pub uid: Box<str>,
    /// It has the label. An object without is somebody else's, whatever its name.
    pub may_be_deleted: bool,
}

#[derive(Default)]
pub struct Ledger {
    entries: ByNamespace<SourceRef, Entry>,
    /// How many of those the watch shows an object for.
    listed: usize,
    /// Each has an entry, and stays until the pods that may have read it have been seen to.
    forged: HashMap<Address, Forged>,
    /// The snapshots that some replica has put in place of a forgery, and when.
    replaced: HashMap<Address, Timestamp>,
    /// For a source that has failed to bring a snapshot back: the one pin that it can. That answers for any number of
    /// lost snapshots, and goes with the source's next change.
    todays: HashMap<Address, (Version, Pin)>,
    key_of_todays: Option<HashingKey>,
}

#[derive(Default)]
struct Entry {
    listed: Option<Uid>,
    /// Of the listed object.
    created: Option<Timestamp>,
    checked: Option<Box<Checked>>,
    /// When the last forgery that has been seen to began. A record may have that for a moment longer, and to recall it
    /// would give it a later end, which takes in the pods that have replaced its readers.
    closed: Option<Timestamp>,
}

struct Checked {
    uid: Uid,
    verdict: Verdict,
    keys: Option<KeyNames>,
    /// The content of the last object that was trusted under this name.
    trusted: Option<SnapshotId>,
}

impl Ledger {
    /// For a watch event about an object with a snapshot's name.
    pub(super) fn apply(&mut self, address: Address, object: Option<&Value>, now: Timestamp) {
        let (uid, entry) = (object.map(Uid::of), self.entries.get_or_default(&address.0, address.1.clone()));
        let before = std::mem::replace(&mut entry.listed, uid);
        entry.created = object.and_then(Lenient::created);
        if before == uid {
            return self.trim();
        }
        self.listed = self.listed + usize::from(uid.is_some()) - usize::from(before.is_some());
        match &mut entry.checked {
            Some(checked) if Some(checked.uid) == before => {
                checked.keys = None;
                self.end_forgery(&address, now);
            }
            None if uid.is_none() && !self.forged.contains_key(&address) => {
                drop(self.entries.remove(&address.0, &address.1))
            }
            _ => {}
        }
        let replaced = object.filter(|it| it.annotation(REPLACES_FORGERY).is_some()).and_then(Lenient::created);
        if let Some(at) = replaced {
            self.note_replaced(address, at, now);
        }
        self.trim();
    }

    /// For the `object` that `claim` is about.
    pub(super) fn note(&mut self, claim: &Claim, object: &Value, verdict: Verdict, now: Timestamp) {
        let (Claim { namespace, source, pin, data, .. }, uid) = (*claim, Uid::of(object));
        let address = (namespace.into(), pin.target(source));
        let earlier = self.checked(&address).map(|it| (it.uid, it.trusted));
        let is_second_look = earlier.is_some_and(|(earlier, _)| earlier == uid);
        if !is_second_look {
            self.end_forgery(&address, now);
        }
        let checked = if verdict == Verdict::Forged {
            let before = self.forged(&address).filter(|it| it.is_recent(now));
            let since = before.map_or(data.created, |before| before.forgery.since.min(data.created));
            let forged = Forged {
                forgery: Forgery { source: source.clone(), pin, since, until: None },
                uid: object.text("metadata.uid").unwrap_or_default().into(),
                may_be_deleted: data.visibility == Visibility::Snapshot,
            };
            self.forged.insert(address.clone(), forged);
            let trusted = earlier.and_then(|(_, trusted)| trusted).filter(|_| !is_second_look);
            Checked { uid, verdict, keys: None, trusted }
        } else {
            let keys = Some(KeyNames::of(data)).filter(|keys| keys.bytes() <= MAX_KEY_BYTES);
            Checked { uid, verdict, keys, trusted: Some(claim.content()) }
        };
        self.entries.get_or_default(namespace, address.1).checked = Some(checked.into());
        self.trim();
    }

    /// For a forgery in a record, which this replica may never have seen. Returns whether that is so.
    pub(super) fn recall(&mut self, namespace: &Arc<str>, stored: &Forgery, now: Timestamp) -> bool {
        let address = (namespace.clone(), stored.name());
        if let Some(known) = self.forged.get_mut(&address) {
            known.forgery.since = known.forgery.since.min(stored.since);
            return false;
        }
        let entry = self.entries.get_or_default(namespace, address.1.clone());
        let ended = stored.ended(entry.created, now).filter(|_| entry.closed != Some(stored.since));
        let forged = ended.map(|forgery| (address, Forged { forgery, uid: Box::default(), may_be_deleted: false }));
        let is_news = forged.is_some();
        self.forged.extend(forged);
        self.trim();
        is_news
    }

    /// For a new leader.
    pub fn forget_old_forgeries(&mut self, now: Timestamp) {
        self.forged.retain(|_, it| it.is_recent(now));
    }

    fn end_forgery(&mut self, address: &Address, now: Timestamp) {
        if let Some(forged) = self.forged.get_mut(address) {
            forged.forgery.until.get_or_insert(now);
        }
    }

    /// Of the object with this uid or, with `None`, of the one that the watch shows. `None` if that is unchecked.
    pub fn verdict(&self, (namespace, snapshot): &Address, uid: Option<Uid>) -> Option<Verdict> {
        let Entry { listed, checked, .. } = self.entries.get(namespace, snapshot)?;
        checked.as_ref().filter(|checked| Some(checked.uid) == uid.or(*listed)).map(|checked| checked.verdict)
    }

    /// Those of the object that was checked last, unless they are too many.
    pub fn keys(&self, address: &Address) -> Option<KeyNames> {
        self.checked(address)?.keys.clone()
    }

    pub(super) fn trusted_content(&self, address: &Address) -> Option<SnapshotId> {
        self.checked(address)?.trusted
    }

    pub fn forged(&self, address: &Address) -> Option<&Forged> {
        self.forged.get(address)
    }

    pub fn all_forged(&self) -> impl Iterator<Item = (&Address, &Forged)> {
        self.forged.iter()
    }

    /// The object is gone, and so are the pods that may have read it.
    pub fn close(&mut self, address: &Address, forged: &Forged) {
        if self.forged(address).is_some_and(|it| it.uid == forged.uid) {
            let closed = self.forged.remove(address).map(|it| it.forgery.since);
            if let Some(entry) = self.entries.get_mut(&address.0, &address.1) {
                entry.closed = closed;
            }
        }
    }

    /// Keeps it for [`Self::take_replaced`], while it is news.
    pub fn note_replaced(&mut self, snapshot: Address, at: Timestamp, now: Timestamp) {
        self.replaced.retain(|_, at| now < after(*at, NEWS));
        if self.replaced.len() < MAX_REPLACED && now < after(at, NEWS) {
            self.replaced.insert(snapshot, at);
        }
    }

    /// The snapshots that a replica has lately put in place of a forgery, and when.
    pub fn take_replaced(&mut self, now: Timestamp) -> Vec<(Address, Timestamp)> {
        self.replaced.drain().filter(|(_, at)| now < after(*at, NEWS)).collect()
    }

    pub(super) fn todays_pin(&self, source: &Address, version: Version, key: &HashingKey) -> Option<Pin> {
        let (then, pin) = self.todays.get(source).filter(|_| self.key_of_todays.as_ref() == Some(key))?;
        (*then == version).then_some(*pin)
    }

    pub(super) fn note_todays_pin(&mut self, source: Address, version: Version, pin: Pin, key: &HashingKey) {
        if self.key_of_todays.replace(key.clone()).as_ref() != Some(key) {
            self.todays.clear();
        }
        self.todays.insert(source, (version, pin));
    }

    pub(super) fn forget_todays_pin(&mut self, source: impl FnOnce() -> Address) {
        if !self.todays.is_empty() {
            self.todays.remove(&source());
        }
    }

    fn checked(&self, (namespace, snapshot): &Address) -> Option<&Checked> {
        self.entries.get(namespace, snapshot)?.checked.as_deref()
    }

    fn trim(&mut self) {
        if self.entries.len() > self.listed + MAX_GONE {
            self.entries.retain(|entry| entry.listed.is_some());
            self.forged.retain(|(namespace, snapshot), _| self.entries.get(namespace, snapshot).is_some());
        }
    }
}

impl Forged {
    /// Only a leader learns that a forgery has been seen to, so an old one counts only if a record still has it.
    fn is_recent(&self, now: Timestamp) -> bool {
        self.forgery.until.is_none_or(|until| now < after(until, NEWS))
    }
}

impl Found {
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Trusted { .. })
    }

    pub fn of(verdict: Verdict, visibility: Visibility) -> Self {
        match verdict {
            Verdict::Forged => Self::Forged,
            _ if visibility != Visibility::Snapshot => Self::Missing,
            _ => Self::Trusted { is_proven: verdict == Verdict::Genuine },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_forgery_is_recalled_once_it_is_gone_and_until_it_is_seen_to() {
        let [since, later, now, future] = [1, 5, 9, 99].map(|second| Timestamp::from_second(second).unwrap());
        let stored = Forgery { source: "configmap/app".parse().unwrap(), pin: Pin::Absent, since, until: None };
        let address @ (namespace, _) = &(Arc::from("shop"), stored.name());
        let recall = |stored: &Forgery, created: Option<Timestamp>| {
            let object = created.map(|created| json!({"metadata": {"uid": "1", "creationTimestamp": created}}));
            let mut ledger = Ledger::default();
            ledger.apply(address.clone(), object.as_ref(), now);
            ledger.recall(namespace, stored, now);
            ledger
        };
        let end = |stored: &Forgery, created| recall(stored, created).forged(address).map(|it| it.forgery.until);
        assert_eq!(end(&stored, Some(since)), None, "the object speaks for itself");
        assert_eq!((end(&stored, Some(later)), end(&stored, None)), (Some(Some(later)), Some(Some(now))));
        assert_eq!(end(&Forgery { until: Some(future), ..stored.clone() }, None), Some(Some(now)));

        let mut ledger = recall(&stored, None);
        ledger.forget_old_forgeries(now);
        assert!(ledger.forged(address).is_some(), "no leader may have stored it");
        ledger.forget_old_forgeries(future);
        assert!(ledger.recall(namespace, &stored, now) && !ledger.recall(namespace, &stored, now));
        ledger.close(address, &ledger.forged(address).unwrap().clone());
        assert!(!ledger.recall(namespace, &stored, now) && ledger.forged(address).is_none());
    }
}
