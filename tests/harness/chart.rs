//! The Helm chart.

use serde_json::Value;

use super::{
    control_plane::SYSTEM,
    documents,
    process::{Output, project, run, scratch, tool},
};

pub fn template(values: &Value) -> Output {
    let file = scratch("values").join("values.json");
    std::fs::write(&file, values.to_string()).unwrap();
    let mut helm = tool("helm4");
    helm.args(["template", "restamp", "--kube-version=1.30.0", "--namespace", SYSTEM]);
    run(helm.arg(project("charts/restamp")).arg("--values").arg(file))
}

pub fn render(values: &Value) -> Vec<Value> {
    documents(&template(values).ok())
}

pub fn find<'a>(rendered: &'a [Value], kind: &str) -> &'a Value {
    rendered.iter().find(|object| object["kind"] == kind).unwrap_or_else(|| panic!("no {kind}"))
}

/// The flags that the chart passes, but for those that a test sets itself.
pub fn flags(rendered: &[Value]) -> Vec<&str> {
    let arguments = super::items(&find(rendered, "Deployment")["spec"]["template"]["spec"]["containers"][0]["args"]);
    let is_ours = |flag: &&str| {
        ["run", "--metrics-listen", "--admission-listen", "--settle", "--shutdown"]
            .iter()
            .any(|own| flag.starts_with(own))
    };
    arguments.iter().map(super::text).filter(|flag| !is_ours(flag)).collect()
}
