//! FUSE callbacks: each translates, calls the filesystem, and replies.
//!
//! Round trips are the cost, so as few requests as possible reach here. Nothing changes behind the
//! mount, so the kernel may cache everything for good, and it is told to open and close files by
//! itself. There is no writeback cache: with it every close would invalidate the file's attributes,
//! and a killed server would lose writes that had returned.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fuser::{
    Errno, FallocateFlags, FileHandle, FileType, FopenFlags, Generation, INodeNo, InitFlags,
    KernelConfig, LockOwner, Mode, Notifier, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite,
    ReplyXattr, Request, SecurityContext, SetAttr, WriteFlags, XattrFlags,
};
use parking_lot::Mutex;

use super::convert::{self, attr};
use super::linger::{Linger, Turn};
use crate::layer::{Creation, Filesystem, Id, Inode, Outcome, Rename};

const FOREVER: Duration = Duration::from_secs(1 << 30);
const GENERATION: Generation = Generation(0);
/// This many files read in a row from one directory look like a scan.
const SCAN: u32 = 4;

/// What exists only once the view is mounted.
pub struct Connection {
    pub notifier: Notifier,
    pub linger: Linger,
}

pub struct Adapter {
    filesystem: Mutex<Filesystem>,
    connection: Arc<OnceLock<Connection>>,
    /// The directory of the last file read, and how many of its files were read in a row.
    reads: Mutex<(u64, u32)>,
}

fn id(inode: INodeNo) -> Id {
    Filesystem::id_of(inode.0)
}

fn creation<'a>(kind: u32, mode: Mode, owner: Owner) -> Creation<'a> {
    let mode = kind | u32::from(mode.bits());
    Creation { mode, uid: owner.uid, gid: owner.gid, ..Creation::default() }
}

fn entry(reply: ReplyEntry, outcome: Outcome<Inode>) {
    match outcome {
        Ok(inode) if inode.is_report() => {
            reply.entry_with_ttls(&FOREVER, &Duration::ZERO, &attr(&inode), GENERATION);
        }
        Ok(inode) => reply.entry(&FOREVER, &attr(&inode), GENERATION),
        Err(error) => reply.error(error.into()),
    }
}

fn attributes(reply: ReplyAttr, outcome: Outcome<Inode>) {
    match outcome {
        Ok(inode) => reply.attr(&FOREVER, &attr(&inode)),
        Err(error) => reply.error(error.into()),
    }
}

fn empty(reply: ReplyEmpty, outcome: Outcome<()>) {
    match outcome {
        Ok(()) => reply.ok(),
        Err(error) => reply.error(error.into()),
    }
}

fn data(reply: ReplyData, outcome: Outcome<bytes::Bytes>) {
    match outcome {
        Ok(data) => reply.data(&data),
        Err(error) => reply.error(error.into()),
    }
}

fn xattr(reply: ReplyXattr, room: u32, outcome: Outcome<Vec<u8>>) {
    match outcome {
        Ok(value) if room == 0 => reply.size(value.len() as u32),
        Ok(value) if value.len() <= room as usize => reply.data(&value),
        Ok(_) => reply.error(Errno::ERANGE),
        Err(error) => reply.error(error.into()),
    }
}

impl Adapter {
    pub fn new(filesystem: Filesystem, connection: Arc<OnceLock<Connection>>) -> Self {
        Self { filesystem: Mutex::new(filesystem), connection, reads: Mutex::default() }
    }

    /// The filesystem, to be held until the reply is sent.
    fn turn(&self) -> Turn<'_> {
        Turn {
            filesystem: self.filesystem.lock(),
            then: self.connection.get().map(|it| &it.linger),
        }
    }

    fn make(&self, dir: INodeNo, name: &OsStr, new: Creation, reply: ReplyEntry) {
        entry(reply, self.turn().create(id(dir), Some(name.as_bytes()), new));
    }

    fn forget_listing(&self, dir: u64) {
        if let Some(Connection { notifier, .. }) = self.connection.get() {
            let _ = notifier.inval_inode(INodeNo(dir), 0, 0);
        }
    }

    /// A READ makes the kernel distrust the file's atime, which would cost the next scan a GETATTR
    /// for each file. With the listing forgotten, one READDIRPLUS renews them all.
    fn note_read(&self, dir: u64) {
        let mut reads = self.reads.lock();
        *reads = (dir, if reads.0 == dir { reads.1.saturating_add(1) } else { 1 });
        if reads.1 == SCAN {
            self.forget_listing(dir);
        }
    }

    /// A flush can take long, and other requests need not wait for it.
    fn sync(&self, inode: INodeNo, reply: ReplyEmpty) {
        match self.turn().sync(id(inode)) {
            // Without a thread to be had, the reply is dropped, which answers EIO.
            Ok(work) => drop(std::thread::Builder::new().spawn(move || empty(reply, work()))),
            Err(error) => reply.error(error.into()),
        }
    }
}

#[rustfmt::skip]
impl fuser::Filesystem for Adapter {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        let needed = InitFlags::FUSE_DO_READDIRPLUS
            | InitFlags::FUSE_NO_OPEN_SUPPORT
            | InitFlags::FUSE_NO_OPENDIR_SUPPORT
            | InitFlags::FUSE_PARALLEL_DIROPS
            | InitFlags::FUSE_CACHE_SYMLINKS
            | InitFlags::FUSE_HANDLE_KILLPRIV_V2;
        let _ = config.set_max_background(64);
        config.add_capabilities(needed).map_err(|lacking| {
            io::Error::other(format!("FUSE lacks {lacking:?}: Linux 5.11 or later is needed"))
        })
    }

    fn lookup(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        match self.turn().lookup(id(dir), name.as_bytes()).transpose() {
            Some(found) => entry(reply, found),
            None => reply.entry(&FOREVER, &convert::absent(), GENERATION),
        }
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.turn().forget(id(inode), lookups);
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        attributes(reply, self.turn().inode(id(inode)));
    }

    fn setattr(
        &self, _: &Request, inode: INodeNo, asked: SetAttr, _: Option<FileHandle>,
        drop_privileges: bool, reply: ReplyAttr,
    ) {
        let changes = convert::changes(asked, drop_privileges);
        attributes(reply, self.turn().change(id(inode), changes));
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        data(reply, self.turn().read(id(inode), 0, u64::MAX));
    }

    fn mknod(
        &self, _: &Request, dir: INodeNo, name: &OsStr, kind: FileType, mode: Mode, _: Mode,
        rdev: u32, owner: Owner, _: &[SecurityContext], reply: ReplyEntry,
    ) {
        let new = Creation { rdev, ..creation(convert::type_bits(kind), mode, owner) };
        self.make(dir, name, new, reply);
    }

    fn mkdir(
        &self, _: &Request, dir: INodeNo, name: &OsStr, mode: Mode, _: Mode, owner: Owner,
        _: &[SecurityContext], reply: ReplyEntry,
    ) {
        self.make(dir, name, creation(libc::S_IFDIR, mode, owner), reply);
    }

    fn symlink(
        &self, _: &Request, dir: INodeNo, name: &OsStr, target: &Path, owner: Owner,
        _: &[SecurityContext], reply: ReplyEntry,
    ) {
        let new = creation(libc::S_IFLNK | 0o777, Mode::empty(), owner);
        self.make(dir, name, Creation { content: target.as_os_str().as_bytes(), ..new }, reply);
    }

    /// Refused, so that the kernel sends MKNOD, which no RELEASE follows.
    fn create(
        &self, _: &Request, _: INodeNo, _: &OsStr, _: Mode, _: Mode, _: OpenFlags, _: bool,
        _: Owner, _: &[SecurityContext], reply: ReplyCreate,
    ) {
        reply.error(Errno::ENOSYS);
    }

    fn tmpfile(
        &self, _: &Request, dir: INodeNo, mode: Mode, _: Mode, _: OpenFlags, _: bool,
        owner: Owner, _: &[SecurityContext], reply: ReplyCreate,
    ) {
        let flags = FopenFlags::FOPEN_KEEP_CACHE;
        match self.turn().create(id(dir), None, creation(libc::S_IFREG, mode, owner)) {
            // The kernel takes one link off as it makes the file a temporary one.
            Ok(inode) => {
                let attr = attr(&Inode { nlink: 1, ..inode });
                reply.created(&FOREVER, &attr, GENERATION, FileHandle(0), flags);
            }
            Err(error) => reply.error(error.into()),
        }
    }

    fn link(&self, _: &Request, inode: INodeNo, dir: INodeNo, name: &OsStr, reply: ReplyEntry) {
        entry(reply, self.turn().link(id(inode), id(dir), name.as_bytes()));
    }

    fn unlink(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        empty(reply, self.turn().remove(id(dir), name.as_bytes()));
    }

    fn rmdir(&self, request: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.unlink(request, dir, name, reply);
    }

    fn rename(
        &self, _: &Request, dir: INodeNo, name: &OsStr, new_dir: INodeNo, new_name: &OsStr,
        flags: RenameFlags, _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let how = match flags.bits() {
            0 => Rename::Replace,
            libc::RENAME_NOREPLACE => Rename::NoReplace,
            libc::RENAME_EXCHANGE => Rename::Exchange,
            _ => return reply.error(Errno::EINVAL),
        };
        let (from, to) = ((id(dir), name.as_bytes()), (id(new_dir), new_name.as_bytes()));
        empty(reply, self.turn().rename(from, to, how));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn read(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, length: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let mut filesystem = self.turn();
        data(reply, filesystem.read(id(inode), offset, length.into()));
        if let (0, Some(dir)) = (offset, filesystem.pinned_parent(id(inode))) {
            self.note_read(dir);
        }
    }

    fn write(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, data: &[u8],
        flags: WriteFlags, _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let (mut filesystem, id) = (self.turn(), id(inode));
        let drop_privileges = flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID);
        let written = (filesystem.prepare_edit(id, drop_privileges))
            .and_then(|()| filesystem.write(id, offset, data));
        match written {
            Ok(()) => reply.written(data.len() as u32),
            Err(error) => reply.error(error.into()),
        }
    }

    fn fallocate(
        &self, request: &Request, inode: INodeNo, _: FileHandle, offset: u64, length: u64,
        mode: FallocateFlags, reply: ReplyEmpty,
    ) {
        let zero = mode.bits() & (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE) != 0;
        let grow = mode.bits() & libc::FALLOC_FL_KEEP_SIZE == 0;
        let (mut filesystem, id) = (self.turn(), id(inode));
        // Unlike WRITE, this request has no flag for a caller who may not keep set-user-id.
        let prepared = filesystem.prepare_edit(id, request.uid() != Some(0));
        empty(reply, prepared.and_then(|()| filesystem.allocate(id, offset, length, zero, grow)));
    }

    fn fsync(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.sync(inode, reply);
    }

    fn fsyncdir(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.sync(inode, reply);
    }

    fn readdirplus(
        &self, _: &Request, dir: INodeNo, _: FileHandle, cookie: u64, mut reply: ReplyDirectoryPlus,
    ) {
        let (mut filesystem, mut at_end) = (self.turn(), true);
        let listed = filesystem.list(id(dir), cookie, |cookie, name, inode| {
            at_end = false;
            reply.add(cookie, OsStr::from_bytes(name), &FOREVER, &attr(inode), GENERATION)
        });
        // In a listing that another reader has cached, the kernel may miss the cookie of a deleted
        // name and take that for the end of the directory.
        if at_end && filesystem.has_lost_names(id(dir)) {
            self.forget_listing(dir.0);
        }
        match listed {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(error.into()),
        }
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match rustix::fs::statvfs(&self.turn().layer().dir) {
            Ok(it) => reply.statfs(
                it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree, it.f_bsize as u32,
                255, it.f_frsize as u32,
            ),
            Err(errno) => reply.error(io::Error::from(errno).into()),
        }
    }

    fn getxattr(&self, _: &Request, inode: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr) {
        xattr(reply, room, self.turn().xattr(id(inode), name.as_bytes()));
    }

    fn listxattr(&self, request: &Request, inode: INodeNo, room: u32, reply: ReplyXattr) {
        xattr(reply, room, Ok(self.turn().xattr_names(id(inode), request.uid() == Some(0))));
    }

    fn setxattr(
        &self, _: &Request, inode: INodeNo, name: &OsStr, value: &[u8], flags: XattrFlags, _: u32,
        _: bool, reply: ReplyEmpty,
    ) {
        let flags = rustix::fs::XattrFlags::from_bits_truncate(flags.bits() as u32);
        empty(reply, self.turn().set_xattr(id(inode), name.as_bytes(), Some(value), flags));
    }

    fn removexattr(&self, _: &Request, inode: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let flags = rustix::fs::XattrFlags::empty();
        empty(reply, self.turn().set_xattr(id(inode), name.as_bytes(), None, flags));
    }
}
