//! The flags of `restamp run`. Each is also a variable: `--settle` is `RESTAMP_SETTLE`.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, sync::Arc};

use clap::ArgAction;
use http::Uri;
use jiff::SignedDuration;
use tracing::level_filters::LevelFilter;

use super::{
    common::{KindFlags, SystemNamespace, object_name, variable},
    notifications::NotificationFlags,
    reloader::ReloaderFlags,
};
use crate::{
    model::{
        annotation::PREFIX,
        policy::{Defaults, DuringRollout, LabelSelector, OnFailure, Pinnable, Scope, Staging, Trigger, Window, value},
        source::{SourceKind, is_object_name},
        workload::{Kind, kind},
    },
    observe::{logs, notifications::Destination},
    webhook::Identity,
};

#[derive(Debug, clap::Args)]
pub struct RunFlags {
    #[command(flatten)]
    pub system: SystemNamespace,
    /// Where to serve /metrics, /livez and /readyz
    #[arg(long, env = "RESTAMP_METRICS_LISTEN", default_value = ":9090", value_name = "ADDRESS", value_parser = address)]
    pub metrics_listen: SocketAddr,
    /// Export a metric for each workload that is not current. Anyone who can reach the port can read their names
    #[arg(long, env = "RESTAMP_PER_WORKLOAD_METRICS", default_value = "false", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub per_workload_metrics: bool,
    /// Run the controller only while holding the Lease
    #[arg(long, env = "RESTAMP_LEADER_ELECT", default_value = "true", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub leader_elect: bool,
    /// Write nothing to any workload, and report each restart that would be made
    #[arg(long, env = "RESTAMP_DRY_RUN", default_value = "false", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub dry_run: bool,
    /// The form of log lines
    #[arg(long, env = "RESTAMP_LOG_FORMAT", default_value = "text", value_name = "FORMAT", ignore_case = true)]
    pub log_format: logs::Format,
    /// trace, debug, info, warn or error
    #[arg(long, env = "RESTAMP_LOG_LEVEL", default_value = "info", value_name = "LEVEL", value_parser = logs::level)]
    pub log_level: LevelFilter,

    #[command(flatten)]
    pub admission: WebhookFlags,
    #[command(flatten)]
    pub restarts: RestartFlags,
    #[command(flatten)]
    pub pins: PinFlags,
    #[command(flatten)]
    pub scope: ScopeFlags,
    #[command(flatten)]
    pub notifications: NotificationFlags,
    #[command(flatten)]
    pub reloader: ReloaderFlags,
}

impl RunFlags {
    pub fn destinations(&self) -> anyhow::Result<Vec<Destination>> {
        self.notifications.destinations(self.reloader.destination(), variable)
    }
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Webhook")]
pub struct WebhookFlags {
    /// Serve the webhook. Without it, replacing a workload causes an extra rollout
    #[arg(long, env = "RESTAMP_WEBHOOK", default_value = "true", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub webhook: bool,
    /// Where to serve the webhook
    #[arg(long, env = "RESTAMP_ADMISSION_LISTEN", default_value = ":10250", value_name = "ADDRESS", value_parser = address)]
    pub admission_listen: SocketAddr,
    /// Out of cluster: the base URL under which restamp registers itself
    #[arg(long, env = "RESTAMP_ADMISSION_URL", value_name = "URL", value_parser = url)]
    pub admission_url: Option<Uri>,
    /// Extra names for restamp's own certificate, where the registration has a URL
    #[arg(long, env = "RESTAMP_TLS_NAME", value_name = "HOSTS", value_delimiter = ',')]
    pub tls_name: Vec<String>,
    /// Serve tls.crt and tls.key from this directory, instead of using restamp's own CA
    #[arg(long, env = "RESTAMP_TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,
    /// Accept only callers with a client certificate from this CA
    #[arg(long, env = "RESTAMP_CLIENT_CA_FILE", value_name = "FILE")]
    pub client_ca_file: Option<PathBuf>,
    /// How long each of restamp's own CAs lasts
    #[arg(long, env = "RESTAMP_CA_LIFETIME", default_value = "365d", value_name = "DURATION", value_parser = lifetime)]
    pub ca_lifetime: SignedDuration,
    /// How long to go on serving after SIGTERM, while the Service stops sending here
    #[arg(long, env = "RESTAMP_SHUTDOWN_DELAY", default_value = "0s", value_name = "DURATION", value_parser = value::duration)]
    pub shutdown_delay: SignedDuration,
    /// The field managers whose writes count as a sync under the sync trigger
    #[arg(long, env = "RESTAMP_GITOPS_MANAGERS", value_name = "NAMES", value_delimiter = ',')]
    #[arg(default_value = "argocd-controller,kustomize-controller,helm-controller")]
    pub gitops_managers: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Restarts")]
pub struct RestartFlags {
    /// How long to wait for further changes before a restart, so that they share one
    #[arg(long, env = "RESTAMP_SETTLE", default_value = "5s", value_name = "DURATION", value_parser = value::duration)]
    pub settle: SignedDuration,
    /// When and how workloads restart: rollout, restart-at, sync or manual
    #[arg(long, env = "RESTAMP_DEFAULT_TRIGGER", default_value = "rollout", value_name = "TRIGGER")]
    pub default_trigger: Trigger,
    /// The least time between two restarts of a workload
    #[arg(long, env = "RESTAMP_MIN_INTERVAL", default_value = "0s", value_name = "DURATION", value_parser = value::duration)]
    pub min_interval: SignedDuration,
    /// Restart only inside this time window, as in "Mon-Fri 02:00-04:00 Europe/Berlin"
    #[arg(long, env = "RESTAMP_WINDOW", value_name = "WINDOW")]
    pub window: Option<Window>,
    /// While an earlier rollout is unfinished: supersede or wait
    #[arg(long, env = "RESTAMP_DURING_ROLLOUT", default_value = "supersede", value_name = "MODE")]
    pub during_rollout: DuringRollout,
    /// Space out a workload's restarts after three in ten minutes
    #[arg(long, env = "RESTAMP_STORM_BRAKE", default_value = "true", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub storm_brake: bool,
    /// How long after the last pod is replaced a crash still counts against the change
    #[arg(long, env = "RESTAMP_BAKE", default_value = "5m", value_name = "DURATION", value_parser = value::duration)]
    pub bake: SignedDuration,
    /// When a restart fails on its config: undo, halt or continue
    #[arg(long, env = "RESTAMP_ON_FAILURE", default_value = "undo", value_name = "MODE")]
    pub on_failure: OnFailure,
    /// How long the first workloads must run well on a shared ConfigMap before more get it; 0 for no default stages
    #[arg(long, env = "RESTAMP_STAGE_PAUSE", default_value = "1m", value_name = "DURATION", value_parser = value::duration)]
    pub stage_pause: SignedDuration,
    /// Let ConfigMaps with the same name and content in several namespaces share their stages
    #[arg(long, env = "RESTAMP_STAGE_COPIES", default_value = "true", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub stage_copies: bool,
    /// How many of restamp's rollouts may be under way at once; 0 for any number
    #[arg(long, env = "RESTAMP_MAX_CONCURRENT_ROLLOUTS", default_value = "0", value_name = "COUNT")]
    pub max_concurrent_rollouts: usize,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Pinned config")]
pub struct PinFlags {
    /// Obey restamp.dev/pin. That needs the webhook
    #[arg(long, env = "RESTAMP_PIN", default_value = "true", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub pin: bool,
    /// Also pin the Secrets that such an annotation names
    #[arg(long, env = "RESTAMP_PIN_SECRETS", default_value = "false", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub pin_secrets: bool,
    /// How long to keep a snapshot that no template, revision or pod names
    #[arg(long, env = "RESTAMP_SNAPSHOT_GRACE", default_value = "10m", value_name = "DURATION", value_parser = grace)]
    pub snapshot_grace: SignedDuration,
    /// The keys of the labels to copy from a ConfigMap or Secret to its snapshots [default: none]
    #[arg(long, env = "RESTAMP_SNAPSHOT_LABELS", value_name = "KEYS", value_delimiter = ',', value_parser = label_to_copy)]
    pub snapshot_labels: Vec<String>,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Scope")]
pub struct ScopeFlags {
    /// Manage only these namespaces, with no cluster-wide request [default: all]
    #[arg(long, env = "RESTAMP_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    pub namespaces: Vec<String>,
    /// Leave these namespaces alone
    #[arg(long, env = "RESTAMP_NAMESPACES_TO_IGNORE", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    pub namespaces_to_ignore: Vec<String>,
    /// Manage only the namespaces with these labels
    #[arg(long, env = "RESTAMP_NAMESPACE_SELECTOR", value_name = "SELECTOR")]
    pub namespace_selector: Vec<LabelSelector>,
    /// Restart only for the ConfigMaps and Secrets with these labels
    #[arg(long, env = "RESTAMP_RESOURCE_LABEL_SELECTOR", value_name = "SELECTOR")]
    pub resource_label_selector: Vec<LabelSelector>,
    /// Never read configmaps, or never read secrets
    #[arg(long, env = "RESTAMP_RESOURCES_TO_IGNORE", value_name = "KIND")]
    pub resources_to_ignore: Option<SourceKind>,
    /// Restart for the rotations that the Secrets Store CSI driver reports
    #[arg(long, env = "RESTAMP_ENABLE_CSI_INTEGRATION", default_value = "false", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_missing_value = "true", value_parser = value::boolean)]
    pub enable_csi_integration: bool,
    /// Kinds to ignore and never list, such as daemonsets
    #[arg(long, env = "RESTAMP_IGNORED_WORKLOAD_TYPES", value_name = "KINDS", value_delimiter = ',', value_parser = |text: &str| Kind::typed(&kind::ALL, text))]
    pub ignored_workload_types: Vec<&'static Kind>,
}

impl WebhookFlags {
    pub fn identity(&self, namespace: &str) -> Identity {
        Identity {
            namespace: namespace.to_owned(),
            url: self.admission_url.clone(),
            further_names: self.tls_name.clone(),
            mounted: self.tls_dir.clone(),
            ca_lifetime: self.ca_lifetime,
            client_ca: self.client_ca_file.clone(),
        }
    }
}

impl RestartFlags {
    pub fn defaults(&self, pinnable: Pinnable) -> Defaults {
        Defaults {
            pinnable,
            trigger: self.default_trigger,
            settle: self.settle,
            min_interval: self.min_interval,
            window: self.window.clone().map(Arc::new),
            during_rollout: self.during_rollout,
            storm_brake: self.storm_brake,
            bake: self.bake,
            on_failure: self.on_failure,
            staging: Staging { pause: self.stage_pause, copies: self.stage_copies },
        }
    }

    pub fn cap(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.max_concurrent_rollouts)
    }
}

impl PinFlags {
    /// restamp copies no kind of source that it may not read.
    pub fn pinnable(&self, has_webhook: bool, scope: &Scope) -> Pinnable {
        let takes = |kind, is_asked| has_webhook && self.pin && is_asked && scope.source_kinds.contains(&kind);
        Pinnable::Known {
            config_maps: takes(SourceKind::ConfigMap, true),
            secrets: takes(SourceKind::Secret, self.pin_secrets),
        }
    }
}

impl ScopeFlags {
    pub fn scope(&self, kind_flags: &KindFlags, pins: &PinFlags) -> Scope {
        let all_of = |selectors: &[LabelSelector]| LabelSelector(selectors.iter().flat_map(|s| s.0.clone()).collect());
        let core = SourceKind::CORE.into_iter().filter(|kind| Some(*kind) != self.resources_to_ignore);
        Scope {
            dialect: kind_flags.dialect(),
            namespaces: self.namespaces.iter().cloned().collect(),
            ignored_namespaces: self.namespaces_to_ignore.iter().cloned().collect(),
            namespace_selector: all_of(&self.namespace_selector),
            source_selector: all_of(&self.resource_label_selector),
            source_kinds: core.chain(self.enable_csi_integration.then_some(SourceKind::ProviderClass)).collect(),
            kinds: kind_flags.kinds().into_iter().filter(|kind| !self.ignored_workload_types.contains(kind)).collect(),
            snapshot_labels: pins.snapshot_labels.clone(),
        }
    }
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let text = if text.starts_with(':') { format!("[::]{text}") } else { text.replace("localhost:", "127.0.0.1:") };
    text.parse().map_err(|_| "use IP:PORT or :PORT, such as 127.0.0.1:9090")
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let url = text.parse::<Uri>().ok().filter(|url| url.scheme_str() == Some("https") && url.query().is_none());
    url.ok_or("use an https URL with no query, such as https://127.0.0.1:10250")
}

fn lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    Some(value::duration(text)?).filter(|lifetime| lifetime.as_secs() >= 15).ok_or("use 15s at least")
}

fn label_to_copy(text: &str) -> Result<String, &'static str> {
    let key = text.trim();
    if key.starts_with(PREFIX) {
        return Err("the labels under restamp.dev/ are restamp's own, and cannot be copied");
    }
    let name = key.split_once('/').filter(|(prefix, _)| is_object_name(prefix)).map_or(key, |(_, name)| name);
    let plain = |c: char| c.is_ascii_alphanumeric();
    let is_name = name.len() <= 63
        && name.starts_with(plain)
        && name.ends_with(plain)
        && name.chars().all(|c| plain(c) || "-_.".contains(c));
    is_name.then(|| key.to_owned()).ok_or("use a label's key, such as example.com/team, with no value and no wildcard")
}

/// A snapshot is taken before the write that names it is stored.
fn grace(text: &str) -> Result<SignedDuration, &'static str> {
    Some(value::duration(text)?).filter(|grace| grace.as_secs() >= 1).ok_or("use 1s at least")
}
