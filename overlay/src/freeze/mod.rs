//! Freezing: from what a view holds to a change set. It reads the view as a directory, so it is
//! the same for every backing, and looks only at paths that were touched.

mod carry;
mod findings;
mod frozen;
mod history;
mod inspection;
mod markers;
mod placement;
mod source;
mod submodules;
mod touched;
mod user_edits;

pub use findings::findings;
pub use frozen::Frozen;
pub use inspection::{Finding, FindingKind, Inspection};
