//! `iop-agent next`

use std::time::Duration;

use iop_overlay::Result;
use serde_json::json;

use crate::output::{self, json, rows};
use crate::session::{DONE, Exit, Global, Intent};

/// Say the one thing to do next: the role, the command and the role's prompt; or COMPLETE
#[derive(clap::Args)]
pub struct NextCommand {
    /// While another iop-agent is at work and there is nothing else to do, wait
    #[arg(long)]
    wait: bool,
}

impl NextCommand {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let session = global.open(Intent::Report)?;
        let ask = || session.api.reports().next(&session.default_plan());
        let mut step = ask()?;
        while self.wait && step.as_ref().is_some_and(|step| step.action.is_wait()) {
            std::thread::sleep(Duration::from_millis(200));
            step = ask()?;
        }
        let step = step.as_ref();
        let prompt = step.and_then(|it| it.prompt.as_ref());
        if global.json {
            let task = step.and_then(|it| it.task.as_ref());
            output::json(&json!({
                "schema": json::SCHEMA, "complete": step.is_none(), "next": step.map(|it| &it.action),
                "task": task.map(|it| it.id()), "run": task.map(|it| it.run),
                "view": step.and_then(|it| it.view.as_deref()).map(json::path), "prompt": prompt,
            }));
        } else {
            output::line(step.map_or("COMPLETE".into(), |it| rows::next_line(&it.action)));
            prompt.map(|prompt| output::line(format!("\n{}", output::plain(prompt.trim_end()))));
        }
        Ok(DONE)
    }
}
