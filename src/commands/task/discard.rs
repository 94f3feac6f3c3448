//! `iop-agent task discard`

use std::io::IsTerminal;

use iop_integrator::api::{BulkVerb, Loss, PreflightVerdict, Reversibility};
use iop_overlay::{Error, Result};
use serde_json::json;

use crate::commands::arguments::TaskNames;
use crate::commands::change::change_each;
use crate::output::{self, field, json};
use crate::session::{Exit, Global, Session};
use iop_integrator::Task;

/// Drop a task from the queue, and keep only a checkpoint of its view; unlanded work needs confirming
#[derive(clap::Args)]
pub struct Discard {
    #[command(flatten)]
    names: TaskNames,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

impl Discard {
    pub fn run(self, global: &Global) -> Result<Exit> {
        iop_overlay::disk::drop_ballast(&global.locate()?.state);
        change_each(global, BulkVerb::Discard, &self.names, |session, id| self.discard(session, id))
    }

    fn discard(&self, session: &Session, id: &str) -> Result<Option<Task>> {
        let loss = match session.api.tasks().loss(id) {
            // A view that cannot be read any more must still be possible to get rid of.
            Err(error) if self.yes && !error.is_usage() => Loss::default(),
            loss => loss?,
        };
        if !loss.is_empty() {
            if !(self.yes && session.json) {
                Self::show(id, &loss, session.json);
            }
            if !self.yes && !confirm(id, session.json)? {
                return Ok(None);
            }
        }
        session.api.tasks().discard(id).map(Some)
    }

    fn show(id: &str, loss: &Loss, as_json: bool) {
        let (verdict, reversibility) =
            (PreflightVerdict::ConfirmationRequired, Reversibility::Irreversible);
        if as_json {
            let (operations, dependents) = (json::operations(&loss.operations), &loss.dependents);
            output::json(&json!({
                "schema": json::SCHEMA, "id": id, "verdict": verdict,
                "reversibility": reversibility, "operations": operations, "other": loss.other,
                "dependents": dependents,
            }));
            return;
        }
        field(
            "would lose",
            output::list(loss.operations.iter().map(|it| format!("{:7} {}", it.verb(), it.at))),
        );
        field("other work", output::list(&loss.other));
        field("dependents", loss.dependents.join(", "));
        field(
            "reversibility",
            format!(
                "{reversibility}, but `iop-agent task fork {} NEW` opens a copy until gc frees it",
                id
            ),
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
