//! A shared change goes out in stages, and whatever befalls the first workloads, the others are not stranded.

use jiff::SignedDuration;
use serde_json::json;

use crate::model::{
    policy::Staging,
    restart::Stage,
    schedule::{Prospect, forecast},
    tests::{
        objects::{
            config::{BROKEN, CRASHING},
            manifest::{Manifest, deployment, rollout, stateful_set},
        },
        scene::Scene,
        shared_source::{DB, GOOD, MINUTE, OTHER, SHARED, SharedSource},
    },
    visit::WebhookMode,
};

pub const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// `count` Deployments, dealt out over so many namespaces.
pub fn followers(
    count: usize,
    namespaces: usize,
    shape: impl Fn(usize, Manifest) -> Manifest,
) -> Vec<(String, Manifest)> {
    let follower = |n| (format!("team-{}", n % namespaces), shape(n, deployment(&format!("app-{n:02}")).reads(SHARED)));
    (0..count).map(follower).collect()
}

pub fn plain(count: usize, namespaces: usize) -> SharedSource {
    SharedSource::of(followers(count, namespaces, |_, it| it))
}

#[track_caller]
fn expect_all_once(shared: &mut SharedSource, longest: SignedDuration, value: &str) {
    shared.wait_until(longest, |it| it.do_all_run(SHARED, value));
    shared.wait(MINUTE);
    let is_as_wished = |scene: &Scene| scene.rollouts() == 1 && scene.label().is_empty();
    assert_eq!(shared.those(is_as_wished).len(), shared.scenes.len(), "{}", shared.describe());
}

#[test]
fn a_good_change_goes_to_two_then_a_tenth_then_the_rest() {
    let mut shared = plain(30, 6);
    shared.set(SHARED, "new");
    let mut sizes = Vec::new();
    for _ in 0..36 {
        shared.wait(5 * SECOND);
        sizes.push(shared.hit_by(SHARED, "new").len());
    }
    let lasted = |size| sizes.iter().filter(|it| **it == size).count() * 5;
    assert!(lasted(2) >= 60 && lasted(5) >= 60 && sizes.ends_with(&[30]), "{sizes:?}");
    sizes.dedup();
    assert!(sizes.ends_with(&[2, 5, 30]) && sizes.len() <= 4, "{sizes:?}");
    expect_all_once(&mut shared, MINUTE, "new");
    assert!(shared.those(|scene| scene.count_events("Held") > 0).is_empty());
}

#[test]
fn a_workload_that_waits_costs_one_write_and_no_list() {
    let mut shared = plain(12, 1);
    let costs = |shared: &SharedSource| {
        let world = &shared.scenes[11].world;
        (world.object()["metadata"]["generation"].as_u64().unwrap(), world.pod_lists)
    };
    let (generation, lists) = costs(&shared);
    shared.set(SHARED, "new");
    shared.wait(2 * MINUTE);
    assert_eq!(shared.held(11).and_then(|held| held.stage), Some(Stage::Default(3)), "{}", shared.describe());
    assert_eq!(costs(&shared), (generation + 1, lists));
}

#[test]
fn a_secret_and_a_config_map_with_four_followers_wait_for_nobody() {
    let off = Staging { pause: SignedDuration::ZERO, copies: true };
    let apart = Staging { copies: false, ..Staging::default() };
    let cases = [(Staging::default(), 4, SHARED), (Staging::default(), 8, DB), (off, 8, SHARED), (apart, 8, SHARED)];
    for (staging, count, source) in cases {
        let mut shared = SharedSource::with(staging, followers(count, 2, |_, it| it.reads(DB)));
        shared.set(source, "new");
        shared.wait(10 * SECOND);
        assert_eq!(shared.hit_by(source, "new").len(), count, "{}", shared.describe());
    }
}

fn foreseen(shared: &SharedSource, kept: &[usize]) -> Vec<Vec<Stage>> {
    let known = shared.scenes.iter().map(|it| (it.world.group().policy(&it.world.defaults).unwrap(), it.world.group()));
    let (known, source): (Vec<_>, _) = (known.collect(), SHARED.parse().unwrap());
    let prospects = known.iter().enumerate().map(|(n, (policy, group))| Prospect {
        group,
        policy,
        changes: vec![(&source, None)],
        is_kept: kept.contains(&n),
        goes_ahead: false,
    });
    forecast(&prospects.collect::<Vec<_>>(), shared.now)
}

#[test]
fn declared_stages_and_default_ones_both_apply() {
    let mut shared =
        SharedSource::of(followers(5, 1, |n, it| if n == 4 { it.set("stage", "-1") } else { it.pinned() }));
    let expected = [(0, 1), (0, 2), (0, 3), (0, 3), (-1, 1)];
    assert_eq!(
        foreseen(&shared, &[]),
        expected.map(|(declared, default)| [Stage::Declared(declared), Stage::Default(default)])
    );
    shared.set(SHARED, "new");
    shared.wait_until(MINUTE / 2, |it| !it.hit_by(SHARED, "new").is_empty());
    assert_eq!(shared.hit_by(SHARED, "new"), [4]);
    shared.wait(MINUTE / 2);
    assert_eq!(shared.hit_by(SHARED, "new"), [0, 4]);
    expect_all_once(&mut shared, 3 * MINUTE, "new");
}

#[test]
fn the_first_to_go_risk_least_and_tell_most() {
    let shape = |n, it: Manifest| match n {
        0 | 1 => it,
        2 => it.pinned().replicas(1),
        3 => it.pinned().set("trigger", "manual"),
        _ => it.pinned(),
    };
    let namespace = |n: usize| ["a", "b", "b", "b", "a", "a", "a", "c"][n].to_owned();
    let workloads = followers(8, 1, shape).into_iter().enumerate().map(|(n, (_, it))| (namespace(n), it));
    let mut shared = SharedSource::of(workloads);

    assert_eq!(foreseen(&shared, &[3]), [3, 3, 3, 3, 1, 2, 3, 1].map(|stage| [Stage::Default(stage)]));

    shared.set(SHARED, "new");
    shared.wait(MINUTE / 2);
    assert_eq!(shared.hit_by(SHARED, "new"), [4, 7], "{}", shared.describe());
}

#[test]
fn a_first_workload_that_cannot_pass_makes_way() {
    type Mishap = fn(&mut SharedSource);
    let mishaps: [(Mishap, i32); 4] = [
        (|shared| shared.delete(0), 1),
        (|shared| drop(shared.edit(0, |it| it.replicas(0))), 1),
        (|shared| drop(shared.edit(0, |it| it.spec(&json!({"paused": true})))), 1),
        (|_| {}, 16),
    ];
    for (mishap, minutes) in mishaps {
        let mut shared = plain(5, 1);
        shared.scenes[0].new_pods_wait_with = Some("ImagePullBackOff");
        shared.set(SHARED, "new");
        shared.wait(2 * MINUTE);
        assert_eq!(shared.held_as("earlier-stage"), [2, 3, 4], "{}", shared.describe());
        mishap(&mut shared);
        shared.wait_until(minutes * MINUTE, |it| it.held_as("earlier-stage").len() == 2);
        shared.wait_until(3 * MINUTE, |it| it.held_as("earlier-stage").is_empty());
    }
}

#[test]
fn workloads_that_give_no_verdict_by_themselves_strand_nobody() {
    let on_delete = |name: &str| stateful_set(name).spec(&json!({"updateStrategy": {"type": "OnDelete"}}));
    let canary = |name: &str| rollout(name).spec(&json!({"strategy": {"canary": {"steps": []}}}));
    let fleet = |kind: &dyn Fn(&str) -> Manifest| {
        SharedSource::of((0..8).map(|n| ("shop".to_owned(), kind(&format!("app-{n}")).reads(SHARED).pinned())))
    };
    for mut shared in [fleet(&on_delete), fleet(&canary)] {
        shared.set(SHARED, "new");
        shared.wait_until(5 * MINUTE, |it| it.those(|scene| scene.count_events("Restarted") == 1).len() == 8);
    }
    let mut shared = fleet(&canary);
    shared.set(SHARED, CRASHING);
    shared.wait(5 * MINUTE);
    assert_eq!(
        (shared.hit_by(SHARED, CRASHING).len(), shared.held_as("halted").len()),
        (2, 6),
        "{}",
        shared.describe()
    );
}

#[test]
fn a_new_leader_or_a_new_key_carries_on() {
    for (fault, pins) in
        [SharedSource::fail_over, SharedSource::lose_key].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let fleet = || SharedSource::of(followers(6, 2, |_, it| if pins { it.pinned() } else { it }));
        let mut shared = fleet();
        shared.set(SHARED, "new");
        shared.wait(MINUTE / 2);
        fault(&mut shared);
        shared.wait_without_visiting(&[0, 2, 4], MINUTE / 3);
        assert_eq!(shared.hit_by(SHARED, "new").len(), 2, "{}", shared.describe());
        shared.wait_until(2 * MINUTE, |it| it.do_all_run(SHARED, "new"));
        assert_eq!(shared.those(|scene| scene.rollouts() == 1).len(), 6, "{}", shared.describe());

        let mut shared = fleet();
        shared.set(SHARED, CRASHING);
        for _ in 0..2 {
            shared.wait(MINUTE);
            fault(&mut shared);
            shared.wait(2 * MINUTE);
        }
        let outcome = (shared.hit_by(SHARED, CRASHING).len(), shared.those(|it| it.rollouts() == 0).len());
        assert_eq!((outcome, shared.held_as("halted").len()), ((2, 4), 4), "{}", shared.describe());
    }
}

#[test]
fn a_freeze_or_a_window_that_lifts_for_all_is_staged() {
    for has_window in [true, false] {
        let window = if has_window { "12:05-13:00" } else { "12:00-13:00" };
        let mut shared =
            SharedSource::of(followers(8, 2, |n, it| if n < 6 { it } else { it.pinned() }.set("window", window)));
        shared.freeze(!has_window);
        shared.set(SHARED, "new");
        shared.wait(2 * MINUTE);
        assert!(shared.hit_by(SHARED, "new").is_empty());
        shared.freeze(false);
        shared.wait_until(3 * MINUTE, |it| !it.hit_by(SHARED, "new").is_empty());
        shared.wait(MINUTE / 2);
        assert_eq!(shared.hit_by(SHARED, "new"), [6, 7], "{}", shared.describe());
        expect_all_once(&mut shared, 3 * MINUTE, "new");
    }
}

#[test]
fn a_source_that_changes_every_thirty_seconds_reaches_all_unless_it_is_bad() {
    for (prefix, has_brake) in [("fine", true), ("fine", false), (CRASHING, true), (CRASHING, false)] {
        let mut shared = SharedSource::of(followers(8, 2, |_, it| it.pinned()));
        shared.scenes.iter_mut().for_each(|scene| scene.world.defaults.storm_brake = has_brake);
        for round in 0..24 {
            shared.set(SHARED, &format!("{prefix}-{round}"));
            shared.wait(MINUTE / 2);
        }
        let reached = shared.those(|scene| scene.rollouts() > 0).len();
        assert_eq!(reached, if prefix == CRASHING { 2 } else { 8 }, "{}", shared.describe());
        shared.set(SHARED, "last");
        shared.wait_until(20 * MINUTE, |it| it.do_all_run(SHARED, "last"));
    }
}

#[test]
fn an_edit_to_a_key_that_nobody_follows_starts_nothing_anew() {
    let mut shared = SharedSource::of(followers(6, 2, |_, it| it.set("ignore", "configmap/shared:tick")));
    for round in 0..18 {
        shared.put_in(|_| true, SHARED, &[("value", "new"), ("tick", &round.to_string())]);
        shared.wait(10 * SECOND);
        assert!(!(1..6).contains(&round) || shared.hit_by(SHARED, "new").len() == 2, "{}", shared.describe());
    }
    expect_all_once(&mut shared, SECOND, "new");
}

#[test]
fn passes_on_an_earlier_change_open_no_stage() {
    let only = |key: &str| format!("{SHARED}:{key}");
    let mut shared =
        SharedSource::of(followers(10, 1, |n, it| if n < 5 { it.set("ignore", &only("extra")) } else { it }));
    shared.set(SHARED, "new");
    shared.wait_until(3 * MINUTE, |it| it.do_all_run(SHARED, "new"));
    shared.wait(6 * MINUTE);
    for has_new_leader in [false, true] {
        shared.put_in(|_| true, SHARED, &[("value", "new"), ("extra", &has_new_leader.to_string())]);
        has_new_leader.then(|| shared.fail_over());
        shared.wait(MINUTE / 2);
        assert_eq!(shared.held_as("earlier-stage").len(), 3, "{}", shared.describe());
        shared.wait(3 * MINUTE);
    }
}

#[test]
fn two_sources_that_would_order_their_followers_differently_do_not_wait_for_each_other() {
    // Each source has some followers of its own, and pins make each prefer other ones of those that they share.
    let shape = |n, it: Manifest| match n {
        0 | 1 => it.reads(OTHER).set("pin", SHARED),
        2 | 3 => it.reads(OTHER).set("pin", OTHER),
        4 => it.reads(OTHER),
        5 | 6 => it,
        _ => deployment(&format!("app-{n:02}")).reads(OTHER),
    };
    let mut shared = SharedSource::of(followers(9, 3, shape));
    shared.set(SHARED, "new");
    shared.set(OTHER, "new");
    shared.wait(MINUTE / 2);
    let restarted = shared.those(|scene| scene.rollouts() > 0);
    assert!((2..=4).contains(&restarted.len()), "{}", shared.describe());
    shared.wait_until(5 * MINUTE, |it| it.those(|scene| scene.rollouts() == 1 && scene.label().is_empty()).len() == 9);
}

#[test]
fn a_return_to_the_last_good_content_and_a_workload_with_no_ready_pod_wait_for_no_stage() {
    for pins in [true, false] {
        let mut shared = SharedSource::of(followers(6, 1, |_, it| if pins { it.pinned() } else { it }));
        shared.set(SHARED, "new");
        shared.wait_until(3 * MINUTE, |it| it.do_all_run(SHARED, "new"));
        shared.wait(6 * MINUTE);
        shared.set(SHARED, GOOD);
        shared.wait_until(MINUTE / 2, |it| it.do_all_run(SHARED, GOOD));
        // The revert has said that this was not good.
        shared.wait(11 * MINUTE);
        shared.set(SHARED, "new");
        shared.wait(MINUTE / 2);
        assert_eq!(shared.held_as("earlier-stage").len(), 4, "{}", shared.describe());
    }
    let mut shared = SharedSource::of(followers(7, 1, |n, it| if n == 5 { it.replicas(0) } else { it }));
    shared.scenes[6].has_an_outage = true;
    shared.scenes[6].pods_get_ready = false;
    shared.wait(MINUTE);
    shared.set(SHARED, "new");
    shared.wait(MINUTE / 2);
    assert_eq!(shared.held_as("earlier-stage"), [2, 3, 4], "{}", shared.describe());
}

#[test]
fn a_dry_run_reports_every_restart() {
    let mut shared = plain(6, 1);
    for scene in &mut shared.scenes {
        (scene.world.webhook, scene.owner_is_up) = (WebhookMode::Assumed, false);
    }
    shared.set(SHARED, "new");
    shared.wait_until(MINUTE / 2, |it| it.those(|scene| scene.count_events("Restarted") == 1).len() == 6);
}

fn database_and_clients() -> SharedSource {
    let database = stateful_set("db").reads(DB).set("stage", "-1");
    let clients = [deployment("api").reads(DB), deployment("web").reads(DB).set("stage", "1")];
    let parked = deployment("parked").reads(DB).set("stage", "-2").replicas(0).set("trigger", "manual");
    let elsewhere = ("other".to_owned(), deployment("web").reads(DB).set("stage", "1"));
    let near = clients.into_iter().chain([database, parked]).map(|it| ("shop".to_owned(), it));
    SharedSource::of(near.chain([elsewhere]))
}

#[test]
fn a_database_takes_a_new_password_before_its_clients() {
    let mut shared = database_and_clients();
    shared.scenes.iter_mut().for_each(|scene| scene.pods_get_ready = false);
    shared.set(DB, "new");
    for (ready, hit) in [(4, &[2, 4][..]), (2, &[0, 2, 4]), (0, &[0, 1, 2, 4])] {
        shared.scenes[ready].pods_get_ready = true;
        shared.wait(MINUTE / 2);
        assert_eq!(shared.hit_by(DB, "new"), hit, "{}", shared.describe());
        shared.fail_over();
    }
}

#[test]
fn one_failure_in_a_declared_stage_halts_the_higher_ones_until_the_fix() {
    let mut shared = database_and_clients();
    shared.set(DB, BROKEN);
    shared.wait(11 * MINUTE);
    assert_eq!(
        (shared.hit_by(DB, BROKEN), shared.held_as("halted")),
        (vec![2, 4], vec![0, 1]),
        "{}",
        shared.describe()
    );
    shared.set(DB, "new");
    shared.wait_until(2 * MINUTE, |it| it.do_all_run(DB, "new"));
}

#[test]
fn an_invalid_stage_holds_that_restart() {
    let mut scene = Scene::of(&deployment("web").auto().reads(DB), &[DB], GOOD);
    let warnings = scene.edit(|it| it.set("stage", "first"));
    assert!(warnings[0].contains(r#"restamp.dev/stage: cannot read "first": use a whole number"#), "{warnings:?}");
    scene.set(DB, "new");
    scene.expect_pending("misconfigured: restamp.dev/stage");
    scene.annotate("stage", " +1 ");
    scene.expect(1);
}

#[test]
fn clients_wait_for_a_database_whose_pod_never_starts() {
    let database = stateful_set("db").replicas(1).reads(DB).set("stage", "-1");
    let mut shared = SharedSource::of([database, deployment("web").reads(DB)].map(|it| ("shop".to_owned(), it)));
    shared.scenes[0].new_pods_wait_with = Some("ImagePullBackOff");
    shared.set(DB, "new");
    for _ in 0..3 {
        shared.wait(8 * MINUTE);
        shared.fail_over();
    }
    assert_eq!(shared.held_as("earlier-stage"), [1], "{}", shared.describe());
}

#[test]
fn pods_that_come_by_a_change_with_no_restart_are_no_pass() {
    let (mut shared, drained) = (plain(8, 1), [5, 6, 7]);
    shared.set(SHARED, "earlier");
    shared.wait(10 * MINUTE);
    drained.iter().for_each(|n| drop(shared.edit(*n, |it| it.set("trigger", "manual"))));
    shared.scenes[..5].iter_mut().for_each(|scene| scene.pods_get_ready = false);
    shared.set(SHARED, "new");
    shared.wait(MINUTE / 2);
    drained.iter().for_each(|n| shared.drain(*n));
    shared.wait_without_visiting(&drained, MINUTE / 3);
    shared.wait(3 * MINUTE);
    assert_eq!(shared.those(|scene| scene.count_events("RestartNotNeeded") == 1), drained);
    assert_eq!(shared.held_as("earlier-stage").len(), 3, "{}", shared.describe());
}

/// As after a restore of etcd, which a list of the pods shows before the watch of the workloads does.
#[test]
fn a_status_that_is_ahead_of_the_pods_gives_no_place_away() {
    let mut shared = plain(8, 1);
    shared.set(SHARED, "new");
    shared.wait(MINUTE / 2);
    shared.scenes[0].owner_is_up = false;
    shared.drain(0);
    shared.wait(2 * MINUTE);
    assert_eq!(shared.hit_by(SHARED, "new"), [0, 1], "{}", shared.describe());

    shared.scenes[0].owner_is_up = true;
    expect_all_once(&mut shared, 4 * MINUTE, "new");
}

#[test]
fn a_change_that_comes_with_a_pin_is_staged_too() {
    let mut shared = plain(6, 1);
    shared.set(SHARED, "new");
    (0..6).for_each(|n| drop(shared.edit(n, Manifest::pinned)));
    shared.wait(MINUTE / 2);
    assert_eq!(shared.hit_by(SHARED, "new").len(), 2, "{}", shared.describe());
}

#[test]
fn a_workload_that_waits_for_its_owner_makes_no_source_busy() {
    let mut shared = SharedSource::of(followers(21, 1, |n, it| if n == 0 { it.set("trigger", "manual") } else { it }));
    shared
        .scenes
        .iter_mut()
        .for_each(|scene| (scene.world.defaults.storm_brake, scene.world.defaults.bake) = (false, MINUTE));
    for value in ["1", "2", "3", "4"] {
        shared.set(SHARED, value);
        shared.wait(MINUTE / 2);
        assert_eq!(shared.hit_by(SHARED, value).len(), 2, "{}", shared.describe());
        shared.wait(4 * MINUTE);
    }
}

#[test]
fn restarts_for_another_source_win_a_first_workload_no_more_time() {
    let mut shared = SharedSource::of(followers(5, 1, |n, it| if n == 0 { it.reads(DB) } else { it }));
    shared.scenes[0].new_pods_wait_with = Some("ImagePullBackOff");
    shared.scenes[0].world.defaults.storm_brake = false;
    shared.set(SHARED, "new");
    for round in 0..4 {
        shared.wait(5 * MINUTE);
        shared.set(DB, &round.to_string());
    }
    assert_eq!(shared.running(SHARED, "new"), [1, 2, 3, 4], "{}", shared.describe());
}
