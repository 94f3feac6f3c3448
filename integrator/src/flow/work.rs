//! The roles that change a view: the worker, and the resolver.

use iop_agents::{Agent, Permissions};
use iop_overlay::{Result, Snapshot, View};

use super::agent_turn::{self, AgentRequest, TurnResult};
use super::checkpoints;
use crate::ledger::Survive;
use crate::prompt;
use crate::resources::Resources;
use crate::role::RoleCommand;
use crate::spec::Performer;
use crate::task::{BlockerKind, Role, Task, TaskEvent};

/// Names this start of the machine.
pub fn boot() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

pub fn work(res: &Resources, task: &Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
    let role = if task.synced.is_some() { Role::Resolver } else { Role::Worker };
    let Some(performer) = task.performer() else {
        return res.ledger.append(&task.key, Survive::Crash, TaskEvent::Opened);
    };
    res.host.admit_performer(&task.spec, performer)?;
    checkpoints::before_work(res, task, view, role)?;
    let task = res.ledger.append(&task.key, Survive::PowerCut, TaskEvent::Started { role })?;
    let mut command = RoleCommand::new(res, &task, role, view, snapshot)?;
    let (templates, path) = (crate::rules::templates(res, &task), agent_turn::directory(&command));
    let path = path.display().to_string();
    let prompt = match role {
        Role::Worker => templates.for_agent(&task, &path),
        _ => templates.fill(&res.ledger, role, &task, &path)?,
    };
    let (failure, result) = match performer {
        Performer::Script(script) => {
            command.prompt = prompt;
            let result = command.run(script)?;
            (result.failure(BlockerKind::Worker, &role.to_string()), result)
        }
        Performer::Agent(agent) => {
            let turn = ask(res, &command, agent, prompt.unwrap_or_default())?;
            (turn.failure(BlockerKind::Worker, &role.to_string()), turn.result)
        }
    };
    command
        .conclude(&result, failure.map_or(TaskEvent::WorkDone { boot: boot() }, TaskEvent::Failed))
}

fn ask(res: &Resources, command: &RoleCommand, agent: &Agent, text: String) -> Result<TurnResult> {
    let task = command.task;
    let (prompt, news) = match command.role {
        Role::Worker => (text + prompt::DESCRIBE, prompt::news(task) + prompt::DESCRIBE),
        _ => (text.clone(), text),
    };
    let checks = task.spec.checks.iter().map(|check| {
        let repository = check.repository.as_ref().and_then(|id| task.scope().repository(id).ok());
        match repository.map(|it| command.cwd_in(&it.root)).filter(|it| *it != command.sandbox.cwd)
        {
            Some(dir) => {
                let dir = dir.to_string_lossy().replace('\'', r"'\''");
                format!("cd '{dir}' || exit\n{}", check.run)
            }
            None => check.run.clone(),
        }
    });
    let checks = task.spec.selfcheck.iter().cloned().chain(checks).collect();
    let permissions = Permissions::Work { checks };
    agent_turn::take(res, command, AgentRequest { agent, prompt, news, permissions })
}
