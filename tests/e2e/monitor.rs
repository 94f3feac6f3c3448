//! An overlay as git's filesystem monitor: fast, and never different from git without one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::git::{DIRTY, PLAIN, assert_clean, frozen, random_edit, sample, with_submodule};
use crate::project::{Project, Ran};

/// The sum of one of git's own counters over a command.
fn count(project: &Project, view: &Path, command: &str, counter: &str) -> u32 {
    let trace = project.sh_in(view, &format!("GIT_TRACE2_PERF=1 {command} 2>&1"));
    let values = trace.lines().filter_map(|line| line.split_once(counter));
    let values: Vec<u32> = values.map(|(_, value)| value.parse().unwrap()).collect();
    assert!(!values.is_empty(), "no {counter} in {trace}");
    values.iter().sum()
}

#[test]
fn the_first_status_reads_no_file_and_no_directory_and_writes_nothing() {
    for attributes in ["", "* text=auto"] {
        let project = sample();
        project.write(".gitattributes", attributes);
        project.sh(&format!(
            "{DIRTY}; echo '*.d' >d/.gitignore; echo '*.e' >o/.gitignore
            mkdir -p ~/.config/git d/e/f; touch d/e/f/g; echo '*.swp' >~/.config/git/ignore
            find * .git?* -exec touch -hd '1 hour ago' {{}} +"
        ));
        let view = project.task("t");
        let index = || fs::metadata(view.join(".git/index")).unwrap().ino();
        let before = index();
        assert_eq!(count(&project, &view, "git status", "opendir:"), 0);
        assert_eq!(count(&project, &view, "git status", "sum_lstat:"), 0);
        assert_eq!(index(), before);
        assert_eq!(count(&project, &view, &format!("git {PLAIN} status"), "sum_scan:"), 0);
        assert_eq!(frozen(&view).2.git, [".git/index.lock"]);

        project.sh_in(&view, "touch o/new");
        assert_eq!(count(&project, &view, "git status", "opendir:"), 2);
    }
}

#[test]
fn a_copy_of_a_view_has_a_true_and_quiet_status() {
    let project = sample();
    let view = project.task("t");
    let script = "cp -a . $ROOT/copy; cd $ROOT/copy; echo t >>d/e/c; touch o/n
        git status -s 2>&1; touch d/n; /usr/bin/git status -s 2>&1";
    assert_eq!(project.sh_in(&view, script), " M d/e/c\n?? o/n\n M d/e/c\n?? d/n\n?? o/n\n");
}

#[test]
fn status_is_true_and_quiet_after_a_sync_and_by_the_workspaces_path() {
    let project = sample();
    project.task("t");
    project.exec("t", "touch d/n").exits(0);
    project.sh("echo mine >>a");
    project.iop(&["task", "sync", "t"]).exits(0);
    let script = "exec 2>&1; git status -s; cd $ROOT/repo; touch o/n; git status -s; cd $OLDPWD; git status -s";
    let seen = project.exec("t", script).exits(0).stdout;
    assert_eq!(seen, "?? d/n\n?? d/n\n?? o/n\n?? d/n\n?? o/n\n");
}

#[test]
fn the_first_status_is_fast_at_the_workspaces_path() {
    let project = sample();
    project.sh("find * .git?* -exec touch -hd '1 hour ago' {} +");
    project.task("t");
    let script = "GIT_TRACE2_PERF=1 git status 2>&1 | grep -o 'opendir:.*'; git fsck";
    assert_eq!(project.exec("t", script).exits(0).stdout, "opendir:0\n");
    let check = "GIT_TRACE2_PERF=1 git status 2>&1 | grep -q 'opendir:[01]$'";
    project.iop(&["run", "-t", &format!("{check} && echo >>a"), "--verify", check]);
    assert_eq!(project.status("t1")["state"], "queued");
    project.iop(&["task", "discard", "t"]).exits(0);
    project.iop(&["integrate"]).exits(0);
}

#[test]
fn a_git_too_old_for_the_monitor_gets_none() {
    let mut project = sample();
    let script = "#!/bin/sh\ncase $* in *version) echo git version 2.42.0;; *) exec /usr/bin/git \"$@\"; esac";
    project.write("../old/git", script);
    project.sh("chmod +x ../old/git");
    project.env = vec![("PATH".into(), format!("{}/old:/usr/bin:/bin", project.root.display()))];
    let old = project.task("old");
    project.env.clear();
    assert_eq!(
        project.sh_in(&old, "git config core.fsmonitor; grep -c FSMN .git/index || true"),
        "\n0\n"
    );
    assert_clean(&project, &old);
    let hook = "hook=$(git config core.fsmonitor); sh -c \"$hook\"; PATH=$ROOT/old:$PATH sh -c \"$hook\" || echo no";
    assert_eq!(project.sh_in(&project.task("new"), hook), "iop-agent\0no\n");
}

#[test]
fn status_with_the_monitor_equals_status_without_it() {
    const GIT: [&str; 8] = [
        "add -A",
        "add d",
        "commit -qm t",
        "commit -qam t",
        "stash -qu",
        "stash pop -q",
        "reset -q HEAD^",
        "checkout -q .",
    ];
    let seeds = std::env::var("IOP_TEST_SEEDS").map_or(4, |it| it.parse().unwrap());
    let gits = std::env::var("IOP_TEST_GITS").unwrap_or("/usr/bin/git:git".into());
    for (seed, git) in (0..seeds).zip(gits.split(':').cycle()) {
        let project = if seed % 3 == 0 { with_submodule() } else { sample() };
        let mut rng = fastrand::Rng::with_seed(seed);
        let edits: Vec<_> = (0..25).map(|_| random_edit(&mut rng)).collect();
        Ran::of(project.command("sh").args(["-c", &edits.join("\n")]));
        let view = project.task("t");
        // Half of the runs keep the index that the pin made for as long as git lets them.
        let locks = if seed % 4 < 2 { "--no-optional-locks" } else { "" };
        for step in 0..40 {
            let mut edit = random_edit(&mut rng);
            if step > 12 && rng.u8(..3) == 0 {
                edit += &format!("; {git} {}", rng.choice(GIT).unwrap());
            }
            let both = |options: &str| {
                format!(
                    "{git} {options} status --porcelain; {git} {options} status --porcelain -uall
                    {git} {options} diff --name-status HEAD"
                )
            };
            let script = format!(
                "{{ {edit}; }} >/dev/null 2>&1 || true; exec 2>&1; {}; echo ==; {}",
                both(PLAIN),
                both(locks)
            );
            let output = project.sh_in(&view, &format!("set +e; {script}"));
            let (plain, monitored) = output.split_once("==\n").unwrap();
            assert_eq!(monitored, plain, "{git}, seed {seed}, step {step}: {edit}");
        }
    }
}
