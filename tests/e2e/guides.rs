//! The tutorial's and the guides' commands, run as they stand.

use crate::project::{Project, Ran};

/// Runs each `sh` block in turn. One that a `text` block follows must print those lines, and any
/// other must succeed.
fn follow(project: &Project, page: &str) {
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).collect();
    let mut dir = project.workspace.clone();
    assert!(blocks.iter().any(|block| block.starts_with("sh\n")));
    for (at, block) in blocks.iter().enumerate() {
        let Some(script) = block.strip_prefix("sh\n") else { continue };
        let script = format!("trap 'pwd > $ROOT/dir' EXIT\n{script}");
        let ran = Ran::of(project.command("sh").args(["-ec", &script]).current_dir(&dir));
        match blocks.get(at + 1).and_then(|next| next.strip_prefix("text\n")) {
            Some(expected) => {
                for line in expected.lines() {
                    let is_printed = ran.stdout.lines().any(|it| it == line);
                    assert!(is_printed, "{script}\ndid not print\n{line}\n{ran:#?}");
                }
            }
            None => _ = ran.exits(0),
        }
        dir = std::fs::read_to_string(project.root.join("dir")).unwrap().trim_end().into();
    }
}

#[test]
fn the_tutorial() {
    let project = Project::bare();
    follow(&project, include_str!("../../docs/tutorial.md"));
    assert_eq!(project.read("shop/prices"), "red apple 2\npear 4\nplum 2\nfig 5\n");
}

#[test]
fn a_project() {
    let project = Project::new(&[("Makefile", "test:\n\ttouch $$ROOT/tested\n")]);
    follow(&project, include_str!("../../docs/guides/projects.md"));
    assert!(project.root.join("tested").exists() && !project.has("TRIAL"));
}

#[test]
fn a_blocked_task() {
    let plan = "task = [{id = 'first', run = 'echo 1 > settings'}, {id = 'cache', run = 'echo 2 > settings'},
        {id = 'api', run = 'test -e $ROOT/mended && touch api'}]";
    let project = Project::new(&[("settings", "0\n"), ("iop.toml", plan)]);
    project.iop(&["run"]).exits(1);
    project.sh("touch $ROOT/mended");
    // The run is not finished until the conflict further down is settled.
    follow(
        &project,
        &include_str!("../../docs/guides/blocked.md")
            .replace("iop-agent run\n", "iop-agent run || test $? = 1\n"),
    );
    assert_eq!(project.sh("cat settings api"), "2\n");
}

#[test]
fn pull_requests() {
    let project = Project::new(&[]);
    project.sh("git init -q --bare ../remote; git remote add origin ../remote");
    follow(&project, include_str!("../../docs/guides/pull-requests.md"));
    let listed = "for name in today three; do git -C ../remote ls-tree --name-only agents/$name | xargs; done";
    assert_eq!(project.sh(listed), "one two\nthree\n");
}
