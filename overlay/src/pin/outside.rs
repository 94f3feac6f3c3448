//! Pinning directories that belong to the workspace and lie elsewhere.

use super::context::Pinning;
use crate::Result;
use crate::path;
use crate::scope::{OUTSIDE, outside_path};
use crate::snapshot::Node;
use crate::stat::Stat;

impl Pinning<'_> {
    /// Adds them to a scanned tree, so that they share its budget.
    pub(super) fn scan_outside(&self, root: &mut Node) {
        let like = Stat { mtime: 0, ctime: 0, ..root.stat };
        root.remove(OUTSIDE.as_bytes());
        for (real, names) in &self.options.outside {
            let is_meant = |below: &[u8]| {
                let name = path::names(below).nth(2).unwrap_or_default();
                names.is_empty() || names.iter().any(|it| it.as_bytes() == name)
            };
            // One that has just been deleted has nothing to pin.
            if let Ok(dir) = self.scan_plain(real, &outside_path(real), &is_meant) {
                root.make_dirs(OUTSIDE.as_bytes(), &like).insert(dir);
            }
        }
    }

    /// Stores them, and takes them out of the tree, where git's metadata is not to know of them.
    pub(super) fn store_outside(&self, root: &mut Node) -> Result<Option<Node>> {
        for real in self.options.outside.keys() {
            if let Some(dir) = root.find_mut(&outside_path(real)) {
                self.store_contents(dir, real, &outside_path(real))?;
            }
        }
        Ok(root.remove(OUTSIDE.as_bytes()))
    }
}
