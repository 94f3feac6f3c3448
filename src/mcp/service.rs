//! The work behind the tools, none of which keeps a call waiting for long.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use iop_integrator::Api;
use iop_integrator::api::{Goal, Selection};
use iop_integrator::task::TaskKey;
use iop_overlay::{Error, Result};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::arguments::WaitArguments;
use super::reports::{self, Answer};
use crate::pilot::{Message, Order, Overview, Pilot};
use crate::session::{Global, Intent};

/// How long a call waits for its order, before it leaves that to the background.
const PATIENCE: Duration = Duration::from_secs(5);
const DEFAULT_WAIT: u64 = 25;
const LONGEST_WAIT: u64 = 600;
const KEPT_MESSAGES: usize = 10;

/// Notices, and the results of orders that outlasted their calls. The next answer carries them.
#[derive(Default)]
struct Mailbox(Mutex<VecDeque<Message>>);

impl Mailbox {
    fn post(&self, message: Message) {
        let mut messages = self.0.lock();
        messages.retain(|it| *it != message);
        messages.push_back(message);
        if messages.len() > KEPT_MESSAGES {
            let least = messages.iter().position(|it| !it.is_error);
            messages.remove(least.unwrap_or(0));
        }
    }
}

pub struct TaskService {
    global: Global,
    /// Started by the first call that is more than a question, so that an idle server starts nothing.
    pilot: Mutex<Option<Arc<Pilot>>>,
    mailbox: Arc<Mailbox>,
    changed: Arc<Notify>,
}

impl TaskService {
    pub fn new(global: Global) -> Self {
        Self { global, pilot: Mutex::default(), mailbox: Arc::default(), changed: Arc::default() }
    }

    pub fn stop(&self) {
        self.pilot.lock().iter().for_each(|pilot| _ = pilot.stop());
    }

    pub fn take_messages(&self) -> Vec<String> {
        let text = |it: Message| {
            reports::line(if it.is_error { format!("error: {}", it.text) } else { it.text })
        };
        self.mailbox.0.lock().drain(..).map(text).collect()
    }

    /// Runs what may wait for a lock or a disk, and lets other calls through meanwhile.
    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let service = self.clone();
        tokio::task::spawn_blocking(move || work(&service)).await?
    }

    /// It takes tasks as far as the queue. Only `land` writes to the workspace.
    fn pilot(&self) -> Result<Arc<Pilot>> {
        let mut pilot = self.pilot.lock();
        if let Some(pilot) = &*pilot {
            return Ok(pilot.clone());
        }
        let (mailbox, changed) = (self.mailbox.clone(), self.changed.clone());
        let (say, show) = (move |it| mailbox.post(it), move |_: &Api, _| changed.notify_waiters());
        Ok(pilot.insert(Pilot::start(&self.global, Some(Goal::Queue), false, say, show)?).clone())
    }

    pub async fn read(
        self: &Arc<Self>,
        read: impl FnOnce(&Api) -> Result<Answer> + Send + 'static,
    ) -> Result<Answer> {
        self.blocking(|it| read(&it.global.open_quietly(Intent::Report, |_| {})?.api)).await
    }

    pub async fn order(self: &Arc<Self>, order: Order) -> Result<Answer> {
        let (subject, mailbox) = (order.clone(), self.mailbox.clone());
        let (sender, mut receiver) = oneshot::channel();
        let done = move |result| {
            sender.send(result).unwrap_or_else(|late| mailbox.post(Message::of(late)));
        };
        self.blocking(|it| it.pilot().map(|pilot| pilot.order(order, done))).await?;
        let result = match timeout(PATIENCE, &mut receiver).await {
            Ok(result) => result?,
            Err(_) => {
                receiver.close();
                receiver.try_recv().unwrap_or(Ok("under way; `wait` gives the result".into()))
            }
        }?;
        self.read(move |api| {
            let mut facts = match subject {
                Order::Task(name, _) => reports::task(api, &name)?,
                _ => reports::list(api, &api.reports().situation(Selection::Current(&[]))?, 0),
            };
            facts["result"] = reports::line(result).into();
            Ok(facts.into())
        })
        .await
    }

    pub async fn wait(self: &Arc<Self>, arguments: WaitArguments) -> Result<Answer> {
        let seconds = arguments.seconds.unwrap_or(DEFAULT_WAIT).min(LONGEST_WAIT);
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let (pilot, keys) = self
            .blocking(move |it| {
                let pilot = it.pilot()?;
                let key = |name: &String| Ok(pilot.api.reports().task(name)?.key.clone());
                let keys = arguments.tasks.iter().map(key).collect::<Result<Vec<_>>>()?;
                pilot.go_on();
                Ok((pilot, keys))
            })
            .await?;
        let mut known = None;
        let (overview, why) = loop {
            let (changed, looker) = (self.changed.notified(), pilot.clone());
            let overview = self.blocking(move |_| looker.look(true)).await?;
            if let Some(error) = overview.halted.clone().filter(|_| !overview.is_working) {
                return Err::<_, Error>(error);
            } else if let Some(why) = reason_to_return(&overview, &keys, &mut known) {
                break (overview, why);
            } else if timeout_at(deadline, changed).await.is_err() {
                break (overview, "the time is up, and work goes on: wait again");
            }
        };
        let mut facts: Value = reports::list(&pilot.api, &overview.situation, 0);
        facts["result"] = why.into();
        Ok(facts.into())
    }
}

/// `known`: the tasks that needed someone already when the wait began.
fn reason_to_return(
    overview: &Overview,
    keys: &[TaskKey],
    known: &mut Option<HashSet<TaskKey>>,
) -> Option<&'static str> {
    let situation = &overview.situation;
    let asked = || situation.tasks().iter().filter(|it| keys.is_empty() || keys.contains(&it.key));
    let in_need: HashSet<_> =
        asked().filter(|it| situation.needs_user(it)).map(|it| it.key.clone()).collect();
    let is_at_rest = |it| situation.needs_user(it) || Goal::Queue.is_met(situation, it);
    if !overview.is_moving() {
        Some("nothing is at work")
    } else if !in_need.is_subset(known.get_or_insert_with(|| in_need.clone())) {
        Some("a task needs you; others are still at work")
    } else {
        (!keys.is_empty() && !situation.draining && asked().all(is_at_rest))
            .then_some("those tasks have come to rest")
    }
}
