//! A view's `.git/config`: the real settings, less what leads back to the real repository.

use std::path::Path;

use bstr::ByteSlice;
use gix::config::Source;

use crate::Result;
use crate::path::as_bytes;

/// What the user's own config may hold for some directories only, which a view is not among.
const IDENTITY: [&str; 6] = ["user", "author", "committer", "commit", "tag", "gpg"];

const DROPPED: [(&str, &str); 4] =
    [("extensions", "refStorage"), ("core", "worktree"), ("core", "fsmonitor"), ("lfs", "storage")];

/// An automatic repack would copy the whole history into the layer.
const PRIVATE: &str = "[core]\n\tbare = false\n\tsplitIndex = false\n\tignoreStat = false\n\
    \tfsmonitor =\n\tuntrackedCache = false\n[gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";

pub fn private(git: &gix::Repository, work_tree: &Path, common_dir: &Path) -> Result<Vec<u8>> {
    let (resolved, mut text) = (git.config_snapshot(), Vec::new());
    let hooks = resolved.trusted_path("core.hooksPath").ok().flatten().and_then(|hooks| {
        let in_git_dir = hooks.strip_prefix(common_dir).map(|rest| Path::new(".git").join(rest));
        in_git_dir.or(hooks.strip_prefix(work_tree).map(|rest| Path::new(".").join(rest))).ok()
    });
    let moved = hooks.as_ref().map(|_| ("core", "hooksPath"));
    for section in resolved.sections() {
        let (name, meta) = (section.header().name().to_ascii_lowercase(), section.meta());
        let is = |other: &&str| name == other.as_bytes();
        let kept = match meta.source {
            Source::Local | Source::Worktree => !["include", "includeif"].iter().any(is),
            _ => meta.level > 0 && IDENTITY.iter().any(is),
        };
        if !kept {
            continue;
        }
        let mut section = section.to_owned();
        for (_, key) in DROPPED.iter().chain(&moved).filter(|(name, _)| is(name)) {
            while section.to_mut().remove(key).is_some() {}
        }
        text.extend(section.to_ref().to_bstring().trim_end());
        text.push(b'\n');
    }
    text.extend(PRIVATE.bytes());
    if let Some(hooks) = hooks {
        let mut section = gix::config::File::default();
        section.set_raw_value("core.hooksPath", as_bytes(&hooks))?;
        section.write_to(&mut text)?;
    }
    Ok(text)
}
