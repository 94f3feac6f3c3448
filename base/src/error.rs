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
    pub fault: Fault,
}

/// What sort of error it is, for a caller that acts on that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// The command line or the plan is wrong.
    Usage,
    /// Nothing has that name.
    NotFound,
    /// The request fits more than one thing, and the caller has to choose.
    Ambiguous,
    /// What it names is in no state for that.
    Refused,
    /// Another process has it. The same call may work later.
    Busy,
    /// A signal, or the caller, stopped the work. The same call resumes it.
    Stopped,
    /// The machine, or something that was run, failed.
    Failed,
}

impl Error {
    pub fn new(message: impl Display) -> Self {
        Self::of(Fault::Failed, message)
    }

    pub fn of(fault: Fault, message: impl Display) -> Self {
        Self { message: message.to_string(), hint: None, fault }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::of(Fault::Usage, message)
    }

    /// Whether the request is at fault, so that repeating it cannot help.
    pub fn is_usage(&self) -> bool {
        matches!(self.fault, Fault::Usage | Fault::NotFound | Fault::Ambiguous | Fault::Refused)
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
