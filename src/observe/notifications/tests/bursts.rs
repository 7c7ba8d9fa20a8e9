//! What is gathered, and when it goes.

use std::collections::BTreeSet;

use super::world::{CHATS, World, completed, failed, held, pass, restarted};
use crate::{
    model::{report::Notice, restart::Outcome, schedule::content_of, text},
    observe::notifications::{DEFAULT, Format},
};

const DB: &str = "secret/db";

#[tokio::test(start_paused = true)]
async fn a_fan_out_is_one_digest_for_each_source() {
    for format in CHATS {
        let world = World::new(&[(DEFAULT, format)]);
        for index in 0..80 {
            world.send("shop", &format!("db-{index}"), &if index < 70 { restarted(DB) } else { held(DB) });
            world.send("shop", &format!("app-{index}"), &restarted("configmap/app"));
            pass(0.05).await;
        }
        pass(5.0).await;
        let messages = world.chat(DEFAULT).messages();
        let headings: Vec<_> = messages.iter().map(|message| message.text.lines().next().unwrap()).collect();
        assert_eq!(headings, ["secret/db: 80 workloads", "configmap/app: 80 workloads"]);
        assert_eq!(world.counts(), [160, 0, 0]);
    }
}

#[tokio::test(start_paused = true)]
async fn workloads_that_fail_alike_are_one_entry() {
    let world = World::new(&[(DEFAULT, Format::Slack)]);
    for index in 0..31 {
        let pods = text::pods((0..=index % 8).map(|pod| format!("web-{index}-x{pod}")));
        let message = format!("{pods} crashed (exit code {}) after secret/db changed; the old pods stay", index / 30);
        world.send("shop", &format!("web-{index}"), &Notice::WentWrong(Outcome::Failed, message));
    }
    pass(5.0).await;
    let [message] = &*world.chat(DEFAULT).messages() else { panic!("it takes one message") };
    let entries: Vec<_> = message.text.lines().filter(|line| line.starts_with("RestartFailed")).collect();
    assert_eq!(entries[0], "RestartFailed (30): pods crashed (exit code 0) after secret/db changed; the old pods stay");
    assert!(entries.len() == 2 && entries[1].contains("pods web-30-x0, web-30-x1"), "{entries:?}");
}

#[tokio::test(start_paused = true)]
async fn a_halt_is_one_message_for_each_destination() {
    let world = World::new(&[(DEFAULT, Format::Slack), ("team", Format::Slack)]);
    world.choose("team-7", "team");
    let source = "configmap/shared".parse().unwrap();
    let halt =
        Notice::Halted { content: content_of(&source, None), source, reason: "configmap/shared has failed".into() };
    for halts in 1..3 {
        for index in 0..100 {
            world.send(&format!("team-{}", index % 10), &format!("web-{index}"), &halt);
            pass(1.0).await;
        }
        pass(90.0).await;
        assert_eq!([DEFAULT, "team"].map(|name| world.chat(name).messages().len()), [halts; 2]);
    }
    assert!(world.chat(DEFAULT).messages()[0].text.starts_with("Held the workloads that use configmap/shared: "));
}

#[tokio::test(start_paused = true)]
async fn outcomes_that_trickle_in_are_gathered_too() {
    let world = World::new(&[(DEFAULT, Format::Slack)]);
    world.fan_out("shop", 80, &restarted(DB));
    for index in 0..80 {
        pass(1.5).await;
        world.send("shop", &format!("shop-{index}"), &completed(DB));
    }
    pass(11.0).await;
    let chat = world.chat(DEFAULT);
    assert_eq!((chat.messages().len(), chat.mentions().len()), (13, 160));
}

#[tokio::test(start_paused = true)]
async fn a_burst_that_never_ends_is_reported_all_the_same() {
    let world = World::new(&[(DEFAULT, Format::Slack)]);
    for index in 0..25 {
        world.send("shop", &format!("web-{index}"), &restarted(DB));
        pass(0.5).await;
    }
    assert_eq!(world.chat(DEFAULT).messages().iter().map(|message| message.at.round()).collect::<Vec<_>>(), [10.0]);
}

#[tokio::test(start_paused = true)]
async fn five_thousand_are_all_named_however_they_are_spread() {
    // Namespaces, sources, and the seconds in which Slack, Teams and Google Chat have them all.
    for (namespaces, sources, within) in [(1, 1, [15, 65, 10]), (5000, 1, [20, 185, 10]), (40, 5000, [100, 1560, 45])] {
        for (format, within) in CHATS.into_iter().zip(within) {
            let world = World::new(&[(DEFAULT, format)]);
            for index in 0..5000 {
                let notice = restarted(&format!("secret/db-{}", index % sources));
                world.send(&format!("team-{}", index % namespaces), &format!("web-{index}"), &notice);
            }
            pass(f64::from(within)).await;
            let names: BTreeSet<_> = world.chat(DEFAULT).names().into_iter().collect();
            assert_eq!((names.len(), world.counts()), (5000, [5000, 0, 0]), "{format:?} {namespaces} {sources}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn programs_get_a_message_for_each_workload_at_once() {
    for (format, expected) in [(Format::Json, 10_000), (Format::Text, 10_000), (Format::Reloader, 5000)] {
        let world = World::new(&[(DEFAULT, format)]);
        world.fan_out("shop", 5000, &restarted(DB));
        world.fan_out("shop", 5000, &completed(DB));
        pass(250.0).await;
        let requests = world.chat(DEFAULT).requests();
        assert_eq!((requests.len(), world.counts()), (expected, [expected, 0, 0]));
        assert!(requests[0] < 0.1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_namespace_does_not_wait_for_the_backlog_of_another() {
    for (format, within) in [(Format::Json, 0.1), (Format::Slack, 3.5), (Format::Gchat, 3.5), (Format::Teams, 21.5)] {
        for source in [DB, "secret/other"] {
            let world = World::new(&[(DEFAULT, format)]);
            for index in 0..3000 {
                world.send("loud", &format!("web-{index}"), &failed(DB, &format!("see node {index}")));
            }
            pass(10.0).await;
            world.send("quiet", "only", &restarted(source));
            pass(within).await;
            let names = world.chat(DEFAULT).names();
            assert!(names.contains(&"only".to_owned()) && names.len() < 3000, "{format:?} {source}: {}", names.len());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_sends_what_waits_even_if_the_pace_is_used_up() {
    let mut world = World::new(&[(DEFAULT, Format::Teams)]);
    for index in 0..150 {
        pass(2.0).await;
        world.send(&format!("team-{index}"), "web", &restarted(&format!("secret/db-{index}")));
    }
    world.fan_out("shop", 1200, &restarted(DB));
    assert!(world.stop().await < 4.0);
    assert_eq!((world.chat(DEFAULT).mentions().len(), world.counts()), (1350, [1350, 0, 0]));
}
