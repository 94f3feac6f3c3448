//! The installed git: running it, and what it can do.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;

use bstr::{BString, ByteSlice};

use crate::snapshot::Installed;
use crate::{Context, Error, Result};
use iop_base::GIT_VARIABLES;

/// Earlier ones trust a monitor about submodules, or mishandle its directory entries.
const MONITOR_SINCE: (u32, u32) = (2, 37);

/// Runs git in `dir`, with no hook, and returns its output.
pub fn run(dir: &Path, arguments: &[&dyn AsRef<OsStr>], input: &[u8]) -> Result<BString> {
    let mut command = Command::new("git");
    command.current_dir(dir).args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor="]);
    for name in GIT_VARIABLES {
        command.env_remove(name);
    }
    if !input.is_empty() {
        let mut file = tempfile::tempfile()?;
        file.write_all(input).and_then(|()| file.rewind())?;
        command.stdin(file);
    }
    let output = command.args(arguments.iter().map(|it| it.as_ref())).output();
    let output = output.at("run git in", dir)?;
    if !output.status.success() {
        let (verb, cause) = (arguments[0].as_ref().display(), output.stderr.trim().as_bstr());
        return Err(Error::new(format!("git {verb} failed in {}: {cause}", dir.display())));
    }
    Ok(output.stdout.into())
}

impl Installed {
    /// Asks git for its version, unless it is the one that is `known`.
    pub fn find(known: Option<Self>) -> Self {
        use std::os::unix::fs::MetadataExt;
        let dirs = std::env::var_os("PATH").unwrap_or_default();
        let program = std::env::split_paths(&dirs).find_map(|dir| dir.join("git").metadata().ok());
        let file = program.map(|it| (it.ino(), it.ctime())).unwrap_or_default();
        known.filter(|known| known.file == file).unwrap_or_else(|| {
            let text = run(Path::new("/"), &[&"version"], b"").unwrap_or_default().to_string();
            let mut numbers = text.split([' ', '.', '\n']).filter_map(|word| word.parse().ok());
            let version = numbers.next().zip(numbers.next());
            Self { file, can_monitor: version >= Some(MONITOR_SINCE) }
        })
    }
}
