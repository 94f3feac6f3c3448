//! Writing the index of a view.

use bstr::ByteSlice;
use gix::index::State;
use gix::index::entry::{self, Flags, Mode, Stage};
use gix::index::write::{Extensions, Options};

use super::checksum::IndexChecksum;
use super::trees::{CommitEntry, CommitTree};
use crate::Result;
use crate::stat::{SECOND, Stat, Time};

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
pub fn begin(root: &CommitTree) -> Result<Vec<u8>> {
    let mut state = State::new(root.id.kind());
    for CommitEntry { path, mode, id, node } in root.entries {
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
    IndexChecksum::new(ids).end(&mut bytes, 0);
    Ok(bytes)
}

/// Whether an entry's id is that of a file that was added.
pub fn is_plain(entry: &gix::index::Entry) -> bool {
    entry.stage() == Stage::Unconflicted
        && entry.mode != Mode::COMMIT
        && !entry.flags.contains(Flags::INTENT_TO_ADD)
}

/// Whether a file's stat data prove that it has the entry's content. `index` is the index file's.
pub fn is_unchanged(staged: &gix::index::Entry, file: &Stat, index: &Stat) -> bool {
    let same = entry::Stat { dev: 0, ..staged.stat } == git_stat(file);
    let smudged = file.size == 0 && !staged.id.is_empty_blob();
    // As in git: equal stat data prove nothing for a file as new as the index.
    is_plain(staged) && same && !smudged && staged.stat.ctime < time(index.mtime)
}
