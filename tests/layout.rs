//! The shape of `src/`: imports run one way, and the model is pure. It needs no cluster.
//!
//! A module counts as importing its children, so a child cannot import from its own `mod.rs`. Test
//! code may import anything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use proc_macro2::{TokenStream, TokenTree};

use crate::harness::process::project;

scenarios![[
    no_files_and_no_folders_import_each_other_in_a_circle,
    the_model_is_pure,
    a_circle_is_found_however_it_is_spelled
]];

/// Such as `model::source::keys`.
type Module = Vec<String>;
type Code = BTreeMap<Module, String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

fn read(directory: &Path, module: &Module, code: &mut Code) {
    for entry in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = entry.file_stem().unwrap().to_str().unwrap();
        let child = if name == "mod" { module.clone() } else { [module.clone(), vec![name.to_owned()]].concat() };
        match name {
            "tests" | "lib" | "main" => {}
            _ if entry.is_dir() => read(&entry, &child, code),
            _ if entry.extension().is_none_or(|extension| extension != "rs") => {}
            _ => {
                let text = fs::read_to_string(&entry).unwrap();
                code.insert(child, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned());
            }
        }
    }
}

fn code() -> Code {
    let mut code = Code::new();
    read(&project("src"), &Module::new(), &mut code);
    assert!(code.len() > 50, "only {} files were found", code.len());
    code
}

/// Every path in the tokens, with `a::{b, c}` as `a::b` and `a::c`. Macro arguments count too.
fn paths(tokens: TokenStream, prefix: &[String]) -> Vec<Module> {
    let (mut found, mut path, mut continues) = (Vec::new(), Module::new(), false);
    for token in tokens {
        match &token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => {
                continues |= punct.spacing() == proc_macro2::Spacing::Joint
            }
            TokenTree::Ident(name) if continues => path.push(name.to_string()),
            TokenTree::Ident(name) => found.push(std::mem::replace(&mut path, [prefix, &[name.to_string()]].concat())),
            TokenTree::Group(group) if continues => found.extend(paths(group.stream(), &std::mem::take(&mut path))),
            TokenTree::Group(group) => found.extend(paths(group.stream(), &[])),
            _ => {}
        }
        continues &= matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':');
    }
    found.into_iter().chain([path]).filter(|path| path.len() > 1).collect()
}

/// The file that a path in `module` leads to, if the path starts inside the crate.
fn resolve(code: &Code, module: &Module, path: &[String]) -> Option<Module> {
    let ups = path.iter().take_while(|segment| *segment == "super").count();
    let whole = match path[0].as_str() {
        "crate" => path[1..].to_vec(),
        "super" => [&module[..module.len() - ups], &path[ups..]].concat(),
        _ => return None,
    };
    (1..=whole.len()).rev().map(|length| whole[..length].to_vec()).find(|file| code.contains_key(file))
}

fn imports(code: &Code) -> Graph {
    let of = |(module, text): (&Module, &String)| {
        let named = paths(text.parse().unwrap(), &[]).into_iter().filter_map(|path| resolve(code, module, &path));
        let children = code.keys().filter(|child| child.split_last().is_some_and(|(_, parent)| parent == module));
        (module.clone(), named.chain(children.cloned()).filter(|other| other != module).collect())
    };
    code.iter().map(of).collect()
}

/// The same imports between neighbours: one from `a::x::file` to `a::y::file` is one from `a::x` to `a::y`.
fn between_folders(files: &Graph) -> Graph {
    let mut folders = Graph::new();
    for (from, to) in files.iter().flat_map(|(from, all)| all.iter().map(move |to| (from, to))) {
        if let Some(fork) = from.iter().zip(to).position(|(a, b)| a != b) {
            folders.entry(from[..=fork].to_vec()).or_default().insert(to[..=fork].to_vec());
        }
    }
    folders
}

fn circle(mut graph: Graph) -> Option<String> {
    // Whatever imports nothing that is left cannot be in a circle.
    while let Some(leaf) =
        graph.iter().find(|(_, all)| all.iter().all(|to| !graph.contains_key(to))).map(|(leaf, _)| leaf.clone())
    {
        graph.remove(&leaf);
    }
    let mut walk = vec![graph.keys().next()?];
    loop {
        let next = graph[walk[walk.len() - 1]].iter().find(|to| graph.contains_key(*to)).unwrap();
        let start = walk.iter().position(|module| *module == next);
        walk.push(next);
        if let Some(start) = start {
            return Some(walk[start..].iter().map(|module| module.join("::")).collect::<Vec<_>>().join(" -> "));
        }
    }
}

fn any_circle(code: &Code) -> Option<String> {
    let files = imports(code);
    circle(between_folders(&files)).or_else(|| circle(files))
}

fn no_files_and_no_folders_import_each_other_in_a_circle() {
    assert_eq!(any_circle(&code()), None);
}

fn the_model_is_pure() {
    const IMPURE: [&str; 12] = [
        "kube::",
        "tokio::",
        "tracing::",
        "futures::",
        "parking_lot::",
        "std::env",
        "std::fs",
        "std::io",
        "std::net",
        "std::time",
        "Timestamp::now",
        "Zoned::now",
    ];
    let code = code();
    for (module, text) in code.iter().filter(|(module, _)| module[0] == "model") {
        for path in paths(text.parse().unwrap(), &[]) {
            let leaves = resolve(&code, module, &path).is_some_and(|file| file[0] != "model");
            let path = path.join("::");
            assert!(!leaves && !IMPURE.iter().any(|impure| path.contains(impure)), "{} uses {path}", module.join("::"));
        }
    }
}

fn a_circle_is_found_however_it_is_spelled() {
    let with = |in_y: &str| {
        let files = [
            ("a", ""),
            ("a::x", "use super::y::Y;"),
            ("a::y", in_y),
            ("b", ""),
            ("b::u", "use crate::a::x;"),
            ("b::v", ""),
        ];
        any_circle(&files.map(|(name, text)| (name.split("::").map(str::to_owned).collect(), text.to_owned())).into())
    };
    assert_eq!(with("/// See [`super::x::X`].\nfn f(x: &str) { g(\"super::x::X\") }"), None);
    for spelling in [
        "use super::x::X;",
        "use super::x::*;",
        "use crate::{a::{y, x::{self, X as Z}}};",
        "use super::super::a::x;",
        "fn f(x: super::x::X) {}",
        "fn f() { format!(\"{}\", crate::a::x::g::<u8>()); }",
    ] {
        assert_eq!(with(spelling).as_deref(), Some("a::x -> a::y -> a::x"), "{spelling}");
    }
    assert_eq!(with("use super::Parent;").as_deref(), Some("a -> a::x -> a::y -> a"));
    // No two files are in a circle here, and their folders are.
    assert_eq!(with("use crate::b::v::V;").as_deref(), Some("a -> b -> a"));
}
