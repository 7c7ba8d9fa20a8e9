//! Filling a cluster.

use base64::prelude::*;

use crate::{
    controllers,
    harness::{
        api::{JSON, path},
        manifest::source,
        wait_until,
    },
    rig::{Rig, each, opted_in},
};

pub const PER_NAMESPACE: usize = 100;
pub const PODS_EACH: usize = 4;
/// In the large cluster, of half a MiB each. Any more are small: the API server needs ten times what it stores.
const UNFOLLOWED: usize = 2048;

#[derive(Clone, Copy)]
pub struct Cluster {
    pub name: &'static str,
    pub workloads: usize,
    /// So many of them are there already, from a smaller cluster.
    pub inherited: usize,
    pub source_kib: usize,
    /// As a client-side apply leaves them, with a copy of the data in their metadata.
    pub has_last_applied: bool,
    pub is_pinned: bool,
}

pub const LARGE: Cluster = Cluster {
    name: "large cluster",
    workloads: 5000,
    inherited: 500,
    source_kib: 1,
    has_last_applied: false,
    is_pinned: false,
};

impl Cluster {
    /// Workloads with two sources each, and their share of the Secrets that nothing follows.
    /// Any earlier workloads of the same names go first, so that restamp has them to adopt.
    pub fn grow(self, rig: &Rig) {
        let (api, [large, small]) = (&rig.plane.api, [512, 1].map(|kib| BASE64_STANDARD.encode("x".repeat(kib << 10))));
        for home in self.namespaces() {
            rig.namespace(&home);
            api.delete(&path(&home, "deployment")).ok();
        }
        each(self.inherited..self.workloads, |n| {
            let (home, sources) = (home(n), [format!("secret/web-{n}"), format!("configmap/web-{n}")]);
            sources.iter().for_each(|name| self.write(rig, n, name, "x"));
            let web = opted_in(&format!("web-{n}")).reads(&sources[0]).reads(&sources[1]);
            api.create(&home, &if self.is_pinned { web.pinned() } else { web }.0).ok();
            if n * UNFOLLOWED / LARGE.workloads != (n + 1) * UNFOLLOWED / LARGE.workloads {
                let blob = if n < LARGE.workloads { &large } else { &small };
                let body = format!(r#"{{"metadata":{{"name":"unfollowed-{n}"}},"data":{{"blob":"{blob}"}}}}"#);
                let reply = api.send_bytes("POST", &path(&home, "secret"), JSON, body.into());
                assert!(reply.is_ok() || reply.status == 409, "{reply:?}");
            }
        });
    }

    pub fn edit_config_maps(self, rig: &Rig, letter: &str) {
        each(0..self.workloads, |n| self.write(rig, n, &format!("configmap/web-{n}"), letter));
    }

    /// Until there are so many of each ConfigMap.
    pub fn await_snapshots(self, rig: &Rig, revisions: usize) {
        for home in self.namespaces() {
            wait_until("the snapshots", || {
                let config_maps = rig.plane.api.list(&path(&home, "configmap"));
                config_maps.iter().filter(|it| it["immutable"] == true).count() == revisions * PER_NAMESPACE
            });
        }
    }

    pub fn roll_out(self, rig: &Rig, pods: usize) {
        self.namespaces().for_each(|home| controllers::roll_out(rig, &home, pods));
    }

    fn namespaces(self) -> impl Iterator<Item = String> {
        (self.inherited..self.workloads).step_by(PER_NAMESPACE).map(home)
    }

    fn write(self, rig: &Rig, n: usize, name: &str, letter: &str) {
        let value = letter.repeat(256 * self.source_kib);
        let mut manifest = source(name, &["a", "b", "c", "d"].map(|key| (key, value.as_str())));
        if self.has_last_applied {
            let copy = manifest.0.to_string();
            manifest = manifest.with("kubectl.kubernetes.io/last-applied-configuration", &copy);
        }
        rig.plane.api.apply(&home(n), &manifest.0, "bench").ok();
    }
}

pub fn home(n: usize) -> String {
    format!("team-{}", n / PER_NAMESPACE)
}
