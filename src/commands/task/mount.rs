//! `iop-agent task path`, `mount` and `unmount`

use iop_overlay::{Result, View};
use serde_json::json;

use crate::output::{self, json};
use crate::session::{DONE, Exit, Global, Intent};

pub fn path(global: &Global, id: &str, intent: Intent) -> Result<Exit> {
    let (_, view) = global.open(intent)?.workspace.open_view(id)?;
    match global.json {
        true => _ = output::json(&json!({"id": id, "view": json::path(&view.path())})),
        false => output::path(&view.path()),
    }
    Ok(DONE)
}

pub fn unmount(global: &Global, id: &str) -> Result<Exit> {
    let workspace = &global.open(Intent::Change)?.workspace;
    std::env::set_current_dir("/")?;
    let _claim = workspace.require_claim(id)?;
    workspace.view(id)?.as_ref().map(View::unmount).transpose()?;
    global.json.then(|| output::json(&json!({"id": id, "mounted": false})));
    Ok(DONE)
}
