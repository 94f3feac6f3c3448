//! `iop-agent task show`

use std::time::{Duration, UNIX_EPOCH};

use iop_integrator::api::{Receipt, Selection, TaskDetails, TryReport};
use iop_integrator::spec::Review;
use iop_integrator::task::{Revision, TimelineEntry};
use iop_overlay::Result;
use serde_json::json;

use crate::output::{self, field, json, list, rows};
use crate::session::{DONE, Exit, Global, Intent};

/// How many of its latest events are printed.
const TIMELINE: usize = 100;

pub fn show(global: &Global, id: &str) -> Result<Exit> {
    let api = &global.open(Intent::Report)?.api;
    let (reports, task) = (api.reports(), api.reports().task(id)?);
    let situation = reports.situation(Selection::Current(std::slice::from_ref(&task.key)))?;
    let TaskDetails { timeline, receipts, evidence } = reports.details(&task)?;
    let kept: Vec<_> = evidence.iter().map(|path| json::path(path)).collect();
    let gone: Vec<_> = task.kept.iter().flat_map(|it| &it.gone).collect();
    let tries = reports.tries(&task)?;
    if global.json {
        let revision = |(at, it): (usize, &Revision)| json!({"revision": at + 1, "change_set": it.change_set, "totals": it.totals});
        let mut report = json::task(api, &situation, &task);
        report["revisions"] = task.revisions.iter().enumerate().map(revision).collect();
        (report["schema"], report["spec"]) = (json::SCHEMA.into(), json!(task.spec));
        (report["approval"], report["receipts"]) = (json!(task.approval), json!(receipts));
        (report["log"], report["evidence"]) = (json::path(&reports.log(&task)).into(), kept.into());
        report["no_longer_kept"] = json!(gone);
        let entry =
            |it: &TimelineEntry| json!({"time": it.moment.time, "text": it.event.to_string()});
        report["tries"] = json!(tries);
        report["timeline"] = timeline.iter().map(entry).collect();
        output::json(&report);
        return Ok(DONE);
    }

    rows::table(api, &situation, &[&task]);
    field("name", task.full_name());
    let spec = &task.spec;
    let review = spec
        .review
        .as_ref()
        .map(|it| if let Review::Command(it) = it { it.to_string() } else { "manual".into() });
    for (label, text) in [
        ("prompt", &spec.prompt),
        ("run", &spec.run.as_ref().map(ToString::to_string)),
        ("selfcheck", &spec.selfcheck),
        ("review", &review),
    ] {
        field(label, text.as_deref().unwrap_or_default());
    }
    field("checks", list(spec.checks.iter().map(|it| format!("{}: {}", it.name, it.run))));
    field("after", spec.after.join(", "));
    field("on", list(&spec.on));
    field("tries", list(tries.iter().map(try_line)));
    field("paths", spec.paths.join(", "));
    field("view", reports.view(&task).map(|it| json::path(&it.path)).unwrap_or_default());
    let revisions = task.revisions.iter().zip(1..);
    field(
        "revisions",
        list(revisions.map(|(it, at)| {
            format!("{at}  {}  {}", it.change_set.short(), rows::totals(it.totals))
        })),
    );
    field("left out", list(task.revision().iter().flat_map(|it| &it.left_out)));
    field("settled", list(task.settlement.iter().map(|it| it.detail())));
    field("approval", list(&task.approval));
    field("receipts", list(receipts.iter().map(receipt)));
    let recent = &timeline[timeline.len().saturating_sub(TIMELINE)..];
    field("timeline", list(recent.iter().map(timeline_line)));
    field("checkpoints", list(task.checkpoints.iter().map(|it| &it.name)));
    field("not kept", list(gone));
    field("evidence", list(kept));
    field("blocker", list(task.blocker().map(|it| format!("{}: {}", it.kind, it.detail()))));
    rows::next(situation.action(&task).as_ref());
    Ok(DONE)
}

fn try_line(one: &TryReport) -> String {
    let size = one.totals.map(rows::totals).unwrap_or_default();
    let cost = one.cost.map(|cost| format!("  ${cost:.2}")).unwrap_or_default();
    let time = humantime::format_duration(Duration::from_secs(one.seconds)).to_string();
    format!("{:>2}  {size:18} {time:>7}{cost}  {}", one.number, one.outcome)
}

fn timeline_line(entry: &TimelineEntry) -> String {
    let time =
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(entry.moment.time));
    format!("{time}  {}", entry.event.to_string().replace('\n', " "))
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
