//! A thread that sends replies from the client's own core.
//!
//! A client that waits for a reply leaves its core asleep, and waking a core costs several times
//! what a request does. The scheduler wakes a client in place if all that runs there has idle
//! priority. So the courier has that priority, and waits on the client's core for the reply to send.
//!
//! Any other work can starve such a thread, and its priority cannot be raised again. So it holds
//! nothing but the one reply that it is sending, is moved to another core whenever it may be stuck,
//! and ends soon after a burst, so that it is never the one to tear the process down.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::sys;

pub type Letter = Box<dyn FnOnce() + Send>;

/// How long the courier watches for a request, and then for its reply, before it sleeps.
const WATCH: [Duration; 2] = [Duration::from_micros(20), Duration::from_micros(200)];
/// How long a reply waits for the courier to take it.
const HANDOVER: Duration = Duration::from_micros(15);
/// How long it sleeps before it ends.
const REST: Duration = Duration::from_millis(20);

/// What the server has: no request, a request, or its reply.
const NOTHING: u8 = 0;
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

#[derive(Default)]
enum Life {
    #[default]
    Ended,
    Starting,
    Living {
        id: Pid,
        called: bool,
    },
    /// This kernel has no short time slices.
    Refused,
}

#[derive(Default)]
struct Desk {
    stage: AtomicU8,
    /// Boxed again, because only a thin pointer is swapped without a lock.
    letter: AtomicCell<Option<Box<Letter>>>,
    awake: AtomicBool,
    life: Mutex<Life>,
}

#[derive(Default)]
pub struct Courier {
    desk: Arc<Desk>,
    thread: Option<JoinHandle<()>>,
}

impl Courier {
    pub fn is_awake(&self) -> bool {
        self.desk.awake.load(SeqCst)
    }

    /// Has it wait on these cores. `false` if it cannot, or is only just starting.
    pub fn call(&mut self, cores: CpuSet) -> bool {
        let Some(mut life) = self.desk.life.try_lock() else { return false };
        match &mut *life {
            Life::Living { id, called } if sched_setaffinity(Some(*id), &cores).is_ok() => {
                *called = true;
                self.desk.awake.store(true, SeqCst);
                self.wake();
                return true;
            }
            Life::Ended => {
                let desk = self.desk.clone();
                self.thread =
                    thread::Builder::new().name("courier".into()).spawn(move || desk.live()).ok();
                if self.thread.is_some() {
                    *life = Life::Starting;
                }
            }
            _ => {}
        }
        drop(life);
        // It may be waiting for this very core.
        thread::yield_now();
        false
    }

    /// Moves it to these cores, to finish what it may hold.
    pub fn dismiss(&self, cores: CpuSet) {
        self.desk.stage.store(NOTHING, SeqCst);
        if let Some(Life::Living { id, .. }) = self.desk.life.try_lock().as_deref() {
            let _ = sched_setaffinity(Some(*id), &cores);
        }
    }

    pub fn announce_request(&self) {
        self.desk.stage.store(REQUEST, SeqCst);
    }

    /// Gives the letter back unless the courier takes it at once.
    pub fn hand(&self, letter: Letter) -> Option<Letter> {
        let (desk, start) = (&self.desk, Instant::now());
        desk.letter.store(Some(Box::new(letter)));
        desk.stage.store(REPLY, SeqCst);
        while desk.stage.load(SeqCst) == REPLY && self.is_awake() && start.elapsed() < HANDOVER {
            std::hint::spin_loop();
        }
        let letter = desk.letter.take()?;
        desk.stage.store(NOTHING, SeqCst);
        Some(*letter)
    }

    fn wake(&self) {
        if let Some(handle) = &self.thread {
            handle.thread().unpark();
        }
    }
}

impl Drop for Courier {
    fn drop(&mut self) {
        *self.desk.life.lock() = Life::Ended;
        self.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Desk {
    fn live(&self) {
        if !sys::take_idle_priority() {
            *self.life.lock() = Life::Refused;
            return;
        }
        *self.life.lock() = Life::Living { id: rustix::thread::gettid(), called: false };
        loop {
            thread::park_timeout(REST);
            match &mut *self.life.lock() {
                Life::Living { called: called @ true, .. } => *called = false,
                life => return *life = Life::Ended,
            }
            self.awake.store(true, SeqCst);
            self.deliver();
            self.awake.store(false, SeqCst);
        }
    }

    /// Sending a reply gives the core to the client until its next request.
    fn deliver(&self) {
        let mut since = Instant::now();
        loop {
            match self.stage.load(SeqCst) {
                REPLY => {
                    let letter = self.letter.take();
                    self.stage.store(NOTHING, SeqCst);
                    if let Some(send) = letter {
                        send();
                    }
                    if self.stage.load(SeqCst) == NOTHING {
                        // A client in another scheduling group may not take the core by itself.
                        thread::yield_now();
                    }
                    since = Instant::now();
                }
                stage if since.elapsed() > WATCH[usize::from(stage)] => return,
                _ => std::hint::spin_loop(),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn every_letter_is_sent_once_whoever_sends_it() {
        let cores = rustix::thread::sched_getaffinity(None).unwrap();
        for seed in 0..4 {
            let (mut random, mut courier) = (fastrand::Rng::with_seed(seed), Courier::default());
            let (sender, sent) = mpsc::channel();
            for number in 0..5000 {
                match random.u32(..2000) {
                    0 => thread::sleep(REST * random.u32(..3)),
                    1..200 => _ = courier.call(cores),
                    200..220 => courier.dismiss(cores),
                    _ => courier.announce_request(),
                }
                let sender = sender.clone();
                if let Some(send) = courier.hand(Box::new(move || sender.send(number).unwrap())) {
                    send();
                }
            }
            drop(courier);
            let mut sent: Vec<u32> = sent.try_iter().collect();
            sent.sort_unstable();
            assert!(sent.into_iter().eq(0..5000), "seed {seed}");
        }
    }
}
