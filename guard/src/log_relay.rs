//! Puts a pipe between a command and its log.
//!
//! `> /dev/stderr` opens the command's output again, and would truncate a file.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use iop_base::Result;

pub(crate) struct LogRelay(Vec<(PipeReader, File)>);

impl LogRelay {
    pub const NONE: Self = Self(Vec::new());

    /// Gives `command` a pipe for each of this process's outputs that is a file.
    pub fn new(command: &mut Command) -> Result<Self> {
        let as_log = |output: BorrowedFd<'_>| {
            let file = File::from(output.try_clone_to_owned().ok()?);
            let metadata = file.metadata().ok().filter(|it| it.is_file())?;
            Some((file, (metadata.dev(), metadata.ino())))
        };
        let (out, mut err) = (as_log(io::stdout().as_fd()), as_log(io::stderr().as_fd()));
        let mut relay = Self::NONE;
        if let Some((log, identity)) = out {
            let pipe = relay.add(log)?;
            // One pipe for one file keeps the lines in order.
            if err.take_if(|(_, other)| *other == identity).is_some() {
                command.stderr(pipe.try_clone()?);
            }
            command.stdout(pipe);
        }
        if let Some((log, _)) = err {
            command.stderr(relay.add(log)?);
        }
        Ok(relay)
    }

    fn add(&mut self, log: File) -> Result<io::PipeWriter> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        self.0.push((reader, log));
        Ok(writer)
    }

    pub fn pipes(&self) -> impl Iterator<Item = &PipeReader> {
        self.0.iter().map(|(pipe, _)| pipe)
    }

    /// Copies what has arrived. It never waits for more: a process outside the task, such as
    /// ssh's master, may hold a pipe open for ever.
    pub fn copy(&mut self) {
        self.0.retain_mut(|(pipe, log)| {
            let mut bytes =
                vec![0; rustix::io::ioctl_fionread(&*pipe).unwrap_or(0).max(1) as usize];
            match pipe.read(&mut bytes) {
                Ok(0) => return false,
                // A full disk costs the output, and must not hang the command.
                Ok(length) => drop(log.write_all(&bytes[..length])),
                Err(_) => {}
            }
            true
        });
    }
}
