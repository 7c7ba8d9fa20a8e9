//! kuberc's policy on exec plugins. It came with kubectl 1.35, which is newer than the one that the tests have, so
//! these cases follow kubectl's source.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt as _, symlink},
    path::PathBuf,
};

use serde_json::json;

use super::{Kubeconfig, Plugin, Variables, assert_works, file_with, furnished, restamp};
use crate::harness::{
    lab::Lab,
    process::{Output, find, scratch},
};

const HEAD: &str = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n";

fn policy(name: &str) -> String {
    format!("{HEAD}credentialPluginPolicy: {name}\n")
}

fn allowlist(entries: &str) -> String {
    format!("{}credentialPluginAllowlist: [{entries}]\n", policy("Allowlist"))
}

/// Somebody with a home of their own, and the plugin `login` on their `PATH`.
struct User {
    lab: Lab,
    home: PathBuf,
}

impl User {
    fn new() -> Self {
        let home = scratch("home");
        for directory in [".kube", "bin", "other"] {
            fs::create_dir(home.join(directory)).unwrap();
        }
        for link in ["bin/login", "other/login"] {
            symlink(find("sh").unwrap(), home.join(link)).unwrap();
        }
        Self { lab: furnished(), home }
    }

    fn path(&self, in_home: &str) -> String {
        self.home.join(in_home).display().to_string()
    }

    fn set_kuberc(&self, content: &str) {
        fs::write(self.path(".kube/kuberc"), content).unwrap();
    }

    fn run(&self, kubeconfig: &Kubeconfig, variables: Variables) -> Output {
        let (home, path) = (self.path(""), format!("{}:{}", self.path("bin"), std::env::var("PATH").unwrap()));
        restamp(&self.lab, &kubeconfig.file(), &[&[("HOME", &*home), ("PATH", &path)], variables].concat())
    }

    fn log_in(&self, command: &str, variables: Variables) -> (Output, Plugin) {
        let admin = Kubeconfig::admin(&self.lab);
        let mut plugin = Plugin::answering(&[json!({"token": admin.token()})]);
        plugin.user["exec"]["command"] = json!(command);
        (self.run(&admin.user(plugin.user.clone()), variables), plugin)
    }

    #[track_caller]
    fn assert_runs(&self, command: &str, variables: Variables) {
        assert_works(&self.log_in(command, variables).0);
    }

    #[track_caller]
    fn assert_refuses(&self, command: &str, variables: Variables, parts: &[&str]) {
        let (output, plugin) = self.log_in(command, variables);
        assert!(plugin.questions().is_empty(), "{command} ran");
        assert!(!output.fails_with(parts).contains("hunter2"));
    }
}

pub fn kuberc_decides_which_plugins_run() {
    let user = User::new();
    let (on_path, elsewhere) = (user.path("bin/login"), user.path("other/login"));
    let unknown_version = policy("AllowAll").replace("v1beta1", "v9");
    for (kuberc, command) in [
        (policy("DenyAll"), "login"),
        (format!("{unknown_version}---\n{}---\n{}", policy("DenyAll"), policy("AllowAll")), "login"),
        (allowlist("{command: absent}, {command: log}, {command: '*'}"), "login"),
        // Both are links to one program, which makes no difference.
        (allowlist("{command: login}"), &elsewhere),
        (allowlist(&format!("{{command: {elsewhere}}}")), "login"),
    ] {
        user.set_kuberc(&kuberc);
        user.assert_refuses(command, &[], &["credentialPluginPolicy in", &user.path(".kube/kuberc"), "forbids"]);
    }
    for (kuberc, command) in [
        (String::new(), "login"),
        (format!("{HEAD}aliases: [{{name: ls, command: get}}]"), "login"),
        (HEAD.replace("v1beta1", "v1alpha1"), "login"),
        (policy("AllowAll"), "login"),
        (allowlist("{command: absent}, {command: login}"), "login"),
        (allowlist("{name: login}"), &on_path),
        (allowlist(&format!("{{command: {on_path}}}")), "login"),
        (allowlist(&format!("{{command: {elsewhere}}}")), &user.path("bin/../other/login")),
    ] {
        user.set_kuberc(&kuberc);
        user.assert_runs(command, &[]);
    }
}

pub fn kuberc_is_found_where_kubectl_finds_it() {
    let user = User::new();
    let [deny, allow] = ["DenyAll", "AllowAll"].map(|name| file_with(&policy(name)).display().to_string());
    user.assert_runs("login", &[]);
    user.assert_runs("login", &[("HOME", "/dev/null")]);
    user.assert_refuses("login", &[("KUBERC", &deny)], &[&deny]);

    user.set_kuberc(&policy("DenyAll"));
    for variable in [("KUBERC", &*allow), ("KUBERC", "off"), ("KUBECTL_KUBERC", "False")] {
        user.assert_runs("login", &[variable]);
    }
    for variable in [("KUBERC", ""), ("KUBECTL_KUBERC", "0")] {
        user.assert_refuses("login", &[variable], &["forbids"]);
    }
}

pub fn a_kuberc_that_cannot_be_understood_allows_no_plugin() {
    let user = User::new();
    for (kuberc, cause) in [
        (format!("{HEAD}aliases: [{{appendArgs: [--token=hunter2}}"), "malformed at line 3"),
        (policy("DenyAll").replace("Preference", "Preferences"), "no Preference"),
        (policy("denyall"), "must be AllowAll"),
        (policy("Allowlist"), "Allowlist with one"),
        (format!("{HEAD}credentialPluginAllowlist: [{{command: login}}]"), "with no list"),
        (allowlist("{command: login}, {comand: other}"), "has no command"),
        (allowlist("{command: login, name: other}"), "another name"),
        (allowlist("{command: login}, {command: ./login}"), "shortest form"),
    ] {
        user.set_kuberc(&kuberc);
        user.assert_refuses("login", &[], &[cause, &user.path(".kube/kuberc"), "KUBERC=off"]);
    }
    user.assert_refuses("login", &[("KUBERC", &user.path("absent"))], &["cannot read", "absent"]);
    fs::remove_file(user.path(".kube/kuberc")).unwrap();
    fs::create_dir(user.path(".kube/kuberc")).unwrap();
    user.assert_refuses("login", &[], &["cannot read"]);

    // With no plugin to run, kuberc has no say.
    assert_works(&user.run(&Kubeconfig::admin(&user.lab), &[]));
}

pub fn a_kubeconfig_cannot_get_around_kuberc() {
    let user = User::new();
    let (admin, other, mark) = (Kubeconfig::admin(&user.lab), user.path("other/login"), user.home.join("ran"));
    fs::remove_file(&other).unwrap();
    fs::write(&other, format!("#!/bin/sh\n: >{}\n", mark.display())).unwrap();
    fs::set_permissions(&other, Permissions::from_mode(0o755)).unwrap();
    user.set_kuberc(&allowlist("{command: login}"));

    let mut with_path = Plugin::answering(&[json!({"token": admin.token()})]).user;
    with_path["exec"]["command"] = json!("login");
    let path = format!("{}:{}", user.path("other"), std::env::var("PATH").unwrap());
    with_path["exec"]["env"].as_array_mut().unwrap().push(json!({"name": "PATH", "value": path}));
    let provider = json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": other}}});
    let beside_password = json!({"password": "unused", "username": "me", "exec": {"command": other}});
    for (credentials, works) in [(provider, false), (with_path, true), (beside_password, false)] {
        let output = user.run(&admin.clone().user(credentials.clone()), &[]);
        assert!(!mark.exists() && super::works(&output) == works, "{credentials} {output:?}");
    }
}
