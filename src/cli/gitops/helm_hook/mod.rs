//! A chart template with a post-upgrade hook that runs `restamp wait`. Helm's own wait ends before a restart begins.
//!
//! A rollback has no hook, since the way back must not fail or be slowed.

use anyhow::Context as _;
use serde_json::Value;

use crate::{
    cluster::client::{Api, Query, Resource},
    model::{json::Lenient, workload::kind::DEPLOYMENT},
};

const TEMPLATE: &str = include_str!("template.yaml");

/// It outlasts a Deployment's default progress deadline, so that the hook can say what has failed.
const RESTART_MINUTES: u32 = 15;
const DEFAULT_BAKE_MINUTES: u32 = 5;
/// For the hook's pod to start.
const SPARE_MINUTES: u32 = 1;

pub fn template(image: &str, awaits_bake: bool) -> String {
    let (minutes, flag, bake) = if awaits_bake {
        let note = format!("That includes a bake of {DEFAULT_BAKE_MINUTES}m. For a longer one, raise both timeouts.");
        (RESTART_MINUTES + DEFAULT_BAKE_MINUTES, "--baked, ", note)
    } else {
        let note = "It ends when the new pods are ready. `restamp gitops helm --baked` also waits for the bake.";
        (RESTART_MINUTES, "", note.to_owned())
    };
    TEMPLATE
        .trim_end()
        .replace("@WAIT@", &format!("{minutes}m"))
        .replace("@HELM@", &format!("{}m", minutes + SPARE_MINUTES))
        .replace("@DEADLINE@", &((minutes + SPARE_MINUTES) * 60).to_string())
        .replace("@BAKE@", &bake)
        .replace("@FLAGS@", &format!("{flag}--timeout={minutes}m"))
        .replace("@IMAGE@", &Value::from(image).to_string())
}

/// The image that restamp itself runs. A guess would fail every upgrade.
pub async fn installed_image(api: &Api, namespace: &str) -> anyhow::Result<String> {
    let mut image = None;
    let note = |deployment: &Value| {
        let mut containers = deployment.items("spec.template.spec.containers").iter();
        let restamp = containers.find(|container| container.text("name") == Some("restamp"));
        image = image.take().or_else(|| Some(restamp?.text("image")?.to_owned()));
    };
    api.list(Resource::workload(&DEPLOYMENT).within(Some(namespace)), Query::default(), note).await?;
    image.with_context(|| format!("no Deployment in {namespace} runs restamp"))
}
