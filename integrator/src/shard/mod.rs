//! One plan on several machines: each runs a shard and exports change sets, and one imports them.

mod delivery;
pub(crate) mod export;
mod file;
mod foundation;
pub(crate) mod import;
mod split;
mod validate;

pub use delivery::Delivery;
pub use file::{Export, ExportHeader};
pub use split::Shard;

/// Keeps exports that lie in the workspace out of its snapshots, and so out of its fingerprint.
pub fn hide_exports(options: &mut iop_overlay::pin::Options) {
    options.hide.push(format!("*.{}", file::EXTENSION));
}
