//! Arguments that several commands take.

use iop_integrator::spec::Isolation;

/// A command that takes just a task.
#[derive(clap::Args)]
pub struct TaskName {
    /// The task's id, or RUN/ID
    pub id: String,
}

/// A command that takes several tasks.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct TaskNames {
    /// The tasks' ids, or RUN/ID
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Every unfinished task that this applies to
    #[arg(long)]
    all: bool,
}

pub fn isolation_parser() -> impl clap::builder::TypedValueParser<Value = Isolation> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(["auto", "overlay", "clone", "worktree"])
        .try_map(|name| serde_json::from_value(name.into()))
}

/// Refuses a blank command, which would pass without doing anything.
pub fn not_blank(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("it is empty") } else { Ok(text.into()) }
}
