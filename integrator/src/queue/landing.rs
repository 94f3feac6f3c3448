//! Landing a card.

use iop_overlay::{ChangeSet, Error, Hash, Result};

use super::{Card, drift};
use crate::land::{self, Outcome};
use crate::ledger::Landed;
use crate::task::{Blocker, now};
use crate::workspace::Locked;

impl Locked<'_> {
    /// Lands a card that has no blocker. Returns the blocker that the landing itself met.
    pub(super) fn land(&self, card: &Card, base: Hash) -> Result<Option<Blocker>> {
        let (task, dir) = (&card.task, self.state.change_sets());
        let hash = ChangeSet::name(base, card.operations());
        // With nothing to merge, what lands is the revision's own file.
        if !self.change_set_path(hash).exists() {
            ChangeSet::create(&dir, base, card.operations().to_vec(), &card.merged)?;
        }
        let landed = Landed {
            number: 0,
            nonce: format!("{:016x}", iop_overlay::unique()),
            task: task.id().into(),
            change_set: hash,
            skipped: Vec::new(),
            undo: card.undo,
            heads: card.heads.iter().map(|(id, head)| (id.clone(), head.commit.clone())).collect(),
            time: now(),
        };
        let (roots, tag) = (task.scope().roots(), serde_json::to_string(&landed)?);
        let landing = land::land(&self.state.landing(), &roots, &self.change_set_path(hash), &tag)?;
        let outcome = self.settle(landing)?.outcome;
        self.require_reconciled()?;
        match outcome {
            Outcome::Drift(obstacles) | Outcome::Failed(obstacles) => Ok(drift::blocker(obstacles)),
            Outcome::Landed => Ok(None),
            _ => {
                Err(Error::new("the landing was rolled back")
                    .hint("run `iop-agent integrate` again"))
            }
        }
    }
}
