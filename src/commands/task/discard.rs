//! `iop-agent task discard`

use std::io::IsTerminal;

use iop_integrator::api::{Loss, PreflightVerdict, Reversibility};
use iop_overlay::{Error, Result};
use serde_json::json;

use crate::output::{self, field, json};
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

/// Drop a task from the queue, and keep only a checkpoint of its view; unlanded work needs confirming
#[derive(clap::Args)]
pub struct Discard {
    /// The task's id, or RUN/ID
    id: String,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Discard {
    pub fn run(self, global: &Global) -> Result<Exit> {
        iop_overlay::disk::drop_ballast(&global.locate()?.state);
        let (session, id) = (global.open(Intent::Change)?, &self.id);
        std::env::set_current_dir("/")?;
        let loss = match session.api.tasks().loss(id) {
            // A view that cannot be read any more must still be possible to get rid of.
            Err(error) if self.yes && !error.is_usage() => Loss::default(),
            loss => loss?,
        };
        if !loss.is_empty() {
            if !(self.yes && global.json) {
                self.show(&loss, global.json);
            }
            if !self.yes && !confirm(id, global.json)? {
                return Ok(UNFINISHED);
            }
        }
        session.conclude(&session.api.tasks().discard(id)?).map(|_| DONE)
    }

    fn show(&self, loss: &Loss, as_json: bool) {
        let (verdict, reversibility) =
            (PreflightVerdict::ConfirmationRequired, Reversibility::Irreversible);
        if as_json {
            let (operations, dependents) = (json::operations(&loss.operations), &loss.dependents);
            output::json(&json!({
                "schema": json::SCHEMA, "id": self.id, "verdict": verdict,
                "reversibility": reversibility, "operations": operations, "other": loss.other,
                "dependents": dependents,
            }));
            return;
        }
        field(
            "would lose",
            output::list(loss.operations.iter().map(|it| format!("{:7} {}", it.verb(), it.at))),
        );
        field("and", output::list(&loss.other));
        field("dependents", loss.dependents.join(", "));
        field(
            "reversibility",
            format!("{reversibility}; `iop-agent task diff {} > FILE` saves it first", self.id),
        );
        field("verdict", verdict);
    }
}

fn confirm(id: &str, as_json: bool) -> Result<bool> {
    if as_json || !std::io::stdin().is_terminal() {
        output::error(
            &Error::new(format!("{id} has unlanded work, so nothing was discarded"))
                .hint(format!("`iop-agent task discard {id} --yes` confirms it")),
        );
        return Ok(false);
    }
    Ok(matches!(&*output::ask(&format!("Discard {id}? [y/N]"))?, "y" | "yes"))
}
