//! What the messages say.

use serde_json::json;

use super::world::{CHATS, World, completed, failed, held, pass, restarted, workload};
use crate::{
    model::report::Notice,
    observe::notifications::{DEFAULT, Format, note::Note},
};

const DB: &str = "secret/db";

#[tokio::test(start_paused = true)]
async fn a_lone_restart_goes_within_a_second_in_the_body_that_it_always_had() {
    let message = "secret/db changed (key a); rolling the pods";
    let plain = format!("<prod> : Restarted Deployment/web in shop: {message}");
    let escaped = plain.replace("<prod>", "&lt;prod&gt;");
    let section = json!({"type": "section", "text": {"type": "plain_text", "text": escaped, "emoji": false}});
    let block = json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": plain}]});
    let card = json!({"type": "AdaptiveCard", "version": "1.2", "body": [block]});
    let attachment = json!({"contentType": "application/vnd.microsoft.card.adaptive", "content": card});
    let card = json!({"sections": [{"widgets": [{"textParagraph": {"text": escaped}}]}]});
    let fields = json!({"reason": "Restarted", "namespace": "shop", "kind": "Deployment", "name": "web", "message": message, "text": plain});
    for (format, body) in [
        (Format::Json, fields),
        (Format::Text, json!({"text": plain})),
        (Format::Reloader, json!({"webhook": "update successful"})),
        (Format::Slack, json!({"text": escaped, "mrkdwn": false, "blocks": [section]})),
        (Format::Teams, json!({"type": "message", "attachments": [attachment]})),
        (Format::Gchat, json!({"fallbackText": plain, "cardsV2": [{"cardId": "restamp", "card": card}]})),
    ] {
        let world = World::with_prefix(&[(DEFAULT, format)], Some("<prod>"));
        world.send("shop", "web", &restarted(DB));
        world.send("shop", "web", &completed(DB));
        pass(1.05).await;
        assert_eq!(world.chat(DEFAULT).messages()[0].body, body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_digest_says_each_thing_once_and_keeps_the_order_of_each_workload() {
    for format in CHATS {
        let world = World::with_prefix(&[(DEFAULT, format)], Some("prod"));
        let story = [("web", restarted(DB)), ("api", restarted(DB)), ("cron", held(DB)), ("web", completed(DB))];
        for (name, notice) in story.iter().chain([&("web", restarted(DB))]) {
            world.send("shop", name, notice);
        }
        world.send("bank", "ledger", &restarted(DB));
        pass(2.0).await;
        assert_eq!(
            world.chat(DEFAULT).messages()[0].text,
            "prod : secret/db: 4 workloads\n\
             Restarted (3): secret/db changed (key a); rolling the pods\n\
             Deployment/ledger in bank; Deployment/api, Deployment/web in shop\n\
             Held Deployment/cron in shop: secret/db changed; held (window): it is outside the window\n\
             RestartCompleted Deployment/web in shop: the restart for secret/db has reached every pod\n\
             Restarted Deployment/web in shop: secret/db changed (key a); rolling the pods"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_message_is_spread_over_sections_and_cut_only_when_it_must_be() {
    for format in CHATS {
        for (word, count, kept) in [("word ", 1500, 1500..=1500), ("&", 9000, 1500..=1600), ("é", 9000, 3900..=4000)] {
            let world = World::new(&[(DEFAULT, format)]);
            world.send("shop", "web", &failed(DB, &word.repeat(count)));
            pass(2.0).await;
            let text = &world.chat(DEFAULT).messages()[0].text;
            assert!(kept.contains(&text.matches(word.trim()).count()), "{format:?}: {text}");
            assert_eq!(text.ends_with('…'), *kept.end() < count);
        }
    }
}

#[test]
fn every_notice_is_gathered_by_its_source() {
    let (cause, change) = (vec![DB.parse().unwrap()], "pod a started on a value of secret/db that has".to_owned());
    for notice in [
        restarted(DB),
        restarted("secret/shared/db"),
        held(DB),
        completed(DB),
        failed(DB, "see `kubectl describe Deployment/web`"),
        Notice::RolledBack { pinned: cause.clone(), unpinned: Vec::new() },
        Notice::Strays { cause, change, wedged: false },
        Notice::WouldRestart { change: "secret/db was deleted, configmap/app changed".to_owned() },
        Notice::CannotStart("new pods cannot start while secret/db does not exist".to_owned()),
    ] {
        assert_eq!(Note::new(&workload("shop", "web"), &notice).source, DB.parse().ok(), "{notice}");
    }
}
