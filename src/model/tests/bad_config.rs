//! The automatic undo over any sequence of changes, crashes, outages and failovers: it comes exactly when it should, and
//! changes no image. The oracle goes by what was written, and by what the pods have read.

use jiff::SignedDuration;
use proptest::prelude::*;

use super::{
    objects::{
        config::CRASHING,
        manifest::{deployment, rollout, stateful_set},
    },
    scene::Scene,
    seeded,
};
use crate::model::{decide::Writer, json::Lenient};

const APP: &str = "configmap/app";
const DB: &str = "secret/db";
/// A pod that is going to crash has done so three times by then.
const A_WHILE: SignedDuration = SignedDuration::from_secs(45);
/// Back-offs, recoveries and the bake have all ended by then.
const LONG: SignedDuration = SignedDuration::from_mins(7);

/// What else happens around a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum With {
    Nothing,
    AnImage,
    ARotation,
    /// It takes the place of another bad change, before that has crashed.
    BadConfigBefore,
    AnOutageBefore,
    AnOutageInTheBake,
    AnOutageAfterTheBake,
    AFreeze,
    OnFailureHalt,
}

#[derive(Clone, Debug)]
enum Step {
    /// After so many seconds, there is no leader for so many.
    Change {
        is_bad: bool,
        with: With,
        failover: Option<(i64, i64)>,
    },
    Revert,
    Release,
    Rotate,
    Outage,
}

fn step() -> impl Strategy<Value = Step> {
    use With::*;
    let circumstances = [
        AnImage,
        ARotation,
        BadConfigBefore,
        AnOutageBefore,
        AnOutageInTheBake,
        AnOutageAfterTheBake,
        AFreeze,
        OnFailureHalt,
    ];
    let with = prop_oneof![1 => Just(Nothing), 3 => prop::sample::select(circumstances.to_vec())];
    let change = (prop::bool::weighted(0.6), with, prop::option::of((0..30_i64, 0..60_i64)));
    prop_oneof![
        7 => change.prop_map(|(is_bad, with, failover)| Step::Change { is_bad, with, failover }),
        3 => prop::sample::select(vec![Step::Revert, Step::Release, Step::Release, Step::Rotate, Step::Outage]),
    ]
}

struct Story {
    scene: Scene,
    /// What the pods are to run, and what the source holds.
    good: String,
    today: String,
    image: String,
    counter: usize,
}

impl Story {
    fn begin(kind: usize) -> Self {
        let manifest = [deployment, stateful_set, rollout][kind]("web").pinned().auto().set("bake", "3m");
        let scene = Scene::of(&manifest.reads(APP).reads(DB), &[APP, DB], "0");
        Self { scene, good: "0".to_owned(), today: "0".to_owned(), image: "app:1".to_owned(), counter: 0 }
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.counter += 1;
        format!("{prefix}-{}", self.counter)
    }

    fn set(&mut self, value: String) {
        self.scene.set(APP, &value);
        self.today = value;
    }

    fn release(&mut self) {
        self.image = self.fresh("app:v");
        self.scene.edit_as(Writer::GitOps, |it| it.image(&self.image));
    }

    fn rotate(&mut self) {
        let password = self.fresh("password");
        self.scene.set(DB, &password);
    }

    fn outage(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.scene.has_an_outage = true;
        self.scene.wait(A_WHILE);
        meanwhile(self);
        self.scene.has_an_outage = false;
    }

    /// Returns whether it is to be undone.
    fn change(&mut self, is_bad: bool, with: With, failover: Option<(i64, i64)>) -> bool {
        let value = self.fresh(if is_bad { CRASHING } else { "fine" });
        match with {
            With::AnImage | With::ARotation => {
                self.scene.freeze(true);
                self.set(value);
                if with == With::AnImage {
                    self.release()
                } else {
                    self.rotate()
                }
                self.scene.freeze(false);
            }
            With::BadConfigBefore => {
                let earlier = self.fresh(CRASHING);
                self.set(earlier);
                self.set(value);
            }
            With::AnOutageBefore => self.outage(|story| {
                story.set(value);
                story.scene.wait(A_WHILE);
            }),
            _ => self.set(value),
        }
        match with {
            With::AFreeze => self.scene.freeze(true),
            With::OnFailureHalt => self.scene.annotate("on-failure", "halt"),
            With::AnOutageInTheBake => self.outage(|_| {}),
            _ => {}
        }
        if let Some((after, gap)) = failover {
            self.scene.wait(SignedDuration::from_secs(after));
            self.scene.fail_over(SignedDuration::from_secs(gap));
        }
        self.scene.wait(LONG);
        match with {
            With::AFreeze => {
                assert!(self.scene.values(APP).contains(&&*self.today), "undone in a freeze");
                self.scene.freeze(false);
            }
            With::AnOutageAfterTheBake => self.outage(|_| {}),
            _ => {}
        }
        let is_barred = matches!(with, With::AnImage | With::ARotation | With::AnOutageBefore | With::OnFailureHalt);
        (is_bad || with == With::AnOutageInTheBake) && !is_barred
    }

    fn take(&mut self, step: &Step) {
        let was_undone = self.today != self.good;
        self.scene.starts.clear();
        let is_undone = match *step {
            Step::Change { is_bad, with, failover } => self.change(is_bad, with, failover),
            Step::Revert => {
                self.set(self.good.clone());
                false
            }
            Step::Release => {
                self.release();
                self.today.starts_with(CRASHING)
            }
            Step::Rotate => {
                self.rotate();
                false
            }
            Step::Outage => {
                self.outage(|_| {});
                false
            }
        };
        self.scene.wait(LONG);
        let context = format!("after {step:?}: {:#?}", self.scene.events());
        assert_eq!(self.undos(), usize::from(is_undone), "{context}");
        let stays_undone = is_undone || (was_undone && matches!(step, Step::Rotate | Step::Outage));
        if !stays_undone && self.today.starts_with(CRASHING) {
            assert!(self.scene.values(APP).contains(&&*self.today) && self.scene.label() == "failed", "{context}");
            let fix = self.fresh("fix");
            self.set(fix);
            self.scene.wait(LONG);
        }
        self.scene.annotate("on-failure", None);
        if !stays_undone {
            self.good.clone_from(&self.today);
        }
        self.check(stays_undone, step);
    }

    /// How often, in this step, a new pod has gone back from today's content to the good one.
    fn undos(&self) -> usize {
        let new_pods = self.scene.starts.iter().filter(|start| start.is_first);
        let values: Vec<_> = new_pods.map(|start| &start.read[APP]["value"]).collect();
        values.windows(2).filter(|pair| *pair[0] == self.today && *pair[1] != self.today).count()
    }

    fn check(&self, is_undone: bool, step: &Step) {
        let (scene, context) = (&self.scene, || format!("after {step:?}: {:#?}", self.scene.events()));
        assert_eq!(scene.values(APP), [&self.good; 2], "{}", context());
        let runs_the_image = |spec: &serde_json::Value| spec.items("containers")[0].text("image") == Some(&self.image);
        assert!(scene.pods().iter().all(|pod| pod.is_ready && runs_the_image(pod.spec())), "{}", context());
        assert_eq!(scene.label(), if is_undone { "rolled-back" } else { "" }, "{}", context());
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn config_is_undone_exactly_when_it_should_be(kind in 0..3_usize, steps in prop::collection::vec(step(), 1..6)) {
        let mut story = Story::begin(kind);
        steps.iter().for_each(|step| story.take(step));
    }
}
