//! Which paths may differ from the snapshot. Freeze and git's fsmonitor both ask, by reading a
//! report: a file that every directory of a view has, and none lists.

use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use rustc_hash::FxHashSet;

use super::filesystem::{Filesystem, REPORTS};
use super::record::InodeId;
use super::tree::LayerTree;
use crate::path::{self, below, join};
use crate::scope::is_outside;

/// Every path below the directory that may differ, sorted, each ending in NUL.
pub const TOUCHED: &str = ".iop-touched";
/// The same as an answer of git's fsmonitor hook, version 2, for the work tree in the directory.
pub const FSMONITOR: &str = ".iop-fsmonitor";
/// The answer counts from the pin whatever token git gives, so one token serves.
pub const FSMONITOR_TOKEN: &str = "iop-agent";

/// Tree paths, and whether each was ever a directory.
type TouchedPaths = BTreeMap<BString, bool>;

impl Filesystem {
    /// Every tree path that may differ from the snapshot, sorted.
    pub fn touched(&self) -> Vec<BString> {
        self.tree.touched(|_| true).into_keys().collect()
    }

    pub(super) fn report(&mut self, dir: InodeId, name: &[u8]) -> Option<InodeId> {
        let for_git = name == FSMONITOR.as_bytes();
        if !for_git && name != TOUCHED.as_bytes() {
            return None;
        }
        let prefix = self.tree.path_of(dir)?;
        let mut text = if for_git { [FSMONITOR_TOKEN, "\0"].concat().into() } else { Vec::new() };
        // Git takes a directory's name for all in it, and has no listing of one that is ignored.
        let enters = self.tree.ungrafted_or_changed();
        for (path, had_dir) in self.tree.touched(|dir| !for_git || enters(dir)) {
            if for_git && is_outside(&path) {
                continue;
            }
            let Some(path) = below(&prefix, &path).filter(|path| !path.is_empty()) else {
                continue;
            };
            if for_git && path::names(path).any(|name| name == b".git") {
                continue;
            }
            text.extend([path, b"\0"].concat());
            if for_git && had_dir {
                // The first is for index entries below it; the second, for its cached listing.
                text.extend([path, b"/\0", path, b"/", FSMONITOR.as_bytes(), b"\0"].concat());
            }
        }
        self.next_report = (self.next_report + 1) % REPORTS;
        self.reports.insert(REPORTS + self.next_report, text);
        Some(REPORTS + self.next_report)
    }
}

impl LayerTree {
    /// Tells the grafted directories in which no name has changed from all others.
    fn ungrafted_or_changed(&self) -> impl Fn(InodeId) -> bool {
        let grafted = self.donor.as_ref().map_or(0..0, |donor| donor.first..donor.end());
        let mut changed = FxHashSet::default();
        for (&id, _) in self.nodes.iter().filter(|it| it.1.dir().is_some() && !grafted.is_empty()) {
            let mut dir = Some(id);
            while let Some(id) = dir.filter(|id| changed.insert(*id)) {
                dir = self.dir(id).map(|dir| dir.parent);
            }
        }
        move |dir| !grafted.contains(&dir) || changed.contains(&dir)
    }

    /// Where a directory is now.
    fn path_of(&self, dir: InodeId) -> Option<BString> {
        if dir == 0 {
            return Some(BString::default());
        }
        let parent = self.parent(dir);
        let (_, name, _) = self.list(parent, 0).find(|(_, _, id)| *id == dir)?;
        Some(join(&self.path_of(parent)?, name))
    }

    /// A superset, which costs what the layer holds. A pinned node gives its pinned paths. Whatever
    /// is now elsewhere is reached through the changed name that leads to it.
    /// `enters` says which new or moved directories to list.
    pub(super) fn touched(&self, enters: impl Fn(InodeId) -> bool) -> TouchedPaths {
        let mut paths = TouchedPaths::new();
        for id in self.changed(self.pinned) {
            let Some(dir) = self.dir(id) else {
                let next =
                    |link: &InodeId| Some(self.snapshot.entry(*link).next).filter(|it| *it != 0);
                for link in std::iter::successors(Some(id), next) {
                    paths.entry(self.snapshot.tree_path(link)).or_default();
                }
                continue;
            };
            if !self.is_in_place(id) {
                continue;
            }
            let prefix = self.snapshot.tree_path(id);
            for (name, slot) in &dir.slots {
                let path = join(&prefix, name);
                if let Some(pinned) = self.pinned_child(id, name) {
                    self.snapshot.walk(pinned, &path, &mut |path, _| {
                        paths.entry(path.clone()).or_default();
                    });
                }
                self.add_all(path, slot.to, slot.had_dir, &enters, &mut paths);
            }
        }
        paths
    }

    /// Whether no name on the way to a pinned directory was ever changed.
    fn is_in_place(&self, mut id: InodeId) -> bool {
        while id != 0 {
            let entry = self.snapshot.entry(id);
            let name = self.snapshot.name(entry);
            if self.dir(entry.parent).is_some_and(|dir| dir.slots.contains_key(name)) {
                return false;
            }
            id = entry.parent;
        }
        true
    }

    /// Adds a path with all that is or was below it.
    fn add_all(
        &self,
        path: BString,
        id: Option<InodeId>,
        had_dir: bool,
        enters: &impl Fn(InodeId) -> bool,
        paths: &mut TouchedPaths,
    ) {
        let mut pending = vec![(path, id, had_dir)];
        while let Some((path, id, had_dir)) = pending.pop() {
            let dir = id.filter(|id| self.attributes(*id).is_dir());
            if let Some(dir) = dir.filter(|dir| enters(*dir)) {
                let gone = self.dir(dir).into_iter().flat_map(|dir| &dir.slots);
                let gone = gone.map(|(name, slot)| (&name[..], None, slot.had_dir));
                let present = self.list(dir, 0).map(|(_, name, id)| (name, Some(id), false));
                let children = gone.chain(present);
                pending
                    .extend(children.map(|(name, id, had)| (join(path.as_bytes(), name), id, had)));
            }
            *paths.entry(path).or_default() |= had_dir || dir.is_some();
        }
    }
}
