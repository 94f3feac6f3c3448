//! A view: a snapshot plus one task's writes, as a directory.
//!
//! ```text
//! views/NAME/.iop-view         what the view is made of
//! views/NAME/<workspace name>  the view
//! views/NAME/<neighbour>       a symlink for each neighbour of the workspace
//! ```

pub(crate) mod checkout;
mod checkpoints;
mod life;
mod record;
mod siblings;
mod stage;
mod write;

pub use checkpoints::REPLACING;
pub use life::{Foundation, Recipe};
pub(crate) use record::RECORD;
pub use record::{Backing, View, ViewRecord};
pub use siblings::link_siblings;
pub use stage::*;
