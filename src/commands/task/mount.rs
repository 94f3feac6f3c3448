//! `iop-agent task path`, `mount` and `unmount`

use iop_overlay::Result;
use serde_json::json;

use crate::output::{self, json};
use crate::session::{DONE, Exit, Global, Intent};

pub fn path(global: &Global, id: &str, intent: Intent) -> Result<Exit> {
    let (_, view) = global.open(intent)?.api.tasks().mount(id)?;
    match global.json {
        true => _ = output::json(&json!({"id": id, "view": json::path(&view)})),
        false => output::path(&view),
    }
    Ok(DONE)
}

pub fn unmount(global: &Global, id: &str) -> Result<Exit> {
    let session = global.open(Intent::Change)?;
    std::env::set_current_dir("/")?;
    session.api.tasks().unmount(id)?;
    global.json.then(|| output::json(&json!({"id": id, "mounted": false})));
    Ok(DONE)
}
