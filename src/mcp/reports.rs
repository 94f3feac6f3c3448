//! What the tools answer. Every text and list is bounded, since it all goes into a model's context.

use iop_integrator::api::{Selection, Situation};
use iop_integrator::task::Role;
use iop_integrator::{Api, Task};
use iop_overlay::{Error, Fault, Result};
use serde_json::{Value, json};

use super::arguments::{DiffArguments, LogArguments};
use crate::output::{json, plain, rows};
use crate::page::Page;

const PAGE_BYTES: usize = 20_000;
const PAGE_TASKS: usize = 40;
const LIST_ITEMS: usize = 20;
const LINE_BYTES: usize = 300;
const TEXT_BYTES: usize = 4_000;

/// Facts, and a text that is easier to read outside JSON.
pub struct Answer {
    pub facts: Value,
    pub text: Option<String>,
}

impl From<Value> for Answer {
    fn from(facts: Value) -> Self {
        Self { facts, text: None }
    }
}

/// Both ends of a long text: a conflict is told at the start, and a failure at the end.
fn bounded(text: &str, most: usize) -> String {
    let text = plain(text);
    if text.len() <= most {
        return text;
    }
    let (head, tail) =
        (text.floor_char_boundary(most / 2), text.ceil_char_boundary(text.len() - most / 2));
    format!("{} [{} bytes left out] {}", &text[..head], tail - head, &text[tail..])
}

pub fn line(text: impl ToString) -> String {
    bounded(&text.to_string(), LINE_BYTES)
}

pub fn paragraph(text: &str) -> String {
    bounded(text, TEXT_BYTES)
}

fn last<T>(items: &[T]) -> &[T] {
    &items[items.len().saturating_sub(LIST_ITEMS)..]
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    object
}

fn row(api: &Api, situation: &Situation, task: &Task) -> Value {
    let needs = situation.action(task).filter(|_| situation.needs_user(task));
    without_nulls(json!({
        "id": situation.name(task),
        "state": situation.stage(task),
        "detail": line(rows::detail(api, situation, task)),
        "cost": api.agents().status(task).and_then(|it| it.cost).map(|it| (it * 100.0).round() / 100.0),
        "needs": needs.map(|it| line(format!("{} ({})", it.command, it.reason))),
    }))
}

/// Those that need someone come first, and the finished last.
pub fn list(api: &Api, situation: &Situation, offset: usize) -> Value {
    let mut tasks = situation.listed();
    tasks.sort_by_cached_key(|it| {
        (!situation.needs_user(it), it.is_finished(), it.ordinal.unwrap_or(u64::MAX))
    });
    let page = tasks.iter().skip(offset).take(PAGE_TASKS);
    // Where a person would run iop-agent, the caller has a tool.
    let next = situation.next().map(|(_, it)| match it.role {
        Role::Integrator if it.command.ends_with(" integrate") => "call `land`".into(),
        Role::Integrator => "call `wait`".into(),
        _ => line(format!("{} ({})", it.command, it.reason)),
    });
    without_nulls(json!({
        "summary": rows::tally(tasks.iter().map(|it| situation.stage(it)), false),
        "paused": situation.paused.then_some(true),
        "tasks": page.map(|it| row(api, situation, it)).collect::<Vec<_>>(),
        "next_offset": offset.checked_add(PAGE_TASKS).filter(|next| *next < tasks.len()),
        "next": next,
    }))
}

pub fn task(api: &Api, name: &str) -> Result<Value> {
    let (reports, task) = (api.reports(), api.reports().task(name)?);
    let situation = reports.situation(Selection::Current(std::slice::from_ref(&task.key)))?;
    let (details, mut facts) = (reports.details(&task)?, row(api, &situation, &task));
    let receipts = last(&details.receipts).iter().filter(|it| !it.baseline);
    let timeline = last(&details.timeline).iter().map(|it| line(&it.event));
    facts["work"] = task.spec.work().map(paragraph).into();
    facts["view"] =
        reports.view(&task).filter(|it| it.mounted).map(|it| json::path(&it.path)).into();
    let said = api.agents().status(&task).and_then(|it| it.last_message);
    facts["last_message"] = said.as_deref().map(paragraph).into();
    facts["change_set"] = json!(task.revision().map(|it| it.change_set));
    facts["blocker"] =
        json!(task.blocker().map(|it| json!({"kind": it.kind, "detail": paragraph(&it.detail())})));
    facts["checks"] = receipts.map(|it| json!({"name": it.check, "passed": it.passed()})).collect();
    facts["timeline"] = timeline.collect();
    Ok(without_nulls(facts))
}

pub fn diff(api: &Api, arguments: &DiffArguments) -> Result<Answer> {
    let mut diff = api.reports().diff(&arguments.task, None)?;
    if let Some(path) = &arguments.path {
        let (scope, wanted) = (diff.task.scope(), path.trim_start_matches("./"));
        diff.operations.retain(|it| {
            let path = scope.workspace_path(&it.at).unwrap_or_default();
            iop_overlay::path::as_path(&path).starts_with(wanted)
        });
    }
    let page = Page::of_diff(&diff, arguments.offset, PAGE_BYTES)?;
    let left_out: Vec<_> = last(&diff.left_out).iter().map(line).collect();
    let facts = without_nulls(json!({
        "change_set": diff.change_set,
        "files": diff.operations.len(),
        "left_out": (!left_out.is_empty()).then_some(left_out),
        "next_offset": page.next,
    }));
    Ok(Answer { facts, text: Some(page.text()) })
}

pub fn log(api: &Api, arguments: &LogArguments) -> Result<Answer> {
    let logs = api.reports().logs(&api.reports().task(&arguments.task)?);
    let names: Vec<_> =
        logs.iter().map(|it| it.file_name().unwrap_or_default().to_string_lossy()).collect();
    let at = arguments.log.as_ref().map_or(Some(0), |log| names.iter().position(|it| it == log));
    let at = at.ok_or_else(|| {
        Error::of(Fault::NotFound, format!("{} has no such log", arguments.task))
            .hint(format!("it has {}", last(&names).join(", ")))
    })?;
    let page = Page::of_file(&logs[at], arguments.offset, PAGE_BYTES)?;
    let facts = json!({"logs": last(&names), "offset": page.offset, "next_offset": page.next});
    Ok(Answer { facts: without_nulls(facts), text: Some(plain(&page.text())) })
}
