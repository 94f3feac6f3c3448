//! Every `unsafe` block of the project: short wrappers, each with its safety argument.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;

/// Maps a file that nobody rewrites: a pack, a snapshot index or a change set.
pub fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: these files are written once and only ever unlinked, and the ranges that gc punches
    // out of a pack belong to no snapshot, so no byte that is read changes under the mapping.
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
