//! `iop-agent integrate recover`

use std::io::IsTerminal;

use iop_integrator::api::{Selection, SettledLanding};
use iop_integrator::land::{Choice, ItemState, Outcome};
use iop_overlay::{Error, RepoPath, Result};
use serde_json::json;

use crate::output::{self, json, rows};
use crate::session::{DONE, Exit, Global, Intent, UNFINISHED};

/// Show what an interrupted landing left, and settle its reconcile-required files
#[derive(clap::Args)]
pub struct Recover {
    /// Keep what is now at PATH
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    keep: Vec<String>,
    /// Put back PATH's version from before the landing; what is there now is saved
    #[arg(long, value_name = "PATH", allow_hyphen_values = true)]
    restore: Vec<String>,
}

impl Recover {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let api = &global.open(Intent::Change)?.api;
        let survey = || api.reports().situation(Selection::Current(&[]));
        let waiting = survey()?.unreconciled;
        let mut choices = self.choices(&waiting)?;
        if choices.is_empty() && !global.json && std::io::stdin().is_terminal() {
            for at in waiting {
                let question = format!(
                    "{at} is neither the old nor the new version. [k]eep it, [r]estore the old, or [s]kip?"
                );
                match &*output::ask(&question)? {
                    "k" | "keep" => choices.push((at, Choice::Keep)),
                    "r" | "restore" => choices.push((at, Choice::Restore)),
                    _ => {}
                }
            }
        }
        let found = api.queue().reconcile(&choices)?.or(api.recovered.clone());
        let situation = survey()?;
        let next = situation.next().map(|next| next.1);
        if global.json {
            output::json(&json!({"schema": json::SCHEMA, "landing": found, "next": next}));
        } else {
            print(found.as_ref());
            match situation.unreconciled.first() {
                None => rows::next(next.as_ref()),
                Some(at) => {
                    let path = shlex::try_quote(&at.to_string()).unwrap_or_default().into_owned();
                    output::line(format!(
                        "NEXT: iop-agent integrate recover --keep {path}   (user: or --restore it)"
                    ));
                }
            }
        }
        Ok(if situation.unreconciled.is_empty() { DONE } else { UNFINISHED })
    }

    /// A path is named as this command prints it.
    fn choices(&self, waiting: &[RepoPath]) -> Result<Vec<(RepoPath, Choice)>> {
        let named = self.keep.iter().map(|it| (it, Choice::Keep));
        let find = |(name, choice): (&String, Choice)| {
            let at = waiting.iter().find(|at| at.to_string() == *name || at.exact() == *name);
            at.map(|at| (at.clone(), choice)).ok_or_else(|| {
                Error::usage(format!("{name} is not reconcile-required"))
                    .hint("`iop-agent integrate recover` lists the files that are")
            })
        };
        named.chain(self.restore.iter().map(|it| (it, Choice::Restore))).map(find).collect()
    }
}

fn print(found: Option<&SettledLanding>) {
    let Some(SettledLanding { task, outcome, items }) = found else {
        output::line("no landing was interrupted");
        return;
    };
    let mut items: Vec<_> = items.iter().collect();
    items.sort_by_key(|item| item.state != ItemState::ReconcileRequired);
    output::line(output::list(items.iter().map(|item| {
        let note = item.note.as_ref().map(|note| format!("  ({note})")).unwrap_or_default();
        output::plain(&format!("  {:18}  {}{note}", item.state.name(), item.at))
    })));
    output::line(match outcome {
        Outcome::Landed => format!("the landing of {task} is complete"),
        Outcome::ReconcileRequired => {
            format!("the landing of {task} is rolled back, but for the files that need your word")
        }
        _ => format!("the landing of {task} is rolled back"),
    });
}
