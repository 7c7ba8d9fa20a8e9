//! Durations, windows, the settle and the brake.

use jiff::{SignedDuration, Timestamp};

use crate::model::{
    policy::{Method, Window, value},
    restart::{Event, Restart, Restarts, Start},
    schedule::Settling,
    source::ConfigHash,
};

fn second(n: i64) -> Timestamp {
    Timestamp::from_second(n).unwrap()
}

fn restart(earlier: Option<&Restart>, now: Timestamp) -> Restart {
    let (cause, pinned, approval, undo, cuts_short, has_old_pods, is_aborted) = Default::default();
    let (method, hash) = (Method::Rollout, "0".repeat(32).parse().unwrap());
    let (readmits, leaves_out, aborted_at) = Default::default();
    let start = Start {
        earlier_hash: "1".repeat(32).parse().unwrap(),
        before: serde_json::from_str(r#"{"images": 0}"#).unwrap(),
        undoes: None,
        method,
        hash,
        cause,
        pinned,
        approval,
        undo,
        readmits,
        leaves_out,
        cuts_short,
        has_old_pods,
        is_aborted,
        aborted_at,
    };
    let restarts: Restarts = serde_json::from_value(serde_json::json!({"last": earlier})).unwrap();
    restarts.advance(Event::Began(start), now).last().unwrap().clone()
}

#[test]
fn durations() {
    for (text, seconds) in [("0", 0), ("5s", 5), (" 1H30M ", 5400), ("90 seconds", 90), ("1d", 86_400), ("1.5h", 5400)]
    {
        assert_eq!(value::duration(text), Ok(SignedDuration::from_secs(seconds)), "{text}");
    }
    for text in ["", "5", "-1s", "soon", "1 month", "9999d"] {
        assert!(value::duration(text).is_err(), "{text}");
    }
}

#[test]
fn when_a_window_opens() {
    // 2027-01-04 is a Monday. Berlin's clocks jump from 02:00 to 03:00 on 03-28, and back on 10-31.
    let cases = [
        ("Mon-Fri 02:00-04:00 Europe/Berlin", "01-04T01:00", "01-04T01:00"),
        ("Mon-Fri 02:00-04:00 Europe/Berlin", "01-04T03:00", "01-05T01:00"),
        ("Mon-Fri 02:00-04:00 Europe/Berlin", "01-08T03:00", "01-11T01:00"),
        ("Mon-Fri 02:00-04:00 Europe/Berlin", "07-05T12:00", "07-06T00:00"),
        ("Fri 22:00-02:00", "01-09T01:59", "01-09T01:59"),
        ("Fri 22:00-02:00", "01-08T01:00", "01-08T22:00"),
        ("Sat-Mon", "01-04T23:59", "01-04T23:59"),
        ("Sat-Mon", "01-05T00:00", "01-09T00:00"),
        ("tuesday, THU 9:00 – 24:00 asia/tokyo;\n", "01-05T15:00", "01-07T00:00"),
        ("Sun; 13:00-14:00", "01-04T12:00", "01-04T13:00"),
        ("Sun 02:30-03:15 Europe/Berlin", "03-27T12:00", "03-28T01:00"),
        ("Sun 02:00-03:00 Europe/Berlin", "03-27T12:00", "04-04T00:00"),
        ("Sun 02:00-03:00 Europe/Berlin", "10-31T01:30", "10-31T01:30"),
    ];
    let time = |text| format!("2027-{text}:00Z").parse::<Timestamp>().unwrap();
    for (window, now, opens) in cases {
        assert_eq!(window.parse::<Window>().unwrap().opens(time(now)), time(opens), "{window} at {now}");
    }
}

#[test]
fn what_is_not_a_window() {
    for text in [
        "",
        ";",
        "Mon 02:00",
        "Mon 02:00-02:00",
        "Mon 2-4",
        "Mon 25:00-26:00",
        "Mon Mars/Olympus",
        "UTC",
        "Mon Tue",
        "0 2 * * *",
    ] {
        assert!(text.parse::<Window>().is_err(), "{text}");
    }
}

#[test]
fn a_settle_restarts_with_each_change_but_ends_after_twelve() {
    let (settle, hash) = (SignedDuration::from_secs(5), |n: i64| format!("{n:032}").parse::<ConfigHash>().unwrap());
    let first = Settling::observe(None, hash(0), second(0));
    assert_eq!(Settling::observe(Some(first), hash(0), second(3)).ends(settle), second(5));
    assert_eq!(Settling::observe(Some(first), hash(1), second(3)).ends(settle), second(8));
    let restless = (1..100).fold(first, |run, n| Settling::observe(Some(run), hash(n), second(n)));
    assert_eq!(restless.ends(settle), second(60));
}

#[test]
fn the_brake_doubles_from_the_third_restart_and_lets_go_after_quiet() {
    let gap = |last: &Restart| last.braked_until().map_or(0, |until| until.duration_since(last.at).as_secs());
    let mut last = restart(None, second(0));
    let mut gaps = vec![gap(&last)];
    for _ in 0..9 {
        last = restart(Some(&last), second(last.at.as_second() + gap(&last) + 1));
        gaps.push(gap(&last));
    }
    assert_eq!(gaps, [0, 0, 30, 60, 120, 240, 480, 900, 900, 900]);
    assert_eq!(gap(&restart(Some(&last), second(last.at.as_second() + 900 + 601))), 0);

    let after =
        |times: &[i64]| gap(&times.iter().fold(None, |last, at| Some(restart(last.as_ref(), second(*at)))).unwrap());
    assert_eq!((after(&[0, 540, 660]), after(&[0, 540, 660, 720])), (0, 30));
}
