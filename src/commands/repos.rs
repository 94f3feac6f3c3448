//! `iop-agent repos`

use iop_overlay::path::{exact, printable};
use iop_overlay::{RepoPath, Result, git};
use serde_json::json;

use crate::output;
use crate::session::{DONE, Exit, Global, Intent};

/// Show the project's repositories in landing order, or those of one task and its checks
#[derive(clap::Args)]
pub struct Repos {
    /// A task's id
    id: Option<String>,
}

impl Repos {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let mut session = global.open(Intent::Report)?;
        let (spec, scope) = match &self.id {
            Some(id) => {
                session.api.reports().task(id).map(|it| (it.spec.clone(), it.scope().clone()))?
            }
            None => {
                session.adopt(crate::plan::settings(session.api.root())?);
                (session.settings.defaults.clone(), session.pin_options()?.scope)
            }
        };
        let mut rows = Vec::new();
        let width = scope.repositories.iter().map(|it| it.id.len()).max().unwrap_or(0);
        for repository in &scope.repositories {
            let (id, Some(access)) = (&repository.id, spec.access(&scope, &repository.id)) else {
                continue;
            };
            let mut path = scope.workspace_path(&RepoPath::new(id, ""))?;
            if path.is_empty() {
                path = ".".into();
            }
            let head = git::Repository::open(&scope.real(&repository.root))?.head()?;
            let checks = spec.checks.iter().filter(|check| check.depends_on(id));
            let checks: Vec<_> = checks.map(|check| check.name.as_str()).collect();
            rows.push(json!({"id": id, "path": exact(&path), "access": access, "head": head, "checks": checks}));
            if !global.json {
                let (access, branch) =
                    (json!(access), head.branch.as_deref().unwrap_or("detached"));
                let checks = if checks.is_empty() {
                    String::new()
                } else {
                    format!("; checks: {}", checks.join(", "))
                };
                let access = access.as_str().unwrap_or_default();
                output::line(output::plain(&format!(
                    "  {id:width$}  {access:5}  {}  (on {branch}{checks})",
                    printable(&path)
                )));
            }
        }
        global
            .json
            .then(|| output::json(&json!({"schema": output::json::SCHEMA, "repositories": rows})));
        Ok(DONE)
    }
}
