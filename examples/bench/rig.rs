//! The benchmark's cluster, and the tools that run against it.

use std::{
    fs::File,
    io::{BufRead as _, BufReader},
    ops::Range,
    process::Command,
    sync::Mutex,
    time::Duration,
};

use serde_json::json;

use crate::harness::{
    api::path,
    control_plane::{ControlPlane, SYSTEM},
    manifest::{Manifest, deployment},
    process::{Process, given},
    restamp::{Restamp, await_webhook},
    service::Service,
    wait_until,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Restamp,
    /// Two replicas, and the API server calls the one that does not lead.
    Follower,
    Reloader,
    Wave,
    UnlimitedWave,
}

impl Tool {
    pub const ALL: [Self; 5] = [Self::Restamp, Self::Follower, Self::Reloader, Self::Wave, Self::UnlimitedWave];

    pub fn name(self) -> &'static str {
        match self {
            Self::Restamp => "restamp",
            Self::Follower => "restamp, via a follower",
            Self::Reloader => "Reloader",
            Self::Wave => "Wave",
            Self::UnlimitedWave => "Wave, no rate limit",
        }
    }

    /// Where a peer's binary is.
    fn variable(self) -> Option<&'static str> {
        match self {
            Self::Restamp | Self::Follower => None,
            Self::Reloader => Some("RELOADER_BIN"),
            Self::Wave | Self::UnlimitedWave => Some("WAVE_BIN"),
        }
    }

    pub fn is_peer(self) -> bool {
        self.variable().is_some()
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
    /// The audit log as far as it has been read, and the requests in that.
    audit: Mutex<(BufReader<File>, usize)>,
}

impl Rig {
    /// No workload controller runs: on a small machine it would be most of what is measured.
    pub fn start() -> Self {
        let plane = ControlPlane::with("ttl", &[]);
        Self { audit: Mutex::new((BufReader::new(File::open(plane.directory.join("audit.log")).unwrap()), 0)), plane }
    }

    pub fn run(&self, tool: Tool) -> Running {
        self.uninstall();
        let flags = ["--leader-elect", "--settle=0s", "--storm-brake=false"];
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
            Some(variable) => {
                let mut command = Command::new(given(variable));
                self.plane.aim(&mut command).args((tool == Tool::UnlimitedWave).then_some("--update-rate=Inf"));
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

    /// Waits until restamp has made no request for a while, and returns how many it has made. Those for the Lease do not count.
    pub fn await_quiet(&self) -> usize {
        let (log, requests) = &mut *self.audit.lock().unwrap();
        let mut more = || log.lines().filter(|line| !line.as_ref().unwrap().contains(r#""resource":"leases""#)).count();
        *requests += more();
        wait_until("restamp to rest", || {
            std::thread::sleep(Duration::from_millis(1500));
            let more = more();
            *requests += more;
            more == 0
        });
        *requests
    }

    pub fn namespace(&self, name: &str) {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.plane.api.apply("", &namespace, "bench").ok();
    }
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
