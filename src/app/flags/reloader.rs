//! Reloader's flags and variables that restamp has no name of its own for. The page on migrating
//! lists them, and `--help` does not.

use tracing::info;

use super::common::variable;
use crate::{
    model::{
        policy::{Scope, value},
        workload::kind::ROLLOUT,
    },
    observe::notifications::{Address, DEFAULT, Destination, Format},
};

#[derive(Debug, clap::Args)]
pub struct ReloaderFlags {
    #[arg(long, hide = true, value_parser = ["env-vars", "annotations"])]
    reload_strategy: Option<String>,
    #[arg(long, hide = true)]
    reload_on_create: Option<String>,
    #[arg(long, hide = true)]
    reload_on_delete: Option<String>,
    #[arg(long = "is-Argo-Rollouts", hide = true)]
    is_argo_rollouts: Option<String>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = value::boolean)]
    sync_after_restart: Option<bool>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = value::boolean)]
    enable_ha: Option<bool>,
    #[arg(long, hide = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = value::boolean)]
    enable_pprof: Option<bool>,
    #[arg(long, hide = true)]
    pprof_addr: Option<String>,
    /// Notify in place of restarting.
    #[arg(long, hide = true)]
    webhook_url: Option<String>,
}

/// Reloader reads these flags as strings, and only `true` switches one on.
fn is_true(flag: Option<&String>) -> bool {
    flag.is_some_and(|value| value == "true")
}

impl ReloaderFlags {
    pub fn narrow(&self, scope: &mut Scope) {
        if scope.is_cluster_wide() {
            scope.namespaces.extend(variable("KUBERNETES_NAMESPACE"));
        }
        if !scope.is_cluster_wide() && !scope.namespace_selector.is_empty() {
            info!("--namespace-selector has no effect with a list of namespaces");
            scope.namespace_selector.0.clear();
        }
        if self.is_argo_rollouts.is_some() && !is_true(self.is_argo_rollouts.as_ref()) {
            scope.kinds.retain(|kind| **kind != ROLLOUT);
        }
        scope.dialect.names_come_and_go =
            is_true(self.reload_on_create.as_ref()) || is_true(self.reload_on_delete.as_ref());
    }

    pub fn only_notifies(&self) -> bool {
        self.webhook_url.as_ref().is_some_and(|url| !url.is_empty())
    }

    pub fn counts_by_namespace() -> bool {
        variable("METRICS_COUNT_BY_NAMESPACE").as_deref() == Some("enabled")
    }

    pub fn destination(&self) -> Option<Destination> {
        let default = |url, format| Destination {
            name: DEFAULT.to_owned(),
            address: Address::Given(url),
            format,
            proxy: None,
            prefix: None,
        };
        if let Some(url) = self.webhook_url.clone().filter(|_| self.only_notifies()) {
            return Some(default(url, Format::Reloader));
        }
        let url = variable("ALERT_WEBHOOK_URL").filter(|_| is_true(variable("ALERT_ON_RELOAD").as_ref()))?;
        let format = match variable("ALERT_SINK").unwrap_or_default().to_ascii_lowercase().as_str() {
            "slack" => Format::Slack,
            "teams" => Format::Teams,
            "gchat" => Format::Gchat,
            _ => Format::Text,
        };
        Some(Destination {
            proxy: variable("ALERT_WEBHOOK_PROXY"),
            prefix: variable("ALERT_ADDITIONAL_INFO"),
            ..default(url, format)
        })
    }

    pub fn log_ignored(&self) {
        let needless = [
            (
                self.reload_strategy.is_some(),
                "--reload-strategy",
                "restamp restarts pods by an annotation that GitOps tools do not see",
            ),
            (
                self.sync_after_restart.is_some(),
                "--sync-after-restart",
                "changes made while restamp was down are always caught up",
            ),
            (
                is_true(self.is_argo_rollouts.as_ref()),
                "--is-Argo-Rollouts",
                "Rollouts are picked up when the cluster has them",
            ),
            (self.enable_ha.is_some(), "--enable-ha", "leader election is on unless --leader-elect=false"),
            (self.enable_pprof.is_some(), "--enable-pprof", "there is no Go profiler to serve"),
            (self.pprof_addr.is_some(), "--pprof-addr", "there is no Go profiler to serve"),
            (variable("RELOADER_NAMESPACE").is_some(), "RELOADER_NAMESPACE", "no reloader-meta-info is written"),
        ];
        for (_, name, why) in needless.into_iter().filter(|(is_given, ..)| *is_given) {
            info!("{name} is not needed: {why}");
        }
    }
}
