//! One kubeconfig, in the many ways that people and tools write it.

use std::{fs, os::unix::fs::symlink};

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Kubeconfig, Plugin, assert_both_take, file_with, furnished};
use crate::harness::process::{find, scratch};

const CLUSTER: &str = "/clusters/0/cluster";
const USER: &str = "/users/0/user";
const EXEC: &str = "/users/0/user/exec";

impl Kubeconfig {
    fn with(&self, parent: &str, field: &str, value: Value) -> Self {
        let mut changed = self.clone();
        changed.0.pointer_mut(parent).unwrap()[field] = value;
        changed
    }
}

pub fn an_empty_field_is_unset() {
    let lab = furnished();
    let (admin, authority) = (Kubeconfig::admin(&lab), fs::read(lab.plane.directory.join("server.crt")).unwrap());
    let inline = admin.clone().cluster("certificate-authority-data", &BASE64_STANDARD.encode(authority));
    // kubectl lets only the older version leave out `interactiveMode`.
    let version = "client.authentication.k8s.io/v1beta1";
    let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": admin.token()}});
    let plugin = Plugin::running(r#"echo "$ANSWERS""#, &answer.to_string());
    let by_plugin = admin.clone().user(plugin.user).with(EXEC, "apiVersion", json!(version));
    let fields: [(_, _, &[&str]); 7] = [
        (&admin, CLUSTER, &["certificate-authority-data", "tls-server-name", "proxy-url"]),
        (&inline, CLUSTER, &["certificate-authority"]),
        (&admin, "/contexts/0/context", &["namespace"]),
        (&by_plugin, USER, &["token", "tokenFile", "username", "password", "as", "as-uid"]),
        (&by_plugin, USER, &["client-certificate", "client-certificate-data", "client-key", "client-key-data"]),
        (&by_plugin, EXEC, &["interactiveMode", "installHint"]),
        (&admin, "", &["apiVersion", "kind"]),
    ];
    let cases = fields.iter().flat_map(|(kubeconfig, parent, fields)| {
        fields.iter().map(|field| (*field, kubeconfig.with(parent, field, json!("")).file()))
    });
    let null = by_plugin.with(EXEC, "provideClusterInfo", Value::Null);
    assert_both_take(&lab, cases.chain([("null", null.file())]));
}

pub fn a_kubeconfig_may_be_written_in_any_way_that_kubectl_takes() {
    let lab = furnished();
    let (admin, authority) = (Kubeconfig::admin(&lab), fs::read(lab.plane.directory.join("server.crt")).unwrap());
    let trusting =
        |data: &str| admin.clone().cluster("certificate-authority", "").cluster("certificate-authority-data", data);
    let mut wrapped = BASE64_STANDARD.encode(&authority) + "\n";
    wrapped.insert(76, '\n');
    let damaged = [b"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n", &authority[..]].concat();

    let contexts = json!([admin.0["contexts"][0], {"name": "unfinished", "context": {"namespace": "shop"}}]);
    let twice = admin.0.to_string().replacen('{', "{\"current-context\": \"other\", ", 1);
    let utf16 = file_with("");
    fs::write(&utf16, format!("\u{feff}{}", admin.0).encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())
        .unwrap();

    let plugin = Plugin::answering(&[json!({"token": admin.token()})]);
    let by_plugin = admin.clone().user(plugin.user);
    let answer = json!({"apiVersion": Plugin::VERSION, "kind": "ExecCredential", "status": {"token": admin.token()}});
    let with_variables = |script: &str, variables: Value| {
        let arguments = json!(["-c", format!(r#"{script} echo "$0""#), answer.to_string()]);
        by_plugin.with(EXEC, "args", arguments).with(EXEC, "env", variables).file()
    };

    let directory = scratch("relative");
    fs::create_dir(directory.join("kube")).unwrap();
    fs::write(directory.join("kube/ca.crt"), &authority).unwrap();
    symlink(find("sh").unwrap(), directory.join("sh")).unwrap();
    let relative = by_plugin.with(EXEC, "command", json!("../sh")).cluster("certificate-authority", "ca.crt");
    fs::write(directory.join("kube/config"), relative.0.to_string()).unwrap();

    assert_both_take(
        &lab,
        [
            ("base64 on several lines", trusting(&wrapped).file()),
            ("a damaged certificate in the bundle", trusting(&BASE64_STANDARD.encode(damaged)).file()),
            ("a key with no certificate", admin.with(USER, "client-key-data", json!("AAAA")).file()),
            ("another context with no cluster", admin.with("", "contexts", contexts).file()),
            ("a field that is given twice", file_with(&twice)),
            ("UTF-16", utf16),
            ("relative paths", directory.join("kube/config")),
            ("a PATH that lacks the plugin", with_variables("", json!([{"name": "PATH", "value": scratch("empty")}]))),
            ("an empty variable", with_variables(r#"[ -z "$HOME" ] &&"#, json!([{"name": "HOME", "value": ""}]))),
        ],
    );
}
