//! Looking for work in a view that would not land, or would land as something else.

use super::history::TaskHistory;
use super::inspection::{Finding, Inspection};
use crate::Result;

/// At most one finding for each kind that blocks and one for each that does not, gravest first.
pub fn findings(inspection: &Inspection) -> Result<Vec<Finding>> {
    let _span = tracing::debug_span!("findings", view = inspection.view.name).entered();
    let mut all = Vec::new();
    for pinned in inspection.repositories() {
        let (history, operations) =
            (TaskHistory::read(inspection, pinned)?, inspection.operations_in(pinned)?);
        let mut departure = None;
        if let Some(history) = history {
            all.extend(history.findings(inspection.is_idle, &operations)?);
            departure = history.departure()?;
        }
        all.push(inspection.conflict_markers(pinned, &operations)?);
        all.extend(inspection.undone_work(pinned, &operations, departure)?);
        all.extend(inspection.untracked(pinned)?);
    }
    all.extend(inspection.moved_files()?);
    all.extend(inspection.other_checkouts()?);
    all.push(inspection.moved_submodules()?);

    all.retain(|it| !it.paths.is_empty() || !it.names.is_empty());
    all.sort_by_key(|it| (!it.blocks, it.kind));
    all.dedup_by(|later, first| {
        let is_same = (later.kind, later.blocks) == (first.kind, first.blocks);
        if is_same {
            first.paths.append(&mut later.paths);
            first.names.append(&mut later.names);
        }
        is_same
    });
    for finding in &mut all {
        finding.paths.sort();
        finding.paths.dedup();
        tracing::debug!(?finding.kind, finding.blocks, "found");
    }
    Ok(all)
}
