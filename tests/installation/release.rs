//! The files of a release, made as the workflow makes them. Small scripts take the place of the binaries.

use std::{
    fs,
    os::unix::fs::MetadataExt as _,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use crate::harness::{
    documents, items,
    process::{Output, given, project, run, scratch, tool},
    restamp::binary,
    text,
};

scenarios![
    [a_tag_must_name_the_version_of_the_crate_and_of_the_chart, nothing_is_published_before_the_tag_is_checked],
    needs &["syft"] => [each_platform_gets_an_archive_and_all_is_in_the_checksums],
    // Debian has a static glibc wherever it has a compiler, and other systems may not.
    needs &["syft", "cc", "dpkg"] => [a_binary_with_static_glibc_is_refused],
    needs &["syft", "KREW_BIN"] => [krew_installs_it],
];

const HOMEPAGE: &str = "https://example.com/acme/restamp";

fn yaml(file: &Path) -> Value {
    documents(&fs::read_to_string(file).unwrap()).remove(0)
}

fn jobs() -> Value {
    yaml(&project(".github/workflows/ci.yaml"))["jobs"].take()
}

/// Each is a platform, such as `linux-amd64`, and its Rust target.
fn builds() -> Vec<Value> {
    items(&jobs()["binary"]["strategy"]["matrix"]["include"]).to_vec()
}

fn complete(directory: &Path) -> Output {
    run(Command::new(project("scripts/release-files")).arg(directory).args(["v1.2.3", HOMEPAGE]))
}

/// As they come out of the workflow's artifacts, the binaries are not executable.
fn release() -> PathBuf {
    let directory = scratch("release");
    for build in builds() {
        let platform = text(&build["platform"]);
        fs::write(directory.join(format!("restamp-{platform}")), format!("#!/bin/sh\necho {platform}\n")).unwrap();
    }
    fs::write(directory.join("restamp-1.2.3.tgz"), "the chart").unwrap();
    complete(&directory).ok();
    directory
}

fn check_tag(checkout: &Path, tag: &str) -> Output {
    run(Command::new(project("scripts/release-tag")).arg(tag).current_dir(checkout))
}

fn checkout([of_crate, of_chart, of_app]: [&str; 3]) -> PathBuf {
    let checkout = scratch("checkout");
    fs::create_dir_all(checkout.join("charts/restamp")).unwrap();
    let manifest = format!("[package]\nversion = \"{of_crate}\"\n\n[dependencies.other]\nversion = \"9.9.9\"\n");
    fs::write(checkout.join("Cargo.toml"), manifest).unwrap();
    let chart = format!("apiVersion: v2\nversion: {of_chart}\nappVersion: \"{of_app}\"\n");
    fs::write(checkout.join("charts/restamp/Chart.yaml"), chart).unwrap();
    checkout
}

fn a_tag_must_name_the_version_of_the_crate_and_of_the_chart() {
    check_tag(&project(""), concat!("v", env!("CARGO_PKG_VERSION"))).ok();
    assert_eq!(check_tag(&checkout(["1.2.3"; 3]), "v1.2.3").ok(), "prerelease=false\n");
    assert_eq!(check_tag(&checkout(["1.2.3-rc.1"; 3]), "v1.2.3-rc.1").ok(), "prerelease=true\n");
    for (versions, tag, complaint) in [
        (["1.2.2", "1.2.3", "1.2.3"], "v1.2.3", "version in Cargo.toml is 1.2.2"),
        (["1.2.3", "1.2.2", "1.2.3"], "v1.2.3", "version in charts/restamp/Chart.yaml is 1.2.2"),
        (["1.2.3", "1.2.3", "1.2.2"], "v1.2.3", "appVersion in charts/restamp/Chart.yaml is 1.2.2"),
        (["1.2.3"; 3], "v1.2.3-rc.1", "version in Cargo.toml is 1.2.3"),
        (["1.2.3"; 3], "1.2.3", "is not a tag such as"),
        (["1.2.3+4"; 3], "v1.2.3+4", "is not a tag such as"),
    ] {
        check_tag(&checkout(versions), tag).fails_with(&[complaint]);
    }
}

fn nothing_is_published_before_the_tag_is_checked() {
    let jobs = jobs();
    for (name, job) in jobs.as_object().unwrap() {
        let may_write = job["permissions"].to_string().contains("write");
        assert!(!may_write || items(&job["needs"]).contains(&"tag".into()), "{name} does not wait for the check");
    }
    assert!(jobs["tag"]["steps"].to_string().contains("scripts/release-tag"));
    let publishing = jobs["publish"]["steps"].to_string();
    assert!(publishing.contains("needs.tag.outputs.prerelease") && publishing.contains("--prerelease="));
}

fn each_platform_gets_an_archive_and_all_is_in_the_checksums() {
    let directory = release();
    let manifest = &yaml(&directory.join("restamp.yaml"))["spec"];
    assert_eq!([&manifest["version"], &manifest["homepage"]], ["v1.2.3", HOMEPAGE]);
    assert_eq!(items(&manifest["platforms"]).len(), builds().len());
    for entry in items(&manifest["platforms"]) {
        let labels = &entry["selector"]["matchLabels"];
        let name = text(&entry["uri"]).strip_prefix(&format!("{HOMEPAGE}/releases/download/v1.2.3/")).unwrap();
        let (archive, unpacked) = (directory.join(name), scratch("unpacked"));
        assert_eq!(entry["sha256"], hex::encode(Sha256::digest(fs::read(&archive).unwrap())));
        run(Command::new("tar").arg("-xf").arg(archive).current_dir(&unpacked)).ok();
        let said = run(Command::new("sh").arg(unpacked.join(text(&entry["bin"])))).ok();
        assert_eq!(said, format!("{}-{}\n", text(&labels["os"]), text(&labels["arch"])));
        assert_eq!(fs::metadata(unpacked.join("restamp")).unwrap().mode() & 0o500, 0o500);
        assert!(unpacked.join("LICENSE").is_file());
    }

    let checked = run(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&directory)).ok();
    assert_eq!(checked.lines().count(), fs::read_dir(&directory).unwrap().count() - 1, "{checked}");

    let sbom: Value = serde_json::from_slice(&fs::read(directory.join("restamp.spdx.json")).unwrap()).unwrap();
    for name in ["kube", "rustls", "aws-lc-sys"] {
        assert!(
            items(&sbom["packages"]).iter().any(|it| it["name"] == name && it["versionInfo"].is_string()),
            "{name}"
        );
    }
}

fn a_binary_with_static_glibc_is_refused() {
    let is_gnu = |build: &Value| text(&build["target"]).ends_with("-gnu");
    assert!(!builds().iter().any(is_gnu), "a dynamic binary would not run on Alpine, nor on an older glibc");

    let directory = scratch("release");
    let source = "#include <netdb.h>\nint main() { struct addrinfo *found; return getaddrinfo(0, \"1\", 0, &found); }";
    fs::write(directory.join("lookup.c"), source).unwrap();
    let build = |linking| run(tool("cc").args([linking, "-orestamp-linux-amd64", "lookup.c"]).current_dir(&directory));
    build("-static").ok();
    complete(&directory).fails_with(&["restamp-linux-amd64 has glibc linked in statically"]);
    build("-pie").ok();
    complete(&directory).ok();
}

fn krew_installs_it() {
    let (directory, root) = (scratch("release"), scratch("krew"));
    fs::copy(binary(), directory.join("restamp-linux-amd64")).unwrap();
    complete(&directory).ok();
    let mut krew = Command::new(given("KREW_BIN"));
    krew.envs([("KREW_OS", "linux"), ("KREW_ARCH", "amd64"), ("KREW_NO_UPGRADE_CHECK", "1")]).env("KREW_ROOT", &root);
    run(krew
        .args(["install", "--manifest=restamp.yaml", "--archive=restamp-linux-amd64.tar.gz"])
        .current_dir(directory))
    .ok();
    let help = run(Command::new(root.join("bin/kubectl-restamp")).arg("--help")).ok();
    assert!(help.contains("Usage: kubectl restamp"), "{help}");
}
