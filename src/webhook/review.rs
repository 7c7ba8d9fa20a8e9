//! The wire format. It is read leniently, so that any review with a uid gets an answer.

use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    cluster::snapshots::Mode,
    model::{decide::Reply, json::Lenient, text::quote, workload::Kind},
};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    pub uid: String,
    kind: Value,
    operation: String,
    sub_resource: Option<String>,
    pub namespace: String,
    pub object: Value,
    old_object: Value,
    options: Value,
    dry_run: Value,
}

/// A review that cannot be read, with its uid if it has one.
#[derive(Debug)]
pub struct Unreadable {
    pub uid: String,
    pub why: String,
}

#[derive(Deserialize)]
struct Review<R> {
    request: R,
}

impl Request {
    pub fn parse(body: &[u8]) -> Result<Self, Unreadable> {
        let request = serde_json::from_slice(body).map(|Review::<Self> { request }| request);
        // serde's own message may quote the body, so only the position is passed on.
        let why = match request {
            Ok(request) if request.is_write() && !request.object.is_object() => "it holds no object".to_owned(),
            Ok(request) if request.uid.is_empty() => "it has no uid".to_owned(),
            Ok(request) => return Ok(request),
            Err(error) => format!("it is malformed at line {}, column {}", error.line(), error.column()),
        };
        Err(Unreadable { uid: uid_of(body), why })
    }

    pub fn kind(&self, kinds: &[&'static Kind]) -> Option<&'static Kind> {
        Kind::find(kinds, self.kind.text("group").unwrap_or_default(), self.kind.text("kind")?)
    }

    pub fn is_for_a_pod(&self) -> bool {
        self.kind.text("kind") == Some("Pod") && self.kind.text("group").is_none_or(str::is_empty)
    }

    pub fn mode(&self) -> Mode {
        if self.dry_run == true { Mode::DryRun } else { Mode::Create }
    }

    pub fn kind_name(&self) -> String {
        quote(self.kind.text("kind").unwrap_or_default())
    }

    pub fn is_write(&self) -> bool {
        matches!(self.operation.as_str(), "CREATE" | "UPDATE") && self.sub_resource.as_deref().is_none_or(str::is_empty)
    }

    pub fn old(&self) -> Option<&Value> {
        Some(&self.old_object).filter(|old| old.is_object())
    }

    /// A writer that names no manager gets one from its user agent. That is not in the review, but
    /// the API server has already entered it in `managedFields`.
    pub fn field_manager(&self) -> &str {
        let named = self.options.text("fieldManager").filter(|manager| !manager.is_empty());
        let entered = || {
            let before = self.old_object.items("metadata.managedFields");
            let is_new = |entry: &&Value| {
                !before
                    .iter()
                    .any(|old| ["manager", "operation", "time"].iter().all(|field| old.at(field) == entry.at(field)))
            };
            self.object.items("metadata.managedFields").iter().find(is_new)?.text("manager")
        };
        named.or_else(entered).unwrap_or_default()
    }
}

/// Skips everything else, so it works where the objects are too odd or too costly to parse.
pub fn uid_of(body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Uid {
        uid: String,
    }
    serde_json::from_slice(body).map(|Review::<Uid> { request }| request.uid).unwrap_or_default()
}

/// Every response allows the write.
pub fn respond(uid: &str, reply: &Reply) -> Value {
    let warnings: Vec<_> = reply.warnings.iter().map(|warning| format!("restamp: {warning}")).collect();
    let mut response = json!({"uid": uid, "allowed": true, "warnings": warnings});
    if let Ok(patch) = serde_json::to_vec(&reply.patch)
        && !reply.patch.is_empty()
    {
        json_patch::merge(&mut response, &json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch)}));
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{
        annotation::{MARKS, PINNED, STAMP, STATE},
        decide::{Admission, Write, Writer},
        policy::{Dialect, NamespaceDefaults},
        tests::{fuzz::mutated, seeded},
        workload::kind,
    };

    const REVIEW: &str = r#"{"request":{"uid":"1","kind":{"group":"apps","kind":"Deployment"},"operation":"UPDATE","namespace":"a",
        "options":{"fieldManager":""},"object":{"metadata":{"managedFields":[{"manager":"m"}]},"spec":{"template":{"spec":{}}}},
        "oldObject":{"metadata":{"annotations":{"restamp.dev/auto":"true"}},
        "spec":{"template":{"metadata":{"annotations":{"restamp.dev/config-hash":"x"}},"spec":{}}}}}}"#;

    #[test]
    fn a_writer_that_names_no_manager_is_known_by_its_entry() {
        assert_eq!(Request::parse(REVIEW.as_bytes()).unwrap().field_manager(), "m");
    }

    /// The response as the API server reads it: the uid, and the object with the patch applied.
    fn outcome(request: &Request, kind: &'static Kind) -> (String, Value) {
        let writer = Writer::of(request.field_manager(), &[]);
        let (namespace, defaults) = (&*request.namespace, &NamespaceDefaults::default());
        let write = Write { kind, namespace, defaults, writer, object: &request.object, old: request.old() };
        let reply = Admission::begin(write, &Dialect::default()).map(Admission::finish).unwrap_or_default();
        let (review, mut object) = (respond(&request.uid, &reply), request.object.clone());
        assert_eq!(review.text("response.patchType"), review.text("response.patch").map(|_| "JSONPatch"));
        if let Some(patch) = review.text("response.patch") {
            let patch: json_patch::Patch = serde_json::from_slice(&BASE64_STANDARD.decode(patch).unwrap()).unwrap();
            json_patch::patch(&mut object, &patch).unwrap();
        }
        (review.text("response.uid").unwrap().to_owned(), object)
    }

    /// Every value that is neither a map nor one of restamp's marks, by its path.
    fn users_fields(path: &str, value: &Value) -> Vec<(String, Value)> {
        let Some(members) = value.as_object() else { return vec![(path.to_owned(), value.clone())] };
        let members =
            members.iter().filter(|(name, _)| !MARKS.contains(&name.as_str()) && *name != PINNED && *name != STATE);
        members.flat_map(|(name, value)| users_fields(&format!("{path}/{name}"), value)).collect()
    }

    #[test]
    fn the_response_carries_the_patch_that_puts_a_stamp_back() {
        let opted_in =
            REVIEW.replace(r#"{"managedFields""#, r#"{"annotations":{"restamp.dev/auto":"true"},"managedFields""#);
        let (uid, object) = outcome(&Request::parse(opted_in.as_bytes()).unwrap(), &kind::DEPLOYMENT);
        assert_eq!((uid.as_str(), object.at("spec.template").annotation(STAMP)), ("1", Some("x")));
    }

    proptest! {
        #![proptest_config(seeded(5000))]

        /// A response with another uid, or with a patch that does not apply, makes the API server refuse the write.
        #[test]
        fn any_review_gets_its_uid_back_and_a_patch_of_marks_alone(body in mutated(&[REVIEW])) {
            let sent: Value = serde_json::from_slice(&body).unwrap_or_default();
            let uid = match Request::parse(&body) {
                Ok(request) if let Some(kind) = request.kind(&kind::ALL) && request.is_write() => {
                    let (uid, object) = outcome(&request, kind);
                    // A patch may have to replace what stands where a map belongs.
                    let (before, after) = (users_fields("", &request.object), users_fields("", &object));
                    let is_a_parent = |path: &str| ["metadata", "annotations", "template", "spec"].iter().any(|map| path.ends_with(map));
                    prop_assert!(after.iter().all(|field| before.contains(field)));
                    prop_assert!(before.iter().all(|field| after.contains(field) || is_a_parent(&field.0)));
                    uid
                }
                Ok(request) => request.uid,
                Err(unreadable) => unreadable.uid,
            };
            if let Some(sent) = sent.text("request.uid") {
                prop_assert_eq!(uid, sent);
            }
        }
    }
}
