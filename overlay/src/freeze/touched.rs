//! From the paths that were touched in a view to operations.

use std::collections::BTreeMap;
use std::path::Path;

use bstr::BString;

use super::frozen::Frozen;
use super::source::{NewPath, ViewDirectories, look};
use crate::path;
use crate::scope::{OUTSIDE, is_outside};
use crate::snapshot::LeftOut;
use crate::stat::Stat;
use crate::view::Backing;
use crate::{ContentRef, Context, Kind, Operation, Result, Snapshot, Version, View};

pub(super) fn read(real: &Path, stat: &Stat) -> Result<(ContentRef, crate::Hash)> {
    let content = match stat.is_file() {
        true => ContentRef::in_file(real, 0, stat.size),
        false => ContentRef::of_path(real).at("read", real)?,
    };
    let hash = content.hash().map_err(|error| match stat.mode & 0o400 {
        0 => error.hint("make it readable, or remove it, and submit again"),
        _ => error,
    })?;
    Ok((content, hash))
}

impl View {
    /// `snapshot` is the view's own, and the view is ready.
    pub fn freeze(&self, snapshot: &Snapshot) -> Result<Frozen> {
        let _span = tracing::debug_span!("freeze", view = self.name).entered();
        let mut frozen = Frozen { base: snapshot.fingerprint(), ..Frozen::default() };
        let is_git = |path: &BString| path::names(path).any(|it| it.eq_ignore_ascii_case(b".git"));
        let mut touched = self.touched(snapshot)?;
        frozen.walked = (self.record.backing != Backing::Overlay).then(|| touched.clone());
        let top = |it: BString| Some(path::join(OUTSIDE.as_bytes(), path::names(&it).nth(1)?));
        frozen.outside = touched.extract_if(.., |it| is_outside(it)).filter_map(top).collect();
        frozen.git = touched.extract_if(.., |it| is_git(it)).collect();
        let mut directories = ViewDirectories::new(self, snapshot, &frozen.git)?;
        let mut left_out = BTreeMap::new();
        for tree_path in touched {
            let old = snapshot.source(&tree_path);
            if old.is_none()
                && let Some((root, reason)) = directories.ignored_parent(&tree_path)?
            {
                left_out.insert(root, reason);
                frozen.ignored.push(tree_path);
                continue;
            }
            let real = path::under(&self.root(), &tree_path);
            let stat = match directories.is_real(path::split(&tree_path).0)? {
                true => look(&real)?,
                false => None,
            };
            if old.is_none() {
                match directories.judge(&tree_path, stat.as_ref())? {
                    NewPath::Source => {}
                    NewPath::Nothing => continue,
                    NewPath::LeftOut(reason) => {
                        left_out.insert(tree_path.clone(), reason);
                        frozen.ignored.push(tree_path);
                        continue;
                    }
                }
            }
            let Some(at) = snapshot.scope().locate(&tree_path) else { continue };
            let file = stat.and_then(|stat| Some((Kind::of(stat.mode)?, read(&real, &stat))));
            let file = file.map(|(kind, read)| read.map(|it| (kind, it))).transpose()?;
            let new = file.as_ref().map(|(kind, (_, hash))| Version { kind: *kind, hash: *hash });
            let mut operation = Operation::new(at, old.and_then(|entry| entry.version()), new);
            if operation.old == operation.new {
                let shared = |stat: Stat| stat.mode & 0o044;
                if old.zip(stat).is_some_and(|(old, new)| shared(old.stat) & !shared(new) != 0) {
                    left_out
                        .insert(tree_path.clone(), "a mode change other than the executable bit");
                }
                frozen.restored.extend(operation.old.map(|_| tree_path));
                continue;
            }
            let root = &tree_path[..tree_path.len() - operation.at.path.len()];
            let before = |path: &[u8]| {
                Some(snapshot.entry(snapshot.find(&[root, path].concat())?).stat.mode)
            };
            operation.record_modes(before, |path| match [root, path].concat() {
                whole if whole == tree_path => stat.map(|it| it.mode),
                dir => directories.mode(&dir).ok()?,
            });
            frozen.contents.extend(old.map(|it| (it.blob.hash, snapshot.store.locate(&it.blob))));
            if let Some((_, (content, hash))) = file {
                frozen.contents.entry(hash).or_insert(content);
            }
            frozen.operations.push(operation);
        }
        frozen.operations.sort_by(|a, b| a.at.cmp(&b.at));
        let left_out = left_out.into_iter();
        frozen.left_out =
            left_out.map(|(path, why)| LeftOut { path, reason: why.into() }).collect();
        tracing::debug!(operations = frozen.operations.len(), "frozen");
        Ok(frozen)
    }
}
