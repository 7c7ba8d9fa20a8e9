//! From the paths on the command line to objects.
//!
//! A [`directory`] gives files by their extension. A [`kustomization`] among them lists more, of any name and anywhere,
//! and says what each is for. The [`Selection`] has them all, and each is read as its [`Purpose`] asks.

mod directory;
mod kustomization;
mod selection;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use self::{
    kustomization::Purpose,
    selection::{Selection, identity},
};
use super::{embedded, object::Object, report::Report};
use crate::{
    cli::manifests::{Booleans, Document, Input, Mistake, Position, directory::is_pipe},
    model::{json::Lenient, policy::Dialect, workload::Kind},
};

pub fn read(paths: &[PathBuf], kinds: &[&'static Kind], dialect: &Dialect, report: &mut Report) -> Vec<Object> {
    let mut given = Vec::new();
    for path in paths {
        directory::files(path).map_or_else(|why| report.unreadable.push(why), |files| given.push((path, files)));
    }
    let selection = Selection::starting_from(given.iter().flat_map(|(_, files)| files.clone()), report);

    let (mut objects, mut blank) = (Vec::new(), HashSet::new());
    for file in &selection.files {
        let purpose = selection.purpose(file);
        match documents(file, purpose) {
            Ok(documents) => {
                if !kustomization::is_one(file) && !documents.iter().any(|it| is_checkable(it, dialect)) {
                    blank.insert(identity(file));
                }
                objects.extend(documents.into_iter().map(|it| Object::new(it, kinds, purpose == Purpose::Patch)));
            }
            Err(why) => report.unreadable.push(why),
        }
    }

    let empty = given.iter().filter(|(_, files)| files.iter().all(|file| blank.contains(&identity(file))));
    let (no_manifests, empty): (Vec<_>, Vec<_>) =
        empty.map(|(path, _)| *path).partition(|path| selection.purpose(path) > Purpose::Patch);
    report.notes.extend(no_manifests.into_iter().map(|path| no_manifest(path)));
    // An empty file among others is common. An empty pipe means that the command before it has failed.
    for path in &empty {
        let is_fatal = is_pipe(path) || empty.len() == paths.len();
        if is_fatal { &mut report.unreadable } else { &mut report.warnings }.push(nothing_in(path));
    }
    objects
}

fn documents(file: &Path, purpose: Purpose) -> Result<Vec<Document>, Mistake> {
    let all = || Input::read(file)?.documents(Booleans::TrueAndFalse);
    // Settings are never applied, whatever they look like. Only the annotations that they add to others count.
    let settings = |all: Vec<_>| all.into_iter().filter(embedded::is_only_settings).collect();
    match purpose {
        Purpose::Resource | Purpose::Patch => all(),
        Purpose::Plugin => all().map(settings),
        // A generator's input is taken for values by its name alone, so it may be anything.
        Purpose::HelmValues => Ok(all().map(settings).unwrap_or_default()),
        Purpose::Data => Ok(Vec::new()),
    }
}

fn is_checkable(document: &Document, dialect: &Dialect) -> bool {
    document.value.text("kind").is_some()
        || embedded::is_for_kustomize(document)
        || embedded::hint(document, dialect).is_some()
}

fn no_manifest(file: &Path) -> Mistake {
    let message = "a kustomization uses it, but not as a resource or a patch, so it was not checked".to_owned();
    Mistake { position: Position::start_of(file.display()), message }
}

fn nothing_in(path: &Path) -> Mistake {
    let advice = if is_pipe(path) { "check whether the command before it failed" } else { "name rendered manifests" };
    Mistake {
        position: Position::start_of(Input::name_of(path)),
        message: format!("it holds no Kubernetes object, so nothing in it was checked; {advice}"),
    }
}
