//! The one way to stdout and stderr.
//!
//! A command may print while it holds a lock, so printing never waits long for a reader. What a
//! stream does not take goes into a backlog, which a thread writes out in order.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::sync::LazyLock;

use iop_overlay::{Context, Result};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use tempfile::SpooledTempFile;

/// A pipe that is ready takes this much without waiting.
const PIECE: usize = 4096;
/// A reader that takes nothing for this long has stalled.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// A longer backlog moves to a temporary file.
const IN_MEMORY: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum StandardStream {
    Out,
    Err,
}

struct OutputBacklog {
    /// Each text's stream, and its offset and length in the spool. The first is being written.
    texts: VecDeque<(StandardStream, u64, usize)>,
    spool: SpooledTempFile,
    /// Why stdout takes no more.
    failure: Option<io::Error>,
}

static BACKLOG: LazyLock<Mutex<OutputBacklog>> = LazyLock::new(|| {
    let spool = SpooledTempFile::new(IN_MEMORY);
    Mutex::new(OutputBacklog { texts: VecDeque::new(), spool, failure: None })
});
static EMPTIED: Condvar = Condvar::new();

impl StandardStream {
    /// Writes until the reader has taken nothing for `patience`. Returns the rest.
    fn put<'b>(self, mut bytes: &'b [u8], patience: Option<&Timespec>) -> io::Result<&'b [u8]> {
        let fd = if self == Self::Out { rustix::stdio::stdout() } else { rustix::stdio::stderr() };
        while !bytes.is_empty() {
            let written = match poll(&mut [PollFd::new(&fd, PollFlags::OUT)], patience) {
                Ok(0) => break,
                ready => {
                    ready.and_then(|_| rustix::io::write(fd, &bytes[..bytes.len().min(PIECE)]))
                }
            };
            match written {
                Ok(length) => bytes = &bytes[length..],
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(bytes)
    }

    /// Returns whether stdout is still read.
    pub fn send(self, bytes: &[u8]) -> bool {
        let mut backlog = BACKLOG.lock();
        if self == Self::Out && backlog.failure.is_some() {
            return false;
        }
        let is_first = backlog.texts.is_empty();
        let rest = if is_first { self.put(bytes, Some(&PATIENCE)) } else { Ok(bytes) };
        let sent = rest.and_then(|rest| match rest.is_empty() || backlog.add(self, rest).is_ok() {
            true => Ok(()),
            // With no room for a backlog, waiting is better than losing output.
            false => {
                EMPTIED.wait_while(&mut backlog, |backlog| !backlog.texts.is_empty());
                self.put(rest, None).map(drop)
            }
        });
        backlog.note(self, sent);
        backlog.failure.is_none()
    }
}

/// Unbuffered.
impl Write for StandardStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.send(bytes) { Ok(bytes.len()) } else { Err(ErrorKind::BrokenPipe.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl OutputBacklog {
    fn add(&mut self, stream: StandardStream, bytes: &[u8]) -> io::Result<()> {
        let offset = self.spool.seek(SeekFrom::End(0))?;
        self.spool.write_all(bytes)?;
        if self.texts.is_empty() {
            std::thread::Builder::new().spawn(write_backlog)?;
        }
        self.texts.push_back((stream, offset, bytes.len()));
        Ok(())
    }

    /// A failure of stderr has nowhere to be reported, and loses no result.
    fn note(&mut self, stream: StandardStream, result: io::Result<()>) {
        if stream == StandardStream::Out && self.failure.is_none() {
            self.failure = result.err();
        }
    }
}

fn write_backlog() {
    let mut backlog = BACKLOG.lock();
    while let Some(&(stream, offset, length)) = backlog.texts.front() {
        let (mut bytes, spool) = (vec![0; length], &mut backlog.spool);
        let read = spool.seek(SeekFrom::Start(offset)).and_then(|_| spool.read_exact(&mut bytes));
        let put = || read.and_then(|()| stream.put(&bytes, None).map(drop));
        let written = MutexGuard::unlocked(&mut backlog, put);
        backlog.note(stream, written);
        backlog.texts.pop_front();
    }
    backlog.spool = SpooledTempFile::new(IN_MEMORY);
    EMPTIED.notify_all();
}

/// Waits until all is written, so call it with no lock held. Returns whether stdout is still read.
pub fn drain() -> bool {
    let mut backlog = BACKLOG.lock();
    EMPTIED.wait_while(&mut backlog, |backlog| !backlog.texts.is_empty());
    backlog.failure.is_none()
}

/// Runs `write` on a buffered stdout. It ends early, and well, once stdout takes no more: whether
/// that is a failure is for [`finish`] to say.
pub fn stream(write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(16 * PIECE, StandardStream::Out);
    let written = write(&mut out).and_then(|()| Ok(out.flush()?));
    if BACKLOG.lock().failure.is_some() { Ok(()) } else { written }
}

/// Ends the output. A reader that has left, as `head` does, is no failure.
pub fn finish() -> Result<()> {
    drain();
    let failure = BACKLOG.lock().failure.take().filter(|it| it.kind() != ErrorKind::BrokenPipe);
    let result = failure.map_or(Ok(()), Err).context(|| "cannot write to standard output");
    result.map_err(|error| error.hint("the output is incomplete; send it where there is room"))
}

/// Stderr for live lines, which are drawn a frame at a time.
#[derive(Debug, Default)]
pub struct LiveTerminal(Mutex<String>);

impl LiveTerminal {
    fn move_cursor(&self, cells: usize, direction: char) -> io::Result<()> {
        if cells > 0 {
            *self.0.lock() += &format!("\x1b[{cells}{direction}");
        }
        Ok(())
    }
}

impl indicatif::TermLike for LiveTerminal {
    fn width(&self) -> u16 {
        console::Term::stderr().size().1
    }

    fn height(&self) -> u16 {
        console::Term::stderr().size().0
    }

    fn move_cursor_up(&self, lines: usize) -> io::Result<()> {
        self.move_cursor(lines, 'A')
    }

    fn move_cursor_down(&self, lines: usize) -> io::Result<()> {
        self.move_cursor(lines, 'B')
    }

    fn move_cursor_right(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'C')
    }

    fn move_cursor_left(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(&format!("{text}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        *self.0.lock() += text;
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        StandardStream::Err.send(std::mem::take(&mut *self.0.lock()).as_bytes());
        Ok(())
    }
}
