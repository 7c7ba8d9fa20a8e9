//! Comparing pod templates by meaning, and leaving restamp's marks aside.

use std::hash::{BuildHasher as _, BuildHasherDefault, DefaultHasher};

use serde_json::{Map, Value};

use super::{kind::Kind, usage::Usages};
use crate::model::{
    annotation::{PINNED, PINS, STAMP},
    json::Lenient,
};

/// Fields that Go keeps behind a pointer, so that zero is a setting and survives a rewrite.
const MEANINGFUL_ZEROS: [&str; 19] = [
    "activeDeadlineSeconds",
    "allowPrivilegeEscalation",
    "automountServiceAccountToken",
    "defaultMode",
    "enableServiceLinks",
    "fsGroup",
    "hostProcess",
    "hostUsers",
    "mode",
    "optional",
    "priority",
    "privileged",
    "readOnlyRootFilesystem",
    "runAsGroup",
    "runAsNonRoot",
    "runAsUser",
    "shareProcessNamespace",
    "terminationGracePeriodSeconds",
    "tolerationSeconds",
];

/// Maps of strings, in which an empty value counts.
const STRING_MAPS: [&str; 4] = ["annotations", "labels", "matchLabels", "nodeSelector"];

const QUANTITY_MAPS: [&str; 3] = ["limits", "overhead", "requests"];

/// The field name under which an item of `volumes` is compared, since an item has no name of its own.
const VOLUME: &str = "volumes[]";

/// Whether going from `old` to `new` may leave the pods as they are, the stamp aside.
pub fn same(kind: &Kind, old: &Value, new: &Value) -> bool {
    let (old, new) = (old.at(kind.template), new.at(kind.template));
    // The API server gives built-in kinds one spelling. Argo Rollouts rewrites its own object
    // through Go types, which add empty fields, drop zero values and respell quantities.
    old == new || {
        let (old, new) = (unstamped(old), unstamped(new));
        if !kind.custom {
            return old == new;
        }
        let has_same_usages = Usages::of(&old) == Usages::of(&new);
        let [mut old, mut new] = [old, new].map(|template| meaning("", template));
        let [old_volumes, new_volumes] = [&mut old, &mut new]
            .map(|template| template.pointer_mut("/spec/volumes").and_then(Value::as_array_mut).into_iter().flatten());
        // A volume with only a name is an `emptyDir`, and what the other has is no addition to that.
        let has_type = |volume: &Value| volume.as_object().is_some_and(|fields| fields.len() > 1);
        let pairs = old_volumes.zip(new_volumes).filter(|(old, new)| has_same_usages && has_type(old) && has_type(new));
        pairs.for_each(|(old, new)| drop_added_fields(old, new));
        old == new
    }
}

/// The same for any two spellings of one template, stamp included. It means nothing outside this process.
pub(super) fn hash(kind: &Kind, object: &Value) -> u64 {
    let (hasher, template) = (BuildHasherDefault::<DefaultHasher>::default(), object.at(kind.template));
    if kind.custom { hasher.hash_one(meaning("", template.clone())) } else { hasher.hash_one(template) }
}

/// Whether the templates differ in something that no API server drops or respells after admission.
pub fn surely_differ(kind: &Kind, old: &Value, new: &Value) -> bool {
    let (old, new) = (old.at(kind.template), new.at(kind.template));
    let images = |template| Lenient::items(template, "spec.containers").iter().map(|container| container.at("image"));
    !images(old).eq(images(new)) || !own_labels(old).eq(own_labels(new))
}

/// Those that its owner has set.
pub fn own_labels(template: &Value) -> impl Iterator<Item = (&str, &str)> {
    template.pairs("metadata.labels").filter(|(key, _)| *key != PINNED)
}

/// Leaves out the fields of a map that the other template's map merely lacks.
///
/// A Rollout's CRD takes any field in a volume, and its controller then drops those that it does not know.
/// Which they are depends on its version, so none of them proves that the pods will be replaced.
fn drop_added_fields(one: &mut Value, other: &mut Value) {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.iter_mut().zip(other).for_each(|(a, b)| drop_added_fields(a, b))
        }
        (Value::Object(one), Value::Object(other)) => {
            let (fewer, more) = if one.len() <= other.len() { (one, other) } else { (other, one) };
            if fewer.keys().all(|field| more.contains_key(field)) {
                more.retain(|field, _| fewer.contains_key(field));
            }
            for (field, value) in fewer {
                more.get_mut(field).into_iter().for_each(|other| drop_added_fields(value, other));
            }
        }
        _ => {}
    }
}

/// Whether two templates of any origin differ in nothing but restamp's marks.
pub fn differ_in_marks_alone(one: &Value, other: &Value) -> bool {
    meaning("", unstamped(one)) == meaning("", unstamped(other))
}

fn unstamped(template: &Value) -> Value {
    let mut template = template.clone();
    for (map, marks) in [("annotations", &[STAMP, PINS][..]), ("labels", &[PINNED])] {
        if let Some(Value::Object(metadata)) = template.get_mut("metadata")
            && let Some(Value::Object(members)) = metadata.get_mut(map)
        {
            members.retain(|key, _| !marks.contains(&key.as_str()));
            if members.is_empty() {
                metadata.remove(map);
            }
        }
    }
    template
}

/// One spelling for all that Go reads alike. Null stands for whatever is as good as absent.
fn meaning(field: &str, value: Value) -> Value {
    match value {
        Value::Object(members) => {
            let members = members.into_iter().map(|(key, value)| {
                let value = match field {
                    // Go drops the fields that it lacks, as a `readOnly` that belongs on the mount.
                    VOLUME if key != "name" && !value.is_object() => Value::Null,
                    _ if STRING_MAPS.contains(&field) => value,
                    _ if QUANTITY_MAPS.contains(&field) => amount(value),
                    _ => meaning(&key, value),
                };
                (key, value)
            });
            let members: Map<_, _> = members.filter(|(_, value)| !value.is_null()).collect();
            if members.is_empty() { Value::Null } else { members.into() }
        }
        Value::Array(items) if items.is_empty() => Value::Null,
        Value::Array(items) if field == "volumes" => items.into_iter().map(|item| meaning(VOLUME, item)).collect(),
        Value::Array(items) => items.into_iter().map(|item| meaning("", item)).collect(),
        _ if matches!(field, "divisor" | "sizeLimit") => Some(amount(value)).filter(|n| n != "0").unwrap_or_default(),
        _ if MEANINGFUL_ZEROS.contains(&field) => value,
        _ if value == false || value == 0 || value == "" => Value::Null,
        _ => value,
    }
}

fn amount(quantity: Value) -> Value {
    let text = quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned);
    nanos(&text).map_or(quantity, |nanos| nanos.to_string().into())
}

/// A Kubernetes quantity in billionths, rounded up as Kubernetes does.
fn nanos(quantity: &str) -> Option<u128> {
    let quantity = quantity.trim().trim_start_matches('+');
    let digits = quantity.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(quantity.len());
    let (number, suffix) = quantity.split_at_checked(digits)?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let step = |suffixes: &[&str]| suffixes.iter().position(|s| *s == suffix).and_then(|i| u8::try_from(i).ok());

    let mut value: u128 = format!("{whole}{fraction}").parse().ok()?;
    let exponent = if let Some(step) = step(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        value = value.checked_mul(1024_u128.pow(step.into()))?;
        0
    } else if let Some(step) = step(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        3 * i32::from(step) - 9
    } else {
        suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()
    };
    let shift = exponent + 9 - i32::try_from(fraction.len()).ok()?;
    let scale = 10_u128.checked_pow(shift.unsigned_abs())?;
    if shift < 0 { Some(value.div_ceil(scale)) } else { value.checked_mul(scale) }
}
