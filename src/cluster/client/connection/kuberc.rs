//! Which exec plugins the user's kuberc lets a kubeconfig run. kubectl does not enforce that for `kubectl restamp`.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use serde::Deserialize;

use super::yaml;

const VERSIONS: [&str; 2] = ["kubectl.config.k8s.io/v1beta1", "kubectl.config.k8s.io/v1alpha1"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    api_version: String,
    kind: String,
    credential_plugin_policy: Option<String>,
    credential_plugin_allowlist: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    command: Option<String>,
    /// What kubectl 1.35 calls the command.
    name: Option<String>,
}

/// `locate` finds the program that a command stands for, as it has found `program`.
pub fn check(program: &Path, locate: fn(&str) -> Option<PathBuf>) -> anyhow::Result<()> {
    let Some(file) = file() else { return Ok(()) };
    let (shown, plugin) = (file.display(), program.display());
    // kubectl only warns of a default kuberc that it cannot read, and then runs any plugin.
    let allowed = read(&file)
        .and_then(Preference::allowed_commands)
        .with_context(|| format!("cannot tell whether {plugin} may run; fix {shown}, or set KUBERC=off"))?;
    ensure!(
        allowed.is_none_or(|commands| commands.iter().any(|command| locate(command).as_deref() == Some(program))),
        "credentialPluginPolicy in {shown} forbids the kubeconfig's plugin {plugin}; allow it there if you trust it"
    );
    Ok(())
}

/// One that `KUBERC` names must exist.
fn file() -> Option<PathBuf> {
    let named = env::var_os("KUBERC").unwrap_or_default();
    if named == "off" || env::var("KUBECTL_KUBERC").is_ok_and(|gate| gate.eq_ignore_ascii_case("false")) {
        None
    } else if named.is_empty() {
        env::home_dir().map(|home| home.join(".kube/kuberc")).filter(|file| !yaml::is_missing(file))
    } else {
        Some(named.into())
    }
}

/// A file may have a document for each version of kubectl. The first of a known version counts.
fn read(file: &Path) -> anyhow::Result<Preference> {
    let documents = yaml::documents::<Preference>(file)?;
    if documents.is_empty() {
        return Ok(Preference::default());
    }
    let is_known = |it: &Preference| it.kind == "Preference" && VERSIONS.contains(&it.api_version.as_str());
    documents.into_iter().find(is_known).with_context(|| format!("it has no Preference of {}", VERSIONS[0]))
}

impl Preference {
    /// `None` allows all.
    fn allowed_commands(self) -> anyhow::Result<Option<Vec<String>>> {
        match (self.credential_plugin_policy.as_deref().unwrap_or_default(), self.credential_plugin_allowlist) {
            ("" | "AllowAll", None) => Ok(None),
            ("DenyAll", None) => Ok(Some(Vec::new())),
            ("Allowlist", Some(entries)) => entries.into_iter().map(Entry::command).collect::<Result<_, _>>().map(Some),
            _ => bail!("credentialPluginPolicy must be AllowAll or DenyAll with no list, or Allowlist with one"),
        }
    }
}

impl Entry {
    fn command(self) -> anyhow::Result<String> {
        let mut given = [self.command, self.name].into_iter().flatten().filter(|text| !text.is_empty());
        let command = given.next().context("an entry of credentialPluginAllowlist has no command")?;
        ensure!(given.all(|name| name == command), "the entry for {command} has another name too");
        ensure!(path_clean::clean(&command).as_os_str() == &*command, "{command} is not a path in its shortest form");
        Ok(command)
    }
}
