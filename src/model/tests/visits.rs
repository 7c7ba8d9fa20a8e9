//! Corners of a visit that take hours, or an exact moment, to reach in a cluster.

use std::num::NonZeroUsize;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    driver::Fault,
    world::{World, manifest},
};
use crate::model::{
    annotation::RECORD,
    decide::Writer,
    group::progress,
    policy::NamespaceDefaults,
    report::State,
    restart::Step,
    schedule::RolloutCap,
    visit::WebhookMode,
    workload::{
        Kind,
        kind::{CRON_JOB, DAEMON_SET, DEPLOYMENT, DEPLOYMENT_CONFIG, JOB, ROLLOUT, STATEFUL_SET},
    },
};

/// A workload whose source has just changed.
fn stale(kind: &'static Kind, settings: &[(&str, &str)], status: &Value) -> World {
    let mut world = World::new(kind);
    let settings = settings.iter().chain(&[("sources", "secret/db")]);
    let annotations = settings.map(|(key, value)| (format!("restamp.dev/{key}"), (*value).to_owned())).collect();
    world.put("secret/db", &[("value", "1")]);
    world.write(manifest(kind, &annotations, &json!({"image": 1})), Writer::Other);
    world.object_mut()["status"] = status.clone();
    world.put("secret/db", &[("value", "2")]);
    world
}

fn hold_after_a_visit(world: &mut World) -> Option<String> {
    world.visit();
    world.marks().held().map(|pending| pending.hold.to_string())
}

#[test]
fn our_own_write_is_not_taken_for_an_earlier_rollout() {
    let done = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let mut world = stale(&DEPLOYMENT, &[("trigger", "sync"), ("during-rollout", "wait")], &done);
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "awaiting-sync");
    world.object_mut()["metadata"]["generation"] = 2.into();
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "awaiting-sync");
}

#[test]
fn a_sync_after_the_window_has_closed_restarts_nothing() {
    let mut world = stale(&DEPLOYMENT, &[("trigger", "sync"), ("window", "11:00-13:00")], &Value::Null);
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "awaiting-sync");
    assert_ne!(world.dry_run(world.object().clone(), Writer::GitOps), *world.object());
    world.now += SignedDuration::from_hours(1);
    assert_eq!(world.dry_run(world.object().clone(), Writer::GitOps), *world.object());
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "window");
}

#[test]
fn sync_without_a_webhook_says_so() {
    let mut world = stale(&DEPLOYMENT, &[("trigger", "sync")], &Value::Null);
    world.webhook = WebhookMode::Off;
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "misconfigured");
}

#[test]
fn a_stateful_set_that_never_gets_ready_is_not_waited_for_forever() {
    let mut world = stale(&STATEFUL_SET, &[("during-rollout", "wait")], &json!({"updatedReplicas": 1}));
    let stamp = world.marks().stamp;
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "during-rollout");
    world.now += SignedDuration::from_mins(10);
    assert_eq!(hold_after_a_visit(&mut world), None);
    assert_ne!(world.marks().stamp, stamp);
}

#[test]
fn a_rollback_does_not_return_to_pods_that_were_restarted_in_place() {
    let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
    let stable = world.object()["spec"]["template"].clone();
    world.visit();
    for (image, value) in [(2, "2"), (1, "1")] {
        world.put("secret/db", &[("value", value)]);
        release(&mut world, image);
    }
    assert_ne!(world.object()["spec"]["template"], stable);
}

#[test]
fn a_restart_that_reloader_asks_for_is_not_repeated() {
    for (seconds_ago, is_taken) in [(1, true), (3600, false)] {
        let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
        let (mut object, at) =
            (world.object().clone(), (world.now - SignedDuration::from_secs(seconds_ago)).to_string());
        object["spec"]["restartAt"] = at.clone().into();
        world.write(object, Writer::Other);
        world.visit();
        assert_eq!(world.marks().restart_at == Some(at), is_taken);
    }
}

#[test]
fn a_list_full_of_mistakes_does_not_hide_an_unreadable_trigger() {
    let names: Vec<_> = (0..20).map(|n| format!("no-kind-{n}")).collect();
    let mut world = stale(&DEPLOYMENT, &[("ignore", &names.join(",")), ("trigger", "manaul")], &Value::Null);
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "misconfigured");
}

#[test]
fn a_pod_that_is_merely_unready_keeps_no_restart_unfinished_past_its_deadline() {
    let one_of_two = |current: &str| {
        let mut status = json!({"replicas": 2, "updatedReplicas": 2, "readyReplicas": 1});
        json_patch::merge(&mut status, &json!({"currentRevision": current, "updateRevision": "new"}));
        json!({"spec": {"replicas": 2}, "status": status})
    };
    let restart_at = |at: &str| json!({"spec": {"restartAt": at}, "status": {"phase": "Healthy", "readyReplicas": 1}});
    let cases = [
        (&STATEFUL_SET, one_of_two("new"), State::Current),
        // Nothing shows that the last pod has ever been ready.
        (&STATEFUL_SET, one_of_two("old"), State::Rolling),
        (&STATEFUL_SET, json!({"status": {"replicas": 1, "updatedReplicas": 1}}), State::Rolling),
        (&STATEFUL_SET, json!({"status": {"replicas": 2, "updatedReplicas": 1}}), State::Rolling),
        (&DAEMON_SET, json!({"status": {"desiredNumberScheduled": 2, "numberAvailable": 1}}), State::Current),
        (&DAEMON_SET, json!({"status": {"desiredNumberScheduled": 1}}), State::Rolling),
        (&DAEMON_SET, json!({"status": {"desiredNumberScheduled": 1, "currentNumberScheduled": 1}}), State::Rolling),
        (&ROLLOUT, restart_at("2027-01-04T12:00:01Z"), State::Rolling),
        (&ROLLOUT, restart_at("2027-01-04T12:59:00Z"), State::Current),
    ];
    for (kind, changes, later) in cases {
        let mut world = stale(kind, &[], &json!({"readyReplicas": 1}));
        world.visit();
        world.object_mut()["status"] = Value::Null;
        json_patch::merge(world.object_mut(), &changes);
        let state = |hours| State::of(&world.group(), world.now + SignedDuration::from_hours(hours)).0;
        assert_eq!([0, 1].map(state), [State::Rolling, later], "{kind} {changes}");
    }
}

#[test]
fn a_release_ends_the_last_restart_only_if_its_old_pods_are_gone() {
    for (replicas, expected) in [(1, State::Current), (2, State::Rolling)] {
        let mut world = stale(&DEPLOYMENT, &[], &json!({"replicas": replicas, "updatedReplicas": 1}));
        world.visit();
        let annotations = json!({"restamp.dev/sources": "secret/db"});
        world.write(manifest(&DEPLOYMENT, &annotations, &json!({"image": 2})), Writer::Other);
        world.object_mut()["status"] = json!({"replicas": 2, "updatedReplicas": 1});
        assert_eq!(State::of(&world.group(), world.now).0, expected);
    }
}

#[test]
fn a_restart_is_unfinished_while_recreate_has_no_pods() {
    let mut world = stale(&DEPLOYMENT, &[], &Value::Null);
    world.visit();
    world.object_mut()["status"] = json!({"conditions": [{"type": "Progressing", "reason": "NewReplicaSetAvailable"}]});
    assert_eq!(State::of(&world.group(), world.now).0, State::Rolling);
}

#[test]
fn only_old_pods_await_deletion() {
    for (pods, expected) in [(1, State::Current), (2, State::AwaitingDeletion)] {
        let mut world =
            stale(&STATEFUL_SET, &[], &json!({"replicas": pods, "updatedReplicas": 1, "readyReplicas": pods}));
        world.visit();
        json_patch::merge(
            world.object_mut(),
            &json!({"spec": {"replicas": 2, "updateStrategy": {"type": "OnDelete"}}}),
        );
        assert_eq!(State::of(&world.group(), world.now).0, expected);
    }
}

#[test]
fn a_status_with_no_generation_never_shows_that_a_restart_has_finished() {
    let kind = Kind::declare("example.com/v1:App:apps").unwrap();
    for (generation, expected) in [(Some(9), State::Current), (None, State::Rolling)] {
        let mut world =
            stale(kind, &[], &json!({"replicas": 1, "updatedReplicas": 1, "observedGeneration": generation}));
        world.object_mut()["metadata"]["generation"] = json!(1);
        world.visit();
        world.visit();
        world.object_mut()["status"]["replicas"] = json!(2);
        assert_eq!(State::of(&world.group(), world.now).0, expected);
    }
}

#[test]
fn the_end_of_a_restart_is_not_stored_during_a_fan_out_unless_the_status_hides_it() {
    let mut world = stale(&DEPLOYMENT, &[], &json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}));
    let step = |world: &World| world.group().record().unwrap().restarts.last().unwrap().step.clone();
    (0..50).for_each(|_| world.leader.fleet.traffic.note_restart(world.now));
    world.visit();
    assert!(world.visit().look_again.is_some());
    assert_eq!((step(&world), State::of(&world.group(), world.now).0), (Step::Rolling, State::Current));

    // A scale-up looks like an unfinished restart, so now the write cannot wait.
    world.object_mut()["spec"]["replicas"] = 2.into();
    world.visit();
    assert_eq!((step(&world), reasons(&world)), (Step::Ended, vec!["Restarted", "RestartCompleted"]));
}

#[test]
fn a_fan_out_that_never_ends_puts_off_the_end_of_a_restart_for_half_a_minute() {
    let mut world = stale(&DEPLOYMENT, &[], &json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}));
    let has_ended = [0, 0, 29, 1].map(|seconds| {
        world.now += SignedDuration::from_secs(seconds);
        (0..50).for_each(|_| world.leader.fleet.traffic.note_restart(world.now));
        world.visit();
        world.group().last_restart().unwrap().step == Step::Ended
    });
    assert_eq!(has_ended, [false, false, false, true]);
}

#[test]
fn restarts_that_are_refused_make_no_fan_out() {
    let mut world = stale(&DEPLOYMENT, &[], &Value::Null);
    (0..19).for_each(|_| world.leader.fleet.traffic.note_restart(world.now));
    assert!(world.visit_to(&world.web.clone(), Some((0, Fault::Refused))).has_failed);
    assert!(!world.leader.fleet.traffic.is_in_a_fan_out(world.now));
    world.visit();
    assert!(world.leader.fleet.traffic.is_in_a_fan_out(world.now));
}

fn reasons(world: &World) -> Vec<&'static str> {
    world.reports.iter().map(|report| report.notice.reason()).collect()
}

/// Leaves in the record only what the first release knows.
fn as_the_first_release(world: &mut World) {
    let mut record: Value = serde_json::from_str(&world.marks().record.unwrap()).unwrap();
    let unknown =
        json!({"inPlace": null, "last": {"method": null, "hash": null}, "sources": {"secret/db": {"history": null}}});
    json_patch::merge(&mut record, &unknown);
    world.object_mut()["metadata"]["annotations"][RECORD] = record.to_string().into();
}

#[test]
fn a_change_waits_out_the_settle_time_and_a_further_one_starts_it_again() {
    let mut world = stale(&DEPLOYMENT, &[("settle", "5s")], &Value::Null);
    let (start, stamp) = (world.now, world.marks().stamp);
    let second = |n| start + SignedDuration::from_secs(n);
    assert_eq!(world.visit().look_again, Some(second(5)));
    world.now = second(4);
    world.put("secret/db", &[("value", "3")]);
    assert_eq!(world.visit().look_again, Some(second(9)));
    world.now = second(8);
    assert_eq!((world.visit().effects, world.marks().stamp), (0, stamp.clone()));
    world.now = second(9);
    world.visit();
    assert_ne!(world.marks().stamp, stamp);
}

#[test]
fn only_a_bump_goes_without_a_live_reading() {
    let cases = [(&DEPLOYMENT, "rollout", 0), (&DEPLOYMENT, "manual", 1), (&ROLLOUT, "restart-at", 1)];
    for (kind, trigger, live_reads) in cases {
        let mut world = stale(kind, &[("trigger", trigger)], &Value::Null);
        let trace = world.visit();
        assert_eq!((trace.live_reads, trace.effects > 0), (live_reads, true), "{trigger}");
        let trace = world.visit();
        assert_eq!((trace.live_reads, trace.effects), (0, 0), "{trigger}");
    }
}

#[test]
fn a_cache_that_still_shows_the_replaced_record_is_waited_for() {
    let mut world = stale(&DEPLOYMENT, &[], &Value::Null);
    let (id, before) = (world.web.clone(), world.group());
    world.visit();
    world.now += SignedDuration::from_mins(1);
    assert_eq!(world.visit_as_cached(&id, Some(before), None).effects, 0);
    world.visit();
    assert_eq!(reasons(&world), ["Restarted"]);
}

/// The cache then has just what a new list brings, so no event asks for a visit.
#[test]
fn a_restart_that_a_restore_takes_back_before_the_watch_has_brought_it_is_made_again() {
    let mut world = stale(&DEPLOYMENT, &[], &Value::Null);
    let (backup, old_stamp) = (world.objects.clone(), world.marks().stamp);
    let mut look_again = world.visit().look_again;
    assert_ne!(world.marks().stamp, old_stamp);

    world.objects = backup;
    while world.marks().stamp == old_stamp {
        let next = look_again.filter(|next| world.now < *next);
        world.now = next.expect("the controller does not come back");
        look_again = world.visit().look_again;
    }
}

#[test]
fn losing_the_new_fields_neither_restarts_nor_reports_anything() {
    let mut world = stale(&DEPLOYMENT, &[], &Value::Null);
    world.visit();
    as_the_first_release(&mut world);
    assert_eq!((world.visit().effects, reasons(&world)), (0, vec!["Restarted"]));
}

#[test]
fn a_hold_does_not_hide_the_restart_that_is_still_rolling() {
    let mut world = stale(&DEPLOYMENT, &[("min-interval", "1m")], &json!({"replicas": 2, "updatedReplicas": 1}));
    world.visit();
    world.put("secret/db", &[("value", "3")]);
    assert_eq!(hold_after_a_visit(&mut world).unwrap(), "min-interval");
    assert!(progress::active(&world.group(), world.now).is_some());
    world.put("secret/db", &[("value", "2")]);
    assert_eq!(hold_after_a_visit(&mut world), None);
    assert_eq!(State::of(&world.group(), world.now).0, State::Rolling);
}

#[test]
fn a_restart_that_is_half_done_is_not_current() {
    let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
    assert!(world.visit_to(&world.web.clone(), Some((1, Fault::Refused))).has_failed);
    assert_eq!(State::of(&world.group(), world.now).0, State::Rolling);
}

#[test]
fn a_hold_that_is_written_from_a_stale_view_does_not_repeat_a_half_done_restart() {
    let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
    let (id, before) = (world.web.clone(), world.group());
    assert!(world.visit_to(&id, Some((1, Fault::Refused))).has_failed);
    let restart_at = world.marks().restart_at;
    world.is_frozen = true;
    world.visit_as_cached(&id, Some(before), None);
    assert!(restart_at.is_some() && world.marks().pending.is_some());

    world.is_frozen = false;
    world.now += SignedDuration::from_mins(1);
    world.visit();
    assert_eq!((world.marks().restart_at, reasons(&world)), (restart_at, vec!["Held", "Restarted", "SingleReplica"]));
}

/// The controller's first visit comes after all of it.
#[test]
fn a_change_straight_after_a_job_begins_to_follow_its_source_is_rerun() {
    let (asks, silent) = (json!({"restamp.dev/rerun": "true"}), json!({}));
    let [names_other, names_db] = ["other", "db"].map(|name| json!({"secret.reloader.stakater.com/reload": name}));
    let [db, other] = ["db", "other"].map(|name| json!({"containers": [{"envFrom": [{"secretRef": {"name": name}}]}]}));
    for (kind, writes) in [
        (&JOB, vec![(&asks, &db)]),
        (&CRON_JOB, vec![(&asks, &db)]),
        (&JOB, vec![(&silent, &db), (&asks, &db)]),
        (&CRON_JOB, vec![(&asks, &other), (&asks, &db)]),
        (&CRON_JOB, vec![(&names_other, &other), (&names_db, &other)]),
    ] {
        for changes in [0, 1] {
            let mut world = World::new(kind);
            ["secret/db", "secret/other"].iter().for_each(|source| world.put(source, &[("value", "0")]));
            for (annotations, pod_spec) in &writes {
                let sent = manifest(kind, annotations, pod_spec);
                world.write(sent.clone(), Writer::Other);
                assert_eq!(world.object()["spec"], sent["spec"]);
            }
            world.put("secret/db", &[("value", &changes.to_string())]);
            world.visit();
            assert_eq!(world.jobs.len(), changes, "{} after {writes:?}", kind.name);
        }
    }
}

#[test]
fn opting_in_warns_of_a_source_that_was_written_after_the_last_run() {
    let pod_spec = json!({"containers": [{"envFrom": [{"secretRef": {"name": "db"}}]}]});
    for (last_run, is_in_doubt) in [("2027-01-04T10:30:00Z", true), ("2027-01-04T11:30:00Z", false)] {
        let mut world = World::new(&CRON_JOB);
        world.put("secret/db", &[("value", "1")]);
        let written = json!({"metadata": {"creationTimestamp": "2027-01-04T11:00:00Z"}});
        world.metadata.insert("secret/db".parse().unwrap(), written);
        world.write(manifest(&CRON_JOB, &json!({}), &pod_spec), Writer::Other);
        world.object_mut()["metadata"]["creationTimestamp"] = "2027-01-04T10:00:00Z".into();
        world.object_mut()["status"] = json!({"lastScheduleTime": last_run});

        let mut opted_in = world.object().clone();
        opted_in["metadata"]["annotations"]["restamp.dev/rerun"] = "true".into();
        let warnings = world.review(&world.web, &opted_in, Writer::Other).warnings;
        world.write(opted_in, Writer::Other);
        world.visit();
        let has_doubt = world.group().record().unwrap().doubt().is_some();
        assert_eq!((warnings.len(), has_doubt, world.jobs.len()), (usize::from(is_in_doubt), is_in_doubt, 0));
    }
}

#[test]
fn an_edit_to_a_cron_job_neither_drops_nor_repeats_the_rerun_that_is_due() {
    let annotations = json!({"restamp.dev/rerun": "true", "restamp.dev/sources": "secret/db,secret/other"});
    for is_half_done in [false, true] {
        let mut world = stale(&CRON_JOB, &[("rerun", "true")], &Value::Null);
        world.is_frozen = !is_half_done;
        world.visit_to(&world.web.clone(), is_half_done.then_some((2, Fault::Refused)));
        assert_eq!(world.jobs.drain(..).count(), usize::from(is_half_done));

        let before = world.marks();
        world.write(manifest(&CRON_JOB, &annotations, &json!({"image": 2})), Writer::Other);
        assert_eq!((world.marks().pending, world.group().receipt().is_some()), (before.pending, is_half_done));
        world.is_frozen = false;
        world.visit();
        assert_eq!(world.jobs.len(), usize::from(!is_half_done));
    }
}

/// The API server can still store a create that the controller has given up on.
#[test]
fn a_rerun_keeps_the_name_of_its_job_through_a_hold() {
    let job = |is_held: bool| {
        let mut world = stale(&CRON_JOB, &[("rerun", "true")], &Value::Null);
        world.is_frozen = is_held;
        world.visit();
        world.is_frozen = false;
        world.visit();
        assert_eq!(world.jobs.len(), 1);
        world.jobs
    };
    assert_eq!(job(true), job(false));
}

#[test]
fn a_copy_from_before_a_hold_is_replaced_with_no_warning() {
    let mut world = stale(&DEPLOYMENT, &[("trigger", "manual")], &Value::Null);
    let copy = world.object().clone();
    world.visit();
    assert_eq!(world.review(&world.web, &copy, Writer::Other).warnings, [""; 0]);
    assert_eq!(world.dry_run(copy, Writer::Other), *world.object());
}

#[test]
fn no_stamp_from_before_a_restart_in_place_is_given_out_again() {
    // The restart comes before the canary, or in the middle of it.
    for steps in [[None, Some(2)], [Some(2), None]] {
        let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
        let stable = world.object()["spec"]["template"].clone();
        for (step, value) in steps.into_iter().chain([Some(1)]).zip(["2", "3", "1"]) {
            world.put("secret/db", &[("value", value)]);
            match step {
                Some(image) => release(&mut world, image),
                None => assert!(world.visit().effects > 0),
            }
        }
        assert_ne!(world.object()["spec"]["template"], stable, "{steps:?}");
    }
}

fn release(world: &mut World, image: u8) {
    let mut release = world.object().clone();
    release["spec"]["template"]["spec"]["image"] = image.into();
    world.write(release, Writer::GitOps);
}

#[test]
fn a_rollback_finds_pods_that_were_restarted_in_place_onto_its_config() {
    let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
    world.visit();
    let stable = world.object()["spec"]["template"].clone();
    for (image, value) in [(2, "3"), (1, "2")] {
        world.put("secret/db", &[("value", value)]);
        release(&mut world, image);
    }
    assert_eq!(world.object()["spec"]["template"], stable);
}

#[test]
fn a_stamp_that_the_first_release_restarted_in_place_is_not_given_out_again() {
    let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
    let stable = world.object()["spec"]["template"].clone();
    world.visit();
    as_the_first_release(&mut world);
    for (image, value) in [(2, "3"), (1, "1")] {
        world.put("secret/db", &[("value", value)]);
        release(&mut world, image);
    }
    assert_ne!(world.object()["spec"]["template"], stable);
}

#[test]
fn a_release_ends_a_restart_that_was_cut_short() {
    let mut world = stale(&ROLLOUT, &[("trigger", "restart-at")], &Value::Null);
    assert!(world.visit_to(&world.web.clone(), Some((1, Fault::Refused))).has_failed);
    let restart_at = world.marks().restart_at;
    world.put("secret/db", &[("value", "1")]);
    release(&mut world, 2);
    for _ in 0..3 {
        world.now += SignedDuration::from_secs(5);
        world.visit();
    }
    assert_eq!(world.marks().restart_at, restart_at);
}

#[test]
fn a_job_whose_creation_got_no_answer_is_not_created_again() {
    let mut world = stale(&CRON_JOB, &[("rerun", "true")], &Value::Null);
    assert!(world.visit_to(&world.web.clone(), Some((1, Fault::AnswerLost))).has_failed);
    assert_eq!(world.jobs.drain(..).count(), 1);
    world.visit();
    assert_eq!((world.jobs.len(), reasons(&world)), (0, vec!["MayBeStale"]));
}

#[test]
fn a_restart_that_does_not_begin_leaves_the_slot_of_the_one_that_is_rolling() {
    for is_refused in [true, false] {
        let mut world = stale(&DEPLOYMENT, &[], &json!({"replicas": 2, "updatedReplicas": 1}));
        world.leader.fleet.cap = RolloutCap::new(NonZeroUsize::new(1), std::iter::empty(), world.now);
        world.visit();
        let delivered = world.sources.clone();
        world.put("secret/db", &[("value", "3")]);
        if !is_refused {
            // The webhook finds that the change has been taken back.
            world.lagging = Some(std::mem::replace(&mut world.sources, delivered));
        }
        world.visit_to(&world.web.clone(), is_refused.then_some((0, Fault::Refused)));
        let other = world.web.sibling(&DEPLOYMENT, "other");
        assert!(world.leader.fleet.cap.hold(&other, world.now).is_some(), "refused: {is_refused}");
    }
}

#[test]
fn a_restart_that_never_gets_an_answer_does_not_keep_a_slot() {
    let done = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
    let mut world = stale(&DEPLOYMENT, &[], &done);
    world.leader.fleet.cap = RolloutCap::new(NonZeroUsize::new(1), std::iter::empty(), world.now);
    let (id, object) = (world.web.clone(), world.object().clone());
    for is_taken in [true, false] {
        world.visit_to(&id, Some((0, Fault::AnswerLost)));
        *world.object_mut() = object.clone();
        assert_eq!(world.leader.fleet.cap.hold(&id.sibling(&DEPLOYMENT, "other"), world.now).is_some(), is_taken);
    }
}

#[test]
fn a_clock_that_steps_back_costs_one_more_settle_time_or_pause() {
    for setting in [("settle", "5s"), ("min-interval", "5s"), ("pause-period", "5s")] {
        let mut world = stale(&DEPLOYMENT, &[setting], &Value::Null);
        if setting.0 == "pause-period" {
            world.object_mut()["metadata"]["annotations"]["deployment.reloader.stakater.com/pause-period"] =
                "5s".into();
        }
        world.visit();
        world.put("secret/db", &[("value", "3")]);
        world.visit();
        let stamp = world.marks().stamp;
        world.now -= SignedDuration::from_hours(24);
        world.visit();
        assert_eq!(world.marks().stamp, stamp, "{setting:?}");
        world.now += SignedDuration::from_secs(6);
        world.visit();
        assert_ne!(world.marks().stamp, stamp, "{setting:?}");
    }
}

#[test]
fn a_deployment_config_whose_rollout_has_ended_holds_no_restart() {
    for reason in ["NewReplicationControllerAvailable", "RolloutCancelled"] {
        // One of its pods has failed since.
        let status =
            json!({"replicas": 1, "updatedReplicas": 1, "conditions": [{"type": "Progressing", "reason": reason}]});
        let mut world = stale(&DEPLOYMENT_CONFIG, &[("during-rollout", "wait")], &status);
        assert_eq!(hold_after_a_visit(&mut world), None, "{reason}");
    }
}

#[test]
fn a_clone_set_has_its_pause_and_its_partition_in_its_update_strategy() {
    let kind = Kind::declare("apps.kruise.io/v1alpha1:CloneSet:clonesets").unwrap();
    for partition in [json!(3), json!("21%")] {
        let mut world = stale(kind, &[], &Value::Null);
        let strategy =
            |paused| json!({"spec": {"replicas": 10, "updateStrategy": {"paused": paused, "partition": partition}}});
        json_patch::merge(world.object_mut(), &strategy(true));
        assert_eq!(hold_after_a_visit(&mut world).unwrap(), "paused");
        json_patch::merge(world.object_mut(), &strategy(false));
        world.visit();
        assert!(world.reports.last().unwrap().notice.to_string().contains("keeps 3 of the pods"));
        for (updated, state) in [(6, State::Rolling), (7, State::AwaitingDeletion), (10, State::Current)] {
            world.object_mut()["status"] = json!({"replicas": 10, "updatedReplicas": updated});
            assert_eq!(State::of(&world.group(), world.now).0, state);
        }
    }
}

#[test]
fn a_restart_that_is_half_done_is_judged_on_a_live_reading_of_every_source() {
    let mut world = stale(&CRON_JOB, &[("rerun", "true")], &Value::Null);
    world.put("secret/db", &[("value", "1")]);
    let lagging = Some(world.sources.clone());
    world.put("secret/db", &[("value", "3")]);
    assert!(world.visit_to(&world.web.clone(), Some((2, Fault::Refused))).has_failed);
    for lagging in [lagging, None, None] {
        world.lagging = lagging;
        world.visit();
    }
    assert_eq!(world.jobs.len(), 1);
}

fn pod(name: &str, created: Timestamp, condition: &Value) -> Value {
    json!({"metadata": {"name": name, "uid": name, "creationTimestamp": created}, "status": {"conditions": [condition]}})
}

#[test]
fn a_daemon_set_is_not_stuck_on_a_node_with_no_room() {
    for (reason, outcome) in [("Unschedulable", "RestartCompleted"), ("ContainersNotReady", "RestartStuck")] {
        let status = json!({"desiredNumberScheduled": 1, "currentNumberScheduled": 1, "updatedNumberScheduled": 1});
        let mut world = stale(&DAEMON_SET, &[], &status);
        world.visit();
        world.pods = Some(vec![pod("new", world.now, &json!({"status": "False", "reason": reason}))]);
        for minutes in [0, 11, 0] {
            world.now += SignedDuration::from_mins(minutes);
            world.visit();
        }
        let reasons: Vec<_> = world.reports.iter().map(|report| report.notice.reason()).collect();
        assert_eq!(reasons, ["Restarted", outcome]);
    }
}

#[test]
fn an_eviction_is_failing_only_until_it_gets_on() {
    let mut world = stale(&STATEFUL_SET, &[("in-place", "true")], &Value::Null);
    let (ready, long_ago) = (json!({"type": "Ready", "status": "True"}), world.now - SignedDuration::from_hours(1));
    let old = ["web-0", "web-1"].map(|name| pod(name, long_ago, &ready));
    world.pods = Some(old.to_vec());
    for _ in 0..2 {
        world.now += SignedDuration::from_secs(2);
        world.visit();
    }
    let failure = (world.now, "refused".to_owned());
    assert_eq!(world.standing(true, Some(&failure)).state, State::Failing);
    world.now += SignedDuration::from_secs(2);
    world.pods = Some(vec![old[0].clone(), pod("web-2", world.now, &ready)]);
    assert_eq!(world.standing(true, Some(&failure)).state, State::Rolling);
}

fn with_a_default_on_its_way(mut world: World) -> World {
    world.namespace = NamespaceDefaults::of(&json!({"metadata": {"annotations": {"restamp.dev/trigger": "manual"}}}));
    world
}

#[test]
fn no_restart_goes_by_a_namespace_that_the_cache_has_yet_to_bring() {
    let mut world = with_a_default_on_its_way(stale(&DEPLOYMENT, &[("settle", "0s")], &json!({})));
    let trace = world.visit();
    assert_eq!((trace.effects, trace.look_again.is_some()), (0, true));
    world.namespace = NamespaceDefaults::default();
    assert_eq!(world.visit().effects, 1);
}

#[test]
fn no_record_is_dropped_while_an_opt_in_may_be_moving_to_the_namespace() {
    let mut world = with_a_default_on_its_way(stale(&DEPLOYMENT, &[], &json!({})));
    world.object_mut()["metadata"]["annotations"].as_object_mut().unwrap().remove("restamp.dev/sources");
    world.visit();
    assert!(world.marks().record.is_some());
    world.namespace = NamespaceDefaults::default();
    world.visit();
    assert_eq!(world.marks().record, None);
}

#[test]
fn the_webhook_keeps_a_pause_or_a_window_that_the_controller_has_yet_to_see() {
    let holds =
        [json!({"spec": {"paused": true}}), json!({"metadata": {"annotations": {"restamp.dev/window": "Sat"}}})];
    for hold in holds {
        let mut world = stale(&DEPLOYMENT, &[("settle", "0s")], &json!({}));
        let (cached, stamp) = (world.group(), world.marks().stamp);
        json_patch::merge(world.object_mut(), &hold);
        let trace = world.visit_as_cached(&world.web.clone(), Some(cached), None);
        assert_eq!((trace.effects, world.marks().stamp), (1, stamp), "{hold}");
    }
}
