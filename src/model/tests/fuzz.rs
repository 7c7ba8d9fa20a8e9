//! Mutation fuzzing of the parsers that read what other people wrote.

use jiff::Timestamp;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::json;

use super::{
    invariants, seeded,
    world::{World, manifest},
};
use crate::model::{
    annotation::{ENABLED, IGNORE, PENDING, PREFIX, RECORD, REPLACING, ROLLOUTS, SOURCES},
    decide::Writer,
    policy::{self, Dialect, LabelSelector, WAVE_OPT_IN, Window, value},
    record::{Stored, migrate},
    workload::kind::{DEPLOYMENT, ROLLOUT},
};

/// One of `samples`, with a few stretches overwritten by bytes, by extremes or by parts of a sample.
pub fn mutated(samples: &'static [&'static str]) -> impl Strategy<Value = Vec<u8>> {
    let extremes = [
        "",
        "0",
        "-",
        "9999",
        "4294967295",
        "99999999999999999999",
        "null",
        "[]",
        "{}",
        "\u{0}",
        "\u{e9}",
        "\u{2013}",
        " | ",
        "\n",
    ];
    let part = (select(samples), any::<Index>(), 0..24_usize)
        .prop_map(|(sample, at, length)| sample.bytes().skip(at.index(sample.len())).take(length).collect());
    let piece =
        prop_oneof![select(extremes.to_vec()).prop_map(|text| text.as_bytes().to_vec()), vec(any::<u8>(), 0..3), part];
    (select(samples), vec((any::<Index>(), 0..5_usize, piece), 0..4)).prop_map(|(sample, edits)| {
        let mut bytes = sample.as_bytes().to_vec();
        for (at, length, piece) in edits {
            let start = at.index(bytes.len() + 1);
            bytes.splice(start..(start + length).min(bytes.len()), piece);
        }
        bytes
    })
}

fn text(samples: &'static [&'static str]) -> impl Strategy<Value = String> {
    mutated(samples).prop_map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

const WINDOWS: &[&str] =
    &["Mon-Fri 02:00-04:00 Europe/Berlin", "Sat,Sun; 22:30-01:00 Australia/Lord_Howe", "daily 00:00-24:00"];
const VALUES: &[&str] = &[
    "secret/db-*, cm/app:key",
    "secret/[a-z]?",
    "true",
    "1h30m",
    "restart-at",
    "a|b.*,shared/db",
    "Fri 22:00-02:00",
    "team in (a,b),!x",
];
const MARKS: &[&str] = &[
    r#"{"v":1,"key":"@","sources":{"secret/db":{"digest":"00112233445566778899aabbccddeeff","keys":{"only":["a"]},"reported":[1,2]}},"owed":true,"last":{"at":"9999-12-30T22:00:00Z","cause":["secret/db"],"previous":"2027-01-04T11:59:00Z","brake":4294967295}}"#,
    "00112233445566778899aabbccddeeff | secret/db changed | window: x | since 9999-12-30T22:00:00Z | next attempt 2027-01-05T01:00:00Z",
    "00112233445566778899aabbccddeeff with 00112233445566778899aabbccddeeff",
];
/// The fuzzer's seeds, as this release writes them and as the earlier ones did.
const TODAYS_RECORDS: &[&str] = &[
    include_str!("../../../.fuzz/seeds/record/failing"),
    include_str!("../../../.fuzz/seeds/record/halted"),
    include_str!("../../../.fuzz/seeds/record/history"),
    include_str!("../../../.fuzz/seeds/record/undone"),
];
const EARLIER_RECORDS: &[&str] = &[
    include_str!("../../../.fuzz/seeds/record/first-release"),
    include_str!("../../../.fuzz/seeds/record/pinned"),
    include_str!("../../../.fuzz/seeds/record/restarting"),
    include_str!("../../../.fuzz/seeds/record/second-release"),
    include_str!("../../../.fuzz/seeds/record/second-release-evicting"),
];
const PINS: &[&str] = &["configmap/app=restamp-app-00112233445566778899aabbccddeeff,secret/db=restamp-db-absent"];

/// Whether the annotation changes what is read, or else gets a warning that names it.
fn is_used_or_named(key: &str, text: &str) -> bool {
    let read = |annotations| {
        policy::declared(&DEPLOYMENT, "shop", &manifest(&DEPLOYMENT, &annotations, &json!({})), &Dialect::default())
    };
    let (mut with, without) = (read(json!({WAVE_OPT_IN: "true", key: text})), read(json!({WAVE_OPT_IN: "true"})));
    let problems = std::mem::take(&mut with.problems);
    problems.iter().any(|problem| problem.message.contains(key)) || format!("{with:?}") != format!("{without:?}")
}

/// The values for which the manual says that nothing happens.
fn may_do_nothing(key: &str, text: &str) -> bool {
    let is_blank = |separators: &str| text.chars().all(|c| c.is_whitespace() || separators.contains(c));
    match key.rsplit('/').next().unwrap() {
        _ if key == ENABLED => value::boolean(text) == Ok(true),
        _ if key == SOURCES || key == IGNORE => is_blank(",;-"),
        "approved" => is_blank(""),
        _ if key.starts_with(PREFIX) => false,
        "reload" | "extra-configmaps" | "extra-secrets" => is_blank(","),
        "pause-period" => text.starts_with('-'),
        // As under Reloader and Wave, any other value is off. `restamp check` reports those.
        "auto" | "search" => text != "true",
        // The opt-in is there already, and the rest are for sources or Rollouts, or are Reloader's own notes.
        "update-on-config-change" | "match" | "ignore" | "rollout-strategy" | "paused-at" => true,
        _ => false,
    }
}

/// A field that cannot be read is dropped in silence, and the fuzzer would never reach it.
#[test]
fn the_seeds_are_records_and_lose_no_field() {
    for seed in TODAYS_RECORDS.iter().chain(EARLIER_RECORDS) {
        invariants::record(seed);
        let marks = invariants::marks_in(seed);
        let written = marks.stored().record().unwrap().to_json();
        assert_eq!(marks.record == Some(written), TODAYS_RECORDS.contains(seed), "{seed}");
    }
}

#[test]
fn absent_sources_may_share_a_name() {
    invariants::pins("secret/db=restamp-db-absent,secret/db.=restamp-db-absent");
    let stem = "a".repeat(212);
    invariants::pins(&format!("secret/{stem}1=restamp-{stem}-absent,secret/{stem}2=restamp-{stem}-absent"));
}

#[test]
fn pins_past_the_limit_are_not_dropped_in_silence() {
    invariants::pins(&(0..257).map(|n| format!("cm/a{n}=restamp-a{n}-absent")).collect::<Vec<_>>().join(","));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_window_opens_no_earlier_than_now_and_is_open_then(text in text(WINDOWS), now in 1_700_000_000..1_900_000_000_i64) {
        if let Ok(window) = text.parse::<Window>() {
            let (now, opens) = (Timestamp::from_second(now).unwrap(), window.opens(Timestamp::from_second(now).unwrap()));
            prop_assert!(opens >= now && opens.duration_since(now).as_hours() <= 15 * 24);
            prop_assert_eq!(window.opens(opens), opens);
            prop_assert_eq!(window.to_string().parse::<Window>().map(|again| again.opens(now)), Ok(opens));
        }
    }

    #[test]
    fn any_annotation_value_is_used_or_named_in_one_short_line(key in select(Dialect::default().annotations()), text in text(VALUES)) {
        let mut world = World::new(&DEPLOYMENT);
        let object = manifest(&DEPLOYMENT, &json!({"wave.pusher.com/update-on-config-change": "true", key: text}), &json!({}));
        for warning in world.review(&world.web, &object, Writer::Other).warnings {
            prop_assert!(warning.contains(key) && warning.len() < 1024 && !warning.contains(char::is_control), "{warning:?}");
        }
        world.write(object, Writer::Other);
        world.visit();
        prop_assert!(is_used_or_named(key, &text) || may_do_nothing(key, &text), "{key}: {text:?} is dropped in silence");
    }

    #[test]
    fn what_the_fuzz_targets_check_holds(value in text(VALUES), key in select(Dialect::default().annotations()), mark in text(MARKS), pins in text(PINS)) {
        invariants::annotations(&format!("{WAVE_OPT_IN}=true\n{key}={value}"));
        invariants::record(&mark);
        invariants::pins(&pins);
    }

    #[test]
    fn it_holds_near_the_seeds_too(record in prop_oneof![text(TODAYS_RECORDS), text(EARLIER_RECORDS)]) {
        invariants::record(&record);
    }

    #[test]
    fn a_label_selector_is_read_whole_or_refused(text in text(VALUES)) {
        match text.parse::<LabelSelector>() {
            Ok(selector) => {
                let read = format!("{selector:?} in notin");
                let mut words = text.split(|c: char| !c.is_alphanumeric());
                prop_assert!(words.all(|word| read.contains(word)), "{text:?} was read as {selector:?}");
            }
            Err(why) => prop_assert!(why.starts_with("cannot read") && !why.contains(char::is_control), "{why:?}"),
        }
    }

    #[test]
    fn any_marks_read_back_as_written_and_come_to_rest(marks in [text(MARKS), text(MARKS), text(MARKS)]) {
        let mut world = World::new(&ROLLOUT);
        let [record, pending, replacing] = marks.map(|mark| mark.replace('@', &world.key.id("shop")));
        if let Stored::Record(read) = Stored::parse(Some(&record)) {
            prop_assert_eq!(Stored::parse(Some(&read.to_json())), Stored::Record(read));
        }
        let held = |line: String| migrate::hold_in(&line);
        if let Some(read) = held(pending.clone()) {
            prop_assert_eq!(held(read.line()), Some(read));
        }
        world.defaults.storm_brake = true;
        world.put("secret/db", &[("a", "1")]);
        let annotations = json!({"restamp.dev/sources": "secret/db", "restamp.dev/min-interval": "300d", RECORD: record, PENDING: pending, REPLACING: replacing, ROLLOUTS: replacing});
        world.write(manifest(&ROLLOUT, &annotations, &json!({})), Writer::Other);
        for _ in 0..3 {
            world.visit();
        }
        let rested = world.object().clone();
        world.visit();
        prop_assert_eq!(world.object(), &rested);
    }
}
