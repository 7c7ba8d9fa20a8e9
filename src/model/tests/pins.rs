//! A pinned Deployment through changes, releases, undos, approvals and faults. The oracle looks at what new pods would read.
//! [`super::rejected`] is strict about what a release may let in.

use jiff::SignedDuration;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{
    driver::Fault,
    seeded,
    world::{Leader, World, manifest},
};
use crate::model::{
    annotation::RECORD,
    decide::Writer,
    json::Lenient,
    pin::PodPins,
    record::Forgery,
    report::State,
    restart::HoldKind,
    source::{HashingKey, Pin, Pins, SourceRef},
    time::after,
    workload::kind::{DEPLOYMENT, ROLLOUT},
};

#[derive(Clone, Debug)]
enum Step {
    Config(u8),
    UnreadKey(u8),
    Rotate,
    Release,
    /// To the revision that is so many before the latest.
    Undo(usize),
    Approve,
    Sync,
    Freeze(bool),
    Pin(bool),
    Quota(bool),
    Failover,
    LoseKey,
    /// The controller gets so far, and then this befalls it.
    Crash(usize, Fault),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => (0..4_u8).prop_map(Step::Config),
        2 => (0..3_u8).prop_map(Step::UnreadKey),
        3 => Just(Step::Rotate),
        1 => Just(Step::Release),
        6 => (1..4_usize).prop_map(Step::Undo),
        1 => Just(Step::Approve),
        2 => Just(Step::Sync),
        2 => prop::bool::weighted(0.3).prop_map(Step::Freeze),
        1 => prop::bool::weighted(0.7).prop_map(Step::Pin),
        1 => prop::bool::weighted(0.3).prop_map(Step::Quota),
        1 => Just(Step::Failover),
        1 => Just(Step::LoseKey),
        1 => (0..2_usize, prop::sample::select(vec![Fault::Refused, Fault::AnswerLost])).prop_map(|(n, fault)| Step::Crash(n, fault)),
    ]
}

fn app() -> SourceRef {
    "configmap/app".parse().unwrap()
}

struct Story {
    world: World,
    image: u32,
    is_pinned: bool,
    /// The value that an undo has taken back, for as long as restamp must not deliver it.
    rejected: Option<String>,
    /// What the pods read: the config, and the password.
    running: (String, String),
    template: Value,
}

impl Story {
    fn begin() -> Self {
        let mut world = World::new(&DEPLOYMENT);
        world.put("configmap/app", &[("value", "0")]);
        world.put("secret/db", &[("password", "")]);
        let (running, template) = Default::default();
        let mut story = Self { world, image: 0, is_pinned: true, rejected: None, running, template };
        story.apply(Writer::Other);
        story.roll_out();
        story
    }

    fn today(&self) -> (String, String) {
        (
            self.world.sources[&app()]["value"].clone(),
            self.world.sources[&"secret/db".parse().unwrap()]["password"].clone(),
        )
    }

    /// A replace with the bare manifest.
    fn apply(&mut self, writer: Writer) {
        let approved = self.world.objects.get(&self.world.web).and_then(|it| it.annotation("restamp.dev/approved"));
        let annotations = json!({"restamp.dev/auto": "true", "restamp.dev/pin": self.is_pinned.to_string(), "restamp.dev/approved": approved.unwrap_or_default()});
        let variable = json!({"name": "V", "valueFrom": {"configMapKeyRef": {"name": "app", "key": "value"}}});
        let container =
            json!({"image": self.image.to_string(), "env": [variable], "envFrom": [{"secretRef": {"name": "db"}}]});
        let mut object = manifest(&DEPLOYMENT, &annotations, &json!({"containers": [container]}));
        object["status"] = json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1});
        self.world.write(object, writer);
    }

    /// Plays the Deployment's controller, whose rollouts take no time. Returns whether there was one.
    fn roll_out(&mut self) -> bool {
        let template = self.world.object()["spec"]["template"].clone();
        if template == self.template {
            return false;
        }
        let sets = &mut self.world.replica_sets;
        let number =
            sets.last().and_then(|set| set.annotation("deployment.kubernetes.io/revision")?.parse().ok()).unwrap_or(0)
                + 1_u32;
        sets.retain(|set| set["spec"]["template"] != template);
        let metadata = json!({"annotations": {"deployment.kubernetes.io/revision": number.to_string()}, "ownerReferences": [{"uid": "1", "controller": true}]});
        sets.push(json!({"metadata": metadata, "spec": {"template": template}}));

        let mut pod = template.clone();
        json_patch::patch(&mut pod, &PodPins::of(&template, self.world.defaults.pinnable).reply(&[]).patch).unwrap();
        let name = pod.items("spec.containers")[0].items("env")[0].text("valueFrom.configMapKeyRef.name").unwrap();
        let config = self.world.sources[&format!("configmap/{name}").parse().unwrap()]["value"].clone();
        pod["metadata"]["creationTimestamp"] = json!(after(self.world.now, SignedDuration::from_secs(1)));
        (self.running, self.template, self.world.pods) = ((config, self.today().1), template, Some(vec![pod]));
        true
    }

    fn undo(&mut self, back: usize) {
        let Some(target) = self.world.replica_sets.iter().nth_back(back).map(|set| set["spec"]["template"].clone())
        else {
            return;
        };
        if Pins::on(&target).is_empty() {
            return;
        }
        let mut object = self.world.object().clone();
        let record = self.world.group().record().unwrap().clone();
        let is_reverted = record.good.as_ref().is_some_and(|good| good.is_in(&record.sources));
        let (pins, was_rolled_back) = (Pins::on(&self.template), record.rolled_back.is_some() || is_reverted);
        object["spec"]["template"] = target.clone();
        self.world.write(object, Writer::Kubectl);
        self.roll_out();
        self.image = target.items("spec.containers")[0].text("image").unwrap().parse().unwrap();
        // With the same marks, nothing here tells it from a release.
        if self.template != target && Pins::on(&target) != pins {
            return assert!(
                was_rolled_back,
                "the undo is honoured, unless it would bring back what was undone or reverted"
            );
        }
        if Pins::on(&target) != pins {
            self.rejected = Some(self.today().0);
        }
    }

    /// Visits until there is nothing more to write. Returns how many rollouts that took.
    fn settle(&mut self) -> usize {
        let mut rollouts = 0;
        for _ in 0..12 {
            self.world.now = after(self.world.now, SignedDuration::from_secs(40));
            let trace = self.world.visit();
            rollouts += usize::from(self.roll_out());
            if trace.effects == 0 {
                return rollouts;
            }
        }
        panic!("it does not come to rest");
    }

    fn check(&mut self) {
        let (today, held) = (self.today(), self.world.marks().held().map(|held| held.hold));
        self.rejected.take_if(|_| self.running.0 == today.0);
        let is_kept_out = self.rejected.as_ref() == Some(&today.0);
        match held {
            Some(HoldKind::Freeze) => assert!(self.world.is_frozen),
            Some(HoldKind::RolledBack) => assert!(is_kept_out && self.running.1 == today.1),
            _ => {
                assert_eq!((held, &self.running), (None, &today), "none missed");
                let has_pins = !Pins::on(&self.template).is_empty();
                assert!(has_pins == self.is_pinned || (self.is_pinned && self.world.quota_is_full));
            }
        }
        for has_key in [true, false] {
            let state = self.world.standing(has_key, None).state;
            assert!(state != State::Current || self.running == today, "a false current");
        }
        assert_eq!(self.world.dry_run(self.world.object().clone(), Writer::GitOps), *self.world.object(), "drift");
    }

    fn take(&mut self, step: &Step) {
        let mut crash = None;
        match *step {
            Step::Config(value) => {
                drop(self.world.sources.get_mut(&app()).unwrap().insert("value".into(), value.to_string()))
            }
            Step::UnreadKey(value) => {
                drop(self.world.sources.get_mut(&app()).unwrap().insert("unread".into(), value.to_string()))
            }
            Step::Rotate | Step::Crash(..) => {
                self.world.put("secret/db", &[("password", &self.world.now.to_string())]);
                crash = if let Step::Crash(effects, fault) = *step { Some((effects, fault)) } else { None };
            }
            Step::Release => {
                self.image = u32::try_from(self.world.now.as_second()).unwrap();
                self.apply(Writer::GitOps);
                assert!(self.roll_out());
                let is_rejected = self.rejected == Some(self.today().0);
                assert!(self.running == self.today() || is_rejected, "a release takes today's config");
            }
            Step::Undo(back) => self.undo(back),
            Step::Approve => {
                let Some(held) = self.world.marks().held().filter(|held| held.hold == HoldKind::RolledBack) else {
                    return;
                };
                self.world.object_mut()["metadata"]["annotations"]["restamp.dev/approved"] =
                    held.hash.to_string().into();
                self.rejected = None;
            }
            Step::Sync => self.apply(Writer::GitOps),
            Step::Pin(is_on) => {
                self.is_pinned = is_on;
                self.apply(Writer::GitOps);
            }
            Step::Freeze(is_on) => self.world.is_frozen = is_on,
            Step::Quota(is_full) => self.world.quota_is_full = is_full,
            Step::Failover => self.world.leader = Leader::default(),
            // With a change held, a lost key is owed a restart.
            Step::LoseKey if self.world.is_frozen => {}
            Step::LoseKey => {
                self.world.key = HashingKey([self.world.key.0[0].wrapping_add(1); 32]);
                self.rejected.take_if(|rejected| *rejected != self.world.sources[&app()]["value"]);
            }
        }
        assert!(!self.roll_out(), "{step:?} has changed the template by itself");

        let (before, today) = (self.running.clone(), self.today());
        let is_kept_out = self.rejected.as_ref() == Some(&today.0) && before.0 != today.0;
        let is_to_repin = Pins::on(&self.template).is_empty() == self.is_pinned && !is_kept_out;
        // Nothing here has a time, so restamp cannot see that an undo has replaced the pods during a hold.
        let was_frozen = self.world.marks().held().is_some_and(|held| held.hold == HoldKind::Freeze);
        let is_due = was_frozen || before.1 != today.1 || (before.0 != today.0 && !is_kept_out) || is_to_repin;
        self.world.now = after(self.world.now, SignedDuration::from_secs(40));
        self.world.visit_to(&self.world.web.clone(), crash);
        let rollouts = usize::from(self.roll_out()) + self.settle();
        assert!(rollouts <= usize::from(is_due), "none extra: {rollouts} after {step:?}");
        assert!(!is_kept_out || self.running.0 == before.0, "rejected config has come in after {step:?}");
        self.check();
    }
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn pinned_config_goes_back_and_stays_back(steps in prop::collection::vec(step(), 1..25)) {
        let mut story = Story::begin();
        steps.iter().for_each(|step| story.take(step));
    }
}

/// Putting them back would be a rollout each time.
#[test]
fn pins_that_something_drops_are_not_fought_over() {
    let mut story = Story::begin();
    story.world.object_mut()["spec"]["template"]["metadata"]["labels"] = json!({"app": "web"});
    story.template = story.world.object()["spec"]["template"].clone();
    assert_eq!(story.settle(), 0);
    assert!(
        story.world.reports.iter().any(|report| report.notice.to_string().contains("something took restamp.dev/pins"))
    );
    story.take(&Step::Config(1));
    assert!(story.world.marks().pins.label.is_some());
}

/// A replica of the first release moves the stamp and the record, and leaves the pins as they were.
#[test]
fn a_record_that_has_moved_without_its_pins_is_not_believed() {
    let mut story = Story::begin();
    let old_pins = story.template["metadata"]["annotations"]["restamp.dev/pins"].clone();
    story.take(&Step::Config(1));
    let marks = story.world.marks().with_edited_record(|mut record| {
        record.sources.values_mut().for_each(|it| it.snapshot = None);
        record
    });
    let object = story.world.object_mut();
    object["spec"]["template"]["metadata"]["annotations"]["restamp.dev/pins"] = old_pins;
    object["metadata"]["annotations"]["restamp.dev/applied"] = marks.record.into();
    story.roll_out();
    assert!([true, false].iter().all(|has_key| story.world.standing(*has_key, None).state != State::Current));
    assert_eq!((story.running.0.clone(), story.settle(), story.running.0.as_str()), ("0".to_owned(), 1, "1"));
}

#[test]
fn the_controller_moves_the_pins_when_the_webhook_is_down() {
    let mut story = Story::begin();
    story.world.webhook_is_up = false;
    story.take(&Step::Config(1));
    assert_eq!((story.running.0.as_str(), Pins::on(&story.template).sources().count()), ("1", 1));
}

/// The pods that are left of the revision have the old password.
#[test]
fn an_undo_of_a_rollout_that_brought_a_rotation_too_still_delivers_that() {
    for has_an_old_pod in [true, false] {
        let mut story = Story::begin();
        let old_pods = story.world.pods.clone();
        story.world.now = after(story.world.now, SignedDuration::from_mins(1));
        story.world.put("secret/db", &[("password", "new")]);
        story.world.object_mut()["status"]["replicas"] = 2.into();
        story.take(&Step::Config(1));
        story.undo(1);
        if has_an_old_pod {
            story.world.pods = old_pods;
        }
        assert_eq!((story.settle(), story.running.0.as_str()), (usize::from(has_an_old_pod), "0"));
        assert_eq!(story.world.marks().held().unwrap().hold, HoldKind::RolledBack);
    }
}

#[test]
fn an_old_approval_does_not_let_a_change_of_pins_past_a_freeze() {
    let mut story = Story::begin();
    let hash = story.world.group().record().unwrap().hash(&story.world.key);
    story.world.object_mut()["metadata"]["annotations"]["restamp.dev/approved"] = hash.to_string().into();
    [Step::Freeze(true), Step::Pin(false)].iter().for_each(|step| story.take(step));
    let held = story.world.marks().held().unwrap();
    assert_eq!((held.hold, story.world.marks().pins.are_there()), (HoldKind::Freeze, true));

    story.world.object_mut()["metadata"]["annotations"]["restamp.dev/approved"] = held.hash.to_string().into();
    assert_eq!((story.settle(), story.world.marks().pins.are_there()), (1, false));
}

#[test]
fn a_rotation_waits_for_the_webhook_while_only_pins_keep_rejected_config_out() {
    let mut story = Story::begin();
    [Step::Config(1), Step::Undo(1)].iter().for_each(|step| story.take(step));
    story.world.webhook_is_up = false;
    story.world.put("secret/db", &[("password", "new")]);
    assert_eq!((story.settle(), story.world.marks().held().unwrap().hold), (0, HoldKind::Misconfigured));
    story.world.webhook_is_up = true;
    assert_eq!((story.settle(), &story.running), (1, &("0".to_owned(), "new".to_owned())));
}

/// A paused Deployment makes no ReplicaSet, so its newest one need not be like its template.
#[test]
fn an_edit_that_comes_back_to_the_newest_revision_is_kept() {
    let mut story = Story::begin();
    [Step::Freeze(true), Step::Config(1)].iter().for_each(|step| story.take(step));
    let original = story.world.object().clone();
    story.world.object_mut()["spec"]["template"]["spec"]["containers"][0]["image"] = "other".into();
    story.world.write(original.clone(), Writer::Kubectl);
    assert_eq!(story.world.object()["spec"], original["spec"]);
}

#[test]
fn a_release_after_an_abort_takes_the_mended_config_along_with_a_change_in_place() {
    let mut world = World::new(&ROLLOUT);
    let release = |image| {
        let annotations =
            json!({"restamp.dev/auto": "true", "restamp.dev/pin": "true", "restamp.dev/in-place": "secret/db"});
        let container =
            json!({"image": image, "envFrom": [{"configMapRef": {"name": "app"}}, {"secretRef": {"name": "db"}}]});
        manifest(&ROLLOUT, &annotations, &json!({"containers": [container]}))
    };
    let write = |world: &mut World, value, image| {
        ["configmap/app", "secret/db"].iter().for_each(|source| world.put(source, &[("value", value)]));
        world.write(release(image), Writer::GitOps);
    };
    write(&mut world, "bad", "app:1");
    world.object_mut()["status"] = json!({"abort": true, "phase": "Degraded"});
    write(&mut world, "mended", "app:2");
    let snapshot = world.marks().pins.read().snapshots().next().unwrap();
    assert_eq!(world.sources[&snapshot]["value"], "mended");
}

#[test]
fn a_restored_workload_keeps_its_record_but_for_the_forgeries() {
    let mut world = World::new(&DEPLOYMENT);
    world.put("configmap/app", &[("value", "good")]);
    let spec = json!({"containers": [{"envFrom": [{"configMapRef": {"name": "app"}}]}]});
    world.write(manifest(&DEPLOYMENT, &json!({"restamp.dev/pin": "true"}), &spec), Writer::Other);
    let (marks, mut backup) = (world.marks(), world.objects.remove(&world.web).unwrap());

    let mut record = marks.stored().record().unwrap();
    let source = "configmap/app".parse().unwrap();
    record.forgeries.push(Forgery { source, pin: Pin::Absent, since: world.now, until: None });
    backup["metadata"]["annotations"][RECORD] = record.to_json().into();
    world.write(backup, Writer::Other);
    assert_eq!(world.marks(), marks);
}
