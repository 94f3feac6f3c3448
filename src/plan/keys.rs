//! The keys that a file may hold, and where each belongs.

use iop_overlay::Result;

use super::table::TomlTable;

/// The top-level keys that are not defaults for tasks.
pub const SETTINGS: &[&str] = &[
    "jobs",
    "store_limit",
    "keep_limit",
    "hide",
    "share",
    "retention",
    "templates",
    "repository",
    "check",
    "task",
];
pub const MISPLACED: &str =
    "it is a top-level key: move it above the first line in [brackets] or [[brackets]]";

/// The keys that only a task can have.
pub const TASK_ONLY: &[&str] = &["id", "after", "on"];
/// The keys of a task that are also defaults, at the top level.
pub const TASK_DEFAULTS: &[&str] = &[
    "run",
    "prompt",
    "agent",
    "kind",
    "setup",
    "setup_inputs",
    "prepare",
    "teardown",
    "notify",
    "selfcheck",
    "changes",
    "review",
    "verify",
    "verify_timeout",
    "verify_mode",
    "resolve",
    "resolve_attempts",
    "paths",
    "repositories",
    "isolation",
    "guard",
    "cwd",
    "drift",
    "fine_merge",
    "regenerate",
    "allow_other",
    "timeout",
    "attempts",
    "max_cost",
    "patience",
    "tries",
    "pick",
];

/// Refuses unknown keys below a header, where TOML also puts top-level keys written too late.
pub fn allow_inner(table: &TomlTable, known: &[&str]) -> Result<()> {
    table.allow(known, &[SETTINGS, TASK_DEFAULTS].concat(), MISPLACED)
}
