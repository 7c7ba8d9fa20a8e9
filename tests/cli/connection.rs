//! restamp reaches a cluster wherever kubectl does, and by the same way. The real kubectl runs beside it.

mod certificates;
mod credentials;
mod kuberc;
mod relay;
mod spelling;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use self::{
    certificates::{a_client_certificate_of_version_1_is_taken, a_servers_own_certificate_may_stand_for_its_authority},
    credentials::{
        a_token_file_is_read_again_when_it_rotates, a_token_file_is_read_as_kubectl_reads_it,
        credentials_are_sent_only_where_kubectl_sends_them,
    },
    kuberc::{
        a_kubeconfig_cannot_get_around_kuberc, a_kuberc_that_cannot_be_understood_allows_no_plugin,
        kuberc_decides_which_plugins_run, kuberc_is_found_where_kubectl_finds_it,
    },
    relay::{Handshake, LOGIN_IN_URL, Relay, Visit},
    spelling::{a_kubeconfig_may_be_written_in_any_way_that_kubectl_takes, an_empty_field_is_unset},
};
use crate::{
    harness::{
        chat::Chat,
        lab::Lab,
        manifest::deployment,
        process::{Output, free_port, run, scratch, tool},
        proxy::{Fault, Proxy},
        restamp::Restamp,
        text, wait_until,
    },
    stage::{lab, private},
};

scenarios![[
    a_proxy_is_used_exactly_when_kubectl_uses_it,
    a_failure_says_what_to_check_and_shows_no_password,
    kubeconfig_files_are_merged_as_kubectl_merges_them,
    an_empty_field_is_unset,
    a_kubeconfig_may_be_written_in_any_way_that_kubectl_takes,
    credentials_are_sent_only_where_kubectl_sends_them,
    a_token_file_is_read_as_kubectl_reads_it,
    a_token_file_is_read_again_when_it_rotates,
    a_client_certificate_of_version_1_is_taken,
    a_servers_own_certificate_may_stand_for_its_authority,
    kuberc_decides_which_plugins_run,
    kuberc_is_found_where_kubectl_finds_it,
    a_kuberc_that_cannot_be_understood_allows_no_plugin,
    a_kubeconfig_cannot_get_around_kuberc,
    an_exec_plugin_runs_once_unless_its_answer_expires,
    a_plugin_that_fails_is_named_and_never_quoted,
    a_busy_api_server_is_asked_again_within_a_bound,
    the_controller_works_through_a_proxy,
    the_controller_starts_on_a_busy_server_and_renews_a_refused_token,
]];

/// Go sends nothing for `localhost` or 127.0.0.1 through a proxy. This is loopback too, and is not exempt.
const REMOTE: &str = "LOCALHOST";

type Variables<'a> = &'a [(&'a str, &'a str)];

/// A kubeconfig to vary.
#[derive(Clone)]
struct Kubeconfig(Value);

impl Kubeconfig {
    fn read(file: &Path) -> Self {
        Self(serde_json::from_slice(&fs::read(file).unwrap()).unwrap())
    }

    fn admin(lab: &Lab) -> Self {
        Self::read(&lab.plane.kubeconfig("admin"))
    }

    fn cluster(mut self, field: &str, value: &str) -> Self {
        self.0["clusters"][0]["cluster"][field] = json!(value);
        self
    }

    fn remote(self, lab: &Lab) -> Self {
        self.cluster("server", &format!("https://{REMOTE}:{}", lab.plane.port)).cluster("tls-server-name", "127.0.0.1")
    }

    fn behind(self, front: &Relay) -> Self {
        self.cluster("server", &format!("https://{}", front.address))
    }

    fn user(mut self, user: Value) -> Self {
        self.0["users"][0]["user"] = user;
        self
    }

    fn token(&self) -> &str {
        text(&self.0["users"][0]["user"]["token"])
    }

    fn port(&self) -> u16 {
        text(&self.0["clusters"][0]["cluster"]["server"]).rsplit(':').next().unwrap().parse().unwrap()
    }

    fn file(&self) -> PathBuf {
        file_with(&self.0.to_string())
    }
}

fn file_with(content: &str) -> PathBuf {
    let file = scratch("file").join("content");
    fs::write(&file, content).unwrap();
    file
}

fn run_with(command: &mut Command, kubeconfig: &Path, variables: Variables) -> Output {
    for name in ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.env_remove("KUBERC").env_remove("KUBECTL_KUBERC");
    run(command.env("KUBECONFIG", kubeconfig).envs(variables.iter().copied()))
}

fn restamp(lab: &Lab, kubeconfig: &Path, variables: Variables) -> Output {
    run_with(&mut lab.restamp_command(&["status"]), kubeconfig, variables)
}

fn kubectl(lab: &Lab, kubeconfig: &Path, variables: Variables) -> Output {
    run_with(lab.plane.aim(&mut tool("kubectl")).args(["get", "--raw", &lab.path("deployment")]), kubeconfig, variables)
}

/// A namespace with something to find in it.
fn furnished() -> Lab {
    let lab = lab();
    lab.create(&deployment("web").replicas(0).auto());
    lab
}

fn works(output: &Output) -> bool {
    output.code == Some(0) && output.stdout.contains("web")
}

#[track_caller]
fn assert_works(output: &Output) {
    assert!(works(output), "{output:?}");
}

/// Takes named cases that kubectl must take, and fails with all that restamp refuses.
#[track_caller]
fn assert_both_take<'a>(lab: &Lab, cases: impl IntoIterator<Item = (&'a str, PathBuf)>) {
    let mut refused = Vec::new();
    for (case, kubeconfig) in cases {
        let output = kubectl(lab, &kubeconfig, &[]);
        assert!(works(&output), "kubectl refuses {case}: {output:?}");
        let output = restamp(lab, &kubeconfig, &[]);
        refused.extend((!works(&output)).then(|| format!("{case}: {}", output.stderr)));
    }
    assert!(refused.is_empty(), "restamp refuses:\n{}", refused.concat());
}

fn a_proxy_is_used_exactly_when_kubectl_uses_it() {
    let lab = furnished();
    let port = lab.plane.port;
    let relays = [
        Relay::start(Handshake::Connect, None, port),
        Relay::start(Handshake::Connect, Some(relay::tls(&lab.plane.directory, None)), port),
        Relay::start(Handshake::Socks5, None, port),
    ];
    let [plain, secure, socks] = [0, 1, 2];
    let url = |scheme: &str, relay: usize| format!("{scheme}://{}", relays[relay].address);
    let with_login = |scheme: &str, relay: usize| url(scheme, relay).replace("//", &format!("//{LOGIN_IN_URL}@"));
    let check = |kubeconfig: &Kubeconfig, variables: Variables, through: Option<(usize, bool)>| {
        let mut expected = [vec![], vec![], vec![]];
        if let Some((relay, logged_in)) = through {
            expected[relay].push(Visit { target: format!("{REMOTE}:{port}"), logged_in });
        }
        for (name, program) in [("kubectl", kubectl as fn(_, &_, _) -> _), ("restamp", restamp)] {
            assert_works(&program(&lab, &kubeconfig.file(), variables));
            assert_eq!(relays.each_ref().map(Relay::take_visits), expected, "{name} {variables:?} {}", kubeconfig.0);
        }
    };

    let (remote, http) = (Kubeconfig::admin(&lab).remote(&lab), with_login("http", plain));
    check(&remote, &[("HTTPS_PROXY", &http)], Some((plain, true)));
    check(&remote, &[("https_proxy", &relays[plain].address), ("NO_PROXY", "localhost:1,")], Some((plain, false)));
    check(&remote, &[("HTTPS_PROXY", &with_login("https", secure))], Some((secure, true)));
    check(&remote, &[("HTTPS_PROXY", &url("socks5h", socks))], Some((socks, false)));

    check(&remote, &[("HTTPS_PROXY", &http), ("no_proxy", "<local>, 10.*,,localhost,")], None);
    check(&remote, &[("HTTPS_PROXY", "not a proxy"), ("NO_PROXY", "*")], None);
    check(&remote, &[("HTTP_PROXY", &http), ("ALL_PROXY", &http)], None);
    check(&Kubeconfig::admin(&lab), &[("HTTPS_PROXY", &http)], None);

    let own = |url: &str| remote.clone().cluster("proxy-url", url);
    check(&own(&http), &[("NO_PROXY", "*")], Some((plain, true)));
    check(&own(&with_login("socks5", socks)), &[("HTTPS_PROXY", &http)], Some((socks, true)));
}

fn a_failure_says_what_to_check_and_shows_no_password() {
    let lab = lab();
    let [http, socks] = [Handshake::Connect, Handshake::Socks5].map(|it| Relay::start(it, None, lab.plane.port));
    let (remote, dead) = (Kubeconfig::admin(&lab).remote(&lab), format!("127.0.0.1:{}", free_port()));
    let fails = |kubeconfig: &Path, variables: Variables, parts: &[&str]| {
        let said = restamp(&lab, kubeconfig, variables).fails_with(parts);
        assert!(!said.contains("hunter2") && said.lines().count() == 1, "{said}");
    };
    for (scheme, address, cause) in [
        ("http", &dead, "refused"),
        ("socks5", &dead, "refused"),
        ("http", &http.address, "authorization required"),
        ("socks5", &socks.address, "auth"),
    ] {
        let (url, shown) = (format!("{scheme}://me:hunter2@{address}"), format!("the proxy {scheme}://{address}: "));
        fails(&remote.file(), &[("HTTPS_PROXY", &url)], &[&shown, cause, "or add LOCALHOST to NO_PROXY"]);
        fails(&remote.clone().cluster("proxy-url", &url).file(), &[], &[&shown, cause, "check the kubeconfig's"]);
    }
    fails(&remote.file(), &[("HTTPS_PROXY", &format!("ftp://me:hunter2@{dead}"))], &["use http, https or socks5"]);
    fails(&remote.file(), &[("HTTPS_PROXY", &format!("http://me:hunter2#@{dead}"))], &["percent-encode"]);
    let server = format!("https://me:hunter2@{dead}");
    fails(&remote.cluster("server", &server).file(), &[], &[&format!("server at https://{dead}/: ")]);
    let malformed = format!("clusters:\n- name: local\n  cluster: {{proxy-url: 'http://me:hunter2@{dead}' ]\n");
    fails(&file_with(&malformed), &[], &["is malformed at line 3"]);
    fails(&file_with("users: [{name: me, user: {as-groups: hunter2}}]"), &[], &["is malformed at"]);
    fails(&Kubeconfig::admin(&lab).user(json!({"token": "hunter2\nhunter2"})).file(), &[], &["not one line"]);
}

fn kubeconfig_files_are_merged_as_kubectl_merges_them() {
    let lab = furnished();
    let (admin, missing) = (Kubeconfig::admin(&lab), scratch("none").join("config"));
    let list = |files: &[&Path]| PathBuf::from(std::env::join_paths(files).unwrap());
    let (good, bad) = (admin.file(), admin.clone().user(json!({"token": "wrong"})).file());
    let (empty, unset) = (file_with(""), file_with("apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nusers: null"));
    let plain = Proxy::start(&lab.plane, Fault::None);
    let bare = admin.cluster("server", &format!("127.0.0.1:{}", Kubeconfig::read(&plain.kubeconfig).port())).file();
    for files in [list(&[&missing, Path::new(""), &good, &missing]), list(&[&empty, &unset, &good, &bad]), bare] {
        assert_works(&kubectl(&lab, &files, &[]));
        assert_works(&restamp(&lab, &files, &[]));
    }
    kubectl(&lab, &list(&[&bad, &good]), &[]).fails_with(&["logged in"]);
    restamp(&lab, &list(&[&bad, &good]), &[]).fails_with(&["Unauthorized"]);

    let name = missing.to_str().unwrap();
    restamp(&lab, &missing, &[]).fails_with(&[&format!("there is no {name}")]);
    lab.restamp(&["status", "--kubeconfig", name]).fails_with(&[&format!("cannot read {name}")]);
}

/// An exec plugin that notes what it is asked, and gives its answers in turn. The last one repeats.
struct Plugin {
    user: Value,
    questions: PathBuf,
}

impl Plugin {
    const VERSION: &str = "client.authentication.k8s.io/v1";

    fn answering(statuses: &[Value]) -> Self {
        let answer = |status| json!({"apiVersion": Self::VERSION, "kind": "ExecCredential", "status": status});
        let answers: Vec<_> = statuses.iter().map(|status| answer(status).to_string()).collect();
        Self::running(r#"printf '%s\n' "$ANSWERS" | head -n "$(wc -l <"$0")" | tail -n 1"#, &answers.join("\n"))
    }

    fn running(script: &str, answers: &str) -> Self {
        let questions = file_with("");
        let exec = json!({
            "apiVersion": Self::VERSION, "interactiveMode": "IfAvailable", "provideClusterInfo": true,
            "command": "sh", "args": ["-c", format!(r#"echo "$KUBERNETES_EXEC_INFO" >>"$0"; {script}"#), questions],
            "env": [{"name": "ANSWERS", "value": answers}],
        });
        Self { user: json!({"exec": exec}), questions }
    }

    fn questions(&self) -> Vec<Value> {
        let questions = fs::read_to_string(&self.questions).unwrap();
        questions.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

fn an_exec_plugin_runs_once_unless_its_answer_expires() {
    let lab = furnished();
    let admin = Kubeconfig::admin(&lab);
    let runs = |kubeconfig: &Kubeconfig, statuses: &[Value]| {
        let plugin = Plugin::answering(statuses);
        assert_works(&restamp(&lab, &kubeconfig.clone().user(plugin.user.clone()).file(), &[]));
        plugin.questions()
    };
    let (token, past) = (admin.token(), "2001-01-01T00:00:00Z");
    let soon = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(55);
    assert_eq!(runs(&admin, &[json!({"token": token, "expirationTimestamp": soon})]).len(), 1);
    assert_eq!(runs(&admin, &[json!({"token": "old", "expirationTimestamp": past}), json!({"token": token})]).len(), 2);

    let mut plugin = Plugin::answering(&[json!({"token": token})]);
    json_patch::merge(&mut plugin.user, &json!({"username": "", "token": "", "client-certificate-data": ""}));
    assert_works(&kubectl(&lab, &admin.clone().user(plugin.user.clone()).file(), &[]));
    assert_works(&restamp(&lab, &admin.clone().user(plugin.user.clone()).file(), &[]));
    let mut asked_by_kubectl = plugin.questions().remove(0);
    asked_by_kubectl["spec"]["cluster"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    assert_eq!(runs(&admin, &[json!({"token": token})]), [asked_by_kubectl]);

    // A front that takes one client certificate, as Teleport's does.
    let [old, new] = ["old", "new"].map(|name| rcgen::generate_simple_self_signed([name.to_owned()]).unwrap());
    let behind = Proxy::start(&lab.plane, Fault::None);
    let tls = relay::tls(&lab.plane.directory, Some(new.cert.der()));
    let front = Relay::start(Handshake::None, Some(tls), Kubeconfig::read(&behind.kubeconfig).port());
    let fronted = admin.clone().behind(&front);
    let [mut old, new] = [old, new]
        .map(|it| json!({"clientCertificateData": it.cert.pem(), "clientKeyData": it.signing_key.serialize_pem()}));
    old["expirationTimestamp"] = json!(past);
    assert_eq!(runs(&fronted, std::slice::from_ref(&new)).len(), 1);
    assert_eq!(runs(&fronted, &[old, new]).len(), 2);
}

fn a_plugin_that_fails_is_named_and_never_quoted() {
    let lab = furnished();
    let with = |user: Value| Kubeconfig::admin(&lab).user(user).file();
    for (script, parts) in [
        (r#"echo "$ANSWERS"; echo session over >&2; exit 3"#, &["session over\n", "plugin sh failed", "status: 3"][..]),
        (r#"echo "{\"status\": {\"token\": [\"$ANSWERS\"""#, &["plugin sh printed no ExecCredential"]),
    ] {
        let plugin = Plugin::running(script, "hunter2");
        let said = restamp(&lab, &with(plugin.user.clone()), &[]).fails_with(parts);
        assert!(!said.contains("hunter2") && plugin.questions().len() == 1, "{said}");
    }
    let mut absent = json!({"exec": {
        "apiVersion": Plugin::VERSION, "interactiveMode": "Never", "command": "absent", "installHint": "ask Ann for it",
    }});
    restamp(&lab, &with(absent.clone()), &[]).fails_with(&["cannot start", "plugin absent", "ask Ann for it"]);
    absent["token"] = json!(Kubeconfig::admin(&lab).token());
    assert_works(&kubectl(&lab, &with(absent.clone()), &[]));
    assert_works(&restamp(&lab, &with(absent), &[]));
}

fn a_busy_api_server_is_asked_again_within_a_bound() {
    let lab = furnished();
    let proxy = Proxy::start(&lab.plane, Fault::Busy { refusals: 3, retry_after: 0 });
    assert_works(&restamp(&lab, &proxy.kubeconfig, &[]));
    assert_works(&kubectl(&lab, &proxy.kubeconfig, &[]));

    let proxy = Proxy::start(&lab.plane, Fault::Busy { refusals: 11, retry_after: 0 });
    restamp(&lab, &proxy.kubeconfig, &[]).fails_with(&["Too many requests"]);
    kubectl(&lab, &proxy.kubeconfig, &[]).fails_with(&["TooManyRequests"]);

    proxy.set(Fault::Busy { refusals: u64::MAX, retry_after: 3600 });
    restamp(&lab, &proxy.kubeconfig, &[]).fails_with(&["Too many requests"]);
}

fn the_controller_works_through_a_proxy() {
    let (lab, chat) = (private(), Chat::start());
    let chat_port = chat.url.parse::<http::Uri>().unwrap().port_u16().unwrap();
    let [to_cluster, to_chat] = [lab.plane.port, chat_port].map(|port| Relay::start(Handshake::Socks5, None, port));
    let flags = [
        &format!("HTTPS_PROXY=socks5://{LOGIN_IN_URL}@{}", to_cluster.address),
        &format!("HTTP_PROXY=socks5h://{LOGIN_IN_URL}@{}", to_chat.address),
        "NO_PROXY=.test",
        &format!("--notify-url=http://{REMOTE}:{chat_port}"),
        "--webhook=false",
        "--log-level=trace",
    ];
    let restamp = Restamp::spawn(&Kubeconfig::read(&lab.plane.kubeconfig("restamp")).remote(&lab).file(), &flags);
    restamp.await_ready();
    lab.set("secret/db", "1");
    let web = lab.deploy(&deployment("web").replicas(0).auto().reads("secret/db"));
    lab.await_mark(&web, "applied", "");
    lab.set("secret/db", "2");
    chat.await_message(&["Restarted", &lab.namespace]);
    for relay in [to_cluster, to_chat] {
        assert!(matches!(&relay.take_visits()[..], [Visit { logged_in: true, .. }]));
    }
    assert!(!restamp.process.log().contains("hunter2"));
}

fn the_controller_starts_on_a_busy_server_and_renews_a_refused_token() {
    let lab = private();
    let proxy = Proxy::start(&lab.plane, Fault::Busy { refusals: 1, retry_after: 0 });
    let plugin = Plugin::answering(&[json!({"token": "never expires"})]);
    let plain = Kubeconfig::read(&proxy.kubeconfig);
    let front = Relay::start(Handshake::None, Some(relay::tls(&lab.plane.directory, None)), plain.port());
    let kubeconfig = plain.behind(&front).user(plugin.user.clone()).file();
    let mut restamp = Restamp::spawn(&kubeconfig, &["--webhook=false"]);
    wait_until("restamp to start or to end", || restamp.http("/readyz").is_some() || restamp.process.has_ended());
    assert!(!restamp.process.has_ended());
    proxy.set(Fault::None);
    restamp.await_ready();
    assert_eq!(plugin.questions().len(), 1);

    proxy.set(Fault::Refuse("deployments", 401));
    wait_until("the plugin to run again", || plugin.questions().len() > 1);
}
