//! Which workloads a command is about: by name, by label, by Helm release, or by a source that they use.

use anyhow::bail;
use serde_json::Value;

use super::arguments::Named;
use crate::model::{json::Lenient, policy::LabelSelector, source::SourceRef};

pub const HELM_RELEASE: &str = "meta.helm.sh/release-name";
/// Argo CD only renders a chart, so there this label is all that names the release.
const INSTANCE: &str = "app.kubernetes.io/instance";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Workloads, such as deploy/web, or ConfigMaps and Secrets, such as secret/db
    #[arg(id = "names", value_name = "KIND/NAME")]
    pub names: Vec<Named>,
    /// The workloads with these labels, as in app=shop
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with = "names")]
    pub selector: Option<LabelSelector>,
    /// The workloads of this Helm release
    #[arg(long, value_name = "NAME", conflicts_with = "names")]
    pub helm_release: Option<String>,
}

impl Selection {
    pub fn one(named: &Named) -> Self {
        Self { names: vec![named.clone()], ..Self::default() }
    }

    /// Whether a workload is selected without being named.
    pub fn matches(&self, object: &Value) -> bool {
        let release = object.annotation(HELM_RELEASE).or_else(|| object.label(INSTANCE));
        self.names.is_empty()
            && self.selector.as_ref().is_none_or(|selector| selector.matches(object))
            && self.helm_release.as_deref().is_none_or(|wanted| release == Some(wanted))
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Named> {
        self.names.iter().filter(|named| named.source().is_none())
    }

    pub fn sources(&self) -> Vec<SourceRef> {
        self.names.iter().filter_map(Named::source).collect()
    }

    /// Sources of one name may be copies of each other. Workloads of one name have nothing to do with each other.
    pub fn check(&self, namespace: Option<&str>) -> anyhow::Result<()> {
        if let Some(Named { kind, name }) = self.workloads().next().filter(|_| namespace.is_none()) {
            bail!(
                "{kind}/{name} cannot be looked up in all namespaces (only a ConfigMap or Secret can); give its \
                 namespace with -n"
            );
        }
        Ok(())
    }

    /// What to say when it matches nothing.
    pub fn nothing_in(&self, namespace: Option<&str>) -> String {
        let labelled = if self.selector.is_some() { " with those labels" } else { "" };
        let released = self.helm_release.as_ref().map(|name| format!(" of the release {name}")).unwrap_or_default();
        format!("restamp follows no workload{released}{labelled} in {}", namespace.unwrap_or("any namespace"))
    }
}
