//! The variables that a task gets.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use iop_base::GIT_VARIABLES;
use iop_guard::Guard;

use crate::host::*;

#[test]
fn each_task_has_its_own_tmpdir_with_room_for_a_socket() {
    as_each_user(|| {
        for guard in ALL {
            let host = Host::new();
            let script = r#"touch "$TMPDIR/made"; printf %s "$TMPDIR""#;
            let [a, again, b] = ["a", "a", "b"]
                .map(|task| stdout(&mut host.sh(&host.sandbox(guard, task), script)));
            assert!(a == again && a != b);
            assert!(host.state.join("tmp/a/tmp/made").exists());
            UnixListener::bind(Path::new(&a).join("s".repeat(64))).unwrap();
        }
    });
}

#[test]
fn tasks_share_no_daemon_address() {
    let host = Host::new();
    let script = "printenv IOP_PORT SCCACHE_SERVER_PORT SCCACHE_SERVER_UDS GRADLE_OPTS \
        NX_SOCKET_DIR MVND_DAEMON_STORAGE MSBUILDNODEHANDSHAKESALT SharedCompilationId";
    let [a, b] = [("a", 21000), ("b", 21100)].map(|(task, port)| {
        let mut sandbox = host.sandbox(Guard::Off, task);
        sandbox.port = port;
        stdout(host.sh(&sandbox, script).env("GRADLE_OPTS", "-Xmx1g").env("NX_SOCKET_DIR", "/nx"))
    });
    assert!(a.starts_with("21000\n") && a.contains("-Xmx1g "));
    assert!(a.lines().zip(b.lines()).all(|(a, b)| a != b), "{a}{b}");
}

#[test]
fn variables_that_name_the_workspace_lead_to_the_view() {
    as_each_user(|| {
        for guard in ALL {
            let host = Host::new();
            write(host.workspace.join(".venv/bin/tool"), "echo workspace");
            write(host.view("a").join(".venv/bin/tool"), "echo view");
            symlink(&host.workspace, host.root.join("link")).unwrap();
            let script = r#"tool; test "$VIRTUAL_ENV" = "$PWD/.venv"; test "$NEAR" = "$IOP_W-2"
                test "$CARGO_TARGET_DIR" = "$PWD/target"; test "$MIX_BUILD_PATH" = _build
                test "$KBUILD_OUTPUT" = "$IOP_S/tmp/a/KBUILD_OUTPUT"; echo "$URL""#;
            let mut command = host.sh(&host.sandbox(guard, "a"), script);
            command
                .env("PATH", format!("{}/.venv/bin:/usr/bin:/bin", host.workspace.display()))
                .env("VIRTUAL_ENV", host.workspace.join(".venv"))
                .env("NEAR", host.root.join("code/app-2"))
                .env("URL", "scheme://name:1//")
                .env("CARGO_TARGET_DIR", host.root.join("link/target"))
                .env("MIX_BUILD_PATH", "_build")
                .env("KBUILD_OUTPUT", host.workspace.join("../out"));
            assert_eq!(stdout(&mut command), "view\nscheme://name:1//\n");
        }
    });
}

#[test]
fn no_variable_that_ties_git_to_a_repository_is_passed_on() {
    let host = Host::new();
    let command = host.sh(&host.sandbox(Guard::Off, "a"), "");
    let names = stdout(Command::new("git").args(["rev-parse", "--local-env-vars"]));
    for name in names.lines().filter(|name| *name != "GIT_CONFIG_COUNT") {
        assert!(GIT_VARIABLES.contains(&name), "{name}");
        assert!(command.get_envs().any(|(it, value)| it == name && value.is_none()));
    }
}

#[test]
fn pnpm_is_told_the_store_that_it_uses_in_the_workspace() {
    let host = Host::new();
    let store = || {
        let mut command = host.sh(&host.sandbox(Guard::Off, "a"), "echo $npm_config_store_dir");
        stdout(command.env_remove("PNPM_HOME").env_remove("XDG_DATA_HOME")).trim().to_owned()
    };
    write(host.view("a").join("pnpm-lock.yaml"), "");
    assert_eq!(store(), host.root.join("home/.local/share/pnpm/store"));

    let used = host.root.join("disk/.pnpm-store");
    fs::create_dir_all(&used).unwrap();
    for record in ["storeDir: @/v3\n", "{\n  \"storeDir\": \"@/v10\",\n}"] {
        let record = record.replace('@', used.to_str().unwrap());
        write(host.view("a").join("node_modules/.modules.yaml"), &record);
        assert_eq!(store(), used);
    }
    write(host.root.join("home/.npmrc"), "store-dir=/chosen\n");
    assert_eq!(store(), "");
}
