//! The proxy before Docker and Podman, against a stand-in engine that runs outside the task.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::symlink;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, thread};

use iop_guard::{Guard, Sandbox};
use serde_json::{Value, json};

use crate::host::*;

/// Echoes each body. A container or a volume is named after the file that holds its description.
fn engine(host: &Host, socket: &Path) {
    fs::create_dir_all(socket.parent().unwrap()).unwrap();
    let (listener, root) = (UnixListener::bind(socket).unwrap(), host.root.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let root = root.clone();
            thread::spawn(move || answer(client, &root));
        }
    });
}

fn answer(mut client: UnixStream, root: &Path) -> std::io::Result<()> {
    let mut input = BufReader::new(client.try_clone()?);
    let lines = input.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|it| !it.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|it| it.strip_prefix(name));
    let mut body = vec![0; header("Content-Length: ").map_or(0, |it| it.parse().unwrap())];
    input.read_exact(&mut body)?;
    if header("Upgrade: ").is_some() {
        client
            .write_all(b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")?;
        let count = std::io::copy(&mut input, &mut client)?;
        return write!(client, "{count} bytes");
    }
    if let Some(line) = head.first().filter(|it| it.contains("/stop")) {
        fs::File::create_new(root.join("stopped"))?.write_all(line.as_bytes())?;
    }
    let mut status = 200;
    if let Some(path) = head.first().and_then(|it| it.strip_prefix("GET /")) {
        let described = fs::read(root.join(path.split(['/', ' ']).nth(1).unwrap()));
        (status, body) = described.map_or((404, Vec::new()), |it| (200, it));
    }
    write!(client, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n", body.len())?;
    client.write_all(&body)
}

/// A host whose paths JSON can hold, with a task that starts at the workspace's path.
struct Docked {
    host: Host,
    sandbox: Sandbox,
    socket: PathBuf,
}

impl Docked {
    fn new(guard: Guard) -> Self {
        let host = Host::with_state("state".as_ref());
        let sandbox = Sandbox { cwd: host.workspace.clone(), ..host.sandbox(guard, "a") };
        let socket = host.root.join("run/engine.sock");
        engine(&host, &socket);
        Self { host, sandbox, socket }
    }

    fn sh(&self, script: &str) -> Command {
        let mut command = self.host.sh(&self.sandbox, script);
        command.env("DOCKER_HOST", format!("unix://{}", self.socket.display()));
        command
    }

    /// `@W` is the workspace, `@V` the view and `@R` the directory of both, also in the answer.
    fn post(&self, route: &str, document: Value) -> Value {
        self.post_as(self.sh(POST), route, document)
    }

    fn post_as(&self, mut command: Command, route: &str, document: Value) -> Value {
        let view = self.host.view("a");
        let names = [("@W", &self.host.workspace), ("@V", &view), ("@R", &self.host.root)];
        let names = names.map(|(name, path)| (name, path.to_str().unwrap()));
        let body =
            names.iter().fold(document.to_string(), |it, (name, path)| it.replace(name, path));
        command.env("HEADER", if route == CREATE { "Transfer-Encoding: chunked" } else { "A: b" });
        let answer = stdout(command.env("ROUTE", route).env("BODY", body));
        let answer = names.iter().fold(answer, |it, (name, path)| it.replace(path, name));
        serde_json::from_str(&answer).unwrap()
    }

    fn bind(&self, entry: &str) -> Value {
        let answer = self.post(CREATE, json!({"HostConfig": {"Binds": [entry]}}));
        answer.get("message").unwrap_or(&answer["HostConfig"]["Binds"]).clone()
    }
}

const CREATE: &str = "v1.43/containers/create?name=x";
const POST: &str = r#"curl -sS --unix-socket "${SOCKET:-${DOCKER_HOST#unix://}}" \
    -H "$HEADER" --data-binary "$BODY" "http://engine/$ROUTE""#;

#[track_caller]
fn assert_says(answer: &Value, text: &str) {
    assert!(
        answer.to_string().contains("iop-agent: ") && answer.to_string().contains(text),
        "{answer}"
    );
}

#[test]
fn every_way_to_name_the_workspace_names_the_view() {
    let requests = |top: &str| {
        let volume = json!({"type": "none", "o": "bind", "device": format!("{top}/data")});
        let docker = json!({"Labels": {"device": "@W"}, "Env": ["A=@W"], "hostconfig": {
            "binds": [format!("{top}:/src:ro,z"), "named:/data", "/usr:/usr", "/anonymous"],
            "Mounts": [
                {"Type": "bind", "Source": format!("{top}/new/dir"), "Target": "@W"},
                {"Type": "volume", "VolumeOptions": {"DriverConfig": {"Options": volume}}},
        ]}});
        let podman = json!({"rootfs": top, "mounts": [{"source": top, "destination": "/src"}],
            "overlay_volumes": [{"source": top, "destination": "/o"}]});
        let mounts = json!({"Mounts": [{"Source": top, "Target": "/src"}]});
        [
            (CREATE, docker),
            ("v4.0.0/libpod/containers/create", podman.clone()),
            ("v4.0.0/libpod/pods/create", podman),
            ("volumes/create", json!({"DriverOpts": volume})),
            ("volumes/create", json!({"DriverOpts": {"o": format!("lowerdir=/usr:{top},ro")}})),
            ("services/x/update", json!({"TaskTemplate": {"ContainerSpec": mounts}})),
        ]
    };
    as_each_user(|| {
        for guard in GUARDS {
            let task = Docked::new(guard);
            for ((route, asked), (_, expected)) in requests("@W").into_iter().zip(requests("@V")) {
                assert_eq!(task.post(route, asked), expected);
            }
            symlink(&task.host.workspace, task.host.root.join("link")).unwrap();
            symlink(task.host.workspace.join("file"), task.host.view("a").join("absolute"))
                .unwrap();
            for source in ["@R/link/file", "@W/../app/./file", "@W/absolute", "@V/file"] {
                assert_eq!(task.bind(&format!("{source}:/f")), json!(["@V/file:/f"]));
            }
        }
    });
}

#[test]
fn a_container_gets_the_tasks_temporary_files() {
    let task = Docked::new(Guard::Namespace);
    let script = format!(r#"touch $TMPDIR/f; BODY=$(echo "$BODY" | sed "s|@T|$TMPDIR|"); {POST}"#);
    let answer = task.post_as(task.sh(&script), CREATE, json!({"Binds": ["@T/f:/f"]}));
    assert_eq!(answer, json!({"Binds": ["@R/state/tmp/a/tmp/f:/f"]}));
}

#[test]
fn what_cannot_be_translated_is_refused_and_shares_stay_read_only() {
    let mut task = Docked::new(Guard::Namespace);
    assert_says(&task.bind("@W/..:/all"), "holds the real workspace");
    assert_says(&task.bind("@R/state/views/b/app:/b"), "other tasks");
    assert_says(&task.post("libpod/play/kube", json!({"hostPath": "@W"})), "hostPath");
    assert_says(&task.post("libpod/build?t=x&volume=a", json!({})), "--volume");

    let (real, placeholder) = (task.host.workspace.join("file"), task.host.view("a").join("file"));
    task.sandbox.shares.push((real, placeholder));
    assert_eq!(task.bind("@W:/src"), json!(["@V:/src", "@W/file:/src/file:ro"]));
    assert_eq!(task.bind("@W/file:/f:rw,z"), json!(["@W/file:/f:z,ro"]));
}

#[test]
fn a_container_on_the_real_tree_takes_no_command_from_a_task() {
    let task = Docked::new(Guard::Namespace);
    let (host, describe) =
        (&task.host, |name, it: Value| write(task.host.root.join(name), &it.to_string()));
    describe("users", json!({"Mounts": [{"Source": host.workspace.join("src")}]}));
    describe("others", json!({"Mounts": [{"Source": host.view("b")}]}));
    describe("bound", json!({"Options": {"device": host.workspace}}));
    describe("indirect", json!({"Mounts": [{"Name": "bound", "Source": "/var/lib/x"}]}));
    describe("own", json!({"Mounts": [{"Source": host.view("a")}, {"Name": "plain"}]}));
    for name in ["users", "others", "indirect"] {
        assert_says(
            &task.post(&format!("containers/{name}/exec"), json!({})),
            "not this task's view",
        );
        let request = json!({"HostConfig": {"VolumesFrom": [format!("{name}:ro")]}});
        assert_says(&task.post(CREATE, request), "not this task's view");
    }
    assert_says(&task.bind("bound:/src"), "volume bound");
    assert_eq!(task.post("containers/own/exec", json!({"Cmd": ["ls"]})), json!({"Cmd": ["ls"]}));
}

#[test]
fn an_attached_stream_runs_both_ways_and_ends_one_way_at_a_time() {
    let client = r#"import os, socket, threading
link = socket.socket(socket.AF_UNIX); link.connect(os.environ["DOCKER_HOST"][7:])
link.sendall(b"POST /exec/1/start HTTP/1.1\r\nHost: e\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 2\r\n\r\n{}")
output = link.makefile("rb"); assert b" 101 " in output.readline()
while output.readline().strip(): pass
link.sendall(b"one\n"); assert output.readline() == b"one\n"
data = os.urandom(3 << 20)
threading.Thread(target=lambda: (link.sendall(data), link.shutdown(socket.SHUT_WR))).start()
assert output.read(len(data)) == data; print(output.read().decode())"#;
    let task = Docked::new(Guard::Namespace);
    let said = stdout(task.sh(r#"python3 -c "$CLIENT""#).env("CLIENT", client));
    assert_eq!(said, format!("{} bytes\n", (3 << 20) + 4));
}

#[test]
fn contexts_and_usual_sockets_lead_to_the_proxy() {
    as_each_user(|| {
        let task = Docked::new(Guard::Namespace);
        let (root, request) = (&task.host.root, json!({"Binds": ["@W:/src"]}));
        let context = json!({"Name": "mine", "Endpoints": {"docker": {"Host": format!("unix://{}", task.socket.display())}}});
        write(root.join("home/.docker/contexts/meta/1/meta.json"), &context.to_string());
        write(root.join("home/.docker/config.json"), r#"{"currentContext": "mine"}"#);
        let usual =
            ["run/docker.sock", "run/podman/podman.sock", "home/.docker/desktop/docker.sock"];
        let usual = usual.map(|it| root.join(it));
        usual.iter().for_each(|it| engine(&task.host, it));
        for socket in usual.iter().chain([&task.socket, &PathBuf::new()]) {
            let mut command = task.sh(POST);
            command.env_remove("DOCKER_HOST").env("SOCKET", socket);
            assert_eq!(
                task.post_as(command, CREATE, request.clone()),
                json!({"Binds": ["@V:/src"]})
            );
        }
    });
}

#[test]
fn podman_gets_a_service_outside_the_task_when_it_is_first_used() {
    as_each_user(|| {
        let task = Docked::new(Guard::Namespace);
        let (bin, seen) = (task.host.root.join("bin"), task.host.root.join("seen"));
        let podman = r#"cat "$IOP_W/file" > "$IOP_R/seen"; ln -s "$IOP_R/run/engine.sock" "${4#unix://}"
            trap 'echo ended >> "$IOP_R/seen"; exit' TERM; while sleep .05; do :; done"#;
        write_program(&bin.join("podman"), podman);
        let sh = |script: &str| {
            let mut command = task.sh(&format!("SOCKET=${{CONTAINER_HOST#unix://}}; {script}"));
            command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
            command
        };
        stdout(&mut sh("true"));
        assert!(!seen.exists());
        let answer = task.post_as(sh(POST), CREATE, json!({"Binds": ["@W:/src"]}));
        assert_eq!(answer, json!({"Binds": ["@V:/src"]}));
        eventually(|| read(&seen) == "workspace\nended\n");

        write_program(&bin.join("podman"), "exit 1");
        assert_says(&task.post_as(sh(POST), CREATE, json!({})), "podman system service");
    });
}

#[test]
fn a_container_on_a_fixed_port_is_known_after_its_command_and_can_be_stopped() {
    let task = Docked::new(Guard::Namespace);
    let (server, scratch) =
        (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), &task.sandbox.scratch);
    let port = server.local_addr().unwrap().port();
    for (id, port) in [("fixed", port), ("ranged", task.sandbox.port), ("any", 0)] {
        let request =
            json!({"Id": id, "PortBindings": {"80/tcp": [{"HostPort": port.to_string()}]}});
        assert_eq!(task.post(CREATE, request.clone()), request);
    }
    assert_eq!(iop_guard::container_ports(scratch), [port]);
    iop_guard::stop_fixed_port_containers(scratch).unwrap();
    assert_eq!(read(task.host.root.join("stopped")), "POST /containers/fixed/stop?t=2 HTTP/1.1");
    assert!(iop_guard::container_ports(scratch).is_empty());
}
