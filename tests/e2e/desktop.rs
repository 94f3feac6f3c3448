//! No view shows as a drive in a file manager.

use std::fs;
use std::path::{Path, PathBuf};

use crate::project::Project;

/// A project on a desktop whose fusermount3 cannot hide a mount, and where that mounts views.
struct Desktop(Project, PathBuf);

impl Desktop {
    fn new(settings: &str) -> Self {
        let mut project = Project::new(&[("iop.toml", settings)]);
        project.sh(r#"cd $ROOT; mkdir bin; echo neighbour > neighbour
            printf '#!/bin/sh\n[ $1 != -V ] || exec echo fusermount3 version: 3.14.0
                exec %s "$@"' $(command -v fusermount3) > bin/fusermount3; chmod +x bin/*
            mkdir -p share/gvfs/remote-volume-monitors; touch share/gvfs/remote-volume-monitors/udisks2.monitor"#);
        let path = project.sh("printf %s $ROOT/bin:$PATH");
        project.env.extend([("PATH".into(), path), ("IOP_STATE_DIR".into(), String::new())]);
        let mounts = project.task("a").ancestors().nth(2).unwrap().to_owned();
        assert!(mounts.starts_with("/var/tmp") && project.mounts().is_empty(), "{mounts:?}");
        Self(project, mounts)
    }
}

impl Drop for Desktop {
    fn drop(&mut self) {
        crate::project::remove(self.1.parent().unwrap());
    }
}

fn names(dir: &Path) -> Vec<std::ffi::OsString> {
    fs::read_dir(dir).unwrap().map(|it| it.unwrap().file_name()).collect()
}

#[test]
fn views_that_are_mounted_out_of_sight_work_like_any_other() {
    for guard in ["namespace", "landlock"] {
        let desktop = Desktop::new(&format!("guard = '{guard}'\nverify = 'test -e a'"));
        let (project, view) = (&desktop.0, desktop.1.join("a/repo"));
        let other = project.task("b");
        project.exec("a", "echo work > a; grep -q neighbour $IOP_VIEW/../neighbour").exits(0);
        assert_ne!(project.exec("a", &format!("touch {}/x", other.display())).code, 0);
        assert_ne!(project.exec("a", "touch $IOP_VIEW/../beside").code, 0);
        project.sh("iop-agent task checkpoint a early; iop-agent task rewind a early");
        project.sh("touch ../new; iop-agent task sync a; test -e $(iop-agent task path a)/../new");
        project.sh_in(&view, "iop-agent task submit a");
        project.sh("iop-agent task discard b; iop-agent integrate; iop-agent gc");
        assert_eq!(project.read("a"), "work\n");
        assert!(names(&desktop.1).is_empty());
    }
}

#[test]
fn nothing_is_lost_when_the_system_cleans_that_place() {
    let desktop = Desktop::new("");
    let project = &desktop.0;
    project.exec("a", "echo work > a").exits(0);
    project.sh("iop-agent task new --isolation clone b; iop-agent task unmount a");
    project.exec("b", "echo more > b").exits(0);
    fs::remove_dir_all(desktop.1.parent().unwrap()).unwrap();
    let seen = project.exec("a", "cat a $IOP_VIEW/../neighbour").exits(0).stdout;
    assert_eq!(seen + &project.exec("b", "cat b").exits(0).stdout, "work\nneighbour\nmore\n");
}

#[test]
fn a_view_that_was_exchanged_takes_no_writes_until_it_is_mounted() {
    let desktop = Desktop::new("");
    let (project, point) = (&desktop.0, desktop.1.join("a/repo"));
    project.task("b");
    project.sh("iop-agent task unmount a; iop-agent task unmount b");
    let dir = fs::read_link(desktop.1.with_file_name("state")).unwrap();
    let state = iop_overlay::State { dir };
    let [mut a, mut b] = ["a", "b"].map(|it| iop_overlay::View::open(&state, it).unwrap().unwrap());
    a.exchange(&mut b).unwrap();
    assert!(point.is_symlink() && fs::create_dir_all(point.join("new")).is_err());
}

#[test]
fn a_hooks_view_is_known_by_its_path_there() {
    let desktop = Desktop::new("");
    desktop.0.sh(r#"view=$(echo '{"name": "x", "cwd": "."}' | iop-agent hook worktree-create)
        echo "{\"worktree_path\": \"$view\"}" | iop-agent hook worktree-remove"#);
    assert_eq!(names(&desktop.1), ["a"]);
}
