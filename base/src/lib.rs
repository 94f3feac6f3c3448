//! What every crate stands on: the error type, paths as bytes, logging, and raw system calls.
#![deny(unsafe_code)]

mod error;
pub mod log;
mod own_directory;
pub mod path;
pub mod sys;

pub use error::{Context, Error, Fault, Result};
pub use own_directory::own_directory_in;

/// What ties git to one repository: `git rev-parse --local-env-vars`, and what hooks also inherit.
/// `GIT_CONFIG_COUNT` is not among them: it holds settings of the user, for every repository.
pub const GIT_VARIABLES: &[&str] = &[
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];
