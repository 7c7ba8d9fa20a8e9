//! `make demo`: one Secret change, one rollout, and a replace that cannot undo it. Then bad config, and an undo that
//! takes it back: once by hand, and once by restamp itself.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/harness/mod.rs"]
mod harness;

use std::sync::Arc;

use harness::{
    control_plane::ControlPlane,
    kubelet::{BROKEN, CRASH_AFTER, CRASHING},
    lab::Lab,
    manifest::{deployment, referrer},
    process,
    restamp::Restamp,
    rollouts,
};
use serde_json::json;

const WORKLOADS: [&str; 2] = ["deployment/web", "rollout/api"];

fn main() {
    let plane = step("Starting a control plane on loopback", || Arc::new(ControlPlane::start()));
    println!(
        "  real:      etcd, kube-apiserver and kube-controller-manager {}, and restamp",
        harness::text(&plane.api.get("/version").body["gitVersion"])
    );
    println!("  stand-in:  the kubelet. No container runs; it notes the config that each pod would have read");
    println!("  stand-in:  the Argo Rollouts controller and its CRD. It makes ReplicaSets, and has no canary steps");
    rollouts::start_stand_in(&plane);
    let _restamp = Restamp::start(&plane, &["--settle=2s"]);
    let lab = Lab::named(&plane, "demo");

    let target = deployment("api").replicas(0).reads("secret/db");
    let manifests = [deployment("web").auto().reads("secret/db"), referrer("api", &target).auto(), target];
    step("Deploying a Deployment and a workloadRef Rollout, each with restamp.dev/auto: \"true\"", || {
        lab.set("secret/db", "old-password");
        for manifest in &manifests {
            lab.create(manifest);
        }
        show(&lab, 0);
    });

    step("Changing the Secret that both read", || {
        lab.set("secret/db", "new-password");
        show(&lab, 1);
        for workload in WORKLOADS {
            println!("  Event on {workload}: {}", lab.await_event(workload, "Restarted"));
        }
    });

    step("Replacing all three objects with their bare manifests, as Argo CD's Replace=true does", || {
        let pods = WORKLOADS.map(|workload| lab.pod_uids(workload));
        for manifest in &manifests {
            lab.replace(manifest);
        }
        show(&lab, 1);
        assert_eq!(WORKLOADS.map(|workload| lab.pod_uids(workload)), pods);
        println!("  The manifests lack restamp's annotation, so the webhook put it back. The same pods are running.");
    });

    pinned_config(&lab);
    automatic_undo(&lab);

    if std::env::args().any(|argument| argument == "--keep") {
        println!("\nThe cluster stays up until you press Ctrl-C. In another terminal:");
        println!("  export KUBECONFIG={}", plane.kubeconfig("admin").display());
        println!("  {} -n demo get pods", process::find("kubectl").unwrap().display());
        loop {
            std::thread::park();
        }
    }
    println!("\n`make demo KEEP=1` leaves the cluster up and prints its kubeconfig.");
    process::reap();
}

fn pinned_config(lab: &Lab) {
    let (shop, config) = ("deployment/shop", "configmap/shop");
    let after = |command, expected: &[&str]| show_values(lab, command, (shop, config), expected);
    let kubectl = |arguments: &str| drop(lab.kubectl(&arguments.split(' ').collect::<Vec<_>>()).ok());
    step("Bad config under restamp.dev/pin: \"true\"", || {
        lab.set(config, "good");
        let strategy = json!({"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}});
        lab.deploy(&deployment("shop").pinned().reads(config).spec(&strategy));
        after("kubectl apply -f shop.yaml", &["good"; 2]);
        lab.set(config, BROKEN);
        after("kubectl edit configmap/shop", &[BROKEN, "good", "good"]);
        kubectl("scale deploy/shop --replicas=3");
        after("kubectl scale deploy/shop --replicas=3", &[BROKEN, "good", "good", "good"]);
        kubectl("rollout undo deploy/shop");
        after("kubectl rollout undo deploy/shop", &["good"; 3]);
        println!("  Event on {shop}: {}", lab.await_event(shop, "rolled-back"));
    });
}

fn automatic_undo(lab: &Lab) {
    let (cart, config) = ("deployment/cart", "configmap/cart");
    let after = |command, expected: &[&str]| show_values(lab, command, (cart, config), expected);
    step("Pinned config that passes readiness, and crashes a little later", || {
        lab.set(config, "good");
        lab.deploy(&deployment("cart").pinned().reads(config).on_template(CRASH_AFTER, "2"));
        after("kubectl apply -f cart.yaml", &["good"; 2]);
        lab.set(config, CRASHING);
        after("kubectl edit configmap/cart", &[CRASHING; 2]);
        let event = lab.await_event(cart, "Warning RolledBack");
        after("(nobody does anything)", &["good"; 2]);
        println!("  Event on {cart}: {event}");
    });
}

fn show_values(lab: &Lab, command: &str, (workload, source): (&str, &str), expected: &[&str]) {
    lab.await_values(workload, source, expected);
    println!("  {command:<41}pods have read: {}", expected.join(", "));
}

fn step<T>(title: &str, act: impl FnOnce() -> T) -> T {
    println!("\n{title}");
    act()
}

fn show(lab: &Lab, rollouts: i64) {
    lab.expect_all(&WORKLOADS.map(|workload| (workload, rollouts)));
    println!("  {:<16}{:<10}{:<34}PODS HAVE READ", "WORKLOAD", "ROLLOUTS", "CONFIG-HASH");
    for workload in WORKLOADS {
        let stamp = lab.stamp(&workload.replace("rollout", "deployment")).unwrap_or_else(|| "(none yet)".to_owned());
        println!(
            "  {workload:<16}{:<10}{stamp:<34}{}",
            lab.rollouts(workload),
            lab.values(workload, "secret/db").join(", ")
        );
    }
}
