//! The source index, fed with watch events and read answers by hand.

use std::sync::Arc;

use futures::FutureExt as _;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{shared_read::SharedRead, source_index::SourceIndex, watch::Change};
use crate::{
    cluster::client::fetch::{Version, Versioned},
    model::{
        annotation::{IGNORE, SOURCES},
        decide::{Freshness, Wanted},
        group::{Group, Member},
        policy::{Defaults, Dialect, Policy, WAVE_OPT_IN},
        source::{HashingKey, Pin, SourceKind, SourceRef},
        tests::world::{NAMESPACE, manifest},
        workload::{WorkloadId, kind::DEPLOYMENT},
    },
};

struct Rig {
    index: SourceIndex,
    enqueued: Arc<Mutex<Vec<String>>>,
}

fn source(name: &str) -> SourceRef {
    SourceRef::new(SourceKind::Secret, name).unwrap()
}

fn version(resource_version: &str) -> Versioned {
    Versioned { version: Some(Version::new(Some(resource_version))), source: Some(Arc::default()), read_at: None }
}

fn group(name: &str, annotations: &Value, pod_spec: &Value) -> (Group, Policy) {
    let mut object = manifest(&DEPLOYMENT, annotations, pod_spec);
    object["metadata"]["name"] = name.into();
    let dialect = Dialect { cross_namespace: true, ..Dialect::default() };
    let group = Group::new(Member::of(&DEPLOYMENT, NAMESPACE, &object, &dialect).unwrap().into(), []);
    let policy = group.policy(&Defaults::default()).unwrap();
    (group, policy)
}

impl Rig {
    fn new() -> Self {
        let enqueued = Arc::<Mutex<Vec<String>>>::default();
        let names = enqueued.clone();
        let enqueue = move |id: &WorkloadId| names.lock().push(id.name.to_string());
        Self { index: SourceIndex::new(Arc::default(), Arc::new(enqueue)), enqueued }
    }

    /// Returns the wanted sources.
    fn subscribe(&mut self, name: &str, sources: &str) -> Vec<String> {
        let (group, policy) = group(name, &json!({SOURCES: sources}), &json!({}));
        self.index.subscribe(&group, &policy).sources.iter().map(ToString::to_string).collect()
    }

    /// A watch event for a Secret with this metadata, or for its deletion. Returns who was enqueued.
    fn event(&mut self, namespace: &str, name: &str, metadata: Option<Value>) -> Vec<String> {
        let object = metadata.map(|metadata| json!({"metadata": metadata}));
        self.index.apply(SourceKind::Secret, Change { namespace, name, object: object.as_ref() });
        self.enqueued()
    }

    fn write(&mut self, name: &str, resource_version: &str) -> Vec<String> {
        self.event(NAMESPACE, name, Some(json!({"resourceVersion": resource_version})))
    }

    fn enqueued(&self) -> Vec<String> {
        let mut names = std::mem::take(&mut *self.enqueued.lock());
        names.sort();
        names.dedup();
        names
    }

    fn begin_read(&mut self, name: &str) -> Arc<SharedRead<Versioned>> {
        self.index.shared_read(NAMESPACE, &source(name), Freshness::Watched).0
    }

    fn is_cached(&self, name: &str) -> bool {
        self.index.cached(NAMESPACE, &Wanted { sources: vec![source(name)], left_out: 0 }).is_some()
    }
}

fn answer(read: &SharedRead<Versioned>, resource_version: &str) {
    read.get(Freshness::Live, async { Ok::<_, ()>(version(resource_version)) }).now_or_never().unwrap().unwrap();
}

const NOBODY: [&str; 0] = [];

#[test]
fn a_change_enqueues_its_subscribers_and_nobody_else() {
    let mut rig = Rig::new();
    rig.subscribe("a", "secret/db");
    rig.subscribe("b", "secret/db, secret/tls");
    assert_eq!(rig.write("db", "1"), ["a", "b"]);
    assert_eq!(rig.write("db", "1"), NOBODY, "a relist brings the same version again");
    assert_eq!(rig.write("tls", "2"), ["b"]);
    assert_eq!(rig.write("other", "3"), NOBODY);
    assert_eq!(rig.event("elsewhere", "db", Some(json!({}))), NOBODY);
    assert_eq!(rig.event(NAMESPACE, "tls", None), ["b"]);

    rig.subscribe("b", "secret/tls");
    assert_eq!(rig.write("db", "4"), ["a"]);
    rig.index.unsubscribe_all();
    assert_eq!([rig.write("db", "5"), rig.write("tls", "6")].concat(), NOBODY);
}

#[test]
fn a_pattern_hears_of_sources_that_come_go_or_hide() {
    let mut rig = Rig::new();
    assert_eq!(rig.subscribe("a", "secret/db-*"), NOBODY);
    assert_eq!([rig.write("db-1", "1"), rig.write("other", "2")], [["a"], ["a"]]);
    assert_eq!(rig.subscribe("a", "secret/db-*"), ["secret/db-1"]);
    assert_eq!(rig.write("other", "3"), NOBODY);
    assert_eq!(rig.event(NAMESPACE, "db-1", Some(json!({"annotations": {IGNORE: "true"}}))), ["a"]);
    assert_eq!(rig.subscribe("a", "secret/db-*"), NOBODY);
    assert_eq!(rig.write("db-1", "4"), ["a"]);
}

#[test]
fn a_source_in_another_namespace_is_subscribed_to_there() {
    let mut rig = Rig::new();
    let (group, policy) =
        group("a", &json!({WAVE_OPT_IN: "true", "wave.pusher.com/extra-secrets": "shared/db"}), &json!({}));
    rig.index.subscribe(&group, &policy);
    assert_eq!(rig.write("db", "1"), NOBODY);
    assert_eq!(rig.event("shared", "db", Some(json!({}))), ["a"]);
}

#[test]
fn a_required_source_is_absent_until_it_is_listed_even_if_it_is_not_followed() {
    let mut rig = Rig::new();
    let reads = json!([{"secretRef": {"name": "db"}}, {"secretRef": {"name": "extra", "optional": true}}]);
    let (group, policy) = group("a", &json!({SOURCES: "secret/tls"}), &json!({"containers": [{"envFrom": reads}]}));
    rig.index.subscribe(&group, &policy);
    assert_eq!(rig.index.absent(&group), [source("db")]);
    assert_eq!(rig.write("db", "1"), ["a"]);
    assert_eq!(rig.index.absent(&group), []);
}

#[tokio::test]
async fn an_answer_is_cached_until_the_watch_shows_another_version() {
    let mut rig = Rig::new();
    rig.subscribe("a", "secret/db");
    assert!(!rig.is_cached("db"));
    answer(&rig.begin_read("db"), "1");
    rig.write("db", "1");
    assert!(rig.is_cached("db"));
    rig.write("db", "2");
    assert!(!rig.is_cached("db"));
}

#[tokio::test]
async fn a_read_that_was_under_way_during_a_change_is_not_cached() {
    let mut rig = Rig::new();
    rig.subscribe("a", "secret/db");
    let late = rig.begin_read("db");
    rig.write("db", "2");
    answer(&late, "1");
    assert!(!rig.is_cached("db"));
}

#[tokio::test]
async fn a_source_with_no_subscriber_is_read_live_and_not_kept() {
    let mut rig = Rig::new();
    let (read, freshness) = rig.index.shared_read(NAMESPACE, &source("db"), Freshness::Watched);
    assert!(freshness == Freshness::Live && Arc::ptr_eq(&read, &rig.begin_read("db")));
    answer(&read, "1");
    drop(read);
    assert!(!rig.is_cached("db") && rig.begin_read("db").latest().is_none());
}

#[tokio::test]
async fn a_source_that_came_and_went_during_a_gap_in_the_watch_is_forgotten() {
    let mut rig = Rig::new();
    rig.subscribe("a", "secret/fleeting");
    rig.subscribe("b", "secret/db");
    rig.write("db", "1");
    answer(&rig.begin_read("db"), "1");
    answer(&rig.begin_read("fleeting"), "2");
    rig.index.forget_unconfirmed();
    assert_eq!(rig.enqueued(), ["a"]);
    assert_eq!([rig.is_cached("fleeting"), rig.is_cached("db")], [false, true]);
}

#[tokio::test]
async fn a_version_that_was_read_and_that_a_restore_took_back_is_forgotten() {
    let mut rig = Rig::new();
    rig.subscribe("a", "secret/db");
    rig.write("db", "1");
    answer(&rig.begin_read("db"), "2");
    rig.index.forget_unconfirmed();
    assert_eq!((rig.enqueued(), rig.is_cached("db")), (vec!["a".to_owned()], false));
}

#[test]
fn only_a_source_that_has_stood_still_is_at_rest() {
    let mut rig = Rig::new();
    rig.write("db", "1");
    let at_rest = |rig: &Rig, name| rig.index.version_at_rest(NAMESPACE, &source(name));
    assert!(at_rest(&rig, "db").is_none());
    rig.subscribe("a", "secret/db,secret/absent");
    assert!(at_rest(&rig, "db") == version("1").version && at_rest(&rig, "absent").is_none());
    rig.write("db", "2");
    assert!(at_rest(&rig, "db").is_none());
}

#[test]
fn what_a_source_can_bring_back_is_known_until_it_or_the_key_changes() {
    let (mut rig, [key, other_key]) = (Rig::new(), [1, 2].map(|byte| HashingKey([byte; 32])));
    let (names, version) = ((0..5000).map(|n| format!("app-{n}")).collect::<Vec<_>>(), Version::new(Some("1")));
    for name in &names {
        rig.write(name, "1");
        rig.index.note_todays_pin((NAMESPACE.into(), source(name)), version, Pin::Absent, &key);
    }
    let is_known = |rig: &Rig, name: &str, key| rig.index.todays_pin(NAMESPACE, &source(name), key).is_some();
    assert!(names.iter().all(|name| is_known(&rig, name, &key)));
    assert!(!is_known(&rig, "app-0", &other_key));
    rig.write("app-0", "2");
    assert!(!is_known(&rig, "app-0", &key) && is_known(&rig, "app-1", &key));
}
