//! The parts that steps are made from.

use std::path::PathBuf;
use std::sync::Arc;

use crate::host::Host;
use crate::ledger::Ledger;
use crate::observer::Observer;
use crate::rate_limits::RateLimits;
use crate::settings::Rulebook;
use crate::storage::Storage;

/// Only a bundle: it has no behaviour, and never leaves this crate. A step that needs one or two
/// of the parts takes those.
pub struct Resources {
    /// The workspace.
    pub root: PathBuf,
    /// The working tree that the state belongs to is no longer at `root`, which must be left alone.
    pub orphaned: bool,
    pub ledger: Ledger,
    pub storage: Storage,
    pub host: Host,
    pub rate_limits: RateLimits,
    pub rulebook: Rulebook,
    pub observer: Arc<Observer>,
}
