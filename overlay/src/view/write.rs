//! Writing into a view that nobody else uses yet: a candidate, or a synced view.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::View;
use crate::path::{self, as_path};
use crate::{Contents, Context, Kind, Operation, Result, Snapshot};

/// Removes whatever is at a path.
pub(crate) fn clear(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

impl View {
    /// Makes each name along a tree path a real directory, so that no write follows a symlink out.
    pub(crate) fn make_dirs(&self, tree_path: &[u8]) -> io::Result<PathBuf> {
        let mut dir = self.root();
        for name in path::names(tree_path) {
            dir.push(as_path(name));
            if !dir.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                clear(&dir)?;
                fs::create_dir(&dir)?;
            }
        }
        Ok(dir)
    }

    /// The real path of a tree path, if nothing but directories lead to it.
    pub(crate) fn reach(&self, tree_path: &[u8]) -> Option<PathBuf> {
        let (dir, name) = path::split(tree_path);
        let mut real = self.root();
        for name in path::names(dir) {
            real.push(as_path(name));
            real.symlink_metadata().ok().filter(|it| it.is_dir())?;
        }
        Some(real.join(as_path(name)))
    }

    /// Gives each operation's path its new version, with a new mtime.
    pub fn apply(
        &self,
        snapshot: &Snapshot,
        operations: &[Operation],
        from: &dyn Contents,
    ) -> Result<()> {
        let (writes, deletions): (Vec<_>, Vec<_>) =
            operations.iter().partition(|it| it.new.is_some());
        for operation in deletions {
            let tree_path = snapshot.scope().tree_path(&operation.at)?;
            let Some(real) = self.reach(&tree_path) else { continue };
            clear(&real).at("remove", &real)?;
            let parents =
                real.ancestors().skip(1).take(path::names(&operation.at.path).count() - 1);
            let _ = parents.into_iter().try_for_each(fs::remove_dir);
        }
        for (operation, new) in writes.into_iter().filter_map(|it| Some((it, it.new?))) {
            let tree_path = snapshot.scope().tree_path(&operation.at)?;
            let content = from.content(new.hash)?;
            self.write_file(&tree_path, new.kind, operation.permissions, &content)
                .at("write", path::under(&self.root(), &tree_path))?;
        }
        Ok(())
    }

    fn write_file(
        &self,
        tree_path: &[u8],
        kind: Kind,
        bits: Option<u16>,
        content: &[u8],
    ) -> io::Result<()> {
        let (dir, name) = path::split(tree_path);
        let real = self.make_dirs(dir)?.join(as_path(name));
        let before = real.symlink_metadata().ok().filter(|it| it.is_file());
        clear(&real)?;
        if kind == Kind::Symlink {
            return symlink(as_path(content), &real);
        }
        let bits =
            before.map(|it| it.permissions().mode()).or(bits.map(u32::from)).unwrap_or(0o644);
        let execute = if kind == Kind::Executable { 0o100 | (bits & 0o444) >> 2 } else { 0 };
        let mut file = File::create_new(&real)?;
        file.write_all(content)?;
        file.set_permissions(Permissions::from_mode(bits & 0o666 | execute))
    }
}
