//! Every write to the soak's kinds of object, in etcd's own order and with no gap.
//!
//! If `SOAK_JOURNAL` names a file, each is added to it as it comes, for whoever has a failure to explain.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Write as _,
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{AsyncBufReadExt as _, StreamExt as _};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::objects::version;
use crate::harness::{
    RUNTIME,
    api::path,
    lab::Lab,
    manifest::{Manifest, daemon_set, deployment, rollout, source, stateful_set},
    process::unique,
    wait_for,
};

const KINDS: [&str; 8] =
    ["namespace", "configmap", "secret", "deployment", "statefulset", "daemonset", "rollout", "pod"];

/// A place in etcd's order, and the time at which the soak learned of it.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub version: u64,
    pub at: Timestamp,
}

pub struct Entry {
    pub moment: Moment,
    pub object: Value,
    pub is_deleted: bool,
}

#[derive(Default)]
struct Pages {
    unread: BTreeMap<u64, Entry>,
    /// How far the watch of each kind has got.
    reached: BTreeMap<&'static str, u64>,
    last_error: Value,
    copy: Option<File>,
}

pub struct Journal {
    pages: Arc<Mutex<Pages>>,
    watches: Vec<tokio::task::JoinHandle<()>>,
}

/// The cluster's resource version.
pub fn now(lab: &Lab) -> u64 {
    version(&lab.plane.api.get(&lab.path("podtemplate")).ok().body)
}

/// One object of each kind that restamp does not follow. A write to it shows when that kind's watch has caught up.
pub fn create_beacons(lab: &Lab) {
    let core = |kind| Manifest(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "beacon"}}));
    let beacons = [
        core("Namespace"),
        source("configmap/beacon", &[]),
        source("secret/beacon", &[]),
        deployment("beacon").replicas(0),
        stateful_set("beacon").replicas(0),
        daemon_set("beacon").pod_spec(&json!({"nodeSelector": {"no": "node"}})),
        rollout("beacon").replicas(0),
        core("Pod").spec(&deployment("beacon").template()["spec"]),
    ];
    beacons.iter().for_each(|beacon| drop(lab.create(beacon)));
}

impl Journal {
    /// Of the writes after that version.
    pub fn since(lab: &Lab, start: u64) -> Self {
        let open = |file| File::options().create(true).append(true).open(file).unwrap();
        let pages =
            Arc::new(Mutex::new(Pages { copy: std::env::var_os("SOAK_JOURNAL").map(open), ..Pages::default() }));
        let watch = |kind| RUNTIME.spawn(follow(lab.plane.api.0.clone(), path("", kind), kind, start, pages.clone()));
        Self { watches: KINDS.map(watch).into(), pages }
    }

    /// Returns a version up to which it has every write, and which is later than any so far.
    pub fn catch_up(&self, lab: &Lab) -> u64 {
        let flash = json!({"metadata": {"labels": {"flash": unique("flash")}}});
        let flashes = KINDS.map(|kind| (kind, version(&lab.patch(&format!("{kind}/beacon"), &flash).body)));
        wait_for("the journal to catch up", || {
            let Pages { reached, last_error, .. } = &*self.pages.lock().unwrap();
            let behind = flashes.iter().find(|(kind, flash)| reached.get(kind) < Some(flash));
            behind.map_or(Ok(flashes[0].1), |(kind, _)| Err(format!("{kind}: {last_error}")))
        })
    }

    /// The writes up to that version which have not been taken yet.
    pub fn take(&self, until: u64) -> impl Iterator<Item = Entry> + use<> {
        let unread = &mut self.pages.lock().unwrap().unread;
        let later = unread.split_off(&(until + 1));
        std::mem::replace(unread, later).into_values()
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.watches.iter().for_each(tokio::task::JoinHandle::abort);
    }
}

/// It always resumes and never lists, since a list would hide the writes between.
async fn follow(client: kube::Client, url: String, kind: &'static str, mut reached: u64, pages: Arc<Mutex<Pages>>) {
    loop {
        let request = http::Request::get(format!("{url}?watch=true&resourceVersion={reached}")).body(Vec::new());
        if let Ok(stream) = client.request_stream(request.unwrap()).await {
            let mut lines = pin!(stream.lines());
            while let Some(Ok(line)) = lines.next().await {
                // A server that is killed may leave half a line.
                let Ok(mut event) = line.parse::<Value>() else { break };
                let (mut pages, object) = (pages.lock().unwrap(), event["object"].take());
                if event["type"] == "ERROR" {
                    pages.last_error = object;
                    break;
                }
                pages.copy.iter_mut().for_each(|file| writeln!(file, "{} {line}", Timestamp::now()).unwrap());
                reached = version(&object);
                pages.reached.insert(kind, reached);
                let moment = Moment { version: reached, at: Timestamp::now() };
                pages.unread.insert(reached, Entry { moment, object, is_deleted: event["type"] == "DELETED" });
            }
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
