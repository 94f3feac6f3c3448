//! Runs the commands of each CI example, with a fresh checkout for each job.

use std::path::Path;

use yaml_rust2::{Yaml, YamlLoader};

use crate::project::{Project, Ran};
use crate::shards::{checkout, task};

fn job_checkout() -> Project {
    checkout(&[task("one", "echo 1 > one", ""), task("two", "sed -i 1d a", "")])
}

fn load(example: &str) -> Yaml {
    YamlLoader::load_from_str(example).unwrap().remove(0)
}

fn set(project: &mut Project, name: &str, value: impl ToString) {
    project.env.push((name.into(), value.to_string()));
}

#[track_caller]
fn assert_has_both_tasks(patch: &Path, junit: &Path) {
    let fresh = job_checkout();
    Ran::of(fresh.command("git").arg("apply").arg(patch)).exits(0);
    assert_eq!(fresh.sh("git status --porcelain"), " M a\n?? one\n");
    assert!(std::fs::read_to_string(junit).unwrap().contains(r#"tests="2" failures="0""#));
}

#[test]
fn the_gitlab_example_makes_a_patch_in_a_checkout_of_another_users() {
    let example = load(include_str!("../../examples/ci/gitlab.yml"));
    let run = |project: &mut Project, job: &str| {
        set(project, "GIT_TEST_ASSUME_DIFFERENT_OWNER", 1);
        Ran::of(project.command("git").arg("status")).exits(128);
        let directory = project.workspace.to_str().unwrap().to_owned();
        for (name, value) in example["variables"].as_hash().unwrap() {
            let value = value.as_str().unwrap().replace("$CI_PROJECT_DIR", &directory);
            set(project, name.as_str().unwrap(), value);
        }
        for part in ["script", "after_script"] {
            let lines = example[job][part].as_vec().into_iter().flatten();
            let lines: Vec<_> = lines.map(|it| it.as_str().unwrap()).collect();
            project.sh(&lines.join("\n").replace("/tmp/", "$ROOT/"));
        }
    };
    let mut lander = job_checkout();
    let total = example["shard"]["parallel"].as_i64().unwrap();
    for index in 1..=total {
        let mut shard = job_checkout();
        set(&mut shard, "CI_NODE_INDEX", index);
        set(&mut shard, "CI_NODE_TOTAL", total);
        run(&mut shard, "shard");
        shard.sh(&format!("test -s shard.xml; cp -r exports {:?}", lander.workspace));
    }
    run(&mut lander, "land");
    assert_has_both_tasks(
        &lander.workspace.join("landed.patch"),
        &lander.workspace.join("junit.xml"),
    );
}

#[test]
fn the_github_example_makes_a_patch() {
    let example = load(include_str!("../../examples/ci/github.yml"));
    let run = |project: &mut Project, job: &str| {
        let root = project.root.display().to_string();
        set(project, "RUNNER_TEMP", &root);
        set(project, "GITHUB_STEP_SUMMARY", root + "/summary");
        let steps = example["jobs"][job]["steps"].as_vec().unwrap().iter();
        // The program is installed already.
        let steps = steps.filter(|step| step["name"].as_str() != Some("Install"));
        steps.filter_map(|step| step["run"].as_str()).for_each(|script| drop(project.sh(script)));
    };
    let mut lander = job_checkout();
    let matrix = example["jobs"]["shard"]["strategy"]["matrix"]["shard"].as_vec().unwrap();
    for index in matrix {
        let mut shard = job_checkout();
        set(&mut shard, "SHARD", format!("{}/{}", index.as_i64().unwrap(), matrix.len()));
        run(&mut shard, "shard");
        shard.sh(&format!("cp -rT $ROOT/exports {:?}", lander.root.join("artifacts")));
    }
    run(&mut lander, "land");
    let result = lander.root.join("result");
    assert_has_both_tasks(&result.join("landed.patch"), &result.join("junit.xml"));
}
