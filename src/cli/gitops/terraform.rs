//! What Terraform must be told so that its plan stays empty. It keeps whole objects in its state, restamp's marks too.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::{
    annotation::{MARKS, PINNED, PINS, STAMP, STATE, TERRAFORM},
    json::Lenient,
    text::list,
    workload::{Kind, WorkloadId, kind::DEPLOYMENT},
};

/// The provider's typed resources name no field manager, so theirs comes from its user agent.
const TYPED_MANAGER: &str = "HashiCorp";

/// The two ways in which the Kubernetes provider describes a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource {
    Typed,
    Manifest,
}

impl Resource {
    /// `None` if Terraform has not written the object.
    pub fn of(object: &Value) -> Option<Self> {
        object.items("metadata.managedFields").iter().find_map(|entry| match entry.text("manager")? {
            TERRAFORM => Some(Self::Manifest),
            TYPED_MANAGER => Some(Self::Typed),
            _ => None,
        })
    }

    /// The resource's type, and what goes into it. `None` if there is no such resource for this kind.
    fn recipe(self, kind: &Kind) -> Option<(&'static str, String)> {
        match self {
            Self::Typed => Some((typed_name(kind)?, ignore_changes(kind))),
            Self::Manifest => Some(("kubernetes_manifest", computed_fields(kind))),
        }
    }
}

/// For a workload that Terraform has yet to write, it covers either resource. With no workload, it is for a Deployment.
pub fn declarations<'a>(workloads: impl Iterator<Item = (&'a WorkloadId, Option<Resource>)>) -> String {
    let mut recipes = BTreeMap::<_, Vec<String>>::new();
    let mut add = |kind: &Kind, name: String, used: Option<Resource>| {
        let resources = [Resource::Typed, Resource::Manifest].into_iter();
        for recipe in resources.filter(|it| used.is_none_or(|used| used == *it)).filter_map(|it| it.recipe(kind)) {
            recipes.entry(recipe).or_default().push(name.clone());
        }
    };
    let mut workloads = workloads.peekable();
    if workloads.peek().is_none() {
        add(&DEPLOYMENT, "a Deployment".to_owned(), None);
    }
    workloads.for_each(|(id, resource)| add(id.kind, id.to_string(), resource));
    let block = |((resource, lines), names)| format!("# Add this to the {resource} of {}.\n{lines}", list(names));
    recipes.into_iter().map(block).collect::<Vec<_>>().join("\n\n")
}

fn typed_name(kind: &Kind) -> Option<&'static str> {
    match kind.name {
        _ if kind.custom => None,
        "Deployment" => Some("kubernetes_deployment_v1"),
        "StatefulSet" => Some("kubernetes_stateful_set_v1"),
        "DaemonSet" => Some("kubernetes_daemon_set_v1"),
        "CronJob" => Some("kubernetes_cron_job_v1"),
        "Job" => Some("kubernetes_job_v1"),
        _ => None,
    }
}

fn ignore_changes(kind: &Kind) -> String {
    let on_object = MARKS.into_iter().filter(|mark| ![STAMP, PINS].contains(mark));
    let on_object = on_object.map(|mark| format!("metadata[0].annotations[{mark:?}]"));
    let on_object = on_object.chain([format!("metadata[0].labels[{STATE:?}]")]);
    let on_template = [("annotations", STAMP), ("annotations", PINS), ("labels", PINNED)].into_iter();
    let on_template = on_template.map(|(map, mark)| format!("spec[0].template[0].metadata[0].{map}[{mark:?}]"));
    let lines = on_object.chain(on_template.filter(|_| !kind.is_batch())).map(|path| format!("    {path},\n"));
    format!("lifecycle {{\n  ignore_changes = [\n{}  ]\n}}", lines.collect::<Vec<_>>().concat())
}

/// The first two are the default, which a list replaces. A path to a single key would not allow one to be added.
fn computed_fields(kind: &Kind) -> String {
    let parents = [String::new()].into_iter().chain((!kind.is_batch()).then(|| format!("{}.", kind.template)));
    let lines =
        parents.flat_map(|parent| ["annotations", "labels"].map(|map| format!("  \"{parent}metadata.{map}\",\n")));
    format!("computed_fields = [\n{}]", lines.collect::<Vec<_>>().concat())
}
