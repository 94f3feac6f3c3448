//! A Python environment outside the workspace is pinned like an ignored directory.

use crate::project::Project;

/// How poetry and hatch name a project, for the shell.
const ID: &str = r#"id() { python3 -c 'import base64, hashlib, sys
print(base64.urlsafe_b64encode(hashlib.sha256(sys.argv[1].encode()).digest())[:8].decode())' $1; }"#;

/// A project whose environment, at `$E`, has the package `old`. `place` prints that path.
fn project(place: &str, settings: &str) -> Project {
    let files = [("pyproject.toml", ""), ("api/pyproject.toml", ""), ("iop.toml", settings)];
    let mut project = Project::new(&files);
    let environment = project.sh(&format!("{ID}; echo {place}")).trim().to_owned();
    if place == "~/active" {
        project.env.push(("VIRTUAL_ENV".into(), environment.clone()));
    }
    project.env.push(("E".into(), environment));
    project.sh("mkdir -p $E/lib; touch $E/pyvenv.cfg $E/lib/old; printf $PWD > $E/.project");
    project
}

fn packages(project: &Project, id: &str) -> String {
    project.exec(id, "ls $E/lib | xargs").exits(0).stdout.trim().into()
}

#[test]
fn neither_side_sees_the_others_later_install() {
    for place in [
        "~/active",
        "~/.cache/pypoetry/virtualenvs/app-$(id $PWD)-py3.11",
        "~/.cache/pypoetry/virtualenvs/api-$(id $PWD/api)-py3.11",
        "~/.local/share/virtualenvs/app-x",
        "~/.local/share/hatch/env/virtual/app/$(id $PWD)/default",
    ] {
        let project = project(place, "verify = 'ls $E/lib > $ROOT/verified'");
        project.iop(&["task", "new", "a", "b"]).exits(0);
        project.sh("touch $E/lib/users; rm $E/lib/old");
        project.exec("a", "touch $E/lib/own source").exits(0);
        assert_eq!(
            [packages(&project, "a"), packages(&project, "b")],
            ["old own", "old"],
            "{place}"
        );
        let seen = project.exec("a", "ls -A | xargs; git status -s --ignored").exits(0).stdout;
        assert_eq!(seen, ".git api iop.toml pyproject.toml source\n?? source\n");
        let said = project.sh("exec 2>&1; iop-agent task submit a; iop-agent integrate");
        assert!(!said.contains("outside"), "{said}");
        assert_eq!(project.sh("cat $ROOT/verified; ls $E/lib"), "users\nusers\n");
        assert!(project.has("source") && !project.has(".iop-outside"));
    }
}

#[test]
fn another_projects_environment_is_not_stored_and_still_private() {
    let project = project("~/.cache/pypoetry/virtualenvs/other-$(id /elsewhere)-py3.11", "");
    project.task("a");
    project.exec("a", "test ! -e .iop-outside; touch $E/lib/own").exits(0);
    assert_eq!((&*packages(&project, "a"), &*project.sh("ls $E/lib")), ("old own", "old\n"));
}

#[test]
fn hatch_can_delete_its_environments_and_another_checkouts_are_not_stored() {
    let project = project("~/.local/share/hatch/env/virtual/app/$(id $PWD)/default", "");
    project.sh("mkdir $E/../../another; iop-agent task new a");
    project.exec("a", "cd $E/../..; test ! -e another; rm -r ./*").exits(0);
    assert_eq!(project.sh("ls $E/lib"), "old\n");
}

#[test]
fn checkpoints_forks_and_syncs_hold_the_installs() {
    let project = project("~/active", "");
    project.task("a");
    project.exec("a", "touch $E/lib/first").exits(0);
    project.iop(&["task", "checkpoint", "a", "early"]).exits(0);
    project.exec("a", "touch $E/lib/second; git clean -qxdff").exits(0);
    project.sh("iop-agent task fork a b; iop-agent task rewind a early");
    assert_eq!(
        [packages(&project, "a"), packages(&project, "b")],
        ["first old", "first old second"]
    );
    project.sh("touch later; iop-agent task sync b");
    project.exec("b", "test -e later").exits(0);
    assert_eq!(packages(&project, "b"), "first old second");
}

#[test]
fn what_setup_installs_reaches_later_candidates_until_the_user_installs() {
    let settings =
        "setup = 'touch $E/lib/$IOP_TASK'\nverify = 'echo $(ls $E/lib) >> $ROOT/verified'";
    let project = project("~/active", settings);
    project.iop(&["run", "-t", "touch a", "-t", "touch b"]).exits(0);
    project.sh("touch $E/lib/users; iop-agent run -t 'touch c'");
    assert_eq!(project.sh("cat $ROOT/verified"), "old t1\nold t1 t2\nold t1 users\n");
}

#[test]
fn a_plain_directory_gets_no_copy_and_keeps_its_installs_to_itself() {
    for isolation in ["clone", "worktree"] {
        let settings = format!("isolation = '{isolation}'\nverify = '! test -e $E/lib/own'");
        let project = project("~/active", &settings);
        let ran =
            project.iop(&["run", "-t", "touch $E/lib/own; ls -A | xargs > $ROOT/seen; touch a"]);
        assert!(!ran.exits(0).stderr.contains("outside"));
        let seen = project.sh("cat $ROOT/seen; ls $E/lib");
        assert_eq!(seen, ".git api iop.toml pyproject.toml\nold\n");
    }
}

#[test]
fn a_link_in_place_of_its_copy_leads_a_task_nowhere() {
    let project = project("~/active", "");
    project.task("a");
    project.sh("own=$(echo $(iop-agent task path a)/.iop-outside/*); rm -r $own; ln -s $PWD $own");
    project.exec("a", "touch $E/stray").exits(0);
    assert_eq!(project.sh("find . $E -name stray"), "");
}

#[test]
fn a_sync_leaves_a_task_the_environment_that_it_made_and_all_files_of_a_pinned_one() {
    let project = project("~/.cache/pypoetry/virtualenvs/app-$(id $PWD)-py3.11", "");
    project.sh("mv $E $ROOT/later; iop-agent task new a");
    project.exec("a", "mkdir -p $E/lib; touch $E/lib/own").exits(0);
    project.sh("mv $ROOT/later $E; iop-agent task sync a; iop-agent task new b");
    assert_eq!(packages(&project, "a"), "old own");
    project.exec("b", "touch $E/lib/own").exits(0);
    project.sh("echo \"hide = ['old']\" > iop.toml; iop-agent task sync b");
    assert_eq!(packages(&project, "b"), "old own");
}
