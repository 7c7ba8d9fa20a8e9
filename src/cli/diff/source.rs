//! How today's content of a source differs from what the pods of its followers run.

use std::collections::{BTreeMap, BTreeSet};

use super::snapshots::{Contents, remark_on_unpinned, running};
use crate::{
    cli::{
        arguments::Named,
        finder::Finder,
        naming::Name,
        output::print,
        selection::Selection,
        survey::{Survey, Surveyor},
    },
    model::{
        annotation::PIN,
        source::{KeySet, Pin, SourceRef},
        text::list,
    },
};

/// A snapshot, by its namespace, its source and its pin.
type Place<'a> = (&'a str, &'a SourceRef, Pin);

/// Each remark with the workloads that it is about.
#[derive(Default)]
struct Remarks(BTreeMap<String, BTreeSet<Name>>);

impl Remarks {
    fn add(&mut self, remark: String, about: impl IntoIterator<Item = Name>) {
        self.0.entry(remark).or_default().extend(about);
    }
}

/// The workloads whose pods run one snapshot, and that follow the same keys of it.
struct Runners<'a> {
    keys: &'a KeySet,
    workloads: BTreeSet<Name>,
}

pub async fn run(finder: &Finder, named: &Named, namespace: Option<&str>, system: &str) -> anyhow::Result<()> {
    let selection = Selection::one(named);
    let mut surveyor = Surveyor::new(finder, namespace, system, &selection);
    let (survey, mut remarks) = (surveyor.take().await?, Remarks::default());
    let mut snapshots = Vec::new();
    for ((namespace, source, pin), runners) in runners(&survey, &mut remarks) {
        snapshots.push((source, Contents::read(&finder.api, namespace, source, pin).await?, runners));
    }

    // Copies have other snapshots in each namespace, so it is the differences that are compared.
    let mut alike = BTreeMap::new();
    for (source, contents, runners) in &snapshots {
        for Runners { keys, workloads } in runners {
            let workloads = workloads.iter().cloned();
            match contents.as_ref().map(|contents| (contents, contents.diff(source, keys, ""))) {
                None => {
                    remarks.add(format!("a snapshot of {source} is gone, so there is nothing to compare"), workloads)
                }
                Some((_, lines)) if lines.is_empty() => remarks.add(same_as_today(source), workloads),
                Some((contents, lines)) => {
                    let (_, all) = alike.entry(lines).or_insert(((source, contents, keys), BTreeSet::new()));
                    all.extend(workloads);
                }
            }
        }
    }
    for ((source, contents, keys), workloads) in alike.into_values() {
        contents.diff(source, keys, &format!("in {}", counted(&workloads))).iter().try_for_each(print)?;
    }
    remarks.0.iter().for_each(|(remark, workloads)| eprintln!("{}: {remark}", counted(workloads)));
    if survey.followers().next().is_none() {
        let Named { kind, name } = named;
        eprintln!("no workload follows {kind}/{name}; `restamp explain` shows who uses it");
    }
    surveyor.forbidden.report();
    Ok(())
}

/// Those that run no snapshot get a remark instead. During a canary, a workload runs two.
fn runners<'a>(survey: &'a Survey, remarks: &mut Remarks) -> BTreeMap<Place<'a>, Vec<Runners<'a>>> {
    let mut all = BTreeMap::<_, Vec<Runners>>::new();
    for (instance, subject, followed) in survey.followers() {
        let (source, name) = (&instance.name, survey.name_of(subject));
        let Some(keys) = followed.reading.0.get(source).map(|observed| &observed.followed.keys) else { continue };
        let pins = running(subject, followed, source);
        let has_old_pods = followed.standing.old_pods.iter().any(|pod| pod.sources.contains(source));
        let remark = if pins.is_empty() {
            let older = || format!("some pods have older data of {source}, which is kept only with {PIN}");
            let changed = remark_on_unpinned(followed, source).or_else(|| has_old_pods.then(older));
            Some(format!("not pinned; {}", changed.unwrap_or_else(|| same_as_today(source))))
        } else if subject.pods.is_none() {
            Some("the pods could not be listed, so this is what new pods get, and older ones are left out".to_owned())
        } else {
            let has_unpinned_pods = !followed.standing.unpinned_pods.is_empty();
            has_unpinned_pods.then(|| "some pods got no snapshot, so those are left out".to_owned())
        };
        remark.into_iter().for_each(|remark| remarks.add(remark, [name.clone()]));
        for pin in pins.into_keys() {
            let runners = all.entry((&*instance.namespace, source, pin)).or_default();
            match runners.iter_mut().find(|it| it.keys == keys) {
                Some(same) => same.workloads.extend([name.clone()]),
                None => runners.push(Runners { keys, workloads: [name.clone()].into() }),
            }
        }
    }
    all
}

fn same_as_today(source: &SourceRef) -> String {
    format!("no followed data of {source} differs from today's")
}

fn counted(workloads: &BTreeSet<Name>) -> String {
    match workloads.len() {
        1 => list(workloads),
        count => format!("{count} workloads ({})", list(workloads)),
    }
}
