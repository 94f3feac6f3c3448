//! Which of this process's tasks wait for a model, so that no other starts on that model.
//!
//! A limit is lifted by the task that met it, once it gets an answer. So only those tasks probe.

use std::collections::HashMap;

use iop_agents::{Agent, RateLimit};
use parking_lot::Mutex;

use crate::task::TaskKey;

#[derive(Default)]
pub struct RateLimits(Mutex<HashMap<TaskKey, (Agent, RateLimit)>>);

impl RateLimits {
    pub fn meet(&self, task: &TaskKey, agent: &Agent, limit: RateLimit) {
        self.0.lock().insert(task.clone(), (agent.clone(), limit));
    }

    pub fn lift(&self, task: &TaskKey) {
        self.0.lock().remove(task);
    }

    pub fn holding(&self, agent: &Agent) -> Option<RateLimit> {
        let met = self.0.lock();
        let same = |it: &Agent| (&it.program, &it.model) == (&agent.program, &agent.model);
        let limits = met.values().filter(|(it, _)| same(it)).map(|(_, limit)| limit);
        limits.min_by_key(|it| it.until).cloned()
    }
}
