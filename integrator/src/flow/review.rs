//! Review, by a command, by an agent or by hand. An approval is for one change set's hash.

use iop_agents::{Permissions, ReviewRequest, ReviewVerdict, one_line};
use iop_overlay::{Error, Hash, Result, Snapshot, View};

use super::agent_turn::{self, AgentRequest};
use super::changes::ViewChanges;
use crate::ledger::Survive;
use crate::patch::Patch;
use crate::resources::Resources;
use crate::role::{CommandResult, RoleCommand};
use crate::spec::{Performer, Review};
use crate::task::{Approval, Blocker, BlockerKind, Role, Task, TaskEvent, TaskKey, TaskState};
use crate::views;
use crate::workspace_lock::WorkspaceLock;

/// What a reviewer made of a change.
enum ReviewAnswer {
    Approved(Approval),
    /// The worker can mend this.
    Rejected(Blocker),
    /// The reviewer failed, which another attempt by the worker would not mend.
    Missing(Blocker),
}

pub fn by_command(res: &Resources, task: &Task, view: &View, snapshot: &Snapshot) -> Result<Task> {
    let (Some(Review::Command(reviewer)), Some(revision)) = (&task.spec.review, task.revision())
    else {
        return Ok(task.clone());
    };
    let change_set = res.storage.change_set(revision.change_set)?;
    let patch = Patch::new(task.scope(), &change_set.operations, &change_set).bytes()?;
    let mut command = RoleCommand::new(res, task, Role::Reviewer, view, snapshot)?;
    let (answer, result) = run_reviewer(res, &mut command, reviewer, &patch, change_set.hash)?;
    let event = match answer {
        ReviewAnswer::Approved(approval) => {
            voided(res, task)?.map_or(TaskEvent::Approved(approval), TaskEvent::Failed)
        }
        ReviewAnswer::Rejected(blocker) => TaskEvent::Failed(blocker),
        ReviewAnswer::Missing(blocker) => TaskEvent::Blocked(blocker),
    };
    command.conclude(&result, event)
}

/// Runs the reviewer on any change in any view, and records no verdict. `None` if it approves.
pub fn ask(
    res: &Resources,
    task: &Task,
    view: &View,
    snapshot: &Snapshot,
    patch: &[u8],
    change_set: Hash,
) -> Result<Option<Blocker>> {
    let Some(Review::Command(reviewer)) = &task.spec.review else { return Ok(None) };
    let mut command = RoleCommand::new(res, task, Role::Reviewer, view, snapshot)?;
    Ok(match run_reviewer(res, &mut command, reviewer, patch, change_set)?.0 {
        ReviewAnswer::Approved(_) => None,
        ReviewAnswer::Rejected(blocker) | ReviewAnswer::Missing(blocker) => Some(blocker),
    })
}

fn run_reviewer(
    res: &Resources,
    command: &mut RoleCommand,
    reviewer: &Performer,
    patch: &[u8],
    change_set: Hash,
) -> Result<(ReviewAnswer, CommandResult)> {
    let (task, templates) = (command.task, crate::rules::templates(res, command.task));
    res.host.admit_performer(&task.spec, reviewer)?;
    command.variables.push(("IOP_DIFF_FILE", command.hand_over("diff", patch)?.into()));
    command.variables.push(("IOP_CHANGE_SET", change_set.to_string().into()));
    let path = agent_turn::directory(command).display().to_string();
    let approval = |by, reason| ReviewAnswer::Approved(Approval { change_set, by, reason });
    let agent = match reviewer {
        Performer::Agent(agent) => agent,
        Performer::Script(script) => {
            command.prompt = templates.fill(&res.ledger, command.role, task, &path)?;
            let result = command.run(script)?;
            let by = format!("`{}`", script.trim().lines().next().unwrap_or_default());
            let failure = result.failure(BlockerKind::Review, "review");
            return Ok((failure.map_or(approval(by, None), ReviewAnswer::Rejected), result));
        }
    };
    let instructions = templates.for_reviewing_agent(task, &path);
    let review = ReviewRequest::new(&instructions, patch, &agent_turn::files(res, task)?)?;
    let (prompt, news, permissions) = (review.prompt.clone(), String::new(), Permissions::Review);
    let turn = agent_turn::take(res, command, AgentRequest { agent, prompt, news, permissions })?;
    let (by, message) = (agent.program.to_string(), turn.answer().unwrap_or_default());
    let blocker =
        |summary, evidence| Blocker { evidence, ..Blocker::new(BlockerKind::Review, summary) };
    let answer = match (turn.failure(BlockerKind::Review, "review"), review.verdict(message)) {
        // A retry would run the worker again; a submit runs the review again.
        (Some(failure), _) => ReviewAnswer::Missing(Blocker { retry: false, ..failure }),
        (_, None) => {
            ReviewAnswer::Missing(blocker(format!("{by} gave no verdict"), message.into()))
        }
        (_, Some(verdict)) if verdict.approved => {
            approval(by, Some(one_line(&verdict.reasons, 500)))
        }
        (_, Some(ReviewVerdict { reasons, .. })) => {
            let first = one_line(&reasons, 100);
            let rest = if first == reasons.trim() { String::new() } else { reasons };
            ReviewAnswer::Rejected(blocker(format!("rejected by {by}: {first}"), rest))
        }
    };
    Ok((answer, turn.result))
}

/// The blocker of a reviewed task whose view no longer holds the source that was reviewed.
pub fn voided(res: &Resources, task: &Task) -> Result<Option<Blocker>> {
    let (Some(_), Some(revision)) = (&task.spec.review, task.revision()) else { return Ok(None) };
    let Some(view) = views::find(&res.storage, &task.key)? else { return Ok(None) };
    if revision.generation.is_some() && view.layer().generation() == revision.generation {
        return Ok(None);
    }
    let view = views::enter(res, &task.key)?;
    if ViewChanges::read(&res.storage, task, &view)?.hash() == revision.change_set {
        return Ok(None);
    }
    let summary = "its source was edited after it went to review, which voids an approval";
    Ok(Some(Blocker::new(BlockerKind::Review, summary)))
}

/// `seen` is the start of the hash that the reviewer read, if they give it. A person may also
/// overrule a rejection.
pub fn approve(
    res: &Resources,
    key: &TaskKey,
    by: &str,
    reason: Option<String>,
    seen: Option<&str>,
) -> Result<Task> {
    let _claim = res.storage.require_claim(key)?;
    let task = res.ledger.task(key)?;
    let change_set = task.revision().map(|it| it.change_set).unwrap_or_default();
    let event = TaskEvent::Approved(Approval { change_set, by: by.into(), reason });
    task.permits(&event)?;
    if seen.is_some_and(|seen| !change_set.to_string().starts_with(seen)) {
        return Err(Error::new(format!("{key} is now at change set {}", change_set.short()))
            .hint(format!("review that one: `iop-agent task diff {key}`")));
    }
    if let Some(blocker) = voided(res, &task)? {
        let error = Error::new(format!("cannot approve {key}: {}", blocker.summary))
            .hint(format!("run `iop-agent task submit {key}`, and review the new revision"));
        // Stored, or the next action would stay an approval that cannot be given.
        if task.state == TaskState::Reviewing {
            res.ledger.append(key, Survive::Crash, TaskEvent::Blocked(blocker))?;
        }
        return Err(error);
    }
    res.ledger.append(key, Survive::PowerCut, event)
}

pub fn reject(res: &Resources, key: &TaskKey, by: &str, reason: &str) -> Result<Task> {
    let (_claim, _locked) = (res.storage.require_claim(key)?, WorkspaceLock::take(res)?);
    let (first, rest) = reason.trim().split_once('\n').unwrap_or((reason.trim(), ""));
    let blocker = Blocker::new(BlockerKind::Review, format!("rejected by {by}: {first}"));
    let event = TaskEvent::Rejected(Blocker { evidence: rest.into(), ..blocker });
    res.ledger.append(key, Survive::PowerCut, event)
}
