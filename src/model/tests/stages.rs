//! Promise 9, over seeded fleets and whatever befalls them on the way. The oracle goes by what the pods have read.

use jiff::SignedDuration;
use proptest::{collection::vec, prelude::*, sample::select};
use serde_json::json;

use super::{
    objects::{
        config::CRASHING,
        manifest::{Manifest, deployment, rollout, stateful_set},
    },
    seeded,
    shared_source::{DB, GOOD, MINUTE, OTHER, SHARED, SharedSource},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trait {
    Plain,
    Pinned,
    InPlace,
    Manual,
    Parked,
    ReadsOther,
    Stage(i8),
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Failover,
    LostKey,
    Freeze,
    Pause(usize),
    Delete(usize),
    Rotation,
    OtherChanges,
    /// The same kind of value, in other words.
    Rewrite,
}

fn workload() -> impl Strategy<Value = (usize, usize, Trait)> {
    use Trait::*;
    let traits = vec![
        Plain,
        Plain,
        Pinned,
        Pinned,
        Pinned,
        InPlace,
        Manual,
        Parked,
        ReadsOther,
        ReadsOther,
        Stage(-1),
        Stage(1),
    ];
    (0..3_usize, 0..3_usize, select(traits))
}

fn mishap() -> impl Strategy<Value = (i64, Mishap)> {
    use Mishap::*;
    let mishap = prop_oneof![
        3 => select(vec![Failover, Failover, LostKey, Freeze, Rotation, OtherChanges, Rewrite]),
        1 => (0..5_usize, any::<bool>()).prop_map(|(index, stays)| if stays { Pause(index) } else { Delete(index) }),
    ];
    (0..100_i64, mishap)
}

fn manifest(index: usize, kind: usize, special: Trait) -> Manifest {
    let it = [deployment, stateful_set, rollout][kind](&format!("app-{index}")).reads(SHARED).reads(DB);
    match special {
        Trait::Plain => it,
        Trait::Pinned => it.pinned(),
        Trait::InPlace => it.set("in-place", "true"),
        Trait::Manual => it.set("trigger", "manual"),
        Trait::Parked => it.replicas(0),
        Trait::ReadsOther => it.reads(OTHER).pinned(),
        Trait::Stage(stage) => it.set("stage", &stage.to_string()),
    }
}

fn pause(shared: &mut SharedSource, index: usize, is_paused: bool) {
    shared.edit(index, |it| it.spec(&json!({"paused": is_paused})));
}

/// Returns the source's last value.
fn play(shared: &mut SharedSource, prefix: &str, mishaps: &[(i64, Mishap)]) -> String {
    let mut value = format!("{prefix}-0");
    shared.set(SHARED, &value);
    for (round, &(seconds, mishap)) in mishaps.iter().enumerate() {
        // restamp cannot compare a change that it has yet to hold under a new key.
        shared.wait(SignedDuration::from_secs(seconds + 10));
        match mishap {
            Mishap::Failover => shared.fail_over(),
            Mishap::LostKey => shared.lose_key(),
            Mishap::Freeze => {
                shared.freeze(true);
                shared.wait(MINUTE);
                shared.freeze(false);
            }
            Mishap::Pause(index) => pause(shared, index, true),
            Mishap::Delete(index) => shared.delete(index),
            Mishap::Rotation => shared.set(DB, &format!("password-{round}")),
            Mishap::OtherChanges => shared.set(OTHER, &format!("other-{round}")),
            Mishap::Rewrite => {
                value = format!("{prefix}-{}", round + 1);
                shared.set(SHARED, &value);
            }
        }
    }
    value
}

/// All run `value` in the end, if a person does what their holds say.
fn lift_every_hold(shared: &mut SharedSource, value: &str) {
    (0..shared.scenes.len()).for_each(|index| pause(shared, index, false));
    for _ in 0..30 {
        shared.held_as("awaiting-approval").into_iter().for_each(|index| shared.approve(index));
        shared.wait(MINUTE);
        if shared.do_all_run(SHARED, value) {
            return;
        }
    }
    panic!("not all have got {value}: {}", shared.describe());
}

proptest! {
    #![proptest_config(seeded(16))]

    #[test]
    fn a_change_is_delivered_or_visibly_held_and_a_bad_one_reaches_few(
        workloads in vec(workload(), 4..9),
        is_bad: bool,
        mishaps in vec(mishap(), 0..4),
    ) {
        // Five are healthy and wait for nothing else, so the change is staged.
        let workloads = [(0, 0, Trait::Plain), (1, 0, Trait::Pinned)].into_iter().cycle().take(5).chain(workloads);
        let placed = |(index, (namespace, kind, special))| (format!("team-{namespace}"), manifest(index, kind, special));
        let mut shared = SharedSource::of(workloads.enumerate().map(placed));
        let value = play(&mut shared, if is_bad { CRASHING } else { "fine" }, &mishaps);
        shared.wait(8 * MINUTE);

        let delivered = shared.hit_by(SHARED, &value);
        for (index, scene) in shared.scenes.iter().enumerate().filter(|(_, scene)| !scene.pods().is_empty()) {
            let is_visible = shared.held(index).is_some() || !scene.label().is_empty();
            prop_assert!(delivered.contains(&index) || is_visible, "{index} is stale in silence: {}", shared.describe());
        }
        if is_bad {
            let hit = shared.those(|it| it.starts.iter().any(|start| start.read[SHARED]["value"] != GOOD));
            prop_assert!(hit.len() <= 4, "{hit:?} are hit: {}", shared.describe());
            shared.set(SHARED, "fixed");
        }
        lift_every_hold(&mut shared, if is_bad { "fixed" } else { &value });
    }
}
