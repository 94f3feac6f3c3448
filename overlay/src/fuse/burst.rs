//! Keeping the server's core awake through a burst of requests.
//!
//! Waking a sleeping core costs more than serving a request. So the server watches for the next
//! request, briefly, and only while no other work wants its core.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::{PollFd, PollFlags, Timespec};

/// A pause of this length ends a burst.
const LINGER: Duration = Duration::from_micros(100);
/// A client that takes longer than this may be waiting for the server's own core.
const PROMPT: Duration = Duration::from_micros(25);
/// How long one look at the load is trusted.
const FRESH: Duration = Duration::from_millis(2);

pub struct Burst {
    device: OwnedFd,
    load: Option<File>,
    cores: usize,
    has_spare_core: bool,
    looked: Instant,
}

impl Burst {
    pub fn new(device: OwnedFd) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let load = File::open("/proc/loadavg").ok();
        Self { device, load, cores, has_spare_core: false, looked: Instant::now() }
    }

    /// A request has come. Its client waits, so it is not among the runnable, and will want a core.
    pub fn begin(&mut self) {
        if self.looked.elapsed() > FRESH {
            self.has_spare_core = self.runnable().is_some_and(|it| it < self.cores);
            self.looked = Instant::now();
        }
    }

    /// Returns once there is another request, or the burst is over.
    pub fn linger(&self) {
        let start = Instant::now();
        while self.has_spare_core && !self.has_request() {
            match start.elapsed() {
                waited if waited > LINGER => return,
                waited if waited > PROMPT => std::thread::yield_now(),
                _ => {}
            }
        }
    }

    /// How many threads of the machine can run now, this one included.
    fn runnable(&self) -> Option<usize> {
        let mut line = [0; 128];
        let length = self.load.as_ref()?.read_at(&mut line, 0).ok()?;
        line[..length].fields().nth(3)?.split_once_str("/")?.0.to_str().ok()?.parse().ok()
    }

    fn has_request(&self) -> bool {
        let mut device = [PollFd::new(&self.device, PollFlags::IN)];
        rustix::event::poll(&mut device, Some(&Timespec::default())) != Ok(0)
    }
}
