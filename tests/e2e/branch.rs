//! Landed work as commits on a new branch.

use crate::project::{Project, lines};

fn land(project: &Project, scripts: &[&str]) {
    for script in scripts {
        project.iop(&["run", "-t", script]).exits(0);
    }
}

/// Makes the branch, and returns each commit's task, or `-`, with its added and removed lines.
#[track_caller]
fn branch(project: &Project, name: &str) -> Vec<String> {
    let untouched = "git symbolic-ref HEAD; git rev-parse -q --verify HEAD || :; cksum .git/index \
        || :; git --no-optional-locks status --porcelain";
    let before = project.sh(untouched);
    let report = project.iop(&["branch", name, "--json"]).exits(0).json();
    assert_eq!(project.sh(untouched), before);
    project.sh("git fsck --strict; test -z \"$(git for-each-ref refs/iop-agent)\"");
    let commits = report["repositories"][0]["commits"].as_array().cloned().unwrap_or_default();
    let describe = |commit: &serde_json::Value| {
        let diff = project.sh(&format!("git show --format= {}", commit["id"]));
        let is_change = |it: &&str| it.starts_with(['+', '-']) && !it[1..].starts_with(['+', '-']);
        let changes: Vec<_> = diff.lines().filter(is_change).collect();
        format!("{}: {}", commit["task"].as_str().unwrap_or("-"), changes.join(", "))
    };
    commits.iter().map(describe).collect()
}

#[track_caller]
fn assert_is_what_git_would_commit(project: &Project, name: &str) {
    let tree = project.sh("export GIT_INDEX_FILE=$ROOT/index; git add -A; git write-tree");
    assert_eq!(project.sh(&format!("git rev-parse {name}^{{tree}}")), tree);
}

#[test]
fn each_landing_is_one_commit_in_order() {
    let project = Project::new(&[("a", "1\n"), ("dir/b", ""), ("c", "")]);
    let kinds = r#"chmod +x a; rm -r dir c; ln -s a dir; mkdir c; : > "$(printf 'c/"\n\377 x')""#;
    land(&project, &["echo 2 > a", "echo 3 > a", kinds]);
    assert_eq!(branch(&project, "x/y"), ["t1: -1, +2", "t1: -2, +3", "t1: +a"]);
    assert_is_what_git_would_commit(&project, "x/y");
    let message = |commit: &str| project.sh(&format!("git log -1 --format='%an %B' {commit}"));
    assert_eq!(message("x/y~2"), "Test t1: echo 2 > a\n\nIop-Task: t1\n\n");
    assert!(message("x/y").contains(kinds));
    assert_eq!(project.sh("git rev-parse x/y~3"), project.sh("git rev-parse HEAD"));

    project.sh("git reset -q x/y");
    project.iop(&["branch", "more"]).exits(0).says("no branch made");
}

#[test]
fn edits_that_a_landing_built_on_get_their_own_commit() {
    let project = Project::new(&[("a", "1\n"), ("other", "1\n"), ("file", "was\n")]);
    project.sh("echo mine >> a; echo mine >> other; rm file");
    land(&project, &["echo task >> a; mkdir file; echo in > file/x"]);
    assert_eq!(branch(&project, "x"), ["-: +mine, -was", "t1: +task, +in"]);
}

#[test]
fn what_head_has_is_left_out() {
    let project = Project::new(&[("a", "1\n"), ("b", "1\n"), ("c", "1\n")]);
    land(&project, &["echo 2 > a; echo 2 > b; echo 2 > c"]);
    project.sh("echo tweaked > c; git add a c");
    land(&project, &["echo 3 > a"]);
    project.sh("git commit -qm some");
    assert_eq!(branch(&project, "x"), ["t1: -1, +2", "t1: -2, +3"]);
    assert_is_what_git_would_commit(&project, "x");
    project.write("c", "again\n");
    project.iop(&["branch", "y"]).exits(0).says("HEAD has since changed");
}

#[test]
fn a_landing_moves_onto_commits_made_around_it() {
    let project = Project::new(&[("a", &lines(9))]);
    land(&project, &["sed -i 's/line 1/one/' a"]);
    project.sh("git stash -q; sed -i 's/line 9/nine/' a; git commit -qam pulled; git stash pop -q");
    assert_eq!(branch(&project, "x"), ["t1: -line 1, +one"]);
    assert_is_what_git_would_commit(&project, "x");
}

#[test]
fn an_undone_landing_is_left_out_unless_head_has_it() {
    let project = Project::new(&[("a", &lines(9))]);
    land(&project, &["sed -i 's/line 1/one/' a; touch b", "sed -i 's/line 9/nine/' a"]);
    project.iop(&["integrate", "undo", "1/t1"]).exits(0);
    assert_eq!(branch(&project, "x"), ["t1: -line 9, +nine"]);
    assert_is_what_git_would_commit(&project, "x");

    project.sh("git reset -q x");
    project.iop(&["integrate", "undo", "t1"]).exits(0);
    assert_eq!(branch(&project, "y"), ["t1: -nine, +line 9"]);
    assert!(project.sh("git log -1 --format=%s y").starts_with("Undo t1: sed"));
}

#[test]
fn files_are_converted_as_git_add_would() {
    let project = Project::bare();
    project.write(".gitattributes", "*.txt eol=crlf\n*.up filter=up\n");
    project.sh(r"git init -q --object-format=sha256; git config filter.up.clean 'tr a-z A-Z'
        printf 'a\r\n' > a.txt; echo a > b.up; git add -A; git commit -qm start");
    land(&project, &[r"printf 'b\r\n' >> a.txt; echo c >> b.up"]);
    assert_eq!(branch(&project, "x"), ["t1: +b, +C"]);
    assert_is_what_git_would_commit(&project, "x");
}

#[test]
fn it_works_before_the_first_commit() {
    let project = Project::bare();
    project.sh("git init -q; echo mine > a");
    land(&project, &["echo task >> a"]);
    project.iop(&["branch", "main"]).exits(2).says("already");
    assert_eq!(branch(&project, "x"), ["-: +mine", "t1: +task"]);
}

#[test]
fn every_written_repository_gets_the_branch_or_none_does() {
    let project = Project::new(&[("a", "1\n")]);
    project.sh(r#"git clone -q . "$ROOT/lib"; git submodule -q add "$ROOT/lib" sub
        git commit -qm sub; git clone -q "$ROOT/lib" nested; git -C sub branch x/taken"#);
    land(&project, &["echo top > a; echo nested > nested/a; echo sub > sub/a"]);
    let each = |command: &str| {
        project.sh(&format!("for it in . nested sub; do git -C $it {command}; done"))
    };
    let refs = each("for-each-ref");
    project.iop(&["branch", "x/taken"]).exits(2).says("already");
    project.iop(&["branch", "x"]).exits(3).says("no branch was made");
    assert_eq!(each("for-each-ref"), refs);
    project.iop(&["branch", "y"]).exits(0);
    assert_eq!(each("show y:a"), "top\nnested\nsub\n");
}

#[test]
fn invalid_names_are_refused() {
    let project = Project::new(&[]);
    for name in ["", "HEAD", "@", "-f", "a b", "a..b", "a\ndelete refs/heads/main", "@{-1}"] {
        project.iop(&["branch", "--", name]).exits(2).says("cannot name a branch");
    }
}

#[test]
fn lfs_files_are_pointers_that_can_be_checked_out() {
    let project = Project::new(&[]);
    project.sh("git lfs install; git lfs track '*.bin'; git add -A; git commit -qm lfs");
    land(&project, &["echo large > a.bin"]);
    assert!(branch(&project, "x")[0].contains("oid sha256:"));
    project.sh("rm a.bin; git switch -q x");
    assert_eq!(project.read("a.bin"), "large\n");
}

#[test]
fn the_message_has_the_prompt() {
    let plan = "agent = 'cat > a'\n[[task]]\nid = 'fix'\nprompt = \"Fix it\\ndone\\nreset x\"";
    let project = Project::new(&[("iop.toml", plan)]);
    project.iop(&["run"]).exits(0);
    project.iop(&["branch", "x"]).exits(0).says("fix: Fix it");
    let message = "fix: Fix it\n\nFix it\ndone\nreset x\n\nIop-Task: fix\n\n";
    assert_eq!(project.sh("git log -1 --format=%B x"), message);
}

#[test]
fn a_declared_repository_outside_the_workspace_gets_the_branch() {
    let plan = "[[repository]]\nid = 'lib'\npath = '../lib'\noutside_root = true";
    let project = Project::new(&[("iop.toml", plan)]);
    project.sh("git clone -q . ../lib");
    land(&project, &["echo new > ../lib/a"]);
    project.iop(&["branch", "x"]).exits(0);
    assert_eq!(project.sh("git -C ../lib show x:a; git branch --list x"), "new\n");
}
