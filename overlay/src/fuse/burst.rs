//! Keeping cores awake through a burst of requests.
//!
//! Waking a sleeping core costs more than serving a request. So the server watches for the next
//! request, briefly, and a lone client gets its replies by [`Courier`]. Both happen only while no
//! other work wants the core that they take.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu};

use super::cores::{Load, core_of};
use super::courier::Courier;

/// A pause of this length ends a burst.
const LINGER: Duration = Duration::from_micros(100);
/// A client that takes longer than this may be waiting for the server's own core.
const PROMPT: Duration = Duration::from_micros(25);
/// The fewest and the most requests in a row that a client makes before it gets the courier.
const PROBATION: (u32, u32) = (4, 256);
/// How many replies the courier may miss on its way to a core.
const ARRIVAL: u32 = 8;

/// The courier at work on one core.
struct Escort {
    core: usize,
    replies: u32,
}

pub struct Burst {
    device: OwnedFd,
    load: Load,
    /// The thread that made the last request.
    client: u32,
    /// How many it has made in a row, since the courier was last called or dismissed.
    streak: u32,
    /// Doubles whenever the courier was not worth calling.
    probation: u32,
    courier: Courier,
    escort: Option<Escort>,
}

impl Burst {
    pub fn new(device: OwnedFd) -> Self {
        let (load, courier, probation) = (Load::new(), Courier::default(), PROBATION.0);
        Self { device, load, client: 0, streak: 0, probation, courier, escort: None }
    }

    /// A thread has made a request.
    pub fn begin(&mut self, client: u32) {
        self.load.look(self.courier.is_awake());
        if client != self.client || !self.load.has_spare_core {
            self.dismiss();
        }
        (self.client, self.streak) = (client, self.streak.saturating_add(1));
        if self.escort.is_some() {
            self.courier.announce_request();
        }
    }

    /// Sends its reply.
    pub fn reply(&mut self, send: impl FnOnce() + Send + 'static) {
        let Some(escort) = &mut self.escort else {
            send();
            if self.streak >= self.probation {
                self.call();
            }
            return;
        };
        match self.courier.hand(Box::new(send)) {
            None => escort.replies = escort.replies.saturating_add(1),
            Some(send) => {
                send();
                if escort.replies > 0 || self.streak > ARRIVAL {
                    self.dismiss();
                }
            }
        }
    }

    /// Returns once there is another request, or the burst is over.
    pub fn linger(&mut self) {
        let start = Instant::now();
        while self.load.has_spare_core && !self.has_request() {
            match start.elapsed() {
                waited if waited > LINGER => return self.dismiss(),
                waited if waited > PROMPT => std::thread::yield_now(),
                _ => {}
            }
        }
    }

    fn call(&mut self) {
        self.streak = 0;
        let allowed = |core: &usize| {
            *core < CpuSet::MAX_CPU && sched_getaffinity(None).is_ok_and(|it| it.is_set(*core))
        };
        // A client on the server's own core needs no courier.
        let core = core_of(self.client).filter(|core| *core != sched_getcpu());
        if let Some(core) = core.filter(allowed) {
            let mut cores = CpuSet::new();
            cores.set(core);
            self.escort = self.courier.call(cores).then_some(Escort { core, replies: 0 });
        }
    }

    fn dismiss(&mut self) {
        self.streak = 0;
        let Some(Escort { core, replies }) = self.escort.take() else { return };
        self.probation = match replies < PROBATION.0 {
            true => PROBATION.1.min(2 * self.probation),
            false => PROBATION.0,
        };
        if let Ok(mut others) = sched_getaffinity(None) {
            others.unset(core);
            self.courier.dismiss(others);
        }
    }

    fn has_request(&self) -> bool {
        let mut device = [PollFd::new(&self.device, PollFlags::IN)];
        rustix::event::poll(&mut device, Some(&Timespec::default())) != Ok(0)
    }
}
