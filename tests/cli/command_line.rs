//! `restamp status`, `explain` and `approve`, as people use them.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    harness::{
        documents,
        kubelet::{BROKEN, READY_AFTER},
        lab::Lab,
        manifest::{deployment, referrer, stateful_set},
        process::{Process, run, scratch, tool},
        restamp::binary,
        wait_for, wait_until,
    },
    stage::lab,
};

scenarios![[
    status_shows_each_workload_in_each_format,
    status_watch_follows_a_restart,
    explain_tells_the_story,
    approve_waits_for_the_old_pods_to_go,
    approve_fails_with_the_rollout,
    a_tenant_sees_their_own_namespace_and_is_told_of_the_rest,
    mistakes_get_one_line,
    it_works_as_a_kubectl_plugin_and_completes,
    in_a_pod_a_kubeconfig_comes_before_the_service_account,
], needs &["script"] => [a_terminal_gets_colour_unless_no_color_is_set]];

fn words(text: &str) -> Vec<String> {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn status_shows_each_workload_in_each_format() {
    let lab = lab();
    assert!(lab.restamp(&["status"]).stderr.contains("follows no workload"));
    lab.set("secret/db", "1");
    let target = deployment("api").replicas(0).reads("secret/db");
    lab.create(&target);
    for manifest in [
        referrer("api", &target).auto(),
        stateful_set("db").auto().set("trigger", "manual").reads("secret/db"),
        deployment("plain"),
    ] {
        lab.deploy(&manifest);
    }
    lab.barrier();
    lab.set("secret/db", "2");
    lab.expect("rollout/api", 1);

    let table = words(&lab.restamp(&["status"]).ok());
    assert_eq!(table[0], "WORKLOAD TRIGGER SOURCES STATE LAST RESTART CAUSE");
    assert!(
        table[1].starts_with("Rollout/api rollout secret/db current ") && table[1].ends_with("s ago secret/db"),
        "{table:?}"
    );
    assert_eq!(table[2..], ["StatefulSet/db manual secret/db awaiting-approval <never> <none>"]);
    assert!(words(&lab.restamp(&["status", "-A"]).ok()).contains(&format!("{} {}", lab.namespace, table[2])));

    let report: Value = serde_json::from_str(&lab.restamp(&["status", "-o", "json"]).ok()).unwrap();
    assert_eq!(documents(&lab.restamp(&["status", "-oyaml"]).ok()), std::slice::from_ref(&report));
    assert_eq!(
        (&report["items"][0]["target"], &report["items"][0]["lastRestart"]["cause"]),
        (&json!("Deployment/api"), &json!(["secret/db"]))
    );
    assert_eq!(report["items"][1]["pending"]["hold"], "awaiting-approval");
}

fn status_watch_follows_a_restart() {
    let lab = lab();
    lab.set("secret/db", "1");
    lab.deploy(&deployment("web").auto().reads("secret/db"));
    let watch = Process::spawn("status", &mut lab.restamp_command(&["status", "--watch"]));
    let await_state = |state: &str| {
        wait_for(state, || {
            Some(watch.log()).filter(|log| log.lines().last().is_some_and(|l| l.contains(state))).ok_or(watch.log())
        })
    };
    await_state("current");
    lab.set("secret/db", BROKEN);
    await_state("rolling");
    lab.set("secret/db", "3");
    assert_eq!(await_state("current").matches("WORKLOAD").count(), 1);
}

fn explain_tells_the_story() {
    let lab = lab();
    lab.put("secret/db", &[("password", "1"), ("unread", "1")]);
    lab.set("configmap/app", "1");
    let manifest = deployment("web").with("reloader.stakater.com/auto", "true").reads_key("secret/db", "password");
    lab.deploy(&manifest.set("sources", "cm/app, secret/later").set("settle", "1h").set("triger", "sync"));
    lab.deploy(&deployment("plain"));
    lab.put("secret/db", &[("password", "2"), ("unread", "1")]);

    let story = words(&lab.restamp(&["explain", "deployments.apps/web"]).ok());
    let expected = [
        "Trigger: rollout",
        "Follows: configmap/app all keys by restamp.dev/sources",
        "secret/db key password by reloader.stakater.com/auto changed",
        "secret/later all keys by restamp.dev/sources absent",
        "Last restart: none so far",
        "Change: secret/db changed (key password)",
        "Next: restamp waits 1h for further changes, as restamp.dev/settle says, then acts",
        "Problem: \"restamp.dev/triger\" is not a restamp annotation; the nearest is restamp.dev/trigger",
    ];
    for line in expected {
        assert!(story.iter().any(|told| told.starts_with(line)), "no {line:?} in {story:#?}");
    }
    assert!(lab.restamp(&["explain", "deploy/plain"]).ok().contains("nothing: opt in with restamp.dev/auto"));
}

fn held(lab: &Lab, value: &str, spec: &Value) -> String {
    lab.set("secret/db", "1");
    let web = deployment("web").auto().set("trigger", "manual").reads("secret/db").on_template(READY_AFTER, "1");
    let web = lab.deploy(&web.spec(spec));
    lab.set("secret/db", value);
    lab.await_mark(&web, "pending", "");
    web
}

fn approve_waits_for_the_old_pods_to_go() {
    let lab = lab();
    let web = held(&lab, "2", &json!({}));
    let mut approve = lab.while_no_pod_gets_ready(|| {
        let approve = Process::spawn("approve", &mut lab.restamp_command(&["approve", "deploy/web", "--wait"]));
        approve.await_log("rolling: 1 of 2 pods are of the newest revision");
        approve
    });
    assert_eq!(approve.exit_code(), Some(0));
    assert_eq!(lab.values(&web, "secret/db"), ["2", "2"]);
    assert!(approve.log().ends_with("Deployment/web: restarted\n"), "{}", approve.log());
    lab.expect(&web, 1);
}

fn approve_fails_with_the_rollout() {
    let lab = lab();
    let web = held(&lab, BROKEN, &json!({"progressDeadlineSeconds": 5}));
    let output = lab.restamp(&["approve", &web, "--wait"]);
    assert_eq!(output.code, Some(1));
    assert!(output.stderr.contains("the rollout of Deployment/web has failed"), "{output:?}");
}

fn a_tenant_sees_their_own_namespace_and_is_told_of_the_rest() {
    let lab = lab();
    let web = held(&lab, "2", &json!({}));
    let rules = json!([{"apiGroups": ["apps"], "resources": ["*"], "verbs": ["get", "list", "watch", "patch"]}]);
    lab.plane.grant("tenant", Some(&lab.namespace), "tenant", &rules);
    let kubeconfig = lab.plane.kubeconfig("tenant");
    let tenant = |arguments: &[&str]| {
        lab.restamp(&[arguments, &["--kubeconfig", kubeconfig.to_str().unwrap(), "--context=local"]].concat())
    };
    wait_until("the rights", || tenant(&["status"]).code == Some(0));

    let status = tenant(&["status"]);
    let (_, unread) = status.stderr.split_once("you are not allowed to read").unwrap_or_default();
    assert!(status.stdout.contains("awaiting-approval") && unread.contains("rollouts.argoproj.io"), "{status:?}");
    let story = tenant(&["explain", &web]).ok();
    for part in
        ["secret/db   all keys   by restamp.dev/auto", "Held:         awaiting-approval", "restamp-key", "secrets"]
    {
        assert!(story.contains(part), "{story}");
    }
    assert!(tenant(&["status", "-A"]).stderr.contains("name one with -n"));
    tenant(&["approve", &web, "--wait"]).ok();
    lab.expect(&web, 1);
}

fn mistakes_get_one_line() {
    let lab = lab();
    lab.deploy(&deployment("web").auto());
    let cases: [(&[&str], i32, &str); 5] = [
        (&["explain", "web"], 2, "KIND/NAME"),
        (&["explain", "service/web"], 1, "use one of deployments"),
        (&["explain", "sts/web"], 1, "there is no StatefulSet/web in"),
        (&["approve", "deploy/web"], 1, "has no change to approve"),
        (&["status", "--context=elsewhere"], 1, "elsewhere"),
    ];
    for (arguments, code, message) in cases {
        let output = lab.restamp(arguments);
        assert_eq!((output.code, output.stderr.lines().count()), (Some(code), 1), "{output:?}");
        assert!(output.stderr.contains(message), "{output:?}");
    }
}

fn it_works_as_a_kubectl_plugin_and_completes() {
    let lab = lab();
    lab.deploy(&deployment("web").auto());
    let plugins = scratch("plugins");
    std::os::unix::fs::symlink(binary(), plugins.join("kubectl-restamp")).unwrap();
    let path = format!("{}:{}", plugins.display(), std::env::var("PATH").unwrap());
    let kubectl = |arguments: &[&str]| {
        run(lab.plane.aim(&mut tool("kubectl")).env("PATH", &path).arg("restamp").args(arguments)).ok()
    };
    assert!(kubectl(&["status", "-n", &lab.namespace]).contains("Deployment/web"));
    assert!(kubectl(&["--help"]).contains("Usage: kubectl restamp"));

    let script = run(Command::new(binary()).args(["completion", "bash"])).ok();
    let complete = format!(
        "{script}\nCOMP_WORDS=(restamp ex); COMP_CWORD=1; _restamp restamp ex restamp; echo \"${{COMPREPLY[@]}}\""
    );
    assert_eq!(run(Command::new("bash").args(["-c", &complete])).ok(), "explain\n");
}

fn in_a_pod_a_kubeconfig_comes_before_the_service_account() {
    let (lab, home) = (lab(), scratch("home"));
    lab.deploy(&deployment("web").auto());
    std::fs::create_dir(home.join(".kube")).unwrap();
    std::fs::copy(lab.plane.kubeconfig("admin"), home.join(".kube/config")).unwrap();
    let pod = [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", "1")];
    let status = run(lab.restamp_command(&["status"]).env_remove("KUBECONFIG").env("HOME", home).envs(pod));
    assert!(status.ok().contains("Deployment/web"));
}

fn a_terminal_gets_colour_unless_no_color_is_set() {
    let lab = lab();
    held(&lab, "2", &json!({}));
    let status = format!("{} status -n {}", binary().display(), lab.namespace);
    let on_a_terminal = |no_color| {
        run(lab.plane.aim(&mut tool("script")).env("NO_COLOR", no_color).args(["-qec", &status, "/dev/null"])).ok()
    };
    let outputs = [on_a_terminal(""), on_a_terminal("1"), lab.restamp(&["status"]).ok()];
    assert!(outputs.iter().all(|output| output.contains("awaiting-approval")), "{outputs:?}");
    assert_eq!(outputs.map(|output| output.contains('\x1b')), [true, false, false]);
}
