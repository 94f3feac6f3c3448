//! What lets `git status` skip the tree: an overlay answers as git's filesystem monitor, and the
//! index starts with every entry vouched for (`FSMN`) and no file untracked (`UNTR`).

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bstr::{BString, ByteSlice};
use gix::ObjectId;
use gix::index::entry::Mode;
use rustix::fs::CWD;

use super::checksum::IndexChecksum;
use super::trees::CommitTree;
use crate::layer::{FSMONITOR, FSMONITOR_TOKEN, Filesystem};
use crate::path::{self, as_bytes};
use crate::snapshot::CacheLocation;
use crate::stat::Stat;
use crate::{Context, Error, Result, Snapshot};

/// Room for the text that ties the untracked cache to one work tree. Git reads up to its NUL.
const LOCATION: usize = 4200;
/// What plain `git status` lists: untracked directories as one name, and no empty ones.
const LISTING_FLAGS: u32 = 0b110;
const STAT_DATA: usize = 36;

const CONFIG_START: &str = "[core]\n\tfsmonitor = \"";

/// The end of a view's config. Where the hook fails, git looks for itself: if the report is missing,
/// and for a git before 2.43, since a task may run another than the pin found.
/// `untrackedCache = true` has git drop, without a warning, a cache that names another path.
pub fn config() -> String {
    format!(
        "{CONFIG_START}case $(git version) in *' 2.'[0-3][0-9].*|*' 2.4'[0-2].*) exit 1; esac; \
         exec cat {FSMONITOR} 2>/dev/null #\"\n\tfsmonitorHookVersion = 2\n\tuntrackedCache = true\n"
    )
}

/// A snapshot's git config, for files that no overlay serves.
pub fn without_monitor(text: &[u8]) -> &[u8] {
    &text[..text.rfind(CONFIG_START).unwrap_or(text.len())]
}

/// The ids by which git tells that ignore files are as the untracked cache saw them.
pub struct IgnoreFileIds<'a> {
    /// `info/exclude` and `core.excludesFile`.
    pub outside: [ObjectId; 2],
    /// Of the `.gitignore` in a directory.
    pub inside: &'a mut dyn FnMut(&[u8]) -> Result<Option<ObjectId>>,
}

/// Appends both extensions, and the checksum, to an index of `root`.
pub fn finish(
    index: &mut Vec<u8>,
    root: &CommitTree,
    ignores: &mut IgnoreFileIds,
) -> Result<CacheLocation> {
    let unknown: Vec<bool> = root.entries.iter().map(|it| it.mode == Mode::COMMIT).collect();
    let unknown = bitmap(&unknown)?;
    let (version, length) = (2u32.to_be_bytes(), (unknown.len() as u32).to_be_bytes());
    let token = FSMONITOR_TOKEN.as_bytes();
    extension(index, b"FSMN", &[&version, token, b"\0", &length, &unknown].concat());

    let mut cache = Vec::new();
    varint(&mut cache, LOCATION);
    let offset = index.len() + 8 + cache.len();
    cache.resize(cache.len() + LOCATION + 2 * STAT_DATA, 0);
    cache.extend(LISTING_FLAGS.to_be_bytes());
    cache.extend(ignores.outside.iter().flat_map(|id| id.as_bytes()));
    cache.extend(b".gitignore\0");
    let (mut dirs, mut ids) = (Vec::new(), Vec::new());
    list(root, b"", ignores, &mut dirs, &mut ids)?;
    varint(&mut cache, ids.len());
    cache.extend(dirs);
    let has_rules = ids.iter().map(Option::is_some).collect();
    for bits in [vec![true; ids.len()], vec![false; ids.len()], has_rules] {
        cache.extend(bitmap(&bits)?);
    }
    // With no stat data, a git that gets no answer from the monitor reads every directory.
    cache.resize(cache.len() + ids.len() * STAT_DATA, 0);
    cache.extend(ids.iter().flatten().flat_map(|id| id.as_bytes()));
    cache.push(0);
    extension(index, b"UNTR", &cache);

    let mut checksum = IndexChecksum::new(root.id.kind());
    let location = CacheLocation { offset, checksum: checksum.pause(&index[..offset]) };
    checksum.end(index, offset);
    Ok(location)
}

/// Lists directories depth first, each with no untracked file. One that holds nothing tracked is
/// left out: a change in it makes git read all the directories above it again.
fn list(
    tree: &CommitTree,
    dir: &[u8],
    ignores: &mut IgnoreFileIds,
    out: &mut Vec<u8>,
    ids: &mut Vec<Option<ObjectId>>,
) -> Result<()> {
    let is_present = |tree: &&CommitTree| tree.entries.iter().any(|entry| entry.node.is_some());
    let mut children: Vec<_> = tree.children.iter().filter(is_present).collect();
    children.sort_by_key(|child| child.name);
    // Git reads each ignore file that has an id, only to see if what is below it still holds.
    ids.push(if children.is_empty() { None } else { (ignores.inside)(dir)? });
    varint(out, 0);
    varint(out, children.len());
    out.extend(tree.name.iter().chain(b"\0"));
    children.iter().try_for_each(|it| list(it, &path::join(dir, it.name), ignores, out, ids))
}

fn extension(index: &mut Vec<u8>, signature: &[u8; 4], content: &[u8]) {
    index.extend([signature, &(content.len() as u32).to_be_bytes(), content].concat());
}

fn bitmap(bits: &[bool]) -> Result<Vec<u8>> {
    let bitmap = gix_bitmap::ewah::Vec::from_bits(bits);
    let mut bytes = Vec::new();
    bitmap.ok_or_else(|| Error::new("too many files for git's index"))?.write_to(&mut bytes)?;
    Ok(bytes)
}

/// Seven bits a byte, the highest first, and each longer form starts where the shorter one ends.
fn varint(out: &mut Vec<u8>, value: usize) {
    if value > 127 {
        varint(out, (value >> 7) - 1);
        *out.last_mut().expect("a byte was just added") |= 128;
    }
    out.push(value as u8 & 127);
}

/// Writes a new overlay's path into each index. That also dates the index from now, so git takes
/// no older entry for racily clean.
pub fn locate(root: &Path, snapshot: &Snapshot) -> Result<()> {
    write_locations(root, snapshot, root, true)
}

/// As [`locate`], for an overlay that git will see at `shown`. An index that git wrote is left alone.
pub fn relocate(root: &Path, snapshot: &Snapshot, shown: &Path) -> Result<()> {
    write_locations(root, snapshot, shown, false)
}

fn write_locations(root: &Path, snapshot: &Snapshot, shown: &Path, is_new: bool) -> Result<()> {
    for pinned in &snapshot.about.repositories {
        let tree_path = pinned.private("index");
        let Some((location, index)) = pinned.location.as_ref().zip(snapshot.find(&tree_path))
        else {
            continue;
        };
        let Some(checksum) = IndexChecksum::resume(&location.checksum) else { continue };
        let (real, work_tree) = (path::under(root, &tree_path), path::under(shown, &pinned.root));
        let mut text = [b"Location ", as_bytes(&work_tree).as_bytes(), b", system Linux"].concat();
        text.truncate(LOCATION - 1);
        text.resize(LOCATION, 0);
        let open = || OpenOptions::new().read(true).write(true).open(&real);
        let file = match is_new {
            true => open().at("write", &real)?,
            false => {
                // By the open file, since git may replace the index at any moment.
                let (Ok(file), mut written) = (open(), [0; LOCATION]) else { continue };
                if Filesystem::id_of(Stat::at(&file, b"")?.inode) != index
                    || file.read_exact_at(&mut written, location.offset as u64).is_err()
                    || written[..] == text
                {
                    continue;
                }
                file
            }
        };
        let bytes = snapshot.read(snapshot.entry(index))?;
        let end = bytes.len() - pinned.ids().len_in_bytes();
        let mut tail = [&text, &bytes[location.offset + LOCATION..end]].concat();
        checksum.end(&mut tail, 0);
        file.write_all_at(&text, location.offset as u64)
            .and_then(|()| file.write_all_at(&tail[end - location.offset..], end as u64))
            .at("write", &real)?;
    }
    Ok(())
}

/// Takes out of an overlay's touched paths each index that only [`locate`] wrote. Git would have
/// replaced the file.
pub fn forget_located(root: &Path, snapshot: &Snapshot, touched: &mut Vec<BString>) {
    for pinned in snapshot.about.repositories.iter().filter(|it| it.location.is_some()) {
        let tree_path = pinned.private("index");
        let stat = Stat::at(CWD, as_bytes(&path::under(root, &tree_path)));
        if stat.is_ok_and(|stat| Some(Filesystem::id_of(stat.inode)) == snapshot.find(&tree_path))
            && let Ok(position) = touched.binary_search(&tree_path)
        {
            touched.remove(position);
        }
    }
}
