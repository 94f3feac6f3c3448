//! Lets ssh read its settings in a user namespace.
//!
//! ssh refuses an included file that belongs to neither the user nor root, and root has no number
//! in the namespace. So the task sees a copy of each such file, which is the user's.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::places;
use crate::sandbox::Sandbox;
use crate::scratch;
use crate::substitutes::Substitutes;
use iop_base::Result;

pub(crate) fn adopt_settings(sandbox: &Sandbox, substitutes: &mut Substitutes) -> Result<()> {
    let (system, user) = (PathBuf::from("/etc/ssh"), places::home().join(".ssh"));
    let unchecked = system.join("ssh_config");
    // Each file, and the directory that its relative includes start from.
    let mut pending = vec![(unchecked.clone(), &system), (user.join("config"), &user)];
    let mut seen = Vec::new();
    while let Some((file, base)) = pending.pop() {
        let Ok(real) = file.canonicalize() else { continue };
        let (Ok(metadata), false) = (real.metadata(), seen.contains(&real)) else { continue };
        let Some(text) = metadata.is_file().then(|| fs::read(&real).ok()).flatten() else {
            continue;
        };
        pending.extend(includes(&String::from_utf8_lossy(&text), base).map(|it| (it, base)));
        // One that others can write is refused outside the task too.
        if file != unchecked && metadata.uid() == 0 && metadata.mode() & 0o022 == 0 {
            substitutes.binds.push((copy(sandbox, &text)?, real.clone()));
        }
        seen.push(real);
    }
    Ok(())
}

fn includes(text: &str, base: &Path) -> impl Iterator<Item = PathBuf> {
    let lines = text.lines().filter_map(|line| line.trim_start().split_once([' ', '\t', '=']));
    let lists = lines.filter(|(key, _)| key.eq_ignore_ascii_case("include"));
    let patterns = lists.filter_map(|(_, list)| shlex::split(list.trim_start_matches([' ', '='])));
    let patterns = patterns.flatten().map(|it| base.join(places::expand_home(&it)));
    patterns.filter_map(|it| glob::glob(it.to_str()?).ok()).flatten().flatten()
}

fn copy(sandbox: &Sandbox, text: &[u8]) -> Result<PathBuf> {
    // Named by its content, so that it never changes under a running command.
    let copy = sandbox.scratch.join(format!("ssh-{}", blake3::hash(text)));
    scratch::write_once(&copy, text).map(|()| copy)
}
