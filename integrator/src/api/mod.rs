//! The one way in. Every rule about tasks is behind it, so the commands, the dashboard and the MCP
//! server only parse, call and print.
//!
//! A task is given by name: `ID`, or `RUN/ID`. An error's [`iop_overlay::Fault`] says what sort it is.

mod agents;
mod alerts;
mod branches;
mod by_hand;
mod checkpoints;
mod choices;
mod open;
mod preflight;
mod queue;
mod reports;
mod runs;
mod tasks;
mod tries;
mod watch;

pub use agents::AgentApi;
pub use checkpoints::CheckpointApi;
pub use choices::BulkVerb;
pub use open::{Api, OpenMode, OpenOptions};
pub use preflight::{Preflight, PreflightVerdict, Reversibility};
pub use queue::{Drained, QueueApi};
pub use reports::{NextStep, ReportApi, RepositoryUse, TaskDetails, TaskDiff, ViewPlace};
pub use runs::{ImportRequest, RunApi, RunOptions, RunReport};
pub use tasks::TaskApi;
pub use tries::TryReport;
pub use watch::ChangeWatch;

pub use crate::agent_status::AgentStatus;
pub use crate::alert::Alert;
pub use crate::branch::{BranchCommit, NewBranch, TaskBranch};
pub use crate::collect::KEPT_FOR;
pub use crate::flow::retire::Loss;
pub use crate::flow::start::{RunChoice, RunRequest};
pub use crate::ledger::Receipt;
pub use crate::observer::{Observer, Update};
pub use crate::prompt::Templates;
pub use crate::queue::landing_plan::LandingPlan;
pub use crate::role::tail;
pub use crate::schedule::survey::Selection;
pub use crate::schedule::{Goal, NextAction, Situation};
pub use crate::settings::{PlanReader, PlannedTasks, Preferences, Replacement};
pub use crate::workspace_lock::SettledLanding;
