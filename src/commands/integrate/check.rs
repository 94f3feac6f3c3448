//! `iop-agent integrate check`

use iop_integrator::api::{LandingPlan, Preflight, PreflightVerdict};
use iop_integrator::spec::Drift;
use iop_overlay::{Operation, Result, Version};
use serde_json::json;

use crate::output::{self, field, json, list, rows};
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

const READ_BACK: &str =
    "every written path is read from the disk again and compared with its new hash";

pub fn check(global: &Global, id: &str) -> Result<Exit> {
    let preflight = global.open(Intent::Report)?.api.reports().preflight(id)?;
    let Preflight { plan, dependents, ahead, reversibility, verdict, next } = preflight;
    let (task, revision) = (&plan.task, plan.task.revision().expect("a plan is of a revision"));
    let way_back = format!("iop-agent integrate undo {id}");
    let targets = task.scope().roots().into_iter().filter(|(id, _)| plan.heads.contains_key(id));
    let targets: Vec<_> = targets.map(|(id, root)| (id, json::path(&root))).collect();
    let blocker = plan.blocker.as_ref().or(task.blocker());

    if global.json {
        let targets: Vec<_> =
            targets.iter().map(|(id, root)| json!({"repository": id, "root": root})).collect();
        output::json(&json!({
            "schema": json::SCHEMA, "id": task.id(), "revision": task.revisions.len(),
            "change_set": revision.change_set, "targets": targets,
            "operations": json::operations(plan.operations()), "approval": task.approval,
            "guards": guards(&plan), "checks": task.spec.checks, "dependents": dependents,
            "left_out": revision.left_out, "reversibility": reversibility, "way_back": way_back,
            "settled": json::settled(plan.settlement()),
            "stale_if": stale_if(&plan, &ahead), "read_back": READ_BACK,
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
            if plan.operations().is_empty() {
                "none".into()
            } else {
                list(plan.operations().iter().map(operation))
            },
        );
        field("settled", list(plan.settlement().map(|it| format!("{it}\n{}", it.detail()))));
        let unapproved = if task.spec.review.is_some() { "none yet" } else { "none needed" };
        field("approval", task.approval.as_ref().map_or(unapproved.into(), ToString::to_string));
        field("guards", list(guards(&plan)));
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
        field("stale if", list(stale_if(&plan, &ahead)));
        field("read-back", READ_BACK);
        field("blocker", list(blocker.map(|it| format!("{}: {}", it.kind, it.detail()))));
        field("verdict", verdict);
        rows::next(next.as_ref());
    }
    Ok(if verdict == PreflightVerdict::Ready { DONE } else { UNFINISHED })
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

fn guards(plan: &LandingPlan) -> Vec<String> {
    let mut guards =
        vec!["each path holds the old version above, and no symlink leads to it".to_owned()];
    for (id, head) in &plan.heads {
        let (name, branch) = (if id == "." { "the workspace" } else { id }, head.branch.as_deref());
        guards.push(format!(
            "{name} is on {}, with no merge or rebase under way",
            branch.unwrap_or("a detached HEAD")
        ));
    }
    guards
        .extend((plan.task.spec.drift == Drift::Any).then(|| "no other source has changed".into()));
    guards
}

fn stale_if(plan: &LandingPlan, ahead: &[String]) -> Vec<String> {
    let task = &plan.task;
    let others = if ahead.is_empty() {
        String::new()
    } else {
        format!(" (ahead: {})", iop_integrator::task::some_of(ahead))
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
