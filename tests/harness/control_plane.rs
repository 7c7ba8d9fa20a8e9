//! Starting the real components.

use std::{
    fs::{self, File},
    io::{self, Seek as _, SeekFrom},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, LazyLock, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use serde_json::{Value, json};

use super::{
    api::{self, Api},
    documents, items,
    kubelet::Kubelet,
    process::{Output, Process, find, free_port, project, run, scratch, tool},
    wait_for, wait_until,
};

pub const SYSTEM: &str = "restamp-system";
pub const RESTAMP_USER: &str = "system:serviceaccount:restamp-system:restamp";
/// `podgc` finishes the deletion of a pod that an API server was killed in the middle of.
pub const WORKLOAD_CONTROLLERS: &str = "deployment,replicaset,statefulset,daemonset,job,cronjob,garbagecollector,podgc";

/// Each token, and who it is. `tenant` and `confined` start with no rights.
const USERS: [(&str, &str, &str); 4] = [
    ("admin", "admin", "system:masters"),
    ("restamp", RESTAMP_USER, ""),
    ("tenant", "tenant", ""),
    ("confined", "confined", ""),
];

pub struct ControlPlane {
    pub api: Api,
    pub directory: PathBuf,
    pub port: u16,
    etcd_url: String,
    pub kubelet: Arc<Kubelet>,
    api_server: Component,
    controllers: Component,
    etcd: Component,
}

/// A process that can be started again.
struct Component(&'static str, Mutex<(Process, Command)>);

impl Component {
    fn start(name: &'static str, mut command: Command) -> Self {
        Self(name, (Process::spawn(name, &mut command), command).into())
    }

    /// kill -9, `meanwhile`, and a new start.
    fn restart(&self, meanwhile: impl FnOnce()) {
        let (process, command) = &mut *self.1.lock().unwrap();
        process.kill();
        meanwhile();
        *process = Process::spawn(self.0, command);
    }
}

impl ControlPlane {
    pub fn start() -> Self {
        Self::with(WORKLOAD_CONTROLLERS, &[])
    }

    pub fn with(controllers: &str, api_server_flags: &[&str]) -> Self {
        let _turn = await_turn_to_start();
        let directory = scratch("cluster");
        let (port, etcd_url, peer_url) = (free_port(), loopback(), loopback());
        let mut etcd = tool("etcd");
        (etcd.current_dir(&directory).args(["--data-dir=etcd", "--quota-backend-bytes=8000000000"]))
            .args(["--listen-client-urls", &etcd_url, "--advertise-client-urls", &etcd_url])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .arg(format!("--initial-cluster=default={peer_url}"))
            .env("ETCD_UNSUPPORTED_ARCH", "arm64");
        let etcd = Component::start("etcd", etcd);
        write_credentials(&directory, port);
        let mut command = api_server(&directory, port, &etcd_url);
        command.args(api_server_flags);
        let api_server = Component::start("kube-apiserver", command);
        let api = Api::from_kubeconfig(&directory.join("admin.conf"));
        await_ready(&api);

        let mut command = tool("kube-controller-manager");
        (command.current_dir(&directory).args(["--kubeconfig=admin.conf", "--leader-elect=false", "--secure-port=0"]))
            .args(["--kube-api-qps=1000", "--kube-api-burst=1000"])
            .arg(format!("--controllers={controllers}"));
        let controllers = Component::start("kube-controller-manager", command);
        let kubelet = Kubelet::start(&api);
        let plane = Self { api, directory, port, etcd_url, kubelet, api_server, controllers, etcd };
        plane.furnish();
        plane
    }

    /// A node for DaemonSets, and the shipped RBAC, which is all that restamp gets but for the
    /// right to create its own registration.
    fn furnish(&self) {
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        self.api.create("", &node).ok();
        self.api.create("", &json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})).ok();
        self.apply_file(&project("webhook-config/rbac.yaml"));
        self.apply_file(&project("webhook-config/policy.yaml"));
        let rule = json!({"apiGroups": ["admissionregistration.k8s.io"], "resources": ["mutatingwebhookconfigurations"], "verbs": ["create"]});
        self.grant(RESTAMP_USER, None, "self-registration", &json!([rule]));
    }

    pub fn grant(&self, user: &str, namespace: Option<&str>, name: &str, rules: &Value) {
        let (version, kind) =
            ("rbac.authorization.k8s.io/v1", if namespace.is_some() { "Role" } else { "ClusterRole" });
        let role = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "rules": rules});
        let binding = json!({
            "apiVersion": version, "kind": format!("{kind}Binding"), "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
            "subjects": [{"kind": "User", "name": user}],
        });
        for object in [role, binding] {
            self.api.apply(namespace.unwrap_or_default(), &object, "harness").ok();
        }
    }

    /// Applies a YAML file, or every one in a directory.
    pub fn apply_file(&self, path: &Path) {
        let files = fs::read_dir(path)
            .map_or_else(|_| vec![path.to_owned()], |dir| dir.map(|entry| entry.unwrap().path()).collect());
        let files = files
            .iter()
            .filter(|file| !file.ends_with("kustomization.yaml") && !file.ends_with("README.md"))
            .flat_map(|file| ["-f", file.to_str().unwrap()]);
        self.kubectl(&["apply", "--server-side", "--force-conflicts"].into_iter().chain(files).collect::<Vec<_>>())
            .ok();
        wait_until("every kind to be served", || {
            let is_served = |kind: &Value| {
                items(&kind["status"]["conditions"]).iter().any(|c| c["type"] == "Established" && c["status"] == "True")
            };
            self.api.list("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").iter().all(is_served)
        });
    }

    pub fn apply_yaml(&self, yaml: &str) {
        for object in documents(yaml) {
            self.api.apply("", &object, "harness").ok();
        }
    }

    /// Defines a namespaced kind that keeps whatever it is given.
    pub fn define(&self, api_version: &str, kind: &str, subresources: &Value) {
        let collection = api::collection("", &json!({"apiVersion": api_version, "kind": kind}));
        let ((group, version), plural) = (api_version.split_once('/').unwrap(), collection.rsplit('/').next().unwrap());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources}],
            },
        });
        self.api.apply("", &definition, "harness").ok();
        wait_until("the kind to be served", || self.api.get(&collection).is_ok());
    }

    pub fn kubeconfig(&self, token: &str) -> PathBuf {
        self.directory.join(format!("{token}.conf"))
    }

    /// Points a program at this cluster, as its administrator, and away from the user's own files.
    pub fn aim<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let clean = ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "KUBERNETES_SERVICE_HOST"];
        clean
            .into_iter()
            .fold(command, Command::env_remove)
            .env("KUBECONFIG", self.kubeconfig("admin"))
            .env("HOME", &self.directory)
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Output {
        run(self.aim(&mut tool("kubectl")).args(arguments))
    }

    /// Every request that `user` has made so far.
    pub fn audit(&self, user: &str) -> Vec<Value> {
        self.audit_naming(user, "")
    }

    /// Those that have `part` anywhere in them.
    pub fn audit_naming(&self, user: &str, part: &str) -> Vec<Value> {
        self.audit_from(0, user, part)
    }

    pub fn audit_length(&self) -> u64 {
        fs::metadata(self.directory.join("audit.log")).map_or(0, |log| log.len())
    }

    /// Those past an earlier [`Self::audit_length`]. A shared cluster's log is long, and reading all of it is slow.
    pub fn audit_from(&self, offset: u64, user: &str, part: &str) -> Vec<Value> {
        let Ok(mut file) = File::open(self.directory.join("audit.log")) else { return Vec::new() };
        file.seek(SeekFrom::Start(offset)).unwrap();
        let log = io::read_to_string(file).unwrap_or_default();
        let entries = log.lines().filter(|line| line.contains(part)).filter_map(|line| line.parse::<Value>().ok());
        entries.filter(|entry| entry["user"]["username"] == user).collect()
    }

    /// kill -9, `meanwhile`, and a new start.
    pub fn restart_api_server(&self, meanwhile: impl FnOnce()) {
        self.api_server.restart(meanwhile);
        await_ready(&self.api);
    }

    /// Copies etcd's data, with the control plane stopped.
    pub fn back_up(&self) -> PathBuf {
        let backup = scratch("backup").join("etcd");
        self.while_stopped(|| {
            drop(run(Command::new("cp").arg("-a").args([&self.directory.join("etcd"), &backup])).ok())
        });
        backup
    }

    /// Like `etcdutl snapshot restore` with no `--bump-revision`: the revision goes back too.
    pub fn restore(&self, backup: &Path) {
        self.while_stopped(|| {
            fs::remove_dir_all(self.directory.join("etcd")).unwrap();
            run(Command::new("cp").arg("-a").args([backup, &self.directory])).ok();
        });
    }

    fn while_stopped(&self, meanwhile: impl FnOnce()) {
        self.controllers.restart(|| self.restart_api_server(|| self.etcd.restart(meanwhile)));
    }

    /// Moves etcd's revision on, as other writes would.
    pub fn pass_revisions(&self, count: usize) {
        let etcd = self.etcd_client();
        for _ in 0..count {
            etcd.send("POST", "/v3/kv/put", api::JSON, &json!({"key": "eA==", "value": "eA=="})).ok();
        }
    }

    fn etcd_client(&self) -> Api {
        Api::new(kube::Config::new(self.etcd_url.parse().unwrap()))
    }

    /// Drops etcd's history, so that a watch which resumes has to list again.
    pub fn compact(&self) {
        let revision = self.api.get("/api/v1/namespaces?limit=1").body["metadata"]["resourceVersion"].clone();
        let reply = self.etcd_client().send("POST", "/v3/kv/compaction", api::JSON, &json!({"revision": revision}));
        assert!(reply.is_ok() || reply.body.to_string().contains("compacted"), "{reply:?}");
    }
}

/// Whether the tests have an API server of this version, such as `1.34.3`, or of a later one.
pub fn is_at_least(version: &str) -> bool {
    fn numbers(text: &str) -> Vec<u32> {
        text.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
    }
    static OURS: LazyLock<Option<Vec<u32>>> = LazyLock::new(|| {
        let output = Command::new(find("kube-apiserver")?).arg("--version").output().ok()?;
        Some(numbers(&String::from_utf8_lossy(&output.stdout)))
    });
    *OURS >= Some(numbers(version))
}

/// An API server takes seconds of CPU to start. Many at once on a busy machine outlast a test's patience.
fn await_turn_to_start() -> MutexGuard<'static, ()> {
    static LANES: [Mutex<()>; 3] = [const { Mutex::new(()) }; 3];
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    LANES[NEXT.fetch_add(1, Ordering::Relaxed) % LANES.len()].lock().unwrap_or_else(PoisonError::into_inner)
}

fn loopback() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

fn await_ready(api: &Api) {
    wait_for("the API server", || {
        Some(api.get("/readyz")).filter(api::Reply::is_ok).ok_or_else(|| "not ready".to_owned())
    });
}

pub fn write_kubeconfig(file: &Path, server: &str, authority: &Path, token: &str) {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "local",
        "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": "user", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "user"}}],
    });
    fs::write(file, kubeconfig.to_string()).unwrap();
}

fn write_credentials(directory: &Path, port: u16) {
    let write = |name: &str, content: String| fs::write(directory.join(name), content).unwrap();
    let serving = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    write("server.crt", serving.cert.pem());
    write("server.key", serving.signing_key.serialize_pem());
    write("accounts.pub", serving.signing_key.public_key_pem());

    // Other users of this machine can reach loopback too, so the tokens cannot be guessed.
    let mut tokens = Vec::new();
    for (name, user, group) in USERS {
        let mut token = [0; 16];
        aws_lc_rs::rand::fill(&mut token).unwrap();
        let (file, token) = (directory.join(format!("{name}.conf")), hex::encode(token));
        write_kubeconfig(&file, &format!("https://127.0.0.1:{port}"), &directory.join("server.crt"), &token);
        tokens.push(format!("{token},{user},{name},\"{group}\"\n"));
    }
    write("tokens.csv", tokens.concat());

    let audited = [RESTAMP_USER, "confined"];
    let rules =
        json!([{"level": "Request", "users": audited, "verbs": ["patch"]}, {"level": "Metadata", "users": audited}]);
    let policy =
        json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
    write("audit.json", policy.to_string());
}

fn api_server(directory: &Path, port: u16, etcd_url: &str) -> Command {
    let mut command = tool("kube-apiserver");
    (command.current_dir(directory).args([format!("--etcd-servers={etcd_url}"), format!("--secure-port={port}")]))
        .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"])
        .args(["--tls-cert-file=server.crt", "--tls-private-key-file=server.key", "--token-auth-file=tokens.csv"])
        .args(["--authorization-mode=RBAC", "--service-cluster-ip-range=127.1.0.0/16"])
        .args(["--service-account-key-file=accounts.pub", "--service-account-signing-key-file=server.key"])
        .args(["--service-account-issuer=https://kubernetes.default.svc"])
        .args(["--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"])
        .args(["--audit-policy-file=audit.json", "--audit-log-path=audit.log", "--audit-log-maxsize=4000"]);
    command
}
