//! The hook that lets tests stop a landing at any step.

/// Calls a function before each step that writes, so that a test can stop or disturb a landing
/// there. Nothing here cleans up in `Drop`, so unwinding from it leaves what a kill would.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct StepHook<'a>(pub &'a dyn Fn(&'static str));

impl StepHook<'_> {
    pub(super) const SILENT: StepHook<'static> = StepHook(&|_| {});

    pub(super) fn before(self, step: &'static str) {
        (self.0)(step);
    }
}
