//! What the guard is to show and hide for a view.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::{Backing, View};
use crate::guard::{Guard, Sandbox};
use crate::{Context, Result, Snapshot, path};

impl View {
    /// For a command that starts in the view's own path. `guard` is not `Auto`.
    pub fn sandbox(&self, snapshot: &Snapshot, guard: Guard, port: u16) -> Result<Sandbox> {
        let (state, scope, root) = (&self.state, snapshot.scope(), self.root());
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
            hidden: vec![state.views(), state.layers(), state.scratch()],
            own: vec![self.dir(), self.scratch()],
            read_only: git_dirs.filter(is_outside).collect(),
            shows,
            shares,
            cwd: self.path(),
            scratch: self.scratch(),
            port,
            lease: None,
            interactive: false,
        };
        if self.record.backing == Backing::Worktree {
            super::checkout::admit_worktree(self, snapshot, &mut sandbox)?;
        }
        Ok(sandbox)
    }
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
