//! Promises 1 and 2 while restamp can read Secrets, and cannot watch them.

use crate::{
    harness::{
        lab::Lab,
        manifest::deployment,
        proxy::{Fault, Proxy},
        restamp::{Restamp, await_webhook},
        wait_until,
    },
    stage::private,
};

scenarios![[
    a_restart_takes_along_a_change_that_the_watch_has_yet_to_bring,
    a_source_that_came_and_went_unwatched_is_not_missed,
]];

struct Proxied {
    proxy: Proxy,
    restamp: Restamp,
}

impl Proxied {
    fn start(lab: &Lab) -> Self {
        let proxy = Proxy::start(&lab.plane, Fault::None);
        let restamp = Restamp::spawn(&proxy.kubeconfig, &[]);
        restamp.await_ready();
        await_webhook(&lab.plane);
        Self { proxy, restamp }
    }

    fn blind(&self) {
        self.proxy.set(Fault::BlindToSecrets);
        let is_failing = r#"restamp_watch_up{resource="secrets",within="cluster"} 0"#;
        wait_until("the watch to fail", || self.restamp.http("/metrics").unwrap().1.contains(is_failing));
        self.restamp.await_log("cannot watch secrets: HTTP status 503");
    }
}

fn a_restart_takes_along_a_change_that_the_watch_has_yet_to_bring() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    lab.set("secret/db", "1");
    lab.set("configmap/app", "1");
    let web = lab.deploy(&deployment("web").auto().reads("secret/db").reads("configmap/app"));
    lab.barrier();

    proxied.blind();
    lab.set("secret/db", "2");
    lab.set("configmap/app", "2");
    wait_until("the restart", || lab.rollouts(&web) == 1);
    proxied.proxy.set(Fault::None);
    lab.expect(&web, 1);
}

fn a_source_that_came_and_went_unwatched_is_not_missed() {
    let lab = private();
    let proxied = Proxied::start(&lab);
    let manifest = deployment("web").auto().may_read("secret/extra");
    lab.apply(&manifest);
    lab.expect(&manifest.id(), 0);

    proxied.blind();
    lab.set("secret/extra", "1");
    lab.apply(&manifest.clone().image("app:2"));
    wait_until("the release", || lab.rollouts(&manifest.id()) == 1 && lab.on_current_config(&manifest.id()).is_ok());
    lab.delete("secret/extra");
    // A new API server has no history to resume from.
    lab.plane.restart_api_server(|| {});
    proxied.proxy.set(Fault::None);
    lab.expect(&manifest.id(), 2);
}
