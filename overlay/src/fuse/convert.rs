//! Between fuser's types and the filesystem's.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::{FileAttr, FileType, INodeNo, SetAttr, TimeOrNow};

use crate::layer::{AttributeChanges, Inode};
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

/// The user or group ids that have a number in this user namespace, and the server's own.
struct MappedIds {
    ranges: Vec<std::ops::Range<u64>>,
    own: u32,
}

static USERS: LazyLock<MappedIds> =
    LazyLock::new(|| MappedIds::read("/proc/self/uid_map", rustix::process::getuid().as_raw()));
static GROUPS: LazyLock<MappedIds> =
    LazyLock::new(|| MappedIds::read("/proc/self/gid_map", rustix::process::getgid().as_raw()));

impl MappedIds {
    fn read(path: &str, own: u32) -> Self {
        let text = std::fs::read_to_string(path).unwrap_or_default();
        let numbers = Vec::from_iter(text.split_whitespace().flat_map(str::parse::<u64>));
        let ranges = numbers.as_chunks().0.iter().map(|[first, _, count]| *first..first + count);
        Self { ranges: ranges.collect(), own }
    }

    /// The kernel refuses every write to a file whose owner or group it cannot map.
    fn shown(&self, id: u32) -> u32 {
        let is_mapped = self.ranges.iter().any(|range| range.contains(&id.into()));
        if is_mapped || self.ranges.is_empty() { id } else { self.own }
    }
}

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
        uid: USERS.shown(attributes.uid),
        gid: GROUPS.shown(attributes.gid),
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

pub fn changes(asked: SetAttr, drop_privileges: bool) -> AttributeChanges {
    AttributeChanges {
        permissions: asked.mode.map(|mode| mode.bits().into()),
        uid: asked.uid,
        gid: asked.gid,
        size: asked.size,
        atime: asked.atime.map(time),
        mtime: asked.mtime.map(time),
        drop_privileges,
    }
}
