//! `iop-agent init`

use std::fs::File;
use std::io::Write;

use iop_overlay::{Context, Error, Result};

use crate::session::{DONE, Exit, Global};
use crate::{output, plan};

/// Write a commented iop.toml, with a verify command that fits the project
#[derive(clap::Args)]
pub struct Init {}

impl Init {
    pub fn run(self, global: &Global) -> Result<Exit> {
        let root = global.locate()?.root;
        let path = root.join(plan::FILE_NAME);
        if path.symlink_metadata().is_ok() {
            return Err(Error::usage(format!("{} exists", path.display()))
                .hint("edit it, or move it away first"));
        }
        let text = plan::starter(&root);
        File::create_new(&path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .at("write", &path)?;
        let agents = Vec::from_iter(iop_agents::installed().iter().map(ToString::to_string));
        match global.json {
            true => output::json(
                &serde_json::json!({"path": output::json::path(&path), "agents": agents}),
            ),
            false => output::line(format!(
                "wrote {}: add tasks to it, then run `iop-agent run`",
                plan::FILE_NAME
            )),
        };
        if let Some(first) = agents.first().filter(|_| !global.json) {
            output::line(format!(
                "found {}: take the # from its `agent` line, or try `iop-agent run --agent {first} -p TEXT`",
                agents.join(", ")
            ));
        }
        Ok(DONE)
    }
}
