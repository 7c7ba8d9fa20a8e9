//! Beside the real Reloader and the real Wave. They listen on fixed ports, so one runs at a time.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use base64::prelude::*;
use serde_json::{Value, json};

use crate::{
    harness::{
        argo_cd::{self, App},
        control_plane::ControlPlane,
        kubelet::CRASHING,
        lab::Lab,
        manifest::{Manifest, deployment, referrer, rollout, stateful_set},
        process::{Process, given, scratch, unique},
        restamp::Restamp,
        rollouts, wait_until,
    },
    stage::private,
};

scenarios![
    needs &["RELOADER_BIN"] => [restamp_takes_over_from_reloader],
    needs &["WAVE_BIN"] => [restamp_takes_over_from_wave, restamp_takes_over_from_wave_with_its_webhook],
    needs &comparing("RELOADER_BIN") => [the_readme_is_right_about_reloader, the_readme_is_right_about_restamp],
    needs &comparing("WAVE_BIN") => [the_readme_is_right_about_wave],
];

static PORTS: Mutex<()> = Mutex::new(());

const RESTAMP: &str = "restamp.dev/auto";
const RELOADER: &str = "reloader.stakater.com/auto";
const WAVE: &str = "wave.pusher.com/update-on-config-change";

/// Returns once Reloader or Wave is at work, and has dealt with the Secrets and Deployments written so far.
/// Each works through one queue in order.
fn await_peer(lab: &Lab, opt_in: &str) {
    let name = unique("canary");
    let secret = format!("secret/{name}");
    lab.set(&secret, "0");
    let (canary, mut writes) = (lab.deploy(&deployment(&name).replicas(0).with(opt_in, "true").reads(&secret)), 0);
    wait_until("the old tool to be at work", || {
        writes += 1;
        lab.set(&secret, &writes.to_string());
        lab.rollouts(&canary) > 1
    });
    lab.delete(&canary);
}

fn take_over(opt_in: &str, start: impl FnOnce(&Lab) -> Process, remove: impl FnOnce(&Lab)) {
    let _ports = PORTS.lock();
    let lab = private();
    let peer = start(&lab);
    await_peer(&lab, opt_in);

    lab.set("secret/db", "1");
    let workloads = [deployment("web"), stateful_set("db")]
        .map(|manifest| lab.deploy(&manifest.with(opt_in, "true").reads("secret/db")));
    lab.set("secret/db", "2");
    wait_until("the old tool's own restart", || {
        workloads.iter().all(|workload| lab.on_current_config(workload).is_ok())
    });
    let so_far = workloads.each_ref().map(|workload| lab.rollouts(workload));
    let expect = |more| lab.expect_all(&[(&workloads[0], so_far[0] + more), (&workloads[1], so_far[1] + more)]);

    let _restamp = lab.start(&["--settle=5s"]);
    expect(0);
    lab.set("secret/db", "3");
    expect(1);

    drop(peer);
    remove(&lab);
    lab.restamp(&["migrate", "--apply"]).ok();
    lab.set("secret/db", "4");
    expect(2);
}

fn restamp_takes_over_from_reloader() {
    take_over(RELOADER, |lab| reloader(lab, &[]), |_| {});
}

fn restamp_takes_over_from_wave() {
    take_over(WAVE, |lab| Process::spawn("wave", lab.plane.aim(&mut Command::new(given("WAVE_BIN")))), |_| {});
}

fn restamp_takes_over_from_wave_with_its_webhook() {
    take_over(WAVE, wave_with_its_webhook, |lab| lab.delete("mutatingwebhookconfiguration/wave"));
}

fn reloader(lab: &Lab, flags: &[&str]) -> Process {
    Process::spawn("reloader", lab.plane.aim(&mut Command::new(given("RELOADER_BIN"))).args(flags))
}

fn wave_with_its_webhook(lab: &Lab) -> Process {
    let (home, pair) = (scratch("wave"), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let directory = home.join("k8s-webhook-server/serving-certs");
    std::fs::create_dir_all(&directory).unwrap();
    std::fs::write(directory.join("tls.crt"), pair.cert.pem()).unwrap();
    std::fs::write(directory.join("tls.key"), pair.signing_key.serialize_pem()).unwrap();
    let webhook = |kind| {
        json!({
            "name": format!("{kind}.wave.test"), "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun", "failurePolicy": "Ignore",
            "clientConfig": {"url": format!("https://127.0.0.1:9443/mutate-apps-v1-{kind}"), "caBundle": BASE64_STANDARD.encode(pair.cert.pem())},
            "rules": [{"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [format!("{kind}s")]}],
        })
    };
    let webhooks = ["deployment", "statefulset"].map(webhook);
    let registration = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "wave"}, "webhooks": webhooks});
    lab.plane.api.apply("", &registration, "harness").ok();
    let wave = Process::spawn(
        "wave",
        lab.plane.aim(&mut Command::new(given("WAVE_BIN"))).arg("--enable-webhooks").env("TMPDIR", home),
    );
    let probe = || {
        lab.plane
            .api
            .send("POST", &lab.path("deployment?dryRun=All"), "application/json", &deployment("x").with(WAVE, "true").0)
            .body
    };
    wait_until("Wave's webhook", || probe().to_string().contains("wave.pusher.com/config-hash"));
    wave
}

fn comparing(peer: &'static str) -> Vec<&'static str> {
    [&[peer], rollouts::REAL, argo_cd::PROGRAMS].concat()
}

const SHARING: usize = 10;

/// One column of the README's comparison. A number is a count of rollouts, unless it says otherwise.
#[derive(Clone, Debug, PartialEq)]
struct Column {
    /// Of the workloads that share a ConfigMap: how many a crashing value reaches, and how many stay on it.
    bad_shared_change: [usize; 2],
    values_after_an_undo: Vec<String>,
    /// After a restart, by Argo CD's default sync, then with `Replace=true`, and by the latter with ignore rules.
    syncs: [i64; 3],
    /// With the other key in a variable, and in a volume's `items`.
    unread_key: [i64; 2],
    /// While the tool was down: a workload whose Secret changed, and one whose Secret did not.
    downtime: [i64; 2],
    /// Whether the pods got the change. The Rollout has a template of its own; or a `workloadRef`, and the annotation;
    /// or those, with Reloader's `restart` strategy and the Secret's name; or the annotation is on its Deployment.
    argo_rollouts: [bool; 4],
    opting_in: i64,
}

fn the_readme_is_right_about_restamp() {
    let expected = Column {
        bad_shared_change: [2, 0],
        values_after_an_undo: vec!["good".into(); 2],
        syncs: [0, 0, 0],
        unread_key: [0, 0],
        downtime: [1, 0],
        argo_rollouts: [true; 4],
        opting_in: 0,
    };
    with_argo(|plane| assert_eq!(column(plane, RESTAMP, &|lab| Restamp::start(&lab.plane, &[]).process), expected));
}

/// Under both of its strategies, with and without the flags that make it catch up at its start.
fn the_readme_is_right_about_reloader() {
    let usual = Column {
        bad_shared_change: [SHARING; 2],
        values_after_an_undo: vec!["bad".into(); 2],
        syncs: [0, 1, 0],
        unread_key: [1, 1],
        downtime: [0, 0],
        argo_rollouts: [true, false, false, true],
        opting_in: 0,
    };
    let catching_up = Column { downtime: [1, 1], ..usual.clone() };
    with_argo(|plane| {
        for strategy in ["--reload-strategy=env-vars", "--reload-strategy=annotations"] {
            for (more, expected) in
                [(&[][..], &usual), (&["--reload-on-create=true", "--sync-after-restart"], &catching_up)]
            {
                let flags = [&[strategy, "--is-Argo-Rollouts=true"], more].concat();
                assert_eq!(column(plane, RELOADER, &|lab| reloader(lab, &flags)), *expected, "{flags:?}");
            }
        }
    });
}

fn the_readme_is_right_about_wave() {
    let expected = Column {
        bad_shared_change: [SHARING; 2],
        values_after_an_undo: vec!["bad".into(); 2],
        syncs: [0, 0, 0],
        unread_key: [0, 1],
        downtime: [1, 0],
        argo_rollouts: [false, false, false, true],
        opting_in: 1,
    };
    with_argo(|plane| assert_eq!(column(plane, WAVE, &wave_with_its_webhook), expected));
}

fn with_argo(test: impl FnOnce(&Arc<ControlPlane>)) {
    let _ports = PORTS.lock();
    let plane = Arc::new(ControlPlane::start());
    let _argo = (rollouts::start_real(&plane), argo_cd::start(&plane));
    test(&plane);
}

fn column(plane: &Arc<ControlPlane>, opt_in: &str, start: &dyn Fn(&Lab) -> Process) -> Column {
    let tool = Tool { lab: Lab::new(plane), opt_in };
    let running = tool.start(start);
    Column {
        bad_shared_change: tool.bad_shared_change(),
        values_after_an_undo: tool.values_after_an_undo(),
        syncs: tool.syncs(),
        unread_key: tool.unread_key(),
        argo_rollouts: tool.argo_rollouts(),
        opting_in: tool.opting_in(),
        downtime: tool.downtime(running, start),
    }
}

struct Tool<'a> {
    lab: Lab,
    opt_in: &'a str,
}

impl Tool<'_> {
    /// Returns once the tool has listed the cluster. A peer's queue begins with that list, in the order of the names.
    /// A canary that got into it proves nothing about the Secrets after it; the next one does.
    fn start(&self, start: &dyn Fn(&Lab) -> Process) -> Process {
        let running = start(&self.lab);
        self.catch_up();
        running
    }

    fn catch_up(&self) {
        if self.opt_in == RESTAMP { self.lab.barrier() } else { await_peer(&self.lab, self.opt_in) }
    }

    fn annotated(&self, manifest: Manifest) -> Manifest {
        manifest.with(self.opt_in, "true")
    }

    /// How many rollouts `act` causes in each of these workloads.
    fn count<const N: usize>(&self, lab: &Lab, workloads: &[String; N], act: impl FnOnce()) -> [i64; N] {
        let so_far = || {
            self.catch_up();
            workloads.each_ref().map(|workload| {
                lab.await_running(workload);
                lab.rollouts(workload)
            })
        };
        let before = so_far();
        act();
        let after = so_far();
        std::array::from_fn(|index| after[index] - before[index])
    }

    /// The peers pay no heed to `restamp.dev/pin`.
    fn bad_shared_change(&self) -> [usize; 2] {
        let (lab, config) = (Lab::new(&self.lab.plane), "configmap/app");
        lab.set(config, "good");
        let shape = |n| self.annotated(deployment(&format!("app-{n}")).replicas(1).pinned().reads(config));
        let workloads: Vec<_> = (0..SHARING).map(|n| lab.deploy(&shape(n))).collect();
        self.catch_up();

        lab.set(config, CRASHING);
        let in_state = |state| lab.list(&format!("deployment?labelSelector=restamp.dev/state%20in%20({state})")).len();
        let in_a_loop = || {
            let restarts = |pod: &Value| pod["status"]["containerStatuses"][0]["restartCount"].as_i64();
            lab.list("pod").iter().filter(|pod| restarts(pod) >= Some(2)).count()
        };
        let count = |values: &dyn Fn(&str) -> Vec<String>| {
            workloads.iter().filter(|it| values(it).iter().any(|value| value == CRASHING)).count()
        };
        wait_until("all to crash, or the change to be stopped", || {
            in_a_loop() == SHARING || (in_state("halted,rolled-back") == SHARING && in_a_loop() == 0)
        });
        self.catch_up();
        [count(&|it| lab.started_on(it, 0)), count(&|it| lab.values(it, config))]
    }

    fn values_after_an_undo(&self) -> Vec<String> {
        let (lab, config) = (&self.lab, "configmap/undone");
        lab.set(config, "good");
        let workload = [lab.deploy(&self.annotated(deployment("undone").pinned().reads(config)))];
        self.count(lab, &workload, || {
            lab.set(config, "bad");
            lab.await_values(&workload[0], config, &["bad"; 2]);
        });
        self.count(lab, &workload, || drop(lab.kubectl(&["rollout", "undo", &workload[0]]).ok()));
        lab.values(&workload[0], config)
    }

    fn syncs(&self) -> [i64; 3] {
        let app = App::in_cluster(&self.lab.plane, &json!({}));
        let (lab, web) = (&app.lab, ["deployment/web".to_owned()]);
        lab.set("secret/db", "0");
        app.deliver(&[self.annotated(deployment("web").reads("secret/db"))]);
        let fields = ["/spec/template/metadata/annotations", "/spec/template/spec/containers/0/env"];
        let rules = json!([{"group": "apps", "kind": "Deployment", "jsonPointers": fields}]);
        let ways = [
            json!({}),
            json!({"syncPolicy": {"syncOptions": ["Replace=true"]}}),
            json!({"syncPolicy": {"syncOptions": ["Replace=true", "RespectIgnoreDifferences=true"]}, "ignoreDifferences": rules}),
        ];
        ways.map(|spec| {
            app.patch(&json!({"spec": spec}));
            assert_eq!(self.count(lab, &web, || lab.set("secret/db", &unique("value"))), [1]);
            assert_eq!(app.out_of_sync(), [""; 0]);
            self.count(lab, &web, || app.press_sync())[0]
        })
    }

    fn unread_key(&self) -> [i64; 2] {
        let (lab, secret) = (&self.lab, "secret/shared");
        lab.put(secret, &[("mine", "1"), ("theirs", "1")]);
        let volume = json!({"secret": {"secretName": "shared", "items": [{"key": "mine", "path": "mine"}]}});
        let manifests = [deployment("variable").reads_key(secret, "mine"), deployment("volume").mounts(volume)];
        let workloads = manifests.map(|manifest| lab.deploy(&self.annotated(manifest)));
        let unread = self.count(lab, &workloads, || lab.put(secret, &[("mine", "1"), ("theirs", "2")]));
        assert_eq!(self.count(lab, &workloads, || lab.put(secret, &[("mine", "2"), ("theirs", "2")])), [1, 1]);
        unread
    }

    fn argo_rollouts(&self) -> [bool; 4] {
        let (lab, secret) = (&self.lab, "secret/rollouts");
        lab.set(secret, "1");
        let target = |name| deployment(name).replicas(0).reads(secret);
        let refer = |name, target: Manifest| {
            lab.create(&target);
            referrer(name, &target)
        };
        let manifests = [
            self.annotated(rollout("inline").reads(secret)),
            self.annotated(refer("on-rollout", target("on-rollout"))),
            self.annotated(refer("named", target("named")))
                .with("reloader.stakater.com/rollout-strategy", "restart")
                .with("secret.reloader.stakater.com/reload", "rollouts"),
            refer("on-target", self.annotated(target("on-target"))),
        ];
        let workloads = manifests.map(|manifest| lab.deploy(&manifest));
        self.count(lab, &workloads, || {
            lab.set(secret, "2");
            lab.await_values(&workloads[3], secret, &["2"; 2]);
        });
        workloads.map(|workload| {
            // A restart in place makes no revision, and may take a moment longer.
            if lab.get(&workload)["spec"]["restartAt"].is_string() {
                lab.await_values(&workload, secret, &["2"; 2]);
            }
            lab.values(&workload, secret) == ["2"; 2]
        })
    }

    fn opting_in(&self) -> i64 {
        let lab = &self.lab;
        lab.set("secret/late", "1");
        let workload = [lab.deploy(&deployment("late").reads("secret/late"))];
        let annotation = json!({"metadata": {"annotations": {self.opt_in: "true"}}});
        self.count(lab, &workload, || drop(lab.patch(&workload[0], &annotation)))[0]
    }

    fn downtime(&self, running: Process, start: &dyn Fn(&Lab) -> Process) -> [i64; 2] {
        let lab = &self.lab;
        let workloads = ["changed", "unchanged"].map(|name| {
            let secret = format!("secret/{name}");
            lab.set(&secret, "1");
            // If Reloader saw the workload when it handles the Secret's creation, it would stamp it already now.
            self.catch_up();
            lab.deploy(&self.annotated(deployment(name).reads(&secret)))
        });
        let mut running = Some(running);
        self.count(lab, &workloads, || {
            drop(running.take());
            lab.set("secret/changed", "2");
            running = Some(self.start(start));
        })
    }
}
