//! Takes each write in the fleet's namespaces to the checks that it bears on.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    content::{Content, Contents},
    course::Course,
    crews::Workload,
    spread::Spread,
};
use crate::{
    harness::{
        items,
        kubelet::{self, Kubelet},
        text,
    },
    soak::{
        excuse::Excuse,
        journal::Entry,
        objects::{id, name, namespace, pins, template, time, uid, value_of},
        policies,
        tally::{Heading, Tally},
    },
};

#[derive(Clone)]
pub struct Audit {
    /// What each source and snapshot holds, or held last, by its namespace and its `kind/name`.
    contents: HashMap<(String, String), Content>,
    courses: BTreeMap<&'static str, Course>,
    /// For each content of a ConfigMap.
    spreads: HashMap<Content, Spread>,
    /// The pods that are gone and that no outcome asks about, by uid.
    spent_pods: Vec<String>,
}

impl Audit {
    pub fn new() -> Self {
        let courses = Workload::all().map(|workload| (workload.name, Course::new(workload))).collect();
        Self { contents: HashMap::new(), courses, spreads: HashMap::new(), spent_pods: Vec::new() }
    }

    pub fn enter(&mut self, entry: Entry, kubelet: &Kubelet, tally: &Tally) {
        let object = &entry.object;
        match text(&object["kind"]) {
            "ConfigMap" | "Secret" => {
                let content = Content::parse(&value_of(object).unwrap());
                self.contents.insert((namespace(object).to_owned(), id(object)), content);
            }
            "Pod" => self.enter_pod(Workload::of_pod(object).unwrap(), &entry, kubelet, tally),
            _ => self.enter_workload(Workload::named(name(object)).unwrap(), entry, tally),
        }
    }

    /// No backup is going to bring a pod back.
    pub fn close_chapter(&mut self, kubelet: &Kubelet) {
        self.spent_pods.drain(..).for_each(|uid| kubelet.forget(&uid));
    }

    /// A restore loses writes, but the leader may remember the verdicts that they have brought.
    pub fn recall_verdicts(&mut self, lost: Self) {
        for (content, spread) in lost.spreads {
            self.spreads.entry(content).or_default().recall(spread);
        }
    }

    fn enter_workload(&mut self, workload: &'static Workload, entry: Entry, tally: &Tally) {
        let pinned = workload.is_pinned.then(|| self.pinned_by(workload, template(&entry.object)));
        let sources = self.contents_of(workload, str::to_owned);
        let delivery = self.courses.get_mut(workload.name).unwrap().enter(entry.object, pinned, sources, tally);
        if let Some(delivery) = delivery.filter(|_| workload.crew().is_staged()) {
            self.spreads.entry(delivery.config).or_default().reach(workload, &delivery, entry.moment.at, tally);
        }
    }

    fn enter_pod(&mut self, workload: &'static Workload, entry: &Entry, kubelet: &Kubelet, tally: &Tally) {
        let pod = &entry.object;
        let Some(started) = kubelet.pod(uid(pod)) else { return };
        let (read, crashes) = (workload.crew().read_by(&started), crashes_of(pod));
        if workload.is_pinned && pod["status"]["containerStatuses"].is_null() {
            self.check_pins(workload, entry, read, tally);
        }
        if entry.is_deleted && !read.config.nature.is_bad() {
            self.spent_pods.push(uid(pod).to_owned());
        }

        let spread = self.spreads.entry(read.config).or_default();
        let is_in_its_first_run = kubelet::is_ready(pod) && crashes == 0 && !entry.is_deleted;
        spread.note_pod(workload, uid(pod), ready_since(pod).filter(|_| is_in_its_first_run), entry.moment.at);
        if crashes >= 3 {
            spread.note_crash_loop(workload);
            self.courses.get_mut(workload.name).unwrap().note_crash_loop(read.config);
        }
    }

    /// This is what makes the checks on templates hold for the pods.
    fn check_pins(&mut self, workload: &Workload, entry: &Entry, read: Contents, tally: &Tally) {
        let pod = &entry.object;
        if kubelet::snapshots(pod).len() == pins(pod).len() {
            assert_eq!(read, self.pinned_by(workload, pod), "promise 8: {} has not read its snapshots", name(pod));
            tally.count(Heading::Checks, "pod-read-its-config-and-secret-snapshots");
            return;
        }
        assert!(!policies::are_served(), "promise 8: {} has missed its pins in spite of the policies", name(pod));
        self.courses.get_mut(workload.name).unwrap().note_missed_pins();
        tally.excuse(Excuse::UnpinnedPod);
    }

    /// For a template or a pod.
    fn pinned_by(&self, workload: &Workload, template: &Value) -> Contents {
        let pins = pins(template);
        let lost = || panic!("promise 8: {} has lost a pin: {}", workload.name, template["metadata"]);
        self.contents_of(workload, |source| pins.get(source).cloned().unwrap_or_else(lost))
    }

    /// `object_for` gives the `kind/name` to look in, for each of its sources.
    fn contents_of(&self, workload: &Workload, object_for: impl Fn(&str) -> String) -> Contents {
        let of = |source: String| self.contents[&(workload.namespace.to_owned(), object_for(&source))];
        Contents { config: of(workload.crew().config_map()), secret: of(workload.crew().secret()) }
    }
}

fn crashes_of(pod: &Value) -> u64 {
    let container = &pod["status"]["containerStatuses"][0];
    let awaits_a_restart = container["state"]["waiting"]["reason"] == "CrashLoopBackOff";
    container["restartCount"].as_u64().unwrap_or(0) + u64::from(awaits_a_restart)
}

fn ready_since(pod: &Value) -> Option<Timestamp> {
    time(&items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == "Ready")?["lastTransitionTime"])
}
