//! The benchmark's cluster, and the tools that run against it.

use std::{
    fs::File,
    io::{Read as _, Seek as _},
    ops::Range,
    process::Command,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::harness::{
    api::path,
    control_plane::{ControlPlane, SYSTEM},
    manifest::{Manifest, deployment},
    process::{Process, given, run},
    restamp::{self, Restamp, await_webhook},
    service::Service,
    text,
};

/// The user of the peers and of the command line. Like restamp's own, it goes through RBAC and the audit log.
pub const GUEST: &str = "confined";
/// The end of a bake costs a list of pods and a write, which would count towards whatever is measured five minutes later.
/// It is a variable, since an earlier release would refuse the flag.
const ENDLESS_BAKE: &str = "RESTAMP_BAKE=24h";
/// As a variable, which an earlier release ignores.
const NO_STAGES: &str = "RESTAMP_STAGE_PAUSE=0";
/// restamp delivers a change as soon as it sees it, as the peers do.
const AT_ONCE: [&str; 4] = ["--settle=0s", "--storm-brake=false", NO_STAGES, ENDLESS_BAKE];
pub const AFTER_SETTLING: [&str; 4] = ["--settle=5s", "--storm-brake=false", NO_STAGES, ENDLESS_BAKE];
/// The harness would shorten the settle time.
pub const DEFAULTS: [&str; 1] = ["--settle=5s"];
const AS_IN_THE_IMAGE: &str = "MALLOC_ARENA_MAX=1";
const QUIET: Duration = Duration::from_millis(1500);
const LONGEST_BUSY: Duration = Duration::from_mins(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Restamp,
    /// Two replicas, and the API server calls the one that does not lead.
    Follower,
    /// An earlier restamp, to compare with.
    Released,
    Reloader,
    Wave,
    UnlimitedWave,
}

impl Tool {
    pub const ALL: [Self; 6] =
        [Self::Restamp, Self::Follower, Self::Released, Self::Reloader, Self::Wave, Self::UnlimitedWave];

    pub fn name(self) -> &'static str {
        match self {
            Self::Restamp => "restamp",
            Self::Follower => "restamp, via a follower",
            Self::Released => "restamp, released",
            Self::Reloader => "Reloader",
            Self::Wave => "Wave",
            Self::UnlimitedWave => "Wave, no rate limit",
        }
    }

    /// Where its binary is, unless that is this build's.
    fn variable(self) -> Option<&'static str> {
        match self {
            Self::Restamp | Self::Follower => None,
            Self::Released => Some("RELEASED_RESTAMP_BIN"),
            Self::Reloader => Some("RELOADER_BIN"),
            Self::Wave | Self::UnlimitedWave => Some("WAVE_BIN"),
        }
    }

    /// It is some build of restamp, with one replica.
    pub fn is_a_build(self) -> bool {
        matches!(self, Self::Restamp | Self::Released)
    }

    /// It takes minutes for a fan-out.
    pub fn is_rate_limited(self) -> bool {
        matches!(self, Self::Reloader | Self::Wave)
    }

    pub fn is_given(self) -> bool {
        self.variable().is_none_or(|variable| std::env::var_os(variable).is_some())
    }
}

pub enum Running {
    Restamp(Restamp),
    Pair { leader: Restamp, follower: Restamp, _service: Service },
    Peer(Process),
}

impl Running {
    pub fn process(&self) -> &Process {
        match self {
            Self::Restamp(leader) | Self::Pair { leader, .. } => &leader.process,
            Self::Peer(process) => process,
        }
    }

    /// The replica that answers the API server.
    pub fn webhook(&self) -> Option<&Restamp> {
        match self {
            Self::Restamp(replica) | Self::Pair { follower: replica, .. } => Some(replica),
            Self::Peer(_) => None,
        }
    }
}

pub struct Rig {
    pub plane: ControlPlane,
    /// As far as it has been read.
    audit: Mutex<File>,
}

impl Rig {
    /// No workload controller and no kubelet runs: on a small machine they would be most of what is measured.
    pub fn start() -> Self {
        let mut plane = ControlPlane::with("ttl", &[]);
        plane.kubelet = Arc::default();
        Self::on(plane)
    }

    /// With the workload controllers, and the stand-in kubelet, whose pods can crash.
    pub fn with_pods() -> Self {
        Self::on(ControlPlane::start())
    }

    fn on(plane: ControlPlane) -> Self {
        plane.grant(GUEST, None, "everything", &json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
        Self { audit: Mutex::new(File::open(plane.directory.join("audit.log")).unwrap()), plane }
    }

    pub fn run(&self, tool: Tool) -> Running {
        self.run_with(tool, &AT_ONCE)
    }

    /// A peer has its own defaults, whatever the flags.
    pub fn run_with(&self, tool: Tool, flags: &[&str]) -> Running {
        self.uninstall();
        let flags = [&["--leader-elect", AS_IN_THE_IMAGE], flags].concat();
        match tool.variable() {
            None if tool == Tool::Restamp => Running::Restamp(Restamp::start(&self.plane, &flags)),
            None => {
                let service = Service::start();
                let replica = || {
                    let replica =
                        Restamp::spawn(&self.plane.kubeconfig("restamp"), &[&flags[..], &[&service.flag()]].concat());
                    replica.await_ready();
                    replica
                };
                let (leader, follower) = (replica(), replica());
                service.route([follower.admission_port]);
                await_webhook(&self.plane);
                Running::Pair { leader, follower, _service: service }
            }
            Some(variable) if tool == Tool::Released => {
                let released = Restamp::spawn_binary(&given(variable), &self.plane.kubeconfig("restamp"), &flags);
                released.await_ready();
                await_webhook(&self.plane);
                Running::Restamp(released)
            }
            Some(variable) => {
                let mut command = Command::new(given(variable));
                self.plane.aim(&mut command).env("KUBECONFIG", self.plane.kubeconfig(GUEST));
                command.args((tool == Tool::UnlimitedWave).then_some("--update-rate=Inf"));
                Running::Peer(Process::spawn("peer", &mut command))
            }
        }
    }

    /// Removes what a restamp that was killed has left in the way.
    pub fn uninstall(&self) {
        for object in ["mutatingwebhookconfiguration/restamp", "lease/restamp"] {
            self.plane.api.delete(&path(SYSTEM, object));
        }
    }

    /// The requests that the tools have made since the last look. Watches, and those for the Lease, do not count.
    pub fn requests(&self) -> Vec<Value> {
        parse(self.audit_lines())
    }

    /// The same, once there has been none for a while.
    pub fn await_quiet(&self) -> Vec<Value> {
        let (mut lines, started) = (self.audit_lines(), Instant::now());
        while started.elapsed() < LONGEST_BUSY {
            std::thread::sleep(QUIET);
            let more = self.audit_lines();
            if more.is_empty() {
                return parse(lines);
            }
            lines.extend(more);
        }
        panic!("the tool does not come to rest; it last sent {:?}", lines.last());
    }

    /// The requests that `act` leads to.
    pub fn requests_for(&self, act: impl FnOnce()) -> Vec<Value> {
        self.await_quiet();
        act();
        self.await_quiet()
    }

    /// Parsing waits, since it would take the CPU from what is measured.
    fn audit_lines(&self) -> Vec<String> {
        let log = &mut *self.audit.lock().unwrap();
        let counts = |line: &&str| ![r#""resource":"leases""#, r#""verb":"watch""#].iter().any(|it| line.contains(it));
        let mut unread = String::new();
        log.read_to_string(&mut unread).unwrap();
        // The API server may be halfway through a line.
        let (whole, half) = unread.rsplit_once('\n').unwrap_or(("", &unread));
        log.seek_relative(-i64::try_from(half.len()).unwrap()).unwrap();
        whole.lines().filter(counts).map(str::to_owned).collect()
    }

    /// The command line, as a user who may do anything.
    pub fn command(&self, tool: Tool, arguments: &str) -> String {
        let mut command = Command::new(tool.variable().map_or_else(restamp::binary, given));
        self.plane.aim(&mut command).env("KUBECONFIG", self.plane.kubeconfig(GUEST));
        run(command.args(arguments.split(' '))).ok()
    }

    pub fn namespace(&self, name: &str) {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.plane.api.apply("", &namespace, "bench").ok();
    }
}

fn parse(lines: Vec<String>) -> Vec<Value> {
    lines.into_iter().filter_map(|line| line.parse().ok()).collect()
}

pub fn timestamp(field: &Value) -> Timestamp {
    text(field).parse().unwrap()
}

/// For every tool at once.
pub fn opted_in(name: &str) -> Manifest {
    deployment(name)
        .replicas(0)
        .with("reloader.stakater.com/auto", "true")
        .with("wave.pusher.com/update-on-config-change", "true")
}

/// 16 at a time.
pub fn each(range: Range<usize>, act: impl Fn(usize) + Sync) {
    let next = Mutex::new(range);
    let take = || next.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| std::iter::from_fn(take).for_each(&act));
        }
    });
}
