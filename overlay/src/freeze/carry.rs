//! Carrying a task's caches and commits from its view into a view of a later snapshot.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use bstr::{BString, ByteSlice};

use super::frozen::Frozen;
use super::inspection::{Inspection, REFS, real_commits};
use crate::git::config::SettingSource;
use crate::git::{Repository, run_in_view};
use crate::pin::metadata;
use crate::view::checkout;
use crate::{Context, Result, Snapshot, View, path};

/// Below this, a view keeps the history that each sync left behind.
const BEFORE_SYNC: &str = "refs/before-sync";

impl Frozen {
    /// The outermost tree paths that were written and will not land: what a graft is to take.
    pub fn caches(&self, snapshot: &Snapshot) -> Vec<BString> {
        let is_pinned = |root: &[u8]| {
            snapshot.about.repositories.iter().any(|it| it.root == root && !it.ignored)
        };
        let git_dirs = self.git.iter().filter_map(|tree_path| {
            let depth = path::names(tree_path).position(|name| name == b".git")?;
            let root = Vec::from_iter(path::names(tree_path).take(depth)).join(&b'/');
            (!is_pinned(&root)).then(|| path::join(&root, b".git"))
        });
        let roots = self.left_out.iter().map(|it| it.path.clone()).chain(git_dirs);
        Vec::from_iter(BTreeSet::from_iter(roots.chain(self.outside.iter().cloned())))
    }
}

impl View {
    /// Fetches the stashes, branches, tags and commits that the task made in its view `from`.
    /// Returns the name that its HEAD has here, if that had commits of its own.
    pub fn carry_commits(
        &self,
        from: &View,
        earlier: &Snapshot,
        frozen: &Frozen,
    ) -> Result<Option<String>> {
        let (inspection, mut named) = (Inspection::new(from, earlier, frozen), None);
        // A linked worktree's commits are in the real repository, on a branch that stays.
        for pinned in inspection.repositories().filter(|it| !checkout::is_linked(from, it)) {
            let Some(repository) = inspection.changed(pinned, &REFS) else { continue };
            let (old, new) = (&repository.work_tree, path::under(&self.root(), &pinned.root));
            if !new.join(".git").exists() {
                continue;
            }
            let list = ["for-each-ref", "--format=%(objectname) %(refname)"];
            let (theirs, ours) = (
                run_in_view(old, &list, b"")?.to_string(),
                run_in_view(&new, &list, b"")?.to_string(),
            );
            let ours =
                BTreeSet::from_iter(ours.lines().filter_map(|it| Some(it.split_once(' ')?.1)));
            let mut known = real_commits(earlier, pinned)?;
            known.extend(pinned.start.clone());
            let is_free = |number: &u32| !theirs.contains(&format!(" {BEFORE_SYNC}/{number}"));
            let place = format!("{BEFORE_SYNC}/{}", (1..).find(is_free).expect("it has no end"));
            let synthetic = pinned.start.as_ref().filter(|_| pinned.start != pinned.head.commit);
            let head = repository.head()?;
            let mut kept = Vec::from_iter(
                head.commit.filter(|id| !known.contains(id)).map(|id| (id, place.clone())),
            );
            named = named.or(kept.first().map(|_| place["refs/".len()..].to_owned()));
            for (id, name) in theirs.lines().filter_map(|it| it.split_once(' ')) {
                let short = name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/tags/"));
                match short {
                    None if name.starts_with(BEFORE_SYNC) => kept.push((id.into(), name.into())),
                    Some(short) if !known.contains(id) && head.branch.as_deref() != Some(short) => {
                        // Where a synthetic commit is below it, `git push --all` must not find it.
                        let moves = ours.contains(name)
                            || synthetic.is_some_and(|start| {
                                run_in_view(old, &["merge-base", "--is-ancestor", start, id], b"")
                                    .is_ok()
                            });
                        kept.push((
                            id.into(),
                            if moves { format!("{place}-{short}") } else { name.into() },
                        ));
                    }
                    _ => {}
                }
            }
            let log = fs::read(old.join(".git/logs/refs/stash")).unwrap_or_default();
            let log = log.to_str_lossy();
            let stashes =
                log.lines().filter_map(|it| Some((it.split(' ').nth(1)?, it.split_once('\t')?.1)));
            let wanted = kept.iter().map(|(id, name)| format!("+{id}:{name}\n"));
            let wanted: String =
                wanted.chain(stashes.clone().map(|it| format!("{}\n", it.0))).collect();
            if wanted.is_empty() {
                continue;
            }
            if synthetic.is_some() || metadata::refuses_pushes(&old.join(".git")) {
                keep_refusing_pushes(&new)?;
            }
            let fetch = "-c protocol.version=2 -c protocol.file.allow=always -c fetch.fsckObjects=false \
                fetch -q --stdin --no-tags --no-write-fetch-head --no-auto-gc --no-recurse-submodules";
            let url = old.to_string_lossy();
            run_in_view(&new, &Vec::from_iter(fetch.split(' ').chain([&*url])), wanted.as_bytes())?;
            for (id, message) in stashes {
                run_in_view(
                    &new,
                    &["update-ref", "--create-reflog", "-m", message, "refs/stash", id],
                    b"",
                )?;
            }
        }
        Ok(named)
    }
}

/// The commits that are carried over hold what was uncommitted then, though all may be committed now.
fn keep_refusing_pushes(work_tree: &Path) -> Result<()> {
    let git_dir = work_tree.join(".git");
    if !git_dir.is_dir() || metadata::refuses_pushes(&git_dir) {
        return Ok(());
    }
    // Git before 2.46 has no setting that takes one back.
    for setting in Repository::open(work_tree)?.settings()? {
        if setting.source == SettingSource::Repository
            && matches!(setting.parts(), (b"remote", _, b"pushurl"))
        {
            // It fails for a key's second value, which has gone with the first.
            let _ = run_in_view(
                work_tree,
                &["config", "--unset-all", &setting.key.to_str_lossy()],
                b"",
            );
        }
    }
    let (text, config) =
        (metadata::refusing_pushes(&Repository::open(work_tree)?)?, git_dir.join("config"));
    File::options()
        .append(true)
        .open(&config)
        .and_then(|mut it| it.write_all(&text))
        .at("write", &config)
}
