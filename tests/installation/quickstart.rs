//! `docs/quickstart.md`, run from the page.

use std::{collections::BTreeSet, fs, process::Command};

use crate::{
    harness::{
        lab::Lab,
        process::{find, project, run},
        restamp::binary,
        wait_for,
    },
    stage::lab,
};

scenarios![[each_command_does_and_prints_what_the_page_says, the_page_needs_none_of_restamps_own_words]];

const WEB: &str = "deployment/web";

fn page() -> String {
    fs::read_to_string(project("docs/quickstart.md")).unwrap()
}

/// Each command in a `console` block, with the output below it.
fn transcript(page: &str) -> Vec<(&str, &str)> {
    let blocks = page.split("```").filter_map(|block| block.strip_prefix("console"));
    let steps = blocks.flat_map(|block| block.split("\n$ ").skip(1));
    steps.map(|step| step.split_once('\n').unwrap_or((step, ""))).collect()
}

/// Less the ages, as in `4s ago`.
fn words(output: &str) -> Vec<&str> {
    let words: Vec<_> = output.split_whitespace().collect();
    (0..words.len()).filter(|at| words.get(at + 1) != Some(&"ago")).map(|at| words[at]).collect()
}

fn type_in(lab: &Lab, command: &str) -> String {
    let programs = [binary(), find("kubectl").unwrap()].map(|program| program.parent().unwrap().display().to_string());
    let path = format!("{}:{}", programs.join(":"), std::env::var("PATH").unwrap());
    let line = format!("{command} -n {}", lab.namespace);
    run(lab.plane.aim(&mut Command::new("sh")).env("PATH", path).args(["-c", &line])).ok()
}

fn each_command_does_and_prints_what_the_page_says() {
    let (lab, page) = (lab(), page());
    // What the pods had read when each of restamp's commands returned, and how many sets of pods there had been.
    let (mut seen, mut sets_of_pods) = (Vec::new(), BTreeSet::new());
    for (command, shown) in transcript(&page) {
        wait_for(&format!("`{command}` to print what the page shows"), || {
            let printed = type_in(&lab, command);
            let is_as_shown = words(&printed) == words(shown);
            assert!(is_as_shown || command == "restamp status", "`{command}` printed:\n{printed}");
            is_as_shown.then_some(()).ok_or(printed)
        });
        if command.starts_with("kubectl create deployment") || command.starts_with("kubectl set env") {
            lab.await_running(WEB);
            sets_of_pods = [lab.pod_uids(WEB)].into();
        } else if command.starts_with("restamp") {
            let pods = lab.pod_uids(WEB);
            let greeting =
                |uid: &String| lab.plane.kubelet.pod(uid).unwrap().config["configmap/web"]["GREETING"].clone();
            let greetings: Vec<_> = pods.iter().map(greeting).collect();
            sets_of_pods.insert(pods);
            seen.push(format!("{} {}", sets_of_pods.len(), greetings.join(" ")));
        }
    }
    let opted_in = ["1 hello hello"];
    let changed = ["2 bonjour bonjour"; 2];
    let pinned_and_broken = ["3 bonjour bonjour", "3 bonjour bonjour", "4 oops oops"];
    let undone_and_corrected = ["5 bonjour bonjour"; 3];
    assert_eq!(seen, [&opted_in[..], &changed, &pinned_and_broken, &undone_and_corrected].concat());
}

fn the_page_needs_none_of_restamps_own_words() {
    let text = page().to_lowercase().replace("restamp", "");
    for word in ["stamp", "record", "mark", "hash", "bump"] {
        assert!(!text.contains(word), "the quickstart says {word:?}");
    }
}
