//! The names of tasks, repositories and checks.

use iop_overlay::{Error, Result};

use super::source::quote;

const MAX_BYTES: usize = 64;

/// Refuses an id that is not safe as a file name, a part of a branch name and a bare shell word.
pub fn check_id(id: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    let cause = match id.chars().find(|&c| !allowed(c)) {
        Some(c) => format!("it holds {c:?}"),
        None if id.is_empty() => "it is empty".into(),
        None if id.len() > MAX_BYTES => format!("it is longer than {MAX_BYTES} bytes"),
        None if id.starts_with(['.', '-']) => format!("it starts with `{}`", &id[..1]),
        None if id.contains("..") || id.ends_with('.') || id.ends_with(".lock") => {
            "git refuses `..`, and a final `.` or `.lock`, in a branch name".into()
        }
        None => return Ok(()),
    };
    Err(Error::usage(format!("{} cannot be an id: {cause}", quote(id))).hint(format!(
        "use up to {MAX_BYTES} ASCII letters, digits, `_`, `-` and `.`, such as add-login"
    )))
}
