//! A real control plane on loopback: etcd, kube-apiserver and kube-controller-manager.
//!
//! Two things are stand-ins. [`kubelet`] marks pods ready and remembers the config that each would
//! have read. [`rollouts`] does the least of what the Argo Rollouts controller does, for when the
//! real one is not at hand. Nothing here uses restamp's own code.

pub mod api;
pub mod argo_cd;
pub mod chart;
pub mod chat;
pub mod control_plane;
pub mod git;
mod hooks;
pub mod kubelet;
pub mod lab;
pub mod mirror;
mod objects;
pub mod other_webhook;
pub mod process;
pub mod proxy;
mod readiness;
pub mod restamp;
pub mod rollouts;
pub mod service;
pub mod traffic;

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use serde_json::Value;

pub use self::objects::{items, manifest, text};

/// Generous, since it is reached only by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Polls until `probe` gives a value. Its error says what it saw instead.
///
/// A probe that is slow, because it starts a program or because the cores are busy, runs less often. It would
/// otherwise take the CPU from what it waits for.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(20));
    loop {
        let probed = Instant::now();
        match probe() {
            Ok(value) => return value,
            Err(seen) if started.elapsed() > PATIENCE => panic!("timed out waiting for {what}: {seen}"),
            Err(_) => std::thread::sleep((probed.elapsed() * 4).clamp(pause, Duration::from_millis(500))),
        }
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()).ok_or_else(|| "not yet".to_owned()));
}

/// The API server keeps the times of writes to the second.
pub fn await_next_second() {
    let now = jiff::Timestamp::now().as_second();
    wait_until("the next second", || jiff::Timestamp::now().as_second() > now);
}

/// The documents of a YAML stream.
pub fn documents(yaml: &str) -> Vec<Value> {
    let parse = |document: &str| serde_saphyr::from_str::<Value>(document).unwrap_or_else(|why| panic!("{why}"));
    let has_content = |document: &&str| document.lines().any(|line| !line.trim().is_empty() && !line.starts_with('#'));
    format!("\n{yaml}").split("\n---").filter(has_content).map(parse).filter(Value::is_object).collect()
}
