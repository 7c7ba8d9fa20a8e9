//! What has been found out about the objects that have a snapshot's name. It makes no request itself.
//!
//! A snapshot is immutable, so one look at its content holds for as long as its uid does.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::{
    cluster::client::fetch::{Uid, Version},
    model::{
        annotation::REPLACES_FORGERY,
        json::Lenient,
        pin::{Address, Claim, Forgery, KeyNames, Verdict},
        source::{HashingKey, Pin, SnapshotId, Visibility},
        time::after,
    },
};

/// Entries for names that no object has any more. They tell an object that comes under such a name from the one before.
const MAX_GONE: usize = 4096;
/// Of one snapshot, which is 1,024 keys. One with more is read for each pod that requires some.
const MAX_KEY_BYTES: usize = 4096;
const MAX_REPLACED: usize = 256;
/// An earlier leader has told of an older replacement.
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
    pub uid: Box<str>,
    /// It has the label. An object without is somebody else's, whatever its name.
    pub may_be_deleted: bool,
}

#[derive(Default)]
pub struct Ledger {
    entries: HashMap<Address, Entry>,
    /// How many of those the watch shows an object for.
    listed: usize,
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
    checked: Option<Box<Checked>>,
}

struct Checked {
    uid: Uid,
    verdict: Verdict,
    keys: Option<KeyNames>,
    /// The content of the last object that was trusted under this name.
    trusted: Option<SnapshotId>,
    /// It stays until the pods that may have read it have been seen to.
    forged: Option<Box<Forged>>,
}

impl Ledger {
    /// For a watch event about an object with a snapshot's name.
    pub(super) fn apply(&mut self, address: Address, object: Option<&Value>, now: Timestamp) {
        let (uid, entry) = (object.map(Uid::of), self.entries.entry(address.clone()).or_default());
        let before = std::mem::replace(&mut entry.listed, uid);
        if before == uid {
            return self.trim();
        }
        self.listed = self.listed + usize::from(uid.is_some()) - usize::from(before.is_some());
        match &mut entry.checked {
            Some(checked) if Some(checked.uid) == before => checked.end(now),
            None if uid.is_none() => drop(self.entries.remove(&address)),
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
        let entry = self.entries.entry((namespace.into(), pin.target(source))).or_default();
        let mut earlier = entry.checked.take();
        let is_second_look = earlier.as_ref().is_some_and(|it| it.uid == uid);
        earlier.iter_mut().filter(|_| !is_second_look).for_each(|it| it.end(now));
        let (trusted, forged) = earlier.map_or((None, None), |it| (it.trusted, it.forged));
        let checked = if verdict == Verdict::Forged {
            let since = forged.map_or(data.created, |earlier| earlier.forgery.since.min(data.created));
            let forged = Forged {
                forgery: Forgery { source: source.clone(), pin, since, until: None },
                uid: object.text("metadata.uid").unwrap_or_default().into(),
                may_be_deleted: data.visibility == Visibility::Snapshot,
            };
            let trusted = trusted.filter(|_| !is_second_look);
            Checked { uid, verdict, keys: None, trusted, forged: Some(forged.into()) }
        } else {
            let keys = Some(KeyNames::of(data)).filter(|keys| keys.bytes() <= MAX_KEY_BYTES);
            Checked { uid, verdict, keys, trusted: Some(claim.content()), forged }
        };
        entry.checked = Some(checked.into());
        self.trim();
    }

    /// Of the object with this uid or, with `None`, of the one that the watch shows. `None` if that is unchecked.
    pub fn verdict(&self, address: &Address, uid: Option<Uid>) -> Option<Verdict> {
        let Entry { listed, checked } = self.entries.get(address)?;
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
        self.checked(address)?.forged.as_deref()
    }

    pub fn all_forged(&self) -> impl Iterator<Item = (&Address, &Forged)> {
        self.entries.iter().filter_map(|(address, entry)| Some((address, entry.checked.as_ref()?.forged.as_deref()?)))
    }

    /// The object is gone, and so are the pods that may have read it.
    pub fn close(&mut self, address: &Address, forged: &Forged) {
        if let Some(checked) = self.entries.get_mut(address).and_then(|entry| entry.checked.as_mut()) {
            checked.forged.take_if(|it| it.uid == forged.uid);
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

    fn checked(&self, address: &Address) -> Option<&Checked> {
        self.entries.get(address)?.checked.as_deref()
    }

    fn trim(&mut self) {
        if self.entries.len() > self.listed + MAX_GONE {
            self.entries.retain(|_, entry| entry.listed.is_some());
        }
    }
}

impl Checked {
    /// Its object is gone.
    fn end(&mut self, now: Timestamp) {
        self.keys = None;
        if let Some(forged) = &mut self.forged {
            forged.forgery.until.get_or_insert(now);
        }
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
