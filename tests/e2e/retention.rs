//! `gc`, and the bound on state.

use crate::project::Project;

fn disk(project: &Project) -> u64 {
    project.iop(&["status", "--json"]).json()["disk_bytes"].as_u64().unwrap()
}

#[test]
fn state_stays_bounded_and_a_blocked_task_keeps_its_snapshot() {
    let project = Project::new(&[(".gitignore", "build/\n"), ("a", "a\n")]);
    let rebuild =
        "mkdir -p build; for i in 1 2 3 4; do head -c 1000000 /dev/urandom > build/$i; done";
    project.sh(rebuild);
    let built = project.sh("cat build/* | cksum");
    project.iop(&["run", "--unmount", "-t", "echo kept > a; false"]).exits(1);
    for _ in 0..14 {
        project.sh(rebuild);
        project.iop(&["run", "-t", "echo >> b"]).exits(0);
    }
    let before = disk(&project);
    assert!(before < 34_000_000, "{before} of 60 MB that were pinned");
    project.sh(&format!("{rebuild}; iop-agent run -t true"));
    let before = disk(&project);
    project.iop(&["gc", "--dry-run", "--older-than", "0s"]).exits(0).says("would free");
    assert_eq!(disk(&project), before);
    project.iop(&["gc", "--older-than", "0s"]).exits(0).says("logs and evidence");
    assert!(disk(&project) < 11_500_000, "more than two builds are kept");
    assert_eq!(
        project.exec("t1", "cat a; cat build/* | cksum").exits(0).stdout,
        format!("kept\n{built}")
    );
    project.sh("iop-agent task submit t1; iop-agent integrate; grep kept a");
    project.iop(&["gc", "--older-than", "0s"]).exits(0).says("change sets");
}

#[test]
fn gc_is_safe_beside_a_running_job() {
    let mut plan = String::from("verify = 'cat n'\n[[task]]\nid = 't0'\nrun = 'echo 0 > n'\n");
    for task in 1..10 {
        plan += &format!(
            "[[task]]\nid = 't{task}'\nrun = 'echo {task} >> n'\nafter = 't{}'\n",
            task - 1
        );
    }
    let project = Project::new(&[("iop.toml", &plan)]);
    project.sh("(until test -e $ROOT/done; do iop-agent gc --older-than 0s; done) & trap 'touch $ROOT/done; wait $!' EXIT; iop-agent run");
    assert_eq!(project.read("n"), "0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n");
}

#[test]
fn open_work_stays_unless_a_retention_is_set() {
    let project = Project::new(&[]);
    let view = project.task("a");
    project.sh_in(&view, "touch work");
    project.iop(&["gc", "--older-than", "0s"]).exits(0);
    project.write("iop.toml", "retention = '1h'");
    project.iop(&["gc"]).exits(0);
    assert!(view.join("work").exists());
    project.write("iop.toml", "retention = '1ms'");
    project.iop(&["gc"]).exits(0).says("discarded a");
    assert!(!view.exists());
}
