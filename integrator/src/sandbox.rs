//! What the guard is to show and hide for a view.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use iop_guard::{Guard, Sandbox};
use iop_overlay::path::{self, as_path};
use iop_overlay::scope;
use iop_overlay::view::{self, Backing};
use iop_overlay::{Context, Result, Scope, Snapshot, View};

use crate::resources::Resources;
use crate::spec::StartPlace;

/// `guard` is not `Auto`.
pub fn of(view: &View, snapshot: &Snapshot, guard: Guard, start: StartPlace) -> Result<Sandbox> {
    let (state, scope, root) = (&view.state, snapshot.scope(), view.root());
    let both = |tree_path: &[u8]| (path::under(&root, tree_path), scope.real(tree_path));
    let shows: Vec<_> = scope.outermost().into_iter().map(both).collect();
    let mut shares = Vec::new();
    for (placeholder, real) in snapshot.about.shares.iter().map(|it| both(it.as_bytes())) {
        fit_placeholder(&placeholder, &real, guard).at("share", &real)?;
        shares.push((real, placeholder));
    }
    let is_outside = |dir: &PathBuf| !shows.iter().any(|(_, real)| dir.starts_with(real));
    let git_dirs = snapshot.about.repositories.iter().flat_map(|it| it.git_dirs());
    let mut sandbox = Sandbox {
        guard,
        state: state.dir.clone(),
        hidden: [state.views(), state.layers(), state.scratch()]
            .into_iter()
            .chain(state.make_mounts().ok().flatten())
            .collect(),
        own: vec![root.clone(), view.scratch()],
        // What was written beside the view would be deleted with it.
        read_only: git_dirs
            .filter(is_outside)
            .chain(BTreeSet::from([view.dir(), view.surroundings()]))
            .collect(),
        shows,
        shares,
        environments: environments(view, snapshot),
        cwd: match start {
            StartPlace::Workspace => scope.real(&scope.workspace),
            StartPlace::View => view.path(),
        },
        scratch: view.scratch(),
        port: iop_guard::claim_ports(&view.scratch())?,
        lease: None,
        interactive: false,
        niceness: 0,
        is_mounted: view.record.backing == Backing::Overlay,
    };
    if view.record.backing == Backing::Worktree {
        admit_worktree(view, &mut sandbox)?;
    }
    Ok(sandbox)
}

/// Where an overlay has its copy of each environment, if it has one, with the real path. A sync from
/// a shell without the active one still carries that over.
fn environments(view: &View, snapshot: &Snapshot) -> Vec<(PathBuf, PathBuf)> {
    let active = iop_guard::active_virtualenv();
    let all = BTreeSet::from_iter(snapshot.about.outside.iter().map(PathBuf::from).chain(active));
    let all = all.into_iter().filter(|_| view.record.backing == Backing::Overlay);
    all.map(|real| (path::under(&view.root(), &scope::outside_path(&real)), real)).collect()
}

/// The environments outside the workspace that belong to it, if a namespace can show their copies.
pub fn environments_to_pin(res: &Resources, scope: &Scope) -> BTreeMap<PathBuf, Vec<String>> {
    let workspace = scope.real(&scope.workspace);
    let manifests = |names: &[&str]| {
        let patterns = Vec::from_iter(names.iter().map(|name| format!(":(glob)**/{name}")));
        let mut words: Vec<&dyn AsRef<OsStr>> = vec![&"ls-files", &"-z", &"--"];
        words.extend(patterns.iter().map(|it| it as &dyn AsRef<OsStr>));
        let mut found = Vec::new();
        for (_, root) in scope.roots() {
            let listed = iop_overlay::git::run(&root, &words, b"").unwrap_or_default();
            found.extend(
                listed.split_str("\0").filter(|it| !it.is_empty()).map(|it| path::under(&root, it)),
            );
        }
        found
    };
    let mut found = iop_guard::environments_of(&workspace, manifests);
    let state = &res.storage.state;
    let ours = scope.outermost().into_iter().map(|it| scope.real(it));
    let ours = Vec::from_iter(ours.chain([state.dir.clone(), state.views()]).chain(state.mounts()));
    found.retain(|it, _| ours.iter().all(|own| !it.starts_with(own) && !own.starts_with(it)));
    if !found.is_empty() && !res.host.has_namespaces() {
        found.clear();
    }
    found
}

/// Makes the first `git status` fast at the path where commands will see the view.
pub fn tell_git(view: &View, snapshot: &Snapshot, at_workspace: bool) -> Result<()> {
    let name = view.name.strip_prefix(view::REPLACING).unwrap_or(&view.name).into();
    let own = View { name, ..view.clone() }.root();
    view.expect_git_at(snapshot, if at_workspace { &snapshot.scope().base } else { &own })
}

/// A namespace mounts the real path on an empty placeholder. Without one, a symlink leads there.
fn fit_placeholder(placeholder: &Path, real: &Path, guard: Guard) -> std::io::Result<()> {
    match (guard, placeholder.is_symlink()) {
        (Guard::Namespace, true) => {
            fs::remove_file(placeholder)?;
            if real.is_dir() { fs::create_dir(placeholder) } else { fs::write(placeholder, "") }
        }
        (Guard::Namespace, false) | (_, true) => Ok(()),
        (_, false) => {
            fs::remove_dir(placeholder).or_else(|_| fs::remove_file(placeholder))?;
            symlink(real, placeholder)
        }
    }
}

/// Lets a guarded task use the real repository's metadata, as a linked worktree must.
fn admit_worktree(view: &View, sandbox: &mut Sandbox) -> Result<()> {
    for (common_dir, passage) in view.linked_git_dirs()? {
        sandbox.read_only.retain(|dir| !dir.starts_with(&common_dir));
        // `git worktree repair` and `remove` reach the user's other worktrees through it.
        let others = fs::read_dir(common_dir.join("worktrees")).into_iter().flatten().flatten();
        let pointers = others.filter_map(|entry| {
            let pointer = fs::read(entry.path().join("gitdir")).ok()?;
            entry.path().join(as_path(pointer.trim_end())).parent()?.canonicalize().ok()
        });
        let is_covered = |dir: &PathBuf| {
            let mut covered = sandbox.shows.iter().map(|(_, real)| real).chain([&sandbox.state]);
            covered.any(|it| dir.starts_with(it) || it.starts_with(dir))
        };
        let pointers: Vec<_> = pointers.filter(|dir| !is_covered(dir)).collect();
        sandbox.read_only.extend(pointers);
        match sandbox.guard {
            Guard::Namespace => sandbox.shows.push((common_dir, passage)),
            _ => sandbox.own.push(common_dir),
        }
    }
    Ok(())
}
