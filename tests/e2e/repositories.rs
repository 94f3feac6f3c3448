//! One change across several repositories.

use crate::project::{Project, source};

const DECLARED: &str = r#"
[[repository]]
id = "api"
path = "services/api"
setup = "echo api >> $ROOT/setups"

[[repository]]
id = "app"
path = "apps/web"
after = ["api"]
setup = "echo app >> $ROOT/setups; test ! -e $ROOT/broken"

[[repository]]
id = "sdk"
path = "../partner-sdk"
mode = "read"
outside_root = true
"#;

/// The workspace is itself no repository.
fn project(settings: &str, more: &str) -> Project {
    let project = Project::bare();
    project.write("iop.toml", &format!("{settings}\n{DECLARED}\n{more}"));
    project.sh("for dir in services/api apps/web ../partner-sdk; do
        mkdir -p $dir; (cd $dir; echo v1 > f; git init -q; git add f; git commit -qm start); done");
    project
}

#[test]
fn a_change_set_lands_in_all_repositories_or_in_none() {
    for isolation in ["overlay", "clone", "worktree"] {
        let verify = "verify = 'cd apps/web; cat ../../../partner-sdk/f; test ! -e g || cmp g ../../services/api/g'";
        let project = project(verify, "");
        let git = "for dir in services/api apps/web; do git -C $dir rev-parse HEAD; git -C $dir ls-files -s; done";
        let before = project.sh(git);
        let both = "echo new > services/api/g; cp services/api/g apps/web/g; echo a > apps/web/f";
        let clashing = "echo b > services/api/f; echo b > apps/web/f";
        let ran = project.iop(&["run", "--isolation", isolation, "-t", both, "-t", clashing]);
        ran.exits(1).says("conflict with t1 in app:f").says(
            "repositories read: api, app, sdk; written: api, app; verified: api, app, sdk; still to land: api, app",
        );
        assert_eq!(project.sh("cat services/api/f services/api/g apps/web/f"), "v1\nnew\na\n");
        assert_eq!(project.sh(git), before);
        project
            .sh("iop-agent task sync t2; iop-agent task exec t2 -- sed -i '/^[<=>]/d' apps/web/f");
        project.sh("cd apps/web; iop-agent task submit t2; iop-agent integrate");
        assert_eq!(project.sh("cat services/api/f apps/web/f"), "b\na\nb\n");
    }
}

#[test]
fn a_read_repository_cannot_be_changed_by_any_path() {
    let project =
        project("", "[[task]]\nid = 'narrow'\nrun = 'echo > apps/web/f'\nrepositories = ['api']");
    let before = source(&project.root.join("partner-sdk"));
    project.iop(&["run"]).exits(1).says("may not: app:f");
    project
        .iop(&["run", "-t", "echo > ../partner-sdk/f", "-t", "echo > $ROOT/partner-sdk/g"])
        .exits(1)
        .says("sdk:f")
        .says("sdk:g");
    assert_eq!(source(&project.root.join("partner-sdk")), before);
    assert_eq!(project.iop(&["repos", "narrow"]).stdout, "  api  write  services/api  (on main)\n");
    project.iop(&["repos"]).exits(0).says("sdk  read   ../partner-sdk");
}

#[test]
fn commands_get_a_map_of_the_repositories() {
    let project = project("", "");
    let view = project.task("a");
    let map = project.exec("a", "cat $IOP_REPOSITORIES_FILE").exits(0).json();
    let (api, sdk) = (&map["repositories"]["api"], &map["repositories"]["sdk"]);
    assert_eq!(
        (&map["schema"], &api["access"], &sdk["access"]),
        (&1.into(), &"write".into(), &"read".into())
    );
    assert_eq!(api["path"], view.join("services/api").to_str().unwrap());
    assert_eq!(api["base_commit"], project.sh("git -C services/api rev-parse HEAD").trim());
}

#[test]
fn checks_run_side_by_side_and_not_again_on_the_same_source() {
    let check = |name: &str, more: &str| {
        let meet = "touch $ROOT/$name; for i in $(seq 2000); do test -e $ROOT/api -a -e $ROOT/web && exit; sleep 0.02; done; false";
        format!(
            "[[check]]\nname = '{name}'\nrepository = '{name}'\n{more}\nrun = 'name=${{PWD##*/}}; echo $name >> $ROOT/ran; {meet}'\n"
        )
    };
    let project = project("", &(check("api", "") + &check("app", "reads = ['sdk']")));
    let ran = |script: &str| {
        project.iop(&["run", "-t", script]).exits(0);
        project.sh("sort $ROOT/ran; : > $ROOT/ran")
    };
    assert_eq!(ran("echo 2 > services/api/f"), "api\nweb\n");
    assert_eq!(ran("echo 3 > services/api/f"), "api\n");
    project.write("../partner-sdk/f", "v2\n");
    assert_eq!(ran("echo 4 > services/api/f"), "api\nweb\n");
}

#[test]
fn a_read_repository_that_moves_during_verify_is_verified_again() {
    let verify = "verify = 'cat ../partner-sdk/f >> $ROOT/seen; until test -e $ROOT/go; do sleep 0.02; done'";
    let project = project(verify, "");
    project.sh("iop-agent run -t 'echo 2 > services/api/f' &
        until test -s $ROOT/seen; do sleep 0.02; done; echo v2 > ../partner-sdk/f; touch $ROOT/go; wait $!");
    assert_eq!(project.sh("cat $ROOT/seen services/api/f"), "v1\nv2\n2\n");
}

#[test]
fn a_failed_setup_is_retried_for_that_repository_alone() {
    let project = project("", "");
    project.sh("touch $ROOT/broken");
    project.iop(&["run", "-t", "echo 2 > apps/web/f"]).exits(1).says("the setup of app exited 1");
    project.sh("rm $ROOT/broken; iop-agent integrate retry t1; iop-agent run");
    assert_eq!(project.sh("cat $ROOT/setups apps/web/f"), "api\napp\napp\n2\n");
}

#[test]
fn a_wrong_declaration_is_refused_by_name() {
    for (more, cause) in [
        (
            "[[repository]]\nid = 'x'\npath = 'services'",
            "repository x: services is not the top of a git",
        ),
        ("[[repository]]\nid = 'x'\npath = 'missing'", "repository x: missing does not exist"),
        ("[[repository]]\nid = 'x'\npath = 'link'", "repository x: link leads outside"),
        ("[[repository]]\nid = 'x'\npath = '../other'", "outside_root"),
        ("[[task]]\nid = 'a'\nrun = 'true'\nrepositories = ['ghost']", "ghost"),
    ] {
        let project = project("", more);
        project.sh("git init -q ../other; ln -s ../other link");
        project.iop(&["run"]).exits(2).says(cause);
    }
}

#[test]
fn an_edit_in_a_submodule_lands_and_a_moved_pointer_blocks() {
    let project = Project::new(&[]);
    project.sh("git init -q ../lib; (cd ../lib; echo 1 > f; git add f; git commit -qm 1; echo 2 > f; git commit -qam 2)
        git submodule -q add ../lib lib; git commit -qm lib");
    project.iop(&["run", "-t", "echo > lib/new"]).exits(0);
    assert_eq!(project.sh("git -C lib status --porcelain; rm lib/new"), "?? new\n");
    let ran = project.iop(&["run", "-t", "git -C lib checkout -q HEAD~; git add lib"]);
    ran.exits(1).says("moves the submodule pointer of lib").says("integrate retry t1");
    assert_eq!(project.read("lib/f"), "2\n");
    project.write("mine", "");
    let ran = project.iop(&["run", "-t", "rm mine; git -C lib checkout -q HEAD~; git add lib"]);
    ran.exits(1).says("edits to mine; ").says("; moves the submodule pointer of lib");
}
