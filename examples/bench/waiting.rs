//! What workloads cost while they wait for an earlier stage, which here never ends.

use std::{thread::sleep, time::Duration};

use jiff::Timestamp;

use crate::{
    cluster::{LARGE, PER_NAMESPACE, home},
    consumers::CONFIG_MAP,
    controllers::finish_rollout,
    harness::{api::path, manifest::source, text},
    report::Report,
    rig::{DEFAULTS, Rig, Tool, each, opted_in, timestamp},
};

const FIRST_STAGE: usize = 2;
const IDLE: Duration = Duration::from_mins(1);
/// Nothing is sent during the settle time, which is longer than the rig takes for being at rest.
const SETTLE: Duration = Duration::from_secs(6);

pub fn measure(report: &mut Report) {
    for (count, name) in [(LARGE.workloads, "5,000 waiting"), (4 * LARGE.workloads, "20,000 waiting")] {
        let rig = Rig::start();
        let running = rig.run_with(Tool::Restamp, &DEFAULTS);
        let (api, homes) = (&rig.plane.api, (0..count).step_by(PER_NAMESPACE).map(home).collect::<Vec<_>>());
        let write_copies = |value| {
            each(0..homes.len(), |n| {
                drop(api.apply(&homes[n], &source(CONFIG_MAP, &[("value", value)]).0, "bench").ok())
            });
        };
        homes.iter().for_each(|home| rig.namespace(home));
        write_copies("old");
        each(0..count, |n| {
            let web = opted_in(&format!("web-{n}")).replicas(1).reads(CONFIG_MAP);
            finish_rollout(&rig, &api.create(&home(n), &web.0).ok().body);
        });

        rig.await_quiet();
        let started = Timestamp::now();
        write_copies("new");
        sleep(SETTLE);
        let requests = rig.await_quiet();
        let last = requests.iter().filter(|it| it["verb"] == "patch").map(|it| timestamp(&it["stageTimestamp"])).max();
        let idle = rig.requests_for(|| sleep(IDLE));

        let workloads = homes.iter().flat_map(|home| api.list(&path(home, "deployment")));
        let pending = workloads.map(|web| text(&web["metadata"]["annotations"]["restamp.dev/pending"]).to_owned());
        assert_eq!(pending.filter(|line| line.contains("stage")).count(), count - FIRST_STAGE);

        let mut add = |measure: &str, figure: f64| report.add(&measure.replace("{}", name), "restamp", figure);
        add("Until every hold is written, {}, s", last.unwrap().duration_since(started).as_secs_f64());
        add("Requests until then, {}", requests.len() as f64);
        add("Requests in an idle minute, {}", idle.len() as f64);
        add("Peak memory, {}, MiB", running.process().peak_memory());
    }
}
