//! Who is using a directory that is no mount, so that the kernel cannot say it is busy.

use std::fs;
use std::path::Path;

use crate::path::printable;
use crate::{Error, Result};

/// An error if another process has its directory, or a file open, below `root`.
pub(crate) fn refuse_in_use(root: &Path) -> Result<()> {
    let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten();
    for process in list(Path::new("/proc")) {
        let id = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok());
        let Some(id) = id.filter(|id| *id != std::process::id()) else { continue };
        let process = process.path();
        let files = list(&process.join("fd")).map(|entry| entry.path());
        let mut links = ["cwd", "exe"].map(|name| process.join(name)).into_iter().chain(files);
        if links.any(|link| fs::read_link(link).is_ok_and(|target| target.starts_with(root))) {
            let name = fs::read(process.join("comm")).unwrap_or_default();
            let (root, name) = (root.display(), printable(name.trim_ascii_end()));
            return Err(Error::new(format!("{root} is in use by process {id} ({name})"))
                .hint("leave that directory or end that process, then run this again"));
        }
    }
    Ok(())
}
