//! What the workspace should hold, and the merge of a change set with that.

mod expected;
mod inputs;

pub use expected::History;
pub use inputs::{MergeInputs, MergedChanges};
