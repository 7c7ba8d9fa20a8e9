//! Which install is Reloader's, and where in its values those of Reloader's chart begin.

use anyhow::bail;
use serde_json::{Value, json};

use super::{
    deployment, formats,
    release::{Release, overlay},
    unread,
};
use crate::{
    cli::manifests::Document,
    model::{json::Lenient, text::list},
};

/// The keys at the top of its chart's values. Helm adds the last two.
const TOP_LEVEL: [&str; 9] = [
    "reloader",
    "global",
    "image",
    "kubernetes",
    "nameOverride",
    "fullnameOverride",
    "namespace",
    "enabled",
    "USER-SUPPLIED VALUES",
];

/// Keys under `reloader`. Other charts have a sidecar of that name, with none of these.
const TELLING: [&str; 34] = [
    "autoReloadAll",
    "custom_annotations",
    "deployment",
    "enableCSIIntegration",
    "enableHA",
    "enableMetricsByNamespace",
    "enablePProf",
    "ignoreConfigMaps",
    "ignoreCronJobs",
    "ignoreJobs",
    "ignoreNamespaces",
    "ignoreSecrets",
    "isArgoRollouts",
    "isOpenshift",
    "logFormat",
    "logLevel",
    "matchLabels",
    "namespaceSelector",
    "namespaces",
    "netpol",
    "podDisruptionBudget",
    "podMonitor",
    "rbac",
    "readOnlyRootFileSystem",
    "reloadOnCreate",
    "reloadOnDelete",
    "reloadStrategy",
    "resourceLabelSelector",
    "service",
    "serviceAccount",
    "serviceMonitor",
    "syncAfterRestart",
    "watchGlobally",
    "webhookUrl",
];

pub enum Install {
    Chart(Release),
    /// Its values are Reloader's container.
    Deployment(Release),
}

/// Of several, `namespace` picks one.
pub fn reloader(file: &str, documents: &[Document], namespace: Option<&str>) -> anyhow::Result<Install> {
    let mut releases = formats::releases(documents)?;
    if releases.iter().any(is_reloaders) {
        releases.retain(is_reloaders);
    }
    if let Some(release) = pick(file, releases.iter().flat_map(within).collect(), namespace)? {
        if !release.has_values() && !release.notes.is_empty() {
            bail!(
                "{}: nothing of this release of Reloader was converted: {}",
                release.position,
                release.notes.join("; ")
            );
        }
        return Ok(Install::Chart(release));
    }
    match pick(file, documents.iter().filter_map(deployment::release).collect(), namespace)? {
        Some(release) => Ok(Install::Deployment(release)),
        None => bail!(unread::explain(file, documents, &releases)),
    }
}

fn pick(file: &str, mut found: Vec<Release>, namespace: Option<&str>) -> anyhow::Result<Option<Release>> {
    let is_there = |release: &Release| namespace.is_some() && release.namespace.as_deref() == namespace;
    if found.iter().any(is_there) {
        found.retain(is_there);
    }
    if found.len() > 1 {
        let describe = |Release { position, name, namespace, .. }: &Release| {
            let within = namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
            format!("{}{within} at line {}", name.as_deref().unwrap_or("one"), position.line)
        };
        let all = list(found.iter().map(describe));
        bail!("{file} holds several Reloaders: {all}; pick one with -n, or give each a file of its own");
    }
    Ok(found.pop())
}

fn is_reloaders(release: &Release) -> bool {
    release.chart.to_ascii_lowercase().contains("reloader")
}

/// A release for each time that Reloader's chart is in this one: as itself, or as a subchart under any alias.
fn within(release: &Release) -> Vec<Release> {
    let values = &release.values;
    let mut roots = Vec::new();
    telling_roots(values, &mut Vec::new(), &mut roots);
    // Values such as an image tag could be any chart's, so something else must say that they are Reloader's.
    if roots.is_empty() {
        let inner = values.at("reloader");
        let images = ["image.repository", "image.name"].into_iter().filter_map(|path| values.text(path));
        let is_anothers = images.map(str::to_ascii_lowercase).map(|it| !it.contains("reloader")).min() == Some(true);
        if has_only_top_level_keys(inner) && !unread::is_sidecar(inner) {
            roots.push(vec!["reloader"]);
        } else if is_reloaders(release) || (release.chart.is_empty() && has_only_top_level_keys(values) && !is_anothers)
        {
            roots.push(Vec::new());
        }
    }
    roots.iter().map(|path| rooted(release, path)).collect()
}

fn telling_roots<'a>(values: &'a Value, path: &mut Vec<&'a str>, roots: &mut Vec<Vec<&'a str>>) {
    let before = roots.len();
    for (name, inner) in values.as_object().into_iter().flatten() {
        path.push(name);
        telling_roots(inner, path, roots);
        path.pop();
    }
    if roots.len() == before && TELLING.iter().any(|key| values.at("reloader").get(key).is_some()) {
        roots.push(path.clone());
    }
}

fn has_only_top_level_keys(values: &Value) -> bool {
    values
        .as_object()
        .is_some_and(|members| !members.is_empty() && members.keys().all(|key| TOP_LEVEL.contains(&&**key)))
}

fn rooted(release: &Release, path: &[&str]) -> Release {
    let mut values = path.iter().try_fold(&release.values, |outer, name| outer.get(name)).cloned().unwrap_or_default();
    let (mut name, mut notes) = (release.name.clone(), release.notes.clone());
    if let Some(alias) = path.last() {
        // A parent's globals reach its subcharts, and win.
        if let Some(global) = release.values.get("global") {
            overlay(&mut values, &json!({"global": global}));
        }
        name = Some(name.map_or_else(|| (*alias).to_owned(), |name| format!("{name}-{alias}")));
        notes.push(format!("assumed that the values under {} are Reloader's, and left the rest alone", path.join(".")));
    }
    Release { name, values, notes, ..release.clone() }
}
