//! Files that a task moved into or out of git's sight.

use std::collections::{BTreeSet, HashMap};

use bstr::ByteSlice;

use super::inspection::{Finding, FindingKind, Inspection};
use super::source::{ViewDirectories, look};
use super::touched::read;
use crate::git::Notes;
use crate::layer::Filesystem;
use crate::path::{self, printable};
use crate::snapshot::{Index, Pinned, ROOT};
use crate::stat::Stat;
use crate::view::Backing;
use crate::{Hash, Operation, Result};

/// Shorter files can have the same content by chance.
const TELLING: u64 = 8;

impl Inspection<'_> {
    /// Source that went to an ignored place, and the user's ignored files that came out of one.
    pub(super) fn moved_files(&self) -> Result<[Finding; 2]> {
        let (snapshot, scope) = (self.snapshot, self.snapshot.scope());
        let operations = || self.frozen.operations.iter();
        let added: Vec<&Operation> = operations().filter(|it| it.old.is_none()).collect();
        let landing: BTreeSet<_> = added.iter().filter_map(|it| Some(it.new?.hash)).collect();
        let mut deleted = PinnedFiles::default();
        for operation in operations().filter(|it| it.new.is_none()) {
            let index = snapshot.find(&scope.tree_path(&operation.at)?);
            let index = index.filter(|it| !landing.contains(&snapshot.entry(*it).blob.hash));
            index.into_iter().for_each(|index| deleted.add(self, index));
        }
        let mut lost = Finding::on(FindingKind::MovedToIgnored, Vec::new());
        for tree_path in self.frozen.ignored.iter().filter(|_| !deleted.by_stat.is_empty()) {
            if let Some(index) = deleted.origin(self, tree_path)? {
                lost.paths.extend(scope.locate(&snapshot.tree_path(index)));
                lost.names.push(printable(&scope.seen_from_workspace(tree_path)));
            }
        }

        let mut ignored = PinnedFiles::default();
        for tree_path in self.frozen.ignored.iter().filter(|_| !added.is_empty()) {
            let index = snapshot.find(tree_path).filter(|it| !snapshot.entry(*it).stat.is_dir());
            index.into_iter().for_each(|index| ignored.add(self, index));
        }
        let (mut exposed, copied) =
            (Finding::on(FindingKind::MovedFromIgnored, Vec::new()), self.loose_ignored(&landing));
        for operation in added.iter().filter(|_| !ignored.by_stat.is_empty() || !copied.is_empty())
        {
            let copy_of = operation.new.and_then(|it| copied.get(&it.hash).copied());
            if let Some(index) = ignored.origin(self, &scope.tree_path(&operation.at)?)?.or(copy_of)
            {
                exposed.paths.push(operation.at.clone());
                exposed
                    .names
                    .push(printable(&scope.seen_from_workspace(&snapshot.tree_path(index))));
            }
        }
        Ok([lost, exposed])
    }

    /// The ignored files among the source, such as `.env`, that have one of these contents, unless
    /// a source file has it too.
    fn loose_ignored(&self, wanted: &BTreeSet<Hash>) -> HashMap<Hash, Index> {
        let (snapshot, mut found, mut public) = (self.snapshot, HashMap::new(), BTreeSet::new());
        let mut pending = Vec::from_iter((!wanted.is_empty()).then_some(ROOT));
        while let Some(dir) = pending.pop() {
            for (index, entry) in snapshot.children(dir).map(|it| (it, snapshot.entry(it))) {
                if entry.stat.is_dir() {
                    pending.extend(entry.is_source().then_some(index));
                } else if entry.stat.size >= TELLING && wanted.contains(&entry.blob.hash) {
                    match entry.is_source() {
                        true => _ = public.insert(entry.blob.hash),
                        false => _ = found.insert(entry.blob.hash, index),
                    }
                }
            }
        }
        found.retain(|hash, _| !public.contains(hash));
        found
    }

    /// The committed files that the view's index has lost and its tree still has. Landing changes no
    /// index, so they would stay tracked. That blocks where an ignore rule shows that it was meant.
    pub(super) fn untracked(&self, pinned: &Pinned) -> Result<Vec<Finding>> {
        let Some((repository, dir)) =
            self.changed(pinned, &["index"]).zip(self.snapshot.find(&pinned.root))
        else {
            return Ok(Vec::new());
        };
        let Ok(staged) = repository.index() else { return Ok(Vec::new()) };
        let mut missing = Vec::new();
        self.snapshot.compare(self.snapshot, (Some(dir), None), b"", &mut |path, entry, _| {
            let Some(entry) = entry.filter(|it| it.is_source()) else { return false };
            if !entry.stat.is_dir() && staged.state.entry_range(path.as_bstr()).is_none() {
                missing.push(path.clone());
            }
            entry.stat.is_dir()
        });
        let finding = Finding::on(FindingKind::Untracked, Vec::new());
        let (mut blocking, mut named) = (finding.clone(), Finding { blocks: false, ..finding });
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        let dirty = Notes::read(self.snapshot, pinned)?.dirty;
        let mut directories = ViewDirectories::new(self.view, self.snapshot, &self.frozen.git)?;
        for path in missing.iter().filter(|it| dirty.get(*it).is_none_or(Option::is_some)) {
            let tree_path = path::join(&pinned.root, path);
            let is_own =
                self.snapshot.about.holder(&tree_path).is_some_and(|it| it.0.root == pinned.root);
            if is_own
                && directories.is_real(path::split(&tree_path).0)?
                && look(&path::under(&self.view.root(), &tree_path))?.is_some_and(|it| !it.is_dir())
            {
                let finding = if directories.standing(&tree_path)?.ignored {
                    &mut blocking
                } else {
                    &mut named
                };
                finding.paths.extend(self.snapshot.scope().locate(&tree_path));
            }
        }
        Ok(vec![blocking, named])
    }
}

/// Pinned files, to recognise under another name.
#[derive(Default)]
struct PinnedFiles {
    indexes: BTreeSet<Index>,
    /// For the fallbacks: by size and mtime, which a rename keeps and most copies do not.
    by_stat: HashMap<(u64, i64), Vec<Index>>,
}

impl PinnedFiles {
    fn add(&mut self, inspection: &Inspection, index: Index) {
        let Stat { size, mtime, .. } = inspection.snapshot.entry(index).stat;
        if size > 0 {
            self.indexes.insert(index);
            self.by_stat.entry((size, mtime)).or_default().push(index);
        }
    }

    /// The one that the view has at a tree path. An overlay knows it by its inode, also after an edit.
    fn origin(&self, inspection: &Inspection, tree_path: &[u8]) -> Result<Option<Index>> {
        let real = path::under(&inspection.view.root(), tree_path);
        let Some(stat) = look(&real).ok().flatten().filter(|it| !it.is_dir()) else {
            return Ok(None);
        };
        let id = Filesystem::id_of(stat.inode);
        if inspection.view.record.backing == Backing::Overlay {
            return Ok(self.indexes.contains(&id).then_some(id));
        }
        let Some(alike) = self.by_stat.get(&(stat.size, stat.mtime)) else { return Ok(None) };
        let hash = read(&real, &stat).ok().map(|(_, hash)| hash);
        Ok(alike.iter().copied().find(|it| Some(inspection.snapshot.entry(*it).blob.hash) == hash))
    }
}
