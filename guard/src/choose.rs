//! Finds out which guard works here, by trying it.

use std::path::Path;

use crate::sandbox::{Guard, THIS_PROGRAM, helper_command};
use crate::{landlock, namespace};
use iop_base::{Context, Error, Result};

#[derive(Debug, Clone)]
pub struct GuardChoice {
    /// Never `Auto`.
    pub guard: Guard,
    /// Each better guard, with why it does not work here and the fix.
    pub refused: Vec<(Guard, Error)>,
}

/// The best guard that works for `Auto`. A guard named outright must work.
pub fn choose(wanted: Guard) -> Result<GuardChoice> {
    choose_with(Path::new(THIS_PROGRAM), wanted)
}

/// As [`choose`], where `program` is the one that calls [`crate::helper`].
pub fn choose_with(program: &Path, wanted: Guard) -> Result<GuardChoice> {
    let mut refused = Vec::new();
    for guard in [Guard::Namespace, Guard::Landlock] {
        if wanted != guard && wanted != Guard::Auto {
            continue;
        }
        match refusal(program, guard)? {
            None => return Ok(GuardChoice { guard, refused }),
            Some(error) if wanted == guard => return Err(error),
            Some(error) => refused.push((guard, error)),
        }
    }
    Ok(GuardChoice { guard: Guard::Off, refused })
}

/// Why `guard` does not work. A trial that cannot start says nothing of the guard, and is an error.
fn refusal(program: &Path, guard: Guard) -> Result<Option<Error>> {
    let output = helper_command(program, "try").arg(guard.to_string()).output();
    let output = output.context(|| format!("cannot start a trial of the {guard} guard"))?;
    if output.status.success() {
        return Ok(None);
    }
    let cause = match String::from_utf8_lossy(&output.stdout).trim() {
        "" => format!("its trial ended with {}", output.status),
        cause => cause.into(),
    };
    let error = Error::new(format!("the {guard} guard does not work here: {cause}"));
    Ok(Some(error.hint(if guard == Guard::Namespace { namespace::fix() } else { landlock::FIX })))
}

/// The trial itself, which leaves its process good for nothing else.
pub(crate) fn trial(guard: &str) -> Result<()> {
    match guard {
        "namespace" => namespace::trial(),
        "landlock" => landlock::trial(),
        _ => Err(Error::usage(format!("there is no trial for {guard:?}"))),
    }
}
