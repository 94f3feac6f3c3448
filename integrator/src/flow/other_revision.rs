//! What a task that is made from another revision cannot be combined with.

use iop_overlay::{Error, Fault, Result};

use crate::ledger::Rows;
use crate::spec::{Overrides, Spec};
use crate::task::Task;

/// Refuses new tasks that would wait for a landing that cannot come.
pub fn admit(rows: &Rows, specs: &[Spec], overrides: &Overrides) -> Result<()> {
    for spec in specs {
        if overrides.from.is_some()
            && (!spec.after.is_empty()
                || spec.on.is_some()
                || overrides.tries.unwrap_or(spec.tries) > 1)
        {
            return Err(Error::usage(format!(
                "{} has `after`, `on` or `tries`, which `--from` does not allow",
                spec.id
            ))
            .hint("run one task from the revision, then the next with `--from` its branch"));
        }
        let is_outside = |id: &&String| specs.iter().all(|it| it.id != **id);
        for id in spec.after.iter().chain(&spec.on).filter(is_outside) {
            if rows.named(id).is_ok_and(|it| it.overrides.from.is_some()) {
                return Err(Error::usage(format!(
                    "{} cannot wait for {id}, which ends as a branch",
                    spec.id
                ))
                .hint("start it with `--from` that branch"));
            }
        }
    }
    Ok(())
}

/// A run is resumed only on the revision that it started from. That need not be given again while
/// it has work left.
pub fn refuse_other_start(earlier: &[Task], given: &Overrides) -> Result<()> {
    let is_resumed = given.from.is_none() && earlier.iter().any(|it| !it.is_finished());
    match earlier.iter().find(|it| it.overrides.from != given.from && !is_resumed) {
        None => Ok(()),
        Some(task) => {
            let start = task.overrides.from.as_deref().unwrap_or("the workspace");
            Err(Error::of(Fault::Ambiguous, format!("this plan's run started from {start}"))
                .hint("`--new` starts it afresh"))
        }
    }
}
