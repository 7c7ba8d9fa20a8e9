//! From the paths on the command line to the ConfigMaps and Secrets in them.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{bail, ensure};

use super::manifest::Manifest;
use crate::{
    cli::manifests::{
        Booleans, Input, Mistake,
        directory::{is_pipe, is_to_be_entered, looks_like_a_manifest, visible},
    },
    model::{json::Lenient, text::list},
};

#[derive(Default)]
pub struct Files {
    /// In the order in which they would be applied.
    pub manifests: Vec<Manifest>,
    /// How many objects there are of each other kind.
    others: BTreeMap<String, usize>,
}

impl Files {
    pub fn read(paths: &[PathBuf], is_recursive: bool) -> anyhow::Result<Self> {
        let mut files = Self::default();
        for path in paths {
            let mut objects = 0;
            for file in expand(path, is_recursive)? {
                objects += files.add(&file)?;
            }
            // An empty file among others is common. An empty pipe means that the command before it has failed.
            if objects == 0 && is_pipe(path) {
                bail!(
                    "{} holds no Kubernetes object; check whether the command before it failed",
                    Input::name_of(path)
                );
            }
        }
        let has_more = !is_recursive && paths.iter().any(|path| path.is_dir());
        ensure!(
            !(files.manifests.is_empty() && files.others.is_empty()),
            "there is no Kubernetes object in {}; {}",
            list(paths.iter().map(|path| path.display())),
            if has_more { "add -R to read subdirectories" } else { "name rendered manifests" }
        );
        Ok(files)
    }

    /// Returns how many objects it has.
    fn add(&mut self, file: &Path) -> Result<usize, Mistake> {
        // kubectl's parser is Helm's, to which an unquoted `yes` is no string.
        let documents = Input::read(file)?.documents_in_confidence(Booleans::AsHelmReadsThem)?;
        for document in &documents {
            match Manifest::of(document)? {
                Some(manifest) => self.manifests.push(manifest),
                None => {
                    *self.others.entry(document.value.text("kind").unwrap_or_default().to_owned()).or_default() += 1
                }
            }
        }
        Ok(documents.len())
    }

    pub fn remark_on_others(&self) -> Option<String> {
        let kinds = list(self.others.iter().map(|(kind, count)| format!("{count} {}", kind.trim())));
        let advice = if self.others.contains_key("Kustomization") {
            "; for what a kustomization builds, pipe `kubectl kustomize` into `restamp diff -f -`"
        } else {
            ""
        };
        match self.others.values().sum() {
            0_usize => None,
            1 => Some(format!("skipped 1 object that is not a ConfigMap or Secret ({kinds}){advice}")),
            count => Some(format!("skipped {count} objects that are not ConfigMaps or Secrets ({kinds}){advice}")),
        }
    }
}

/// A file that is named counts whatever its extension.
fn expand(path: &Path, is_recursive: bool) -> Result<Vec<PathBuf>, Mistake> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let (mut entries, mut files) = (visible(path).map_err(|why| Mistake::unreadable(path.display(), why))?, Vec::new());
    entries.sort();
    for entry in entries {
        if looks_like_a_manifest(&entry) || (is_recursive && is_to_be_entered(&entry)) {
            files.extend(expand(&entry, is_recursive)?);
        }
    }
    Ok(files)
}
