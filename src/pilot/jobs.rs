//! Work on other threads. Each job opens the workspace as a command would, with today's settings.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Weak};

use iop_integrator::api::Update;
use iop_overlay::{Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::session::{Global, Intent, Session};

/// Something for the user to read.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub text: String,
    pub is_error: bool,
}

impl Message {
    pub fn note(text: impl ToString) -> Self {
        Self { text: text.to_string(), is_error: false }
    }

    pub fn error(error: &Error) -> Self {
        let hint = error.hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        Self { text: format!("{error}{hint}"), is_error: true }
    }

    pub fn of(result: Result<String>) -> Self {
        result.map_or_else(|error| Self::error(&error), Self::note)
    }
}

#[derive(Default)]
struct UnderWay {
    count: usize,
    stop_flags: Vec<Weak<AtomicBool>>,
    is_stopped: bool,
}

pub struct Jobs {
    global: Global,
    say: Arc<dyn Fn(Message) + Send + Sync>,
    /// Hears when a job starts or ends.
    wake: SyncSender<()>,
    under_way: Mutex<UnderWay>,
    ended: Condvar,
}

impl Jobs {
    pub fn new(
        global: Global,
        wake: SyncSender<()>,
        say: impl Fn(Message) + Send + Sync + 'static,
    ) -> Self {
        Self {
            global,
            say: Arc::new(say),
            wake,
            under_way: Mutex::default(),
            ended: Condvar::new(),
        }
    }

    pub fn open(&self, intent: Intent) -> Result<Session> {
        let say = self.say.clone();
        let session = self.global.open_quietly(intent, move |update| {
            if let Update::Notice(text) = update {
                say(Message::note(text));
            }
        })?;
        let (mut under_way, flag) = (self.under_way.lock(), session.api.stop_flag());
        flag.store(under_way.is_stopped, Relaxed);
        under_way.stop_flags.retain(|it| it.strong_count() > 0);
        under_way.stop_flags.push(Arc::downgrade(flag));
        Ok(session)
    }

    pub fn any(&self) -> bool {
        self.under_way.lock().count > 0
    }

    pub fn spawn<T>(
        self: &Arc<Self>,
        intent: Intent,
        work: impl FnOnce(&Session) -> Result<T> + Send + 'static,
        done: impl FnOnce(Result<T>) + Send + 'static,
    ) {
        let (jobs, mut under_way) = (self.clone(), self.under_way.lock());
        if under_way.is_stopped {
            return;
        }
        under_way.count += 1;
        std::thread::spawn(move || {
            let _ = jobs.wake.try_send(());
            done(jobs.open(intent).and_then(|session| work(&session)));
            jobs.under_way.lock().count -= 1;
            jobs.ended.notify_all();
            let _ = jobs.wake.try_send(());
        });
    }

    /// Waits until all have ended, and says whether there were any.
    pub fn stop(&self) -> bool {
        let mut under_way = self.under_way.lock();
        under_way.is_stopped = true;
        under_way
            .stop_flags
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|it| it.store(true, Relaxed));
        let any = under_way.count > 0;
        self.ended.wait_while(&mut under_way, |it| it.count > 0);
        any
    }
}
