//! `restamp gitops`: what Argo CD or Flux must be told for these workloads, as a merge patch.

mod declaration;

use std::collections::BTreeMap;

use anyhow::Context as _;

use self::declaration::{Managed, Tool};
use crate::{
    cli::{
        arguments::{Named, Namespace},
        finder::{self, Finder, Forbidden},
        output::{Format, print},
    },
    model::group::Member,
};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// argocd or flux
    tool: Tool,
    /// One workload, such as deploy/web [default: all in the namespace]
    #[arg(value_name = "KIND/NAME")]
    workload: Option<Named>,
    #[command(flatten)]
    namespace: Namespace,
}

pub async fn run(finder: &Finder, arguments: &Arguments) -> anyhow::Result<()> {
    let (namespace, mut forbidden) = (arguments.namespace.resolve(&finder.api), Forbidden::default());
    let mut managed = BTreeMap::new();
    let note = |workload: &Member, object: &_| drop(managed.insert(workload.id().clone(), Managed::of(object)));
    let mut groups = finder.groups(Some(namespace), &mut forbidden, note).await?;
    let mut subject = format!("the workloads in {namespace}");
    if let Some(workload) = &arguments.workload {
        let (named, group) = finder.find(workload, namespace, &mut forbidden).await?;
        finder::policy(&group).with_context(|| format!("restamp does not follow {}", named.id()))?;
        (groups, subject) = (vec![group], named.id().to_string());
    }
    forbidden.report();

    let followed = groups.iter().filter_map(|group| Some((group, finder::policy(group)?)));
    let declarations = declaration::declarations(arguments.tool, followed, &managed);
    if declarations.is_empty() {
        return Ok(print(format!("# {} needs no declaration for {subject}.", arguments.tool))?);
    }
    let mut documents = Vec::new();
    for (owner, declaration) in declarations {
        let reasons: Vec<_> = declaration.reasons.iter().map(|reason| format!("# - {reason}\n")).collect();
        documents.push(format!(
            "# Merge this into {owner}, keeping what its lists already hold.\n{}{}",
            reasons.concat(),
            Format::Yaml.render(&declaration.patch())?
        ));
    }
    Ok(print(documents.join("\n---\n"))?)
}
