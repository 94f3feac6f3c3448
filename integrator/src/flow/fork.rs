//! New tasks that start as copies of another's view.

use iop_overlay::layer::Checkpoint;
use iop_overlay::{Result, View};

use super::{checkpoints, start};
use crate::ledger::Survive;
use crate::resources::Resources;
use crate::spec::{Check, Isolation, KeptTemplate, Overrides, Spec};
use crate::task::{Task, TaskCheckpoint, TaskEvent, TaskKey};
use crate::workspace_lock::WorkspaceLock;
use crate::{kept, rules, views};

/// Adds open, deferred tasks that stand on a checkpoint of `source`, or on its view as it is now.
/// Their views are made when they are first entered.
pub fn fork(
    res: &Resources,
    source: &Task,
    at: Option<&str>,
    specs: Vec<Spec>,
) -> Result<Vec<TaskKey>> {
    let (state, ids) = (&res.storage.state, Vec::from_iter(specs.iter().map(|it| it.id.clone())));
    let has_view = View::open(state, source.key.as_str())?.is_some();
    let at = at.map(|name| checkpoints::named(source, name)).transpose()?;
    let (mut checkpoint, sealed) = match at.or(source.starting_checkpoint().filter(|_| !has_view)) {
        Some(checkpoint) => (checkpoint.clone(), Checkpoint::open(state, checkpoint.id)?),
        None => {
            let view = views::enter(res, &source.key)?;
            let sealed = view.seal()?;
            (kept::describe(&res.ledger.task(&source.key)?, &view, "now".into(), &sealed)?, sealed)
        }
    };
    if source.is_finished() && source.start == Some(checkpoint.id) {
        // An undo may have taken its work out of the workspace since.
        checkpoint.inherited = source.inherited.clone();
    }
    if iop_guard::has_outside_environment(&res.root) {
        checkpoint.set_up.clear();
    }
    let from = format!("{} at {}", source.full_name(), checkpoint.name);
    let checkpoint = TaskCheckpoint { name: "fork".into(), role: None, ..checkpoint };
    let isolation = Some(Isolation::from(sealed.recipe(state)?.backing));
    // A fork is in no plan, and holds work that its source's plan would have verified.
    let verify = source.spec.verify().filter(|own| specs.iter().any(|it| it.verify() != Some(own)));
    let is_extra = |check: &&Check| {
        Some(&check.run) != source.spec.verify()
            && specs.iter().any(|it| !it.checks.contains(check))
    };
    let checks = source.spec.checks.iter().filter(is_extra).cloned().collect();
    // A try lacks the manual review that its task has.
    let tried = source.try_of.as_ref().map(|it| res.ledger.task(&it.task)).transpose()?;
    let review = tried.as_ref().unwrap_or(source).spec.review.clone();
    let review = review.filter(|own| specs.iter().any(|it| it.review.as_ref() != Some(own)));
    let text = rules::present_templates(res, source)?.reviewer;
    let reviewer_template =
        (text != res.rulebook.preferences.templates.reviewer).then_some(KeptTemplate { text });
    let verify = verify.cloned();
    let overrides = Overrides {
        isolation,
        verify,
        checks,
        review,
        reviewer_template,
        ..source.overrides.clone()
    };

    let _locked = WorkspaceLock::take(res)?;
    res.ledger.write(Survive::PowerCut, |rows| {
        let run = start::by_hand(rows, &ids)?;
        rows.enter_run(&run)?;
        // A fork holds the same work of others, so it may land only when its source could.
        let stacking = source.stacked.filter(|it| !it.landed && !source.is_finished());
        let add = |spec| {
            let spec = Spec { on: source.spec.on.clone().filter(|_| stacking.is_some()), ..spec };
            let before = source.predecessors.clone();
            let key = rows.add(run.number, spec, &overrides, before, &source.options)?.key.clone();
            rows.append(
                &key,
                TaskEvent::Dispatched { pin: checkpoint.pin, deferred: true, inherited: None },
            )?;
            if let Some(stacking) = stacking {
                let (on, inherited) = (Some(stacking.change_set), checkpoint.inherited.clone());
                rows.append(&key, TaskEvent::Stacked { on, inherited })?;
            }
            let (from, checkpoint) = (from.clone(), checkpoint.clone().into());
            rows.append(&key, TaskEvent::Forked { from, checkpoint }).map(|_| key)
        };
        specs.into_iter().map(add).collect()
    })
}
