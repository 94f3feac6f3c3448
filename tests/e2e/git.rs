//! Git in a view: private metadata, and a clean start.

use std::fs;
use std::path::{Path, PathBuf};

use iop_overlay::freeze;
use iop_overlay::freeze::Frozen;
use iop_overlay::git::Repository;
use iop_overlay::{Snapshot, State, View};

use crate::project::{Project, source};

/// Git as it is with no monitor and no untracked cache. It leaves the index alone.
pub const PLAIN: &str = "--no-optional-locks -c core.fsmonitor= -c core.untrackedCache=false";

pub fn sample() -> Project {
    let ignore = (".gitignore", "*.o\n/target/\n");
    Project::new(&[
        ignore,
        ("a", "a\n"),
        ("d/b", "b\n"),
        ("d/e/c", "c\n"),
        ("d.x", "x\n"),
        ("o/f", "f\n"),
    ])
}

/// Edited, staged and edited again, deleted, made executable, untracked, and ignored.
pub const DIRTY: &str = "echo mine >>a; echo staged >d/b; git add d/b; echo later >d/b; rm d/e/c
    chmod +x d.x; mkdir new target; echo new >new/file; ln -s a link; echo o >target/out";

/// The view at a task's path, and what it would freeze.
pub fn frozen(path: &Path) -> (View, Snapshot, Frozen) {
    let (state, _) = State::holding(path).unwrap();
    let name = path.strip_prefix(state.views()).unwrap().iter().next().unwrap();
    let view = View::open(&state, name.to_str().unwrap()).unwrap().unwrap();
    let snapshot = view.snapshot().unwrap();
    let frozen = view.freeze(&snapshot).unwrap();
    (view, snapshot, frozen)
}

pub fn changes(path: &Path) -> Vec<String> {
    frozen(path).2.operations.iter().map(|it| it.at.to_string()).collect()
}

/// Asserts that a view has the workspace's files, that git finds them all committed whether it
/// trusts the index or reads them again, and that its objects are whole.
#[track_caller]
pub fn assert_clean(project: &Project, view: &Path) {
    assert_eq!(source(view), source(&project.workspace));
    let script = format!(
        "exec 2>&1; git diff-files --quiet; git {PLAIN} diff-files --quiet
        git {PLAIN} status --porcelain -uall; git status --porcelain
        /usr/bin/git fsck --no-dangling --no-progress 2>&1 | grep -v ^notice: || true
        export GIT_INDEX_FILE=$ROOT/index; rm -f $ROOT/index
        if git rev-parse -q --verify HEAD >/dev/null && ! git config core.sparseCheckout >/dev/null
        then git {PLAIN} read-tree HEAD; git {PLAIN} status --porcelain -uall --ignore-submodules; fi"
    );
    assert_eq!(project.sh_in(view, &script), "");
    assert_eq!(changes(view), [""; 0]);
}

/// Makes a task and asserts that it starts clean, that the pin wrote nothing in the repository, and
/// that no file of its metadata names the workspace.
#[track_caller]
fn clean_task(project: &Project, id: &str) -> PathBuf {
    let list =
        "find $ROOT -path $ROOT/state -prune -o -path '*/.git/*' -type f -printf '%p %T@\\n'";
    let before = project.sh(list);
    let view = project.task(id);
    assert_eq!(project.sh(list), before);
    let workspace = project.workspace.display();
    let pointers = format!(
        "find . -name .git ! -type d; find . -path '*/.git/*' \\( -name '*.lock' -o -name worktrees \
         -o -name alternates -o -name commondir -o -type l \\); grep -rlF {workspace} . || true"
    );
    assert_eq!(project.sh_in(&view, &pointers), "");
    assert_clean(project, &view);
    view
}

#[test]
fn a_clean_workspace_gets_no_synthetic_commit() {
    let project = sample();
    let view = clean_task(&project, "t");
    let head = "git rev-parse HEAD; git symbolic-ref HEAD";
    assert_eq!(project.sh_in(&view, head), project.sh(head));
}

#[test]
fn uncommitted_work_is_one_commit_made_with_no_identity_and_no_hook() {
    let project = sample();
    project.sh(DIRTY);
    project.sh("for hook in pre-commit post-commit reference-transaction post-index-change; do
          printf '#!/bin/sh\\ntouch $ROOT/ran\\n' >.git/hooks/$hook; chmod +x .git/hooks/$hook; done
        touch .git/index.lock .git/refs/heads/main.lock; rm ~/.gitconfig");
    project.task("first");
    assert!(!project.root.join("ran").exists());
    let view = clean_task(&project, "t");
    assert_eq!(project.sh_in(&view, "git rev-parse HEAD^"), project.sh("git rev-parse HEAD"));
    let changed = project.sh_in(&view, "git diff --name-status --no-renames HEAD^ HEAD");
    assert_eq!(changed, "M\ta\nM\td.x\nM\td/b\nD\td/e/c\nA\tlink\nA\tnew/file\n");
}

#[test]
fn the_synthetic_commit_depends_only_on_the_source() {
    let project = sample();
    project.sh(DIRTY);
    let head = |id| project.sh_in(&clean_task(&project, id), "git rev-parse HEAD");
    let first = head("a");
    assert_eq!(head("b"), first);
    project.sh("echo more >>new/file");
    assert_ne!(head("c"), first);
    project.sh("echo new >new/file; git add -A");
    assert_eq!(head("d"), first);
    project.sh("git reset -q; git gc -q --prune=now");
    assert_eq!(head("e"), first);
}

#[test]
fn a_repository_with_no_commit_starts_clean() {
    let project = Project::bare();
    project.sh("git init -q");
    let empty = clean_task(&project, "empty");
    project
        .sh_in(&empty, "! git rev-parse -q --verify HEAD; echo a >a; git add a; git commit -qm a");
    project.sh("echo a >a; echo b >b; git add a");
    assert_eq!(
        project.sh_in(&clean_task(&project, "t"), "git log --format=%P; git ls-files"),
        "\na\nb\n"
    );
}

#[test]
fn odd_index_entries_never_hide_a_local_edit() {
    let project = sample();
    project.sh("echo n >n; git add -N n; git update-index --assume-unchanged a d.x
        git update-index --skip-worktree d/b; echo A >a; echo B >d/b; rm d.x
        git rm -q --cached o/f; git update-index --split-index; git checkout -q --detach");
    let view = clean_task(&project, "t");
    assert_eq!(project.sh_in(&view, "git show HEAD:a HEAD:d/b HEAD:n HEAD:o/f"), "A\nB\nn\nf\n");
    let status = project.sh_in(&view, "echo >>a; echo >>d/b; git status -sb");
    assert_eq!(status, "## HEAD (no branch)\n M a\n M d/b\n");
}

#[test]
fn an_edit_in_the_tick_of_git_add_is_committed() {
    let project = sample();
    // The index vouches for `a` as it is now, with the old content's id.
    project.sh("echo z >a; git add a");
    let path = project.workspace.join(".git/index");
    let id = |name: &str| hex(&project.sh(&format!("git rev-parse {name}")));
    let mut index = fs::read(&path).unwrap();
    let at = index.windows(20).position(|bytes| bytes == id(":a")).unwrap();
    index[at..at + 20].copy_from_slice(&id("HEAD:a"));
    fs::write(&path, index).unwrap();
    project.sh("touch -r a .git/index");
    assert_eq!(project.sh_in(&clean_task(&project, "t"), "git show HEAD:a"), "z\n");
}

fn hex(text: &str) -> Vec<u8> {
    (0..20).map(|at| u8::from_str_radix(&text[2 * at..][..2], 16).unwrap()).collect()
}

#[test]
fn operations_under_way_are_named_and_stay_out_of_the_view() {
    let operations = [
        ("merge side", Some("merge")),
        ("rebase side", Some("rebase")),
        ("rebase --apply side", Some("rebase")),
        ("cherry-pick side", Some("cherry-pick")),
        ("revert --no-edit HEAD^", Some("revert")),
        ("format-patch -1 side --stdout | git am -3", Some("am")),
        ("bisect start", None),
    ];
    for (command, name) in operations {
        let project = sample();
        project.sh(&format!(
            "git switch -qc side; echo s >a; git commit -qam s; git switch -q main
            echo 1 >a; git commit -qam 1; echo 2 >a; git commit -qam 2; git {command} || true"
        ));
        let under_way = |dir| Repository::open(dir).unwrap().operation_under_way();
        assert_eq!(under_way(&project.workspace), name, "{command}");
        let view = clean_task(&project, "t");
        assert_eq!(under_way(&view), None);
    }
}

#[test]
fn a_linked_worktree_becomes_a_repository_of_its_own() {
    let mut project = sample();
    project.sh("git worktree add -q ../linked -b topic; git config extensions.worktreeConfig true
        git -C ../linked config --worktree iop.test linked; git config --worktree iop.test main");
    project.workspace = project.root.join("linked");
    project.sh(DIRTY);
    let view = clean_task(&project, "t");
    let seen = project
        .sh_in(&view, "git branch --show-current; git config iop.test; git worktree list | wc -l");
    assert_eq!(seen, "topic\nlinked\n1\n");
    assert_eq!(frozen(&view).1.about.repositories[0].git_dirs(), [project.root.join("repo/.git")]);
    project.exec("t", "echo >>a; git commit -qam task").exits(0);
    assert_eq!(project.sh("git log --all --format=%s"), "start\n");
}

#[test]
fn worktree_repair_and_removal_leave_the_users_worktrees_alone() {
    let project = sample();
    project.sh("git worktree add -q ../other");
    let pointers = "cat ../other/.git .git/worktrees/other/gitdir ../other/a";
    let before = project.sh(pointers);
    project.task("t");
    project.exec("t", "git worktree repair; ! git worktree remove --force $ROOT/other").exits(0);
    assert_eq!(project.sh(pointers), before);
}

pub fn with_submodule() -> Project {
    let project = sample();
    project.sh("git init -q ../lib; cd ../lib; echo 1 >f; git add f; git commit -qm 1
        echo 2 >f; git commit -qam 2; cd ../repo
        for name in lib unused; do git submodule -q add ../lib $name; done; git commit -qm libs
        git submodule -q deinit unused; git remote add origin $ROOT/elsewhere");
    project
}

#[test]
fn submodules_and_nested_repositories_start_clean() {
    let project = with_submodule();
    project.sh("echo mine >>lib/f; git init -q 'd/in[1]'; echo n >'d/in[1]/n'; git init -q empty
        git -C lib worktree add -q ../target/linked");
    let view = clean_task(&project, "t");
    let script = "git submodule status >/dev/null; git -C lib status -s; git -C 'd/in[1]' status -s
        git -C target/linked status -s; git add -A; git status -s
        echo t >>lib/f; echo t >'d/in[1]/t'; git status -s; git -C lib status -s";
    assert_eq!(project.sh_in(&view, script), " m lib\n M f\n");
    assert_eq!(changes(&view), ["d/in[1]/t", "lib/f"]);
}

#[test]
fn shallow_partial_and_borrowing_clones_stand_alone() {
    for option in ["--depth 1", "--filter=blob:none", "--reference repo"] {
        let mut project = sample();
        project.sh(&format!(
            "echo 2 >>a; git commit -qam 2; git config uploadpack.allowFilter true
            cd ..; git clone -q {option} file://$ROOT/repo clone"
        ));
        project.workspace = project.root.join("clone");
        project.sh(DIRTY);
        let view = clean_task(&project, "t");
        project.sh("rm -rf ../repo .git/objects");
        assert_eq!(project.sh_in(&view, "git show HEAD^:a; git fsck --no-dangling"), "a\n2\n");
    }
}

#[test]
fn pruning_the_workspace_does_not_show_in_a_view() {
    let project = sample();
    project.sh("git switch -qc gone; head -c 3000000 /dev/urandom >big; git add big
        git commit -qm big; git switch -q main; git gc -q");
    let view = clean_task(&project, "t");
    project.sh("git branch -qD gone; git reflog expire --expire=now --all; git gc -q --prune=now");
    assert_eq!(project.sh_in(&view, "git show gone:big | wc -c"), "3000000\n");
}

#[test]
fn paths_outside_a_sparse_checkout_are_no_deletions() {
    for option in ["--no-sparse-index", "--sparse-index"] {
        let project = sample();
        project.sh(&format!("git sparse-checkout set {option} o; echo mine >>o/f"));
        let view = clean_task(&project, "t");
        let script = "git diff --name-only HEAD^; echo t >>a; git commit -qam t
            git sparse-checkout add d; cat d/e/c; git status -s";
        assert_eq!(project.sh_in(&view, script), "o/f\nc\n");
    }
}

#[test]
fn lfs_files_are_committed_as_pointers_and_can_be_checked_out() {
    let project = sample();
    project.sh("git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; echo old >old.bin
        echo 1 >edited.bin; git add -A; git commit -qm lfs; echo 2 >edited.bin; echo new >new.bin");
    let view = clean_task(&project, "t");
    let script = "rm *.bin; git checkout -q .; cat *.bin; git show HEAD:new.bin | tail -1";
    assert_eq!(project.sh_in(&view, script), "2\nnew\nold\nsize 4\n");
}

#[test]
fn attributes_convert_what_is_committed() {
    let project = sample();
    project.sh("git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
        printf '*.up filter=up\\n*.bat eol=crlf\\n' >d/.gitattributes
        echo quiet >d/s.up; printf 'x\\r\\n' | tee r.bat >d/r.bat");
    let view = clean_task(&project, "t");
    assert_eq!(
        project.sh_in(&view, "git show HEAD:d/s.up HEAD:d/r.bat HEAD:r.bat"),
        "QUIET\nx\nx\r\n"
    );
}

#[test]
fn a_sha256_repository_starts_clean() {
    let project = Project::bare();
    project.sh("git init -q --object-format=sha256; mkdir d; echo a >d/a; git add d
        git commit -qm a; echo b >d/b");
    clean_task(&project, "t");
}

#[test]
fn a_reftable_repository_gives_a_view_its_refs_as_files() {
    let project = Project::bare();
    project.sh("git init -q --ref-format=reftable; echo 0 >a");
    clean_task(&project, "unborn");
    project.sh("git add a; git commit -qm 0; git tag -am v1 v1; echo 1 >a; git stash -q
        git symbolic-ref refs/remotes/o/HEAD refs/tags/v1; git switch -qc x/y
        for n in 1 2; do echo $n >a; git commit -qam $n; done; git revert HEAD^ || true");
    assert_eq!(Repository::open(&project.workspace).unwrap().operation_under_way(), Some("revert"));
    let view = clean_task(&project, "t");
    let refs = "git for-each-ref --format='%(HEAD)%(refname) %(symref)' | grep -v stash; git describe main";
    assert_eq!(project.sh_in(&view, refs), project.sh(refs));
    project.iop(&["task", "new", "--isolation", "worktree", "w"]).exits(3).says("reftable");
    project.sh("git reset -q --hard; git switch -q --detach");
    for id in ["unborn", "t"] {
        project.iop(&["task", "discard", id]).exits(0);
    }
    project.task("detached");
    project.exec("detached", "echo t >a; git commit -qam t").exits(0);
    project.iop(&["task", "submit", "detached"]).exits(0);
    project.iop(&["integrate"]);
    assert_eq!(project.status("detached")["state"], "landed");
}

#[test]
fn the_users_ignore_file_and_identity_hold_in_a_view() {
    let project = sample();
    project.sh("mkdir -p ~/.config/git; echo '*.xdg' >~/.config/git/ignore; echo '*.own' >~/ignore
        echo '*.info' >.git/info/exclude; touch n.xdg n.own n.info
        git config -f ~/work user.name Worker; git config --global includeIf.gitdir:$PWD/.path work
        git config core.hooksPath $PWD/hooks; git config core.worktree $PWD");
    let added =
        |id| project.sh_in(&clean_task(&project, id), "git ls-files 'n.*'; git config user.name");
    assert_eq!(added("a"), "n.own\nWorker\n");
    project.sh("git config --global core.excludesFile '~/ignore'");
    assert_eq!(added("b"), "n.xdg\nWorker\n");
}

#[test]
fn git_variables_from_a_hook_are_not_obeyed() {
    let mut project = sample();
    project.sh("git init -q ../other; echo mine >>a");
    let other = project.root.join("other").display().to_string();
    let variables = [("DIR", "/.git"), ("INDEX_FILE", "/.git/index"), ("WORK_TREE", "")];
    project.env =
        variables.map(|(name, end)| (format!("GIT_{name}"), format!("{other}{end}"))).into();
    let view = project.task("t");
    project.env.clear();
    assert_clean(&project, &view);
    assert_eq!(project.sh_in(&view, "git log -1 --format=%s HEAD^"), "start\n");
}

#[test]
fn commit_mv_stash_and_rebase_work_and_leave_the_users_work_alone() {
    let project = sample();
    project.sh("echo stashed >>o/f; git stash -q; git pack-refs --all; echo mine >>a; echo n >n");
    let view = project.task("t");
    let script = "git stash -q; ! git stash pop; git checkout -q .; git clean -fdq
        git switch -qc side; git mv d moved; git commit -qm move; git switch -q main
        echo t >>o/f; git stash -q; git stash pop -q; git commit -qam edit; git rebase -q side
        git status -s; git log --format=%s -2";
    assert_eq!(project.exec("t", script).exits(0).stdout, "edit\nmove\n");
    assert_eq!(changes(&view), ["d/b", "d/e/c", "moved/b", "moved/e/c", "o/f"]);
}

#[test]
fn taking_dirty_paths_back_to_the_real_head_is_noticed() {
    let project = sample();
    project.sh("echo 'o/f eol=crlf' >.gitattributes; git add -A; git commit -qm crlf");
    project.sh(&format!("{DIRTY}; echo mine >>o/f"));
    let path = project.task("t");
    let reverted = |script| {
        project.sh_in(&path, script);
        let (view, snapshot, frozen) = frozen(&path);
        let found = freeze::findings(&freeze::Inspection::new(&view, &snapshot, &frozen)).unwrap();
        Vec::from_iter(found.into_iter().flat_map(|it| it.paths).map(|it| it.to_string()))
    };
    assert_eq!(reverted("echo t >>a; echo t >new/file; rm d/b .gitignore"), [""; 0]);
    let all = ["a", "d.x", "d/b", "d/e/c", "link", "new/file", "o/f"];
    assert_eq!(reverted("git reset -q --hard HEAD^"), all);
}

/// A shell command that changes files at random, among few enough names for them to meet.
pub fn random_edit(rng: &mut fastrand::Rng) -> String {
    let mut path = |depth: usize| {
        let names =
            (0..rng.usize(1..=depth)).map(|_| *rng.choice(&["a", "d", "e", "o", "x.o"]).unwrap());
        names.collect::<Vec<_>>().join("/")
    };
    let (one, dir, other, text) = (path(3), path(2), path(2), rng.u8(..10));
    match rng.u8(..14) {
        0..=3 => format!("mkdir -p $(dirname {one}); echo {text} >{one}"),
        4 => format!("rm -r {one}"),
        5 => format!("rm -r {dir}; mkdir -p {dir}"),
        6 | 7 => format!("mv -T {dir} {other}"),
        8 => format!("mv -T {dir} swap; mv -T {other} {dir}; mv -T swap {other}"),
        9 => format!("test -f {one} && chmod +x {one}"),
        10 => format!("rm -r {one}; ln -s nowhere{text} {one}"),
        11 => format!("ln {dir} {one}"),
        12 => format!("echo {other} >{}/.gitignore", if text < 3 { "." } else { &dir }),
        _ => format!("rm {}/.gitignore", if text < 3 { "." } else { &dir }),
    }
}

#[test]
fn a_candidates_git_knows_its_change_set_and_nothing_else() {
    let project = sample();
    project.sh(DIRTY);
    let work = project.task("work");
    project.sh_in(&work, "echo t >>a; rm -r o d.x; echo >o; mkdir d.x; echo >d.x/n; echo >'*'; echo >f.o; git add -f f.o");
    let (_, _, changes) = frozen(&work);
    let path = project.task("candidate");
    let (view, snapshot, _) = frozen(&path);
    view.apply(&snapshot, &changes.operations, &changes).unwrap();
    let base = view.stage_candidate(&snapshot, &changes.operations).unwrap().unwrap();
    let script = format!(
        "git rev-parse HEAD; git diff --no-renames --name-status {base}; git ls-files 'o*' 'd.x*'"
    );
    let expected = "A\t*\nM\ta\nD\td.x\nA\td.x/n\nA\tf.o\nA\to\nD\to/f\nd.x/n\no\n";
    assert_eq!(project.sh_in(&path, &script), format!("{base}\n{expected}"));
    assert_eq!(project.sh_in(&path, "grep -c FSMN .git/index; grep -c UNTR .git/index"), "1\n1\n");
}
