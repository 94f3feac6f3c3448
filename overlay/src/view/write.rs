//! Writing into a view that nobody else uses yet: a candidate, or a synced view.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use bstr::BString;

use super::record::View;
use crate::path::{self, as_path};
use crate::{ContentRef, Contents, Context, Kind, Operation, Result, Snapshot};

/// Removes whatever is at a path.
fn clear(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

impl View {
    /// Makes each name along a tree path a real directory, so that no write follows a symlink out.
    /// `mode` is asked about each tree path that has to be made.
    fn make_dirs(&self, tree_path: &[u8], mode: impl Fn(&[u8]) -> u32) -> io::Result<PathBuf> {
        let (mut dir, mut so_far) = (self.root(), BString::default());
        for name in path::names(tree_path) {
            dir.push(as_path(name));
            so_far = path::join(&so_far, name);
            if !dir.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                clear(&dir)?;
                DirBuilder::new().mode(mode(&so_far)).create(&dir)?;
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
            self.write_file(&tree_path, operation, new.kind, &from.locate(new.hash)?)
                .at("write", path::under(&self.root(), &tree_path))?;
        }
        Ok(())
    }

    fn write_file(
        &self,
        tree_path: &[u8],
        operation: &Operation,
        kind: Kind,
        content: &ContentRef,
    ) -> Result<()> {
        let (dir, name) = path::split(tree_path);
        let repository = tree_path.len() - operation.at.path.len();
        let mode = |dir: &[u8]| {
            dir.get(repository..).map_or(0o777, |it| operation.directory_permissions(it))
        };
        let real = self.make_dirs(dir, mode)?.join(as_path(name));
        let replaced = real.symlink_metadata().ok().filter(|it| it.is_file());
        clear(&real)?;
        if kind == Kind::Symlink {
            return Ok(symlink(as_path(&content.bytes()?), &real)?);
        }
        let bits = operation.file_permissions(kind, replaced.map(|it| it.permissions().mode()));
        let usual = if kind == Kind::Executable { 0o755 } else { 0o644 };
        let mut file = File::create_new(&real)?;
        content.copy_to(&mut file)?;
        Ok(file.set_permissions(Permissions::from_mode(bits.unwrap_or(usual)))?)
    }
}
