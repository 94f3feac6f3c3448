//! The variables that a task gets.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use iop_base::GIT_VARIABLES;
use iop_guard::{Guard, Sandbox};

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
    let command = host.sandbox(Guard::Off, "a").command(&["true".into()]).unwrap();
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

#[test]
fn at_the_workspace_path_inherited_variables_are_unchanged() {
    let host = Host::new();
    symlink(&host.workspace, host.root.join("link")).unwrap();
    let values = ["@/", "@//a/../b:@", "sqlite:///@/db", "-I@", "host:@"];
    for top in [&host.workspace, &host.root.join("link")] {
        for value in values.map(|it| it.replace('@', top.to_str().unwrap())) {
            let mut command = host.sh(&host.at_home("a"), r#"echo "$VALUE $PWD"; cat file"#);
            let said = stdout(command.env("VALUE", &value).env("PWD", top));
            assert_eq!(said, format!("{value} {}\na\n", top.display()));
        }
    }
}

#[test]
fn a_url_of_a_file_in_the_workspace_leads_to_the_view() {
    for guard in ALL {
        let host = Host::new();
        let mut command = host.sh(&host.sandbox(guard, "a"), r#"cat "${URL#sqlite:///}""#);
        command.env("URL", format!("sqlite:///{}/file", host.workspace.display()));
        assert_eq!(stdout(&mut command), "a\n");
    }
}

#[test]
fn an_install_into_an_outside_environment_reaches_nobody_else() {
    let places = [
        ("VIRTUAL_ENV", "env, a:b", ""),
        ("WORKON_HOME", "envs", "/app-x"),
        ("XDG_CACHE_HOME", "cache", "/pypoetry/virtualenvs/app-x"),
        ("HATCH_DATA_DIR", "hatch", "/env/virtual/app"),
        ("POETRY_CONFIG_DIR", "poetry", "/../home/configured/app-x"),
    ];
    as_each_user(|| {
        for (variable, top, rest) in places {
            let host = Host::new();
            write(host.root.join("poetry/config.toml"), "virtualenvs.path = '~/configured'");
            let environment = host.root.join(format!("{top}{rest}"));
            write(environment.join("lib/old/file"), "old\n");
            let run = |task, script: &str| {
                let mut command =
                    host.sh(&host.at_home(task), &format!(r#"cd "$E/lib"; {script}"#));
                stdout(command.env(variable, host.root.join(top)).env("E", &environment))
            };
            run("a", "mv old new; echo more >> new/file");
            assert_eq!(run("a", "ls; cat */file"), "new\nold\nmore\n");
            assert_eq!(run("b", "ls; cat */file"), "old\nold\n");
            assert_eq!(read(environment.join("lib/old/file")), "old\n");
        }
    });
}

#[test]
fn landlock_lets_no_task_write_the_active_environment() {
    let host = Host::new();
    write(host.root.join("env/file"), "old\n");
    let script = r#"cat "$VIRTUAL_ENV/file"; no 'touch "$VIRTUAL_ENV/new"'"#;
    let mut command = host.sh(&host.sandbox(Guard::Landlock, "a"), script);
    assert_eq!(stdout(command.env("VIRTUAL_ENV", host.root.join("env"))), "old\n");
}

#[test]
fn a_cargo_output_that_a_file_puts_outside_is_the_tasks_own() {
    for guard in ALL {
        let host = Host::new();
        let sandbox = Sandbox { guard, ..host.at_home("a") };
        let own = r#"for it in "$CARGO_BUILD_TARGET_DIR" "$CARGO_BUILD_BUILD_DIR"; do
            case $it in "$IOP_S"/tmp/a/*) printf 1;; "") printf 0;; *) printf "?";; esac; done"#;
        let with = |file: &Path, settings: &str| {
            write(file.join(".cargo/config.toml"), &format!("[build]\n{settings}"));
            stdout(&mut host.sh(&sandbox, own))
        };
        let (home, view) = (host.root.join("home"), host.view("a"));
        assert_eq!(with(&home, "target-dir = 'out'\nbuild-dir = '{cargo-cache-home}/b'"), "11");
        assert_eq!(with(&view, "target-dir = 'out'\nbuild-dir = '{workspace-root}/b'"), "00");
        assert_eq!(with(&view, "target-dir = 'new/../../out'"), "11");
    }
}
