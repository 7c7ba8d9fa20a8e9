//! Reading manifests as people keep them, and remembering where everything stood.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Location, Spanned};

const MAX_BYTES: u64 = 32 << 20;
const MAX_NODES: usize = 2_000_000;
/// How many values aliases may stand for in all, which stops a file that expands without end.
const MAX_EXPANDED: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Position {
    pub file: String,
    pub line: u64,
    pub column: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, thiserror::Error)]
#[error("{position}: {message}")]
pub struct Mistake {
    #[serde(flatten)]
    pub position: Position,
    pub message: String,
}

/// One object. A `List` or a JSON array gives one for each item.
pub struct Document {
    pub value: Value,
    pub start: Position,
    /// Where the keys of the maps near the top are, by their dotted path.
    keys: BTreeMap<String, (u64, u64)>,
}

impl Document {
    pub fn position(&self, path: &str) -> Option<Position> {
        self.keys.get(path).map(|&(line, column)| Position { line, column, ..self.start.clone() })
    }
}

/// The manifests at or under `path`, sorted. A chart's templates are not manifests yet.
pub fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    if path.join("Chart.yaml").is_file() {
        eprintln!("restamp: skipped the chart {}; pipe `helm template` into `restamp check -`", path.display());
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        let extension = entry.path().extension().map(std::ffi::OsStr::to_ascii_lowercase).unwrap_or_default();
        // A link to a directory is not followed, so there are no loops.
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
        } else if entry.file_type()?.is_dir() {
            found.extend(files(&entry.path())?);
        } else if ["yaml", "yml", "json"].iter().any(|known| extension == *known) && entry.path().is_file() {
            found.push(entry.path());
        }
    }
    found.sort();
    Ok(found)
}

/// `-` is standard input.
pub fn read(path: &Path) -> Result<Vec<Document>, Mistake> {
    let file = if path == "-" { "<stdin>".to_owned() } else { path.display().to_string() };
    let at = |location: Option<Location>| {
        let (line, column) = location.map_or((1, 1), |location| (location.line().max(1), location.column().max(1)));
        Position { file: file.clone(), line, column }
    };
    let text =
        text_of(path).map_err(|why| Mistake { position: at(None), message: format!("cannot read it: {why}") })?;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_documents: MAX_NODES, max_nodes: MAX_NODES, max_events: 3 * MAX_NODES, enforce_alias_anchor_ratio: false },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_EXPANDED },
        // As kubectl reads them. Templates repeat a label often enough.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        strict_booleans: true,
        ignore_binary_tag_for_string: true,
        with_snippet: false,
    };
    // Files that were joined bring a byte order mark each, and JSON objects in a row lack a separator.
    let joined = text.replace("\n\u{feff}", "\n");
    let is_json = serde_json::Deserializer::from_str(&joined).into_iter::<de::IgnoredAny>().all(|value| value.is_ok());
    let joined =
        if is_json && joined.trim_start().starts_with('{') && !joined.contains(",\n{") && !joined.contains("[\n{") {
            joined.replace("\n{", "\n--- {")
        } else {
            joined
        };
    let nodes: Vec<Spanned<Node>> = serde_saphyr::from_multiple_with_options(&joined, options).map_err(|error| {
        let advice = if text.contains("{{") { "; if this is a template, check its output" } else { "" };
        Mistake { position: at(error.location()), message: format!("cannot read it as YAML or JSON: {error}{advice}") }
    })?;

    let (mut pending, mut documents): (Vec<_>, _) = (nodes.into_iter().rev().collect(), Vec::new());
    while let Some(Spanned { value: node, referenced, .. }) = pending.pop() {
        match node.into_items() {
            Ok(items) => pending.extend(items.into_iter().rev()),
            Err(node) => {
                let mut keys = BTreeMap::new();
                let value = node.into_value(Some(""), &mut keys);
                documents.extend(value.is_object().then(|| Document { value, start: at(Some(referenced)), keys }));
            }
        }
    }
    Ok(documents)
}

fn text_of(path: &Path) -> anyhow::Result<String> {
    let source: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    anyhow::ensure!(
        source.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 <= MAX_BYTES,
        "it is over the limit of 32 MiB; split it"
    );
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    // Other encodings differ from UTF-8 only in comments and values, not in anything that is read here.
    let text = match bytes.as_slice() {
        [0xFF, 0xFE, ..] | [1..=127, 0, ..] => utf16(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=127, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(&bytes).into_owned(),
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

enum Node {
    Scalar(Value),
    Sequence(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Node)>),
}

impl Node {
    /// The items of an array or of a `List`.
    fn into_items(self) -> Result<Vec<Spanned<Self>>, Self> {
        let is_list = |(key, node): &(Spanned<String>, Self)| {
            key.value == "kind" && matches!(node, Self::Scalar(Value::String(kind)) if kind.ends_with("List"))
        };
        match self {
            Self::Sequence(items) => Ok(items),
            Self::Map(members) if members.iter().any(is_list) => Ok(members
                .into_iter()
                .find(|(key, _)| key.value == "items")
                .and_then(|(_, items)| items.into_items().ok())
                .unwrap_or_default()),
            other => Err(other),
        }
    }

    /// `path` is `None` inside a sequence, where no position is needed.
    fn into_value(self, path: Option<&str>, keys: &mut BTreeMap<String, (u64, u64)>) -> Value {
        match self {
            Self::Scalar(value) => value,
            Self::Sequence(items) => items.into_iter().map(|item| item.value.into_value(None, keys)).collect(),
            Self::Map(members) => {
                let member = |(key, node): (Spanned<String>, Self)| {
                    let inner = path
                        .map(|path| if path.is_empty() { key.value.clone() } else { format!("{path}.{}", key.value) });
                    keys.extend(inner.clone().map(|path| (path, (key.defined.line(), key.defined.column()))));
                    (key.value, node.into_value(inner.as_deref().filter(|path| path.len() < 256), keys))
                };
                members.into_iter().map(member).collect()
            }
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

macro_rules! scalars {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, value: $type) -> Result<Node, E> {
            Ok(Node::Scalar(value.into()))
        })*
    };
}

impl<'de> de::Visitor<'de> for NodeVisitor {
    type Value = Node;

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::Sequence)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut members: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}
