//! A thread that sends replies from the client's own core.
//!
//! A client that waits for a reply leaves its core asleep, and waking a core costs several times
//! what a request does. The scheduler wakes a client in place if all that runs there has idle
//! priority. So the courier has that priority, and waits on the client's core for the reply to send.
//!
//! Any other work can starve such a thread, and its priority cannot be raised again. So it does
//! nothing but send, and a keeper of ordinary priority moves it off a core where it makes no progress.
//! Both end soon after a burst, because the last thread of a process has to tear it down.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use crossbeam_utils::atomic::AtomicCell;
use parking_lot::Mutex;
use rustix::process::Pid;
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_setaffinity};

use crate::sys;

pub type Letter = Box<dyn FnOnce() + Send>;

/// How long the courier watches for a request, and then for its reply, before it sleeps.
const WATCH: [Duration; 2] = [Duration::from_micros(20), Duration::from_micros(200)];
/// How long a reply waits for the courier to take it.
const HANDOVER: Duration = Duration::from_micros(15);
/// How often the keeper looks for progress.
const ROUND: Duration = Duration::from_millis(2);
/// How long the courier sleeps before it ends.
const REST: Duration = Duration::from_millis(20);

/// What the server has: no request, a request, or its reply.
const NOTHING: u8 = 0;
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

struct Living {
    id: Pid,
    thread: Thread,
    /// The core that it is bound to.
    core: Option<usize>,
    /// Whether it has a call to answer.
    called: bool,
}

#[derive(Default)]
enum Life {
    #[default]
    Ended,
    /// For good, if it cannot have its priority.
    Starting,
    Living(Living),
}

#[derive(Default)]
struct Desk {
    stage: AtomicU8,
    /// Boxed again, because only a thin pointer is swapped without a lock.
    letter: AtomicCell<Option<Box<Letter>>>,
    awake: AtomicBool,
    /// Counts calls and letters.
    progress: AtomicU32,
    life: Mutex<Life>,
}

#[derive(Default)]
pub struct Courier {
    desk: Arc<Desk>,
    keeper: Option<JoinHandle<()>>,
}

impl Courier {
    pub fn is_awake(&self) -> bool {
        self.desk.awake.load(SeqCst)
    }

    /// Has it wait on a core. `false` if it cannot, or is only just starting.
    pub fn call(&mut self, core: usize) -> bool {
        let Some(mut life) = self.desk.life.try_lock() else { return false };
        let mut only = CpuSet::new();
        only.set(core);
        match &mut *life {
            Life::Living(it) if sched_setaffinity(Some(it.id), &only).is_ok() => {
                (it.core, it.called) = (Some(core), true);
                self.desk.progress.fetch_add(1, SeqCst);
                self.desk.awake.store(true, SeqCst);
                it.thread.unpark();
                return true;
            }
            Life::Ended => {
                let (desk, builder) =
                    (self.desk.clone(), thread::Builder::new().name("keeper".into()));
                self.keeper = builder.spawn(move || desk.keep()).ok();
                *life = Life::Starting;
            }
            _ => {}
        }
        drop(life);
        // It may be waiting for this very core.
        thread::yield_now();
        false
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
}

impl Drop for Courier {
    fn drop(&mut self) {
        if let Life::Living(it) = &mut *self.desk.life.lock() {
            it.called = false;
            it.thread.unpark();
        }
        self.keeper.take().map(JoinHandle::join);
    }
}

impl Desk {
    fn keep(&self) {
        let Ok(cores) = sched_getaffinity(None) else { return };
        let (alive, ended) = mpsc::channel::<()>();
        thread::scope(|threads| {
            let _ =
                thread::Builder::new().name("courier".into()).spawn_scoped(threads, move || {
                    self.live();
                    drop(alive);
                });
            let mut seen = 0;
            while ended.recv_timeout(ROUND) == Err(RecvTimeoutError::Timeout) {
                let progress = self.progress.load(SeqCst);
                if std::mem::replace(&mut seen, progress) == progress {
                    self.evict(cores);
                }
            }
        });
    }

    /// Moves the courier to any of these cores but the one that it is bound to.
    fn evict(&self, cores: CpuSet) {
        if let Some(Life::Living(it)) = self.life.try_lock().as_deref_mut()
            && let Some(core) = it.core.take()
        {
            let mut others = cores;
            others.unset(core);
            let _ = sched_setaffinity(Some(it.id), &others);
            let _ = sched_setaffinity(Some(it.id), &cores);
        }
    }

    fn live(&self) {
        // First, since with idle priority it may not run again until it is called to a core.
        let (id, thread) = (gettid(), thread::current());
        *self.life.lock() = Life::Living(Living { id, thread, core: None, called: false });
        if !sys::take_idle_priority() {
            *self.life.lock() = Life::Starting;
            return self.awake.store(false, SeqCst);
        }
        loop {
            thread::park_timeout(REST);
            match &mut *self.life.lock() {
                Life::Living(it) if it.called => it.called = false,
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
                    self.progress.fetch_add(1, SeqCst);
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
    use super::*;

    #[test]
    fn every_letter_is_sent_once_whoever_sends_it() {
        let allowed = sched_getaffinity(None).unwrap();
        let cores = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)));
        for seed in 0..4 {
            let (mut random, mut courier) = (fastrand::Rng::with_seed(seed), Courier::default());
            let (sender, sent) = mpsc::channel();
            for number in 0..5000 {
                match random.u32(..2000) {
                    0 => thread::sleep(REST * random.u32(..3)),
                    1..200 => _ = courier.call(*random.choice(&cores).unwrap()),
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
