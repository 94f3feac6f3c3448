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

use fuser::{
    Errno, FallocateFlags, FileHandle, FileType, Forget, INodeNo, InitFlags, IoctlFlags,
    KernelConfig, LockOwner, Mode, Notifier, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate,
    ReplyData, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyOpen, ReplyStatfs,
    ReplyWrite, ReplyXattr, Request, SecurityContext, SetAttr, WriteFlags, XattrFlags,
};
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::burst::Burst;
use super::convert::{self, attr};
use super::reply::{FOREVER, GENERATION, Reply};
use crate::layer::{AttributeChanges, Creation, Filesystem, FsResult, Inode, InodeId, Rename};

/// This many files read in a row from one directory look like a scan.
const SCAN: u32 = 4;

/// What exists only once the view is mounted.
pub struct Connection {
    pub notifier: Notifier,
    pub burst: Mutex<Burst>,
}

pub struct Adapter {
    filesystem: Arc<Mutex<Filesystem>>,
    connection: Arc<OnceLock<Connection>>,
    /// The directory of the last file read, and how many of its files were read in a row.
    reads: Mutex<(u64, u32)>,
    /// The files that were read, which is also how a page of a mapping is filled.
    paged_in: Mutex<FxHashSet<InodeId>>,
}

fn id(inode: INodeNo) -> InodeId {
    Filesystem::id_of(inode.0)
}

fn creation<'a>(kind: u32, mode: Mode, owner: Owner) -> Creation<'a> {
    let mode = kind | u32::from(mode.bits());
    Creation { mode, uid: owner.uid, gid: owner.gid, ..Creation::default() }
}

impl Adapter {
    pub fn new(filesystem: Arc<Mutex<Filesystem>>, connection: Arc<OnceLock<Connection>>) -> Self {
        Self { filesystem, connection, reads: Mutex::default(), paged_in: Mutex::default() }
    }

    fn connection(&self) -> &Connection {
        self.connection.get().expect("set before the session runs")
    }

    /// Does a request's work, which may fill in the reply, and sends that.
    fn answer<T, R: Reply<T>>(
        &self,
        mut reply: R,
        work: impl FnOnce(&mut Filesystem, &mut R) -> FsResult<T>,
    ) {
        self.connection().burst.lock().begin();
        let outcome = work(&mut self.filesystem.lock(), &mut reply);
        // A missing name or attribute is no news, but a failing disk is.
        if let Err(error) = &outcome
            && error.raw_os_error().is_none_or(|errno| errno == libc::EIO)
        {
            tracing::warn!("a request failed: {error}");
        }
        reply.send(outcome);
    }

    fn linger(&self) {
        self.connection().burst.lock().linger();
    }

    fn serve<T>(&self, reply: impl Reply<T>, work: impl FnOnce(&mut Filesystem) -> FsResult<T>) {
        self.answer(reply, |filesystem, _| work(filesystem));
        self.linger();
    }

    fn make(&self, at: (INodeNo, &OsStr), new: Creation, reply: ReplyEntry) {
        self.serve(reply, |it| it.create(id(at.0), Some(at.1.as_bytes()), new).map(Some));
    }

    fn forget_listing(&self, dir: u64) {
        let _ = self.connection().notifier.inval_inode(INodeNo(dir), 0, 0);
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

    /// Stores to a mapping reach the server late, and would overwrite an mtime that was set after
    /// them. Dropping the file's pages makes the kernel send them now, which needs this thread free.
    fn change_after_mapped_writes(
        &self,
        inode: INodeNo,
        changes: AttributeChanges,
        reply: ReplyAttr,
    ) {
        let (filesystem, notifier) = (self.filesystem.clone(), self.connection().notifier.clone());
        let _ = std::thread::Builder::new().spawn(move || {
            let _ = notifier.inval_inode(inode, 0, 0);
            reply.send(filesystem.lock().change(id(inode), changes));
        });
    }

    fn forget_inode(&self, inode: INodeNo, lookups: u64) {
        self.paged_in.lock().remove(&id(inode));
        self.filesystem.lock().forget(id(inode), lookups);
    }

    /// A flush can take long, and other requests need not wait for it.
    fn sync(&self, inode: INodeNo, reply: ReplyEmpty) {
        match self.filesystem.lock().sync(id(inode)) {
            // Without a thread to be had, the reply is dropped, which answers EIO.
            Ok(work) => drop(std::thread::Builder::new().spawn(move || reply.send(work()))),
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
        self.serve(reply, |it| it.lookup(id(dir), name.as_bytes()));
    }

    fn forget(&self, _: &Request, inode: INodeNo, lookups: u64) {
        self.forget_inode(inode, lookups);
        self.linger();
    }

    fn batch_forget(&self, _: &Request, inodes: &[Forget]) {
        for inode in inodes {
            self.forget_inode(inode.ino(), inode.nlookup());
        }
        self.linger();
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        self.serve(reply, |it| it.inode(id(inode)));
    }

    fn setattr(
        &self, _: &Request, inode: INodeNo, asked: SetAttr, _: Option<FileHandle>,
        drop_privileges: bool, reply: ReplyAttr,
    ) {
        let changes = convert::changes(asked, drop_privileges);
        // With a new size, the kernel holds writes back until the reply.
        if changes.mtime.is_some() && changes.size.is_none() && self.paged_in.lock().contains(&id(inode)) {
            return self.change_after_mapped_writes(inode, changes, reply);
        }
        self.serve(reply, |it| it.change(id(inode), changes));
    }

    fn readlink(&self, _: &Request, inode: INodeNo, reply: ReplyData) {
        self.serve(reply, |it| it.read(id(inode), 0, u64::MAX));
    }

    fn mknod(
        &self, _: &Request, dir: INodeNo, name: &OsStr, kind: FileType, mode: Mode, _: Mode,
        rdev: u32, owner: Owner, _: &[SecurityContext], reply: ReplyEntry,
    ) {
        let new = Creation { rdev, ..creation(convert::type_bits(kind), mode, owner) };
        self.make((dir, name), new, reply);
    }

    fn mkdir(
        &self, _: &Request, dir: INodeNo, name: &OsStr, mode: Mode, _: Mode, owner: Owner,
        _: &[SecurityContext], reply: ReplyEntry,
    ) {
        self.make((dir, name), creation(libc::S_IFDIR, mode, owner), reply);
    }

    fn symlink(
        &self, _: &Request, dir: INodeNo, name: &OsStr, target: &Path, owner: Owner,
        _: &[SecurityContext], reply: ReplyEntry,
    ) {
        let new = creation(libc::S_IFLNK | 0o777, Mode::empty(), owner);
        let content = target.as_os_str().as_bytes();
        self.make((dir, name), Creation { content, ..new }, reply);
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
        self.serve(reply, |it| {
            let inode = it.create(id(dir), None, creation(libc::S_IFREG, mode, owner))?;
            // The kernel takes one link off as it makes the file a temporary one.
            Ok(Inode { nlink: 1, ..inode })
        });
    }

    fn link(
        &self, _: &Request, inode: INodeNo, dir: INodeNo, name: &OsStr, reply: ReplyEntry,
    ) {
        self.serve(reply, |it| it.link(id(inode), id(dir), name.as_bytes()).map(Some));
    }

    fn unlink(&self, _: &Request, dir: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.serve(reply, |it| it.remove(id(dir), name.as_bytes()));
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
        self.serve(reply, |it| it.rename(from, to, how));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    fn read(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, length: u32,
        _: OpenFlags, _: Option<LockOwner>, reply: ReplyData,
    ) {
        self.answer(reply, |it, _| it.read(id(inode), offset, length.into()));
        self.paged_in.lock().insert(id(inode));
        // Only after the reply: the reader may hold a page of the listing.
        if let (0, Some(dir)) = (offset, self.filesystem.lock().pinned_parent(id(inode))) {
            self.note_read(dir);
        }
        self.linger();
    }

    fn write(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, data: &[u8],
        flags: WriteFlags, _: OpenFlags, _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        self.answer(reply, |it, _| {
            it.prepare_edit(id(inode), flags.contains(WriteFlags::FUSE_WRITE_KILL_SUIDGID))?;
            it.write(id(inode), offset, data).map(|()| data.len() as u32)
        });
        self.filesystem.lock().after_write(id(inode), offset, data.len() as u64);
        self.linger();
    }

    fn fallocate(
        &self, request: &Request, inode: INodeNo, _: FileHandle, offset: u64, length: u64,
        mode: FallocateFlags, reply: ReplyEmpty,
    ) {
        let zero = mode.bits() & (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE) != 0;
        let grow = mode.bits() & libc::FALLOC_FL_KEEP_SIZE == 0;
        self.serve(reply, |it| {
            // Unlike WRITE, this request has no flag for a caller who may not keep set-user-id.
            it.prepare_edit(id(inode), request.uid() != Some(0))?;
            it.allocate(id(inode), offset, length, zero, grow)
        });
    }

    fn fsync(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.sync(inode, reply);
    }

    fn fsyncdir(&self, _: &Request, inode: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.sync(inode, reply);
    }

    fn readdirplus(
        &self, _: &Request, dir: INodeNo, _: FileHandle, cookie: u64,
        reply: ReplyDirectoryPlus,
    ) {
        self.answer(reply, |it, reply| {
            let mut at_end = true;
            it.list(id(dir), cookie, |cookie, name, inode| {
                at_end = false;
                reply.add(cookie, OsStr::from_bytes(name), &FOREVER, &attr(inode), GENERATION)
            })?;
            // In a listing that another reader has cached, the kernel may miss the cookie of a
            // deleted name and take that for the end of the directory.
            if at_end && it.has_lost_names(id(dir)) {
                self.forget_listing(dir.0);
            }
            Ok(())
        });
        self.linger();
    }

    /// The kernel asks every time, and Python does for each file that it opens.
    fn ioctl(
        &self, _: &Request, _: INodeNo, _: FileHandle, _: IoctlFlags, _: u32, _: &[u8], _: u32,
        reply: ReplyIoctl,
    ) {
        self.serve(reply, |_| Err(rustix::io::Errno::NOTTY.into()));
    }

    fn statfs(&self, _: &Request, _: INodeNo, reply: ReplyStatfs) {
        match rustix::fs::statvfs(&self.filesystem.lock().layer().dir) {
            Ok(it) => reply.statfs(
                it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree, it.f_bsize as u32,
                255, it.f_frsize as u32,
            ),
            Err(errno) => reply.error(io::Error::from(errno).into()),
        }
    }

    fn getxattr(
        &self, _: &Request, inode: INodeNo, name: &OsStr, room: u32, reply: ReplyXattr,
    ) {
        self.serve((reply, room), |it| it.xattr(id(inode), name.as_bytes()));
    }

    fn listxattr(&self, request: &Request, inode: INodeNo, room: u32, reply: ReplyXattr) {
        let is_root = request.uid() == Some(0);
        self.serve((reply, room), |it| Ok(it.xattr_names(id(inode), is_root)));
    }

    fn setxattr(
        &self, _: &Request, inode: INodeNo, name: &OsStr, value: &[u8], flags: XattrFlags,
        _: u32, _: bool, reply: ReplyEmpty,
    ) {
        let (name, flags) = (name.as_bytes(), flags.bits() as u32);
        let flags = rustix::fs::XattrFlags::from_bits_truncate(flags);
        self.serve(reply, |it| it.set_xattr(id(inode), name, Some(value), flags));
    }

    fn removexattr(&self, _: &Request, inode: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let flags = rustix::fs::XattrFlags::empty();
        self.serve(reply, |it| it.set_xattr(id(inode), name.as_bytes(), None, flags));
    }
}
