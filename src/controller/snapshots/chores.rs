//! What there is to mend in each namespace, as far as the watches show.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use crate::{
    cluster::cache::{Forged, Found, SnapshotUsers},
    controller::reconcile::Reconciler,
    model::{
        pin::Wait,
        source::{HashingKey, Pin, SourceRef},
    },
};

#[derive(Default)]
pub struct Chores {
    /// The snapshots of templates and running pods whose content has yet to be checked. That of an old revision is
    /// checked when it is next used.
    pub unchecked: BTreeSet<(SourceRef, Pin)>,
    /// Those that are gone, less those that are known to be lost.
    pub vanished: BTreeSet<(SourceRef, Pin)>,
    /// Those that some pod waits for, and that are gone, or may lack one of its keys.
    pub awaited: BTreeSet<(SourceRef, Pin)>,
    pub forged: Vec<Forged>,
    /// Stands for the waiting pods, their sources and the forgeries. While it stays, another look finds the same.
    pub state: u64,
}

impl Chores {
    pub fn find(reconciler: &Reconciler, users: &SnapshotUsers, key: &HashingKey) -> BTreeMap<Arc<str>, Self> {
        let Reconciler { cluster, defaults, .. } = reconciler;
        let mut all = BTreeMap::<Arc<str>, Self>::new();
        let mut note = |namespace: &Arc<str>, source: &SourceRef, pin: Pin, is_in_use: bool| {
            let found = cluster.sources.index().found(namespace, &pin.target(source));
            let may_come_back = || cluster.snapshots.known_loss(namespace, source, pin, key).is_none();
            match found {
                _ if !defaults.pinnable.includes(source.kind) => {}
                None if is_in_use => {
                    _ = all.entry(namespace.clone()).or_default().unchecked.insert((source.clone(), pin))
                }
                Some(Found::Missing) if pin != Pin::Absent && may_come_back() => {
                    all.entry(namespace.clone()).or_default().vanished.insert((source.clone(), pin));
                }
                _ => {}
            }
        };
        for member in cluster.workloads.pinned() {
            member.marks.pins.read().iter().for_each(|(source, pin)| note(&member.id().namespace, source, pin, true));
        }
        users.each(|namespace, user| {
            user.pins().for_each(|(source, pin)| note(namespace, source, pin, user.has_followed_its_pins));
        });

        users.each_by_name(|namespace, name, user| {
            for Wait { source, pin, keys } in
                user.waits_for.iter().filter(|it| defaults.pinnable.includes(it.source.kind))
            {
                let (index, address) = (cluster.sources.index(), (namespace.clone(), pin.target(source)));
                let found = index.found(namespace, &address.1);
                let may_lack_a_key = || !index.ledger.keys(&address).unwrap_or_default().has_all(keys);
                if found.is_some_and(|found| found == Found::Missing || (found.is_trusted() && may_lack_a_key())) {
                    let chores = all.entry(namespace.clone()).or_default();
                    chores.awaited.insert((source.clone(), *pin));
                    chores.add_to_state((name, pin, [source, &address.1].map(|it| index.version(namespace, it))));
                }
            }
        });
        for ((namespace, _), forged) in cluster.sources.index().ledger.all_forged() {
            let chores = all.entry(namespace.clone()).or_default();
            chores.forged.push(forged.clone());
            chores.add_to_state(forged);
        }
        all
    }

    /// The snapshots that some pod may have to be evicted for.
    pub fn troubled(&self) -> impl Iterator<Item = SourceRef> {
        let awaited = self.awaited.iter().map(|(source, pin)| pin.target(source));
        awaited.chain(self.forged.iter().map(|forged| forged.forgery.name()))
    }

    /// In any order.
    fn add_to_state(&mut self, part: impl Hash) {
        self.state = self.state.wrapping_add(BuildHasherDefault::<DefaultHasher>::default().hash_one(part));
    }
}
