//! Conflicts and drift that are settled without a person.

use crate::project::{Project, Ran, lines};

const LIST: &str = "NAMES = [\n    'z',\n]\n";
const BOTH: &str = "NAMES = [\n    'a',\n    'b',\n    'z',\n]\n";

/// The tasks `a` and `b`, which run `script` with their id in `$IOP_TASK`.
fn pair(settings: &str, script: &str, files: &[(&str, &str)]) -> Project {
    let (keys, tables) = settings.split_at(settings.find("[regenerate]").unwrap_or(settings.len()));
    let plan =
        format!("run = '''{script}'''\n{keys}\n{tables}\n[[task]]\nid = 'a'\n[[task]]\nid = 'b'\n");
    Project::new(&[files, &[("iop.toml", &plan)]].concat())
}

/// Each task adds its name to one list.
fn listing(settings: &str) -> Project {
    pair(settings, r#"sed -i "1a\    '$IOP_TASK'," names.py"#, &[("names.py", LIST)])
}

#[track_caller]
fn conflict_of_b(project: &Project) -> Ran {
    assert_eq!(project.status("b")["blocker"]["kind"], "conflict");
    project.iop(&["task", "show", "b"]).exits(0)
}

#[test]
fn a_conflict_stays_a_blocker_and_says_that_the_fine_merge_could_settle_it() {
    let project = listing("verify = 'true'");
    project.iop(&["run"]).exits(1);
    conflict_of_b(&project).says("set `fine_merge = true`, then `iop-agent integrate retry b`");
    project.sh("sed -i '1i fine_merge = true' iop.toml && iop-agent integrate retry b");
    project.iop(&["integrate", "check", "b"]).exits(0).says("fine-merged with a").says("<<<<<<<");
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.read("names.py"), BOTH);
}

#[test]
fn a_fine_merge_lands_is_shown_and_can_be_branched_and_undone() {
    let project = listing("fine_merge = true\nverify = 'python3 names.py'");
    project.iop(&["run"]).exits(0).says("fine-merged with a");
    assert_eq!(project.read("names.py"), BOTH);
    project
        .iop(&["task", "show", "b"])
        .says("names.py: fine-merged")
        .says("=======")
        .says("became");
    assert_eq!(project.status("b")["settled"][0]["how"], "fine-merge");
    project.iop(&["branch", "work"]).exits(0);
    assert_eq!(project.sh("git show work:names.py"), BOTH);
    project.iop(&["integrate", "undo", "b"]).exits(0);
    assert_eq!(project.read("names.py"), BOTH.replace("    'b',\n", ""));
    project.iop(&["integrate", "retry", "b"]).exits(0);
    assert_eq!(project.read("names.py"), BOTH);
}

#[test]
fn imported_work_is_fine_merged() {
    let project = listing("fine_merge = true\nverify = 'true'");
    project.sh(
        "for n in 1 2; do git clone -q . ../$n; (cd ../$n; iop-agent run --shard $n/2 --export ../$n.iop); done
         iop-agent integrate import ../1.iop ../2.iop; iop-agent integrate",
    );
    assert_eq!(project.read("names.py"), BOTH);
}

#[test]
fn the_fine_merge_needs_a_verify() {
    let project = listing("fine_merge = true");
    project.iop(&["run"]).exits(2).says("fine_merge").says("verify");
    assert_eq!(project.read("names.py"), LIST);
    project.iop(&["run", "--verify", "true"]).exits(0);
    assert_eq!(project.read("names.py"), BOTH);
}

#[test]
fn a_settled_result_that_fails_verify_gives_the_original_conflict() {
    let project = listing("fine_merge = true\nverify = 'test $(wc -l <names.py) -lt 5'");
    project.iop(&["run"]).exits(1);
    conflict_of_b(&project).says("<<<<<<<").says("Tried: fine-merged with a. Then verify exited 1");
    assert!(project.status("b")["settled"].as_array().unwrap().is_empty());
    project.iop(&["task", "sync", "b"]);
    project.exec("b", "cat names.py").exits(0).says("<<<<<<< workspace");
}

#[test]
fn one_file_that_cannot_be_settled_leaves_the_whole_conflict() {
    let script = r#"sed -i "1a\    '$IOP_TASK'," names.py; echo "x = '$IOP_TASK'" >x.py"#;
    let files = [("names.py", LIST), ("x.py", "x = 'z'\n")];
    let project = pair("fine_merge = true\nverify = 'true'", script, &files);
    project.iop(&["run"]).exits(1).says("conflict with a in names.py");
    conflict_of_b(&project).says("cannot settle x.py: both sides changed the same code");
    assert!(!project.read("names.py").contains("'b'"));
}

#[test]
fn a_reviewer_sees_what_was_settled_and_can_refuse_it() {
    let settings = "fine_merge = true\nverify = 'true'\nreview = ";
    let project =
        listing(&format!("{settings}'cat $IOP_DIFF_FILE; test $(wc -l <names.py) -lt 5'"));
    project.iop(&["run"]).exits(1);
    conflict_of_b(&project).says("Then review exited 1").says("     'a',\n").says("+    'b',");
    let project = listing(&format!("{settings}'python3 names.py'"));
    project.iop(&["run"]).exits(0);
    assert_eq!(project.read("names.py"), BOTH);
}

#[test]
fn a_manual_review_is_asked_for_again() {
    let project = listing("fine_merge = true\nverify = 'true'\nreview = 'manual'");
    project.iop(&["run"]);
    project.sh("iop-agent task approve a; iop-agent task approve b");
    project.iop(&["integrate"]).says("iop-agent task approve b");
    assert_eq!(project.status("b")["state"], "reviewing");
    assert!(!project.read("names.py").contains("'b'"));
    project.iop(&["task", "show", "b"]).says("became");
    project.sh("iop-agent task approve b; iop-agent integrate");
    assert_eq!(project.read("names.py"), BOTH);
}

/// Each task adds an input, and `index` lists them on one line.
fn indexing(command: &str, script: &str) -> Project {
    let settings = format!(
        "setup = 'test \"$(ls in | xargs)\" = \"$(cat index)\"'\nverify = 'true'\n[regenerate]\nindex = '{command}'"
    );
    pair(&settings, script, &[("in/z", ""), ("index", "z\n")])
}

const INDEX: &str = "ls in | xargs >index";

#[test]
fn a_generated_file_is_made_again_before_setup_and_verify() {
    let project = indexing(INDEX, &format!("touch in/$IOP_TASK; {INDEX}"));
    project.iop(&["run"]).exits(0).says("regenerated index");
    assert_eq!(project.read("index"), "a b z\n");
    project.iop(&["task", "show", "b"]).says(&format!("index: regenerated by `{INDEX}`"));
    project.iop(&["integrate", "undo", "b"]).exits(0);
    assert_eq!(project.sh("cat index; ls in | xargs"), "a z\na z\n");
    assert_eq!(project.mounts(), Vec::<std::path::PathBuf>::new());
}

#[test]
fn regenerating_that_fails_overreaches_or_drops_the_change_gives_the_conflict() {
    for (command, why) in [
        ("echo broken; exit 3", "exited 3\nbroken"),
        ("ls in | xargs | tee index >other", "also changed other"),
        ("rm index", "deleted index"),
        ("true", "left index without the task's change"),
    ] {
        let project = indexing(command, &format!("touch in/$IOP_TASK; {INDEX}"));
        project.iop(&["run"]).exits(1);
        let blocker = &project.status("b")["blocker"];
        assert_eq!(blocker["kind"], "conflict");
        assert!(blocker["detail"].as_str().unwrap().contains(why), "{blocker}");
        assert_eq!(project.sh("cat index; ls | xargs"), "a z\nin index iop.toml\n");
    }
}

#[test]
fn an_upgrade_in_the_lockfile_alone_is_never_dropped() {
    // It keeps what is locked, adds what is wanted, and ends with a sum of all that.
    let lock = r"for it in $({ ls in; cat in/*; } | sort -u); do grep ^$it= lock || echo $it=1; done > $TMPDIR/new
        { cat $TMPDIR/new; cksum < $TMPDIR/new; } > lock";
    let upgrade = "touch in/b; sed -i s/z=1/z=2/ lock";
    for (a, b, locked) in [
        ("touch in/a", "touch in/b", Ok("a=1 b=1 z=1")),
        // What one task no longer needs stays for the other.
        ("echo z > in/a", "rm in/z; touch in/b", Ok("a=1 b=1 z=1")),
        ("touch in/a", upgrade, Err("a=1 z=1")),
        ("touch in/a; sed -i s/z=1/z=1.1/ lock", upgrade, Err("a=1 z=1.1")),
    ] {
        let settings = format!(
            "regenerate.lock = 'sh relock'
            task = [{{ id = 'a', run = '{a}; sh relock' }}, {{ id = 'b', run = '{b}; sh relock' }}]"
        );
        let files = [("iop.toml", &*settings), ("relock", lock), ("in/z", ""), ("lock", "z=1\n")];
        let project = Project::new(&files);
        project.iop(&["run"]).exits(locked.is_err().into());
        assert_eq!(project.sh("grep = lock | xargs").trim(), locked.unwrap_or_else(|it| it));
        if locked.is_err() {
            project.iop(&["task", "show", "b"]).says("left lock without the task's change");
        }
    }
}

/// `init`'s settings, with the fine merge on, land two tasks that each add a local package.
#[track_caller]
fn both_add_a_dependency(prepare: &str, add: &str, verify: &str, lockfile: &str) {
    let mut project = Project::bare();
    for name in ["PATH", "RUSTUP_HOME"] {
        project.env.extend(std::env::var(name).map(|value| (name.into(), value)));
    }
    project.sh(&format!("git init -q; {prepare}; git add -A; git commit -qm start"));
    project.iop(&["init"]).exits(0);
    let settings = project.read("iop.toml").replace("# fine_merge", "fine_merge");
    project.write("iop.toml", &settings);
    let [one, two] = ["one", "two"].map(|name| add.replace("NAME", name));
    let ran = project.iop(&["run", "-t", &one, "-t", &two, "--verify", verify]).exits(0);
    ran.says("fine-merged").says(&format!("regenerated {lockfile}"));
    project.sh(verify);
    let locked = project.read(lockfile);
    assert!(locked.contains("dep-one") && locked.contains("dep-two"), "{locked}");
}

#[test]
fn two_tasks_each_add_a_dependency_with_cargo() {
    both_add_a_dependency(
        "for n in one two; do cargo new -q --lib --vcs none ../dep-$n; done
         cargo init -q --lib --name app; cargo generate-lockfile -q",
        "cargo add -q --path $ROOT/dep-NAME && sed -i \"/^dep-/s|\\\"[./][^\\\"]*dep-|\\\"$ROOT/dep-|\" Cargo.toml",
        "cargo tree --locked >/dev/null",
        "Cargo.lock",
    );
}

#[test]
fn two_tasks_each_add_a_dependency_with_npm() {
    both_add_a_dependency(
        r#"for n in one two zero; do mkdir dep-$n; echo "{\"name\": \"dep-$n\", \"version\": \"1.0.0\"}" >dep-$n/package.json; done
           printf 'audit=false\nfund=false\nupdate-notifier=false\noffline=true\n' >.npmrc
           echo node_modules >.gitignore; echo '{"name": "app"}' >package.json; npm install ./dep-zero"#,
        "npm install ./dep-NAME",
        "npm ci && test -e node_modules/dep-one/package.json",
        "package-lock.json",
    );
}

#[test]
fn two_tasks_each_add_a_dependency_with_uv() {
    both_add_a_dependency(
        r#"package() { printf '[project]\nname = "%s"\nversion = "1"\nrequires-python = ">=3.8"\ndependencies = []\n[tool.uv]\npackage = false\n' $1; }
           for n in one two zero; do mkdir dep-$n; package dep-$n >dep-$n/pyproject.toml; done
           echo 'offline = true' >uv.toml; package app >pyproject.toml; uv add -q --no-sync --no-workspace ./dep-zero"#,
        "uv add --no-sync --no-workspace ./dep-NAME",
        "uv lock --check",
        "uv.lock",
    );
}

/// The open task `a` has changed the first line of `f`, and is queued.
fn drifting(settings: &str) -> Project {
    let project =
        Project::new(&[("f", &lines(30)), ("iop.toml", &format!("drift = 'merge'\n{settings}"))]);
    project.task("a");
    project.exec("a", "sed -i 1ctask f").exits(0);
    project.iop(&["task", "submit", "a"]).exits(0);
    project
}

#[test]
fn drift_that_merges_is_taken_in() {
    let project = drifting("verify = 'grep -x user f && grep -x pulled f'");
    project.sh("sed -i 15cpulled f; git commit -qam pulled; sed -i 30cuser f");
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.sh("sed -n '1p;15p;30p' f"), "task\npulled\nuser\n");
}

#[test]
fn drift_that_conflicts_fails_verify_or_switches_the_branch_still_blocks() {
    for (edit, kind) in [
        ("sed -i 1cuser f", "conflict"),
        ("sed -i 30cbad f", "verify"),
        ("git checkout -qb other; sed -i 30cuser f", "drift"),
    ] {
        let project = drifting("verify = '! grep bad f'");
        let edited = project.sh(&format!("{edit}; cat f"));
        project.iop(&["integrate"]).exits(1);
        assert_eq!(project.status("a")["blocker"]["kind"], kind);
        assert_eq!(project.read("f"), edited);
    }
}

#[test]
fn drivers_and_filters_run_in_a_copy_that_has_the_landed_and_ignored_files() {
    for (rule, settings) in [
        ("merge=x", "git config merge.x.driver 'sh tool && git merge-file %A %O %B'"),
        (
            "filter=x",
            "for way in clean smudge; do git config filter.x.$way 'test ! -e landed || sh tool; cat'; done",
        ),
    ] {
        let project = Project::new(&[
            ("f", &lines(30)),
            (".gitignore", "tool\n"),
            (".gitattributes", &format!("f {rule}")),
        ]);
        project.write("tool", "test -e landed && echo ran >tool.log");
        project.sh(settings);
        for (id, script) in [("a", "sed -i 1ca f; touch landed"), ("b", "sed -i 30cb f")] {
            project.task(id);
            project.exec(id, script).exits(0);
        }
        project.sh("iop-agent task submit a; iop-agent task submit b; iop-agent integrate check b; iop-agent integrate");
        assert_eq!(project.sh("sed -n '1p;30p' f; ls | xargs"), "a\nb\nf landed tool\n");
        assert_eq!(project.mounts(), Vec::<std::path::PathBuf>::new());
    }
}
