//! Drives coding agents, and turns their output into one stream of events.
//!
//! An adapter knows one agent's command line and output, and does no I/O. [`drive`] runs one turn
//! through it, in a process that the caller makes.
#![forbid(unsafe_code)]

mod adapters;
mod agent;
mod checks;
mod driver;
mod event;
mod process;
mod protocol;
mod refusal;
mod turn;
mod verdict;

pub use adapters::attach_command;
pub use agent::{Agent, AgentProgram, installed};
pub use driver::{TurnHost, drive};
pub use event::{Action, AgentEvent, RateLimit, Usage, one_line};
pub use turn::{Conversation, Permissions, Turn, TurnEnd};
pub use verdict::{ReviewRequest, ReviewVerdict};
