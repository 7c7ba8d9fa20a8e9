//! What holds of the parsers for any text. Each function panics if `text` shows otherwise.
//!
//! The targets in `.fuzz/` compile this file too, so it uses nothing of the other tests.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::model::{
    annotation::{APPROVED, AUTO, IGNORE, MIN_INTERVAL, PIN, PINS, PREFIX, RERUN, SETTINGS, TRIGGER, WINDOW},
    decide::{Basis, Decision, MAX_SOURCES, Reading, Wanted},
    group::{Group, Member},
    health::{Trial, health},
    pin::PodPins,
    policy::{Defaults, Dialect, NamespaceDefaults, Pinnable, Policy, Trigger, Window, value},
    record::{Marks, PinMarks, Receipt, Record, Stored, migrate},
    report::{Evidence, Position, Sighting, Standing, State},
    restart::{Event, HeldRestart, Restart},
    source::{
        Checksum, HashingKey, KeySet, Pin, Pins, Source, SourceDigest, SourceRef, Visibility, is_object_name,
        is_snapshot_name,
    },
    workload::{
        Kind, Pod, ReplicaSets, Usages,
        kind::{self, DEPLOYMENT},
    },
};

const NAMESPACE: &str = "shop";
const KEY: HashingKey = HashingKey([7; 32]);
const NOW: Timestamp = Timestamp::constant(1_799_064_000, 0);
/// The template reads the first two.
const SOURCES: [&str; 4] = ["configmap/app", "secret/db", "secret/db-1", "secret/a"];
/// What every source holds, and what every snapshot does.
const TODAY: &[u8] = b"value";
const EARLIER: &[u8] = b"earlier";

type Annotations<'a> = BTreeMap<&'a str, String>;

/// A workload's annotations, one `KEY=VALUE` to a line. An indented one is on the template, a carriage return stands
/// for a line break, and the key `kind` chooses the kind.
pub fn annotations(text: &str) {
    let (mut own, mut on_template) = (Annotations::new(), Annotations::new());
    for (key, value) in text.split('\n').filter_map(|line| line.split_once('=')) {
        let place = if key.starts_with(' ') { &mut on_template } else { &mut own };
        place.insert(key.trim_start(), value.replace('\r', "\n"));
    }
    let kind = own.get("kind").and_then(|name| Kind::typed(&kind::ALL, name).ok()).unwrap_or(&DEPLOYMENT);
    let member = workload(kind, &own, &on_template);
    let policy = policy_of(&member);

    assert!(member.declared.problems.len() <= 16);
    for message in member.problems().map(|problem| problem.message) {
        assert!(message.len() < 1024 && !message.contains(char::is_control), "{message:?} is no short line");
    }
    assert!(!kind.rolls() || member.opts_in() == policy.is_some(), "the webhook and the controller disagree");
    if let Some(policy) = &policy {
        is_usable(policy);
        holds_if_unreadable(policy, |key| own.get(key).or(on_template.get(key)));
    }
    if own.remove(IGNORE).or(on_template.remove(IGNORE)).is_some() {
        let unignored = policy_of(&workload(kind, &own, &on_template));
        for (keys, all) in followed(&member, policy.as_ref()).iter().zip(followed(&member, unignored.as_ref())) {
            assert_eq!(keys.without(&all), KeySet::NONE, "{IGNORE} has added keys");
        }
    }
    means_the_same_anywhere(own);
}

fn is_usable(policy: &Policy) {
    for duration in [policy.settle, policy.min_interval, policy.pause_period] {
        assert!((SignedDuration::ZERO..=SignedDuration::from_hours(366 * 24)).contains(&duration), "{duration:?}");
    }
    for source in policy.named() {
        assert!(is_object_name(source.name()) && source.to_string().parse().as_ref() == Ok(source), "{source:?}");
    }
    for window in &policy.windows {
        let opens = window.opens(NOW);
        assert!((0..=15 * 24).contains(&opens.duration_since(NOW).as_hours()) && window.opens(opens) == opens);
        assert_eq!(window.to_string().parse::<Window>().map(|again| again.opens(NOW)), Ok(opens), "{window}");
    }
}

/// Whoever wrote one of these meant to hold restarts back.
fn holds_if_unreadable<'a>(policy: &Policy, text: impl Fn(&str) -> Option<&'a String>) {
    let is_unreadable = text(TRIGGER).is_some_and(|text| text.parse::<Trigger>().is_err())
        || text(WINDOW).is_some_and(|text| text.parse::<Window>().is_err())
        || text(MIN_INTERVAL).is_some_and(|text| value::duration(text).is_err());
    assert!(!is_unreadable || policy.fault.is_some(), "nothing holds the restarts");
}

/// restamp's own settings, on the workload, on its template and on its Namespace.
fn means_the_same_anywhere(mut settings: Annotations) {
    settings.retain(|key, _| SETTINGS.contains(key) && ![APPROVED, RERUN].contains(key));
    let none = Annotations::new();
    let (own, on_template) = (workload(&DEPLOYMENT, &settings, &none), workload(&DEPLOYMENT, &none, &settings));
    // A Namespace's patterns have a budget for each setting, and its trigger gives way where a kind cannot obey it.
    let is_over_budget = own.problems().any(|problem| problem.message.contains("patterns are too many"));
    let may_differ = is_over_budget
        || own.declared.problems.len() == 16
        || settings.get(TRIGGER).is_some_and(|text| text.parse() == Ok(Trigger::RestartAt));
    let labels: Annotations = settings.remove_entry(PIN).into_iter().collect();
    let namespace = json!({"metadata": {"name": NAMESPACE, "annotations": settings, "labels": labels}});
    let heir = workload(&DEPLOYMENT, &none, &none).within(&NamespaceDefaults::of(&namespace));

    let meaning = |member: &Member| {
        let policy = policy_of(member)?;
        let when =
            (policy.trigger(), policy.settle, policy.min_interval, policy.during_rollout, policy.fault.is_some());
        let how = (policy.has_in_place(), policy.asks_for_pins(), policy.windows.clone());
        Some((followed(member, Some(&policy)), when, how))
    };
    assert_eq!(meaning(&on_template), meaning(&own), "{PREFIX} on the template");
    assert!(may_differ || meaning(&heir) == meaning(&own), "{PREFIX} on the Namespace");
}

/// The value of `applied`, and on a second line that of `pending`. Or else `pending` or `replacing` alone.
///
/// No search would find a keyed value. So `@` stands for the id of the key, `#` for the digest of what `configmap/app`
/// holds today, and `~` for that of its snapshots.
pub fn record(text: &str) {
    let held = |line: String| migrate::hold_in(&line);
    if let Some(read) = held(text.to_owned()) {
        assert_eq!(held(read.line()), Some(read));
    }
    if let Ok(receipt) = text.parse::<Receipt>() {
        assert_eq!(receipt.to_string().parse(), Ok(receipt));
    }
    let stored = marks_in(text);
    let Some(record) = stored.stored().record() else { return };
    reads_back(&record);
    keeps_its_meaning(&stored, &record);
    // serde takes a list for a struct, and writing that out adds the names of the fields. Each source may get its own
    // copy of what an earlier release stored for all.
    let length = stored.record.iter().chain(&stored.pending).map(String::len).sum::<usize>();
    assert!(record.to_json().len() <= (4 * length + 256) * (record.sources.len() + 1), "it grows");

    let marks = Marks::default().with_record(&record);
    assert_eq!(marks.held().as_ref(), record.restarts.held());
    let receipt =
        Receipt::new(&marks.with_record(&record.clone().advanced([Event::HoldLifted], NOW)), record.hash(&KEY));
    let begun = Marks { replacing: Some(receipt.to_string()), ..marks.clone() };
    assert_eq!(Receipt::on(&begun, &marks), Some(receipt), "a hold has voided the receipt");
    for stamp in [None, Some("old")] {
        assert_eq!(record.clone().with_stamp(stamp, &KEY).stamp_for(record.hash(&KEY)).as_deref(), stamp);
    }
    comes_to_rest(&marks);
    if !record.pins().is_empty() {
        comes_to_rest(&Marks { pins: PinMarks::of(&record.pins()), ..marks });
    }
}

/// What the text for [`record`] stands for.
pub fn marks_in(text: &str) -> Marks {
    let text = text.replace('@', &KEY.id(NAMESPACE));
    let text = text.replace('#', &digest_of(TODAY).to_string()).replace('~', &digest_of(EARLIER).to_string());
    let mut lines = text.splitn(2, '\n').map(str::to_owned);
    Marks { record: lines.next(), pending: lines.next(), ..Marks::default() }
}

/// An upgrade restarts nothing, loses no restart, passes no hold, and repeats no restart that is half done.
fn keeps_its_meaning(stored: &Marks, converted: &Record) {
    let text = stored.record.as_deref().unwrap();
    let unconverted: Record = serde_json::from_str(text).unwrap();
    let kept = |it: &Record| {
        let sources: Vec<_> = it.sources.iter().map(|(name, it)| (name, it.digest, &it.keys, it.snapshot)).collect();
        format!(
            "{:?}",
            (&it.key, sources, &it.alias, it.in_place, &it.rolled_back, it.restarts.last().map(Restart::id))
        )
    };
    assert_eq!(kept(converted), kept(&unconverted));

    let line = stored.pending.as_deref().and_then(migrate::hold_in);
    let hold = |held: Option<&HeldRestart>| held.map(|held| (held.hash, held.hold, held.since));
    assert_eq!(hold(converted.restarts.held()), hold(unconverted.restarts.held().or(line.as_ref())));

    // What is nested too deep for this is skipped in a record.
    let Ok(fields) = serde_json::from_str::<Value>(text) else { return };
    let is_due = fields["owed"] == true || unconverted.restarts.is_restart_due();
    assert_eq!(converted.restarts.is_restart_due(), is_due);

    let receipt = format!("{} with {}", Checksum::of(text), converted.hash(&KEY));
    assert!(Receipt::on(&Marks { replacing: Some(receipt), ..Marks::default() }, stored).is_some());
}

/// Whatever a record says, moving it with no restart hides no change, invents none and lifts no rejection, and one
/// rollout leaves nothing due.
fn comes_to_rest(marks: &Marks) {
    let first = Look::at(marks);
    first.can_be_reported();
    first.keeps_rejected_content_out();
    let marks = marks.with_record(&first.decision.running);
    let Look { group, decision, .. } = Look::at(&marks);
    let due = |it: &Decision| (it.changed.clone(), it.is_behind(), it.pinning.withheld.clone());
    assert_eq!((decision.basis, due(&decision)), (Basis::Record, due(&first.decision)));
    if decision.is_behind() {
        let rolled = decision.marks_for_rollout(&group, NOW);
        assert!(rolled.stamp != marks.stamp && !Look::at(&rolled).decision.is_behind(), "{rolled:?}");
    }
    reads_back(&decision.marks_for_automatic_undo(&group, &[], "a crash", NOW).stored().record().unwrap());
}

/// A Deployment with some marks, as a visit finds it. If those have pins, it asks for them.
struct Look {
    group: Group,
    policy: Policy,
    reading: Reading,
    decision: Decision,
}

impl Look {
    fn at(marks: &Marks) -> Self {
        let settings = [AUTO].into_iter().chain(marks.pins.are_there().then_some(PIN));
        let member = workload(&DEPLOYMENT, &settings.map(|key| (key, "true".to_owned())).collect(), &[].into());
        let group = Group::new(member.with_marks(marks.clone()).into(), []);
        let policy = group.policy(&Defaults::default()).unwrap();

        let mut snapshot = content(EARLIER);
        snapshot.visibility = Visibility::Snapshot;
        let snapshots = policy.pins.snapshots().chain(Wanted::snapshots_to_compare(&group, &policy));
        let found =
            sources().map(|it| (it, content(TODAY))).into_iter().chain(snapshots.map(|it| (it, snapshot.clone())));
        let fetched: Vec<_> = found.map(|(name, content)| (name, Some(Arc::new(content)))).collect();

        let reading = Reading::new(&group, &policy, &fetched);
        let decision = Decision::new(&group, &policy, &reading, &KEY, None, NOW).unwrap();
        reads_back(&decision.running);
        Self { group, policy, reading, decision }
    }

    /// With the key and without it, and by the stages.
    fn can_be_reported(&self) {
        let Self { group, policy, reading, decision } = self;
        let pods = [Pod::of(&json!({"metadata": {"creationTimestamp": NOW}}), &ReplicaSets::default())];
        let pods = Some(&pods[..]);
        for decision in [None, Some(decision).filter(|it| it.basis == Basis::Record)] {
            let evidence = Evidence {
                group,
                reading,
                hidden: &[],
                decision,
                pods,
                restamp_is_down: false,
                failure: None,
                now: NOW,
            };
            let standing = &Standing::of(&evidence, policy);
            assert_ne!(standing.state, State::Unrecorded);
            Position::of(Sighting { group, policy, standing, pods, now: NOW }, &app(), Some(NOW));
        }
        if let Some(last) = group.last_restart() {
            health(&Trial::at_a_glance(group, last, pods, NOW));
        }
    }

    /// If the record rejects what the ConfigMap holds and pins an earlier value, a new revision keeps that pin.
    fn keeps_rejected_content_out(&self) {
        let (Self { group, policy, decision, .. }, app) = (self, app());
        let record = group.record().unwrap();
        let (entry, rejected) = (record.sources.get(&app), record.rolled_back.as_ref().map(|it| &it.rejected));
        // Sources that have failed together are tried again together.
        let rejected = rejected.filter(|all| all.len() == 1).and_then(|all| all.get(&app));
        if decision.basis == Basis::Record
            && matches!(policy.pins.get(&app), Some(Pin::Snapshot(_)))
            && entry.is_some_and(|it| it.keys.is_all() && it.digest == Some(digest_of(EARLIER)))
            && rejected.is_some_and(|it| it.keys.is_all() && it.digest == Some(digest_of(TODAY)))
        {
            let rolled = decision.marks_for_rollout(group, NOW);
            assert_eq!(rolled.pins.read().get(&app), policy.pins.get(&app), "rejected content goes out");
            assert!(rolled.stored().record().unwrap().rejects(&app), "the rejection is forgotten");
        }
    }
}

fn app() -> SourceRef {
    SOURCES[0].parse().unwrap()
}

fn content(value: &[u8]) -> Source {
    Source::new([("key", value)])
}

fn digest_of(value: &[u8]) -> SourceDigest {
    KEY.digest(NAMESPACE, &app(), &content(value), &KeySet::ALL)
}

fn reads_back(record: &Record) {
    assert_eq!(Stored::parse(Some(&record.to_json())).record().as_ref(), Some(record));
}

/// The value of `pins`.
pub fn pins(text: &str) {
    let pins = Pins::parse(text);
    let written = pins.to_string();
    assert!(pins.iter().count() <= MAX_SOURCES && written.len() <= 2 * text.len());
    assert!(Pins::is_readable(&written) && Pins::parse(&written) == pins, "{written}");
    assert_eq!(PinMarks::of(&pins).are_intact(), !pins.is_empty());
    for (source, pin) in pins.iter() {
        let name = pin.target(source).name().to_owned();
        assert!(is_object_name(&name) && text.contains(&format!("={name}")), "{name}");
        assert_eq!(is_snapshot_name(&name), pin != Pin::Absent);
    }
    let is_pinned =
        |item: &str| item.split_once('=').and_then(|(it, _)| it.parse().ok()).is_some_and(|it| pins.has(&it));
    assert!(!Pins::is_readable(text) || text.split_terminator(',').all(is_pinned), "an item is dropped in silence");

    // The API server may call the webhook twice for one pod.
    let sent = json!({"metadata": {"annotations": {PINS: text}}, "spec": spec(pins.sources(), true)});
    let admit = |pod: &Value| PodPins::of(pod, Pinnable::Unknown).reply(&[]).patch;
    let mut pod = sent.clone();
    json_patch::patch(&mut pod, &admit(&sent)).unwrap();
    assert_eq!(admit(&pod), [], "the second call changes the pod");
    // Two absent sources whose names begin alike share the one name that no object has.
    if pins.iter().map(|(source, pin)| pin.target(source)).collect::<BTreeSet<_>>().len() == pins.iter().count() {
        assert_eq!(Usages::of(&pod).before_pinning(&pins), Usages::of(&sent), "its sources cannot be told any more");
    }
}

fn sources() -> [SourceRef; 4] {
    SOURCES.map(|source| source.parse().unwrap())
}

fn spec<'a>(sources: impl Iterator<Item = &'a SourceRef>, optional: bool) -> Value {
    let field = |source: &SourceRef| if source.kind.as_str() == "secret" { "secretRef" } else { "configMapRef" };
    let env_from: Vec<_> = sources.map(|it| json!({field(it): {"name": it.name(), "optional": optional}})).collect();
    json!({"containers": [{"name": "app", "envFrom": env_from}]})
}

fn workload(kind: &'static Kind, own: &Annotations, on_template: &Annotations) -> Member {
    let template = json!({"metadata": {"annotations": on_template}, "spec": spec(sources().iter().take(2), false)});
    let mut object = kind.template.rsplit('.').fold(template, |inner, field| json!({field: inner}));
    json_patch::merge(&mut object, &json!({"metadata": {"name": "web", "annotations": own}}));
    Member::of(kind, NAMESPACE, &object, &Dialect { cross_namespace: true, ..Dialect::default() }).unwrap()
}

fn policy_of(member: &Member) -> Option<Policy> {
    Group::new(member.clone().into(), []).policy(&Defaults::default())
}

/// The followed keys of each of the [`SOURCES`].
fn followed(member: &Member, policy: Option<&Policy>) -> [KeySet; 4] {
    let follows = |source| policy?.follows(&source, member.workload.usages(), Some(Visibility::Matched));
    sources().map(|source| follows(source).map_or(KeySet::NONE, |followed| followed.keys))
}
