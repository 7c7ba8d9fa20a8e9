//! The files under a directory that are to be checked.

use std::path::{Path, PathBuf};

use super::kustomization;
use crate::cli::manifests::{
    Mistake,
    directory::{is_to_be_entered, looks_like_a_manifest, visible},
};

/// Those at or under `path`, sorted.
pub fn files(path: &Path) -> Result<Vec<PathBuf>, Mistake> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut found = Vec::new();
    collect(path, false, &mut found)?;
    found.sort();
    Ok(found)
}

/// Any file of a chart may be a template or feed one. So only a kustomization counts there, to say which do not.
fn collect(directory: &Path, is_in_chart: bool, found: &mut Vec<PathBuf>) -> Result<(), Mistake> {
    let templates = templates_of(directory);
    if templates.is_some() && !is_in_chart {
        eprintln!("restamp: skipped the chart {}; pipe `helm template` into `restamp check -`", directory.display());
    }
    let is_in_chart = is_in_chart || templates.is_some();
    for entry in visible(directory).map_err(|why| Mistake::unreadable(directory.display(), why))? {
        if is_to_be_entered(&entry) && Some(&entry) != templates.as_ref() {
            collect(&entry, is_in_chart, found)?;
        } else if kustomization::is_one(&entry) || (!is_in_chart && looks_like_a_manifest(&entry)) {
            found.push(entry);
        }
    }
    Ok(())
}

/// `None` unless it is a chart that has some. A `Chart.yaml` alone may only record the versions of dependencies.
fn templates_of(directory: &Path) -> Option<PathBuf> {
    let templates = directory.join("templates");
    let is_chart = directory.join("Chart.yaml").is_file() && visible(&templates).is_ok_and(|all| !all.is_empty());
    is_chart.then_some(templates)
}
