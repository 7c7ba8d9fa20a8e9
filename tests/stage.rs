//! Where a test runs: in a namespace of the shared cluster, or in a cluster that it has to itself.

use std::{
    ops::Deref,
    sync::{Arc, Condvar, LazyLock, Mutex},
};

use serde_json::{Value, json};

use crate::harness::{
    api::path,
    control_plane::{ControlPlane, SYSTEM},
    items,
    lab::Lab,
    process::project,
    restamp::{APART, Restamp, give_admissions_time},
    rollouts,
};

/// A third of the tests need one, and they are those that sit out timers. A test that waits for one holds a thread.
const PRIVATE_CLUSTERS: usize = 4;

pub struct Shared {
    pub plane: Arc<ControlPlane>,
    pub restamp: Restamp,
}

pub static SHARED: LazyLock<Shared> = LazyLock::new(|| {
    let plane = cluster();
    let flags = ["--leader-elect=true", "--log-level=trace", APART];
    let restamp = Restamp::start(&plane, &flags);
    give_admissions_time(&plane);
    Shared { plane, restamp }
});

fn cluster() -> Arc<ControlPlane> {
    let plane = ControlPlane::start();
    rollouts::start_stand_in(&plane);
    plane.into()
}

/// A namespace beside other tests', with restamp running.
pub fn lab() -> Lab {
    Lab::beside_others(&SHARED.plane)
}

/// The clusters that are free. `None` is one that has yet to be started.
static POOL: LazyLock<Mutex<Vec<Option<Arc<ControlPlane>>>>> = LazyLock::new(|| vec![None; PRIVATE_CLUSTERS].into());
static RETURNED: Condvar = Condvar::new();

/// A cluster in which restamp is not installed, for tests that start, stop and configure it.
pub struct Private {
    lab: Option<Lab>,
}

pub fn private() -> Private {
    let free = RETURNED.wait_while(POOL.lock().unwrap(), |pool| pool.is_empty()).unwrap().pop().unwrap();
    let mut private = Private { lab: None };
    private.lab = Some(Lab::new(&free.unwrap_or_else(cluster)));
    private
}

impl Private {
    pub fn start(&self, flags: &[&str]) -> Restamp {
        Restamp::start(&self.plane, flags)
    }

    /// Runs `test` while restamp has no right to these resources.
    pub fn without_rights(&self, resources: &[&str], test: impl FnOnce()) {
        let role = self.get("clusterrole/restamp");
        let stays = |rule: &&Value| resources.iter().all(|resource| rule["resources"] != json!([resource]));
        self.patch(
            "clusterrole/restamp",
            &json!({"rules": items(&role["rules"]).iter().filter(stays).collect::<Vec<_>>()}),
        );
        test();
        self.plane.apply_file(&project("webhook-config/rbac.yaml"));
    }

    pub fn uninstall(&self) {
        for object in
            ["mutatingwebhookconfiguration/restamp", "secret/restamp-key", "secret/restamp-ca", "lease/restamp"]
        {
            self.plane.api.delete(&path(SYSTEM, object));
        }
    }
}

impl Deref for Private {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        self.lab.as_ref().unwrap()
    }
}

/// A test that failed may have left anything behind, so its cluster is not used again.
impl Drop for Private {
    fn drop(&mut self) {
        let plane = (!std::thread::panicking()).then(|| {
            self.uninstall();
            self.plane.clone()
        });
        self.lab = None;
        POOL.lock().unwrap().push(plane);
        RETURNED.notify_one();
    }
}
