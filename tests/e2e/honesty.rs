//! Work that would not land, or would land as something else, is named. Nothing else is.

use iop_overlay::freeze::{Inspection, findings};

use crate::git::{frozen, with_submodule};
use crate::project::{Project, Ran, lines};

/// `f` has uncommitted edits of the user's, `notes` is untracked, and `key.o` is ignored. The branch
/// is one commit ahead of `origin/main`, which has one of its own that is not fetched yet.
fn workspace() -> Project {
    let ignore = (".gitignore", "*.o\n/build/\n");
    let project =
        Project::new(&[ignore, ("f", &lines(30)), ("g", &lines(30)), ("h", "h\n"), ("d/x", "x\n")]);
    project.sh("git clone -q . ../up; git remote add origin $ROOT/up; git fetch -q origin
        (cd ../up; echo up >>h; git commit -qam upstream)
        sed -i '5s/.*/local/' g; git commit -qam local
        sed -i '1s/.*/user/; 10a added' f; echo mine >notes; echo hunter2 >key.o");
    project
}

/// Runs each script in a view of its own, and compares the findings. `!` marks a blocker.
#[track_caller]
fn assert_findings(project: &Project, isolation: &str, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (number, (script, expected)) in cases.iter().enumerate() {
        let id = format!("{isolation}{number}");
        let path = project.iop(&["task", "new", &id, "--isolation", isolation]).exits(0).stdout;
        let path = std::path::Path::new(path.trim_end());
        Ran::of(
            project.command("sh").args(["-ec", script]).current_dir(path).env("GIT_EDITOR", ":"),
        )
        .exits(0);
        let (view, snapshot, frozen) = frozen(path);
        let found =
            findings(&Inspection::new(&view, &snapshot, &frozen)).unwrap().into_iter().map(|it| {
                let paths: String = it.paths.iter().map(|path| format!(" {path}")).collect();
                format!("{}{:?}{paths}", if it.blocks { "!" } else { "" }, it.kind)
            });
        let found = found.collect::<Vec<_>>().join("; ");
        if found != *expected {
            wrong.push(format!("{id}: {script}\n  found {found:?}, not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn work_aside_blocks_only_when_it_is_all_the_work() {
    let cases = [
        ("echo t >>h; git stash -q", "!Stash"),
        ("echo t >>h; git stash -q; echo t >>g", "Stash"),
        ("echo t >>h; git stash -q; git stash pop -q", ""),
        ("git switch -qc a; echo t >>h; git commit -qam $$; git switch -q -", "!SideBranch"),
        ("git switch -qc b; echo t >>h; git commit -qam t", ""),
        (
            "git switch -qc c; echo t >>h; git commit -qam $$; git switch -q -; echo t >>g",
            "SideBranch",
        ),
        ("git switch -qc e; echo t >>h; git commit -qam $$; git switch -q -; git merge -q e", ""),
        ("git switch -qc i; echo t >>h; git commit -qam $$; git switch -q -; git branch -qD i", ""),
        ("git switch -qd; echo t >>h; git commit -qam $$; git switch -q -", "!SideBranch"),
        ("git branch backup; git fetch -q; git branch theirs origin/main", ""),
    ];
    for isolation in ["overlay", "clone", "worktree"] {
        assert_findings(&workspace(), isolation, &cases);
    }
}

#[test]
fn uncommitted_edits_survive_whatever_git_does() {
    let cases = [
        (
            "git reset -q --hard HEAD^; sed -i '30s/.*/t/' f; echo other >notes",
            "!UndoesEdits f notes",
        ),
        ("git reset -q --hard HEAD^; sed -i '1s/.*/t/' f; echo mine >notes", "!UndoesEdits f"),
        ("git reset -q --hard HEAD^; git mv f moved; echo mine >notes", "!UndoesEdits f"),
        ("git checkout -q HEAD^ -- f; echo t >>f", "!UndoesEdits f"),
        ("git show HEAD^:f >f; sed -i '2s/.*/t/' f", "!UndoesEdits f"),
        ("git revert HEAD; echo t >>f", "!UndoesEdits f notes"),
        ("git switch -qc fix origin/main; echo t >>g", "!UndoesEdits f notes; !UndoesCommits g"),
        ("git reset -q HEAD^; echo t | tee -a f >>notes", ""),
        ("git reset -q --soft HEAD~2; echo t >>g; git commit -qam squashed", ""),
        ("sed -i 's/user/better/' f; git commit -qa --amend", ""),
        ("git checkout -q HEAD~2; git checkout -q -; sed -i /added/d f", ""),
        ("mv notes renamed; mv f d/f", ""),
    ];
    assert_findings(&workspace(), "overlay", &cases);
}

#[test]
fn others_commits_and_unsettled_conflicts_block() {
    let conflict = "git switch -qc a; echo a >>h; git commit -qam a; git switch -q -; echo b >>h; git commit -qam b";
    let quote = "printf '%s\\n' '<<<<<<< HEAD' x ======= y '>>>>>>> a'";
    let cases = [
        ("git pull -q --no-rebase origin main; echo t >>g", "!OthersCommits h"),
        ("echo t >>g; git commit -qam t; git pull -q --rebase origin main", "!OthersCommits h"),
        ("git pull -q --no-rebase $ROOT/up", "!OthersCommits h"),
        ("git fetch -q; git merge -q --no-commit origin/main", "!OthersCommits h"),
        ("git fetch -q; echo t >>h; git commit -qam t", ""),
        (&format!("{conflict}; git merge -q a || true"), "!ConflictMarkers h; SideBranch"),
        (&format!("{conflict}; git merge -q a || git commit -qa"), "!ConflictMarkers h"),
        (&format!("{conflict}; git merge -q a || echo ab >h; git commit -qa"), ""),
        (&format!("{conflict}; git rebase -q a || echo ab >h"), "!UnfinishedOperation; SideBranch"),
        (&format!("{quote} >>g; git commit -qam quoted"), ""),
    ];
    assert_findings(&workspace(), "overlay", &cases);
    let project = workspace();
    project.sh("git add -A; git commit -qm clean");
    let pushed = "echo t >>h; git commit -qam t; git push -q origin HEAD:topic";
    assert_findings(&project, "overlay", &[(pushed, "")]);
}

#[test]
fn files_that_cross_gits_sight_are_found() {
    let cases = [
        ("mkdir build; mv d build/", "!MovedToIgnored d/x"),
        ("mv h h.o", "!MovedToIgnored h"),
        ("mkdir build; cp h build/; rm h", ""),
        ("mkdir build; git mv h build/", ""),
        ("mv key.o key", "!MovedFromIgnored key"),
        ("git rm -q --cached h; echo h >>.gitignore", "!Untracked h"),
        ("git rm -q --cached h", "Untracked h"),
        ("git rm -q --cached notes; echo notes >>.gitignore; git rm -q h", ""),
        ("git worktree add -q w; echo t >>w/h", "!Worktree w"),
        ("git clone -q $ROOT/up vendor", "!ClonedRepository vendor"),
        ("git clone -q $ROOT/up build/dep; git init -q new; echo >new/n", ""),
    ];
    for isolation in ["overlay", "clone"] {
        assert_findings(&workspace(), isolation, &cases);
    }
    assert_findings(&workspace(), "overlay", &[("mv h h.o; echo t >>h.o", "!MovedToIgnored h")]);
}

#[test]
fn a_submodules_pointer_and_loose_files_are_found() {
    let project = with_submodule();
    project.sh("echo mine >>lib/f");
    let init = "git submodule -q update --init unused";
    let cases = [
        (&*format!("echo t >>lib/f; echo t >>a; git commit -qm t a; {init}"), ""),
        (&format!("{init}; echo t >>unused/f"), "!SubmoduleFiles unused"),
        (&format!("{init}; git -C unused checkout -q HEAD^"), "!SubmodulePointer unused"),
        ("echo t >unused/n", "!SubmoduleFiles unused"),
        ("git -C lib commit -q --allow-empty -m t", "!SubmodulePointer lib"),
        (
            "git update-index --cacheinfo 160000,$(git -C lib rev-parse HEAD~2),unused",
            "!SubmodulePointer unused",
        ),
        ("git rm -q unused", "!SubmodulePointer unused"),
        ("git submodule -q add $ROOT/lib third", "!SubmodulePointer third"),
    ];
    assert_findings(&project, "overlay", &cases);
}

#[test]
fn a_finding_blocks_a_task_submitted_by_hand_and_one_retry_accepts_it() {
    let project = workspace();
    project.task("t");
    project.exec("t", "mv d/x x.o; echo t >>g; git stash -q -- g").exits(0);
    let ran = project.iop(&["task", "submit", "t"]).exits(1);
    ran.says("moves to an ignored place d/x").says("stash@{0}").says("integrate retry t");
    project.iop(&["integrate", "retry", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    assert!(!project.has("d/x"));
}

#[test]
fn a_file_that_a_background_process_was_writing_blocks() {
    let project = workspace();
    let writer =
        "{ echo half; touch $ROOT/go; sleep 600; } >h & until [ -e $ROOT/go ]; do sleep .02; done";
    project
        .iop(&["run", "-t", writer, "-t", "sleep 600 >log.o & echo >n"])
        .exits(1)
        .says("was writing h");
    assert_eq!((project.read("h"), project.has("n")), ("h\n".into(), true));
}

#[test]
fn a_prompt_that_changes_nothing_blocks_with_its_last_words_unless_that_is_allowed() {
    let project = workspace();
    project.write(
        "../p.toml",
        "agent = 'echo Which table?'\n[[task]]\nid = 'a'\nprompt = 'Add'\n\
        [[task]]\nid = 'b'\nprompt = 'Look'\nchanges = 'optional'\n",
    );
    project.iop(&["run", "../p.toml"]).exits(1).says("changed nothing").says("Which table?");
    assert_eq!(
        (&project.status("a")["blocker"]["kind"], &project.status("b")["state"]),
        (&"worker".into(), &"landed".into())
    );
    project.iop(&["task", "submit", "a"]).exits(0);
}

#[test]
fn a_dependent_may_take_back_its_predecessors_work_and_not_the_users() {
    let project = workspace();
    let tasks = [
        ("a", "echo 1 >one; echo 2 >two; echo a | tee -a f >>h", ""),
        ("b", "true", "'a'"),
        ("rename", "mv one moved; echo more >>moved; rm two; sed -i /^a$/d f h", "'b'"),
        ("user", "rm notes", "'a'"),
        ("reset", "git reset -q --hard HEAD^", "'a'"),
    ];
    let table =
        |(id, run, after)| format!("[[task]]\nid = '{id}'\nrun = '{run}'\nafter = [{after}]\n");
    project.write("../p.toml", &tasks.map(table).concat());
    project.iop(&["run", "../p.toml"]).exits(1);
    let states = ["rename", "user", "reset"].map(|id| project.status(id)["state"].to_string());
    assert_eq!(states.join(" "), r#""landed" "blocked" "blocked""#);
}

#[test]
fn after_a_sync_git_is_in_a_real_conflict_and_only_real_markers_block() {
    for isolation in ["overlay", "clone", "worktree"] {
        let quoted = format!("<<<<<<< ours\nx\n=======\ny\n>>>>>>> theirs\n{}", lines(20));
        let project = Project::new(&[("doc", &quoted), ("gone", "0\n")]);
        project.iop(&["task", "new", "t", "--isolation", isolation]).exits(0);
        project.exec("t", "echo task | tee -a doc >>gone").exits(0);
        project.sh("echo user >>doc; rm gone");
        project.iop(&["task", "sync", "t"]).exits(0);
        let script = "git status -s; git show :1:doc | tail -1
            for side in ours theirs merge; do git checkout -q --$side doc; tail -1 doc; done";
        let seen = project.exec("t", script).exits(0).stdout;
        assert_eq!(seen, "UU doc\nDU gone\nline 20\nuser\ntask\n>>>>>>> theirs\n", "{isolation}");
        project.exec("t", "git add doc").exits(0);
        project.iop(&["task", "submit", "t"]).exits(3).says("markers in doc");
        let tool = "git checkout -q --merge doc; git -c mergetool.keepBackup=false \
            -c 'mergetool.x.cmd=git merge-file -p --union $LOCAL $BASE $REMOTE >$MERGED' \
            -c mergetool.x.trustExitCode=true mergetool -y -t x doc";
        project.exec("t", tool).exits(0);
        project.iop(&["task", "submit", "t"]).exits(0);
        project.iop(&["integrate"]).exits(0);
        assert_eq!(project.read("doc"), quoted + "user\ntask\n");
    }
}

#[test]
fn a_sync_hides_nothing_from_the_gate() {
    let project = workspace();
    for (id, script, said) in [
        ("pull", "git pull -q --no-rebase --no-edit origin main", "others' commits"),
        ("reset", "git checkout -q HEAD~ -- f", "undoes your uncommitted edits"),
        ("move", "mv key.o key", "puts your ignored files"),
        (
            "pop",
            "echo 1 >h; git stash -q; echo 2 >h; git commit -qam 2; ! git stash pop",
            "markers",
        ),
    ] {
        project.task(id);
        project.exec(id, script).exits(0);
        project.iop(&["task", "sync", id]).exits(2).says(said);
    }
    project.sh(
        "! iop-agent task submit move; iop-agent integrate retry move; iop-agent task sync move",
    );
    project.sh("git stash -q; git pull -q --no-rebase --no-edit origin main; git stash pop -q");
    project.iop(&["task", "sync", "pull"]).exits(0);
}

#[test]
fn a_copy_of_an_ignored_file_is_named_and_a_builds_copy_of_source_is_not() {
    let cases = [
        ("sed -i.bak s/2/3/ key.o", "!MovedFromIgnored key.o.bak"),
        ("mv key.o old; echo >key.o", "!MovedFromIgnored old"),
        ("cat key.o >d/copy", "!MovedFromIgnored d/copy"),
        ("mkdir build; cp -a d build; rm d/x", ""),
    ];
    assert_findings(&workspace(), "overlay", &cases);
}

#[test]
fn a_stash_in_a_worktree_is_found_whatever_its_branch_is_called() {
    let project = crate::project::Project::new(&[("f", "f\n")]);
    project.sh("git branch iop/t1");
    let run = |work| project.iop(&["run", "--new", "--isolation", "worktree", "-t", work]);
    for _ in 0..2 {
        run("echo t >>f; git stash -q").exits(1).says("stash@{0}");
        project.iop(&["task", "discard", "--yes", "t1"]).exits(0);
    }
    run("true").exits(0);
}
