//! Who is told of a snapshot's trouble, and that nobody is told the same at each try.

use std::{
    collections::HashMap,
    hash::{BuildHasher as _, RandomState},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::warn;

use crate::{
    controller::reconcile::Reconciler,
    model::{
        group::{Group, Member},
        report::{Notice, Report},
        source::{Pin, SourceRef},
        workload::{Owner, Pod},
    },
};

const REPEAT_AFTER: Duration = Duration::from_mins(30);
const MAX_TOLD: usize = 4096;
/// About one snapshot, which any number of workloads may share.
const MAX_WORKLOADS: usize = 16;

pub struct Telling<'a> {
    reconciler: &'a Reconciler,
    hasher: RandomState,
    told: Mutex<HashMap<u64, Instant>>,
}

impl<'a> Telling<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        Self { reconciler, hasher: RandomState::new(), told: Mutex::default() }
    }

    pub fn groups(&self, namespace: &str) -> impl Iterator<Item = Group> {
        let workloads = &self.reconciler.cluster.workloads;
        workloads.ids().into_iter().filter(move |id| *id.namespace == *namespace).filter_map(|id| workloads.group(&id))
    }

    /// The group that has the template of the pod.
    pub fn group_of(&self, namespace: &str, pod: &Pod) -> Option<Group> {
        self.groups(namespace).find(|it| it.holder.workload.target().is_none() && it.members().any(|it| owns(it, pod)))
    }

    /// `occasion` tells this notice from an earlier one with the same words.
    pub fn tell(&self, namespace: &str, groups: &[Group], occasion: &str, notice: &Notice) {
        let (mut told, id) = (self.told.lock(), self.hasher.hash_one((namespace, occasion, notice.to_string())));
        told.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        if told.len() >= MAX_TOLD {
            told.clear();
        }
        if told.contains_key(&id) {
            return;
        }
        told.insert(id, Instant::now());
        if groups.is_empty() {
            warn!(namespace, reason = notice.reason(), "{notice}");
        }
        groups.iter().for_each(|group| self.reconciler.publish(Report::on_group(group, notice.clone())));
    }

    /// The groups that pin the snapshot or, if it is of an old revision, its source.
    pub fn pinning(&self, namespace: &str, snapshot: &SourceRef) -> Vec<Group> {
        let is_exact = |group: Group| {
            let pins = group.holder.marks.pins.read();
            let exact = pins.iter().filter_map(|(source, pin)| Some(Pin::named(snapshot, source)? == pin)).max()?;
            Some((exact, group))
        };
        let (exact, others): (Vec<_>, _) = self.groups(namespace).filter_map(is_exact).partition(|(exact, _)| *exact);
        (if exact.is_empty() { others } else { exact })
            .into_iter()
            .map(|(_, group)| group)
            .take(MAX_WORKLOADS)
            .collect()
    }
}

pub fn owns(member: &Member, pod: &Pod) -> bool {
    Owner::all(&member.workload).any(|owner| pod.owner == Some(owner))
}
