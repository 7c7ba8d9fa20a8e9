//! A ConfigMap or a Secret in a file, checked as the API server would check it. No message has any of its values.

use std::collections::BTreeMap;

use base64::{
    Engine as _, alphabet,
    engine::{GeneralPurpose, GeneralPurposeConfig},
};
use serde_json::Value;

use crate::{
    cli::manifests::{Document, Mistake, Position},
    model::{
        json::Lenient,
        source::{SourceKind, SourceRef, is_key, is_object_name},
        text::list,
    },
};

/// Go's decoder, and so the API server, does not mind what the last digit has to spare.
const BASE64: GeneralPurpose =
    GeneralPurpose::new(&alphabet::STANDARD, GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true));

/// The maps of a source that bear on a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    Data,
    BinaryData,
    StringData,
    Annotations,
}

impl Field {
    pub const CONTENT: [Self; 3] = [Self::Data, Self::BinaryData, Self::StringData];

    pub fn path(self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::BinaryData => "binaryData",
            Self::StringData => "stringData",
            Self::Annotations => "metadata.annotations",
        }
    }
}

/// A key that is written with no value has `None`.
pub type Entries = BTreeMap<String, Option<String>>;

pub struct Manifest {
    pub source: SourceRef,
    /// `None` if it goes wherever it is applied.
    pub namespace: Option<String>,
    pub position: Position,
    /// Of a Secret.
    pub secret_type: Option<String>,
    /// Those that it has. Encoded values, and all of `stringData`, are in base64 as the API server writes it.
    pub fields: BTreeMap<Field, Entries>,
}

impl Manifest {
    /// `None` for an object of another kind.
    pub fn of(document: &Document) -> Result<Option<Self>, Mistake> {
        let Some(kind) = kind_of(document)? else { return Ok(None) };
        let object = &document.value;
        let name_at = |path: &str| match object.at(path) {
            Value::String(name) if is_object_name(name) => Ok(Some(name.as_str())),
            name if name.is_null() || name == "" => Ok(None),
            _ => Err(at(document, path, format!("{path} takes a string of lower-case letters, digits, - and ."))),
        };
        let source = name_at("metadata.name")?.and_then(|name| SourceRef::new(kind, name));
        let source =
            source.ok_or_else(|| at(document, "metadata", format!("this {} needs metadata.name", kind.as_str())))?;
        check_members(document, &source)?;
        let mut fields = BTreeMap::new();
        for field in Field::CONTENT.into_iter().chain([Field::Annotations]) {
            fields.extend(entries(document, &source, field)?.map(|entries| (field, entries)));
        }
        let keys = |field| fields.get(&field).into_iter().flat_map(Entries::keys);
        if let Some(key) = keys(Field::BinaryData).find(|key| keys(Field::Data).any(|other| other == *key)) {
            let message = format!("{source} has the key {key} in both data and binaryData; remove one");
            return Err(Mistake { position: document.position(["binaryData", key]), message });
        }
        Ok(Some(Self {
            namespace: name_at("metadata.namespace")?.map(str::to_owned),
            position: document.start(),
            secret_type: object.text("type").filter(|it| !it.is_empty()).map(str::to_owned),
            source,
            fields,
        }))
    }

    pub fn has(&self, field: Field, key: &str) -> bool {
        self.fields.get(&field).is_some_and(|entries| entries.contains_key(key))
    }

    /// Those of its content, in whichever field.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        Field::CONTENT.into_iter().filter_map(|field| self.fields.get(&field)).flat_map(Entries::keys).map(|it| &**it)
    }
}

fn at(document: &Document, path: &str, message: String) -> Mistake {
    Mistake { position: document.position(path.split('.')), message }
}

/// A near miss is an error, since passing over it would pass for no difference.
fn kind_of(document: &Document) -> Result<Option<SourceKind>, Mistake> {
    let Some(written) = document.value.text("kind") else {
        let message = "it has no kind, so it is not a Kubernetes object; name rendered manifests only".to_owned();
        return Err(Mistake { position: document.start(), message });
    };
    if !written.trim().chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(at(document, "kind", "a kind has only ASCII letters and digits; type it again".to_owned()));
    }
    let is_like = |(kind, _): &(SourceKind, _)| {
        let written = written.trim();
        written.parse() == Ok(*kind) || strsim::osa_distance(&written.to_ascii_lowercase(), kind.as_str()) == 1
    };
    let kinds = [(SourceKind::ConfigMap, "ConfigMap"), (SourceKind::Secret, "Secret")];
    let Some((kind, spelling)) = kinds.into_iter().find(is_like) else { return Ok(None) };
    match document.value.text("apiVersion") {
        // Other API groups have kinds of these names too.
        Some(version) if version.contains('.') => Ok(None),
        _ if written != spelling => Err(at(document, "kind", format!("write the kind as {spelling}"))),
        Some("v1") => Ok(Some(kind)),
        _ => Err(at(document, "apiVersion", format!("a {spelling} needs `apiVersion: v1`"))),
    }
}

fn check_members(document: &Document, source: &SourceRef) -> Result<(), Mistake> {
    let own: &[_] =
        if source.kind == SourceKind::Secret { &["data", "stringData", "type"] } else { &["data", "binaryData"] };
    let known = || own.iter().copied().chain(["immutable"]);
    let is_known = |member: &str| known().chain(["apiVersion", "kind", "metadata"]).any(|it| it == member);
    let mut members = document.value.as_object().into_iter().flat_map(serde_json::Map::keys);
    let Some(unknown) = members.find(|member| !is_known(member)) else { return Ok(()) };
    // Its name is left out, since a line of a value that has lost its indentation reads as one.
    let message = if document.value.get("sops").is_some() {
        format!("{source} is encrypted with SOPS; pipe `sops decrypt` into `restamp diff -f -`")
    } else {
        format!("{source} cannot have this field, only {}; check its spelling and its indentation", list(known()))
    };
    Err(Mistake { position: document.position([unknown.as_str()]), message })
}

/// `None` if the field is not there.
fn entries(document: &Document, source: &SourceRef, field: Field) -> Result<Option<Entries>, Mistake> {
    let path = field.path();
    let members = match document.value.at(path) {
        Value::Null => return Ok(None),
        Value::Object(members) => members,
        _ => {
            return Err(at(
                document,
                path,
                format!("{path} of {source} must be a map; write each line as `key: value`"),
            ));
        }
    };
    let entry = |(key, value): (&String, &Value)| {
        let mistake = |message| Mistake { position: document.position(path.split('.').chain([&**key])), message };
        // What cannot be a key may well be a value.
        if field != Field::Annotations && (!is_key(key) || key == "." || key.starts_with("..")) {
            return Err(mistake(format!(
                "a key in {path} of {source} is not valid; use only letters, digits, -, _ and ."
            )));
        }
        let refuse = |why: &str| mistake(format!("the value of {key} in {path} of {source} {why}"));
        let text = match value {
            Value::Null => return Ok((key.clone(), None)),
            Value::String(text) => text,
            Value::Array(_) | Value::Object(_) => {
                return Err(refuse("is not a string; put it in quotes, or after a |"));
            }
            Value::Bool(_) | Value::Number(_) => return Err(refuse("is not a string; put it in quotes")),
        };
        let recode = |advice: &str| {
            let bytes = BASE64.decode(text.replace(['\r', '\n'], ""));
            bytes.map(|bytes| BASE64.encode(bytes)).map_err(|_| refuse(&format!("is not base64; {advice}")))
        };
        let stored = match (field, source.kind) {
            (Field::StringData, _) => BASE64.encode(text),
            (Field::BinaryData, _) => recode("encode it, or move it to data")?,
            (Field::Data, SourceKind::Secret) => recode("encode it, or move it to stringData")?,
            (Field::Data | Field::Annotations, _) => text.clone(),
        };
        Ok((key.clone(), Some(stored)))
    };
    members.iter().map(entry).collect::<Result<_, _>>().map(Some)
}
