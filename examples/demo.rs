//! `make demo`: a bad change to a shared ConfigMap hits two workloads, goes back, and never reaches the rest. Then one
//! Secret change, one rollout, and a replace that cannot undo it. The README quotes the first part.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../tests/harness/mod.rs"]
mod harness;

use std::sync::Arc;

use harness::{
    control_plane::ControlPlane,
    kubelet::CRASHING,
    lab::Lab,
    manifest::{Manifest, deployment, referrer},
    process,
    restamp::Restamp,
    rollouts, wait_until,
};

const SHARED: &str = "configmap/shared";
const FOLLOWERS: [&str; 12] =
    ["api", "cart", "checkout", "feed", "ledger", "login", "mail", "orders", "search", "stock", "web", "worker"];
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

    // A lab deletes its workloads when it is dropped, and `--keep` needs them.
    let (shop, demo) = (Lab::named(&plane, "shop"), Lab::named(&plane, "demo"));
    bad_shared_change(&shop);
    rotation(&demo);

    if std::env::args().any(|argument| argument == "--keep") {
        println!("\nThe cluster stays up until you press Ctrl-C. In another terminal:");
        println!("  export KUBECONFIG={}", plane.kubeconfig("admin").display());
        println!("  {} -n shop get pods", process::find("kubectl").unwrap().display());
        loop {
            std::thread::park();
        }
    }
    println!("\n`make demo KEEP=1` leaves the cluster up and prints its kubeconfig.");
    process::reap();
}

fn bad_shared_change(lab: &Lab) {
    let followers = FOLLOWERS.map(|name| deployment(name).pinned().reads(SHARED));
    let names = followers.each_ref().map(Manifest::id);
    let pods = || names.each_ref().map(|name| lab.pod_uids(name));
    let labelled = |state| lab.list(&format!("deployment?labelSelector=restamp.dev/state={state}")).len();

    let title =
        format!("Deploying {} Deployments that read {SHARED}, each with restamp.dev/pin: \"true\"", names.len());
    let first_pods = step(&title, || {
        lab.set(SHARED, "good");
        for follower in &followers {
            lab.create(follower);
        }
        for name in &names {
            lab.await_running(name);
        }
        lab.barrier();
        pods()
    });

    step("Changing it to a value on which pods get ready, and then crash", || {
        patch(lab, CRASHING);
        wait_until("a halt", || labelled("halted") == names.len() - 2 && labelled("rolled-back") == 2);
        for name in &names {
            lab.await_values(name, SHARED, &["good"; 2]);
            lab.await_running(name);
        }
        lab.barrier();
        type_in(lab, "status");

        let has_crashed = |name: &&String| lab.history(name).iter().any(|pod| pod.config[SHARED]["value"] == CRASHING);
        let hit = names.iter().filter(has_crashed).count();
        let untouched = pods().iter().zip(&first_pods).filter(|(now, then)| now == then).count();
        assert_eq!((hit, untouched), (2, names.len() - 2));
        println!(
            "\n{hit} Deployments got the bad value, and are back on the good one. The other {untouched} never restarted."
        );
    });

    step("Reverting it", || {
        let before = pods();
        patch(lab, "good");
        wait_until("the holds to end", || labelled("halted") + labelled("rolled-back") == 0);
        type_in(lab, "wait");
        assert_eq!(pods(), before);
        println!("\nEvery pod had that value already, so none restarted.");
    });
}

fn patch(lab: &Lab, value: &str) {
    let patch = format!(r#"{{"data": {{"value": "{value}"}}}}"#);
    println!("$ kubectl patch {SHARED} -p '{patch}'");
    print!("{}", lab.kubectl(&["patch", SHARED, "-p", &patch]).ok());
}

fn type_in(lab: &Lab, command: &str) {
    println!("$ restamp {command} {SHARED}");
    let output = lab.restamp(&[command, SHARED]);
    print!("{}{}", output.stdout, output.stderr);
    assert_eq!(output.code, Some(0));
}

fn rotation(lab: &Lab) {
    let target = deployment("api").replicas(0).reads("secret/db");
    let manifests = [deployment("web").auto().reads("secret/db"), referrer("api", &target).auto(), target];
    step("Deploying a Deployment and a workloadRef Rollout, each with restamp.dev/auto: \"true\"", || {
        lab.set("secret/db", "old-password");
        for manifest in &manifests {
            lab.create(manifest);
        }
        show(lab, 0);
    });

    step("Changing the Secret that both read", || {
        lab.set("secret/db", "new-password");
        show(lab, 1);
        for workload in WORKLOADS {
            println!("  Event on {workload}: {}", lab.await_event(workload, "Restarted"));
        }
    });

    step("Replacing all three objects with their bare manifests, as Argo CD's Replace=true does", || {
        let pods = WORKLOADS.map(|workload| lab.pod_uids(workload));
        for manifest in &manifests {
            lab.replace(manifest);
        }
        show(lab, 1);
        assert_eq!(WORKLOADS.map(|workload| lab.pod_uids(workload)), pods);
        println!("  The manifests lack restamp's annotation, so the webhook put it back. The same pods are running.");
    });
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
