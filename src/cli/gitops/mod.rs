//! `restamp gitops`: what Argo CD, Flux or Terraform must be told for these workloads.

mod declaration;
mod orphans;
mod terraform;

use std::{collections::BTreeMap, str::FromStr};

use anyhow::Context as _;

use self::{
    declaration::{Declaration, Managed, Owner, Tool},
    terraform::Resource,
};
use crate::{
    cli::{
        area::Area,
        arguments::{Named, Namespace},
        finder::{self, Finder},
        forbidden::Forbidden,
        output::{Format, print},
    },
    model::group::Member,
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// argocd, flux or terraform
    tool: Applier,
    /// One workload, such as deploy/web [default: all in the namespace]
    #[arg(value_name = "KIND/NAME")]
    workload: Option<Named>,
    #[command(flatten)]
    namespace: Namespace,
}

#[derive(Clone, Copy, Debug)]
enum Applier {
    GitOps(Tool),
    Terraform,
}

impl FromStr for Applier {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "argocd" | "argo-cd" => Ok(Self::GitOps(Tool::ArgoCd)),
            "flux" | "fluxcd" => Ok(Self::GitOps(Tool::Flux)),
            "terraform" | "opentofu" | "tofu" => Ok(Self::Terraform),
            _ => Err("use argocd, flux or terraform"),
        }
    }
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (namespace, mut forbidden) = (arguments.namespace.resolve(&finder.api), Forbidden::default());
    let (mut managed, mut resources) = (BTreeMap::new(), BTreeMap::new());
    let note = |workload: &Member, object: &_| {
        managed.insert(workload.id().clone(), Managed::of(object));
        resources.extend(Resource::of(object).map(|resource| (workload.id().clone(), resource)));
    };
    let area = Area::read(&finder.api, Some(namespace)).await?;
    let mut groups = finder.groups(&area, &mut forbidden, note).await?;
    let mut subject = format!("the workloads in {namespace}");
    if let Some(workload) = &arguments.workload {
        let (named, group) = finder.find(workload, &area, &mut forbidden).await?;
        finder::policy(&group).with_context(|| format!("restamp does not follow {}", named.id()))?;
        (groups, subject) = (vec![group], named.id().to_string());
    }
    forbidden.report();

    let followed = groups.iter().filter_map(|group| Some((group, finder::policy(group)?)));
    Ok(print(match arguments.tool {
        Applier::GitOps(tool) => {
            let mut documents = merge_patches(declaration::declarations(tool, followed.clone(), &managed))?;
            // It goes last, since `kubectl patch --patch-file` reads only the first document.
            if tool == Tool::ArgoCd {
                documents.extend(orphans::exception(followed)?);
            }
            if documents.is_empty() {
                format!("# {tool} needs no declaration for {subject}.")
            } else {
                documents.join("\n---\n")
            }
        }
        Applier::Terraform => {
            let holders = followed.map(|(group, _)| (group.id(), resources.get(group.id()).copied()));
            terraform::declarations(holders.filter(|(_, resource)| resource.is_some() || arguments.workload.is_some()))
        }
    })?)
}

fn merge_patches(declarations: BTreeMap<Owner, Declaration>) -> anyhow::Result<Vec<String>> {
    let mut documents = Vec::new();
    for (owner, declaration) in declarations {
        let reasons = declaration.reasons.iter().map(|reason| format!("# - {reason}\n"));
        let comments: Vec<_> = reasons.chain(declaration.requirement().map(|it| format!("# {it}.\n"))).collect();
        documents.push(format!(
            "# Merge this into {owner}, keeping what its lists already hold.\n{}{}",
            comments.concat(),
            Format::Yaml.render(&declaration.patch())?
        ));
    }
    Ok(documents)
}
