//! Ignored files whose rule a landing took away. They stay out of the source until the user tracks
//! them, so that a task that rewrites `.gitignore` cannot put a secret in a diff or a branch.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::{BString, ByteSlice};
use rustix::fs::CWD;

use super::scan::{list, open_dir};
use crate::git::Repository;
use crate::git::ignore::{GITIGNORE, gitignore};
use crate::git::source::SourceRules;
use crate::path::{self, as_bytes, below};
use crate::stat::Stat;
use crate::{Contents, Context, Kind, Operation, Result, Scope, State, durable};

/// It holds paths from the workspace, each ending in NUL.
fn file(state: &State) -> PathBuf {
    state.dir.join("withheld")
}

/// As tree paths.
pub(super) fn read(state: &State, scope: &Scope) -> Result<BTreeSet<BString>> {
    let text = match std::fs::read(file(state)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        text => text.at("read", file(state))?,
    };
    Ok(text.split_str("\0").filter(|it| !it.is_empty()).map(|it| scope.resolve(it)).collect())
}

/// Call this under the workspace lock, before `operations` land. It returns the paths that they will
/// stop git from ignoring, as seen from the workspace.
pub fn withhold_exposed(
    state: &State,
    scope: &Scope,
    operations: &[Operation],
    contents: &dyn Contents,
) -> Result<Vec<BString>> {
    let mut texts = BTreeMap::new();
    for operation in operations.iter().filter(|it| path::split(&it.at.path).1 == GITIGNORE) {
        let new = operation.new.filter(|it| it.kind != Kind::Symlink);
        let text = new.map(|it| contents.content(it.hash)).transpose()?.unwrap_or_default();
        texts.insert(path::split(&scope.tree_path(&operation.at)?).0.into(), text.to_vec());
    }
    if texts.is_empty() {
        return Ok(Vec::new());
    }
    let written = operations.iter().filter(|it| it.new.is_some());
    let written = written.map(|it| scope.tree_path(&it.at)).collect::<Result<_>>()?;
    let mut walk = ExposureWalk { scope, texts, written, exposed: BTreeSet::new() };
    for repository in &scope.repositories {
        walk.visit(&repository.root, Default::default(), true)?;
    }
    let relative = |path: &BString| scope.seen_from_workspace(path);
    let known = read(state, scope)?;
    let exposed: Vec<_> = walk.exposed.difference(&known).map(relative).collect();
    if !exposed.is_empty() {
        let all = known.iter().map(relative).chain(exposed.clone());
        let text: Vec<u8> = all.flat_map(|path| [&path[..], b"\0"].concat()).collect();
        durable::write(&file(state), &text)?;
    }
    Ok(exposed)
}

struct ExposureWalk<'a> {
    scope: &'a Scope,
    /// The new text of each ignore file that changes, by its directory.
    texts: BTreeMap<BString, Vec<u8>>,
    written: BTreeSet<BString>,
    exposed: BTreeSet<BString>,
}

impl ExposureWalk<'_> {
    /// `rules` are those of now and of after the landing.
    fn visit(&mut self, at: &BString, mut rules: [SourceRules; 2], declared: bool) -> Result<()> {
        let real = self.scope.real(at);
        let is_related = |dir: &BString| below(dir, at).or(below(at, dir)).is_some();
        let dir = self.texts.keys().any(is_related).then(|| open_dir(CWD, as_bytes(&real)));
        let Some(Ok(dir)) = dir else { return Ok(()) };
        if (declared || rules[0].admits_source() && Stat::at(&dir, b".git").is_ok())
            && let Ok(repository) = Repository::open(&real).map(Arc::new)
        {
            let top = SourceRules::new(repository.clone(), repository.rules(at, b"")?, true);
            rules = [top.clone(), top];
        }
        let [mut now, mut after] = rules;
        now.add_ignore_file(at, || gitignore(&dir));
        after
            .add_ignore_file(at, || self.texts.get(at).cloned().unwrap_or_else(|| gitignore(&dir)));
        for name in list(&dir).unwrap_or_default() {
            let (path, Ok(stat)) = (path::join(at, &name), Stat::at(&dir, &name)) else { continue };
            let (old, new) = (now.judge(&path, stat.is_dir())?, after.judge(&path, stat.is_dir())?);
            let inside: BString = [&path[..], b"/"].concat().into();
            let next = self.written.range(inside.clone()..).next();
            let is_written =
                self.written.contains(&path) || next.is_some_and(|it| it.starts_with(&inside));
            if new.is_source() && !old.is_source() && !is_written {
                self.exposed.insert(path);
            } else if new.is_source() && stat.is_dir() {
                self.visit(&path, [now.enter(old), after.enter(new)], false)?;
            }
        }
        Ok(())
    }
}
