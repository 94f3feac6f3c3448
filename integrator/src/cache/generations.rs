//! The verify cache in the ledger. Only the holder of the queue's lock changes it.

use std::collections::HashSet;
use std::sync::Arc;

use iop_overlay::{Hash, Result, Snapshot};
use serde::{Deserialize, Serialize};

use super::files::{CachedFiles, WarmStart};
use crate::ledger::{Ledger, Rows, Survive};
use crate::resources::Resources;
use crate::spec::Spec;
use crate::task::Task;

/// The generations that are kept. The present one comes last.
const GENERATIONS: &str = "verify cache";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct CacheGeneration {
    /// New at each reset.
    epoch: u64,
    key: Hash,
    /// The landing that made it. The dependents which that landing released start on it.
    landing: u64,
    files: Option<CachedFiles>,
}

/// The verify cache, as it serves the candidates of one snapshot.
/// By default there is none.
#[derive(Clone, Default)]
pub struct VerifyCache {
    /// Part of each receipt's key, so that a reset voids them.
    pub epoch: u64,
    key: Hash,
    start: Arc<WarmStart>,
}

/// Stands for the settings that cached files depend on.
fn key(spec: &Spec, snapshot: &Snapshot) -> Result<Hash> {
    let about = &snapshot.about;
    let settings = (&spec.setup, &spec.setup_inputs, &about.scope, &about.hide, &about.shares);
    Ok(Hash::of(&serde_json::to_vec(&settings)?))
}

fn generations(rows: &Rows) -> Result<Vec<CacheGeneration>> {
    rows.setting(GENERATIONS)
}

/// The landings at which a task was dispatched that has no view yet.
pub(super) fn awaited(rows: &Rows) -> Result<HashSet<u64>> {
    let viewless = rows.unfinished()?.into_iter().filter(|task| task.backing.is_none());
    Ok(viewless.filter_map(|task| Some(task.dispatched?.landing)).collect())
}

/// Makes a generation the present one.
fn push(ledger: &Ledger, survive: Survive, generation: CacheGeneration) -> Result<()> {
    ledger.write(survive, |rows| {
        let mut kept = generations(rows)?;
        kept.retain(|it| it.files.is_some());
        if !kept.is_empty() {
            let awaited = awaited(rows)?;
            kept.retain(|it| awaited.contains(&it.landing));
        }
        kept.push(generation);
        rows.set(GENERATIONS, &kept)
    })
}

impl VerifyCache {
    /// Resets it first if `setup` has changed, or the user has changed a file that it would hide.
    pub fn open(res: &Resources, spec: &Spec, snapshot: &Snapshot) -> Result<Self> {
        let _span = tracing::debug_span!("verify cache").entered();
        let key = key(spec, snapshot)?;
        let present = res.ledger.read(generations)?.pop().filter(|it| it.key == key);
        let usable = present.and_then(|present| match &present.files {
            Some(files) => Some((present.epoch, WarmStart::on(&res.storage, files, snapshot)?)),
            None => Some((present.epoch, WarmStart::default())),
        });
        let (epoch, start) = match usable {
            Some(usable) => usable,
            None => {
                tracing::debug!("reset");
                let epoch = iop_overlay::unique();
                let empty = CacheGeneration { epoch, key, ..CacheGeneration::default() };
                push(&res.ledger, Survive::Crash, empty)?;
                (epoch, WarmStart::default())
            }
        };
        Ok(Self { epoch, key, start: start.into() })
    }

    pub fn reset(ledger: &Ledger) -> Result<()> {
        push(ledger, Survive::PowerCut, CacheGeneration::default())
    }

    /// How a candidate starts. `place` is as in [`CachedFiles`].
    pub fn start(
        &self,
        spec: &Spec,
        snapshot: &Snapshot,
        place: &Option<String>,
    ) -> Result<Arc<WarmStart>> {
        let fits = self.key == key(spec, snapshot)? && self.start.place == *place;
        Ok(if fits { self.start.clone() } else { Arc::default() })
    }

    /// Takes over what the candidate of the last landing left.
    pub fn advance(&self, ledger: &Ledger, files: Option<CachedFiles>) -> Result<()> {
        if files.is_none() && self.start.foundation().grafts.is_none() {
            return Ok(());
        }
        let landing = ledger.read(|rows| rows.last_landing())?;
        push(
            ledger,
            Survive::Crash,
            CacheGeneration { epoch: self.epoch, key: self.key, landing, files },
        )
    }

    /// What a dependent's view starts with: the cache as the landing that released it left it, so
    /// that nothing depends on when the view is made.
    pub(super) fn for_dependent(
        ledger: &Ledger,
        task: &Task,
        snapshot: &Snapshot,
    ) -> Result<Option<CachedFiles>> {
        let Some(pin) = task.dispatched.filter(|_| !task.predecessors.is_empty()) else {
            return Ok(None);
        };
        let (key, all) = (key(&task.spec, snapshot)?, ledger.read(generations)?);
        let found = all.into_iter().find(|it| it.landing == pin.landing && it.key == key);
        Ok(found.and_then(|it| it.files).filter(|files| files.place.is_none()))
    }
}

pub(super) fn files(rows: &Rows) -> Result<Vec<CachedFiles>> {
    Ok(generations(rows)?.into_iter().filter_map(|it| it.files).collect())
}
