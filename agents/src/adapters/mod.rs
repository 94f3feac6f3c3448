//! One adapter for each agent: its command line, and what its output means.

mod acp;
mod claude;
mod codex;
mod opencode;

use iop_base::{Error, Result};

use crate::agent::AgentProgram;
use crate::checks::AllowedChecks;
use crate::protocol::{AgentReader, Launch};
use crate::turn::{Conversation, Turn};

pub fn start<'a>(
    turn: &'a Turn,
    checks: &'a AllowedChecks,
) -> Result<(Launch, Box<dyn AgentReader + 'a>)> {
    Ok(match &turn.agent.program {
        AgentProgram::Claude => (claude::launch(turn, checks), Box::new(claude::reader(turn))),
        AgentProgram::Codex => (codex::launch(turn)?, Box::new(codex::reader(turn))),
        AgentProgram::Opencode => {
            (opencode::launch(turn, checks)?, Box::new(opencode::reader(turn)))
        }
        AgentProgram::Acp(line) => (acp::launch(turn, line)?, Box::new(acp::reader(turn, checks))),
    })
}

/// The command that opens the agent's own interface on a conversation.
pub fn attach_command(conversation: &Conversation) -> Result<Launch> {
    let id = conversation.id.as_str();
    let mut launch = Launch::default();
    match &conversation.program {
        AgentProgram::Claude => launch.push(["claude", "--resume", id]),
        AgentProgram::Codex => launch.push(["codex", "--no-daemon", "resume", id]),
        AgentProgram::Opencode => {
            launch.variables.push(opencode::attach_variable()?);
            launch.push(["opencode", "--session", id]);
            launch.push(opencode::has_shared_server()?.then_some("--standalone"));
        }
        program @ AgentProgram::Acp(_) => {
            return Err(Error::usage(format!(
                "{program} is driven through ACP, which has no way to open its interface"
            ))
            .hint(format!("use `iop-agent task tell`; the conversation's id is {id}")));
        }
    }
    Ok(launch)
}
