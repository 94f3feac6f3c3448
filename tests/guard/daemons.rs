//! Daemons that run outside a task, and servers that run inside one.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use iop_guard::{Guard, Sandbox};

use crate::host::*;

#[test]
fn a_tmux_server_of_the_users_is_out_of_reach() {
    as_each_user(|| {
        let host = Host::new();
        let tmux = |arguments: &[&str]| {
            let mut command = Command::new("tmux");
            command.env_clear().env("PATH", "/usr/bin:/bin").env("SHELL", "/bin/sh");
            stdout(command.env("TMUX_TMPDIR", &host.root).args(arguments))
        };
        let inside = tmux(&["new", "-dPF", "#{socket_path},#{pid},0", "sleep 600"]);
        let script = r#"tmux new -d 'cat "$IOP_W/file" > "$IOP_R/seen"; tmux wait -S done; sleep 600'
            tmux wait done"#;
        let mut command = host.sh(&host.at_home("a"), script);
        command.env("TMUX", inside.trim()).env("TMUX_TMPDIR", &host.root).env("SHELL", "/bin/sh");
        let ran = command.output().unwrap();
        tmux(&["kill-server"]);
        assert!(ran.status.success(), "{ran:?}");
        assert_eq!(read(host.root.join("seen")), "a\n");
    });
}

#[test]
fn the_runtime_directory_has_only_the_users_harmless_sockets() {
    for guard in ALL {
        let host = Host::new();
        write(host.root.join("run/.prettierd"), "");
        let _bus = UnixListener::bind(host.root.join("run/bus")).unwrap();
        let script = r#"cd "$XDG_RUNTIME_DIR"; stat -c %a .; test -S bus; no test -e .prettierd
            touch .prettierd"#;
        for task in ["a", "b"] {
            assert_eq!(stdout(&mut host.sh(&host.sandbox(guard, task), script)), "700\n");
        }
    }
}

#[test]
fn each_task_has_its_own_directories_for_daemons_and_keeps_the_shared_caches() {
    let addresses = [
        ".cache/bazel/_bazel_someone/0123/server/address",
        "bazel base/server/address",
        "linked base/server/address",
        ".buck/buckd/app/address",
        ".codex/app-server-control/address",
        ".local/state/opencode/service.json",
        ".local/state/watchman/someone-state/address",
        "npm/eslint_d/node_modules/eslint/.eslint_d",
    ];
    let kept = [".cache/bazel/_bazel_someone/cache/x", ".local/state/opencode/model.json"];
    as_each_user(|| {
        let host = Host::new();
        let home = host.root.join("home");
        addresses.iter().chain(&kept).for_each(|it| write(home.join(it), "user\n"));
        write(home.join("npm/eslint_d/bin/eslint_d"), "");
        write(host.view("a").join(".bazelrc"), "try-import %workspace%/user.rc\nimport .bazelrc");
        write(host.view("a").join("user.rc"), "startup --batch --output_base '~/bazel base'\n");
        write(host.view("b").join(".bazelrc"), "startup --output_base=\"~/bazel base\" # why\n");
        for link in ["a", "b"].map(|task| host.view(task).join("bazel-out")) {
            std::os::unix::fs::symlink(home.join("linked base/execroot/_main/bazel-out"), link)
                .unwrap();
        }
        let run = |task: &str, files: &[&str], each: &str| {
            let script = format!("cd; echo \"$FILES\" | while read -r f; do {each}; done");
            let mut command = host.sh(&host.at_home(task), &script);
            command.env("PATH", format!("/usr/bin:/bin:{}/npm/eslint_d/bin", home.display()));
            stdout(command.env("FILES", files.join("\n")).env("TASK", task))
        };
        for task in ["a", "b"] {
            run(task, &addresses, r#"test ! -e "$f"; mkdir -p "${f%/*}"; echo $TASK > "$f""#);
            assert_eq!(run(task, &kept, r#"cat "$f""#), "user\n".repeat(kept.len()));
        }
        assert_eq!(run("a", &addresses, r#"cat "$f""#), "a\n".repeat(addresses.len()));
        assert!(addresses.iter().all(|it| read(home.join(it)) == "user\n"));
    });
}

#[test]
fn only_fixed_ports_outside_the_range_are_reported() {
    as_each_user(|| {
        let host = Host::new();
        // Each user has ports of their own, in case both run this test at once.
        let mut free = (2000 + u16::from(is_root()) * 2000..9000).step_by(50);
        let port = free.find(|&it| TcpListener::bind(("127.0.0.1", it)).is_ok()).unwrap();
        let sandbox = Sandbox { port: port + 1, interactive: true, ..host.at_home("a") };
        let script = format!(
            "python3 -c 'import socket, sys
held = [socket.create_server((\"127.0.0.1\", it)) for it in (0, {port}, {port} + 20)]
print(flush=True); sys.stdin.read()'"
        );
        let (mut task, _) = started(host.sh(&sandbox, &script).stdin(Stdio::piped()));
        let found: Vec<_> = iop_guard::fixed_ports(&host.state).into_iter().collect();
        assert!(iop_guard::fixed_ports(&host.root).is_empty());
        task.wait().unwrap();
        let [only] = &found[..] else { panic!("{found:?}") };
        assert_eq!((&only.scratch, only.port, &*only.program), (&sandbox.scratch, port, "python3"));
        assert!(iop_guard::fixed_ports(&host.state).is_empty());
    });
}

#[test]
fn a_file_whose_writer_was_ended_is_half_written_until_it_is_written_again() {
    as_each_user(|| {
        for guard in ALL {
            let host = Host::new();
            let sandbox = Sandbox { guard, ..host.at_home("a") };
            let script =
                r#"echo whole > whole; exec 3> half 4< whole 5> "$TMPDIR/log"; sleep 600 &"#;
            stdout(&mut host.sh(&sandbox, script));
            let half = host.view("a").join("half");
            assert_eq!(iop_guard::half_written(&sandbox.scratch), BTreeSet::from([half]));
            stdout(&mut host.sh(&sandbox, "echo done > half; sleep 600 &"));
            assert!(iop_guard::half_written(&sandbox.scratch).is_empty());
        }
    });
}

#[test]
fn a_background_command_is_nicer() {
    let host = Host::new();
    let [plain, background] = [0, 10].map(|niceness| {
        let sandbox = Sandbox { niceness, ..host.sandbox(Guard::Landlock, "a") };
        stdout(&mut host.sh(&sandbox, "nice")).trim().parse::<i32>().unwrap()
    });
    assert_eq!(background, (plain + 10).min(19));
}

#[test]
fn the_supervisors_trace_stays_out_of_the_tasks_output() {
    let host = Host::new();
    let sandbox = host.at_home("a");
    let output = host.sh(&sandbox, "echo said").env("IOP_LOG", "debug").output().unwrap();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"said\n"[..], &b""[..]));
    assert!(read(sandbox.scratch.join("supervisor.log")).contains("the command has ended"));
}

#[test]
fn opencodes_service_is_off_in_a_task_only() {
    let host = Host::new();
    let settings = host.root.join("home/.config/opencode/service.json");
    write(&settings, "{}");
    let seen = stdout(&mut host.sh(&host.at_home("a"), "cat ~/.config/opencode/service.json"));
    assert_eq!((&*seen, &*read(settings)), (r#"{"disabled": true}"#, "{}"));
}
