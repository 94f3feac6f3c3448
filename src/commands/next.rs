//! `iop-agent next`

use std::time::Duration;

use iop_integrator::next::{Action, Situation};
use iop_integrator::task::Role;
use iop_integrator::{Task, Workspace};
use iop_overlay::Result;
use serde_json::json;

use crate::output::{self, json, rows};
use crate::plan;
use crate::session::{DONE, Exit, Global, Intent};

/// Say the one thing to do next: the role, the command and the role's prompt; or COMPLETE
#[derive(clap::Args)]
pub struct Next {
    /// While another iop-agent is at work and there is nothing else to do, wait
    #[arg(long)]
    wait: bool,
}

impl Next {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let workspace = &global.open(Intent::Report)?.workspace;
        let mut situation = workspace.situation()?;
        while self.wait && situation.next().is_some_and(|next| next.1.is_wait()) {
            std::thread::sleep(Duration::from_millis(200));
            situation = workspace.situation()?;
        }
        let next = match situation.next() {
            None => undispatched(workspace, &situation)?.map(|action| (None, action)),
            next => next,
        };
        let (task, action) = next.map_or((None, None), |(task, action)| (task, Some(action)));
        let (view, prompt) = task
            .zip(action.as_ref())
            .map(|it| briefing(workspace, it.0, it.1.role))
            .unwrap_or_default();
        if global.json {
            let (complete, task) = (action.is_none(), task.map(Task::id));
            let schema = json::SCHEMA;
            output::json(
                &json!({"schema": schema, "complete": complete, "next": action, "task": task, "view": view, "prompt": prompt}),
            );
        } else {
            output::line(action.as_ref().map_or("COMPLETE".into(), rows::next_line));
            prompt.map(|prompt| output::line(format!("\n{}", output::plain(prompt.trim_end()))));
        }
        Ok(DONE)
    }
}

/// The workspace's plan is not complete while it has tasks that the ledger lacks.
fn undispatched(workspace: &Workspace, situation: &Situation) -> Result<Option<Action>> {
    let plan = plan::load(&workspace.root, None, &|id| situation.task(id).is_some())?;
    let new = plan.tasks.iter().filter(|spec| situation.task(&spec.id).is_none()).count() as u64;
    let reason = format!("dispatch {} of {}", output::count(new, "task"), plan::FILE_NAME);
    Ok((new > 0).then(|| Action::new(Role::Integrator, "run", reason)))
}

/// The view to work in, made ready, and the prompt; for the roles that have them.
fn briefing(workspace: &Workspace, task: &Task, role: Role) -> (Option<String>, Option<String>) {
    if !matches!(role, Role::Worker | Role::Reviewer | Role::Resolver) {
        return (None, None);
    }
    let view = workspace.open_view(task.id()).map_err(|error| workspace.notice(error.to_string()));
    let view = view.ok().map(|(_, view)| json::path(&view.path()));
    let prompt =
        workspace.preferences.templates.fill(role, task, view.as_deref().unwrap_or("its view"));
    (view, prompt)
}
