//! Directories with no record: what a command left that was killed as it made or removed a view.

use std::fs::{self, File};

use super::sweep::Sweep;
use crate::fuse::Mount;
use crate::view::{RECORD, View};
use crate::{Context, Hash, Result, State};

impl View {
    /// Unmounts and removes them, unless some view is being made or removed just now.
    pub fn sweep_remains(state: &State, sweep: &mut Sweep) -> Result<()> {
        let views = File::open(state.views()).at("open", state.views())?;
        if views.try_lock().is_err() {
            return Ok(());
        }
        let entries = fs::read_dir(state.views()).at("list", state.views())?.flatten();
        let dirs = entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
        for dir in
            dirs.map(|it| it.path()).filter(|it| matches!(it.join(RECORD).try_exists(), Ok(false)))
        {
            let elsewhere = state.mounts().map(|it| it.join(dir.file_name().unwrap_or_default()));
            let elsewhere = elsewhere.filter(|it| it.exists());
            let holder = elsewhere.as_ref().unwrap_or(&dir);
            for point in fs::read_dir(holder).at("list", holder)?.flatten().map(|it| it.path()) {
                // Its layer is not known. The server ends with the mount, and gc frees the layer.
                let (state, snapshot, layer) = (state.clone(), Hash::default(), "unknown".into());
                let mount = Mount {
                    state,
                    snapshot,
                    layer,
                    point,
                    home: dir.clone(),
                    allow_other: false,
                    is_for_others: false,
                };
                if !sweep.dry_run && mount.is_attached() {
                    mount.unmount()?;
                }
            }
            elsewhere.iter().chain([&dir]).try_for_each(|dir| sweep.remove("views", dir))?;
        }
        Ok(())
    }
}
