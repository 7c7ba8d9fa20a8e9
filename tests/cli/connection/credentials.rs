//! Which credentials a request carries.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::{Router, http::HeaderMap};
use http::StatusCode;
use serde_json::json;

use super::{
    Kubeconfig, Plugin, assert_both_take, file_with, furnished, kubectl,
    relay::{self, Handshake, Relay},
    restamp,
};
use crate::{
    harness::{
        RUNTIME, control_plane::RESTAMP_USER, manifest::deployment, process::scratch, restamp::Restamp, wait_until,
    },
    stage::{lab, private},
};

/// A plain HTTP server that refuses each request, and notes the headers that say who sent it.
struct Listener {
    port: u16,
    heard: Arc<Mutex<Vec<String>>>,
    task: tokio::task::JoinHandle<std::io::Result<()>>,
}

impl Listener {
    fn start() -> Self {
        let socket = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (port, heard) = (socket.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let notes = heard.clone();
        let refuse = async move |headers: HeaderMap| {
            let values = ["authorization", "impersonate-user"].iter().filter_map(|name| headers.get(*name));
            notes.lock().unwrap().push(values.map(|value| value.to_str().unwrap()).collect::<Vec<_>>().join(" as "));
            StatusCode::FORBIDDEN
        };
        Self { port, heard, task: RUNTIME.spawn(axum::serve(socket, Router::new().fallback(refuse)).into_future()) }
    }

    /// The different senders since the last call.
    fn take(&self) -> Vec<String> {
        let mut heard = std::mem::take(&mut *self.heard.lock().unwrap());
        heard.dedup();
        heard
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub fn credentials_are_sent_only_where_kubectl_sends_them() {
    let (lab, listener) = (lab(), Listener::start());
    let front = Relay::start(Handshake::None, Some(relay::tls(&lab.plane.directory, None)), listener.port);
    let plugin = Plugin::answering(&[json!({"token": "hunter2"})]);
    // It is valid until 2100, so kubectl does not ask the issuer for another.
    let id_token = "e30.eyJleHAiOjQxMDI0NDQ4MDB9.e30";
    let oidc = json!({"id-token": id_token, "client-id": "me", "idp-issuer-url": format!("https://{}", front.address)});
    let users = [
        (json!({"token": "hunter2"}), "Bearer hunter2", ""),
        (json!({"tokenFile": file_with("hunter2")}), "Bearer hunter2", ""),
        (json!({"username": "me", "password": "hunter2"}), "Basic bWU6aHVudGVyMg==", ""),
        (json!({"username": "me", "password": ""}), "Basic bWU6", ""),
        (json!({"auth-provider": {"name": "oidc", "config": oidc}}), &format!("Bearer {id_token}"), ""),
        (plugin.user.clone(), "Bearer hunter2", ""),
        (json!({"token": "hunter2", "as": "ann"}), "Bearer hunter2 as ann", "ann"),
    ];
    let check = |kubeconfig: Kubeconfig, expected: &str| {
        for (name, program) in [("kubectl", kubectl as fn(_, &_, _) -> _), ("restamp", restamp)] {
            program(&lab, &kubeconfig.file(), &[]);
            assert_eq!(listener.take(), [expected], "{name} {}", kubeconfig.0);
        }
    };
    for (scheme, (user, _, in_the_clear)) in
        ["http://", "HTTP://", ""].iter().flat_map(|it| users.iter().map(move |user| (it, user)))
    {
        let server = format!("{scheme}127.0.0.1:{}", listener.port);
        check(Kubeconfig::admin(&lab).cluster("server", &server).user(user.clone()), in_the_clear);
    }
    assert!(plugin.questions().is_empty());
    for (user, over_tls, _) in users {
        check(Kubeconfig::admin(&lab).behind(&front).user(user), over_tls);
    }
}

pub fn a_token_file_is_read_as_kubectl_reads_it() {
    let lab = furnished();
    let admin = Kubeconfig::admin(&lab);
    let (token, missing) = (admin.token(), scratch("none").join("token"));
    let cases = [
        ("a newline", json!({"tokenFile": file_with(&format!("{token}\n"))})),
        ("other white space", json!({"tokenFile": file_with(&format!("\t{token} \r\n"))})),
        ("a stale token", json!({"tokenFile": file_with(token), "token": "stale"})),
        ("a missing file beside a token", json!({"tokenFile": missing, "token": token})),
        ("an empty file beside a token", json!({"tokenFile": file_with("\n"), "token": token})),
    ];
    assert_both_take(&lab, cases.map(|(case, user)| (case, admin.clone().user(user).file())));

    for (file, cause) in [(missing, "No such file"), (file_with(""), "empty")] {
        let kubeconfig = admin.clone().user(json!({"tokenFile": file})).file();
        kubectl(&lab, &kubeconfig, &[]).fails_with(&[]);
        restamp(&lab, &kubeconfig, &[]).fails_with(&[file.to_str().unwrap(), cause]);
    }
}

pub fn a_token_file_is_read_again_when_it_rotates() {
    let lab = private();
    let [first, second] = ["admin", "restamp"].map(|user| Kubeconfig::read(&lab.plane.kubeconfig(user)));
    let file = file_with(&format!("{}\n", first.token()));
    let kubeconfig = first.user(json!({"tokenFile": file, "token": "stale"})).file();
    let restamp = Restamp::spawn(&kubeconfig, &["--webhook=false"]);
    restamp.await_ready();

    // The audit log has what the second user does, and nothing of the first.
    let await_write_by_second = |name: &str| {
        let workload = lab.deploy(&deployment(name).replicas(0).auto().reads("secret/db"));
        lab.await_mark(&workload, "applied", "");
        let path = format!("/namespaces/{}/deployments/{name}", lab.namespace);
        wait_until("a write with the new token", || !lab.plane.audit_naming(RESTAMP_USER, &path).is_empty());
    };
    lab.set("secret/db", "1");
    fs::write(&file, format!("{}\n", second.token())).unwrap();
    await_write_by_second("web");
    fs::remove_file(&file).unwrap();
    await_write_by_second("worker");
}
