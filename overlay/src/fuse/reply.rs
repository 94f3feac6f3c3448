//! How each kind of outcome is told to the kernel.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use fuser::{
    Errno, FileHandle, FopenFlags, Generation, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyIoctl, ReplyWrite, ReplyXattr,
};

use super::convert::{self, attr};
use crate::layer::{FsResult, Inode};

pub const FOREVER: Duration = Duration::from_secs(1 << 30);
pub const GENERATION: Generation = Generation(0);

pub trait Reply<T>: Send + 'static {
    fn send(self, outcome: FsResult<T>);
}

/// `None` says that the name does not exist.
impl Reply<Option<Inode>> for ReplyEntry {
    fn send(self, outcome: FsResult<Option<Inode>>) {
        match outcome {
            Ok(Some(inode)) if inode.is_report() => {
                self.entry_with_ttls(&FOREVER, &Duration::ZERO, &attr(&inode), GENERATION);
            }
            Ok(Some(inode)) => self.entry(&FOREVER, &attr(&inode), GENERATION),
            Ok(None) => self.entry(&FOREVER, &convert::absent(), GENERATION),
            Err(error) => self.error(error.into()),
        }
    }
}

impl Reply<Inode> for ReplyCreate {
    fn send(self, outcome: FsResult<Inode>) {
        let flags = FopenFlags::FOPEN_KEEP_CACHE;
        match outcome {
            Ok(inode) => self.created(&FOREVER, &attr(&inode), GENERATION, FileHandle(0), flags),
            Err(error) => self.error(error.into()),
        }
    }
}

impl Reply<Inode> for ReplyAttr {
    fn send(self, outcome: FsResult<Inode>) {
        match outcome {
            Ok(inode) => self.attr(&FOREVER, &attr(&inode)),
            Err(error) => self.error(error.into()),
        }
    }
}

impl Reply<()> for ReplyEmpty {
    fn send(self, outcome: FsResult<()>) {
        match outcome {
            Ok(()) => self.ok(),
            Err(error) => self.error(error.into()),
        }
    }
}

impl Reply<()> for ReplyDirectoryPlus {
    fn send(self, outcome: FsResult<()>) {
        match outcome {
            Ok(()) => self.ok(),
            Err(error) => self.error(error.into()),
        }
    }
}

impl Reply<Bytes> for ReplyData {
    fn send(self, outcome: FsResult<Bytes>) {
        match outcome {
            Ok(data) => self.data(&data),
            Err(error) => self.error(error.into()),
        }
    }
}

impl Reply<u32> for ReplyWrite {
    fn send(self, outcome: FsResult<u32>) {
        match outcome {
            Ok(length) => self.written(length),
            Err(error) => self.error(error.into()),
        }
    }
}

impl Reply<Infallible> for ReplyIoctl {
    fn send(self, Err(error): FsResult<Infallible>) {
        self.error(error.into());
    }
}

/// With the room that the caller has. 0 asks for the size.
impl Reply<Vec<u8>> for (ReplyXattr, u32) {
    fn send(self, outcome: FsResult<Vec<u8>>) {
        let (reply, room) = self;
        match outcome {
            Ok(value) if room == 0 => reply.size(value.len() as u32),
            Ok(value) if value.len() <= room as usize => reply.data(&value),
            Ok(_) => reply.error(Errno::ERANGE),
            Err(error) => reply.error(error.into()),
        }
    }
}
