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
/// A client gets the courier after this many requests in a row, and this many replies repay a call.
const STREAK: u64 = 4;
/// The most requests between two calls that were in vain.
const BACKOFF: u64 = 256;
/// How many replies the courier may miss on its way to a core.
const ARRIVAL: u64 = 8;
/// After this many replies, the server looks whether the client is still on that core.
const FOLLOW: u64 = 256;

/// The courier at work on one core.
struct Escort {
    core: usize,
    replies: u64,
}

pub struct Burst {
    device: OwnedFd,
    load: Load,
    /// The thread that made the last request.
    client: u32,
    /// How many it has made in this burst, with no other between.
    streak: u64,
    /// Requests since the courier was last called.
    since_call: u64,
    /// How many of those come before the next call. Doubles until a call is repaid.
    backoff: u64,
    courier: Courier,
    escort: Option<Escort>,
}

impl Burst {
    pub fn new(device: OwnedFd) -> Self {
        let (load, courier) = (Load::new(), Courier::default());
        Self {
            device,
            load,
            client: 0,
            streak: 0,
            since_call: 0,
            backoff: 1,
            courier,
            escort: None,
        }
    }

    /// A thread has made a request.
    pub fn begin(&mut self, client: u32) {
        self.load.look(self.courier.is_awake());
        if client != self.client || !self.load.has_spare_core {
            self.dismiss();
        }
        (self.client, self.streak, self.since_call) =
            (client, self.streak + 1, self.since_call + 1);
        if self.escort.is_some() {
            self.courier.announce_request();
        }
    }

    /// Sends its reply.
    pub fn reply(&mut self, send: impl FnOnce() + Send + 'static) {
        let Some(escort) = &mut self.escort else {
            send();
            if self.streak >= STREAK && self.since_call >= self.backoff {
                self.call();
            }
            return;
        };
        match self.courier.hand(Box::new(send)) {
            None => {
                escort.replies += 1;
                if escort.replies % FOLLOW == 0 && core_of(self.client) != Some(escort.core) {
                    self.dismiss();
                }
            }
            Some(send) => {
                send();
                if escort.replies > 0 || self.since_call > ARRIVAL {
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
        let allowed = |core: &usize| {
            *core < CpuSet::MAX_CPU && sched_getaffinity(None).is_ok_and(|it| it.is_set(*core))
        };
        // A client on the server's own core needs no courier.
        let core = core_of(self.client).filter(|core| *core != sched_getcpu()).filter(allowed);
        self.escort =
            core.filter(|core| self.courier.call(*core)).map(|core| Escort { core, replies: 0 });
        (self.since_call, self.backoff) = (0, BACKOFF.min(2 * self.backoff));
    }

    /// The courier goes to sleep by itself.
    fn dismiss(&mut self) {
        self.streak = 0;
        if self.escort.take().is_some_and(|it| it.replies >= STREAK) {
            self.backoff = 1;
        }
    }

    fn has_request(&self) -> bool {
        let mut device = [PollFd::new(&self.device, PollFlags::IN)];
        rustix::event::poll(&mut device, Some(&Timespec::default())) != Ok(0)
    }
}
