//! From text to documents.

use serde_json::value::RawValue;
use serde_saphyr::{DuplicateKeyPolicy, NonFiniteFloatPolicy, Options, Spanned};

use super::{
    document::Document,
    node::Node,
    position::{Mistake, Position},
    respell,
};

const MAX_NODES: usize = 2_000_000;
/// How many values aliases may stand for in all, which stops a file that expands without end.
const MAX_EXPANDED: usize = 200_000;
/// The schema of a CRD takes two levels for each of its own.
const MAX_DEPTH: usize = 128;

/// What an unquoted `yes` or `off` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Booleans {
    TrueAndFalse,
    AsHelmReadsThem,
}

/// Whether an error may have the parser's own words, which can repeat a part of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quoting {
    Allowed,
    Never,
}

pub fn documents(text: &str, file: &str, booleans: Booleans, quoting: Quoting) -> Result<Vec<Document>, Mistake> {
    let (mut documents, mut origin, mut nodes_left) = (Vec::new(), Position::start_of(file), MAX_NODES);
    for piece in pieces(text) {
        let parse = |text: &str| serde_saphyr::from_multiple_with_options(text, options(nodes_left, booleans));
        let parsed = parse(piece).or_else(|_| parse(&respell::to_standard(piece)));
        let mut pending: Vec<Spanned<Node>> = parsed.map_err(|error| refusal(&error, piece, &origin, quoting))?;
        nodes_left = nodes_left.saturating_sub(pending.iter().map(|node| node.value.size()).sum());
        pending.reverse();
        while let Some(Spanned { value: mut node, referenced, .. }) = pending.pop() {
            if let Some(items) = node.take_items() {
                pending.extend(items.into_iter().rev());
            } else if matches!(node, Node::Map(_)) {
                let (value, outline) = node.split(referenced);
                documents.push(Document { value, origin: origin.clone(), outline });
            }
        }
        origin = origin.after(piece);
    }
    Ok(documents)
}

/// Each piece is valid YAML, which JSON objects in a row are not: first those, then whatever follows.
fn pieces(text: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let mut json = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
        if !matches!(json.next(), Some(Ok(value)) if value.get().starts_with(['{', '['])) {
            return Some(text);
        }
        let (piece, after) = text.split_at(json.byte_offset());
        rest = Some(after);
        Some(piece)
    })
}

/// The parser's own limits are for small files, so each that a valid one could reach is set here.
fn options(max_nodes: usize, booleans: Booleans) -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_nodes: max_nodes,
            max_documents: MAX_NODES,
            max_events: 3 * MAX_NODES,
            max_anchors: MAX_NODES,
            max_aliases: MAX_EXPANDED,
            max_merge_keys: MAX_EXPANDED,
            max_depth: MAX_DEPTH,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_EXPANDED },
        emit_comments: false,
        // As kubectl and Helm read them: a label that a template repeats, a mode of 0644, a commit 12e4567.
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        null_as_string: true,
        ignore_binary_tag_for_string: true,
        strict_booleans: booleans == Booleans::TrueAndFalse,
        with_snippet: false,
    }
}

fn refusal(error: &serde_saphyr::Error, piece: &str, origin: &Position, quoting: Quoting) -> Mistake {
    let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
    let why = match quoting {
        // The parser counts from the start of the piece, and the position from that of the file.
        Quoting::Allowed => {
            format!(": {}", error.to_string().replace(&format!(" at line {line}, column {column}"), ""))
        }
        Quoting::Never => String::new(),
    };
    let advice = match (likely_cause(piece, line), quoting) {
        ("", Quoting::Never) => {
            "; check the indentation here, and put a value in quotes if it has punctuation (the parser's own words \
             are left out, since they may repeat a Secret's value)"
        }
        (advice, _) => advice,
    };
    Mistake { position: origin.offset((line, column)), message: format!("cannot read it as YAML or JSON{why}{advice}") }
}

/// The parser may notice a fault only on the line after it.
fn likely_cause(piece: &str, line: u64) -> &'static str {
    let near = || (1..=line).zip(piece.lines()).filter(|(number, _)| number + 1 >= line).map(|(_, text)| text);
    if near().any(|text| text.contains('\u{a0}')) {
        "; this line or the one before has a no-break space, as text from a web page does, so type its spaces again"
    } else if near().any(|text| text.trim_start_matches(' ').starts_with('\t')) {
        "; this line or the one before is indented with a tab, and YAML takes only spaces"
    } else if piece.contains("{{") {
        "; if this is a template, check its output"
    } else {
        ""
    }
}
