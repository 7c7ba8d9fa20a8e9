//! What restamp costs the API server: its requests, and the time that a write waits for its webhook.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::{
    consumers::{CONFIG_MAP, Consumers, FAN_OUT, LONGEST_WAIT, SECRET},
    controllers::pod_of,
    harness::{
        api::{JSON, path},
        manifest::deployment,
        restamp::Restamp,
    },
    report::{Report, quantile, seconds},
    rig::{Rig, Tool, each},
};

const ROUNDS: usize = 5;
const CALLS: usize = 10_000;

pub fn measure(tools: &[Tool], report: &mut Report) {
    let rig = Rig::start();
    for &tool in tools.iter().filter(|tool| matches!(tool, Tool::Restamp | Tool::Follower)) {
        let running = rig.run(tool);
        let mut costs = Costs { rig: &rig, webhook: running.webhook().unwrap(), tool, report };
        costs.of_restarts();
        costs.of_pins();
    }
}

struct Costs<'a> {
    rig: &'a Rig,
    webhook: &'a Restamp,
    tool: Tool,
    report: &'a mut Report,
}

impl Costs<'_> {
    fn of_restarts(&mut self) {
        let consumers = Consumers::ready(self.rig, 1);
        let (api, namespace) = (&self.rig.plane.api, &consumers.namespace);
        self.count("Requests for one restart, its Event included", || restart(&consumers, SECRET));
        self.count("Requests when it has ended, its Event included", || consumers.finish_rollouts());
        self.count("Requests in 30 idle seconds, but for the Lease", || sleep(Duration::from_secs(30)));
        self.count("Requests for 200 writes to an unfollowed Secret", || {
            each(0..200, |_| consumers.write("secret/churn"))
        });

        let calls = || self.webhook.metric("restamp_admission_duration_seconds_count");
        let before = calls();
        each(0..200, |n| drop(api.create(namespace, &deployment(&format!("other-{n}")).0).ok()));
        self.add("Webhook calls for 200 workloads that have not opted in", calls() - before);

        let web = api.get(&path(namespace, "deployment/web-0")).ok().body;
        let update = json!({
            "uid": "1", "kind": {"group": "apps", "kind": "Deployment"}, "operation": "UPDATE", "namespace": namespace,
            "object": web, "oldObject": web,
        });
        self.time("Webhook round trip for a write left alone, p99 ms", &update, false);

        let crowd = Consumers::ready(self.rig, FAN_OUT);
        self.count("Requests for 1,000 restarts that share the source", || restart(&crowd, SECRET));
    }

    fn of_pins(&mut self) {
        let consumers = Consumers::pinned(self.rig, 1);
        self.count("Requests for one pinned restart", || restart(&consumers, CONFIG_MAP));

        let web = self.rig.plane.api.get(&path(&consumers.namespace, "deployment/web-0")).ok().body;
        let create = json!({
            "uid": "1", "kind": {"group": "", "kind": "Pod"}, "operation": "CREATE", "namespace": consumers.namespace,
            "object": pod_of(&web, "pod"),
        });
        let requests = self.time("Webhook round trip for a pinned pod, p99 ms", &create, true);
        self.add("Requests for those pods", requests as f64);

        let crowd = Consumers::pinned(self.rig, FAN_OUT);
        let requests = self.count("Requests for 1,000 pinned restarts", || restart(&crowd, CONFIG_MAP));
        let is_a_copy = |it: &&Value| it["verb"] == "create" && it["objectRef"]["resource"] == "configmaps";
        self.add("Of those, creations of a snapshot", requests.iter().filter(is_a_copy).count() as f64);
    }

    fn count(&mut self, measure: &str, act: impl FnOnce()) -> Vec<Value> {
        let requests = self.rig.requests_for(act);
        self.add(measure, requests.len() as f64);
        requests
    }

    /// Returns how many requests restamp made meanwhile.
    fn time(&mut self, measure: &str, request: &Value, is_patched: bool) -> usize {
        let (webhook, body) = (self.webhook.webhook(&self.rig.plane), json!({"request": request}).to_string());
        let path = crate::harness::restamp::admission_path(&self.rig.plane);
        let call = || {
            let response = &webhook.send_bytes("POST", &path, JSON, body.clone().into()).body["response"];
            assert!(response["uid"] == "1" && response["patch"].is_string() == is_patched, "{response}");
        };
        let rig = self.rig;
        let round = || self.add(measure, quantile((0..CALLS).map(|_| seconds(call) * 1000.0), 0.99));
        rig.requests_for(|| std::iter::repeat_with(round).take(ROUNDS).for_each(drop)).len()
    }

    fn add(&mut self, measure: &str, figure: f64) {
        self.report.add(measure, self.tool.name(), figure);
    }
}

fn restart(consumers: &Consumers, source: &str) {
    assert!(consumers.change(source, LONGEST_WAIT).is_some());
}
