//! Reading git repositories: their configuration, which paths are source, where HEAD is, and how
//! files are converted.

pub(crate) mod clean;
pub(crate) mod command;
pub(crate) mod config;
mod filters;
pub(crate) mod ignore;
pub(crate) mod notes;
pub(crate) mod reftable;
pub(crate) mod repository;
pub(crate) mod source;

pub use clean::{Cleaner, StoredBlob};
pub use command::{run, run_in_view};
pub use filters::{ATTRIBUTES, PathFilters, attribute_files, command_in};
pub(crate) use notes::Notes;
pub use repository::{Repository, discover};
