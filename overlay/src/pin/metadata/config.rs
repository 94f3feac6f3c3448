//! A view's `.git/config`: what makes git's settings there those of the workspace, less what leads
//! back to the real repository.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;

use crate::Result;
use crate::git::Repository;
use crate::git::config::{GitSetting, SettingSource, render};
use crate::path::as_bytes;

const DROPPED: [&str; 4] =
    ["extensions.refstorage", "core.worktree", "core.fsmonitor", "lfs.storage"];

/// Lists in which a repeated value would be used twice. An empty value starts them afresh.
const RESTARTED: [&str; 3] = ["helper", "extraheader", "pushoption"];

/// An automatic repack would copy the whole history into the layer. A freeze reads the reflog.
const PRIVATE: &str = "[core]\n\tbare = false\n\tsplitIndex = false\n\tignoreStat = false\n\
    \tlogAllRefUpdates = true\n\tfsmonitor =\n\tuntrackedCache = false\n\
    [gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n";

/// Git prints this as the name of a repository that it cannot find.
const NO_PUSH: &str = "/dev/null/iop-agent does not push from this view, whose commits hold your \
    uncommitted work. Run `iop-agent task branch` in the workspace, and push that branch. ";

/// `has_uncommitted` says that the view starts on a synthetic commit.
pub fn private(
    repository: &Repository,
    common_dir: &Path,
    has_uncommitted: bool,
) -> Result<Vec<u8>> {
    // A copy that the user owns would be no repository without the settings that git refuses here.
    let all = match repository.is_trusted()? {
        true => repository.settings()?.to_vec(),
        false => repository.ask(true)?,
    };
    let from = |source| all.iter().filter(move |it| it.source == source);
    // A condition on the workspace's path may not hold at the view's. So each key that one sets is
    // repeated here with all its values, in git's order.
    let mut settings = Vec::new();
    for key in from(SettingSource::Conditional).map(|it| &it.key).collect::<BTreeSet<_>>() {
        let is_users = |it: &&GitSetting| {
            it.key == *key && matches!(it.source, SettingSource::User | SettingSource::Conditional)
        };
        if RESTARTED.iter().any(|name| key.ends_with(format!(".{name}").as_bytes())) {
            settings.push(GitSetting::new(key, ""));
        }
        settings.extend(all.iter().filter(is_users).cloned());
    }
    settings.extend(from(SettingSource::Repository).cloned());
    settings.retain(|it| DROPPED.iter().all(|key| it.key != *key));

    if let Ok(Some(hooks)) =
        repository.configured()?.config_snapshot().trusted_path("core.hooksPath")
        && (!hooks.is_optional() || hooks.exists())
    {
        let in_git_dir = hooks.strip_prefix(common_dir).map(|rest| Path::new(".git").join(rest));
        let in_tree =
            hooks.strip_prefix(&repository.work_tree).map(|rest| Path::new(".").join(rest));
        if let Ok(hooks) = in_git_dir.or(in_tree) {
            settings.retain(|it| it.key != "core.hookspath");
            settings.push(GitSetting::new("core.hookspath", as_bytes(&hooks)));
        }
    }
    if has_uncommitted {
        refuse_pushes(&all, &mut settings);
    }
    Ok([render(&settings), PRIVATE.into()].concat())
}

/// Every commit made in the view has the user's uncommitted files in its tree, also after an amend
/// or a rebase. A hook would not do: `--no-verify` and `core.hooksPath` pass it by.
fn refuse_pushes(all: &[GitSetting], settings: &mut Vec<GitSetting>) {
    settings.retain(|it| !matches!(it.parts(), (b"remote", _, b"pushurl")));
    // A longer rule of the user's would win over the one for all URLs, but not over a `pushurl`.
    let remotes = all.iter().filter_map(|it| match it.parts() {
        (b"remote", Some(name), b"url") => Some(name),
        _ => None,
    });
    for name in remotes.collect::<BTreeSet<_>>() {
        settings.push(GitSetting::new([b"remote.", name, b".pushurl"].concat(), NO_PUSH));
    }
    settings.push(GitSetting::new(format!("url.{NO_PUSH}.pushinsteadof"), ""));
}

/// Whether a private git directory's config has the refusal.
pub fn refuses_pushes(git_dir: &Path) -> bool {
    std::fs::read(git_dir.join("config")).is_ok_and(|it| it.contains_str(NO_PUSH))
}

/// Config that refuses pushes when it is read after the repository's own, where a `pushurl` cannot
/// be dropped.
pub fn refusing_pushes(repository: &Repository) -> Result<Vec<u8>> {
    let (all, mut refusals, mut settings) = (repository.settings()?, Vec::new(), Vec::new());
    refuse_pushes(all, &mut refusals);
    let of_remotes = |name: &'static [u8]| {
        let named = all.iter().filter(move |it| it.parts().0 == b"remote" && it.parts().2 == name);
        named.filter_map(|it| Some((&it.key, it.value.as_ref()?)))
    };
    for (key, url) in of_remotes(b"pushurl") {
        // An empty value clears the list since git 2.46. A redirection would catch a fetch too.
        settings.push(GitSetting::new(key, ""));
        if !of_remotes(b"url").any(|(_, fetched)| fetched.starts_with(url)) {
            settings.push(GitSetting::new(format!("url.{NO_PUSH}.insteadof"), url));
        }
    }
    Ok(render(settings.iter().chain(&refusals)))
}
