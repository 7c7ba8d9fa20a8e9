//! The flags that `restamp run` shares with the other commands.

use crate::model::{
    policy::{Dialect, ReloaderKeys, is_label_text, value},
    source::is_object_name,
    workload::{Kind, kind},
};

// Which kinds there are, and how annotations are read. A doc comment here would show in `--help`.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Kinds and annotations")]
pub struct KindFlags {
    /// An extra kind that embeds a pod template: GROUP/VERSION:KIND:PLURAL[:PATH], as in
    /// apps.kruise.io/v1alpha1:CloneSet:clonesets:spec.template
    #[arg(long, global = true, env = "RESTAMP_WORKLOAD_KIND", value_name = "KIND", value_delimiter = ',', value_parser = Kind::declare)]
    workload_kind: Vec<&'static Kind>,
    /// Restart every workload when a ConfigMap or Secret that it references changes, unless it opts out
    #[arg(long, global = true, env = "RESTAMP_AUTO_RELOAD_ALL", value_name = "BOOL", value_parser = value::boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    auto_reload_all: Option<bool>,
    /// Let Wave's lists name ConfigMaps and Secrets in other namespaces
    #[arg(long, global = true, env = "RESTAMP_CROSS_NAMESPACE_SOURCES", value_name = "BOOL", value_parser = value::boolean)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    cross_namespace_sources: Option<bool>,

    // Reloader's flags that rename its annotations. The page on migrating lists them.
    #[arg(long, global = true, hide = true, value_parser = key)]
    auto_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    configmap_auto_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    secret_auto_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    configmap_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    secret_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    auto_search_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    search_match_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    ignore_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    pause_deployment_annotation: Option<&'static str>,
    #[arg(long, global = true, hide = true, value_parser = key)]
    pause_deployment_time_annotation: Option<&'static str>,
}

impl KindFlags {
    pub fn kinds(&self) -> Vec<&'static Kind> {
        kind::ALL
            .into_iter()
            .chain(self.workload_kind.iter().copied().filter(|kind| !kind::ALL.contains(kind)))
            .collect()
    }

    pub fn dialect(&self) -> Dialect {
        let mut keys = ReloaderKeys::default();
        for (key, replacement) in [
            (&mut keys.auto, self.auto_annotation),
            (&mut keys.config_map.auto, self.configmap_auto_annotation),
            (&mut keys.secret.auto, self.secret_auto_annotation),
            (&mut keys.config_map.reload, self.configmap_annotation),
            (&mut keys.secret.reload, self.secret_annotation),
            (&mut keys.search, self.auto_search_annotation),
            (&mut keys.matches, self.search_match_annotation),
            (&mut keys.ignore, self.ignore_annotation),
            (&mut keys.pause_period, self.pause_deployment_annotation),
            (&mut keys.paused_at, self.pause_deployment_time_annotation),
        ] {
            *key = replacement.unwrap_or(key);
        }
        Dialect {
            reloader: keys,
            auto_all: self.auto_reload_all == Some(true),
            cross_namespace: self.cross_namespace_sources == Some(true),
            ..Dialect::default()
        }
    }
}

/// It goes into the registration's CEL, so nothing else may get through.
fn key(text: &str) -> Result<&'static str, &'static str> {
    let is_key = !text.is_empty() && is_label_text(text);
    is_key.then(|| &*text.to_owned().leak()).ok_or("not a valid annotation key")
}

#[derive(Clone, Debug, clap::Args)]
pub struct SystemNamespace {
    /// The namespace of restamp's Lease, CA and key
    #[arg(id = "system_namespace", long = "system-namespace", env = "RESTAMP_SYSTEM_NAMESPACE", value_name = "NAME")]
    #[arg(default_value = default_system_namespace(), value_parser = object_name)]
    pub name: String,
}

/// Reloader's manifests pass the pod's namespace in this variable.
fn default_system_namespace() -> &'static str {
    std::env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty()).map_or("restamp-system", |name| name.leak())
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    is_object_name(text).then(|| text.to_owned()).ok_or("not a valid name")
}

/// One that has no flag. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
