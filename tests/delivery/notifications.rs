//! Notifications, received by an endpoint on loopback.

use std::fs;

use serde_json::{Value, json};

use crate::{
    harness::{
        chat::{Chat, Service},
        lab::Lab,
        manifest::deployment,
        process::{free_port, scratch},
        restamp::Restamp,
        text, wait_for, wait_until,
    },
    stage::private,
};

scenarios![[
    each_format_gets_plain_text_after_a_retry,
    a_dead_endpoint_delays_nothing_and_is_never_named,
    a_digest_that_is_refused_for_its_size_arrives_in_parts,
    a_fan_out_reaches_the_chats_that_each_namespace_chose_and_a_shutdown_loses_nothing
]];

fn each_format_gets_plain_text_after_a_retry() {
    let lab = private();
    lab.put("secret/db", &[("_a_", "0")]);
    let web = lab.deploy(&deployment("web").replicas(0).auto().reads_key("secret/db", "_a_"));
    let said = format!("Restarted Deployment/web in {}: secret/db changed (key _a_); rolling the pods", lab.namespace);
    let (plain, escaped) = (format!("<prod> : {said}"), format!("&lt;prod&gt; : {said}"));
    let cases = [
        ("RESTAMP_NOTIFY_URL=@ --notify-prefix=<prod>", "/text", plain.as_str()),
        (
            "--notify-url=@ --notify-format=teams --notify-prefix=<prod>",
            "/attachments/0/content/body/0/inlines/0/text",
            &plain,
        ),
        (
            "--notify-url=@ --notify-format=gchat --notify-prefix=<prod>",
            "/cardsV2/0/card/sections/0/widgets/0/textParagraph/text",
            &escaped,
        ),
        (
            "ALERT_ON_RELOAD=true ALERT_WEBHOOK_URL=@ ALERT_SINK=Slack ALERT_ADDITIONAL_INFO=<prod>",
            "/blocks/0/text/text",
            &escaped,
        ),
        ("ALERT_ON_RELOAD=true ALERT_WEBHOOK_URL=http://hooks.invalid/hunter2 ALERT_WEBHOOK_PROXY=@", "", &said),
        ("--webhook-url=@", "/webhook", "update successful"),
    ];
    for (index, (flags, pointer, expected)) in cases.into_iter().enumerate() {
        let chat = Chat::start();
        let flags = format!("{} --storm-brake=false --log-level=trace", flags.replace('@', &chat.url));
        let restamp = Restamp::spawn(&lab.plane.kubeconfig("restamp"), &flags.split(' ').collect::<Vec<_>>());
        wait_until("the record", || restamp.metric("restamp_workloads{") > 0.0 && lab.mark(&web, "applied").is_some());
        if flags.contains("--webhook-url") {
            restamp.await_log("moved the record");
        }
        lab.put("secret/db", &[("_a_", &(index + 1).to_string())]);
        let body = wait_for("a notification", || chat.bodies().first().cloned().ok_or("none".into()));
        assert_eq!(
            text(serde_json::from_str(&body).unwrap_or(json!(body)).pointer(pointer).unwrap_or(&Value::Null)),
            expected,
            "{body}"
        );
        assert!(!restamp.process.log().contains("hunter2"));
        // The next restamp would otherwise begin by telling of this restart's end.
        lab.await_running(&web);
    }
    assert_eq!(lab.rollouts(&web), 5, "--webhook-url restarts nothing");
}

fn a_dead_endpoint_delays_nothing_and_is_never_named() {
    let lab = private();
    let restamp = lab.start(&[&format!("--notify-url=http://127.0.0.1:{}/hunter2", free_port()), "--log-level=trace"]);
    lab.set("secret/db", "1");
    let [web, held] = [("web", "rollout"), ("held", "manual")]
        .map(|(name, trigger)| lab.deploy(&deployment(name).auto().set("trigger", trigger).reads("secret/db")));
    lab.set("secret/db", "2");
    lab.await_event(&held, "Held");
    lab.await_event(&web, "Restarted");
    let failed = || restamp.metric(r#"restamp_notifications_total{outcome="failed"}"#);
    assert!(failed() < 2.0, "the restart waited for the notifications");
    wait_until("it to give up on the restart and on the hold", || failed() >= 2.0);
    assert!(restamp.process.log().contains("could not be reached") && !restamp.process.log().contains("hunter2"));
}

fn a_digest_that_is_refused_for_its_size_arrives_in_parts() {
    let (lab, chat) = (private(), Chat::like(Service::TeamsUpTo(1500)));
    let restamp = lab.start(&[&format!("--notify-url={}", chat.url), "--notify-format=teams"]);
    lab.set("secret/db", "1");
    let names: Vec<_> = (0..8).map(|index| format!("web-{index}-{}", "x".repeat(200))).collect();
    for name in &names {
        let held = deployment("web").replicas(0).auto().set("trigger", "manual").reads("secret/db");
        lab.create(&held.merged(&json!({"metadata": {"name": name}})));
    }
    lab.set("secret/db", "2");
    let count = |outcome| restamp.metric(&format!(r#"restamp_notifications_total{{outcome="{outcome}"}}"#));
    wait_until("each hold to be sent or to fail", || count("sent") + count("failed") >= 8.0);
    let said = chat.bodies().concat();
    assert!(names.iter().all(|name| said.matches(name).count() == 1), "{said}\n{}", restamp.process.log());
    assert!(chat.breaches() > 0, "nothing was too large");
}

fn a_fan_out_reaches_the_chats_that_each_namespace_chose_and_a_shutdown_loses_nothing() {
    let shop = private();
    let [bank, lost] = [(); 2].map(|()| Lab::new(&shop.plane));
    let chats = [Service::GoogleChat, Service::Slack, Service::Slack, Service::Teams].map(Chat::like);
    let [shop_chat, bank_chat, rotated, default] = &chats;
    for (lab, choice, workloads) in [(&*shop, "team-shop", 80), (&bank, "bank", 1), (&lost, "bnak", 1)] {
        lab.annotate(&format!("namespace/{}", lab.namespace), "notify", choice);
        lab.set("secret/db", "1");
        (0..workloads).for_each(|index| {
            lab.create(&deployment(&format!("web-{index}")).replicas(0).auto().reads("secret/db"));
        });
    }
    let urls = scratch("urls");
    fs::write(urls.join("bank"), format!("{}\n", bank_chat.url)).unwrap();
    let mut restamp = shop.start(&[
        "--notify-destinations=team-shop=gchat,bank=slack,lacks-its-file=slack",
        &format!("--notify-dir={}", urls.display()),
        &format!("RESTAMP_NOTIFY_URL_TEAM_SHOP={}", shop_chat.url),
        &format!("RESTAMP_NOTIFY_URL={}", default.url),
        "--notify-format=teams",
    ]);
    restamp.await_log("cannot use the destination lacks-its-file");
    let labs = [&*shop, &bank, &lost];
    let is_recorded = |web: &Value| web["metadata"]["annotations"]["restamp.dev/applied"].is_string();
    wait_until("the records", || labs.iter().all(|lab| lab.list("deployment").iter().all(is_recorded)));

    labs.iter().for_each(|lab| lab.set("secret/db", "2"));
    wait_until("the fan-out in the chat", || {
        (0..80).all(|index| shop_chat.bodies().concat().contains(&format!("Deployment/web-{index}")))
    });
    bank_chat.await_message(&[&format!("Restarted Deployment/web-0 in {}: secret/db changed", bank.namespace)]);
    default.await_message(&[&format!("Restarted Deployment/web-0 in {}: secret/db changed", lost.namespace)]);
    assert!(lost.await_event("deployment/web-0", "Misconfigured").contains("names bnak"));
    assert!(shop_chat.bodies().len() < 8, "{:#?}", shop_chat.bodies());

    fs::write(urls.join("bank"), &rotated.url).unwrap();
    bank.set("secret/db", "3");
    wait_until("the last restart", || restamp.metric("restamp_restarts_total") > 82.0);
    restamp.process.signal("TERM");
    assert_eq!(restamp.process.exit_code(), Some(0));
    assert!(rotated.bodies().concat().contains("Restarted Deployment/web-0"), "{:#?}", rotated.bodies());

    for (chat, own) in chats.iter().zip([&*shop, &bank, &bank, &lost]) {
        let said = chat.bodies().concat().replace([':', ';', '"', '<', '\\'], " ");
        let shown = labs.iter().map(|lab| &lab.namespace).filter(|name| said.contains(&format!(" in {name} ")));
        assert_eq!((shown.collect::<Vec<_>>(), chat.breaches()), (vec![&own.namespace], 0));
    }
    let log = restamp.process.log();
    assert!(!log.contains("hunter2") && !log.contains("notifications were sent"), "{log}");
}
