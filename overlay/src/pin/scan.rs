//! The parallel stat walk: what is there, what is source, and what the last pin already holds.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bstr::{BString, ByteSlice};
use parking_lot::Mutex;
use rayon::prelude::*;
use rustix::fs::{CWD, Mode, OFlags, RawDir};
use rustix::io::Errno;

use super::context::Pinning;
use crate::git::Repository;
use crate::git::ignore::{GITIGNORE, gitignore};
use crate::git::source::SourceRules;
use crate::path::{self, as_bytes, below, printable};
use crate::snapshot::{Index, Node, RACY, SOURCE};
use crate::stat::Stat;
use crate::{Context, Error, Result};

/// Directories nested deeper than this are left out.
const DEPTH_LIMIT: usize = 256;

/// A repository that gets private metadata.
pub struct FoundRepository {
    /// The tree path of its work tree.
    pub root: BString,
    pub repository: Arc<Repository>,
    /// It has no source.
    pub ignored: bool,
    /// Lines for a view's `info/exclude`, for ignored files that its own rules may not match.
    pub excludes: Vec<u8>,
}

/// Whether to take a tree path.
pub type Keep<'a> = &'a (dyn Fn(&[u8]) -> bool + Sync);

struct Scan<'a> {
    pin: &'a Pinning<'a>,
    /// Given for a directory of git's, where nothing is source, hidden or a repository.
    keep: Option<Keep<'a>>,
    outermost: Vec<&'a [u8]>,
    found: Mutex<Vec<FoundRepository>>,
}

/// What holds in one directory.
#[derive(Clone, Default)]
struct ScannedDir {
    path: BString,
    depth: usize,
    previous: Option<Index>,
    source: SourceRules,
}

impl Pinning<'_> {
    pub(super) fn scan(&self) -> Result<(Node, Vec<FoundRepository>)> {
        let scope = &self.options.scope;
        let scan =
            Scan { pin: self, keep: None, outermost: scope.outermost(), found: Mutex::default() };
        let root = scan.root(&scope.base, b"")?;
        Ok((root, scan.found.into_inner()))
    }

    pub(super) fn scan_plain(&self, real: &Path, tree_path: &[u8], keep: Keep) -> Result<Node> {
        let scan = Scan { pin: self, keep: Some(keep), outermost: vec![], found: Mutex::default() };
        scan.root(real, tree_path)
    }
}

pub(crate) fn open_dir(dir: impl AsFd, name: &[u8]) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(dir, name, flags, Mode::empty())
}

/// A directory's names, sorted.
pub(crate) fn list(dir: &OwnedFd) -> rustix::io::Result<Vec<BString>> {
    Ok(list_with_places(dir)?.into_iter().map(|(name, _)| name).collect())
}

/// A directory's names, sorted, each with its place in the filesystem's listing, from 1.
fn list_with_places(dir: &OwnedFd) -> rustix::io::Result<Vec<(BString, u32)>> {
    let mut buffer = Vec::<MaybeUninit<u8>>::new();
    buffer.resize_with(32 << 10, MaybeUninit::uninit);
    let (mut entries, mut names) = (RawDir::new(dir, &mut buffer), Vec::new());
    while let Some(entry) = entries.next() {
        match entry?.file_name().to_bytes() {
            b"." | b".." => {}
            name => names.push((BString::from(name), names.len() as u32 + 1)),
        }
    }
    names.sort_unstable();
    // A name that is deleted and made again during the listing can come twice.
    names.dedup_by(|a, b| a.0 == b.0);
    Ok(names)
}

/// Whether a path is a file in git's object database that its name and size identify.
pub(crate) fn is_git_object(tree_path: &[u8]) -> bool {
    let (dir, name) = path::split(tree_path);
    let (objects, fan) = path::split(dir);
    let is_hex = |text: &[u8]| text.iter().all(u8::is_ascii_hexdigit);
    let loose = fan.len() == 2 && name.len() >= 38 && is_hex(name);
    let packed = fan == b"pack" && (name.ends_with(b".pack") || name.ends_with(b".idx"));
    let large =
        name.len() == 64 && is_hex(name) && path::split(objects).0.ends_with(b"/lfs/objects");
    (large || (loose || packed) && objects.ends_with(b"/objects")) && objects.contains_str(".git/")
}

impl Scan<'_> {
    fn root(&self, real: &Path, tree_path: &[u8]) -> Result<Node> {
        let dir = open_dir(CWD, as_bytes(&real.join("."))).at("read", real)?;
        let place = ScannedDir {
            path: tree_path.into(),
            previous: self.pin.previous_at(tree_path),
            ..ScannedDir::default()
        };
        let name = path::split(tree_path).1.into();
        let stat = Stat::at(&dir, b"").at("read", real)?;
        let names = list_with_places(&dir).at("list", real)?;
        Ok(Node { name, stat, children: self.children(&dir, names, place)?, ..Node::default() })
    }

    fn children(
        &self,
        dir: &OwnedFd,
        mut names: Vec<(BString, u32)>,
        mut place: ScannedDir,
    ) -> Result<Vec<Node>> {
        let has = |name: &[u8]| names.binary_search_by(|it| it.0[..].cmp(name)).ok();
        let (git, has_rules) = (has(b".git"), has(GITIGNORE).is_some());
        if let Some(position) = git
            && self.enter_repository(&mut place)?
        {
            names.remove(position);
        }
        if has_rules {
            place.source.add_ignore_file(&place.path, || gitignore(dir));
        }
        let nodes = names.into_par_iter().map(|(name, listed)| {
            Ok(self.child(dir.as_fd(), name, &place)?.map(|node| Node { listed, ..node }))
        });
        nodes.filter_map(Result::transpose).collect()
    }

    /// Takes up the repository in this directory, if its `.git` is to be replaced.
    fn enter_repository(&self, place: &mut ScannedDir) -> Result<bool> {
        let scope = &self.pin.options.scope;
        let declared = scope.repositories.iter().any(|it| it.root == place.path);
        if self.keep.is_some() || self.is_passage(&place.path) {
            return Ok(false);
        }
        let real = scope.real(&place.path);
        let mut inert = !declared && !place.source.admits_source();
        // An ignored repository is copied as it is, unless its metadata leads elsewhere.
        if inert && real.join(".git").is_dir() && !real.join(".git/worktrees").exists() {
            return Ok(false);
        }
        let repository = match Repository::open(&real) {
            Ok(repository) => Arc::new(repository),
            Err(error) if declared => return Err(error),
            Err(_) if real.join(".git").is_dir() => return Ok(false),
            Err(error) => {
                self.pin.leave_out(&path::join(&place.path, b".git"), error);
                return Ok(true);
            }
        };
        if let Some(outer) = place.source.repository().filter(|_| !declared && !inert) {
            // A worktree inside its own repository is another branch's checkout, not this one's work.
            inert = outer.dirs()?.1 == repository.dirs()?.1;
        }
        place.source = match inert {
            true => SourceRules::default(),
            false => {
                SourceRules::new(repository.clone(), repository.rules(&place.path, b"")?, true)
            }
        };
        let (root, excludes) = (place.path.clone(), Vec::new());
        self.found.lock().push(FoundRepository { root, repository, ignored: inert, excludes });
        Ok(true)
    }

    /// Whether a directory only leads to the workspace or to a repository outside it.
    fn is_passage(&self, dir: &[u8]) -> bool {
        self.keep.is_none() && !self.outermost.iter().any(|root| below(root, dir).is_some())
    }

    fn child(&self, dir: BorrowedFd, name: BString, parent: &ScannedDir) -> Result<Option<Node>> {
        let (pin, path) = (self.pin, path::join(&parent.path, &name));
        if self.keep.is_some_and(|keep| !keep(&path)) {
            return Ok(None);
        }
        let stat = match Stat::at(dir, &name) {
            Ok(stat) => stat,
            Err(errno) => return Ok(self.unreadable(&path, errno)),
        };
        if self.is_passage(&parent.path)
            && !self.outermost.iter().any(|it| below(&path, it).is_some())
        {
            return self.link_to_real(&path, &stat).map(Some);
        }
        let mut standing = parent.source.judge(&path, stat.is_dir())?;
        if self.keep.is_none() && pin.hidden.ignores(&path, stat.is_dir()) {
            if standing.tracked {
                pin.leave_out(&path, "hidden, but tracked: a task can read it with git");
            }
            return Ok(None);
        }
        standing.ignored |= !standing.tracked && pin.withheld.contains(&path);
        let foreign = !standing.is_source();
        if pin.shares.iter().any(|share| share.as_bytes() == path) {
            return self.share(&path, &stat, foreign).map(Some);
        }
        let previous = pin.previous.zip(parent.previous).and_then(|(it, dir)| it.child(dir, &name));
        let mut node =
            Node { name, stat, flags: if foreign { 0 } else { SOURCE }, ..Node::default() };
        if stat.is_dir() {
            if parent.depth >= DEPTH_LIMIT {
                pin.leave_out(&path, format!("nested more than {DEPTH_LIMIT} deep"));
                return Ok(None);
            }
            let listed =
                open_dir(dir, &node.name).and_then(|dir| Ok((list_with_places(&dir)?, dir)));
            let (names, dir) = match listed {
                Ok(listed) => listed,
                Err(errno) => return Ok(self.unreadable(&path, errno)),
            };
            let (depth, source) = (parent.depth + 1, parent.source.enter(standing));
            node.children =
                self.children(&dir, names, ScannedDir { path, depth, previous, source })?;
            if node.children.iter().any(Node::is_source) {
                node.flags |= SOURCE;
            }
        } else if stat.is_file() || stat.is_symlink() {
            self.reuse(&mut node, &path, previous);
        } else {
            if !foreign {
                pin.leave_out(&path, "a FIFO, socket or device");
            }
            return Ok(None);
        }
        Ok(Some(node))
    }

    /// Takes over the stored content of a file that has not changed since the last pin.
    fn reuse(&self, node: &mut Node, path: &[u8], previous: Option<Index>) {
        let Some((snapshot, index)) = self.pin.previous.zip(previous) else { return };
        let entry = snapshot.entry(index);
        if entry.stat == node.stat && entry.flags & RACY == 0 {
            node.blob = Some(entry.blob);
            node.xattrs = snapshot.encoded_xattrs(entry).to_vec();
        } else if entry.stat.size == node.stat.size && !node.is_source() && is_git_object(path) {
            (node.blob, node.stat) = (Some(entry.blob), entry.stat);
        }
    }

    fn unreadable(&self, path: &[u8], errno: Errno) -> Option<Node> {
        match errno {
            Errno::NOENT | Errno::NOTDIR | Errno::LOOP => {
                _ = self.pin.vanished.fetch_add(1, Relaxed)
            }
            _ => self.pin.leave_out(path, format!("unreadable: {}", errno.kind())),
        }
        None
    }

    fn link_to_real(&self, path: &[u8], like: &Stat) -> Result<Node> {
        let real = self.pin.options.scope.real(path);
        let blob = self.pin.writer.add(as_bytes(&real)).at("store a link to", &real)?;
        let like = Stat { mtime: 0, ctime: 0, ..*like };
        Ok(Node::synthetic(path::split(path).1, libc::S_IFLNK | 0o777, Some(blob), &like))
    }

    /// An empty placeholder, for the guard to show the real path on.
    fn share(&self, path: &[u8], stat: &Stat, foreign: bool) -> Result<Node> {
        if !foreign {
            return Err(Error::usage(format!("cannot share {}: it is source", printable(path)))
                .hint("`share` takes only paths that git ignores"));
        }
        let blob = (!stat.is_dir()).then(|| self.pin.writer.add(b"")).transpose()?;
        let mode = if stat.is_dir() { libc::S_IFDIR | 0o755 } else { libc::S_IFREG | 0o644 };
        Ok(Node::synthetic(path::split(path).1, mode, blob, stat))
    }
}
