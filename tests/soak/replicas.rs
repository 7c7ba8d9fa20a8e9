//! Two replicas of restamp, behind a Service, that reach the API server through a proxy.

use std::time::{Duration, Instant};

use jiff::SignedDuration;
use serde_json::json;

use crate::harness::{
    api::{Api, path},
    control_plane::{ControlPlane, RESTAMP_USER, SYSTEM},
    proxy::{Fault, Proxy},
    restamp::{Restamp, await_webhook},
    service::Service,
    wait_until,
};

const FLAGS: [&str; 4] = ["--leader-elect", "--storm-brake=false", "--snapshot-grace=20s", "--pin-secrets"];
/// A pod on bad config lasts one second.
pub const STAGE_PAUSE: SignedDuration = SignedDuration::from_secs(3);

pub struct Replicas {
    pub proxy: Proxy,
    service: Service,
    api: Api,
    running: Vec<Restamp>,
    /// When the frozen one is let go.
    thaw: Option<Instant>,
}

impl Replicas {
    pub fn start(plane: &ControlPlane) -> Self {
        let pins_secrets = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "delete"]}]);
        plane.grant(RESTAMP_USER, None, "pin-secrets", &pins_secrets);
        let (proxy, service) = (Proxy::start(plane, Fault::None), Service::start());
        let mut replicas = Self { proxy, service, api: plane.api.clone(), running: Vec::new(), thaw: None };
        replicas.replenish();
        replicas.recover(plane);
        replicas
    }

    /// Starts as many as are missing. They get requests at once, ready or not.
    pub fn replenish(&mut self) {
        let (service, pause) = (self.service.flag(), format!("--stage-pause={STAGE_PAUSE:#}"));
        let flags = [&FLAGS[..], &[&service, &pause]].concat();
        self.running.resize_with(2, || Restamp::spawn(&self.proxy.kubeconfig, &flags));
        self.route();
    }

    fn route(&self) {
        let awake = self.running.iter().skip(self.thaw.iter().len());
        self.service.route(awake.map(|replica| replica.admission_port));
    }

    /// Waits for a leader, and puts it first.
    fn find_leader(&mut self) {
        wait_until("a leader", || {
            self.tend();
            let leader = self.thaw.is_none().then(|| self.running.iter().position(Restamp::leads)).flatten();
            leader.inspect(|leader| self.running.swap(0, *leader)).is_some()
        });
    }

    pub fn kill_leader(&mut self) {
        self.find_leader();
        self.running.remove(0);
        self.replenish();
    }

    pub fn kill_follower(&mut self) {
        self.find_leader();
        self.running.remove(1);
        self.replenish();
    }

    pub fn kill_both(&mut self) {
        self.find_leader();
        self.running.clear();
    }

    /// For a holder that is dead. It spares the 15 seconds in which the operations would run on with no leader.
    pub fn expire_lease(&self) {
        self.api.merge(&path(SYSTEM, "lease/restamp"), &json!({"spec": {"holderIdentity": null}})).ok();
    }

    pub fn freeze_leader(&mut self, length: Duration) {
        self.find_leader();
        self.running[0].process.signal("STOP");
        self.thaw = Some(Instant::now() + length);
        self.route();
    }

    /// As a kubelet would: lets go of what is frozen, and starts again what has ended.
    pub fn tend(&mut self) {
        if self.thaw.take_if(|thaw| *thaw < Instant::now()).is_some() {
            self.running[0].process.signal("CONT");
            self.route();
        }
        if let Some(ended) = self.running.iter_mut().position(|replica| replica.process.has_ended()) {
            let log = self.running.remove(ended).process.log();
            assert!(log.starts_with("restamp: cannot reach"), "{log}");
            self.replenish();
        }
    }

    /// Returns once one leads, both serve, and no watch is failing.
    pub fn recover(&mut self, plane: &ControlPlane) {
        let is_failing = |series: &str| series.starts_with("restamp_watch_up") && series.ends_with(" 0");
        let is_well = |replica: &Restamp| {
            matches!(replica.http("/readyz"), Some((200, _)))
                && replica.http("/metrics").is_some_and(|(_, metrics)| !metrics.lines().any(is_failing))
        };
        self.find_leader();
        wait_until("both replicas", || {
            self.tend();
            self.running.iter().all(is_well)
        });
        await_webhook(plane);
    }
}
