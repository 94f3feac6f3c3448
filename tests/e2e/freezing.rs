//! What lands from a view and what does not, under every isolation.

use std::fs;

use crate::project::{Project, source};

const ISOLATIONS: [&str; 3] = ["overlay", "clone", "worktree"];

fn run(project: &Project, isolation: &str, script: &str) -> crate::project::Ran {
    project.iop(&["run", "--isolation", isolation, "-t", &format!("set -e; {script}")])
}

#[test]
fn every_kind_of_operation_lands_and_makes_a_patch_that_git_applies() {
    let script = r#"mkdir .dot; echo x > .dot/x; : > empty; echo more >> tracked.log; chmod +x mode
        rm gone; rm link; ln -s elsewhere link; rm to-link; ln -s x to-link; rm to-dir; mkdir to-dir; echo > to-dir/f
        rm -r to-file; echo > to-file; rm -r d; mkdir -p d/x; echo > d/x/new; printf 'a\0b' > binary; printf 'no end' > mode
        printf 'a\rb\r\n' > cr
        for name in "$(printf 'caf\351')" "$(printf 'a\nb')" 한글 -rf '[id]' 'space ' '"q'; do echo > "./$name"; done"#;
    for isolation in ISOLATIONS {
        let files =
            ["tracked.log", "mode", "gone", "to-link", "to-dir", "to-file/f", "d/old", "binary"];
        let project = Project::new(&files.map(|name| (name, "old\n")));
        project.sh("ln -s gone link; echo '*.log' > .gitignore; git add -A; git commit -qm more; cp -a . ../plain; cp -a . ../patched");
        project.sh_in(&project.root.join("plain"), script);
        run(&project, isolation, script).exits(0);
        assert_eq!(source(&project.workspace), source(&project.root.join("plain")), "{isolation}");
        project.sh("iop-agent task diff t1 | git -C ../patched apply");
        assert_eq!(source(&project.root.join("patched")), source(&project.workspace));
        let diff = project.iop(&["task", "diff", "t1", "--json"]).json();
        let paths: Vec<_> = diff["operations"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["path"].as_str().unwrap())
            .collect();
        for path in [r#""caf\351""#, "a\nb", "한글", "space ", r#""\"q""#] {
            assert!(paths.contains(&path), "{path} in {paths:?}");
        }
    }
}

#[test]
fn ignored_files_do_not_land_but_are_named_and_kept() {
    for isolation in ISOLATIONS {
        let project = Project::new(&[(".gitignore", "*.log\nbuild/\n"), (".env", "")]);
        project.write("build/old", "cache");
        let script = "cat build/old; echo notes > notes.log; echo > build/new; echo > forced.log; git add -f forced.log
            echo '*.tmp' >> .gitignore; echo > a.tmp; mkfifo pipe; : > .mcp.json; umask 077; echo > secret";
        run(&project, isolation, script).exits(0).says("left out of t1: .mcp.json");
        let left_out = project.status("t1")["left_out"].to_string();
        for path in ["notes.log", "build", "a.tmp", "pipe", ".mcp.json"] {
            assert!(left_out.contains(path), "{path} in {left_out}");
            assert!(!project.has(path) || path == "build");
        }
        assert!(project.has("forced.log") && !project.has("build/new"));
        assert_eq!(
            project.sh("stat -c %a secret; iop-agent task exec t1 -- cat notes.log"),
            "600\nnotes\n"
        );
    }
}

#[test]
fn work_committed_in_a_view_lands_and_its_commits_are_kept() {
    for isolation in ISOLATIONS {
        let project = Project::new(&[("a", "a\n")]);
        run(
            &project,
            isolation,
            "git mv a b; git commit -qm moved; test -z \"$(git status --porcelain)\"",
        )
        .exits(0);
        assert_eq!(
            project.sh("git status --porcelain; git log --format=%s"),
            " D a\n?? b\nstart\n"
        );
        assert_eq!(project.exec("t1", "git log -1 --format=%s").exits(0).stdout, "moved\n");
    }
}

#[test]
fn a_stash_in_a_view_spares_the_users_edits_and_a_reset_is_a_scope_blocker() {
    for isolation in ISOLATIONS {
        let project = Project::new(&[("a", "a\n")]);
        project.write("a", "user\n");
        run(&project, isolation, "git stash; git checkout .; git clean -fd")
            .exits(0)
            .says("no changes");
        run(&project, isolation, "git reset -q --hard HEAD~")
            .exits(1)
            .says("undoes your uncommitted edits to a");
        assert_eq!(project.read("a"), "user\n");
        project.iop(&["integrate", "retry", "t1"]).exits(0);
        project.iop(&["integrate"]).exits(0);
        assert_eq!(project.read("a"), "a\n");
    }
}

#[test]
fn what_is_written_after_submitting_is_kept_and_can_land() {
    for isolation in ISOLATIONS {
        let project = Project::new(&[("a", "1\n")]);
        let view = project.iop(&["task", "new", "a", "--isolation", isolation]).exits(0).stdout;
        let view = std::path::Path::new(view.trim());
        project.sh_in(view, "echo 2 > a; echo > brief");
        project.iop(&["task", "submit", "a"]).exits(0);
        project.sh_in(view, "echo 3 > a; rm brief");
        project.iop(&["integrate"]).exits(0).says("newer edits");
        project.iop(&["gc"]).exits(0);
        assert_eq!(
            (project.read("a"), fs::read_to_string(view.join("a")).unwrap()),
            ("2\n".into(), "3\n".into())
        );
        project.iop(&["task", "submit", "a"]).exits(0);
        project.iop(&["integrate"]).exits(0);
        assert!(project.read("a") == "3\n" && !project.has("brief") && !view.exists());
    }
}

#[test]
fn a_view_in_use_outlives_its_landing() {
    let project = Project::new(&[]);
    let view = project.task("a");
    let file = fs::File::create(view.join("f")).unwrap();
    project.iop(&["task", "submit", "a"]).exits(0);
    project.iop(&["integrate"]).exits(0).says("in use");
    assert!(view.join("f").exists());
    drop(file);
    crate::project::eventually("gc removes it", || {
        project.iop(&["gc"]).code == 0 && !view.exists()
    });
}

#[test]
fn a_symlink_in_place_of_a_directory_is_not_followed() {
    let project = Project::new(&[("d/f", "inside\n")]);
    project.sh("mkdir ../outside; echo secret > ../outside/f");
    project.iop(&["run", "-t", "rm -r d; ln -s $ROOT/outside d"]).exits(0);
    assert_eq!(project.sh("test -L d; cat ../outside/f"), "secret\n");
    assert!(!project.iop(&["task", "diff", "t1"]).stdout.contains("secret"));
}
