//! Pinning directories that belong to the workspace and lie elsewhere.

use std::path::Path;

use bstr::BString;

use super::context::Pinning;
use crate::path::{self, as_bytes};
use crate::scope::{OUTSIDE, REAL_PATH};
use crate::snapshot::Node;
use crate::{Context, Hash, Result};

fn name(real: &Path) -> String {
    Hash::of(as_bytes(real)).to_string()[..16].into()
}

fn tree_path(real: &Path) -> BString {
    path::join(OUTSIDE.as_bytes(), name(real).as_bytes())
}

impl Pinning<'_> {
    /// Adds them to a scanned tree, so that they share its budget.
    pub(super) fn scan_outside(&self, root: &mut Node) -> Result<()> {
        let like = crate::stat::Stat { mtime: 0, ctime: 0, ..root.stat };
        root.remove(OUTSIDE.as_bytes());
        for (real, names) in &self.options.outside {
            let is_meant = |below: &[u8]| {
                let name = path::names(below).nth(2).unwrap_or_default();
                names.is_empty() || names.iter().any(|it| it.as_bytes() == name)
            };
            // One that has just been deleted has nothing to pin.
            let Ok(dir) = self.scan_plain(real, &tree_path(real), &is_meant) else { continue };
            let blob = self.writer.add(as_bytes(real)).at("store a link to", real)?;
            let link = format!("{}.{REAL_PATH}", name(real));
            let all = root.make_dirs(OUTSIDE.as_bytes(), &like);
            all.insert(Node::synthetic(link.as_bytes(), libc::S_IFLNK | 0o777, Some(blob), &like));
            all.insert(dir);
        }
        Ok(())
    }

    /// Stores them, and takes them out of the tree, where git's metadata is not to know of them.
    pub(super) fn store_outside(&self, root: &mut Node) -> Result<Option<Node>> {
        for real in self.options.outside.keys() {
            if let Some(dir) = root.find_mut(&tree_path(real)) {
                self.store_contents(dir, real, &tree_path(real))?;
            }
        }
        Ok(root.remove(OUTSIDE.as_bytes()))
    }
}
