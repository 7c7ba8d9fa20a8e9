//! Which files some paths lead to, and what each is for.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    path::{Path, PathBuf},
};

use super::{
    directory,
    kustomization::{self, Listed, Purpose},
};
use crate::{
    cli::{check::report::Report, manifests::Mistake},
    model::text::quote,
};

pub struct Selection {
    /// Each once, by the name under which it was first met.
    pub files: Vec<PathBuf>,
    /// By [`identity`].
    purposes: HashMap<PathBuf, Purpose>,
}

impl Selection {
    /// The `given` files, and those that the kustomizations among them lead to.
    pub fn starting_from(given: impl IntoIterator<Item = PathBuf>, report: &mut Report) -> Self {
        let mut selection = Self { files: Vec::new(), purposes: HashMap::new() };
        let (mut pending, mut seen) = (VecDeque::from_iter(given), HashSet::new());
        while let Some(file) = pending.pop_front() {
            if !seen.insert(identity(&file)) {
                continue;
            }
            if kustomization::is_one(&file) {
                for listed in kustomization::listed_by(&file) {
                    selection.note(&listed);
                    pending.extend(files_of(listed, report));
                }
            }
            selection.files.push(file);
        }
        // A commit hook names only the files that have changed, and not the kustomization that says what they are for.
        let above: BTreeSet<_> = seen.iter().flat_map(|file| file.ancestors().skip(1)).collect();
        let others = above.into_iter().filter_map(kustomization::of).filter(|it| !seen.contains(it));
        others.flat_map(|it| kustomization::listed_by(&it)).for_each(|listed| selection.note(&listed));
        selection
    }

    /// A file that nothing lists may still be applied by other means.
    pub fn purpose(&self, file: &Path) -> Purpose {
        self.purposes.get(&identity(file)).copied().unwrap_or(Purpose::Resource)
    }

    fn note(&mut self, Listed { path, purpose, .. }: &Listed) {
        let known = self.purposes.entry(identity(path)).or_insert(*purpose);
        *known = (*known).min(*purpose);
    }
}

/// The same for every path to one file.
pub fn identity(file: &Path) -> PathBuf {
    file.canonicalize().unwrap_or_else(|_| file.to_owned())
}

/// Those to read for one entry. A resource that cannot be read is reported, so that nobody takes it for checked.
fn files_of(Listed { purpose, entry, path, position }: Listed, report: &mut Report) -> Vec<PathBuf> {
    match purpose {
        Purpose::Data => {}
        _ if path.is_file() => return vec![path],
        Purpose::Resource if path.is_dir() => {
            let files = kustomization::of(&path).map_or_else(|| directory::files(&path), |it| Ok(vec![it]));
            return files.map_err(|why| report.unreadable.push(why)).unwrap_or_default();
        }
        Purpose::Resource if is_remote(&entry) => {
            // A URL may hold a token, so it is not repeated.
            let message =
                "this resource is remote, so it was not checked; pipe `kustomize build` into `restamp check -`";
            report.notes.push(Mistake { position, message: message.to_owned() });
        }
        Purpose::Resource => {
            let message = format!("the resource {} is not there, so it was not checked; fix the path", quote(&entry));
            report.warnings.push(Mistake { position, message });
        }
        Purpose::Patch | Purpose::Plugin | Purpose::HelmValues => {}
    }
    Vec::new()
}

/// `https://host/file`, `git@host:repository`, or GitHub with no scheme.
fn is_remote(entry: &str) -> bool {
    entry.contains(':') || entry.to_ascii_lowercase().starts_with("github.com/")
}
