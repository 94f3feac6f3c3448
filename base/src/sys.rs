//! Raw system calls, in short wrappers. Each is safe for any caller, or is marked `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;

/// Maps a whole file.
///
/// # Safety
/// No byte that is read may change, or be cut off, while the mapping lives.
pub unsafe fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the caller vouches that the file stays as it is.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::from_owner(map))
}

/// Whether any process has this file, which is open for reading only, open for writing. The kernel
/// refuses a read lease just then. `false` also where it grants no leases: on another user's file.
pub fn is_open_for_writing(file: &std::fs::File) -> bool {
    /// The same on every architecture that Rust supports, and missing from `libc` for glibc.
    const F_SETSIG: libc::c_int = 10;
    let fd = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: each call takes an open descriptor and an integer, and touches no memory. A writer
    // that arrives while the lease is held raises SIGURG, which is ignored, in place of SIGIO.
    unsafe {
        if libc::fcntl(fd, F_SETSIG, libc::SIGURG) != 0 {
            return false;
        }
        if libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK) != 0 {
            return std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
        }
        libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK);
    }
    false
}

/// Starts writing a file's changed pages to disk, and does not wait. It promises nothing.
pub fn start_writing(file: &File) {
    let fd = std::os::fd::AsRawFd::as_raw_fd(file);
    // SAFETY: the call takes an open descriptor and integers, and touches no memory.
    unsafe { libc::sync_file_range(fd, 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Moves this process to a new mount namespace, inside a new user namespace if `user`.
pub fn unshare_mounts(user: bool) -> io::Result<()> {
    use rustix::thread::{UnshareFlags, unshare_unsafe};
    let user = if user { UnshareFlags::NEWUSER } else { UnshareFlags::empty() };
    // SAFETY: the hazard is `FILES`, which splits the descriptor table, and it is not among these.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNS | user) }?)
}

/// Makes a mount and all mounts below it read-only, and leaves their other flags alone.
pub fn make_mounts_read_only(tree: std::os::fd::BorrowedFd<'_>) -> io::Result<()> {
    let fd = std::os::fd::AsRawFd::as_raw_fd(&tree);
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // `struct mount_attr`: what to set (`MOUNT_ATTR_RDONLY`), what to clear, propagation, id map.
    let attr: [u64; 4] = [1, 0, 0, 0];
    // SAFETY: the path ends in NUL, and the kernel only reads `attr`, within the size given.
    let result = unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &attr, size_of_val(&attr))
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Has the kernel kill the command's process when the thread that spawned it ends.
pub fn end_with_parent(command: &mut std::process::Command) {
    use rustix::process::{Signal, set_parent_process_death_signal};
    let hook = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the hook makes one system call, and neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, hook) };
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Clears the signal mask that this thread inherited.
pub fn unblock_signals() -> io::Result<()> {
    // SAFETY: all zeroes are the empty set on Linux, and the call only reads it.
    let result =
        unsafe { libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut()) };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Closes every descriptor above standard error.
///
/// # Safety
/// Nothing in the process may own such a descriptor, as at its very start.
pub unsafe fn close_inherited() {
    // SAFETY: the caller vouches that no descriptor has an owner.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
}
