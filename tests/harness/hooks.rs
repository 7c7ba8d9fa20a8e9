//! Plays the containers of the hooks that run restamp, since the kubelet's stand-in runs none.

use std::{panic::resume_unwind, thread};

use serde_json::{Value, json};

use super::{
    api::JSON,
    control_plane::write_kubeconfig,
    items,
    lab::Lab,
    process::{Output, scratch},
    text, wait_for,
};

impl Lab {
    /// Returns what `during` does, and the output of each hook that has run meanwhile.
    pub fn playing_hooks<T: Send>(&self, during: impl FnOnce() -> T + Send) -> (T, Vec<Output>) {
        thread::scope(|scope| {
            let (during, mut outputs) = (scope.spawn(during), Vec::new());
            let next = || match self.list("pod?labelSelector=job-name&fieldSelector=status.phase%3DRunning").pop() {
                None if !during.is_finished() => Err("none runs".to_owned()),
                pod => Ok(pod),
            };
            while let Some(pod) = wait_for("a hook, or the end of what runs it", next) {
                let output = self.run_container(&pod);
                let status = json!({"status": {"phase": if output.code == Some(0) { "Succeeded" } else { "Failed" }}});
                self.patch(&format!("pod/{}/status", text(&pod["metadata"]["name"])), &status);
                outputs.push(output);
            }
            (during.join().unwrap_or_else(|panic| resume_unwind(panic)), outputs)
        })
    }

    /// Runs restamp with the pod's arguments, and the rights of its service account.
    pub fn run_container(&self, pod: &Value) -> Output {
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest"});
        let url = self.path(&format!("serviceaccount/{}/token", text(&pod["spec"]["serviceAccountName"])));
        let token = self.plane.api.send("POST", &url, JSON, &request).ok().body["status"]["token"].take();
        let (kubeconfig, server) = (scratch("hook").join("config"), format!("https://127.0.0.1:{}", self.plane.port));
        write_kubeconfig(&kubeconfig, &server, &self.plane.directory.join("server.crt"), text(&token));
        let arguments: Vec<_> = items(&pod["spec"]["containers"][0]["args"]).iter().map(text).collect();
        self.restamp_as(&kubeconfig, &arguments)
    }
}
