//! What each workload follows, and what is wrong with its settings.

use std::collections::HashSet;

use super::{
    embedded, lint,
    namespaces::Namespaces,
    near_miss,
    object::Object,
    outcome, patches,
    report::{Checked, Follows, Report},
    sources::Sources,
    templates::{Template, Workload},
    unguarded,
};
use crate::{
    cli::manifests::Mistake,
    model::{
        annotation::{AUTO, ENABLED, FREEZE, NOTIFY, PIN, PREFIX, RERUN, TRIGGER},
        decide::{Catalog, Wanted},
        group::Group,
        policy::{Defaults, Dialect, Policy, value},
        source::SourceRef,
        text::list,
        workload::Role,
    },
};

pub fn check(objects: &[Object], dialect: &Dialect, report: &mut Report) {
    let namespaces = Namespaces::among(objects);
    report.mistakes.extend(namespaces.mistakes());
    let workloads: Vec<_> = objects.iter().filter_map(|object| Workload::of(object, &namespaces, dialect)).collect();
    workloads.iter().for_each(|workload| check_annotations(workload, dialect, report));

    let (templates, dangling) = Template::all(&workloads);
    report.mistakes.extend(dangling.into_iter().filter_map(target_is_missing));
    let sources = Sources::among(objects, dialect);
    let patched: HashSet<_> = objects.iter().filter(|it| it.is_patch).map(|it| (it.kind, it.name())).collect();
    let may_be_opted_in = objects.iter().any(|object| embedded::adds_opt_in(&object.document, dialect));
    let guarded_by_patches = patches::Touched::in_any_of(&unguarded::GUARDS, objects);
    for template in &templates {
        let (group, catalog) = (template.group(), sources.around(template.shown.object));
        if let Some(policy) = group.policy(&Defaults::default()) {
            check_policy(template, &group, &policy, report);
            for (Workload { object, .. }, usages) in template.members().zip(group.usages().into_iter().cycle()) {
                report.warnings.extend(near_miss::warnings(object, usages, &policy, &catalog, dialect));
            }
            let checked = describe(template, &group, &policy, &catalog);
            if !template.members().any(|it| guarded_by_patches.may_include(it.object)) {
                report.notes.extend(unguarded::notes(template, &policy, &checked.follows));
            }
            report.workloads.push(checked);
        } else if !may_be_opted_in
            && !template.members().any(|it| patched.contains(&(it.object.kind, it.object.name())))
        {
            report.warnings.extend(idle_setting(template, dialect));
        }
    }
}

/// What the webhook would warn of, and the values that it takes for off in silence.
fn check_annotations(Workload { object, member }: &Workload, dialect: &Dialect, report: &mut Report) {
    let kind = member.id().kind;
    // Misplaced and misspelt keys have been reported already, with those on objects of other kinds.
    let misplaced = dialect.misplaced(kind, object.value());
    let problems = member.own_problems().filter(|it| !misplaced.contains(it));
    let problems = problems.filter(|it| lint::misspelling(&it.annotation, dialect).is_none());
    for problem in problems.chain(lint::values_that_read_as_off(object, dialect)) {
        match problem.annotation.as_str() {
            "" if object.is_patch => {}
            "" if patches::is_fragment(object) && !kind.custom => {
                let advice = "if this is a patch, pipe `kustomize build` into `restamp check -`";
                report.warnings.push(object.at("", format!("{}; {advice}", problem.message)));
            }
            // The workload runs all the same.
            PIN if !kind.can_pin() => report.warnings.push(object.locate(problem)),
            _ => report.mistakes.push(object.locate(problem)),
        }
    }
}

fn target_is_missing(Workload { object, member }: &Workload) -> Option<Mistake> {
    let (id, target) = (member.id(), member.workload.target()?);
    Some(object.at("", format!("the workloadRef of {id} names {target}, which is not in these manifests")))
}

fn check_policy(template: &Template, group: &Group, policy: &Policy, report: &mut Report) {
    let at = |key, message| {
        let asking = template.members().filter(|it| it.object.annotation(key).is_some()).last();
        asking.unwrap_or(template.shown).object.at(key, message)
    };
    report.warnings.extend(policy.unpinned(group.usages()).iter().map(|unpinned| at(PIN, unpinned.to_string())));
    let is_reported = |fault: &String| group.members().flat_map(|it| it.problems()).any(|it| it.message == *fault);
    report.mistakes.extend(policy.fault.clone().filter(|fault| !is_reported(fault)).map(|fault| at(TRIGGER, fault)));
}

/// For a template that is not followed, though its owner seems to think so.
fn idle_setting(template: &Template, dialect: &Dialect) -> Option<Mistake> {
    let (holder, keys) = (&template.holder.member, &dialect.reloader);
    let says_no = |Workload { object, .. }: &Workload| {
        let mut switches = [AUTO, ENABLED, RERUN, PIN].into_iter().chain(keys.opt_ins());
        switches.any(|key| object.annotation(key).is_some_and(|text| value::boolean(text) == Ok(false)))
    };
    // Any problem has been reported, and is the likelier cause.
    if template.members().any(|it| says_no(it) || it.member.problems().next().is_some()) {
        return None;
    }
    let (id, is_alone) = (holder.id(), template.referrers.is_empty());
    let is_bare_target = id.kind.role == Role::Target && is_alone;
    let why = match id.kind.role {
        _ if is_bare_target => format!("no Rollout in these manifests names {id} in its workloadRef"),
        Role::Batch => format!("{id} does not ask for reruns; add {RERUN}: \"true\""),
        _ => format!(
            "{id} does not opt in; add {AUTO}: \"true\", unless its namespace, a workloadRef partner or a flag opts it in"
        ),
    };
    // An opt-in of Reloader's that is left follows nothing by its value, as an empty list does.
    let is_setting = |key: &&str| {
        let is_tuning = key.starts_with(PREFIX) || !keys.opt_ins().contains(key) && keys.all().contains(key);
        (is_tuning || is_bare_target) && ![FREEZE, NOTIFY, keys.paused_at].contains(key)
    };
    let settings: Vec<_> = dialect.annotations().into_iter().filter(is_setting).collect();
    template.members().find_map(|Workload { object, .. }| {
        let key = settings.iter().find(|key| object.annotation(key).is_some_and(|text| !text.trim().is_empty()))?;
        Some(object.at(key, format!("{key} does nothing, since {why}")))
    })
}

fn describe(template: &Template, group: &Group, policy: &Policy, catalog: &impl Catalog) -> Checked {
    let row = |source: &SourceRef| {
        let followed = policy.follows(source, group.usages(), catalog.visibility(source))?;
        let pinned = policy.should_pin(source, group.usages()) == Some(Ok(()));
        let in_place = !pinned && policy.is_in_place(source, &followed.keys);
        Some(Follows { source: source.to_string(), keys: followed.keys.to_string(), by: followed.by, pinned, in_place })
    };
    let in_place = policy.is_all_in_place();
    let patterns = policy.patterns().map(|(by, source, keys)| Follows {
        source,
        keys: keys.to_string(),
        by,
        pinned: false,
        in_place,
    });
    let follows: Vec<_> = Wanted::of(group, policy, catalog).sources.iter().filter_map(row).chain(patterns).collect();
    let (id, referrers) = (group.id(), list(group.referrers.iter().map(|referrer| referrer.id())));
    let mut namespaces = template.members().map(|member| member.object.namespace());
    Checked {
        position: template.shown.object.document.position(["kind"]),
        namespace: namespaces.find(|namespace| !namespace.is_empty()).map(str::to_owned),
        workload: if referrers.is_empty() { id.to_string() } else { format!("{referrers} through {id}") },
        trigger: policy.trigger(),
        outcome: outcome::of(group, policy, follows.iter().any(|source| source.pinned)),
        follows,
    }
}
