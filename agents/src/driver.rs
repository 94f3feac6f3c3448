//! Running one turn of any agent.

use std::ffi::OsString;
use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use iop_base::{Context, Result};

use crate::adapters;
use crate::checks::AllowedChecks;
use crate::event::{Action, AgentEvent, RateLimit, Usage};
use crate::process::{AgentProcess, ProcessOutput};
use crate::protocol::Heard;
use crate::refusal::classify;
use crate::turn::{Conversation, Permissions, Turn, TurnEnd};

/// How long an agent that has answered may take to save its conversation and exit.
const LINGER: Duration = Duration::from_secs(20);

/// What ties an agent to the one that started iop-agent.
const OUTER_CONVERSATION: [&str; 3] = ["CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CODEX_THREAD_ID"];

/// The caller's part in a turn.
pub trait TurnHost {
    /// The command that runs `argv` in the turn's directory. SIGTERM must end all that it started.
    fn command(&mut self, argv: &[OsString]) -> Result<Command>;

    fn observe(&mut self, event: &AgentEvent) -> Result<()>;

    /// The conversation has begun, or has used `added` more. It is first given once the model has
    /// answered, since until then the agent may not have saved the prompt.
    fn keep(&mut self, conversation: Option<&Conversation>, added: Usage) -> Result<()>;

    /// Asked many times a second.
    fn should_stop(&mut self) -> bool;
}

pub fn drive(mut turn: Turn, host: &mut dyn TurnHost) -> Result<TurnEnd> {
    let _span = tracing::debug_span!("turn", agent = %turn.agent.program).entered();
    fs::create_dir_all(&turn.files).at("create", &turn.files)?;
    let checks = match &turn.permissions {
        Permissions::Work { checks } => AllowedChecks::write(checks, &turn.files)?,
        Permissions::Review => AllowedChecks::default(),
    };
    turn.prompt += &checks.note();
    turn.continues
        .take_if(|(it, _)| it.program != turn.agent.program || it.directory != turn.directory);
    loop {
        if let Some(end) = run(&turn, &checks, host)? {
            tracing::debug!(?end);
            return Ok(end);
        }
        host.observe(&AgentEvent::Other("the conversation is gone: starting a new one".into()))?;
        turn.continues = None;
    }
}

/// `None` if the agent does not have the conversation to continue.
fn run(turn: &Turn, checks: &AllowedChecks, host: &mut dyn TurnHost) -> Result<Option<TurnEnd>> {
    let (launch, mut reader) = adapters::start(turn, checks)?;
    tracing::debug!(argv = ?launch.argv, "starting");
    let mut command = host.command(&launch.argv)?;
    command.envs(launch.variables);
    for name in OUTER_CONVERSATION {
        command.env_remove(name);
    }
    let mut process = AgentProcess::spawn(command)?;
    process.send(launch.input);
    if !launch.converses {
        process.close_input();
    }
    let mut progress = TurnProgress::new(turn);
    let (mut end, mut complaints) = (None::<(TurnEnd, Instant)>, Vec::new());
    let status = loop {
        let mut heard = Heard::default();
        match process.next()? {
            ProcessOutput::Exited(status) => break status,
            ProcessOutput::Quiet => {}
            ProcessOutput::Stdout(line) | ProcessOutput::Stderr(line) if line.is_empty() => {}
            ProcessOutput::Stdout(line) => {
                if !serde_json::from_str(&line).is_ok_and(|it| reader.read(&it, &mut heard)) {
                    heard.events.push(AgentEvent::Other(line));
                }
            }
            ProcessOutput::Stderr(line) => {
                if !reader.read_stderr(&line, &mut heard) {
                    complaints.drain(..complaints.len().saturating_sub(9));
                    complaints.push(line.clone());
                    heard.events.push(AgentEvent::Other(line));
                }
            }
        }
        if heard.forgotten && turn.continues.is_some() && !progress.has_answered {
            return Ok(None);
        }
        process.send(heard.replies);
        for event in heard.events {
            // An agent can go on after an answer, when a command in the background ends.
            if matches!(event, AgentEvent::Acted(..) | AgentEvent::Said(_)) {
                end = None;
            }
            progress.take(event, host)?;
        }
        if let Some(heard) = heard.end {
            end = Some((heard, Instant::now()));
            process.close_input();
        }
        match &end {
            Some((TurnEnd::LoginFailed(_), _)) => break 0,
            Some((_, at)) if at.elapsed() > LINGER || host.should_stop() => break 0,
            Some(_) => {}
            None if host.should_stop() => return Ok(Some(TurnEnd::Stopped)),
            None => match progress.exceeded() {
                Some(end) => return Ok(Some(end)),
                None => continue,
            },
        }
    };
    Ok(Some(match end.map(|it| it.0).or_else(|| reader.exited().filter(|_| status == 0)) {
        Some(TurnEnd::Done(message)) if status == 0 => TurnEnd::Done(message),
        // A signal to the whole process group may have ended the agent too.
        _ if host.should_stop() => TurnEnd::Stopped,
        Some(TurnEnd::Done(_)) => TurnEnd::Failed(format!("it exited {status}")),
        Some(end) => end,
        None => {
            let complaints = complaints.join("\n");
            match classify(None, &complaints) {
                TurnEnd::Failed(_) => TurnEnd::Failed(
                    format!("it exited {status} with no answer\n{complaints}").trim().into(),
                ),
                // Once its tools have run, stderr may hold their words.
                _ if progress.has_answered => TurnEnd::Failed(format!("it exited {status}")),
                refused => refused,
            }
        }
    }))
}

/// What the events so far add up to.
struct TurnProgress<'a> {
    turn: &'a Turn,
    id: Option<String>,
    has_answered: bool,
    used: Usage,
    /// The time worked before the present stretch, and when that began.
    worked: (Duration, Instant),
    waiting: Option<RateLimit>,
}

impl<'a> TurnProgress<'a> {
    fn new(turn: &'a Turn) -> Self {
        let (used, worked) = (turn.used_before(), (Duration::ZERO, Instant::now()));
        Self { turn, id: None, has_answered: false, used, worked, waiting: None }
    }

    fn take(&mut self, mut event: AgentEvent, host: &mut dyn TurnHost) -> Result<()> {
        let (had_answered, before) = (self.has_answered, self.used);
        match &mut event {
            AgentEvent::Identified(id) if self.id.as_ref() == Some(id) => return Ok(()),
            AgentEvent::Identified(id) => self.id = Some(id.clone()),
            AgentEvent::Used(total) => self.used = *total,
            AgentEvent::Waiting(limit) => {
                if self.waiting.is_none() {
                    self.worked = (self.worked.0 + self.worked.1.elapsed(), Instant::now());
                }
                self.waiting = Some(limit.clone());
            }
            AgentEvent::Acted(Action::Read | Action::Edit, path) => {
                *path = path.replace(&format!("{}/", self.turn.directory.display()), "");
            }
            _ => {}
        }
        if matches!(event, AgentEvent::Said(_) | AgentEvent::Acted(..)) {
            self.has_answered = true;
            if self.waiting.take().is_some() {
                self.worked.1 = Instant::now();
            }
        }
        if (had_answered, before) != (self.has_answered, self.used) {
            let conversation = self.id.clone().filter(|_| self.has_answered).map(|id| {
                let (program, directory) = (&self.turn.agent.program, &self.turn.directory);
                let (program, directory) = (program.clone(), directory.clone());
                Conversation { program, id, directory, used: self.used }
            });
            host.keep(conversation.as_ref(), self.used.since(before))?;
        }
        host.observe(&event)
    }

    /// The end of a turn that has used up its money or its time.
    fn exceeded(&self) -> Option<TurnEnd> {
        let cost = self.used.since(self.turn.used_before()).cost;
        if cost.zip(self.turn.budget).is_some_and(|(cost, budget)| cost > budget) {
            return Some(TurnEnd::OverBudget);
        }
        let (timeout, stretch) = (self.turn.timeout?, self.worked.1.elapsed());
        match &self.waiting {
            Some(limit) => (stretch >= timeout).then(|| TurnEnd::Limited(limit.clone())),
            None => (self.worked.0 + stretch >= timeout).then_some(TurnEnd::TimedOut),
        }
    }
}
