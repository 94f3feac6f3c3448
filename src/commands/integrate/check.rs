//! `iop-agent integrate check`

use iop_integrator::next::{Action, Situation};
use iop_integrator::queue::{Card, Reversibility, Verdict};
use iop_integrator::spec::Drift;
use iop_integrator::task::{BlockerKind, Role, State};
use iop_overlay::{Operation, Result, Version};
use serde_json::json;

use crate::output::{self, field, json, list, rows};
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

const READ_BACK: &str =
    "every written path is read from the disk again and compared with its new hash";

pub fn check(global: &Global, id: &str) -> Result<Exit> {
    let workspace = &global.open(Intent::Report)?.workspace;
    let (card, situation) = (workspace.card(id)?, workspace.situation()?);
    let (task, revision) = (&card.task, card.task.revision().expect("a card is of a revision"));
    let dependents = workspace.ledger.read(|rows| rows.dependents(id))?;
    let dependents: Vec<_> = dependents.iter().map(|it| it.id()).collect();
    let reversibility = if dependents.is_empty() {
        Reversibility::Reversible
    } else {
        Reversibility::CompensatingOnly
    };
    let way_back = format!("iop-agent integrate undo {id}");
    let (verdict, next) = judge(&card, &situation);
    let targets = task.scope().roots().into_iter().filter(|(id, _)| card.heads.contains_key(id));
    let targets: Vec<_> = targets.map(|(id, root)| (id, json::path(&root))).collect();
    let blocker = card.blocker.as_ref().or(task.blocker.as_ref());

    if global.json {
        let targets: Vec<_> =
            targets.iter().map(|(id, root)| json!({"repository": id, "root": root})).collect();
        output::json(&json!({
            "schema": json::SCHEMA, "id": id, "revision": task.revisions.len(),
            "change_set": revision.change_set, "targets": targets,
            "operations": json::operations(card.operations()), "approval": task.approval,
            "guards": guards(&card), "checks": task.spec.checks, "dependents": dependents,
            "left_out": revision.left_out, "reversibility": reversibility, "way_back": way_back,
            "stale_if": stale_if(&card, &situation), "read_back": READ_BACK,
            "blocker": blocker.map(json::blocker), "verdict": verdict, "next": next,
        }));
    } else {
        field(
            "task",
            format!(
                "{id}, revision {}, change set {}",
                task.revisions.len(),
                revision.change_set.short()
            ),
        );
        field("targets", list(targets.iter().map(|it| &it.1)));
        field(
            "operations",
            if card.operations().is_empty() {
                "none".into()
            } else {
                list(card.operations().iter().map(operation))
            },
        );
        let unapproved = if task.spec.review.is_some() { "none yet" } else { "none needed" };
        field("approval", task.approval.as_ref().map_or(unapproved.into(), ToString::to_string));
        field("guards", list(guards(&card)));
        field("checks", list(task.spec.checks.iter().map(|it| format!("{}: {}", it.name, it.run))));
        field(
            "dependents",
            if dependents.is_empty() { "none".into() } else { dependents.join(", ") },
        );
        field(
            "left out",
            if revision.left_out.is_empty() { "nothing".into() } else { list(&revision.left_out) },
        );
        let rest = if dependents.is_empty() {
            ""
        } else {
            ", which does not recall the dependents that start"
        };
        field("reversibility", format!("{reversibility}: `{way_back}`{rest}"));
        field("stale if", list(stale_if(&card, &situation)));
        field("read-back", READ_BACK);
        field("blocker", list(blocker.map(|it| format!("{}: {}", it.kind, it.detail()))));
        field("verdict", verdict);
        rows::next(next.as_ref());
    }
    Ok(if verdict == Verdict::Ready { DONE } else { UNFINISHED })
}

fn operation(operation: &Operation) -> String {
    let short = |version: Option<Version>| version.map_or("absent".into(), |it| it.hash.short());
    format!(
        "{:7} {}  {} -> {}",
        operation.verb(),
        operation.at,
        short(operation.old),
        short(operation.new)
    )
}

/// The next action is the one that the task would have if the card's blocker were met now.
fn judge(card: &Card, situation: &Situation) -> (Verdict, Option<Action>) {
    let mut task = card.task.clone();
    if let Some(blocker) = card.blocker.clone().filter(|_| task.state.is_queued()) {
        if blocker.retry {
            let reason = "it would be blocked; `integrate retry` then accepts that";
            return (Verdict::Blocked, Some(Action::new(Role::Integrator, "integrate", reason)));
        }
        task.block(blocker);
    }
    let held =
        situation.holder(&task).is_some() || situation.paused || !situation.unreconciled.is_empty();
    let needs_word =
        task.blocker.as_ref().is_some_and(|it| it.retry && it.kind == BlockerKind::Scope);
    let verdict = match task.state {
        _ if card.blocker.is_some() => Verdict::Blocked,
        State::Queued | State::Verifying if !held => Verdict::Ready,
        State::Reviewing if !task.is_automatic() => Verdict::ConfirmationRequired,
        _ if needs_word => Verdict::ConfirmationRequired,
        _ => Verdict::Blocked,
    };
    (verdict, situation.action(&task))
}

fn guards(card: &Card) -> Vec<String> {
    let mut guards =
        vec!["each path holds the old version above, and no symlink leads to it".to_owned()];
    for (id, head) in &card.heads {
        let (name, branch) = (if id == "." { "the workspace" } else { id }, head.branch.as_deref());
        guards.push(format!(
            "{name} is on {}, with no merge or rebase under way",
            branch.unwrap_or("a detached HEAD")
        ));
    }
    guards
        .extend((card.task.spec.drift == Drift::Any).then(|| "no other source has changed".into()));
    guards
}

fn stale_if(card: &Card, situation: &Situation) -> Vec<String> {
    let task = &card.task;
    let ahead = situation.tasks.iter().filter(|it| it.is_in_line() && it.ordinal < task.ordinal);
    let ahead: Vec<_> = ahead.map(|it| it.id()).collect();
    let others = if ahead.is_empty() {
        String::new()
    } else {
        format!(" (ahead: {})", iop_integrator::task::some_of(&ahead))
    };
    let view = if task.spec.review.is_some() {
        "its view's source is edited"
    } else {
        "it is submitted again"
    };
    vec![
        format!("another task lands{others}"),
        "a target is edited, or its branch switched".into(),
        view.into(),
    ]
}
