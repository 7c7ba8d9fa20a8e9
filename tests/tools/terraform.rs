//! Real OpenTofu, with the real Kubernetes provider.

use std::path::PathBuf;

use crate::{
    harness::{
        lab::Lab,
        process::{Output, find, project, run, scratch, tool},
        wait_until,
    },
    stage::lab,
};

scenarios![needs &["tofu", "terraform-provider-kubernetes"] => [every_apply_succeeds_and_the_plan_stays_empty]];

const STATE: &str = "restamp.dev/state";
const APP: &str = "configmap/app";
const ALL: [&str; 4] = ["deployment/manifest", "deployment/typed", "deployment/typed-pinned", "deployment/pinned"];

struct Tofu<'a> {
    lab: &'a Lab,
    directory: PathBuf,
    variables: Vec<&'static str>,
}

impl<'a> Tofu<'a> {
    fn new(lab: &'a Lab) -> Self {
        let (directory, provider) = (scratch("tofu"), find("terraform-provider-kubernetes").unwrap());
        let provider = provider.parent().unwrap().display();
        let settings =
            format!("provider_installation {{\n dev_overrides {{ \"hashicorp/kubernetes\" = \"{provider}\" }}\n}}");
        std::fs::write(directory.join("tofurc"), settings).unwrap();
        let tofu = Self { lab, directory, variables: Vec::new() };
        tofu.declare("", "");
        tofu
    }

    fn declare(&self, computed_fields: &str, ignore_changes: &str) {
        let text = std::fs::read_to_string(project("tests/terraform/main.tf")).unwrap();
        let text = text.replace("# COMPUTED_FIELDS", computed_fields).replace("# IGNORE_CHANGES", ignore_changes);
        std::fs::write(self.directory.join("main.tf"), text).unwrap();
    }

    fn run(&self, arguments: &[&str]) -> Output {
        let mut command = tool("tofu");
        command.current_dir(&self.directory).args(arguments).args(["-no-color", "-input=false"]);
        command.args(self.variables.iter().map(|variable| format!("-var={variable}")));
        command.env("TF_CLI_CONFIG_FILE", "tofurc").env("TF_VAR_namespace", &self.lab.namespace);
        run(command.env("KUBE_CONFIG_PATH", self.lab.plane.kubeconfig("admin")))
    }

    #[track_caller]
    fn apply(&mut self, variables: &[&'static str]) -> String {
        self.variables.extend(variables);
        self.run(&["apply", "-auto-approve"]).ok()
    }

    #[track_caller]
    fn has_empty_plan(&self) {
        self.run(&["plan", "-detailed-exitcode"]).ok();
    }
}

fn every_apply_succeeds_and_the_plan_stays_empty() {
    let lab = lab();
    let mut tofu = Tofu::new(&lab);
    let expect = |counts: [i64; 4]| lab.expect_all(&ALL.into_iter().zip(counts).collect::<Vec<_>>());
    tofu.apply(&[]);

    let printed = lab.restamp(&["gitops", "terraform"]).ok();
    let block =
        |title: &str| printed.split("\n\n").find(|it| it.contains(title)).unwrap_or_else(|| panic!("{printed}"));
    let computed_fields = block("kubernetes_manifest of Deployment/manifest.");
    let ignore_changes = block("kubernetes_deployment_v1 of Deployment/typed, Deployment/typed-pinned.");
    let as_of_0_2: Vec<_> = ignore_changes.lines().filter(|line| !line.contains(STATE)).collect();
    tofu.declare(computed_fields, &as_of_0_2.join("\n"));
    let applied = tofu.apply(&[r#"more_manifests={pinned="restamp.dev/pin"}"#]);
    assert!(applied.contains("1 added") && !applied.contains("kubernetes_deployment_v1.web[\"typed\"]: Modifying"));
    expect([0; 4]);
    assert_eq!(ALL.map(|what| lab.pins(what).len()), [0, 0, 1, 1]);
    tofu.has_empty_plan();

    // While a restart is held, only today's rules cover the label. At rest, the earlier ones do too.
    let await_label = |state: Option<&str>| {
        wait_until("the label", || ALL.iter().all(|what| lab.get(what)["metadata"]["labels"][STATE].as_str() == state));
    };
    lab.freeze("true");
    tofu.apply(&["value=2"]);
    await_label(Some("held"));
    tofu.declare(computed_fields, ignore_changes);
    tofu.has_empty_plan();
    tofu.declare(computed_fields, &as_of_0_2.join("\n"));
    lab.freeze(None);
    expect([1; 4]);
    await_label(None);
    // It outlasts the next apply, however busy the machine is.
    let namespace = format!("namespace/{}", lab.namespace);
    lab.annotate(&namespace, "settle", "1h");
    tofu.has_empty_plan();

    tofu.apply(&["value=3", r#"more_data={added="1"}"#, "image=app:2"]);
    lab.await_event(ALL[0], "RestartNotNeeded");
    lab.annotate(&namespace, "settle", None);
    // Pins cannot move within the write of a `kubernetes_manifest`, so they have a rollout of their own.
    expect([2, 2, 2, 3]);
    assert_eq!(ALL.map(|what| lab.values(what, APP)), [["3"]; 4]);
    await_label(None);
    tofu.has_empty_plan();
}
