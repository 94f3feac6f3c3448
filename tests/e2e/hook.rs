//! Claude Code's worktree hooks.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::project::{BINARY, Project, Ran};

fn hook(project: &Project, name: &str, input: impl ToString, from: &Path) -> Ran {
    let file = project.root.join("input");
    fs::write(&file, input.to_string()).unwrap();
    let mut command = project.command(BINARY);
    Ran::of(command.args(["hook", name]).current_dir(from).stdin(fs::File::open(file).unwrap()))
}

#[track_caller]
fn create(project: &Project, name: &str, cwd: &Path) -> PathBuf {
    let input = json!({"hook_event_name": "WorktreeCreate", "name": name, "cwd": cwd});
    let made = hook(project, "worktree-create", input, &project.root).exits(0);
    made.stdout.strip_suffix('\n').unwrap().into()
}

#[track_caller]
fn remove(project: &Project, view: &Path) -> Ran {
    hook(project, "worktree-remove", json!({"worktree_path": view}), &project.root).exits(0)
}

#[test]
fn create_gives_a_deferred_open_task_and_reuses_it() {
    let project = Project::new(&[("a", "old\n")]);
    project.write("a", "dirty\n");
    project.write("iop.toml", "setup = \"echo noise\"");
    let view = create(&project, "fix", &project.workspace);
    assert_eq!(fs::read_to_string(view.join("a")).unwrap(), "dirty\n");
    let row = project.status("fix");
    assert_eq!((&row["state"], &row["ordinal"]), (&"open".into(), &Value::Null));
    assert_eq!(create(&project, "fix", &view), view);

    remove(&project, &view);
    assert_eq!(project.status("fix")["state"], "discarded");
    remove(&project, &view);
    let again = create(&project, "fix", &project.workspace);
    assert_eq!(project.status("fix-2")["view"], json!(again));
}

#[test]
fn any_name_gets_a_view_of_its_own() {
    let project = Project::new(&[]);
    let names = ["a-b", "a/b", "../a b", "-$(x)", "日本", &"long".repeat(40)];
    let views = names.map(|name| create(&project, name, &project.workspace));
    assert_eq!(project.mounts().len(), names.len());
    assert_eq!(create(&project, "a/b", &views[0]), views[1]);
}

#[test]
fn remove_keeps_unlanded_work_and_a_view_in_use() {
    let project = Project::new(&[("a", "old\n")]);
    let view = create(&project, "fix", &project.workspace);
    let held = fs::File::open(view.join("a")).unwrap();
    remove(&project, &view).says("kept fix");
    drop(held);

    fs::write(view.join("a"), "new\n").unwrap();
    remove(&project, &view).says("unlanded work").says("task submit fix");
    project.iop(&["task", "submit", "fix"]).exits(0);
    remove(&project, &view).says("it is queued");
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.read("a"), "new\n");
    remove(&project, &view);
    assert_eq!(project.status("fix")["state"], "landed");
}

#[test]
fn remove_leaves_a_view_with_ignored_work_and_keeps_the_commits_of_one_that_goes() {
    let project = Project::new(&[(".gitignore", "*.log\n")]);
    let view = create(&project, "fix", &project.workspace);
    project.sh_in(&view, "echo found > notes.log; git commit -q --allow-empty -m idea");
    hook(&project, "worktree-remove", json!({"worktree_path": view}), &view).exits(0);
    project.sh_in(&view, "grep found notes.log; rm notes.log");
    hook(&project, "worktree-remove", json!({"worktree_path": view}), &view).exits(0);
    crate::project::eventually("the view goes", || project.status("fix")["view"].is_null());
    assert_eq!(project.exec("fix", "git log -1 --format=%s").exits(0).stdout, "idea\n");
}

#[test]
fn bad_input_is_refused() {
    let project = Project::new(&[("a", "")]);
    let refused = |name, input: String, cause| {
        assert_eq!(hook(&project, name, input, &project.root).exits(2).says(cause).stdout, "");
    };
    let (workspace, outside) = (&project.workspace, &project.root);
    refused("worktree-create", "not json".into(), "JSON on stdin");
    refused("worktree-create", json!({"cwd": workspace}).to_string(), "`name`");
    refused("worktree-create", json!({"name": " ", "cwd": workspace}).to_string(), "is empty");
    refused("worktree-create", json!({"name": "a", "cwd": outside}).to_string(), "not in a git");
    refused("worktree-remove", "{}".into(), "`worktree_path`");
    refused("worktree-remove", json!({"worktree_path": workspace}).to_string(), "not a view");
    assert!(project.has("a"));
}
