//! Telling the caller what happens, as it happens.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use iop_overlay::{Snapshot, pin};
use parking_lot::Mutex;

use crate::agent_status::AgentStatus;
use crate::alert::Alert;
use crate::task::Task;

pub enum Update<'a> {
    Pinning(&'a Arc<pin::Progress>),
    /// `None` if the pin failed.
    Pinned(Option<&'a Snapshot>, Duration),
    /// An event of this task was stored.
    Changed(&'a Task),
    Alert(Alert<'a>),
    /// This task's agent does something else now, or has used more.
    Agent(&'a Task, &'a AgentStatus),
    /// Something that the user should know, and that stops nothing.
    Notice(&'a str),
}

pub struct Observer {
    listener: Box<dyn Fn(Update) + Send + Sync>,
    noticed: Mutex<BTreeSet<String>>,
}

impl Observer {
    /// `listener` may be called while locks are held, so it must not wait for anything.
    pub fn new(listener: impl Fn(Update) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { listener: Box::new(listener), noticed: Mutex::default() })
    }

    pub fn tell(&self, update: Update) {
        (self.listener)(update);
    }

    /// Once for each text.
    pub fn notice(&self, text: impl ToString) {
        let text = text.to_string();
        if self.noticed.lock().insert(text.clone()) {
            tracing::info!("{text}");
            self.tell(Update::Notice(&text));
        }
    }
}
