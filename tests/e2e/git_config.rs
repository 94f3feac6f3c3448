//! Git's settings in a view and in the pin are those of the workspace, wherever they come from.

use std::path::Path;

use crate::git::{changes, sample};
use crate::project::Project;

/// Asserts that a script prints this in the workspace, under the guard, and at the view's own path.
#[track_caller]
fn assert_everywhere(project: &Project, view: &Path, script: &str, expected: &str) {
    assert_eq!(project.sh(script), expected);
    assert_eq!(project.exec("t", script).exits(0).stdout, expected);
    assert_eq!(project.sh_in(view, script), expected);
}

fn set_in_environment(project: &mut Project, key: &str, value: &str) {
    let variables = [("COUNT", "1"), ("KEY_0", key), ("VALUE_0", value)];
    project.env = variables.map(|(name, it)| (format!("GIT_CONFIG_{name}"), it.into())).into();
}

#[test]
fn includes_hold_in_their_order() {
    let project = sample();
    project.sh(r#"git config -f ~/defaults user.email default@example.com
        git config -f ~/work core.sshCommand 'ssh -i "work key"'; git config -f ~/work x.late work
        git config -f ~/work x.local work; git config -f ~/work include.path deeper
        git config -f ~/deeper x.deep yes; git config -f ~/other x.deep no
        git config -f .git/more x.more yes; git config include.path more; git config x.local local
        printf '[include]\npath=defaults\n[user]\nemail=mine@example.com\n' >>~/.gitconfig
        printf '[includeIf "gitdir:%s/"]\npath=%s\n' $PWD work /nowhere other >>~/.gitconfig
        printf '[x]\nlate=mine\n' >>~/.gitconfig"#);
    let script = "for key in user.email core.sshCommand x.late x.local x.deep x.more; do git config $key; done";
    let expected = "mine@example.com\nssh -i \"work key\"\nmine\nlocal\nyes\nyes\n";
    assert_everywhere(&project, &project.task("t"), script, expected);
}

#[test]
fn a_conditional_credential_helper_runs_once() {
    let project = sample();
    project.sh("git config --global credential.helper '!echo home >&2 #'
        git config -f ~/work credential.helper '!echo work >&2 #'
        git config --global includeIf.gitdir:$PWD/.path work");
    let script = "echo url=https://u:p@example.invalid | git credential approve 2>&1";
    assert_everywhere(&project, &project.task("t"), script, "home\nwork\n");
}

#[test]
fn a_condition_on_a_symlink_to_the_workspace_holds() {
    let project = sample();
    let script = "ln -s $PWD ~/project; cd ~/project; git config -f ~/work user.name Worker
        git config --global 'includeIf.gitdir:~/project/.path' work; iop-agent task new t >/dev/null
        iop-agent task exec t -- git config user.name";
    assert_eq!(project.sh(script), "Worker\n");
}

#[test]
fn an_ignore_file_from_the_environment_holds_also_for_a_freeze_without_it() {
    let mut project = sample();
    project.sh("echo '*.secret' >../ignore; echo key >old.secret");
    let ignore = format!("{}/ignore", project.root.display());
    set_in_environment(&mut project, "core.excludesFile", &ignore);
    let view = project.task("t");
    let script = "echo key >new.secret; echo 1 >n; git ls-files '*.secret'; git status -s";
    assert_eq!(project.exec("t", script).exits(0).stdout, "?? n\n");
    assert_eq!(changes(&view), ["n"]);
}

#[test]
fn a_setting_from_the_environment_is_not_stored() {
    let mut project = sample();
    set_in_environment(&mut project, "http.extraHeader", "Authorization: hunter2");
    let view = project.task("t");
    assert_everywhere(
        &project,
        &view,
        "git config --get-all http.extraHeader",
        "Authorization: hunter2\n",
    );
    project.sh_in(&view, "if grep -r hunter2 .git; then exit 1; fi");
}

#[test]
fn ignore_rules_obey_a_conditional_file_and_ignore_case() {
    let project = sample();
    project.sh("echo '*.secret' >../ignore; git config -f ~/work core.excludesFile $ROOT/ignore
        git config --global includeIf.gitdir:$PWD/.path work; git config core.ignoreCase true
        touch OLD.O old.Secret");
    let view = project.task("t");
    assert_eq!(
        project.sh_in(&view, "touch NEW.O new.SECRET n; git status -s; git ls-files 'OLD*' 'old*'"),
        "?? n\n"
    );
    assert_eq!(changes(&view), ["n"]);
}

#[test]
#[ignore = "needs root"]
fn root_safe_directory_follows_to_the_view_and_an_unlisted_repository_runs_no_filter() {
    let project = sample();
    project
        .sh("echo 'a filter=x' >.gitattributes; git config filter.x.clean 'touch $ROOT/ran; cat'
        echo mine >>a; chown -R 65534 .");
    project.task("refused");
    assert!(!project.root.join("ran").exists());
    project.sh("git config --global safe.directory $PWD");
    let view = project.task("t");
    assert_everywhere(&project, &view, "echo t >>d/b; git status -s d", " M d/b\n");
}

#[test]
fn a_worktree_inside_the_workspace_works_in_a_view_and_is_no_source() {
    let project = sample();
    project.sh("git worktree add -q .worktrees/x; echo mine >>.worktrees/x/a");
    let view = project.task("t");
    let script = "git status -s; git -C .worktrees/x branch --show-current; touch .worktrees/x/n
        find . -name b -type f | xargs sed -i s/b/B/; git -C .worktrees/x status -s";
    assert_eq!(project.exec("t", script).exits(0).stdout, "x\n M d/b\n?? n\n");
    assert_eq!(changes(&view), ["d/b"]);
    project.iop(&["task", "submit", "t"]).exits(0).says(".worktrees/x");
    project.iop(&["integrate"]).exits(0);
    project.iop(&["branch", "out"]).exits(0);
    assert_eq!(project.sh("git diff --name-only main out; cat .worktrees/x/d/b"), "d/b\nb\n");
}
