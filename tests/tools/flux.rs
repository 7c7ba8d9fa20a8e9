//! The real `flux diff` and, where their paths are given, Flux's real controllers.

use std::{
    fs,
    io::{BufRead as _, BufReader, Write as _},
    net::TcpListener,
    process::{Command, Stdio},
    sync::{Arc, LazyLock},
};

use serde_json::{Value, json};

use crate::{
    harness::{
        api::location,
        control_plane::ControlPlane,
        documents,
        git::Repository,
        items,
        lab::Lab,
        manifest::{Manifest, deployment, referrer, rollout, source},
        process::{Output, Process, free_port, given, run, scratch, tool, unique},
        restamp::{APART, Restamp},
        rollouts, wait_for,
    },
    stage::lab,
};

scenarios![
    [a_declaration_names_the_flux_that_it_needs],
    needs &["flux"] => [flux_diff_sees_nothing_under_rollout, flux_diff_shows_the_hash_under_sync, flux_diff_shows_new_pins_under_sync_and_nothing_after_an_undo],
    needs &["flux", "FLUX_SOURCE_CONTROLLER_BIN", "FLUX_KUSTOMIZE_CONTROLLER_BIN", "FLUX_HELM_CONTROLLER_BIN"] => [
        a_kustomization_leaves_a_restart_alone_and_carries_one_out,
        a_helm_release_leaves_a_restart_alone_and_carries_one_out,
    ],
];

const WORKLOADS: [&str; 2] = ["deployment/web", "rollout/api"];

fn manifests(config: &str, image: &str, trigger: &str) -> Vec<Manifest> {
    let shape = |manifest: Manifest| manifest.reads("configmap/app").reads("secret/db").image(image);
    let target = shape(deployment("api").replicas(0));
    let followed = [shape(deployment("web")), referrer("api", &target)];
    let followed = followed.map(|manifest| manifest.auto().set("trigger", trigger).set("settle", "1s"));
    [&[source("configmap/app", &[("value", config)]), target], &followed[..]].concat()
}

fn expect(lab: &Lab, rollouts: i64) {
    lab.expect_all(&WORKLOADS.map(|workload| (workload, rollouts)));
}

fn await_holds(lab: &Lab, hold: &str) -> [String; 2] {
    ["deployment/web", "deployment/api"].map(|holder| lab.await_mark(holder, "pending", hold))
}

fn object(api_version: &str, kind: &str, lab: &Lab, spec: &Value) -> Manifest {
    Manifest(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "app", "namespace": lab.namespace}, "spec": spec}),
    )
}

fn kustomization(lab: &Lab) -> Manifest {
    let source = json!({"kind": "GitRepository", "name": "app"});
    let spec = json!({"interval": "1h", "path": "./templates", "prune": true, "targetNamespace": lab.namespace, "sourceRef": source});
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", lab, &spec)
}

/// The real `flux diff`, with a server-side apply under Flux's name standing in for its controller.
struct ByHand {
    lab: Lab,
    repository: Repository,
}

impl ByHand {
    fn empty() -> Self {
        let flux = Self { lab: lab(), repository: Repository::new() };
        flux.lab.plane.define("kustomize.toolkit.fluxcd.io/v1", "Kustomization", &json!({}));
        flux.lab.create(&kustomization(&flux.lab));
        flux
    }

    fn start(trigger: &str) -> Self {
        let flux = Self::empty();
        flux.lab.set("secret/db", "1");
        flux.apply(&manifests("1", "app:1", trigger));
        expect(&flux.lab, 0);
        flux
    }

    fn apply(&self, manifests: &[Manifest]) {
        self.repository.commit(manifests);
        let labels = json!({"kustomize.toolkit.fluxcd.io/name": "app", "kustomize.toolkit.fluxcd.io/namespace": self.lab.namespace});
        for manifest in manifests {
            let labelled = manifest.clone().merged(&json!({"metadata": {"labels": labels}}));
            self.lab.plane.api.apply(&self.lab.namespace, &labelled.0, "kustomize-controller").ok();
        }
    }

    /// `flux diff` sets a read against a dry run, so it shows any write that falls between the two, such as restamp's
    /// when a rollout or a bake ends. Only a run that no write to a workload has overlapped counts.
    fn diff(&self) -> Output {
        let versions = || {
            let workloads = ["deployment", "rollout"].into_iter().flat_map(|kind| self.lab.list(kind));
            workloads.map(|mut it| it["metadata"]["resourceVersion"].take()).collect::<Vec<_>>()
        };
        wait_for("a diff with no write during it", || {
            let (before, diff) = (versions(), self.run_diff());
            if versions() == before { Ok(diff) } else { Err(format!("{diff:?}")) }
        })
    }

    fn run_diff(&self) -> Output {
        let file = scratch("flux").join("kustomization.json");
        fs::write(&file, kustomization(&self.lab).0.to_string()).unwrap();
        let mut flux = tool("flux");
        self.lab.plane.aim(&mut flux).args([
            "diff",
            "kustomization",
            "app",
            "--progress-bar=false",
            "-n",
            &self.lab.namespace,
        ]);
        run(flux.arg("--path").arg(self.repository.0.join("templates")).arg("--kustomization-file").arg(file))
    }
}

fn a_declaration_names_the_flux_that_it_needs() {
    let lab = lab();
    let declared = json!({"restartAt": "2020-01-01T00:00:00Z"});
    let manifest = rollout("web").replicas(0).auto().set("trigger", "restart-at").spec(&declared);
    lab.apply(&manifest);
    let printed = lab.restamp(&["gitops", "flux"]).ok();
    assert_eq!(documents(&printed)[0]["spec"]["ignore"][0]["paths"], json!(["/spec/restartAt"]));
    assert_eq!(items(&documents(&printed)[1]["spec"]["healthCheckExprs"]).len(), 3);
    assert!(printed.contains("# spec.ignore needs Flux 2.9"), "{printed}");

    lab.apply(&manifest.with("meta.helm.sh/release-name", "web"));
    let printed = lab.restamp(&["gitops", "flux"]).ok();
    assert!(printed.contains("driftDetection") && !printed.contains("2.9"), "{printed}");
}

fn flux_diff_sees_nothing_under_rollout() {
    let flux = ByHand::start("rollout");
    let lab = &flux.lab;
    assert!(lab.restamp(&["gitops", "flux"]).ok().starts_with("# Flux needs no declaration"));
    lab.set("secret/db", "2");
    flux.diff().ok();
    expect(lab, 1);
    flux.diff().ok();

    flux.apply(&manifests("1", "app:1", "manual"));
    lab.barrier();
    flux.apply(&manifests("2", "app:1", "manual"));
    await_holds(lab, "awaiting-approval");
    flux.diff().ok();
    flux.apply(&manifests("2", "app:1", "manual"));
    lab.expect_only("deployment/web", 1);

    flux.apply(&manifests("3", "app:2", "rollout"));
    expect(lab, 2);
    flux.diff().ok();
}

fn flux_diff_shows_the_hash_under_sync() {
    let flux = ByHand::start("sync");
    let lab = &flux.lab;
    assert!(lab.restamp(&["gitops", "flux"]).ok().starts_with("# Flux needs no declaration"));
    flux.diff().ok();

    // Another hold comes first, and a sync does not get past it.
    let namespace = format!("namespace/{}", lab.namespace);
    lab.annotate(&namespace, "freeze", "true");
    lab.set("secret/db", "2");
    await_holds(lab, "freeze");
    flux.diff().ok();
    lab.annotate(&namespace, "freeze", None);

    let pending = await_holds(lab, "awaiting-sync");
    let diff = flux.diff();
    assert_eq!(diff.code, Some(1), "{diff:?}");
    assert!(
        diff.stdout.contains("restamp.dev/config-hash") && diff.stdout.contains(pending[0].split(' ').next().unwrap()),
        "{diff:?}"
    );
    lab.annotate("deployment/web", "settle", "1s");
    lab.expect_only("deployment/web", 0);

    for _ in 0..2 {
        flux.apply(&manifests("1", "app:1", "sync"));
        expect(lab, 1);
        flux.diff().ok();
    }
}

fn flux_diff_shows_new_pins_under_sync_and_nothing_after_an_undo() {
    let flux = ByHand::empty();
    let (lab, web) = (&flux.lab, "deployment/web");
    let apply = |config| {
        let manifest = deployment("web").pinned().reads("configmap/app").set("trigger", "sync");
        flux.apply(&[source("configmap/app", &[("value", config)]), manifest]);
    };
    apply("good");
    lab.await_all_on(web, "good");
    flux.diff().ok();

    apply("bad");
    lab.await_mark(web, "pending", "awaiting-sync");
    let diff = flux.diff();
    assert_eq!(lab.snapshots(), lab.pins(web), "the dry run creates nothing");
    apply("bad");
    lab.await_all_on(web, "bad");
    let pinned = lab.pins(web).remove(0).replace("configmap/", "configmap/app=");
    assert!(diff.code == Some(1) && diff.stdout.contains(&pinned), "{diff:?}");

    lab.kubectl(&["rollout", "undo", web]).ok();
    lab.await_rolled_back(web);
    flux.diff().ok();
    apply("bad");
    lab.expect_only(web, 2);
    lab.await_all_on(web, "good");
}

static CONTROLLERS: LazyLock<(Arc<ControlPlane>, Restamp, [Process; 3])> = LazyLock::new(|| {
    let plane = Arc::new(ControlPlane::start());
    rollouts::start_stand_in(&plane);
    let install = run(tool("flux").args([
        "install",
        "--export",
        "--components=source-controller,kustomize-controller,helm-controller",
    ]))
    .ok();
    let definitions = scratch("flux").join("definitions.yaml");
    let kinds: Vec<_> =
        install.split("\n---\n").filter(|document| document.contains("\nkind: CustomResourceDefinition")).collect();
    fs::write(&definitions, kinds.join("\n---\n")).unwrap();
    plane.apply_file(&definitions);

    let loopback = || format!("127.0.0.1:{}", free_port());
    let controller = |name: &str, flags: &[String]| {
        let mut command = Command::new(given(&format!("FLUX_{}_CONTROLLER_BIN", name.to_uppercase())));
        plane
            .aim(&mut command)
            .args([format!("--metrics-addr={}", loopback()), format!("--health-addr={}", loopback())]);
        Process::spawn(&format!("{name}-controller"), command.env("RUNTIME_NAMESPACE", "default").args(flags))
    };
    let address = loopback();
    let storage = [
        format!("--storage-addr={address}"),
        format!("--storage-adv-addr={address}"),
        format!("--storage-path={}", scratch("artifacts").display()),
    ];
    let controllers = [controller("source", &storage), controller("kustomize", &[]), controller("helm", &[])];
    let restamp = Restamp::start(&plane, &[APART]);
    (plane, restamp, controllers)
});

/// Serves a repository by Git's smart HTTP protocol, since Flux takes no `file://` URL.
fn serve(repository: &Repository) -> String {
    let (listener, directory) = (TcpListener::bind(("127.0.0.1", free_port())).unwrap(), repository.0.clone());
    let url = format!("http://{}/app", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let mut reader = BufReader::new(stream.try_clone().unwrap());
            let head: Vec<_> = (&mut reader)
                .lines()
                .map(|line| line.unwrap().to_lowercase())
                .take_while(|line| !line.is_empty())
                .collect();
            let mut body =
                vec![0; head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0)];
            std::io::Read::read_exact(&mut reader, &mut body).unwrap();
            let is_first = head.first().is_some_and(|line| line.starts_with("get"));
            let (kind, greeting) =
                if is_first { ("advertisement", "001e# service=git-upload-pack\n0000") } else { ("result", "") };

            let mut git = Command::new("git");
            git.args(["upload-pack", "--stateless-rpc"]).args(is_first.then_some("--advertise-refs")).arg(&directory);
            let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            git.stdin.take().unwrap().write_all(&body).unwrap();
            let _ = write!(
                stream,
                "HTTP/1.0 200 OK\r\ncontent-type: application/x-git-upload-pack-{kind}\r\n\r\n{greeting}"
            );
            let _ = stream.write_all(&git.wait_with_output().unwrap().stdout);
        }
    });
    url
}

/// Asks for a reconciliation, as `flux reconcile` does, and waits for it to succeed.
fn reconcile(lab: &Lab, manifest: &Manifest) {
    let (url, token) = (location(&lab.namespace, &manifest.0), unique("now"));
    lab.plane.api.merge(&url, &json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}})).ok();
    wait_for(&format!("{} to reconcile", manifest.id()), || {
        let status = lab.plane.api.get(&url).ok().body["status"].clone();
        let is_ready = items(&status["conditions"]).iter().any(|c| c["type"] == "Ready" && c["status"] == "True");
        (is_ready && status["lastHandledReconcileAt"] == token.as_str()).then_some(()).ok_or(status.to_string())
    });
}

fn leaves_alone_and_carries_out(deployer: fn(&Lab) -> Manifest) {
    let (lab, repository) = (Lab::new(&CONTROLLERS.0), Repository::new());
    let spec = json!({"interval": "1h", "url": serve(&repository), "ref": {"branch": "main"}});
    let (git, deployer) = (object("source.toolkit.fluxcd.io/v1", "GitRepository", &lab, &spec), deployer(&lab));
    lab.set("secret/db", "1");
    repository.commit(&manifests("1", "app:1", "rollout"));
    lab.create(&git);
    lab.create(&deployer);
    reconcile(&lab, &deployer);
    expect(&lab, 0);

    lab.set("secret/db", "2");
    expect(&lab, 1);
    let versions =
        || ["deployment/web", "deployment/api"].map(|holder| lab.get(holder)["metadata"]["generation"].clone());
    let before = versions();
    for _ in 0..2 {
        reconcile(&lab, &deployer);
    }
    expect(&lab, 1);
    assert_eq!(versions(), before, "Flux wrote to a workload");

    repository.commit(&manifests("1", "app:1", "sync"));
    reconcile(&lab, &git);
    lab.await_mark("rollout/api", "trigger", "sync");
    let url = location(&lab.namespace, &deployer.0);
    lab.plane.api.merge(&url, &json!({"spec": {"driftDetection": null}})).ok();
    for declaration in documents(&lab.restamp(&["gitops", "flux"]).ok()) {
        lab.plane.api.merge(&url, &declaration).ok();
    }
    reconcile(&lab, &deployer);
    lab.set("secret/db", "3");
    await_holds(&lab, "awaiting-sync");
    lab.expect_only("deployment/web", 1);
    for _ in 0..2 {
        reconcile(&lab, &deployer);
        expect(&lab, 2);
    }
}

fn a_kustomization_leaves_a_restart_alone_and_carries_one_out() {
    leaves_alone_and_carries_out(kustomization);
}

fn a_helm_release_leaves_a_restart_alone_and_carries_one_out() {
    leaves_alone_and_carries_out(|lab| {
        let chart = json!({"spec": {"chart": "./", "reconcileStrategy": "Revision", "sourceRef": {"kind": "GitRepository", "name": "app"}}});
        let spec = json!({"interval": "1h", "chart": chart, "driftDetection": {"mode": "enabled"}, "install": {"disableWait": true}, "upgrade": {"disableWait": true}});
        object("helm.toolkit.fluxcd.io/v2", "HelmRelease", lab, &spec)
    });
}
