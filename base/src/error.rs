//! The one error type: what went wrong, and what to do about it.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone)]
pub struct Error {
    /// The cause, outermost context first.
    pub message: String,
    /// The next step, where there is one to give.
    pub hint: Option<String>,
    /// The command line or the plan is at fault, not the machine.
    pub usage: bool,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), hint: None, usage: false }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { usage: true, ..Self::new(message) }
    }

    #[must_use]
    pub fn hint(self, hint: impl Display) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// The refusal of a stored format that this release does not know.
    pub fn newer_format(what: impl Display, found: u32, known: u32) -> Self {
        Self::new(format!("{what} has format {found}, and this iop-agent reads up to {known}"))
            .hint("upgrade iop-agent")
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Takes in any error with its chain of causes. `Error` is no `std::error::Error` so that it can.
impl<E: std::error::Error + 'static> From<E> for Error {
    fn from(error: E) -> Self {
        let mut result = Self::new(&error);
        let mut link: Option<&(dyn std::error::Error + 'static)> = Some(&error);
        while let Some(cause) = link {
            let text = cause.to_string();
            if !result.message.contains(&text) {
                result.message = format!("{}: {text}", result.message);
            }
            if is_disk_full(cause) {
                result.hint = Some(
                    "free some disk space (`iop-agent gc` frees old state), then run this again"
                        .into(),
                );
            }
            link = cause.source();
        }
        result
    }
}

fn is_disk_full(error: &(dyn std::error::Error + 'static)) -> bool {
    let kind = match error.downcast_ref::<rustix::io::Errno>() {
        Some(errno) => Some(errno.kind()),
        None => error.downcast_ref::<io::Error>().map(io::Error::kind),
    };
    matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}

/// Says what was being done when an error came.
pub trait Context<T>: Sized {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T>;

    /// `cannot <verb> <path>: <cause>`
    fn at(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.context(|| format!("cannot {verb} {}", path.as_ref().display()))
    }
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, what: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| {
            let error: Error = error.into();
            Error { message: format!("{}: {}", what(), error.message), ..error }
        })
    }
}
