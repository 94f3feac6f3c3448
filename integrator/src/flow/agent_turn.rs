//! One turn of an agent in a role: its limits waited out, and its events logged, shown and stored.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use iop_agents::{
    Agent, AgentEvent, Conversation, Permissions, RateLimit, Turn, TurnEnd, TurnHost, Usage, drive,
    one_line,
};
use iop_guard::Guard;
use iop_overlay::scope::Access;
use iop_overlay::{Context, Error, Fault, Result};

use crate::agent_status::{AgentStatus, LiveTurn};
use crate::ledger::Survive;
use crate::observer::Update;
use crate::resources::Resources;
use crate::role::{CommandEnd, CommandResult, RoleCommand};
use crate::task::{AgentReport, Blocker, BlockerKind, Role, Task, TaskEvent};

/// The waits for a limit that states no end. Each is twice the last.
const FIRST_WAIT: Duration = Duration::from_secs(4);
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// About six hours of those, which outlasts a subscription's shortest window.
const MOST_WAITS: u32 = 80;
const TICK: Duration = Duration::from_millis(50);

/// What an agent is asked.
pub struct AgentRequest<'a> {
    pub agent: &'a Agent,
    /// For a new conversation, and for the task's own if it has one.
    pub prompt: String,
    pub news: String,
    pub permissions: Permissions,
}

pub struct TurnResult {
    pub result: CommandResult,
    end: TurnEnd,
}

impl TurnResult {
    pub fn answer(&self) -> Option<&str> {
        if let TurnEnd::Done(message) = &self.end { Some(message) } else { None }
    }

    /// `retry` is set if it ran out of money, which another attempt would not mend.
    pub fn failure(&self, kind: BlockerKind, what: &str) -> Option<Blocker> {
        let blocker = self.result.failure(kind, what)?;
        Some(match &self.end {
            _ if self.result.end == CommandEnd::ServerDied => blocker,
            TurnEnd::Failed(cause) => {
                Blocker { summary: format!("{what} failed: {}", one_line(cause, 200)), ..blocker }
            }
            TurnEnd::OverBudget => {
                let summary = "it has spent its `max_cost`; raise that to let it go on";
                Blocker { retry: true, ..Blocker::new(kind, summary) }
            }
            _ => blocker,
        })
    }
}

/// Where a command starts, by the path that it sees.
pub fn directory(command: &RoleCommand) -> PathBuf {
    match command.sandbox.guard {
        Guard::Namespace => command.sandbox.cwd.clone(),
        _ => command.view.path(),
    }
}

/// A directory for the files that a task's agents are to read.
pub fn files(res: &Resources, task: &Task) -> Result<PathBuf> {
    let dir = res.storage.task_dir(&task.key).join("agent");
    std::fs::create_dir_all(&dir).at("create", &dir).map(|()| dir)
}

/// An error with [`Fault::Stopped`] is no fault of the task's, and ends the run.
pub fn take(res: &Resources, command: &RoleCommand, request: AgentRequest) -> Result<TurnResult> {
    let (agent, key) = (request.agent, &command.task.key);
    agent.require().map_err(|error| Error { fault: Fault::Stopped, ..error })?;
    let mut end = TurnEnd::Stopped;
    let result = command.logged(&agent.program.to_string(), |log| {
        let task = res.ledger.task(key)?;
        let live = LiveTurn { activity: String::new(), used: task.agent.used };
        let (report, waits) = Default::default();
        let mut host = TaskHost { res, command, agent, log, task, live, report, waits };
        // What a killed turn had used was paid for all the same.
        if let Some(left) = LiveTurn::read(&res.storage, key) {
            host.report.added = left.used.since(host.task.agent.used);
            host.store()?;
        }
        let ended = host.converse(&request);
        res.rate_limits.lift(key);
        LiveTurn::remove(&res.storage, key);
        end = ended?;
        Ok(match end {
            TurnEnd::Done(_) => CommandEnd::Exited(0),
            TurnEnd::TimedOut => CommandEnd::TimedOut(command.timeout.unwrap_or_default()),
            TurnEnd::Stopped => CommandEnd::Stopped,
            _ => CommandEnd::Exited(1),
        })
    })?;
    let program = &agent.program;
    let (message, hint) = match &end {
        TurnEnd::LoginFailed(cause) => {
            (format!("{program} could not log in: {}", one_line(cause, 300)), program.login_hint())
        }
        TurnEnd::Limited(limit) => (
            format!("{program} has had no answer for hours: {}", one_line(&limit.message, 300)),
            "check its account and the network".into(),
        ),
        _ => return Ok(TurnResult { result, end }),
    };
    Err(Error::of(Fault::Stopped, message).hint(format!("{hint}; then `iop-agent run` goes on")))
}

struct TaskHost<'a> {
    res: &'a Resources,
    command: &'a RoleCommand<'a>,
    agent: &'a Agent,
    log: File,
    task: Task,
    live: LiveTurn,
    /// What the ledger does not have yet.
    report: AgentReport,
    /// Since the model last answered.
    waits: u32,
}

impl TaskHost<'_> {
    fn converse(&mut self, request: &AgentRequest) -> Result<TurnEnd> {
        while let Some(limit) = self.res.rate_limits.holding(self.agent) {
            self.show(waiting(&limit))?;
            if !self.sleep_until(SystemTime::now() + TICK) {
                return Ok(TurnEnd::Stopped);
            }
        }
        loop {
            let (max_cost, spent) = (self.task.spec.max_cost, self.task.agent.used.cost);
            let budget = max_cost.map(|it| it - spent.unwrap_or(0.0));
            if budget.is_some_and(|it| it < 0.001) {
                return Ok(TurnEnd::OverBudget);
            }
            self.show("thinking".into())?;
            let end = drive(self.turn(request, budget)?, self);
            if let Ok(TurnEnd::Done(answer)) = &end {
                self.report.answer = Some(answer.clone());
            }
            let is_unpriced = self.report.added.tokens > 0 && self.report.added.cost.is_none();
            if is_unpriced && budget.is_some() && self.report.answer.is_some() {
                let program = &self.agent.program;
                self.res
                    .observer
                    .notice(format!("{program} reports no cost, so `max_cost` cannot stop it"));
            }
            self.store()?;
            match end? {
                TurnEnd::Limited(limit) if self.waits < MOST_WAITS => {
                    let backoff = (FIRST_WAIT * 2u32.pow(self.waits.min(10))).min(LONGEST_WAIT);
                    let until = limit.until.into_iter().fold(SystemTime::now() + backoff, Ord::max);
                    self.waits += 1;
                    self.observe(&AgentEvent::Waiting(RateLimit { until: Some(until), ..limit }))?;
                    if !self.sleep_until(until) {
                        return Ok(TurnEnd::Stopped);
                    }
                }
                TurnEnd::Failed(cause) => {
                    self.observe(&AgentEvent::Other(cause.clone()))?;
                    return Ok(TurnEnd::Failed(cause));
                }
                end => return Ok(end),
            }
        }
    }

    fn turn(&self, request: &AgentRequest, budget: Option<f64>) -> Result<Turn> {
        let (command, task, directory) = (self.command, &self.task, directory(self.command));
        let own = task.agent.conversation_with(&self.agent.program).filter(|_| !self.is_reviewer());
        let repositories = task.scope().repositories.iter();
        let repositories = repositories.filter(|it| task.access(&it.id) == Some(Access::Write));
        let mut others: Vec<_> = repositories.map(|it| command.cwd_in(&it.root)).collect();
        others.retain(|it| !it.starts_with(&directory));
        others.push(command.sandbox.scratch.clone());
        others.extend(iop_guard::scratch_mount_point(&command.sandbox));
        Ok(Turn {
            agent: self.agent.clone(),
            prompt: request.prompt.clone(),
            continues: own.map(|it| (it.clone(), request.news.clone())),
            permissions: request.permissions.clone(),
            directory,
            other_directories: others,
            files: files(self.res, task)?,
            budget,
            timeout: command.timeout,
        })
    }

    /// A reviewer starts afresh each time, so that it judges the diff and not the worker's account.
    fn is_reviewer(&self) -> bool {
        self.command.role == Role::Reviewer
    }

    /// By the wall clock, which goes on while a laptop sleeps. False if it was stopped.
    fn sleep_until(&mut self, until: SystemTime) -> bool {
        while SystemTime::now() < until && !self.should_stop() {
            std::thread::sleep(TICK);
        }
        !self.should_stop()
    }

    fn store(&mut self) -> Result<()> {
        let (role, report) = (self.command.role, std::mem::take(&mut self.report));
        if report != AgentReport::default() {
            let event = TaskEvent::Conversed { role, report };
            self.task = self.res.ledger.append(&self.task.key, Survive::Crash, event)?;
        }
        Ok(())
    }

    fn show(&mut self, activity: String) -> Result<()> {
        let live = LiveTurn { activity, used: self.task.agent.used + self.report.added };
        if live != self.live {
            live.write(&self.res.storage, &self.task.key)?;
            let status = AgentStatus::new(&self.task, Some(live.clone()));
            status.inspect(|it| self.res.observer.tell(Update::Agent(&self.task, it)));
            self.live = live;
        }
        Ok(())
    }
}

impl TurnHost for TaskHost<'_> {
    fn command(&mut self, argv: &[OsString]) -> Result<Command> {
        self.command.command(argv)
    }

    fn observe(&mut self, event: &AgentEvent) -> Result<()> {
        self.log.write_all(event.log().as_bytes()).at("write", &self.command.log)?;
        let (res, key) = (self.res, &self.task.key);
        let activity = match (event, event.activity()) {
            (AgentEvent::Waiting(limit), _) => {
                // Once for each wait, however often the agent tries.
                if res.rate_limits.holding(self.agent).is_none() {
                    let program = &self.agent.program;
                    res.observer.tell(Update::Notice(&format!("{program} is {}", waiting(limit))));
                }
                res.rate_limits.meet(key, self.agent, limit.clone());
                waiting(limit)
            }
            (_, Some(activity)) => {
                res.rate_limits.lift(key);
                self.waits = 0;
                activity
            }
            _ => self.live.activity.clone(),
        };
        self.show(activity)
    }

    fn keep(&mut self, conversation: Option<&Conversation>, added: Usage) -> Result<()> {
        self.report.added = self.report.added + added;
        let Some(conversation) = conversation.filter(|_| !self.is_reviewer()) else {
            return Ok(());
        };
        self.report.conversation = Some(conversation.clone());
        // A new one is stored at once, so that a run that is killed goes on with it.
        match self.task.agent.conversations.last() {
            Some(known) if known.id == conversation.id => Ok(()),
            _ => self.store(),
        }
    }

    fn should_stop(&mut self) -> bool {
        self.command.is_stopped()
    }
}

fn waiting(limit: &RateLimit) -> String {
    let until = limit.local_end().map(|it| format!(" until {it}")).unwrap_or_default();
    format!("waiting{until}: {}", one_line(&limit.message, 120))
}
