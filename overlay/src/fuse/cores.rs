//! What `/proc` says of the machine's cores.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use bstr::ByteSlice;

/// How long one look at the load is trusted.
const FRESH: Duration = Duration::from_millis(2);

pub struct Load {
    pub has_spare_core: bool,
    seen: Instant,
    file: Option<File>,
    cores: usize,
}

impl Load {
    pub fn new() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            has_spare_core: false,
            seen: Instant::now(),
            file: File::open("/proc/loadavg").ok(),
            cores,
        }
    }

    /// For while a client waits: it is not among the runnable, and will want a core too. The
    /// courier is, and wants none.
    pub fn look(&mut self, courier_is_awake: bool) {
        if self.seen.elapsed() > FRESH {
            let room = self.cores + usize::from(courier_is_awake);
            self.has_spare_core = self.runnable().is_some_and(|it| it < room);
            self.seen = Instant::now();
        }
    }

    /// How many threads of the machine can run now, this one included.
    fn runnable(&self) -> Option<usize> {
        let mut line = [0; 128];
        let length = self.file.as_ref()?.read_at(&mut line, 0).ok()?;
        line[..length].fields().nth(3)?.split_once_str("/")?.0.to_str().ok()?.parse().ok()
    }
}

/// The core that a thread last ran on.
pub fn core_of(thread: u32) -> Option<usize> {
    let stat = fs::read(format!("/proc/{thread}/task/{thread}/stat")).ok()?;
    stat.rsplit_once_str(")")?.1.fields().nth(36)?.to_str().ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use rustix::thread::{CpuSet, gettid, sched_getcpu, sched_setaffinity};

    #[test]
    fn a_threads_core_is_found_whatever_its_name() {
        let thread = std::thread::Builder::new().name("a) 1 2 (\n3".into()).spawn(|| {
            let (core, mut only) = (sched_getcpu(), CpuSet::new());
            only.set(core);
            sched_setaffinity(None, &only).unwrap();
            assert_eq!(super::core_of(gettid().as_raw_pid() as u32), Some(core));
        });
        thread.unwrap().join().unwrap();
        assert_eq!(super::core_of(0), None);
    }
}
