//! `iop-agent task show`

use std::fs;

use iop_integrator::ledger::Receipt;
use iop_integrator::spec::Review;
use iop_integrator::task::Revision;
use iop_overlay::Result;
use serde_json::json;

use crate::output::{self, field, json, list, rows};
use crate::session::{DONE, Exit, Global, Intent};

pub fn show(global: &Global, id: &str) -> Result<Exit> {
    let workspace = &global.open(Intent::Report)?.workspace;
    let (task, situation) = (workspace.task(id)?, workspace.situation()?);
    let receipts = workspace.ledger.read(|rows| rows.receipts_of(id))?;
    let kept =
        fs::read_dir(workspace.task_dir(id)).into_iter().flatten().flatten().map(|it| it.path());
    let kept = kept
        .filter(|it| it.ends_with("ignored") || it.extension().is_some_and(|it| it == "bundle"));
    let kept: Vec<_> = kept.map(|path| json::path(&path)).collect();
    if global.json {
        let revision = |(at, it): (usize, &Revision)| json!({"revision": at + 1, "change_set": it.change_set, "totals": it.totals});
        let mut report = json::task(workspace, &situation, &task);
        report["revisions"] = task.revisions.iter().enumerate().map(revision).collect();
        (report["schema"], report["spec"]) = (json::SCHEMA.into(), json!(task.spec));
        (report["approval"], report["receipts"]) = (json!(task.approval), json!(receipts));
        (report["log"], report["evidence"]) =
            (json::path(&workspace.log_path(id)).into(), kept.into());
        output::json(&report);
        return Ok(DONE);
    }

    rows::table(workspace, &situation, &[&task]);
    let spec = &task.spec;
    let review = spec
        .review
        .as_ref()
        .map(|it| if let Review::Command(it) = it { it.clone() } else { "manual".into() });
    for (label, text) in [
        ("prompt", &spec.prompt),
        ("run", &spec.run),
        ("selfcheck", &spec.selfcheck),
        ("review", &review),
    ] {
        field(label, text.as_deref().unwrap_or_default());
    }
    field("checks", list(spec.checks.iter().map(|it| format!("{}: {}", it.name, it.run))));
    field("after", spec.after.join(", "));
    field("paths", spec.paths.join(", "));
    field("view", workspace.view(id)?.map(|it| json::path(&it.path())).unwrap_or_default());
    let revisions = task.revisions.iter().zip(1..);
    field(
        "revisions",
        list(revisions.map(|(it, at)| {
            format!("{at}  {}  {}", it.change_set.short(), rows::totals(it.totals))
        })),
    );
    field("left out", list(task.revision().iter().flat_map(|it| &it.left_out)));
    field("approval", list(&task.approval));
    field("receipts", list(receipts.iter().map(receipt)));
    field("evidence", list(kept));
    field("blocker", list(task.blocker.iter().map(|it| format!("{}: {}", it.kind, it.detail()))));
    rows::next(situation.action(&task).as_ref());
    Ok(DONE)
}

fn receipt(receipt: &Receipt) -> String {
    let result =
        receipt.exit_status.map_or("did not finish".into(), |status| format!("exited {status}"));
    let tree = if receipt.baseline { "without the change set, " } else { "" };
    let (fingerprint, seconds) =
        (receipt.fingerprint.short(), receipt.milliseconds as f64 / 1000.0);
    format!(
        "{} {result} {tree}on {fingerprint} in {seconds:.1}s\n  {}",
        receipt.check,
        receipt.log.display()
    )
}
