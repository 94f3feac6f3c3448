//! The `clone` and `worktree` fallbacks.

use std::path::{Path, PathBuf};

use iop_overlay::View;
use iop_overlay::scope::{Access, Scope, ScopedRepository};
use iop_overlay::view::Backing;

use crate::git::{DIRTY, assert_clean, changes, frozen, random_edit, sample, with_submodule};
use crate::pin::{options, view};
use crate::project::{Project, Ran};

const BOTH: [&str; 2] = ["clone", "worktree"];

fn task(project: &Project, isolation: &str, id: &str) -> PathBuf {
    project.iop(&["task", "new", "--isolation", isolation, id]).exits(0).stdout.trim_end().into()
}

#[test]
fn a_fallback_has_the_pinned_files_and_starts_clean() {
    for isolation in BOTH {
        let project = with_submodule();
        project.sh(DIRTY);
        project.sh(
            "echo mine >>lib/f; ln a twin; truncate -s 9M target/sparse; mkdir -p target/ro/empty
            touch target/ro/f; find * -exec touch -hd '1 hour ago' {} +; chmod -R a-w target/ro",
        );
        let before = project.sh("git status -sb");
        let view = task(&project, isolation, "t");
        let list = "find * -name .git -prune -o -type d -printf '%p %m %T@\\n' -o -printf '%p %m %T@ %n %s\\n' | sort";
        assert_eq!(project.sh_in(&view, list), project.sh(list));
        assert_eq!(
            project.sh_in(&view, "du -k target/sparse; git config core.fsmonitor | wc -w"),
            "0\ttarget/sparse\n0\n"
        );
        assert_clean(&project, &view);
        assert_eq!(project.sh("git status -sb"), before);
    }
}

#[test]
fn an_edit_that_keeps_size_and_mtime_is_found() {
    for backing in [Backing::Clone, Backing::Worktree] {
        let project = sample();
        let view = view(&project, &options(&project), "t", backing);
        let (path, old) = (view.path().join("a"), view.path().join("a").metadata().unwrap());
        std::fs::write(&path, "z\n").unwrap();
        std::fs::File::open(&path).unwrap().set_modified(old.modified().unwrap()).unwrap();
        assert_eq!(changes(&view.path()), ["a"]);
    }
}

#[test]
fn every_isolation_freezes_random_edits_alike() {
    for seed in 0..5 {
        let (project, mut rng) = (sample(), fastrand::Rng::with_seed(seed));
        project.sh(DIRTY);
        let script = (0..30).map(|_| random_edit(&mut rng)).collect::<Vec<_>>().join("\n");
        let [overlay, clone, worktree] = ["overlay", "clone", "worktree"].map(|isolation| {
            let view = task(&project, isolation, isolation);
            Ran::of(project.command("sh").args(["-c", &script]).current_dir(&view));
            frozen(&view).2.operations
        });
        assert!(!overlay.is_empty());
        assert_eq!([&clone, &worktree], [&overlay; 2], "seed {seed}");
    }
}

#[test]
fn a_fallback_in_use_is_not_removed() {
    let project = sample();
    let view = view(&project, &options(&project), "t", Backing::Clone);
    let mut user = project.command("sleep").arg("60").current_dir(view.path()).spawn().unwrap();
    let refused = view.remove();
    user.kill().and_then(|()| user.wait()).unwrap();
    assert!(refused.unwrap_err().message.contains(&format!("in use by process {}", user.id())));
    view.remove().unwrap();
    assert!(!view.dir().exists());
}

fn branches(project: &Project, dir: &Path) -> String {
    project.sh_in(dir, "git for-each-ref --format='%(refname:short) %(subject)' refs/heads/iop")
}

#[test]
fn a_worktrees_branch_outlives_it_only_with_commits_of_the_task() {
    for guard in ["namespace", "landlock", "off"] {
        let project = sample();
        project.write("iop.toml", &format!("guard = \"{guard}\"\n"));
        let views = ["idle", "busy"].map(|id| task(&project, "worktree", id));
        let script =
            "git branch --show-current; echo t >>a; git commit -qam task; git worktree prune";
        assert_eq!(project.exec("busy", script).exits(0).stdout, "iop/busy\n");
        assert_eq!(project.sh_in(&views[0], "git status -sb"), "## iop/idle\n");
        assert_eq!(changes(&views[1]), ["a"]);
        views.iter().for_each(|view| frozen(view).0.remove().unwrap());
        assert_eq!(branches(&project, &project.workspace), "iop/busy task\n");
        assert_eq!(project.sh("git worktree list | wc -l; git status -s"), "1\n?? iop.toml\n");
    }
}

#[test]
fn a_synced_worktree_takes_the_tasks_branch() {
    let project = sample();
    let sync = |old: &mut View| {
        let mut new = view(&project, &options(&project), ".sync-t", Backing::Worktree);
        old.exchange(&mut new).unwrap();
        new.remove().unwrap();
        project.sh_in(&old.path(), "git status -sb; git worktree list | grep -c \"^$PWD \"")
    };
    let mut view = view(&project, &options(&project), "t", Backing::Worktree);
    project.sh("echo mine >>a");
    assert_eq!(sync(&mut view), "## iop/t\n1\n");
    project.sh_in(&view.path(), "git commit -q --allow-empty -m task");
    assert_eq!(sync(&mut view), "## iop/t-2\n1\n");
    view.remove().unwrap();
    assert_eq!(branches(&project, &project.workspace), "iop/t task\n");
}

#[test]
fn each_declared_repository_gets_a_worktree_even_with_no_commit() {
    let (project, mut repositories) = (sample(), Vec::new());
    project.sh("git init -q ../sibling");
    for (id, name) in [(".", "repo"), ("sibling", "sibling")] {
        let root = project.root.join(name).to_str().unwrap().into();
        repositories.push(ScopedRepository {
            id: id.into(),
            root,
            access: Access::Write,
            setup: None,
        });
    }
    let options = iop_overlay::pin::Options::new(Scope::new(&project.workspace, repositories));
    let view = view(&project, &options, "t", Backing::Worktree);
    project.sh_in(&view.path(), "cd ../sibling; echo s >s; git add s; git commit -qm first");
    assert_eq!(changes(&view.path()), ["sibling:s"]);
    assert_eq!(branches(&project, &project.workspace), "iop/t start\n");
    view.remove().unwrap();
    assert_eq!(branches(&project, &project.workspace), "");
    assert_eq!(branches(&project, &project.root.join("sibling")), "iop/t first\n");
}
