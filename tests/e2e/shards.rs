//! `run --shard --export`, and `integrate import` of sound files.

use std::fs;

use serde_json::json;

use crate::project::{Project, lines, source};

pub fn task(id: &str, run: &str, more: &str) -> String {
    format!("[[task]]\nid = {id:?}\nrun = {run:?}\n{more}\n")
}

/// Another checkout of the same commit, with state of its own.
pub fn checkout(plan: &[String]) -> Project {
    let (plan, text) = (plan.concat(), lines(30));
    Project::new(&[("iop.toml", &plan), ("a", &text), ("dir/b", &text), (".gitignore", "*.log\n")])
}

/// Runs each shard in its own checkout. Their exports are in `../out/I` of the one returned.
pub fn sharded(plan: &[String], count: u32) -> Project {
    let importer = checkout(plan);
    for index in 1..=count {
        let (shard, dir) = (checkout(plan), importer.root.join(format!("out/{index}")));
        let (share, dir) = (format!("{index}/{count}"), dir.to_str().unwrap());
        shard.iop(&["run", "--shard", &share, "--export", dir]).exits(0);
        assert_eq!(shard.sh("git status --porcelain --ignored"), "");
        assert!(shard.mounts().is_empty());
    }
    importer
}

fn outcomes(project: &Project) -> Vec<serde_json::Value> {
    let status = project.iop(&["status", "--json"]).exits(0).json();
    let rows = status["tasks"].as_array().unwrap().iter();
    rows.map(|it| json!([it["id"], it["state"], it["ordinal"], it["blocker"]["kind"]])).collect()
}

#[test]
fn sharded_and_imported_equals_a_plain_run() {
    let clean = "test -z \"$(git status --porcelain)\" &&";
    let plan = [
        "verify = 'test ! -e bad'\n".into(),
        task("early", "cp a copy", "after = ['top']"),
        task("top", "sed -i 's/^line 1$/top/' a; git mv dir/b moved; rm -rf dir; touch dir", ""),
        task("rival", "sed -i 's/^line 1$/rival/' a", ""),
        task("left", &format!("{clean} sed -i 's/^line 10$/left/' a"), "after = ['top']"),
        task("right", "sed -i 's/^line 20$/right/' a; echo right > dir", "after = ['top']"),
        task(
            "join",
            &format!("{clean} cat a moved > both; echo end >> moved"),
            "after = ['left', 'right']",
        ),
        task("odd", "touch \"$(printf 'x\\377\\n y')\"; ln -s a link; chmod +x a", ""),
        task("forced", "echo 1 > kept.log; git add -f kept.log", ""),
        task("reader", "cp kept.log read", "after = ['forced']"),
        task("bad", "touch bad", ""),
        task("orphan", "touch orphan", "after = ['bad']"),
        task("idle", "true", ""),
    ];
    let plain = checkout(&plan);
    plain.iop(&["run"]).exits(1).says("9 landed, uncommitted; 2 blocked; 1 waiting");

    let importer = sharded(&plan, 3);
    importer.iop(&["integrate", "import", "../out/3", "../out/1", "../out/2"]).exits(0);
    assert_eq!(importer.sh("git status --porcelain"), "");
    importer.iop(&["integrate"]).exits(1);
    assert_eq!(outcomes(&importer), outcomes(&plain));
    assert_eq!(source(&importer.workspace), source(&plain.workspace));
    assert!(importer.read("both").contains("left\n") && importer.read("both").contains("right\n"));
    assert_eq!(importer.status("orphan")["state"], "waiting");

    importer.iop(&["integrate", "import", "../out"]).says("12 tasks had been here");
    assert_eq!(outcomes(&importer), outcomes(&plain));
}

#[test]
fn a_blocked_import_is_resolved_and_its_dependent_follows() {
    let plan = [
        task("one", "sed -i 's/^line 1$/one/' a", ""),
        task("two", "sed -i 's/^line 1$/two/' a; touch new.log; git add -f new.log", ""),
        task("next", "sed -i 's/^line 20$/next/' a", "after = ['two']"),
    ];
    let project = sharded(&plan, 2);
    project.iop(&["integrate", "import", "../out"]).exits(0);
    project.iop(&["integrate"]).exits(1).says("conflict with one in a");

    project.iop(&["integrate", "check", "next"]).exits(2).says("has not landed");

    // Not even by hand does a dependent get ahead.
    project.exec("next", "grep -x two a && grep -x next a").exits(0);
    project.iop(&["task", "submit", "next"]).exits(0);
    project.iop(&["integrate"]).exits(1);
    assert_eq!(project.status("next")["state"], "waiting");

    project.iop(&["task", "sync", "two"]).exits(0);
    project.exec("two", "grep '^<<<<<<<' a; sed -i '/^[<=>]/d' a").exits(0);
    project.iop(&["task", "submit", "two"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    let expected = lines(30).replacen("line 1\n", "one\ntwo\n", 1).replace("line 20", "next");
    assert_eq!(project.read("a"), expected);
    assert!(project.has("new.log"));
}

#[test]
fn predecessors_that_conflict_block_their_dependent() {
    let project = checkout(&[
        task("one", "echo one > a", ""),
        task("two", "echo two > a", ""),
        task("both", "cp a copy", "after = ['one', 'two']"),
    ]);
    project.iop(&["run", "--export", "../out"]).exits(1).says("two conflicts with one in a");
    assert_eq!(project.sh("ls ../out"), "one.iop-export\ntwo.iop-export\n");

    project.exec("two", "git checkout a").exits(0);
    project.iop(&["task", "submit", "two"]).exits(0);
    project.iop(&["integrate", "retry", "both"]).exits(0);
    project.iop(&["run", "--export", "../out"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    assert_eq!(project.read("copy"), "one\n");
}

#[test]
fn what_is_missing_is_named_and_can_follow_a_partial_import() {
    let plan =
        [task("x", "touch x", ""), task("y", "touch y", ""), task("z", "touch z", "after = ['x']")];
    let project = sharded(&plan, 2);
    project
        .iop(&["integrate", "import", "../out/1"])
        .exits(3)
        .says("shard 2/2 is missing")
        .says("y (shard 2/2)");
    let import = ["integrate", "import", "../out/2", "../out/1/z.iop-export", "--partial"];
    project.iop(&import[..4]).exits(3).says("x (shard 1/2)").says("predecessor is missing for z");
    assert!(outcomes(&project).is_empty());

    project.iop(&import).exits(0).says("x (shard 1/2)");
    project.iop(&["integrate"]).exits(0);
    assert!(project.has("y") && !project.has("z"));
    project.iop(&["run", "-t", "touch other"]).exits(0);
    project.iop(&["gc"]).exits(0);
    project.iop(&["integrate", "import", "../out/1"]).exits(0);
    project.iop(&["integrate"]).exits(0);
    assert!(project.has("x") && project.has("z"));
}

#[test]
fn a_foreign_base_another_plan_and_other_work_are_refused() {
    let plan = [task("x", "echo $ROOT > x", ""), task("y", "cp x y", "after = ['x']")];
    let (project, other) = (sharded(&plan, 1), sharded(&plan, 1));
    let others = other.root.join("out/1/y.iop-export");
    let mixed = ["integrate", "import", "../out/1/x.iop-export", others.to_str().unwrap()];
    project.iop(&mixed).exits(3).says("another change set of x");
    project.iop(&[&mixed[..], &["../out"]].concat()).exits(3).says("other work for the same task");

    fs::write(project.root.join("plan.toml"), task("x", "false", "")).unwrap();
    project
        .iop(&["integrate", "import", "../out", "--plan", "../plan.toml"])
        .exits(3)
        .says("of another plan");
    project.write("untracked", "");
    project.iop(&["integrate", "import", "../out"]).exits(3).says("foreign base");
    assert!(outcomes(&project).is_empty());
}

#[test]
fn the_rules_are_the_importers() {
    let plan = |rules: [&str; 5]| {
        let ids = ["verify", "paths", "manual", "refused", "approved"].into_iter().zip(rules);
        ids.map(|(id, rule)| task(id, &format!("touch {id}"), rule)).collect::<Vec<_>>()
    };
    let project =
        sharded(&plan(["verify = 'touch $ROOT/ran'", "", "review = 'manual'", "", ""]), 1);
    let rules = [
        "verify = 'false'",
        "paths = ['a']",
        "review = 'manual'",
        "review = 'false'\nattempts = 3",
        "review = 'test -e approved'",
    ];
    fs::write(project.root.join("plan.toml"), plan(rules).concat()).unwrap();
    project.iop(&["integrate", "import", "../out", "--plan", "../plan.toml"]).exits(1);
    assert_eq!(project.status("manual")["state"], "reviewing");
    project.iop(&["task", "approve", "manual"]).exits(0);
    project.iop(&["integrate"]).exits(1);
    for (id, kind) in [("verify", "verify"), ("paths", "scope"), ("refused", "review")] {
        assert_eq!(project.status(id)["blocker"]["kind"], kind);
    }
    assert_eq!(project.sh("git status --porcelain"), "?? approved\n?? manual\n");
    assert!(!project.root.join("ran").exists());
}

#[test]
fn commands_and_shards_may_share_a_workspace_that_holds_the_exports() {
    let project = checkout(&[]);
    for shard in ["3/3", "2/3", "1/3"] {
        let tasks = ["-t", "echo 1 > a", "-t", "echo 2 > a"];
        project.iop(&[&["run", "--shard", shard, "--export", "out"], &tasks[..]].concat()).exits(0);
    }
    project.iop(&["run", "--export", "out", "-t", "true"]).exits(2).says("with other work");
    let fresh = checkout(&[]);
    fresh.sh(&format!("cp -r {}/out .", project.workspace.display()));
    fresh.iop(&["integrate", "import", "out/t1.iop-export"]).exits(3).says("task 2 of 2");
    for importer in [project, fresh] {
        importer.iop(&["integrate", "import", "out"]).exits(0);
        importer.iop(&["integrate"]).exits(1);
        assert_eq!(importer.read("a"), "1\n");
    }
}

#[test]
fn a_shard_needs_a_place_among_others_and_a_directory() {
    let project = checkout(&[task("x", "true", "")]);
    for shard in ["0/2", "3/2", "1", "1/0", "a/b"] {
        project.iop(&["run", "--shard", shard, "--export", "../out"]).exits(2).says("I/N");
    }
    project.iop(&["run", "--shard", "1/2"]).exits(2).says("--export");
    project.iop(&["run", "--export", "a"]).exits(2).says("Not a directory");
}

#[test]
fn a_dependent_starts_clean_on_every_backing() {
    let check = "test -z \"$(git status --porcelain)\" && git stash -u && cp dir/new copy";
    let plan = [task("x", "mv a dir/new", ""), task("y", check, "after = ['x']")];
    for isolation in ["overlay", "clone", "worktree"] {
        let project = checkout(&plan);
        project.write("dir/b", "uncommitted");
        project.iop(&["run", "--export", "../out", "--isolation", isolation]).exits(0);
        assert_eq!(project.status("y")["totals"]["files"], 1);
        assert_eq!(project.sh("git status --porcelain"), " M dir/b\n");
    }
}
