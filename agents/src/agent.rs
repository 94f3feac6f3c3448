//! Which agent to run, as the user's settings name it.

use std::env;
use std::fmt;
use std::path::Path;

use iop_base::{Error, Result};
use rustix::fs::{Access, access};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    #[serde(rename = "use")]
    pub program: AgentProgram,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Further arguments, which follow ours.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentProgram {
    Claude,
    Codex,
    Opencode,
    /// A shell command that speaks the Agent Client Protocol on stdio.
    Acp(String),
}

const NAMED: [AgentProgram; 3] =
    [AgentProgram::Claude, AgentProgram::Codex, AgentProgram::Opencode];

/// The agents on `PATH` that can be given by name.
pub fn installed() -> Vec<AgentProgram> {
    NAMED.into_iter().filter(|it| is_on_path(&it.to_string())).collect()
}

fn is_on_path(name: &str) -> bool {
    let runs = |path: &Path| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|dir| runs(&dir.join(name)))
}

impl AgentProgram {
    pub fn named(name: &str) -> Result<Self> {
        NAMED.into_iter().find(|it| it.to_string() == name).ok_or_else(|| {
            Error::usage(format!("there is no agent named {name:?}")).hint(
                "use claude, codex or opencode; any other takes `agent = { acp = \"COMMAND\" }`, \
                 or `agent = \"COMMAND\"`",
            )
        })
    }

    /// How the user puts a failed login right.
    pub fn login_hint(&self) -> String {
        match self {
            Self::Claude => "log in with `claude auth login`, or check ANTHROPIC_API_KEY".into(),
            Self::Codex => "log in with `codex login`, or check its API key".into(),
            Self::Opencode => "log in with `opencode auth login`, or check its API key".into(),
            Self::Acp(_) => format!("start {self} by hand and log in, or check its API key"),
        }
    }

    /// Options that would take a turn to another conversation, directory or process, or change the
    /// output that is read.
    fn reserved(&self) -> &'static str {
        match self {
            Self::Claude => {
                "-c --continue -r --resume --session-id --fork-session --from-pr --teleport --bg \
                 --background --cloud -w --worktree --no-session-persistence --output-format \
                 --input-format"
            }
            Self::Codex => "resume fork --last --ephemeral --cloud --remote --worktree -C --cd",
            Self::Opencode => "-c --continue -s --session --fork --attach --server --dir --format",
            Self::Acp(_) => "",
        }
    }
}

impl fmt::Display for AgentProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Opencode => "opencode",
            // Not the whole command: its variables and arguments may hold a key.
            Self::Acp(command) => {
                command.split_whitespace().find(|it| !it.contains('=')).unwrap_or("acp")
            }
        })
    }
}

impl From<AgentProgram> for Agent {
    fn from(program: AgentProgram) -> Self {
        Self { program, model: None, args: Vec::new() }
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.fmt(f)?;
        self.model.iter().try_for_each(|model| write!(f, " ({model})"))
    }
}

impl Agent {
    pub fn new(program: AgentProgram, model: Option<String>, args: Vec<String>) -> Result<Self> {
        let agent = Self { program, model, args };
        let program = &agent.program;
        if let Some(option) = program.reserved().split_whitespace().find(|it| agent.has_option(it))
        {
            return Err(Error::usage(format!("`args` cannot give {program} `{option}`"))
                .hint("take it out: iop-agent chooses the conversation, directory and output"));
        }
        match program {
            AgentProgram::Acp(command) if command.trim().is_empty() => {
                Err(Error::usage("`acp` is empty").hint("give a command, such as \"gemini --acp\""))
            }
            AgentProgram::Acp(_) if agent.model.is_some() => {
                Err(Error::usage("`model` does not go with `acp`")
                    .hint("choose the model in the agent's own command or settings"))
            }
            _ => Ok(agent),
        }
    }

    pub(crate) fn has_option(&self, option: &str) -> bool {
        self.args.iter().any(|it| it.split('=').next() == Some(option))
    }

    /// Refuses an agent that is not installed.
    pub fn require(&self) -> Result<()> {
        let name = self.program.to_string();
        let package = match &self.program {
            AgentProgram::Claude => "@anthropic-ai/claude-code",
            AgentProgram::Codex => "@openai/codex",
            AgentProgram::Opencode => "opencode-ai",
            AgentProgram::Acp(command) => {
                // What the shell computes, or `setup` installs in the view, shows only later.
                let is_literal = !command.contains(|it| "$`~;&|(<\"'\\\n".contains(it))
                    && !command.contains("PATH=")
                    && name != "exec"
                    && (name.starts_with('/') || !name.contains('/'));
                if !is_literal || is_on_path(&name) {
                    return Ok(());
                }
                return Err(Error::usage(format!("the agent {name} is not installed"))
                    .hint("install it, or correct the `acp` command"));
            }
        };
        if is_on_path(&name) {
            return Ok(());
        }
        let other = installed().first().map(|it| format!(", or use {it}")).unwrap_or_default();
        Err(Error::usage(format!("the agent {name} is not installed: it is not on PATH"))
            .hint(format!("install it with `npm install -g {package}`{other}")))
    }
}
