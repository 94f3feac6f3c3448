//! Between fuser's types and the filesystem's.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileType, INodeNo, SetAttr, TimeOrNow};

use crate::layer::{Changes, Inode};
use crate::stat::{self, Time};

const TYPES: [(u32, FileType); 7] = [
    (libc::S_IFREG, FileType::RegularFile),
    (libc::S_IFDIR, FileType::Directory),
    (libc::S_IFLNK, FileType::Symlink),
    (libc::S_IFIFO, FileType::NamedPipe),
    (libc::S_IFSOCK, FileType::Socket),
    (libc::S_IFCHR, FileType::CharDevice),
    (libc::S_IFBLK, FileType::BlockDevice),
];

pub fn type_bits(kind: FileType) -> u32 {
    TYPES.iter().find(|it| it.1 == kind).map_or(libc::S_IFREG, |it| it.0)
}

fn system_time(time: Time) -> SystemTime {
    let distance = Duration::from_nanos(time.unsigned_abs());
    if time < 0 { UNIX_EPOCH - distance } else { UNIX_EPOCH + distance }
}

fn time(time: TimeOrNow) -> Time {
    let nanos = |distance: Duration| Time::try_from(distance.as_nanos()).unwrap_or(Time::MAX);
    match time {
        TimeOrNow::Now => stat::now(),
        TimeOrNow::SpecificTime(time) => {
            time.duration_since(UNIX_EPOCH).map_or_else(|before| -nanos(before.duration()), nanos)
        }
    }
}

pub fn attr(inode: &Inode) -> FileAttr {
    let attributes = &inode.attributes;
    let kind = TYPES.iter().find(|it| it.0 == attributes.mode & libc::S_IFMT);
    FileAttr {
        ino: INodeNo(inode.number),
        size: inode.size,
        blocks: inode.size.div_ceil(4096) * 8,
        atime: system_time(attributes.atime),
        mtime: system_time(attributes.mtime),
        ctime: system_time(attributes.ctime),
        crtime: UNIX_EPOCH,
        kind: kind.map_or(FileType::RegularFile, |it| it.1),
        perm: (attributes.mode & 0o7777) as u16,
        nlink: inode.nlink,
        uid: attributes.uid,
        gid: attributes.gid,
        rdev: attributes.rdev,
        // Programs size their buffers by this, and every write is a round trip.
        blksize: 64 << 10,
        flags: 0,
    }
}

/// The entry that tells the kernel that a name does not exist, and may be cached so.
pub fn absent() -> FileAttr {
    attr(&Inode { id: 0, number: 0, size: 0, nlink: 0, attributes: Default::default() })
}

pub fn changes(asked: SetAttr, drop_privileges: bool) -> Changes {
    Changes {
        permissions: asked.mode.map(|mode| mode.bits().into()),
        uid: asked.uid,
        gid: asked.gid,
        size: asked.size,
        atime: asked.atime.map(time),
        mtime: asked.mtime.map(time),
        drop_privileges,
    }
}
