//! Child processes that cannot outlive the tests, however those end.

use std::{
    fs::{self, File},
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicU32, Ordering},
    },
};

use tokio::net::TcpSocket;

/// Every child joins the process group of this shell, which waits on a pipe from us. When the pipe
/// closes, after kill -9 as much as after a normal end, it takes the group and the files with it.
const REAPER: &str =
    r#"trap '' TERM; cat >/dev/null; kill -TERM 0; rm -rf "$1" || { sleep 1; rm -rf "$1"; }; kill -KILL 0"#;

struct Reaper {
    shell: Mutex<Child>,
    group: i32,
    scratch: PathBuf,
}

static SHELL: LazyLock<Reaper> = LazyLock::new(|| {
    let memory = Path::new("/dev/shm");
    let parent = if memory.is_dir() { memory.to_owned() } else { std::env::temp_dir() };
    let scratch = tempfile::Builder::new().prefix("restamp-").tempdir_in(parent).unwrap().keep();
    let mut shell = Command::new("sh");
    shell.args(["-c", REAPER, "reaper"]).arg(&scratch).process_group(0);
    let shell = shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    Reaper { group: shell.id().try_into().unwrap(), shell: shell.into(), scratch }
});

/// Ends every process that was started here.
pub fn reap() {
    let mut shell = SHELL.shell.lock().unwrap();
    drop(shell.stdin.take());
    shell.wait().unwrap();
}

pub fn unique(stem: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{stem}-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn scratch(stem: &str) -> PathBuf {
    let directory = SHELL.scratch.join(unique(stem));
    fs::create_dir(&directory).unwrap();
    directory
}

/// Below the ephemeral range, where no outgoing connection can take it first.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || 12_000 + (std::process::id() * 997 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
    let mut ports = std::iter::repeat_with(|| u16::try_from(next()).unwrap()).take(20_000);
    // A child that another thread is just starting holds a copy of this socket, and one that listened would keep the port.
    let is_free = |port: &u16| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], *port).into()).is_ok()
    };
    ports.find(is_free).expect("a free port")
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Where `scripts/tools` has put a program, or else where PATH has it.
pub fn find(name: &str) -> Option<PathBuf> {
    let tools = std::env::var_os("TEST_TOOLS").map_or_else(|| project("target/tools"), PathBuf::from).join("bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::iter::once(tools).chain(std::env::split_paths(&path)).map(|dir| dir.join(name)).find(|file| file.is_file())
}

pub fn tool(name: &str) -> Command {
    Command::new(find(name).unwrap_or_else(|| panic!("{name} is not installed; `make test` installs it")))
}

/// A path that an environment variable gives.
pub fn given(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set")).into()
}

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output, provided that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error, provided that it exited with 1 and has said each of these.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) -> String {
        assert!(
            self.code == Some(1) && parts.iter().all(|part| self.stderr.contains(part)),
            "no {parts:?} in {self:?}"
        );
        self.stderr
    }
}

pub fn run(command: &mut Command) -> Output {
    let output = command.process_group(SHELL.group).output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Killed when it is dropped. If that is because a test failed, the end of its log is shown.
pub struct Process {
    child: Child,
    name: String,
    log: PathBuf,
}

impl Process {
    pub fn spawn(name: &str, command: &mut Command) -> Self {
        let log = SHELL.scratch.join(unique(name)).with_extension("log");
        let file = File::create(&log).unwrap();
        command.process_group(SHELL.group).stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);
        Self {
            child: command.spawn().unwrap_or_else(|why| panic!("cannot start {name}: {why}")),
            name: name.into(),
            log,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn await_log(&self, part: &str) {
        super::wait_until(&format!("{part:?} in the log of {}", self.name), || self.log().contains(part));
    }

    /// The most that it has had resident, in MiB.
    pub fn peak_memory(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        kib.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
    }

    pub fn signal(&self, signal: &str) {
        run(Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.id())])).ok();
    }

    /// kill -9.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        super::wait_until("the process to end", || self.has_ended());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let had_ended = self.has_ended();
        self.kill();
        // The control plane says much that is of no use, unless it is what has ended.
        if std::thread::panicking() && (had_ended || !(self.name.starts_with("kube-") || self.name == "etcd")) {
            let log = self.log();
            let tail: Vec<_> =
                log.lines().rev().take(20).map(|line| line.chars().take(400).collect::<String>()).collect();
            eprintln!(
                "--- the end of the log of {}\n{}",
                self.name,
                tail.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
    }
}
