//! Evicting the pods that a snapshot has failed, and never in a loop.
//!
//! The webhook points a replacement at the source. Where only an admission policy sees it, it gets the same snapshot
//! again. So a workload loses the pods that it had at the first eviction, and no later ones. If the webhook did not
//! answer then, it gets one more such round once it does.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{chores::Chores, telling::Telling};
use crate::{
    cluster::client::{Result, pods},
    controller::reconcile::Reconciler,
    model::{
        group::Group,
        pin::Address,
        report::Notice,
        source::SourceRef,
        workload::{Owner, Pod},
    },
};

/// How long a snapshot must have troubled no pod for the next trouble to count as new.
const QUIET: Duration = Duration::from_mins(1);
const CAME_BACK: &str = "the pod before it had the same problem, so check that restamp's webhook is called for pods";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    Done,
    /// It is worth another try later.
    Refused,
    /// The pod is a replacement that has fared no better. With `for_good`, the webhook was up for it.
    Pointless {
        for_good: bool,
    },
}

pub struct Evictions<'a> {
    reconciler: &'a Reconciler,
    rounds: Mutex<HashMap<(Address, Option<Owner>), Round>>,
}

#[derive(Clone, Copy)]
struct Round {
    /// The creation of the newest pod that there was.
    newest: Timestamp,
    has_webhook: bool,
    troubled_at: Instant,
}

/// A pod that `snapshot` has failed.
pub struct Case<'a> {
    pub namespace: &'a Arc<str>,
    pub snapshot: SourceRef,
    pub pod: &'a Pod,
    /// The creation of the newest pinned pod in the namespace.
    pub newest: Timestamp,
}

impl<'a> Evictions<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        Self { reconciler, rounds: Mutex::default() }
    }

    pub fn forget_the_quiet(&self, chores: &BTreeMap<Arc<str>, Chores>) {
        let troubled = chores.iter().flat_map(|(namespace, it)| it.troubled().map(|it| (namespace.clone(), it)));
        let troubled: HashSet<_> = troubled.collect();
        self.rounds.lock().retain(|(address, _), round| {
            if troubled.contains(address) {
                round.troubled_at = Instant::now();
            }
            round.troubled_at.elapsed() < QUIET
        });
    }

    /// For when the snapshot's name has something else under it, so that a replacement fares differently.
    pub fn begin_again(&self, snapshot: &Address) {
        self.rounds.lock().retain(|(address, _), _| address != snapshot);
    }

    /// `notice` makes the words from the pod's name, and from why it stays, if it does.
    pub async fn evict(
        &self,
        Case { namespace, snapshot, pod, newest }: Case<'_>,
        telling: &Telling<'_>,
        notice: impl FnOnce(String, Option<String>) -> Notice,
    ) -> Result<Eviction> {
        let (group, id) = (telling.group_of(namespace, pod), ((namespace.clone(), snapshot), pod.owner.clone()));
        let earlier = self.rounds.lock().get(&id).copied();
        let round = match earlier {
            Some(round) if pod.created <= round.newest || round.has_webhook => round,
            _ => match (earlier, self.webhook_answers(group.as_ref()).await) {
                (Some(round), false) => round,
                (_, has_webhook) => Round { newest, has_webhook, troubled_at: Instant::now() },
            },
        };
        self.rounds.lock().insert(id, round);
        let (eviction, refusal) = if pod.created > round.newest {
            (Eviction::Pointless { for_good: round.has_webhook }, Some(CAME_BACK.to_owned()))
        } else {
            match pods::evict(&self.reconciler.cluster.api, namespace, pod).await {
                Ok(()) => (Eviction::Done, None),
                Err(error) if error.is_outdated() => return Ok(Eviction::Done),
                Err(error) if error.is_unanswered() => return Err(error),
                Err(error) => (Eviction::Refused, Some(error.to_string())),
            }
        };
        telling.tell(namespace, group.as_slice(), &pod.uid, &notice(pod.name.clone(), refusal));
        Ok(eviction)
    }

    /// restamp may create no pod, even in a dry run, so it asks about the workload. With none, there is one round.
    async fn webhook_answers(&self, group: Option<&Group>) -> bool {
        let Some(Group { holder, .. }) = group else { return true };
        let probed = self.reconciler.executor.try_out(holder.clone(), holder.marks.with_probe()).await;
        probed.is_ok_and(|probed| !probed.marks.has_probe())
    }
}
