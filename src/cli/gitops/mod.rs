//! `restamp gitops`: what Argo CD, Flux, Helm or Terraform must be told for these workloads.

mod argo_health;
mod declaration;
mod flux_health;
mod helm_hook;
mod orphans;
mod terraform;

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Context as _, ensure};

use self::{
    declaration::{Declaration, Managed, Owner, Tool},
    terraform::Resource,
};
use crate::{
    app::flags::SystemNamespace,
    cli::{
        area::Area,
        arguments::{Named, Namespace},
        finder::{self, Finder},
        forbidden::Forbidden,
        output::{Format, print},
    },
    model::{
        group::{Group, Member},
        policy::Policy,
        workload::WorkloadId,
    },
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// argocd, flux, helm or terraform
    tool: Applier,
    /// One workload, such as deploy/web [default: all in the namespace]
    #[arg(value_name = "KIND/NAME")]
    workload: Option<Named>,
    #[command(flatten)]
    namespace: Namespace,
    /// For argocd: print health checks for argocd-cm, which show a failure or an undo as Degraded
    #[arg(long, conflicts_with = "workload")]
    health: bool,
    /// For helm: the hook also waits out the bake time, in which restamp watches the new pods for crashes
    #[arg(long)]
    baked: bool,
    /// For helm: the hook's image [default: the one that restamp runs in the cluster]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    image: Option<String>,
    #[command(flatten)]
    system: SystemNamespace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Applier {
    GitOps(Tool),
    Helm,
    Terraform,
}

impl FromStr for Applier {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "argocd" | "argo-cd" => Ok(Self::GitOps(Tool::ArgoCd)),
            "flux" | "fluxcd" => Ok(Self::GitOps(Tool::Flux)),
            "helm" => Ok(Self::Helm),
            "terraform" | "opentofu" | "tofu" => Ok(Self::Terraform),
            _ => Err("use argocd, flux, helm or terraform"),
        }
    }
}

/// It calls `connect` only if what it prints depends on the cluster.
pub async fn run(connect: impl AsyncFn() -> anyhow::Result<Finder>, arguments: &Arguments) -> anyhow::Result<()> {
    arguments.check()?;
    Ok(print(match arguments.tool {
        Applier::GitOps(Tool::ArgoCd) if arguments.health => argo_health::patch(),
        Applier::GitOps(tool) => Workloads::read(&connect().await?, arguments).await?.patches(tool)?,
        Applier::Terraform => Workloads::read(&connect().await?, arguments).await?.terraform_rules(),
        Applier::Helm => {
            let installed = async { helm_hook::installed_image(&connect().await?.api, &arguments.system.name).await };
            let image = match &arguments.image {
                Some(image) => image.clone(),
                None => installed.await.context("cannot find restamp's image, so give it with --image")?,
            };
            helm_hook::template(&image, arguments.baked)
        }
    })?)
}

impl Arguments {
    fn check(&self) -> anyhow::Result<()> {
        let is_for_helm = self.tool == Applier::Helm;
        ensure!(!self.health || self.tool == Applier::GitOps(Tool::ArgoCd), "--health is only for argocd");
        ensure!(is_for_helm || (!self.baked && self.image.is_none()), "--baked and --image are only for helm");
        ensure!(!is_for_helm || self.workload.is_none(), "the hook waits for a whole release, so name no workload");
        Ok(())
    }
}

/// The workloads that were asked about, and what they show of how they are deployed.
struct Workloads {
    groups: Vec<Group>,
    managed: BTreeMap<WorkloadId, Managed>,
    resources: BTreeMap<WorkloadId, Resource>,
    subject: String,
    is_named: bool,
}

impl Workloads {
    async fn read(finder: &Finder, arguments: &Arguments) -> anyhow::Result<Self> {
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
        Ok(Self { groups, managed, resources, subject, is_named: arguments.workload.is_some() })
    }

    fn followed(&self) -> impl Iterator<Item = (&Group, Policy)> {
        self.groups.iter().filter_map(|group| Some((group, finder::policy(group)?)))
    }

    /// What a trigger needs goes first, since `kubectl patch --patch-file` reads only the first document.
    fn patches(&self, tool: Tool) -> anyhow::Result<String> {
        let mut documents = merge_patches(declaration::declarations(tool, self.followed(), &self.managed))?;
        let none_needed = format!("# {tool} needs no declaration for {}.", self.subject);
        match tool {
            Tool::ArgoCd => documents.extend(orphans::exception(self.followed())?),
            Tool::Flux => {
                // An empty patch keeps a script that applies the first document from replacing its owner's own checks.
                documents.extend(documents.is_empty().then(|| format!("{none_needed}\n{{}}")));
                let holders = self.followed().filter_map(|(group, _)| self.managed.get(group.id()));
                documents.extend(flux_health::patches(holders.map(|holder| holder.owner(tool))));
            }
        }
        Ok(if documents.is_empty() { none_needed } else { documents.join("\n---\n") })
    }

    fn terraform_rules(&self) -> String {
        let holders = self.followed().map(|(group, _)| (group.id(), self.resources.get(group.id()).copied()));
        terraform::declarations(holders.filter(|(_, resource)| resource.is_some() || self.is_named))
    }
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
