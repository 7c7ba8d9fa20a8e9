//! `restamp check`: what each workload in some manifests will follow, and what is wrong. It needs no cluster.

mod lint;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
};

use serde::Serialize;
use serde_json::Value;

use crate::{
    app::flags::KindFlags,
    cli::{
        manifests::{self, Document, Mistake, Position},
        output::{self, Format, print},
    },
    model::{
        annotation::{MARKS, PIN, PREFIX, TRIGGER},
        decide::Wanted,
        group::{Group, Member},
        json::Lenient,
        policy::{self, Defaults, Dialect, Problem},
        source::{SourceRef, Visibility},
        text::list,
        workload::{Kind, WorkloadId, kind::group_of},
    },
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits with 0 if all is well, 1 if it found mistakes, and 2 if some input could not be read.")]
pub struct Arguments {
    /// Files, directories, or - for standard input
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print json or yaml
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Default, Serialize)]
struct Report {
    workloads: Vec<Checked>,
    mistakes: Vec<Mistake>,
    /// These do not fail the check.
    warnings: Vec<Mistake>,
    unreadable: Vec<Mistake>,
}

#[derive(Serialize)]
struct Checked {
    #[serde(flatten)]
    position: Position,
    namespace: Option<String>,
    workload: String,
    trigger: &'static str,
    follows: Vec<Follows>,
}

#[derive(Serialize)]
struct Follows {
    source: String,
    keys: String,
    by: &'static str,
    pinned: bool,
}

pub fn run(arguments: &Arguments, kind_flags: &KindFlags) -> anyhow::Result<ExitCode> {
    let (mut report, mut documents) = (Report::default(), Vec::new());
    for path in &arguments.paths {
        for file in manifests::files(path).map_err(|why| anyhow::anyhow!("cannot read {}: {why}", path.display()))? {
            manifests::read(&file)
                .map_or_else(|mistake| report.unreadable.push(mistake), |read| documents.extend(read));
        }
    }
    report.check(&mut documents, &kind_flags.kinds(), &kind_flags.dialect());
    match arguments.output {
        Some(format) => print(format.render(&report)?)?,
        None => report.print()?,
    }
    Ok(ExitCode::from(if report.unreadable.is_empty() { (!report.mistakes.is_empty()).into() } else { 2 }))
}

impl Report {
    fn check(&mut self, documents: &mut [Document], kinds: &[&'static Kind], dialect: &Dialect) {
        let mut catalogs = HashMap::<String, BTreeMap<SourceRef, Visibility>>::new();
        let (mut workloads, mut origins) = (Vec::new(), HashMap::new());
        for document in documents {
            let text = |path| document.value.text(path).unwrap_or_default().to_owned();
            let (namespace, kind_name, name) = (text("metadata.namespace"), text("kind"), text("metadata.name"));
            let kind = Kind::find(kinds, group_of(&text("apiVersion")), &kind_name);
            for (key, position) in annotations(document, kind) {
                self.read_annotation(&key, position, dialect);
            }
            self.warnings.extend(quote_values(document, kind, dialect));

            let document = &*document;
            let locate = |Problem { annotation, message }| {
                Some(Mistake { position: document.position(&format!("metadata.annotations.{annotation}"))?, message })
            };
            self.mistakes
                .extend(lint::values_on_other_objects(&document.value, dialect).into_iter().filter_map(locate));
            if kind.is_none() {
                self.warnings.extend(lint::stray_opt_in(&document.value, dialect).and_then(locate));
            }
            let source = kind_name.parse().ok().and_then(|kind| SourceRef::new(kind, &name));
            let visibility = policy::visibility(dialect, |key| document.value.annotation(key));
            catalogs.entry(namespace.clone()).or_default().extend(source.map(|source| (source, visibility)));
            if let Some(workload) =
                kind.and_then(|kind| Member::of(kind, &namespace, &document.value, dialect)).map(Arc::new)
            {
                // Overlays may hold the same workload twice, so it is told apart by its address.
                origins.insert(Arc::as_ptr(&workload), document);
                workloads.push(workload);
            }
        }

        let ids: Vec<WorkloadId> = workloads.iter().map(|workload| workload.id().clone()).collect();
        for group in Group::all(workloads) {
            let Some(document) = origins.get(&Arc::as_ptr(&group.holder)) else { continue };
            self.check_workload(&group, document, &ids, dialect);
            let catalog = catalogs.entry(group.id().namespace.to_string()).or_default();
            self.describe(&group, document, catalog);
        }
        self.mistakes.sort();
        self.mistakes.dedup_by(|later, earlier| later == earlier);
    }

    fn read_annotation(&mut self, key: &str, position: Position, dialect: &Dialect) {
        let message = if MARKS.contains(&key) {
            Some(format!("{key} is restamp's to write; committed, it shows as a diff for good"))
        } else {
            lint::misspelling(key, dialect)
        };
        self.mistakes.extend(message.map(|message| Mistake { position, message }));
    }

    fn check_workload(&mut self, group: &Group, document: &Document, ids: &[WorkloadId], dialect: &Dialect) {
        let holder = &group.holder;
        let at = |key: &str| {
            let places = ["metadata".to_owned(), format!("{}.metadata", holder.id().kind.template)];
            let annotated = places.iter().find_map(|place| document.position(&format!("{place}.annotations.{key}")));
            annotated.or_else(|| document.position("spec.workloadRef")).unwrap_or_else(|| document.start.clone())
        };
        // Misspelt keys have been reported already, on objects of every kind.
        let mut problems: Vec<_> =
            holder.problems().filter(|p| lint::misspelling(&p.annotation, dialect).is_none()).collect();
        problems.extend(lint::values_that_read_as_off(&document.value, holder.id().kind, dialect));
        let policy = group.policy(&Defaults::default());
        // The workload runs all the same, and so does an unpinned source.
        let idle_pins =
            problems.extract_if(.., |p| p.annotation == PIN && !holder.id().kind.can_pin()).map(|p| p.message);
        let unpinned = policy.iter().flat_map(|policy| policy.unpinned(group.usages())).map(|it| it.to_string());
        self.warnings.extend(idle_pins.chain(unpinned).map(|message| Mistake { position: at(PIN), message }));
        let conflict = policy.and_then(|policy| policy.fault);
        let conflict =
            conflict.filter(|fault| !group.members().flat_map(|member| member.problems()).any(|p| p.message == *fault));
        self.mistakes.extend(conflict.map(|message| Mistake { position: at(TRIGGER), message }));
        self.mistakes.extend(problems.into_iter().map(|p| Mistake { position: at(&p.annotation), message: p.message }));
        // An object with no namespace goes wherever it is applied.
        let could_be = |id: &WorkloadId, target: &WorkloadId| {
            (id.kind, &id.name) == (target.kind, &target.name)
                && (id == target || id.namespace.is_empty() || target.namespace.is_empty())
        };
        if let Some(target) = holder.workload.target().filter(|target| !ids.iter().any(|id| could_be(id, target))) {
            self.mistakes.push(Mistake {
                position: at(""),
                message: format!("the workloadRef of {} names {target}, which is not in these manifests", holder.id()),
            });
        }
    }

    fn describe(&mut self, group: &Group, document: &Document, catalog: &BTreeMap<SourceRef, Visibility>) {
        let Some(policy) = group.policy(&Defaults::default()) else { return };
        let (id, wanted) = (group.id(), Wanted::of(group, &policy, catalog));
        let row = |source: &SourceRef| {
            let followed = policy.follows(source, group.usages(), catalog.get(source).copied())?;
            let pinned = policy.should_pin(source, group.usages()) == Some(Ok(()));
            Some(Follows { source: source.to_string(), keys: followed.keys.to_string(), by: followed.by, pinned })
        };
        let patterns =
            policy.patterns().map(|(by, source, keys)| Follows { source, keys: keys.to_string(), by, pinned: false });
        let referrers = list(group.referrers.iter().map(|referrer| referrer.id()));
        self.workloads.push(Checked {
            position: document.position("kind").unwrap_or_else(|| document.start.clone()),
            namespace: Some(id.namespace.to_string()).filter(|namespace| !namespace.is_empty()),
            workload: if referrers.is_empty() { id.to_string() } else { format!("{referrers} through {id}") },
            trigger: policy.trigger().as_str(),
            follows: wanted.sources.iter().filter_map(row).chain(patterns).collect(),
        });
    }

    fn print(&self) -> std::io::Result<()> {
        for Checked { position, namespace, workload, trigger, follows } in &self.workloads {
            let within = namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
            print(format!(
                "{position}: {workload}{within}, trigger {trigger}, follows{}",
                if follows.is_empty() { " nothing" } else { "" }
            ))?;
            let rows: Vec<_> = follows
                .iter()
                .map(|f| {
                    vec![
                        f.source.clone(),
                        f.keys.clone(),
                        format!("by {}{}", f.by, if f.pinned { ", pinned" } else { "" }),
                    ]
                })
                .collect();
            output::table(&rows).iter().try_for_each(|line| print(format!("  {line}")))?;
        }
        for (label, found) in [("warning", &self.warnings), ("error", &self.mistakes), ("error", &self.unreadable)] {
            found
                .iter()
                .try_for_each(|Mistake { position, message }| print(format!("{position}: {label}: {message}")))?;
        }
        print(format!(
            "workloads followed: {}, errors: {}",
            self.workloads.len(),
            self.mistakes.len() + self.unreadable.len()
        ))
    }
}

/// The paths of the annotation maps that restamp reads in such an object.
fn places(kind: Option<&Kind>) -> impl Iterator<Item = String> {
    std::iter::once("metadata.annotations".to_owned())
        .chain(kind.map(|kind| format!("{}.metadata.annotations", kind.template)))
}

fn annotations(document: &Document, kind: Option<&Kind>) -> Vec<(String, Position)> {
    let keys = |place: String| {
        let members = document.value.at(&place).as_object().into_iter().flatten();
        members.filter_map(move |(key, _)| Some((key.clone(), document.position(&format!("{place}.{key}"))?)))
    };
    places(kind).flat_map(keys).collect()
}

/// Reads `true` as `"true"`, and says that the API server will not.
fn quote_values(document: &mut Document, kind: Option<&Kind>, dialect: &Dialect) -> Vec<Mistake> {
    let mut quoted = Vec::new();
    for place in places(kind) {
        let members =
            document.value.pointer_mut(&format!("/{}", place.replace('.', "/"))).and_then(Value::as_object_mut);
        for (key, value) in members
            .into_iter()
            .flatten()
            .filter(|(key, _)| key.starts_with(PREFIX) || dialect.annotations().contains(&key.as_str()))
        {
            if !value.is_string() && !value.is_null() {
                *value = value.to_string().into();
                quoted.push((
                    format!("{place}.{key}"),
                    format!("{key} must be a string for Kubernetes to take it; write {value}"),
                ));
            }
        }
    }
    quoted
        .into_iter()
        .filter_map(|(path, message)| Some(Mistake { position: document.position(&path)?, message }))
        .collect()
}
