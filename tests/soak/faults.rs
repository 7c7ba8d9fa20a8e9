//! What goes wrong. A fault begins, takes a turn halfway through its operations, and ends.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use jiff::Timestamp;

use self::Fault::{
    Answer, Compact, Delay, Drop, FreezeLeader, KillBoth, KillFollower, KillLeader, RestartApiServer, Restore,
    SecondWebhook, StallWatches,
};
use super::{
    Soak,
    audit::Audit,
    journal::{self, Journal, Moment},
    lag::IN_FLIGHT,
    objects::{name, uid},
    tally::Heading,
};
use crate::harness::{
    api::path,
    other_webhook::{Conduct, OtherWebhook, Turn},
    process::Process,
    proxy, rollouts, wait_until,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    KillLeader,
    KillFollower,
    /// No webhook answers either.
    KillBoth,
    FreezeLeader,
    RestartApiServer,
    /// etcd goes back to a backup, and its revision with it.
    Restore,
    Compact,
    Delay,
    Drop,
    StallWatches,
    Answer(u16),
    SecondWebhook,
}

/// The short run meets the first five. With those come an API server's restart, stalled watches and lost answers.
pub const DECK: [Fault; 13] = [
    KillLeader,
    KillBoth,
    Restore,
    Compact,
    SecondWebhook,
    FreezeLeader,
    Delay,
    Answer(429),
    Answer(500),
    Drop,
    KillFollower,
    RestartApiServer,
    StallWatches,
];

const SECOND_WEBHOOKS: [(Turn, Conduct); 6] = [
    (Turn::Last, Conduct::RewritesImages),
    (Turn::After, Conduct::OverwritesAnnotations),
    (Turn::Before, Conduct::RewritesImages),
    (Turn::Before, Conduct::OverwritesAnnotations),
    (Turn::After, Conduct::RewritesImages),
    (Turn::Before, Conduct::Hangs(1)),
];

/// A fault that is in force.
pub struct Strike {
    fault: Fault,
    /// How often it has come before. That picks among its variants.
    round: usize,
    second_webhook: Option<OtherWebhook>,
    backup: Option<Backup>,
}

struct Backup {
    etcd: PathBuf,
    /// The audit as it stood at `version`, which is from just before the copy.
    audit: Audit,
    version: u64,
    running_pods: HashSet<String>,
}

impl Strike {
    pub fn alters_templates(&self) -> bool {
        self.second_webhook.is_some()
    }
}

impl Soak {
    pub(super) fn begin(&mut self, fault: Fault, round: usize) {
        let mut strike = Strike { fault, round, second_webhook: None, backup: None };
        self.note_lag(fault);
        let length = self.dice.below(100) as u64;
        match fault {
            KillLeader => self.replicas.kill_leader(),
            KillFollower => self.replicas.kill_follower(),
            KillBoth => {
                self.replicas.kill_both();
                self.fleet.meet_an_outage(&self.tally);
            }
            // Every third time it outlasts its Lease.
            FreezeLeader if round.is_multiple_of(3) => self.replicas.freeze_leader(Duration::from_secs(18)),
            FreezeLeader => self.replicas.freeze_leader(Duration::from_secs(1 + length / 8)),
            RestartApiServer => {
                self.lab.plane.restart_api_server(|| {});
                self.await_rollouts_served();
            }
            Restore => strike.backup = Some(self.back_up()),
            Compact | StallWatches => self.replicas.proxy.set(proxy::Fault::StallWatches),
            Delay => self.replicas.proxy.set(proxy::Fault::Delay(Duration::from_millis(15 * length))),
            Drop => self.replicas.proxy.set(proxy::Fault::Drop),
            Answer(code) => self.replicas.proxy.set(proxy::Fault::Answer(code)),
            SecondWebhook => {
                let (turn, conduct) = SECOND_WEBHOOKS[round % SECOND_WEBHOOKS.len()];
                // With restamp's own out of reach, nothing would keep this one from taking the stamps off.
                if matches!(conduct, Conduct::OverwritesAnnotations) {
                    self.replicas.recover(&self.lab.plane);
                }
                let before = journal::now(&self.lab);
                strike.second_webhook = Some(OtherWebhook::start(&self.lab, turn, conduct));
                std::thread::sleep(IN_FLIGHT.unsigned_abs());
                self.audit.webhook_arrival = before..journal::now(&self.lab);
            }
        }
        self.tally.count(Heading::Faults, fault);
        self.strike = Some(strike);
    }

    fn note_lag(&mut self, fault: Fault) {
        let (lag, now) = (&mut self.audit.lag, Moment { version: journal::now(&self.lab), at: Timestamp::now() });
        if matches!(fault, KillLeader | KillBoth) {
            lag.leader_died.get_or_insert(now);
        } else if !matches!(fault, KillFollower | SecondWebhook) {
            lag.watches_broke.get_or_insert(now);
        }
        if matches!(fault, FreezeLeader | Delay | Answer(_)) {
            lag.requests_slowed.get_or_insert(now);
        }
    }

    pub(super) fn turn(&mut self) {
        let strike = self.strike.as_mut().unwrap();
        match strike.fault {
            // Every third time the Lease has to run out by itself.
            KillLeader if strike.round % 3 != 2 => self.replicas.expire_lease(),
            KillBoth => {
                self.replicas.expire_lease();
                self.replicas.replenish();
            }
            Restore => {
                let backup = strike.backup.take().unwrap();
                self.restore(backup);
            }
            // restamp's watches have fallen behind by now, so they are cut off from where they would resume.
            Compact => {
                self.journal.catch_up(&self.lab);
                self.lab.plane.compact();
                self.journal.catch_up(&self.lab);
                self.replicas.proxy.set(proxy::Fault::Drop);
            }
            _ => {}
        }
    }

    pub(super) fn end(&mut self) {
        self.replicas.proxy.set(proxy::Fault::None);
        self.strike = None;
    }

    fn back_up(&mut self) -> Backup {
        let version = self.audit_so_far();
        let pods = self.lab.plane.api.list(&path("", "pod?fieldSelector=status.phase=Running"));
        self.fleet.back_up();
        let etcd = self.lab.plane.back_up();
        self.await_rollouts_served();
        Backup {
            etcd,
            audit: self.audit.clone(),
            version,
            running_pods: pods.iter().map(|it| uid(it).into()).collect(),
        }
    }

    fn restore(&mut self, backup: Backup) {
        self.audit_so_far();
        let Self { lab, real_rollouts, .. } = self;
        // Like Kubernetes' own controllers, it must not go on with its cache.
        real_rollouts.iter_mut().for_each(Process::kill);
        lab.plane.restore(&backup.etcd);
        std::fs::remove_dir_all(&backup.etcd).unwrap();
        real_rollouts.iter_mut().for_each(|controller| *controller = rollouts::spawn_real(&lab.plane));
        self.await_rollouts_served();
        self.journal = Journal::since(&self.lab, backup.version);
        let lost = std::mem::replace(&mut self.audit, backup.audit);
        self.audit.fleet.recall_verdicts(lost.fleet);
        // The stand-in kubelet starts no pod twice, and it may have started these on data that is lost now.
        for pod in self.lab.list("pod").iter().filter(|pod| !backup.running_pods.contains(uid(pod))) {
            self.lab.plane.api.delete(&self.lab.path(&format!("pod/{}", name(pod))));
        }
        self.fleet.restore(&backup.running_pods);
    }

    /// An API server is ready a moment before it serves its CRDs.
    fn await_rollouts_served(&self) {
        wait_until("Rollouts to be served", || self.lab.plane.api.get(&self.lab.path("rollout/beacon")).is_ok());
    }
}
