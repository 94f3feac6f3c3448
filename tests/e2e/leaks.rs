//! What the user keeps out of git, or has not committed, reaches no diff, branch or remote.

use crate::git::{changes, sample};
use crate::project::Project;

#[test]
fn no_push_publishes_uncommitted_work() {
    ["overlay", "worktree"].into_iter().for_each(assert_no_push);
}

#[test]
fn no_push_publishes_what_was_uncommitted_before_a_sync() {
    let project = Project::new(&[("a", "a\n")]);
    project.sh("git init -q --bare ../remote; git remote add origin $ROOT/remote; touch secret");
    project.sh("git remote set-url --push origin $ROOT/remote");
    project.task("t");
    project.exec("t", "echo t >>a; git commit -qam t").exits(0);
    project.sh("rm secret");
    for _ in 0..2 {
        project.sh("git commit -q --allow-empty -m more; iop-agent task sync t");
        project.exec("t", "git cat-file -e before-sync/1:secret").exits(0);
        // The system's git may be an older one.
        for git in ["git", "/usr/bin/git"] {
            project
                .exec("t", &format!("{git} push --mirror origin"))
                .says("does not push from this view");
        }
    }
    assert_eq!(project.sh("git -C ../remote for-each-ref"), "");
}

fn assert_no_push(isolation: &str) {
    let project = sample();
    project.sh(
        "git init -q --bare ../remote; git remote add origin $ROOT/remote; git push -q origin main
        git remote add mirror /nowhere; git remote set-url --push mirror $ROOT/remote
        git remote add short hub:remote; git config --global url.$ROOT/.pushInsteadOf hub:",
    );
    project.task("clean");
    project.sh("echo hunter2 >diary");
    project.iop(&["task", "new", "t", "--isolation", isolation]).exits(0);
    project
        .exec(
            "t",
            "echo t >>a; git commit -qam t; git fetch -q origin; git remote add new $ROOT/remote",
        )
        .exits(0);
    for remote in ["origin", "--no-verify origin", "mirror", "short", "new", "$ROOT/remote"] {
        let ran = project.exec("t", &format!("git push {remote} HEAD:refs/heads/leak"));
        ran.exits(128).says("iop-agent task branch");
    }
    project
        .sh("git -C ../remote cat-file --batch-all-objects --batch >../all; ! grep hunter2 ../all");
    project.exec("clean", "echo t >>a; git commit -qam t; git push -q origin HEAD:topic").exits(0);
}

#[test]
fn a_tasks_rules_make_no_ignored_or_hidden_file_source() {
    let project = sample();
    project.sh("mkdir target; echo hunter2 | tee key.o target/key >key.pem; echo 'hide = [\"*.pem\"]' >iop.toml");
    let view = project.task("t");
    project.sh_in(
        &view,
        "echo >.gitignore; for f in key.o target/key key.pem; do echo t >>$f; done; git add -Af",
    );
    assert_eq!(changes(&view), [".gitignore"]);
}

#[test]
fn a_file_whose_rule_a_landing_took_away_stays_out_until_the_user_tracks_it() {
    let project = sample();
    project.sh("mkdir target; echo hunter2 | tee d/key.o >target/key");
    project
        .iop(&["run", "-t", "echo '!*.o' >.gitignore; echo >new.o"])
        .exits(0)
        .says("no longer ignores d/key.o, target");
    project.task("t");
    project
        .exec("t", "echo t | tee -a d/key.o target/key >>new.o; git add -A; git commit -qm t")
        .exits(0);
    project.iop(&["task", "submit", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    project.sh("iop-agent branch out; { iop-agent task diff t; git log -p --all; } >../all; ! grep hunter2 ../all");
    assert_eq!(project.sh("cat new.o d/key.o; git add d/key.o"), "\nt\nhunter2\n");
    project.iop(&["run", "-t", "echo t >>d/key.o"]).exits(0);
    assert_eq!(project.read("d/key.o"), "hunter2\nt\n");
}

#[test]
fn gc_takes_an_untracked_file_out_of_the_store_once_it_is_hidden() {
    let project = sample();
    project.sh("mkdir keys; echo hunter2 >keys/a; iop-agent run -t 'echo t >>a'; iop-agent gc");
    project.exec("t1", "grep hunter2 keys/a").exits(0);
    project.sh("iop-agent task unmount t1; echo 'hide = [\"keys/\"]' >iop.toml");
    project.iop(&["gc"]).exits(0).says("whose history has the hidden keys/a");
    project.sh("! grep -r hunter2 $ROOT/state; iop-agent integrate undo t1");
}
