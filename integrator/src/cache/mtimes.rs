//! Giving a new view the mtimes by which build tools redo exactly what is out of date.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bstr::BString;
use iop_overlay::stat::{self, SECOND, Time};
use iop_overlay::{Context, Result, Snapshot, View, path};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use rustix::io::Errno;

/// What is to be done to a new view's mtimes. In tree paths.
#[derive(Debug, Default)]
pub struct MtimePlan {
    /// The view starts on ignored files that are not its snapshot's.
    pub has_cache: bool,
    /// What a cache saw with the same content, and the mtime that it had then.
    pub unchanged: Vec<(BString, Time)>,
    /// The source files that a cache saw with other content.
    pub changed: BTreeSet<BString>,
    /// The mtimes that a cache saw, where they may not be the snapshot's.
    pub seen: BTreeMap<BString, Time>,
}

impl MtimePlan {
    /// Makes what has changed newer than all that was built. It comes before any write to the view.
    /// `written` is about to get new content, and `is_grafted` tells what is not the snapshot's.
    pub fn outdate(
        &self,
        view: &View,
        snapshot: &Snapshot,
        written: &[BString],
        is_grafted: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let now = stat::now();
        let mut recent = ignored_since(snapshot, now - now % SECOND);
        recent.retain(|(tree_path, _)| !is_grafted(tree_path));
        let pinned = self
            .changed
            .iter()
            .chain(written)
            .filter_map(|it| Some(snapshot.source(it)?.stat.mtime));
        let built_on = pinned.filter(|mtime| recent.iter().any(|(_, built)| built >= mtime));
        let cached = self.changed.iter().chain(written).filter_map(|it| {
            let pinned = || Some(snapshot.source(it)?.stat.mtime);
            self.seen.get(it).copied().or_else(pinned).filter(|_| self.has_cache)
        });
        // Python's bytecode, for one, knows its source only by size and by the mtime's second. To
        // date the file ahead instead of waiting would send make and ninja round in circles.
        if built_on.chain(cached).any(|mtime| mtime / SECOND == now / SECOND) {
            tracing::debug!("waiting for the next second");
            std::thread::sleep(Duration::from_nanos((SECOND + SECOND / 50 - now % SECOND) as u64));
        }
        // An output from a clock that ran ahead would pass for newer than any edit.
        for (tree_path, _) in recent.iter().filter(|(_, mtime)| *mtime > now) {
            set_mtime(view, tree_path, now - SECOND / 50)?;
        }
        let now = stat::now();
        for tree_path in &self.changed {
            // A file that is gone shows in its directory.
            let mut upwards = [&tree_path[..]].into_iter().chain(path::ancestors(tree_path));
            let there = upwards.find(|it| snapshot.find(it).is_some());
            set_mtime(view, there.unwrap_or_default(), now)?;
        }
        Ok(())
    }

    /// Gives the rest the mtimes that were seen, once the operations of the plan are applied.
    pub fn restore(&self, view: &View) -> Result<()> {
        self.unchanged.iter().try_for_each(|(tree_path, mtime)| set_mtime(view, tree_path, *mtime))
    }
}

/// The ignored files that are at least as new as a moment.
fn ignored_since(snapshot: &Snapshot, moment: Time) -> Vec<(BString, Time)> {
    let entries = (0..).zip(snapshot.entries());
    let recent = entries.filter(|(_, it)| it.stat.mtime >= moment && !it.is_source());
    let files = recent.filter(|(_, entry)| !entry.stat.is_dir());
    let files = files.map(|(index, entry)| (snapshot.tree_path(index), entry.stat.mtime));
    files.filter(|(tree_path, _)| path::names(tree_path).all(|name| name != b".git")).collect()
}

fn set_mtime(view: &View, tree_path: &[u8], mtime: Time) -> Result<()> {
    let time = Timespec { tv_sec: mtime.div_euclid(SECOND), tv_nsec: mtime.rem_euclid(SECOND) };
    let (real, times) = (
        path::under(&view.root(), tree_path),
        Timestamps { last_access: time, last_modification: time },
    );
    match rustix::fs::utimensat(CWD, &real, &times, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT | Errno::NOTDIR) => Ok(()),
        set => set.at("set the time of", &real),
    }
}
