//! Which workloads a command is about: by name, by label, or by a source that they use.

use anyhow::bail;

use super::arguments::Named;
use crate::model::{policy::LabelSelector, source::SourceRef};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Selection {
    /// Workloads, such as deploy/web, or sources, such as secret/db
    #[arg(id = "names", value_name = "KIND/NAME")]
    pub names: Vec<Named>,
    /// The workloads with these labels, as in app=shop
    #[arg(short = 'l', long, value_name = "LABELS", conflicts_with = "names")]
    pub selector: Option<LabelSelector>,
}

impl Selection {
    pub fn one(named: &Named) -> Self {
        Self { names: vec![named.clone()], selector: None }
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Named> {
        self.names.iter().filter(|named| named.source().is_none())
    }

    pub fn sources(&self) -> Vec<SourceRef> {
        self.names.iter().filter_map(Named::source).collect()
    }

    /// Names are no use without a namespace.
    pub fn check(&self, namespace: Option<&str>) -> anyhow::Result<()> {
        if namespace.is_none() && !self.names.is_empty() {
            bail!("a name cannot be looked up in all namespaces; give its namespace with -n");
        }
        Ok(())
    }

    /// What to say when it matches nothing.
    pub fn nothing_in(&self, namespace: Option<&str>) -> String {
        let labelled = if self.selector.is_some() { " with those labels" } else { "" };
        format!("restamp follows no workload{labelled} in {}", namespace.unwrap_or("any namespace"))
    }
}
