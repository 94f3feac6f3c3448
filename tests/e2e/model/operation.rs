//! The operations of the model test.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use iop_overlay::Hash;
use rustix::fs::{
    AtFlags, CWD, FallocateFlags, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps,
    XattrFlags,
};

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
const XATTRS: [&str; 2] = ["user.a", "user.b"];

#[derive(Debug)]
enum Edit {
    Write { offset: u64, length: usize },
    Map { offset: u64, length: usize },
    Truncate(u64),
    Allocate(FallocateFlags, u64, u64),
}

#[derive(Debug)]
enum Action {
    /// Opens with these flags, and writes this much.
    Put(OFlags, usize),
    Edit(Edit),
    /// Keeps the file open, whatever becomes of its name.
    Hold,
    HoldAndUnlink,
    EditHeld(usize, Edit),
    Rename(PathBuf, RenameFlags),
    Link(PathBuf),
    Unlink,
    Mkdir,
    Rmdir,
    RemoveTree,
    Symlink,
    Fifo,
    Chmod(u32),
    Utimens(Timespec),
    SetXattr(&'static str, XattrFlags),
    RemoveXattr(&'static str),
}

#[derive(Debug)]
pub struct Operation {
    path: PathBuf,
    action: Action,
    /// Of the bytes that it writes.
    seed: u64,
}

/// On both sides of a page, of one request, and of what the journal takes for one file.
fn length(rng: &mut Rng) -> usize {
    let most = rng.choice([10, 5000, 5000, 70_000, 600_000]).unwrap();
    rng.usize(1..most)
}

impl Edit {
    fn random(rng: &mut Rng) -> Self {
        let (offset, length) = (length(rng) as u64 - 1, length(rng));
        let keep = FallocateFlags::KEEP_SIZE;
        let modes = [
            FallocateFlags::empty(),
            keep,
            FallocateFlags::PUNCH_HOLE | keep,
            FallocateFlags::ZERO_RANGE,
        ];
        match rng.u8(..7) {
            0..3 => Self::Write { offset, length },
            3 => Self::Map { offset, length },
            4 => Self::Truncate(offset),
            _ => Self::Allocate(rng.choice(modes).unwrap(), offset, length as u64),
        }
    }

    fn apply(&self, file: &File, seed: u64) -> io::Result<()> {
        // Whether an edit that changes nothing counts as one differs among local filesystems too.
        let touch = || file.set_modified(std::time::SystemTime::now());
        match *self {
            Self::Write { offset, length } => file.write_all_at(&bytes(seed, length), offset),
            Self::Map { offset, length } => {
                let length = length.min(file.metadata()?.len().saturating_sub(offset) as usize);
                if length == 0 {
                    return Ok(());
                }
                crate::semantics::write_mapped(file, offset, &bytes(seed, length)).map(drop)
            }
            Self::Truncate(size) => file.set_len(size),
            Self::Allocate(mode, offset, length) => {
                rustix::fs::fallocate(file, mode, offset, length)?;
                touch()
            }
        }
    }
}

fn bytes(seed: u64, length: usize) -> Vec<u8> {
    // A prime period, so that a misplaced page shows.
    let mut period = [0; 251];
    Rng::with_seed(seed).fill(&mut period);
    let mut bytes = period.repeat(length / period.len() + 1);
    bytes.truncate(length);
    bytes
}

impl Operation {
    pub fn random(rng: &mut Rng, tree: &[(PathBuf, Metadata)]) -> Self {
        let mut pick = |fits: fn(&Metadata) -> bool| {
            let fitting: Vec<_> = tree.iter().filter(|it| fits(&it.1)).collect();
            rng.choice(fitting).map(|it| it.0.clone())
        };
        let (file, dir, any) = (pick(Metadata::is_file), pick(Metadata::is_dir), pick(|_| true));
        let (no_symlink, parent) = (pick(|it| !it.is_symlink()), pick(Metadata::is_dir));
        let file = file.or(Some("missing".into()));
        let parent = parent.filter(|_| rng.u8(..5) > 0).unwrap_or_default();
        let name = parent.join(rng.choice(NAMES).unwrap());
        let renames = [RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE];
        let opens = [OFlags::EXCL, OFlags::TRUNC, OFlags::APPEND];
        let sets = [XattrFlags::empty(), XattrFlags::CREATE, XattrFlags::REPLACE];
        let time = Timespec { tv_sec: rng.i64(-9999..1 << 29), tv_nsec: rng.i64(0..999_999_999) };
        let (path, action) = match rng.u8(..36) {
            0..3 => (None, Action::Put(rng.choice(opens).unwrap() | OFlags::CREATE, length(rng))),
            3..5 => (file, Action::Put(rng.choice(opens).unwrap() - OFlags::EXCL, length(rng))),
            5..13 => (file, Action::Edit(Edit::random(rng))),
            13 => (file, if rng.bool() { Action::Hold } else { Action::HoldAndUnlink }),
            14..16 => (None, Action::EditHeld(rng.usize(..), Edit::random(rng))),
            16..20 => (any, Action::Rename(name.clone(), rng.choice(renames).unwrap())),
            20..22 => (dir, Action::Rename(name.clone(), rng.choice(renames).unwrap())),
            22..24 => (any, Action::Link(name.clone())),
            24 => (any, Action::Unlink),
            25..27 => (None, Action::Mkdir),
            27 => (dir, if rng.u8(..3) > 0 { Action::Rmdir } else { Action::RemoveTree }),
            28 => (None, Action::Symlink),
            29 => (None, Action::Fifo),
            30 => (file, Action::Chmod(rng.choice([0o444, 0o600, 0o755, 0o4755, 0o2755]).unwrap())),
            31 => (dir, Action::Chmod(rng.choice([0o700, 0o2755, 0o1777]).unwrap())),
            32 => (any, Action::Utimens(time)),
            33..35 => (
                no_symlink,
                Action::SetXattr(rng.choice(XATTRS).unwrap(), rng.choice(sets).unwrap()),
            ),
            _ => (no_symlink, Action::RemoveXattr(rng.choice(XATTRS).unwrap())),
        };
        Self { path: path.unwrap_or(name), action, seed: rng.u64(..) }
    }
}

/// The view or the plain directory.
pub struct Side {
    root: PathBuf,
    held: Vec<File>,
}

impl Side {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), held: Vec::new() }
    }

    /// Fails with the errno.
    pub fn apply(&mut self, operation: &Operation) -> Result<(), Option<i32>> {
        self.try_apply(operation).map_err(|error| error.raw_os_error())
    }

    fn try_apply(&mut self, Operation { path, action, seed }: &Operation) -> io::Result<()> {
        let (path, seed) = (self.root.join(path), *seed);
        let open = |flags: OFlags| {
            let flags =
                flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            rustix::fs::open(&path, flags, Mode::from(0o664)).map(File::from)
        };
        match action {
            Action::Put(flags, length) => {
                if let Some(mut file) = Some(open(*flags)?).filter(is_file) {
                    file.write_all(&bytes(seed, *length))?;
                }
            }
            Action::Edit(edit) => edit.apply(&open(OFlags::empty())?, seed)?,
            Action::Hold => self.held.extend([open(OFlags::empty())?].into_iter().filter(is_file)),
            Action::HoldAndUnlink => {
                self.held.extend([open(OFlags::empty())?].into_iter().filter(is_file));
                fs::remove_file(path)?;
            }
            Action::EditHeld(_, _) if self.held.is_empty() => {}
            Action::EditHeld(which, edit) => {
                edit.apply(&self.held[which % self.held.len()], seed)?
            }
            Action::Rename(to, flags) => {
                rustix::fs::renameat_with(CWD, path, CWD, self.root.join(to), *flags)?;
            }
            Action::Link(to) => fs::hard_link(path, self.root.join(to))?,
            Action::Unlink => fs::remove_file(path)?,
            Action::Mkdir => fs::create_dir(path)?,
            Action::Rmdir => fs::remove_dir(path)?,
            Action::RemoveTree => fs::remove_dir_all(path)?,
            Action::Symlink => symlink(format!("nowhere/{seed}"), path)?,
            Action::Fifo => rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::from(0o644), 0)?,
            Action::Chmod(mode) => fs::set_permissions(path, Permissions::from_mode(*mode))?,
            Action::Utimens(time) => {
                let times = Timestamps { last_access: *time, last_modification: *time };
                rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            Action::SetXattr(name, flags) => {
                rustix::fs::lsetxattr(path, *name, &bytes(seed, seed as usize % 99), *flags)?;
            }
            Action::RemoveXattr(name) => rustix::fs::lremovexattr(path, *name)?,
        }
        Ok(())
    }

    /// Closes the held files, and returns what the server, not the page cache, says that they held.
    pub fn close(self) -> Vec<Hash> {
        let read = |mut file: File| {
            let mut content = Vec::new();
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
            file.rewind().and_then(|()| file.read_to_end(&mut content)).unwrap();
            Hash::of(&content)
        };
        self.held.into_iter().map(read).collect()
    }
}

fn is_file(file: &File) -> bool {
    file.metadata().unwrap().is_file()
}
