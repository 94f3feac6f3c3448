//! What works in the workspace works in a task.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::json;

use crate::project::{BINARY, Project, Ran, eventually};

fn set(project: &mut Project, name: &str, value: impl ToString) {
    project.env.push((name.into(), value.to_string()));
}

/// Runs a task, each of whose roles logs its name and whether it started in `expected`.
#[track_caller]
fn every_role_starts_in(project: &Project, settings: &str, expected: &str) -> Ran {
    let note = format!(r#"test "$(pwd -P)" = "{expected}" && echo $IOP_ROLE >> $HOME/roles"#);
    let roles = ["setup", "selfcheck", "review", "teardown"].map(|it| format!("{it} = '{note}'\n"));
    let verify = format!("verify = 'grep -q new a && {note}'\n");
    project.write("iop.toml", &format!("{settings}\n{}{verify}", roles.concat()));
    let ran = project.iop(&["run", "-t", &format!("echo new > a && {note}")]).exits(0);
    let seen = project.sh("xargs < $HOME/roles");
    assert_eq!(seen, "setup worker selfcheck reviewer setup verify teardown teardown\n");
    assert_eq!(project.read("a"), "new\n");
    ran
}

#[test]
fn every_role_starts_at_the_workspace_path() {
    for isolation in ["overlay", "clone", "worktree"] {
        let project = Project::new(&[("a", "old\n")]);
        every_role_starts_in(&project, &format!("isolation = '{isolation}'"), "$ROOT/repo");
    }
}

#[test]
fn roles_start_in_the_view_when_asked_to_and_under_other_guards() {
    for settings in ["cwd = 'view'", "guard = 'landlock'", "guard = 'off'"] {
        every_role_starts_in(&Project::new(&[("a", "old\n")]), settings, "$IOP_VIEW");
    }
}

#[test]
fn with_an_engine_that_no_proxy_covers_roles_start_in_the_view_and_say_why() {
    let mut project = Project::new(&[("a", "old\n")]);
    set(&mut project, "DOCKER_HOST", "ssh://builder.invalid");
    every_role_starts_in(&project, "", "$IOP_VIEW").says("Docker is at ssh://builder.invalid");
}

#[test]
fn an_engine_that_cannot_open_the_view_is_refused_with_the_fix() {
    let mut project = Project::new(&[("a", "old\n")]);
    let socket = project.root.join("engine.sock");
    let _engine = UnixListener::bind(&socket).unwrap();
    set(&mut project, "DOCKER_HOST", format!("unix://{}", socket.display()));
    project.task("a");
    let create = r#"curl -sS -m 60 --unix-socket "${DOCKER_HOST#unix://}" \
        -d "{\"Binds\": [\"$PWD:/src\"]}" http://engine/containers/create"#;
    // Only root can make a socket another user's.
    if std::os::unix::fs::chown(&socket, Some(socket.metadata().unwrap().uid() + 1), None).is_ok() {
        project.exec("a", create).exits(0).says("user_allow_other");
    }
    // This engine is in another mount namespace than the view.
    let private =
        r#"iop-agent task new b; iop-agent task exec b -- sh -c "$0"; iop-agent task unmount b"#;
    fs::remove_file(&socket).unwrap();
    let _engine = UnixListener::bind(&socket).unwrap();
    let mut command = project.command("unshare");
    Ran::of(command.args(["-Urm", "sh", "-ec", private, create])).exits(0).says("--make-rshared");
}

#[test]
fn teardown_runs_before_a_view_is_synced_or_discarded_and_cannot_keep_it() {
    let teardown =
        "teardown = 'cat a >> $ROOT/torn; echo $COMPOSE_PROJECT_NAME >> $ROOT/torn; exit 3'";
    let project = Project::new(&[("a", "old\n"), ("iop.toml", teardown)]);
    let view = project.task("x");
    let name = project.exec("x", "echo new > a; echo $COMPOSE_PROJECT_NAME").exits(0).stdout;
    project.iop(&["task", "sync", "x"]).exits(0);
    project.iop(&["task", "discard", "x", "--yes"]).exits(0).says("teardown exited 3");
    assert_eq!(project.sh("cat $ROOT/torn"), format!("new\n{name}").repeat(2));
    assert!(!view.exists());
}

#[test]
fn views_share_neither_ports_nor_a_compose_project_across_workspaces() {
    let projects = [Project::new(&[]), Project::new(&[])];
    let mut seen = BTreeSet::new();
    for (project, id) in projects.iter().flat_map(|it| [(it, "a"), (it, "A")]) {
        project.task(id);
        let port = project.status(id)["port"].as_u64().unwrap();
        let said = project.exec(id, "echo $IOP_PORT $COMPOSE_PROJECT_NAME").exits(0).stdout;
        let (in_task, name) = said.split_once(' ').unwrap();
        assert!(in_task == port.to_string() && port % 20 == 0 && name == name.to_lowercase());
        assert!(seen.insert(in_task.to_owned()) && seen.insert(name.to_owned()));
        project.iop(&["status"]).exits(0).says(&format!("port {port}"));
    }
}

#[test]
fn what_a_task_writes_beside_its_view_is_real_or_fails() {
    let project = Project::new(&[]);
    fs::write(project.root.join("notes"), "old\n").unwrap();
    project.task("a");
    project.exec("a", "sed -i s/old/new/ ../notes").exits(0);
    for script in ["touch ../report", "sed -i s/new/lost/ ../notes"] {
        assert_ne!(project.exec("a", &format!("cd $IOP_VIEW; {script}")).code, 0);
    }
    assert_eq!(project.read("../notes"), "new\n");
}

#[test]
fn a_view_inherits_no_address_of_the_users_daemons() {
    let project = Project::new(&[(".gitignore", "node_modules\ntarget\n")]);
    let files = ["node_modules/eslint/.eslint_d", ".dmypy.json", "project/target/active.json"];
    files.iter().chain(&["node_modules/eslint/a"]).for_each(|it| project.write(it, ""));
    let view = project.task("a");
    assert!(view.join("node_modules/eslint/a").exists());
    assert!(files.iter().all(|it| !view.join(it).exists()));
}

#[test]
fn roles_yield_the_processor_to_verify_and_to_the_tasks_that_land_next() {
    let project = Project::new(&[]);
    let work = "nice > $IOP_TASK; touch $ROOT/$IOP_TASK
        until [ $(ls $ROOT | grep -c '^t.$') = 4 ]; do sleep .05; done";
    let run = ["run", "--verify", "nice > $ROOT/verify"];
    project.iop(&[&run[..], &["-t", work].repeat(4)].concat()).exits(0);
    let plain: i32 = project.sh("nice").trim().parse().unwrap();
    let expected = [0, 0, 5, 10, 10].map(|steps| format!("{}\n", (plain + steps).min(19)));
    assert_eq!(project.sh("cat ../verify t1 t2 t3 t4"), expected.concat());
}

#[test]
fn codex_under_landlock_is_refused_before_any_task_starts() {
    let project = Project::new(&[("iop.toml", "guard = 'landlock'")]);
    let run = |codex| project.iop(&["run", "-t", "touch $ROOT/home/ran", "-t", codex]);
    let refused = run("exit; codex exec -").says("doctor").says("danger-full-access");
    assert!(refused.code > 1 && !project.has("../home/ran"));
    run("exit; codex exec --sandbox danger-full-access -").exits(0);
}

#[test]
fn codex_under_landlock_blocks_a_task_that_is_resumed() {
    let plan = "task = [{id = 'a'}, {id = 'b', after = 'a', run = 'touch $ROOT/home/ran; exit; codex exec -'}]";
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run"]);
    project.write("iop.toml", &format!("guard = 'landlock'\n{plan}"));
    project.sh("touch $(iop-agent task path a)/a; iop-agent task submit a");
    project.iop(&["run"]).exits(1).says("b runs Codex");
    assert_eq!(project.status("a")["state"], "landed");
    assert!(!project.has("../home/ran"));
}

fn hook(project: &Project, name: &str, input: serde_json::Value, from: &Path) -> Ran {
    let script = r#"printf %s "$1" | iop-agent hook "$0"; exit $?"#;
    let mut command = project.command("sh");
    Ran::of(command.args(["-c", script, name, &input.to_string()]).current_dir(from))
}

fn create(project: &Project, name: &str) -> PathBuf {
    let input = json!({"name": name, "cwd": project.workspace});
    hook(project, "worktree-create", input, &project.workspace).exits(0).stdout.trim().into()
}

#[test]
fn a_hook_removes_the_view_that_its_shell_is_in() {
    let project = Project::new(&[]);
    let [idle, helper, other] = ["idle", "agent-1", "other"].map(|name| create(&project, name));
    for (view, input) in [
        (&other, json!({"agent_id": "2", "cwd": other})),
        (&project.workspace, json!({"agent_id": "2", "cwd": project.workspace})),
        (&idle, json!({"worktree_path": idle})),
        (&helper, json!({"agent_id": "1", "cwd": helper})),
    ] {
        hook(&project, "worktree-remove", input, view).exits(0);
    }
    eventually("both go", || [&idle, &helper].iter().all(|it| !it.parent().unwrap().exists()));
    assert_eq!(project.status("other")["state"], "open");
}

#[test]
fn a_subagents_view_goes_with_its_session_unless_it_has_work() {
    let mut project = Project::new(&[]);
    let mut session = project.command("cat").stdin(Stdio::piped()).spawn().unwrap();
    set(&mut project, "CLAUDE_PID", session.id());
    let [busy, idle, named] = ["agent-1", "agent-2", "named"].map(|name| create(&project, name));
    fs::write(busy.join("work"), "").unwrap();
    assert_eq!(project.status("agent-2")["state"], "open");
    session.wait().unwrap();
    let is_waiting = || {
        Ran::of(
            project
                .command("pgrep")
                .arg("-f")
                .arg(format!("remove-after {}", project.root.display())),
        )
        .code
            == 0
    };
    eventually("the removals end", || !is_waiting());
    assert!(!idle.exists() && named.exists());
    project.exec("agent-1", "test -e work").exits(0);
}

#[test]
fn a_hooks_view_has_nothing_that_leads_to_the_workspaces_source() {
    let ignored = ".venv\nbuild\ncache\nMakefile\nconfig.status\n";
    let mut project = Project::new(&[
        (".gitignore", ignored),
        ("fixture/pyvenv.cfg", ""),
        ("iop.toml", "setup = 'pwd > $ROOT/setup'"),
    ]);
    let tied = [".venv/pyvenv.cfg", "build/debug/CMakeCache.txt", "config.status", "Makefile"];
    let link = ".venv/lib/python3.12/site-packages/app.pth";
    tied.iter().chain(&["cache/a"]).for_each(|it| project.write(it, ""));
    project.write(link, &format!("{}/src\n", project.workspace.display()));
    let view = create(&project, "a");
    for _ in 0..2 {
        assert!(tied.iter().chain(&[link]).all(|it| !view.join(it).exists()));
        assert!(view.join("cache/a").exists() && view.join("fixture/pyvenv.cfg").exists());
        assert_eq!(Path::new(project.read("../setup").trim()), view);
        project.iop(&["task", "sync", "a"]).exits(0);
    }
    hook(&project, "worktree-remove", json!({"worktree_path": view}), &project.root).exits(0);
    assert_eq!(project.status("a")["state"], "discarded");

    let environment = project.workspace.join(".venv");
    set(&mut project, "VIRTUAL_ENV", environment.display());
    let input = json!({"name": "b", "cwd": project.workspace});
    hook(&project, "worktree-create", input, &project.root).exits(2).says("deactivate");
}

#[test]
fn inside_a_task_the_reports_find_the_workspace() {
    let project = Project::new(&[]);
    project.task("a");
    project.exec("a", &format!("touch new; {BINARY} task diff a")).exits(0).says("b/new");
}

#[test]
fn no_symlink_leads_to_the_temporary_directory() {
    let project = Project::new(&[]);
    let check = r#"test "$(realpath $TMPDIR)" = $TMPDIR"#;
    project.task("a");
    let ran =
        project.exec("a", &format!("{check}; echo seen > $TMPDIR/x; touch a; printf $TMPDIR"));
    let tmp = PathBuf::from(ran.exits(0).stdout);
    assert_eq!(std::fs::read_to_string(tmp.join("x")).unwrap(), "seen\n");
    project.iop(&["task", "submit", "a"]).exits(0);
    project.iop(&["integrate", "--verify", check]).exits(0);
    assert!(!tmp.parent().unwrap().exists());
}
