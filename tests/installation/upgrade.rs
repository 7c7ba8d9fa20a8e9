//! From a release to this build, and back, on one cluster. `make test-upgrade` runs it for each release.

use std::{collections::BTreeSet, path::PathBuf, process::Command};

use jiff::{Timestamp, ToSpan as _};
use serde_json::{Value, json};

use crate::{
    harness::{
        api::path,
        await_next_second,
        chart::{self, Release},
        control_plane::SYSTEM,
        items,
        kubelet::BROKEN,
        lab::Lab,
        manifest::{Manifest, cron_job, daemon_set, deployment, referrer, rollout, stateful_set},
        process::{given, run},
        restamp::{self, Restamp, await_webhook, registered_paths},
        service::{SEALED, Service},
        text,
        traffic::{all_pinned, all_stamped},
        wait_until,
    },
    installation::certificates::{self, Mode},
    resilience::strangers::await_strangers_refused,
    stage::private,
};

const RELEASE: &[&str] = &["RELEASED_RESTAMP_BIN", "RELEASED_COMMIT"];
const APP: &str = "configmap/app";
const DB: &str = "secret/db";

scenarios![
    needs RELEASE => [
        adopted_stamped_and_held_workloads_carry_on,
        half_done_restarts_are_finished_once,
        an_old_and_a_new_replica_side_by_side_restart_nothing,
        a_hold_that_an_old_leader_changes_binds_a_new_webhook,
        a_rolling_upgrade_passes_no_hold,
        a_rolling_upgrade_lets_a_rollout_end,
    ],
    needs &release_with_evictions_and_pins() => [
        a_rolling_upgrade_lets_an_eviction_end,
        a_rolling_upgrade_lets_an_undo_end,
        a_revert_after_an_upgrade_replaces_only_the_pod_that_started_during_the_hold,
    ],
    needs &[RELEASE, &["helm3", SEALED]].concat() => [helm_3_moves_the_path_and_no_call_is_lost],
    needs &[RELEASE, &["helm4", SEALED]].concat() => [helm_4_moves_the_path_and_no_call_is_lost],
];

pub fn is_from_the_first_release() -> bool {
    given("RELEASED_COMMIT").as_os_str() == "3ca07a8"
}

/// For the first release it names a need that nothing meets, so those tests show as ignored.
fn release_with_evictions_and_pins() -> Vec<&'static str> {
    let lacks_them = std::env::var_os("RELEASED_COMMIT").is_some() && is_from_the_first_release();
    RELEASE.iter().copied().chain(lacks_them.then_some("a release with evictions and pins")).collect()
}

#[derive(Clone, Copy, Debug)]
enum Build {
    Old,
    New,
}

impl Build {
    fn binary(self) -> PathBuf {
        match self {
            Self::Old => given("RELEASED_RESTAMP_BIN"),
            Self::New => restamp::binary(),
        }
    }

    fn spawn(self, lab: &Lab, flags: &[&str]) -> Restamp {
        let restamp = Restamp::spawn_binary(&self.binary(), &lab.plane.kubeconfig("restamp"), flags);
        restamp.await_ready();
        restamp
    }

    fn start(self, lab: &Lab) -> Restamp {
        let restamp = self.spawn(lab, &[]);
        await_webhook(&lab.plane);
        restamp
    }

    fn command(self, lab: &Lab, arguments: &[&str]) -> String {
        run(lab.plane.aim(&mut Command::new(self.binary())).args(arguments).args(["-n", &lab.namespace])).ok()
    }
}

/// Runs `test` while one replica leads and the other answers every admission. The registration is as an upgrade has
/// it until its last old pod is gone.
fn side_by_side(lab: &Lab, leader: Build, webhook: Build, test: impl FnOnce()) {
    let (service, mut registration) = (Service::start(), chart::registration(&lab.plane));
    for entry in registration["webhooks"].as_array_mut().unwrap() {
        entry["clientConfig"]["url"] = format!("https://127.0.0.1:{}/admit", service.port).into();
    }
    lab.patch("mutatingwebhookconfiguration/restamp", &json!({"webhooks": registration["webhooks"]}));
    let [first, second] = [leader, webhook].map(|build| {
        let replica = build.spawn(lab, &["--leader-elect", "--tls-name=127.0.0.1"]);
        wait_until("the Lease to be taken", || {
            lab.plane.api.get(&path(SYSTEM, "lease/restamp")).body["spec"]["holderIdentity"].is_string()
        });
        replica
    });
    service.route([second.admission_port]);
    await_webhook(&lab.plane);
    test();
    assert!(first.leads() && !second.leads());
    for mut replica in [second, first] {
        replica.process.signal("TERM");
        assert_eq!(replica.process.exit_code(), Some(0));
    }
}

/// An install with one replica, which a rolling update replaces.
struct Install<'a> {
    lab: &'a Lab,
    leader: Restamp,
}

impl<'a> Install<'a> {
    fn of_the_release(lab: &'a Lab) -> Self {
        // This one only makes the registration.
        drop(Build::Old.start(lab));
        let leader = Self::add_replica(lab, Build::Old);
        wait_until("the Lease to be taken", || leader.leads());
        Self { lab, leader }
    }

    /// Returns once the API server sends its reviews to that replica, at the path that every release answers.
    fn add_replica(lab: &Lab, build: Build) -> Restamp {
        let replica = build.spawn(lab, &["--leader-elect", "--tls-name=127.0.0.1"]);
        let url = format!("https://127.0.0.1:{}/admit", replica.admission_port);
        let entries = registered_paths(&lab.plane).len();
        let point = |entry| json!({"op": "add", "path": format!("/webhooks/{entry}/clientConfig/url"), "value": url});
        let (registration, patch) =
            (lab.path("mutatingwebhookconfiguration/restamp"), (0..entries).map(point).collect());
        lab.plane.api.send("PATCH", &registration, "application/json-patch+json", &patch).ok();
        wait_until("the API server to call the new replica", || {
            await_webhook(&lab.plane);
            replica.metric("restamp_admission_duration_seconds_count") > 0.0
        });
        replica
    }

    /// `check` runs before, while the old leader has the new replica beside it, and once that one leads.
    fn roll_to(&mut self, build: Build, check: impl Fn()) {
        check();
        let successor = Self::add_replica(self.lab, build);
        self.lab.barrier();
        check();
        assert!(self.leader.leads() && !successor.leads());

        self.leader.process.signal("TERM");
        assert_eq!(self.leader.process.exit_code(), Some(0));
        self.leader = successor;
        wait_until("the new replica to lead", || self.leader.leads());
        self.lab.barrier();
        check();
    }

    /// Goes back to the release. That must change no stamp, no hold, no pod and no state.
    fn roll_back(&mut self, workloads: &[&str]) {
        let lab = self.lab;
        let observe = || {
            let each = |what: &&str| json!([lab.status(what)["state"], lab.rollouts(what), lab.history(what).len()]);
            json!([visible(lab, workloads), workloads.iter().map(each).collect::<Value>(), lab.evicted()])
        };
        let before = observe();
        self.roll_to(Build::Old, || assert_eq!(as_released(&observe()), as_released(&before)));
    }
}

/// The pods have read `values`, and this build's `restamp status` gives that state and names those on "old".
#[track_caller]
fn assert_stands(lab: &Lab, what: &str, source: &str, values: &[&str], state: &str) {
    let (row, old) = (lab.status(what), lab.pods_on(what, source, "old"));
    assert_eq!(lab.values(what, source), values, "{what}");
    assert_eq!(row["state"], state, "{row}");
    let named: BTreeSet<_> = items(&row["oldPods"]).iter().map(text).collect();
    assert_eq!(named, old.iter().map(String::as_str).collect(), "{row}");
}

fn follows(manifest: Manifest, source: &str) -> Manifest {
    manifest.auto().reads(source)
}

fn sync(lab: &Lab, what: &str) {
    lab.patch(&format!("{what}?fieldManager=argocd-controller"), &json!({"metadata": {"labels": {"synced": "yes"}}}));
}

/// What must be the same whichever build runs.
fn visible(lab: &Lab, workloads: &[&str]) -> Value {
    let own = ["secret/restamp-key", "secret/restamp-ca"]
        .map(|secret| lab.plane.api.get(&path(SYSTEM, secret)).ok().body["data"].clone());
    let each = |what: &&str| json!([what, lab.stamp(what), lab.mark(what, "pending"), lab.pod_uids(what)]);
    json!([own, workloads.iter().map(each).collect::<Value>()])
}

fn released_fields(status: &str) -> Value {
    let fields = ["namespace", "workload", "target", "trigger", "sources", "state", "pending", "lastRestart"];
    let status: Value = serde_json::from_str(status).unwrap();
    items(&status["items"]).iter().map(|row| json!(fields.map(|field| row.get(field).unwrap()))).collect()
}

/// Two holds have more advice now.
fn as_released(seen: &Value) -> String {
    let seen = seen.to_string().replace(", provided that the tool is set up as `restamp gitops` prints", "");
    seen.replace("revert or fix key value of ", "revert or fix ")
}

fn adopted_stamped_and_held_workloads_carry_on() {
    let lab = private();
    for source in ["secret/db", "secret/held", "secret/gone", "secret/bad"] {
        lab.set(source, "1");
    }
    let adopted = lab.deploy(&follows(deployment("adopted"), "secret/db"));
    let mut old = Build::Old.start(&lab);
    lab.await_mark(&adopted, "applied", "alias");
    let target = deployment("target").replicas(0).reads("secret/db");
    lab.create(&target);
    let manifests =
        [deployment("web"), stateful_set("db"), daemon_set("agent"), rollout("api")].map(|m| follows(m, "secret/db"));
    let stamped: Vec<_> =
        manifests.iter().chain([&referrer("referrer", &target).auto()]).map(|m| lab.deploy(m)).collect();
    let held = |name, setting, value| lab.deploy(&follows(deployment(name), "secret/held").set(setting, value));
    let [manual, synced, paused] =
        [held("manual", "trigger", "manual"), held("synced", "trigger", "sync"), held("paused", "settle", "0s")];
    let blocked = lab.deploy(&follows(deployment("blocked"), "secret/gone"));
    let rolling = lab.deploy(&follows(deployment("rolling"), "secret/bad"));

    lab.patch(&paused, &json!({"spec": {"paused": true}}));
    lab.set("secret/held", "2");
    lab.delete("secret/gone");
    lab.set("secret/bad", BROKEN);
    let published = lab.await_mark(&manual, "pending", "awaiting-approval");
    for (what, hold) in [(&synced, "awaiting-sync"), (&paused, "paused"), (&blocked, "blocked")] {
        lab.await_mark(what, "pending", hold);
    }
    wait_until("the rollout to stall", || lab.values(&rolling, "secret/bad").contains(&BROKEN.into()));
    lab.barrier();
    let all: Vec<_> =
        stamped.iter().chain([&adopted, &manual, &synced, &paused, &blocked, &rolling]).map(String::as_str).collect();
    let observe = |build: Build| {
        wait_until("the controllers to catch up", || {
            lab.list("deployment")
                .iter()
                .all(|object| object["status"]["observedGeneration"] == object["metadata"]["generation"])
        });
        as_released(&json!([visible(&lab, &all), released_fields(&build.command(&lab, &["status", "-o", "json"]))]))
    };
    lab.await_event(&manual, "Held");
    let before = observe(Build::Old);
    assert_eq!(observe(Build::New), before, "the new command line reads what the old release stored");

    old.process.kill();
    let _new = Build::New.start(&lab);
    manifests.iter().for_each(|manifest| drop(lab.replace(manifest)));
    lab.await_mark(&manual, "applied", r#""hold":"awaiting-approval""#);
    lab.barrier();
    assert_eq!([Build::New, Build::Old].map(observe), [before.clone(), before]);
    assert_eq!(lab.events(&manual).len(), 1, "the hold is not reported again");

    lab.annotate(&manual, "approved", published.split(' ').next());
    sync(&lab, &synced);
    lab.patch(&paused, &json!({"spec": {"paused": false}}));
    lab.set("secret/gone", "1");
    lab.set("secret/bad", "2");
    lab.set("secret/db", "2");
    let once = stamped.iter().chain([&adopted, &manual, &synced, &paused]).map(|what| (what.as_str(), 1));
    lab.expect_all(&once.chain([(&*blocked, 0), (&*rolling, 2)]).collect::<Vec<_>>());
}

fn half_done_restarts_are_finished_once() {
    let lab = private();
    let mut restamp = Build::Old.start(&lab);
    lab.set("secret/db", "1");
    let target = deployment("web").replicas(0).reads("secret/db");
    lab.create(&target);
    let web = lab.deploy(&referrer("web", &target).auto().set("trigger", "restart-at"));
    lab.create(&cron_job("nightly").reads("secret/db").set("rerun", "true"));
    let holders = ["deployment/web", "cronjob/nightly"];
    let catch =
        |label: Option<&str>| holders.map(|what| lab.patch(what, &json!({"metadata": {"labels": {"caught": label}}})));
    holders.iter().for_each(|what| drop(lab.await_mark(what, "applied", "secret/db")));

    // With the records held still, restamp is caught between starting a restart and noting that.
    catch(Some(&lab.namespace));
    let rule =
        "object.metadata.annotations['restamp.dev/applied'] == oldObject.metadata.annotations['restamp.dev/applied']";
    let probe = json!({"metadata": {"annotations": {"restamp.dev/applied": "{}"}}});
    lab.refuse_updates("caught", "*", "*", rule, (holders[0], &probe));
    let jobs = || lab.list("job").len();
    // The first time it is the release that is caught, and then this build.
    for restarts in [1, 2] {
        catch(Some(&lab.namespace));
        lab.set("secret/db", &(restarts + 1).to_string());
        wait_until("the restarts to begin", || lab.history(&web).len() == 2 + 2 * restarts && jobs() == restarts);
        restamp.process.kill();
        assert!(lab.mark(&web, "replacing").is_some() && lab.mark(holders[1], "replacing").is_some());
        catch(None);

        restamp = Build::New.spawn(&lab, &[]);
        lab.await_no_mark(&web, "replacing");
        lab.await_no_mark(holders[1], "replacing");
        lab.expect(&web, 0);
        assert_eq!((lab.history(&web).len(), jobs()), (2 + 2 * restarts, restarts), "after restart {restarts}");
    }
    assert!(!lab.events(holders[1]).iter().any(|event| event.contains("MayBeStale")));
}

fn an_old_and_a_new_replica_side_by_side_restart_nothing() {
    let lab = private();
    lab.set("secret/db", "1");
    lab.set("secret/held", "0");
    let adopted = follows(deployment("adopted"), "secret/db");
    lab.deploy(&adopted);
    let others = [
        follows(stateful_set("db"), "secret/db"),
        follows(deployment("manual"), "secret/held").set("trigger", "manual"),
    ];
    let old = Build::Old.start(&lab);
    others.iter().for_each(|manifest| drop(lab.deploy(manifest)));
    lab.barrier();
    drop(old);

    let all = ["deployment/adopted", "statefulset/db", "deployment/manual"];
    let turns = [(Build::Old, Build::New), (Build::New, Build::Old), (Build::Old, Build::New)];
    let mut before = visible(&lab, &all);
    for (turn, (leader, webhook)) in (0..).zip(turns) {
        side_by_side(&lab, leader, webhook, || {
            others.iter().chain([&adopted]).for_each(|manifest| drop(lab.replace(manifest)));
            lab.barrier();
            assert_eq!(visible(&lab, &all), before, "{leader:?} leads");

            // What the last leader held, this one lets through. Then it holds the next change.
            if turn > 0 {
                webhook.command(&lab, &["approve", all[2]]);
            }
            lab.set("secret/db", &(turn + 2).to_string());
            lab.expect_all(&[(all[0], turn + 1), (all[1], turn + 1), (all[2], turn)]);
            lab.set("secret/held", &(turn + 1).to_string());
            lab.await_mark(all[2], "pending", "awaiting-approval");
            before = visible(&lab, &all);
        });
    }
    let restarts = lab.events(all[1]).iter().filter(|event| event.contains("Restarted")).count();
    assert_eq!(restarts, turns.len());
}

/// The first release has its holds in `pending` alone.
fn a_hold_that_an_old_leader_changes_binds_a_new_webhook() {
    let lab = private();
    let freeze = |value| lab.annotate(&format!("namespace/{}", lab.namespace), "freeze", value);
    lab.set("secret/db", "1");
    let old = Build::Old.start(&lab);
    let web = lab.deploy(&follows(deployment("web"), "secret/db").set("trigger", "sync"));
    lab.set("secret/db", "2");
    lab.await_mark(&web, "pending", "awaiting-sync");
    drop(old);

    freeze(Some("true"));
    side_by_side(&lab, Build::Old, Build::New, || {
        lab.await_mark(&web, "pending", "| freeze: ");
        sync(&lab, &web);
        lab.expect_only(&web, 0);

        freeze(None);
        lab.await_mark(&web, "pending", "awaiting-sync");
        sync(&lab, &web);
        lab.expect(&web, 1);
    });
}

fn a_rolling_upgrade_passes_no_hold() {
    let lab = private();
    let mut install = Install::of_the_release(&lab);
    lab.set(DB, "old");
    let shut = (Timestamp::now() + 72.hours()).strftime("%a").to_string();
    let manifests = [("manual", "trigger", "manual"), ("nightly", "window", &shut)]
        .map(|(name, setting, value)| follows(deployment(name), DB).set(setting, value));
    let [manual, nightly] = manifests.each_ref().map(|manifest| lab.deploy(manifest));
    await_next_second();
    lab.set(DB, "new");
    lab.await_mark(&manual, "pending", "awaiting-approval");
    lab.await_mark(&nightly, "pending", "window");

    let before = visible(&lab, &[&manual, &nightly]);
    install.roll_to(Build::New, || {
        // Whichever webhook answers has to put the hold back.
        manifests.iter().for_each(|manifest| drop(lab.replace(manifest)));
        assert_eq!(visible(&lab, &[&manual, &nightly]), before);
        assert_stands(&lab, &manual, DB, &["old"; 2], "awaiting-approval");
        assert_stands(&lab, &nightly, DB, &["old"; 2], "held");
    });

    lab.restamp(&["approve", &manual]).ok();
    lab.expect(&manual, 1);
    lab.await_state(&manual, "current");
    assert_stands(&lab, &manual, DB, &["new"; 2], "current");
    assert_eq!([&manual, &nightly].map(|what| lab.history(what).len()), [4, 2]);

    install.roll_back(&[&manual, &nightly]);
    lab.annotate(&nightly, "window", None);
    lab.expect_all(&[(&manual, 1), (&nightly, 1)]);
}

fn a_rolling_upgrade_lets_a_rollout_end() {
    let lab = private();
    let mut install = Install::of_the_release(&lab);
    lab.set(DB, "old");
    let [web, db] = [deployment("web"), stateful_set("db")].map(|manifest| lab.deploy(&follows(manifest, DB)));
    await_next_second();
    lab.while_no_pod_gets_ready(|| {
        lab.set(DB, "new");
        let halfway = [(&web, &["new", "old", "old"][..]), (&db, &["new", "old"])];
        halfway.iter().for_each(|(what, values)| lab.await_values(what, DB, values));
        let before = visible(&lab, &[&web, &db]);
        install.roll_to(Build::New, || {
            assert_eq!(visible(&lab, &[&web, &db]), before);
            halfway.iter().for_each(|(what, values)| assert_stands(&lab, what, DB, values, "rolling"));
        });
    });

    lab.expect_all(&[(&web, 1), (&db, 1)]);
    for what in [&web, &db] {
        lab.await_state(what, "current");
        assert_stands(&lab, what, DB, &["new"; 2], "current");
        assert_eq!(lab.history(what).len(), 4, "each pod of {what} is replaced once");
    }
    assert_eq!(lab.evicted(), [""; 0]);
    install.roll_back(&[&web, &db]);
}

fn a_rolling_upgrade_lets_an_eviction_end() {
    let lab = private();
    let mut install = Install::of_the_release(&lab);
    lab.set(DB, "old");
    let db = lab.deploy(&follows(stateful_set("db"), DB).replicas(3).set("in-place", "true"));
    await_next_second();
    lab.while_no_pod_gets_ready(|| {
        lab.set(DB, "new");
        lab.await_values(&db, DB, &["new", "old", "old"]);
        install.roll_to(Build::New, || {
            assert_stands(&lab, &db, DB, &["new", "old", "old"], "rolling");
            assert_eq!(lab.evicted(), ["db-2"]);
        });
    });

    lab.expect(&db, 0);
    lab.await_state(&db, "current");
    assert_stands(&lab, &db, DB, &["new"; 3], "current");
    assert_eq!(lab.evicted(), ["db-2", "db-1", "db-0"]);
    assert_eq!((lab.history(&db).len(), lab.stamp(&db)), (6, None));
    install.roll_back(&[&db]);
}

fn a_rolling_upgrade_lets_an_undo_end() {
    let lab = private();
    let mut install = Install::of_the_release(&lab);
    lab.set(APP, "good");
    let web = lab.deploy(&deployment("web").pinned().reads(APP));
    let good = lab.pins(&web);
    lab.set(APP, "bad");
    lab.expect(&web, 1);
    let assert_held = |values: &[&str]| {
        let row = lab.status(&web);
        assert_eq!((lab.values(&web, APP), &lab.pins(&web)), (values.iter().map(ToString::to_string).collect(), &good));
        assert_eq!([&row["state"], &row["pending"]["hold"]], ["held", "rolled-back"], "{row}");
    };
    lab.while_no_pod_gets_ready(|| {
        lab.kubectl(&["rollout", "undo", &web]).ok();
        lab.await_values(&web, APP, &["bad", "bad", "good"]);
        lab.await_rolled_back(&web);
        let before = visible(&lab, &[&web]);
        install.roll_to(Build::New, || {
            assert_eq!(as_released(&visible(&lab, &[&web])), as_released(&before));
            assert_held(&["bad", "bad", "good"]);
        });
    });

    lab.await_all_on(&web, "good");
    lab.expect_only(&web, 2);
    assert_held(&["good"; 2]);
    assert_eq!((lab.history(&web).len(), lab.evicted()), (6, vec![]));
    install.roll_back(&[&web]);
    assert_held(&["good"; 2]);
}

fn a_revert_after_an_upgrade_replaces_only_the_pod_that_started_during_the_hold() {
    let lab = private();
    let mut install = Install::of_the_release(&lab);
    lab.set(DB, "old");
    let web = lab.deploy(&follows(deployment("web"), DB));
    let first = lab.pods_on(&web, DB, "old");
    lab.freeze("true");
    await_next_second();
    lab.set(DB, "new");
    lab.await_mark(&web, "pending", "freeze");
    await_next_second();
    lab.scale(&web, 3);
    lab.await_running(&web);
    let stray = lab.pods_on(&web, DB, "new");
    install.roll_to(Build::New, || assert_stands(&lab, &web, DB, &["new", "old", "old"], "held"));

    lab.set(DB, "old");
    lab.await_mark(&web, "pending", "reverted");
    assert_eq!((lab.await_state(&web, "held")["oldPods"].take(), lab.evicted()), (json!(stray), vec![]));
    lab.freeze(None);
    lab.expect(&web, 0);
    lab.await_state(&web, "current");
    assert_eq!((lab.evicted(), lab.history(&web).len()), (stray, 4));
    assert!(first.iter().all(|pod| lab.pods_on(&web, DB, "old").contains(pod)));
    install.roll_back(&[&web]);
}

fn helm_3_moves_the_path_and_no_call_is_lost() {
    moves_the_path("helm3", Mode::SelfManaged);
}

fn helm_4_moves_the_path_and_no_call_is_lost() {
    moves_the_path("helm4", Mode::SelfManaged);
    moves_the_path("helm4", Mode::GivenCa);
}

/// A release answers only at `/admit`. The chart's pods run nothing here, so the test starts and stops a process for each.
fn moves_the_path(program: &'static str, mode: Mode) {
    let (lab, authority) = (private(), certificates::authority());
    let (release, tls) = (Release::with_service(&lab.plane, program), mode.flag(&authority));
    let system = Lab::named(&lab.plane, SYSTEM);
    system.set("secret/tls", "mounted");
    let values =
        |tag: &str| Manifest(mode.values(&authority.pem())).merged(&json!({"replicas": 1, "image": {"tag": tag}})).0;
    release.upgrade_to(&chart::released(), &values("old"), &[]).ok();
    let (service, kubeconfig) = (Service::of_the_chart(&lab.plane), release.kubeconfig());
    let pod = |build: Build| {
        let pod = Restamp::spawn_binary(&build.binary(), &kubeconfig, &["--leader-elect", "--shutdown-delay=2s", &tls]);
        pod.await_ready();
        pod
    };
    let stop = |mut pod: Restamp| {
        pod.process.signal("TERM");
        assert_eq!(pod.process.exit_code(), Some(0));
    };
    let old = pod(Build::Old);
    service.route([old.admission_port]);
    system.await_running("deployment/released");
    await_webhook(&lab.plane);

    // A pod that missed its pins would read the held change. The first release has no pins.
    let pins = !is_from_the_first_release();
    lab.set("configmap/app", "pinned");
    let web = follows(deployment("web"), "configmap/app").set("trigger", "manual");
    let web = lab.deploy(&if pins { web.pinned() } else { web });
    lab.set("configmap/app", "held");
    lab.await_mark(&web, "pending", "awaiting-approval");
    let replace_a_pod = || {
        if pins {
            lab.delete_pod_on(&web, "configmap/app", "pinned");
            lab.await_running(&web);
        }
    };

    let is_at_admit = || registered_paths(&lab.plane).iter().all(|path| path == "/admit");
    let upgrade_twice = || {
        let new = system.while_no_pod_gets_ready(|| {
            release.upgrade(&values("new"), &[]).ok();
            replace_a_pod();
            wait_until("the new pod", || system.pods("deployment/released").len() == 2);
            let new = pod(Build::New);
            service.route([new.admission_port]);
            stop(old);

            // The new pod leads, and an old one still answers.
            new.await_log("once restamp's own rollout is over");
            let other_old = pod(Build::Old);
            service.route([other_old.admission_port, new.admission_port]);
            replace_a_pod();
            assert!(is_at_admit());
            service.route([new.admission_port]);
            stop(other_old);
            new
        });
        await_strangers_refused(&lab, &new);
        replace_a_pod();

        let moved = registered_paths(&lab.plane);
        release.upgrade(&values("new"), &[]).ok();
        replace_a_pod();
        assert_eq!(registered_paths(&lab.plane), moved);
        assert_eq!(new.process.log().matches("secret path").count(), 2, "it has waited and moved, and no more");

        // Back to the release, whose pod must not find the path moved again.
        release.helm(&["rollback", "restamp", "1"]).ok();
        new.await_log("declares the path /admit");
        let old = pod(Build::Old);
        service.route([old.admission_port]);
        stop(new);
        replace_a_pod();
        assert!(is_at_admit());
        old
    };
    let mut running = None;
    all_stamped(&lab, || all_pinned(&lab, &web, || running = Some(upgrade_twice())));
    lab.expect_only(&web, 0);
    assert!(lab.history(&web).iter().all(|pod| pod.config["configmap/app"]["value"] == "pinned"));
    system.delete("secret/tls");
}
