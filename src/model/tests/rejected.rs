//! Promise 8 over any sequence of what people do: no pinned pod starts on rejected content, a pod that missed its pins is
//! replaced, and whatever is not rejected is delivered. The oracle goes by what was written and what the pods have read.

use proptest::prelude::*;

use super::{
    objects::manifest::{deployment, stateful_set},
    scene::Scene,
    seeded,
    world::Data,
};
use crate::model::{decide::Writer, json::Lenient, report::State};

const APP: &str = "configmap/app";
const DB: &str = "secret/db";
const KEYS: [&str; 2] = ["value", "theirs"];

#[derive(Clone, Debug)]
enum Step {
    /// Of one key, to a value that it has never had.
    Edit(usize),
    /// Of every key, to what the pods run.
    Revert,
    /// A new image, perhaps straight after an edit.
    Release(Option<usize>),
    Restart,
    /// A GitOps tool puts the last image that it has applied back.
    SelfHeal,
    Rotate,
    /// By `restamp undo` or by kubectl, perhaps straight after an edit.
    Undo {
        by_restamp: bool,
        hasty: Option<usize>,
    },
    Approve,
    /// By this setting, and then in again.
    OptOut(&'static str, &'static str),
    LoseRecord,
    /// A pod is replaced while restamp is down.
    Outage,
}

fn step() -> impl Strategy<Value = Step> {
    let key = || prop::option::weighted(0.3, 0..KEYS.len());
    prop_oneof![
        6 => (0..KEYS.len()).prop_map(Step::Edit),
        1 => Just(Step::Revert),
        3 => key().prop_map(Step::Release),
        2 => Just(Step::Restart),
        1 => Just(Step::SelfHeal),
        2 => Just(Step::Rotate),
        7 => (any::<bool>(), key()).prop_map(|(by_restamp, hasty)| Step::Undo { by_restamp, hasty }),
        1 => Just(Step::Approve),
        2 => prop::sample::select(vec![("enabled", "false"), ("ignore", APP)]).prop_map(|(it, to)| Step::OptOut(it, to)),
        2 => Just(Step::LoseRecord),
        2 => Just(Step::Outage),
    ]
}

struct Story {
    scene: Scene,
    today: Data,
    password: String,
    /// The image in Git.
    image: String,
    /// The keys in which the source differed from the pods' config after the undo, with their values.
    rejected: Option<Data>,
    /// Whether an image has been undone with that. `None` once restamp cannot know.
    image_was_undone: Option<bool>,
    /// Only a StatefulSet's record knows of content that was undone before any revision had it.
    only_the_record_knows: bool,
    counter: usize,
}

impl Story {
    fn begin(is_deployment: bool) -> Self {
        let mut scene = Scene::new();
        scene.put(APP, &KEYS.map(|key| (key, "0")));
        scene.set(DB, "0");
        let manifest = if is_deployment { deployment("web") } else { stateful_set("web") };
        scene.deploy(&manifest.pinned().auto().reads(APP).reads(DB));
        Self {
            today: scene.contents(APP)[0].clone(),
            scene,
            password: "0".to_owned(),
            image: "app:1".to_owned(),
            rejected: None,
            image_was_undone: Some(false),
            only_the_record_knows: false,
            counter: 0,
        }
    }

    fn fresh(&mut self) -> String {
        self.counter += 1;
        format!("v{}", self.counter)
    }

    fn running(&self) -> (Data, String) {
        let image = self.scene.world.object().items("spec.template.spec.containers")[0].text("image").unwrap();
        (self.scene.contents(APP)[0].clone(), image.to_owned())
    }

    fn put(&mut self, data: Data) {
        self.rejected.take_if(|rejected| rejected.iter().any(|(key, value)| data[key] != *value));
        self.scene.put(APP, &data.iter().map(|(key, value)| (&**key, &**value)).collect::<Vec<_>>());
        self.today = data;
    }

    fn edit(&mut self, key: usize) {
        let mut data = self.today.clone();
        data.insert(KEYS[key].to_owned(), self.fresh());
        self.put(data);
    }

    /// restamp has yet to deliver the edit when `then` happens.
    fn straight_after(&mut self, key: Option<usize>, then: impl FnOnce(&mut Self)) {
        let Some(key) = key else { return then(self) };
        self.scene.freeze(true);
        self.edit(key);
        then(self);
        self.scene.freeze(false);
    }

    fn undo(&mut self, by_restamp: bool, is_hasty: bool) {
        let (config, image) = self.running();
        if by_restamp {
            self.scene.undo_to_last_good();
        } else if self.scene.world.replica_sets.len() > 1 {
            self.scene.undo(1);
        }
        let (back, image_now) = self.running();
        if back == config {
            return;
        }
        // An undo that finds no way back is a release, and takes along what is not rejected.
        let differing: Data = self.today.clone().into_iter().filter(|(key, value)| back[key] != *value).collect();
        let image_was_undone = self.image_was_undone.filter(|_| self.rejected.is_none()).map(|_| image != image_now);
        self.only_the_record_knows = is_hasty || self.rejected.is_some() || self.today != config;
        (self.rejected, self.image_was_undone) = ((!differing.is_empty()).then_some(differing), image_was_undone);
    }

    fn release(&mut self) {
        self.image = self.fresh();
        let warnings = self.scene.edit_as(Writer::GitOps, |it| it.image(&self.image));
        let is_let_in = warnings.iter().any(|warning| warning.contains("the image has changed"));
        if self.rejected.is_some() {
            assert!(self.image_was_undone.is_none_or(|it| it == is_let_in), "{warnings:?}");
        }
        self.rejected.take_if(|_| is_let_in);
    }

    fn take(&mut self, step: &Step) {
        let was_rejected = self.rejected.clone();
        self.scene.starts.clear();
        match *step {
            Step::Edit(key) => self.edit(key),
            Step::Revert => self.put(self.running().0),
            Step::Release(key) => self.straight_after(key, Self::release),
            Step::Restart => {
                let now = self.fresh();
                self.scene.edit(|it| it.on_template("kubectl.kubernetes.io/restartedAt", &now));
            }
            Step::SelfHeal => {
                let warnings = self.scene.edit_as(Writer::GitOps, |it| it.image(&self.image));
                // Git may be further on than the image that was undone, and then its image is new to that config.
                self.rejected.take_if(|_| {
                    self.image_was_undone.is_none() && warnings.concat().contains("the image has changed")
                });
            }
            Step::Rotate => {
                self.password = self.fresh();
                self.scene.set(DB, &self.password);
            }
            Step::Undo { by_restamp, hasty } => self.straight_after(hasty, |it| it.undo(by_restamp, hasty.is_some())),
            Step::Approve if self.rejected.take().is_some() => self.scene.approve(),
            Step::OptOut(setting, value) if self.rejected.is_some() => {
                self.scene.annotate(setting, value);
                self.scene.annotate(setting, None);
            }
            Step::LoseRecord if self.can_be_recalled() => {
                self.image_was_undone = None;
                self.scene.lose_record();
                self.scene.come_to_rest();
            }
            Step::Outage => self.scene.restart_restamp(|scene| scene.delete_pod(&scene.pod_names()[0])),
            Step::Approve | Step::OptOut(..) | Step::LoseRecord => {}
        }
        self.check(was_rejected.filter(|it| self.rejected.as_ref() == Some(it)), step);
    }

    fn can_be_recalled(&self) -> bool {
        self.scene.world.web.kind.name == "Deployment" || self.rejected.is_none() || !self.only_the_record_knows
    }

    /// `throughout` has been rejected during the whole step.
    fn check(&self, throughout: Option<Data>, step: &Step) {
        let has = |read: &Data, rejected: &Data| rejected.iter().all(|(key, value)| read[key] == *value);
        let (scene, context) = (&self.scene, || format!("after {step:?}: {:#?}", self.scene.events()));
        if let Some(rejected) = throughout {
            let mut pinned = scene.starts.iter().filter(|start| start.was_admitted);
            assert!(!pinned.any(|start| has(&start.read[APP], &rejected)), "a pod started on it {}", context());
        }
        assert_eq!(scene.values(DB), [&self.password; 2], "a rotation was missed {}", context());
        for read in scene.contents(APP) {
            match &self.rejected {
                Some(rejected) => assert!(!has(read, rejected), "a pod still runs it {}", context()),
                None => assert_eq!(*read, self.today, "a change was missed {}", context()),
            }
        }
        let state = scene.world.standing(true, None).state;
        assert_eq!(state == State::Held, self.rejected.is_some(), "{state} {}", context());
    }
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn rejected_config_stays_out(is_deployment in any::<bool>(), steps in prop::collection::vec(step(), 1..16)) {
        let mut story = Story::begin(is_deployment);
        steps.iter().for_each(|step| story.take(step));
    }
}
