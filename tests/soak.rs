//! Seeded operations and faults against two replicas. `SOAK_OPERATIONS` and `SOAK_SEED` set the
//! length and the seed; there is one fault for every 50 operations.
//!
//! No value is ever used twice. So each restart by restamp must spend a source edit of its own, and
//! must bring digests that the workload has never had.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::StreamExt as _;
use k8s_openapi::api::apps::v1::Deployment;
use kube::runtime::{WatchStreamExt as _, watcher};
use serde_json::{Value, json};

use crate::harness::{
    RUNTIME,
    control_plane::{ControlPlane, RESTAMP_USER, WORKLOAD_CONTROLLERS},
    lab::Lab,
    manifest::{Manifest, deployment, source},
    proxy::{Fault, Proxy},
    restamp::{Restamp, await_webhook},
    service::Service,
    text, wait_for, wait_until,
};

scenarios![[every_change_is_rolled_out_once_under_faults]];

const WORKLOADS: u64 = 24;
const FAULT_EVERY: u64 = 50;
/// A later edit would cover up a missed one, so the end is not the only time to look.
const CHECK_EVERY: u64 = 250;
/// The pace of the operations, so that settles, Leases and rollouts all get their turn.
const STEP: Duration = Duration::from_millis(35);

/// `SplitMix64`.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        (mixed ^ (mixed >> 31)) % bound
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Strike {
    KillLeader,
    KillFollower,
    FreezeLeader,
    RestartApiServer,
    Compact,
    Delay,
    Drop,
    StallWatches,
    Answer(u16),
}

impl Strike {
    /// Each once, so that even a short run meets them all.
    fn shuffled(dice: &mut Dice) -> Vec<Self> {
        use Strike::{
            Answer, Compact, Delay, Drop, FreezeLeader, KillFollower, KillLeader, RestartApiServer, StallWatches,
        };
        let mut all = vec![
            KillLeader,
            KillFollower,
            FreezeLeader,
            RestartApiServer,
            Compact,
            Delay,
            Drop,
            StallWatches,
            Answer(429),
            Answer(500),
        ];
        all.sort_by_cached_key(|_| dice.below(u64::MAX));
        all
    }
}

/// What was done to one workload, by resource version: one etcd orders them all.
#[derive(Default)]
struct Story {
    image: u64,
    edits: Vec<u64>,
    owners_writes: BTreeSet<u64>,
    /// The owner's writes that changed the marks with no webhook there to put them back.
    bypasses: BTreeSet<u64>,
    /// How many `MayBeStale` Events it had when it was last seen on current config. They excuse nothing later.
    spent_warnings: usize,
}

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

fn manifest(n: u64, image: u64) -> Manifest {
    let web = deployment(&format!("web-{n}")).replicas(1).auto().image(&format!("app:{image}"));
    web.reads(&format!("secret/own-{n}"))
        .reads(&format!("configmap/shared-{}", n % 4))
        .spec(&json!({"revisionHistoryLimit": 3}))
}

struct Soak {
    lab: Lab,
    dice: Dice,
    proxy: Proxy,
    service: Service,
    replicas: Vec<Restamp>,
    stories: BTreeMap<u64, Story>,
    /// When the frozen replica is let go.
    thaw: Option<Instant>,
    strikes: Vec<Strike>,
    tally: BTreeMap<Strike, u32>,
}

impl Soak {
    fn spawn(&mut self) {
        self.replicas.push(Restamp::spawn(
            &self.proxy.kubeconfig,
            &["--leader-elect", "--storm-brake=false", &self.service.flag()],
        ));
        self.service.route(self.replicas.iter().map(|replica| replica.admission_port));
    }

    fn edit(&mut self, name: &str, value: u64, readers: impl Iterator<Item = u64>) {
        let written = self.lab.apply(&source(name, &[("value", &value.to_string())])).body;
        readers.for_each(|n| self.stories.entry(n).or_default().edits.push(version(&written)));
    }

    fn operate(&mut self, step: u64) {
        let n = self.dice.below(WORKLOADS);
        let (web, own) = (format!("deployment/web-{n}"), format!("secret/own-{n}"));
        let story = self.stories.entry(n).or_default();
        let (name, written) = match self.dice.below(100) {
            0..20 => return self.edit(&own, step, [n].into_iter()),
            20..22 => return self.edit(&format!("configmap/shared-{}", n % 4), step, (n % 4..WORKLOADS).step_by(4)),
            22..25 => return drop(self.lab.plane.api.delete(&self.lab.path(&own))),
            25..45 => {
                return drop(
                    self.lab
                        .plane
                        .api
                        .merge(&self.lab.path(&own), &json!({"metadata": {"labels": {"step": step.to_string()}}})),
                );
            }
            45..55 => ("scale", self.lab.patch(&web, &json!({"spec": {"replicas": 1 + step % 2}})).body),
            55..75 => {
                ("label", self.lab.patch(&web, &json!({"metadata": {"labels": {"step": step.to_string()}}})).body)
            }
            75..79 => {
                story.image = step;
                ("deploy", self.lab.apply(&manifest(n, step)).body)
            }
            79..82 => ("undo", undo(&self.lab, &web)),
            _ => ("replace", self.lab.replace(&manifest(n, story.image)).body),
        };
        if matches!(name, "deploy" | "undo" | "replace") && !written.is_null() {
            story.owners_writes.insert(version(&written));
            // An undo that the webhook overrules gets a warning, but one that it lets through does not.
            if name == "undo" || written["metadata"]["annotations"]["restamp.dev/applied"].is_null() {
                story.bypasses.insert(version(&written));
            }
        }
    }

    fn strike(&mut self) -> Strike {
        if self.strikes.is_empty() {
            self.strikes = Strike::shuffled(&mut self.dice);
        }
        let (strike, length) = (self.strikes.pop().unwrap(), self.dice.below(100));
        let count = self.tally.entry(strike).or_default();
        *count += 1;
        let is_odd = *count % 2 == 1;
        self.proxy.set(Fault::None);
        if matches!(strike, Strike::KillLeader | Strike::KillFollower | Strike::FreezeLeader) {
            self.await_thaw();
            self.replicas.sort_by_cached_key(|replica| replica.metric("restamp_leader ") == 0.0);
        }
        match strike {
            Strike::KillLeader | Strike::KillFollower => {
                self.replicas.remove(usize::from(strike == Strike::KillFollower));
                self.spawn();
            }
            Strike::FreezeLeader => {
                self.replicas[0].process.signal("STOP");
                self.service.route([self.replicas[1].admission_port]);
                // Every other time it outlasts its Lease.
                self.thaw = Some(Instant::now() + Duration::from_secs(if is_odd { 18 } else { 1 + length / 8 }));
            }
            Strike::RestartApiServer => self.lab.plane.restart_api_server(|| {}),
            Strike::Delay => self.proxy.set(Fault::Delay(Duration::from_millis(25 * length))),
            Strike::Drop => self.proxy.set(Fault::Drop),
            Strike::StallWatches | Strike::Compact => self.proxy.set(Fault::StallWatches),
            Strike::Answer(code) => self.proxy.set(Fault::Answer(code)),
        }
        strike
    }

    fn await_thaw(&mut self) {
        wait_until("the thaw", || {
            self.tend();
            self.thaw.is_none()
        });
    }

    /// Ends every fault, and waits until restamp has caught up.
    fn recover(&mut self) {
        self.proxy.set(Fault::None);
        self.await_thaw();
        wait_until("both replicas", || {
            self.tend();
            self.replicas.iter().all(|replica| matches!(replica.http("/readyz"), Some((200, _))))
        });
        self.lab.barrier();
    }

    /// As a kubelet would: lets go of what is frozen, and starts again what has ended.
    fn tend(&mut self) {
        if self.thaw.take_if(|thaw| *thaw < Instant::now()).is_some() {
            self.replicas.iter().for_each(|replica| replica.process.signal("CONT"));
            self.service.route(self.replicas.iter().map(|replica| replica.admission_port));
        }
        if let Some(ended) = self.replicas.iter_mut().position(|replica| replica.process.has_ended()) {
            let log = self.replicas.remove(ended).process.log();
            assert!(log.starts_with("restamp: cannot reach"), "{log}");
            self.spawn();
        }
    }
}

/// What `kubectl rollout undo` sends: an earlier revision's template and annotations.
fn undo(lab: &Lab, web: &str) -> Value {
    let Some(mut earlier) = lab.revisions(web).into_iter().find(|set| set["spec"]["replicas"] == 0) else {
        return Value::Null;
    };
    earlier["spec"]["template"]["metadata"]["labels"].as_object_mut().unwrap().remove("pod-template-hash");
    let patch = json!([
        {"op": "replace", "path": "/spec/template", "value": earlier["spec"]["template"]},
        {"op": "replace", "path": "/metadata/annotations", "value": earlier["metadata"]["annotations"]},
    ]);
    lab.plane.api.send("PATCH", &lab.path(web), "application/json-patch+json", &patch).ok().body
}

/// Returns how many restarts restamp made, and whether a change since the last may have been out of its
/// sight: there was a bypass, or pods were left waiting for a source.
fn audit(story: &Story, history: &[Value]) -> (usize, bool) {
    let digests = |object: &Value| {
        let record = text(&object["metadata"]["annotations"]["restamp.dev/applied"]);
        let mut sources = serde_json::from_str::<Value>(record).unwrap_or_default()["sources"].take();
        for entry in sources.as_object_mut().into_iter().flat_map(|sources| sources.values_mut()) {
            entry.as_object_mut().unwrap().remove("witness");
        }
        sources.to_string()
    };
    let (mut seen, mut spent, mut restarts, mut last) = (BTreeSet::new(), 0, 0, 0);
    for (before, after) in history.iter().zip(&history[1..]) {
        let at = version(after);
        seen.insert(digests(before));
        // A gap in the watch may hide an owner's write.
        let has_gap = after["metadata"]["generation"].as_i64()
            > before["metadata"]["generation"].as_i64().map(|generation| generation + 1);
        let is_owners = story.owners_writes.contains(&at) || has_gap;
        if story.bypasses.contains(&at) || has_gap {
            // It may have brought back an old record, which costs one rollout.
            (seen, spent) = (BTreeSet::new(), spent.max(1) - 1);
        }
        if before["spec"]["template"] != after["spec"]["template"] && !is_owners {
            (spent, restarts, last) = (spent + 1, restarts + 1, at);
            assert!(
                spent <= story.edits.iter().filter(|edit| **edit < at).count(),
                "a restart with no edit: {before} then {after}"
            );
            assert!(!seen.contains(&digests(after)), "a restart for nothing new: {before} then {after}");
        }
    }
    let lacks_a_source = |object: &Value| version(object) > last && digests(object).contains(":{}");
    (restarts, story.bypasses.last() > Some(&last) || history.iter().any(lacks_a_source))
}

fn await_outcome(lab: &Lab, n: u64, story: &mut Story, may_be_unseen: bool) -> &'static str {
    let (web, own) = (format!("deployment/web-{n}"), lab.path(&format!("secret/own-{n}")));
    let warnings = || lab.events(&web).iter().filter(|event| event.contains("MayBeStale")).count();
    let is_blocked = || lab.mark(&web, "pending").is_some() && !lab.plane.api.get(&own).is_ok();
    let is_warned = || may_be_unseen && warnings() > story.spent_warnings && lab.running(&web).is_ok();
    let outcome =
        wait_for(&format!("{web} to be on current config, or visibly not"), || match lab.on_current_config(&web) {
            Ok(()) => Ok("current"),
            Err(_) if is_blocked() => Ok("blocked"),
            Err(_) if is_warned() => Ok("warned"),
            Err(why) => Err(format!("{why}; {}", lab.get(&web)["metadata"]["annotations"])),
        });
    if outcome == "current" {
        story.spent_warnings = warnings();
    }
    outcome
}

/// With no fault in force, a replace has no excuse.
fn assert_a_replace_keeps_the_marks(lab: &Lab, n: u64) {
    let marks =
        |object: &Value| json!([object["spec"]["template"], object["metadata"]["annotations"]["restamp.dev/applied"]]);
    wait_for("a replace that keeps the marks", || {
        let live = lab.get(&format!("deployment/web-{n}"));
        let bare = manifest(n, 0).image(text(&live["spec"]["template"]["spec"]["containers"][0]["image"]));
        let replaced = marks(&lab.replace_with(&bare, "dryRun=All").body);
        if replaced == marks(&live) { Ok(()) } else { Err(replaced.to_string()) }
    });
}

fn every_change_is_rolled_out_once_under_faults() {
    let setting = |name: &str, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (operations, seed) = (setting("SOAK_OPERATIONS", 500), setting("SOAK_SEED", 1));
    // The API server's own cache would hide a compaction.
    let lab = Lab::new(&Arc::new(ControlPlane::with(WORKLOAD_CONTROLLERS, &["--watch-cache=false"])));
    let (proxy, (replicas, stories, strikes, tally)) = (Proxy::start(&lab.plane, Fault::None), Default::default());
    let mut soak =
        Soak { lab, dice: Dice(seed), proxy, service: Service::start(), replicas, stories, thaw: None, strikes, tally };
    (0..2).for_each(|_| soak.spawn());
    soak.replicas.iter().for_each(Restamp::await_ready);
    await_webhook(&soak.lab.plane);

    let history = Arc::<Mutex<Vec<Value>>>::default();
    let (deployments, kept) =
        (kube::Api::<Deployment>::namespaced(soak.lab.plane.api.0.clone(), &soak.lab.namespace), history.clone());
    let watch = RUNTIME.spawn(
        watcher(deployments, watcher::Config::default()).default_backoff().applied_objects().for_each(move |object| {
            let slim = |object| {
                Manifest(json!(object)).merged(&json!({"status": null, "metadata": {"managedFields": null}})).0
            };
            kept.lock().unwrap().extend(object.ok().map(slim));
            std::future::ready(())
        }),
    );
    let history_of = |n: u64| {
        let (history, name) = (history.lock().unwrap(), format!("web-{n}"));
        history.iter().filter(|object| object["metadata"]["name"] == name).cloned().collect::<Vec<_>>()
    };
    for n in 0..WORKLOADS {
        soak.lab.set(&format!("secret/own-{n}"), "first");
        soak.lab.set(&format!("configmap/shared-{}", n % 4), "first");
        soak.lab.create(&manifest(n, 0));
    }

    let (mut strike, mut restarts, mut outcomes) = (None, 0, BTreeMap::<_, u32>::new());
    for step in 1..=operations {
        let started = Instant::now();
        soak.operate(step);
        soak.tend();
        // Each fault has its time before the check.
        if step % FAULT_EVERY == 1 {
            strike = Some(soak.strike());
        }
        // The watches have fallen behind by now, so they are cut off from where they would resume.
        if step % FAULT_EVERY == FAULT_EVERY / 2 && strike == Some(Strike::Compact) {
            soak.lab.plane.compact();
            soak.proxy.set(Fault::Drop);
        }
        if step % CHECK_EVERY == 0 || step == operations {
            soak.recover();
            restarts = 0;
            for (&n, story) in &mut soak.stories {
                let (_, may_be_unseen) = audit(story, &history_of(n));
                *outcomes.entry(await_outcome(&soak.lab, n, story, may_be_unseen)).or_default() += 1;
                assert_a_replace_keeps_the_marks(&soak.lab, n);
                restarts += audit(story, &history_of(n)).0;
            }
        }
        std::thread::sleep(STEP.saturating_sub(started.elapsed()));
    }
    watch.abort();
    let is_list = |request: &&Value| request["verb"] == "list" && request["objectRef"]["resource"] == "deployments";
    let lists = soak.lab.plane.audit(RESTAMP_USER).iter().filter(is_list).count();
    println!(
        "soak: seed {seed}, {operations} operations, {restarts} restarts, {lists} lists, {outcomes:?}, {:?}",
        soak.tally
    );
    assert!(restarts > 0);
}
