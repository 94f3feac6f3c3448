//! Writing the index of a view.

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::index::State;
use gix::index::entry::{self, Flags, Mode};
use gix::index::write::{Extensions, Options};

use super::trees::Tree;
use crate::Result;
use crate::snapshot::Node;
use crate::stat::{SECOND, Stat, Time};

/// One path of the synthetic commit.
pub struct Entry<'a> {
    pub path: BString,
    pub mode: Mode,
    pub id: ObjectId,
    /// `None` outside a sparse checkout.
    pub node: Option<&'a Node>,
}

pub fn time(time: Time) -> entry::stat::Time {
    entry::stat::Time {
        secs: time.div_euclid(SECOND) as u32,
        nsecs: time.rem_euclid(SECOND) as u32,
    }
}

/// What git keeps of stat data. It does not compare the device.
pub fn git_stat(stat: &Stat) -> entry::Stat {
    let Stat { mtime, ctime, inode, uid, gid, size, .. } = *stat;
    let (mtime, ctime) = (time(mtime), time(ctime));
    entry::Stat { mtime, ctime, dev: 0, ino: inode as u32, uid, gid, size: size as u32 }
}

/// An index of all in `root`, with its cached trees. More extensions and the checksum follow.
pub fn begin(root: &Tree) -> Result<Vec<u8>> {
    let mut state = State::new(root.id.kind());
    for Entry { path, mode, id, node } in root.entries {
        let (stat, flags) = match node {
            Some(_) if *mode == Mode::COMMIT => (Default::default(), Flags::empty()),
            Some(node) => (git_stat(&node.stat), Flags::empty()),
            None => (Default::default(), Flags::SKIP_WORKTREE | Flags::EXTENDED),
        };
        state.dangerously_push_entry(stat, *id, flags, *mode, path.as_bstr());
    }
    let mut bytes = Vec::with_capacity(state.path_backing().len() + 100 * root.entries.len());
    state.write_to(&mut bytes, Options { extensions: Extensions::None, skip_hash: true })?;
    root.cached().write_to(&mut bytes)?;
    Ok(bytes)
}

/// A snapshot's index for files that were written out, with `stat` giving theirs by path.
pub fn restat(
    pinned: &[u8],
    ids: gix::hash::Kind,
    stat: impl Fn(&[u8]) -> Option<Stat>,
) -> Result<Vec<u8>> {
    let (mut state, _) =
        State::from_bytes(pinned, State::new(ids).timestamp(), ids, Default::default())?;
    let tree = state.remove_tree();
    for (entry, path) in state.entries_mut_with_paths() {
        if let Some(stat) = stat(path).filter(|stat| !stat.is_dir()) {
            entry.stat = git_stat(&stat);
        }
    }
    let mut bytes = Vec::with_capacity(pinned.len());
    let options = Options { extensions: Extensions::None, skip_hash: true };
    state.write_to(&mut bytes, options)?;
    tree.map(|tree| tree.write_to(&mut bytes)).transpose()?;
    super::monitor::Checksum::new(ids).end(&mut bytes, 0);
    Ok(bytes)
}
