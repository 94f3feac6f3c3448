//! A day of ten agent tasks in which much goes wrong, and nobody is there.

use std::process::Stdio;

use crate::fake_agent::FakeAgent;
use crate::project::{BINARY, Project, eventually, lines};

const SETTINGS: &str = r#"
agent = { use = "claude" }
resolve = { use = "claude" }
fine_merge = true
drift = "merge"
setup = "mkdir -p vendor; for name in $(cat requirements); do touch vendor/$name.py; done"
setup_inputs = ["requirements"]
verify = "for file in *.py; do PYTHONPATH=vendor python3 -B $file || exit; done"
"#;

/// Each task, with what its agent does in each of its turns.
const DAY: [(&str, &[(&str, &str)]); 10] = [
    ("list-a", &[("edit", r#"sed -i "1a\    'a'," names.py"#)]),
    ("list-b", &[("edit", r#"sed -i "1a\    'b'," names.py"#)]),
    ("title-a", &[("edit", "echo Shop >title")]),
    ("title-b", &[("edit", "echo Store >title"), ("mend", "echo Shop and store >title")]),
    ("broken", &[("edit", "echo 1 / 0 >sum.py"), ("mend", "echo 1 / 1 >sum.py")]),
    ("limited", &[("limit", ""), ("edit", "echo late >late")]),
    ("needs", &[("edit", "echo extra >>requirements; echo import extra >uses.py")]),
    ("slow", &[("edit", "sed -i 1cslow notes; until [ -e $ROOT/pulled ]; do sleep .1; done")]),
    ("last-line", &[("edit", "sed -i 30clast notes")]),
    ("plain", &[("edit", "echo plain >plain")]),
];

#[test]
fn ten_tasks_land_with_one_command_through_conflicts_a_failure_a_limit_and_a_pull() {
    let tasks = DAY.map(|(id, _)| format!("[[task]]\nid = '{id}'\nprompt = 'Do {id}.'\n"));
    let mut project = Project::new(&[
        ("iop.toml", &(SETTINGS.to_owned() + &tasks.concat())),
        (".gitignore", "vendor/\n"),
        ("requirements", "base\n"),
        ("names.py", "NAMES = [\n    'z',\n]\n"),
        ("title", "Untitled\n"),
        ("notes", &lines(30)),
    ]);
    let agent = FakeAgent::install(&mut project, "claude");
    for (id, turns) in DAY {
        turns.iter().for_each(|(stream, script)| agent.turn(id, stream, script));
    }
    project.sh(
        "git clone -q . ../upstream; cd ../upstream; sed -i 15cpulled notes; git commit -qam up",
    );

    let mut command = project.command(BINARY);
    let run = command.arg("run").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    eventually("the day is half over", || project.has("uses.py"));
    project.sh("git pull -q --ff-only ../upstream main; touch $ROOT/pulled");
    let ran = run.wait_with_output().unwrap();

    let report = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success() && report.contains("10 landed"), "{report}");
    assert!(report.contains("fine-merged with list-a"), "{report}");
    assert_eq!(project.read("names.py"), "NAMES = [\n    'a',\n    'b',\n    'z',\n]\n");
    assert_eq!(
        project.sh("cat title sum.py late requirements plain; sed -n '1p;15p;30p' notes"),
        "Shop and store\n1 / 1\nlate\nbase\nextra\nplain\nslow\npulled\nlast\n"
    );
    assert!(agent.given("broken", 2).contains("ZeroDivisionError"));
    assert_eq!(project.mounts(), Vec::<std::path::PathBuf>::new());
}
