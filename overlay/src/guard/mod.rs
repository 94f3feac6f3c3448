//! The guard: what keeps a task's commands inside its view.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Guard {
    #[default]
    Auto,
    Namespace,
    Landlock,
    Off,
}
