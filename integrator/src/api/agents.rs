//! Talking to a task's agent.

use iop_overlay::{Error, Result};

use super::tasks::TaskApi;
use crate::advance;
use crate::agent_status::AgentStatus;
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::task::{Task, TaskEvent};
use crate::workspace_lock::WorkspaceLock;

pub struct AgentApi<'a>(pub(super) &'a Resources);

impl AgentApi<'_> {
    /// `None` for a task that no agent has worked on.
    pub fn status(&self, task: &Task) -> Option<AgentStatus> {
        AgentStatus::read(&self.0.storage, task)
    }

    /// The agent does one more turn, and then every gate runs again.
    pub fn tell(&self, name: &str, text: &str) -> Result<Task> {
        let (res, task) = (self.0, self.0.ledger.read(|rows| rows.named(name))?);
        if text.trim().is_empty() {
            return Err(Error::usage("there is nothing to tell").hint("give the message as text"));
        }
        let _claim = res.storage.require_claim(&task.key).map_err(while_at_work(name))?;
        // Under the lock, so that its revision is not landing just now.
        let locked = WorkspaceLock::take(res)?;
        res.ledger.append(&task.key, Survive::Crash, TaskEvent::Told(text.into()))?;
        drop(locked);
        advance::advance(res, &task.key)
    }

    /// Opens the agent's own interface on a task's conversation, in its view and on this terminal.
    /// Gives its exit status.
    pub fn attach(&self, name: &str) -> Result<i32> {
        let (res, task) = (self.0, self.0.ledger.read(|rows| rows.named(name))?);
        // Two agents in one conversation would each lose the other's turns.
        let _claim = res.storage.require_claim(&task.key).map_err(while_at_work(name))?;
        let Some(conversation) = res.ledger.task(&task.key)?.agent.conversations.last().cloned()
        else {
            return Err(task.refusal("has no conversation").hint(format!(
                "an agent such as `agent = {{ use = \"claude\" }}` begins one; \
                 `iop-agent task shell {name}` opens the view"
            )));
        };
        let launch = iop_agents::attach_command(&conversation)?;
        TaskApi(res).exec_with(name, &launch.argv, &launch.variables)
    }
}

fn while_at_work(name: &str) -> impl Fn(Error) -> Error {
    move |error| error.hint(format!("wait for it, or end its turn: `iop-agent task stop {name}`"))
}
