//! The pin: a snapshot of the workspace as it is, at the cost of a stat walk plus what changed.

mod budget;
mod contents;
mod context;
pub(crate) mod metadata;
mod outside;
mod revision;
mod run;
mod scan;
mod withheld;

pub(crate) use context::hidden;
pub use context::{Options, Progress};
pub use run::{pin, pin_revision, refuse_state_inside};
pub(crate) use scan::{is_git_object, list, open_dir};
pub use withheld::withhold_exposed;
