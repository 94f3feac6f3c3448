//! What the settings files say, apart from tasks.

use std::path::PathBuf;
use std::time::Duration;

use iop_integrator::api::Templates;
use iop_integrator::spec::{Performer, Spec};
use iop_overlay::scope::Access;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Settings {
    /// The top-level task keys, for tasks given on the command line: no id, `run` or `prompt`.
    pub defaults: Spec,
    pub agent: Option<Performer>,
    pub jobs: Option<usize>,
    /// In bytes.
    pub store_limit: u64,
    /// Patterns as in `.gitignore`.
    pub hide: Vec<String>,
    /// Normalized paths inside the workspace, relative to it.
    pub share: Vec<String>,
    /// How long blocked and open work is kept. Without one, until it is discarded.
    pub retention: Option<Duration>,
    /// In bytes.
    pub keep_limit: Option<u64>,
    /// In landing order.
    pub repositories: Vec<DeclaredRepository>,
    pub templates: Templates,
}

/// A declared repository. Nothing here has been compared with the disk.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct DeclaredRepository {
    pub id: String,
    /// Normalized and relative to the workspace: `.` for the workspace, `../x` for a sibling.
    pub path: PathBuf,
    pub mode: Access,
    pub setup: Option<String>,
    /// Repositories that land before it.
    pub after: Vec<String>,
    pub outside_root: bool,
}
