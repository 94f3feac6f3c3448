//! What the workspace should hold, and the merge of a change set with that.

mod copy;
mod expected;
mod inputs;

pub use copy::sweep_copies;
pub use expected::History;
pub use inputs::{MergeInputs, MergedChanges};
