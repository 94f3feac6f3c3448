//! Staying awake for a moment after a reply.
//!
//! Waking a sleeping core costs more than serving a request, and requests come in bursts. So the
//! server watches for the next one, briefly, and only while no other work wants its core.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use parking_lot::{Mutex, MutexGuard};
use rustix::event::{PollFd, PollFlags, Timespec};

use crate::layer::Filesystem;

const LINGER: Duration = Duration::from_micros(100);
/// How long one look at the machine's load is trusted.
const FRESH: Duration = Duration::from_millis(2);

pub struct Linger {
    device: OwnedFd,
    load: Option<File>,
    cores: usize,
    /// When the load was last read, and whether a core was spare.
    spare: Mutex<(Instant, bool)>,
}

impl Linger {
    pub fn new(device: OwnedFd) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let load = File::open("/proc/loadavg").ok().filter(|_| cores > 1);
        Self { device, load, cores, spare: Mutex::new((Instant::now(), false)) }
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

    fn has_spare_core(&self, now: Instant) -> bool {
        let mut spare = self.spare.lock();
        if now - spare.0 > FRESH {
            // A client that is waiting already wants a core too.
            let waiting = usize::from(self.has_request());
            *spare = (now, self.runnable().is_some_and(|it| it + waiting <= self.cores));
        }
        spare.1
    }

    fn await_request(&self) {
        let start = Instant::now();
        if !self.has_spare_core(start) {
            return;
        }
        while !self.has_request() && start.elapsed() < LINGER {
            // The client may have been woken on this very core.
            std::thread::yield_now();
        }
    }
}

/// The filesystem for the length of one request. Dropping it lingers.
pub struct Turn<'a> {
    pub filesystem: MutexGuard<'a, Filesystem>,
    pub then: Option<&'a Linger>,
}

impl Deref for Turn<'_> {
    type Target = Filesystem;

    fn deref(&self) -> &Filesystem {
        &self.filesystem
    }
}

impl DerefMut for Turn<'_> {
    fn deref_mut(&mut self) -> &mut Filesystem {
        &mut self.filesystem
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(linger) = self.then {
            linger.await_request();
        }
    }
}
