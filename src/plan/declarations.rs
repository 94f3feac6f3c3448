//! The project's repositories and checks, and which of them apply to a task.

use std::collections::{BTreeMap, HashSet};
use std::iter;
use std::path::{Component, Path, PathBuf};

use iop_integrator::spec::{Check, Spec};
use iop_overlay::Result;
use iop_overlay::path::ROOT_REPOSITORY;
use iop_overlay::scope::Access;

use super::keys::allow_inner;
use super::order::{self, Dependent};
use super::settings::DeclaredRepository;
use super::source::{LocatedText, quote, suggest, texts};
use super::table::{TomlEntry, TomlTable};

/// Of repositories, and of checks. Every task is weighed against each.
const MAX_DECLARED: usize = 1000;
/// The name of the check that a plain `verify` command is.
const VERIFY: &str = "verify";

pub struct Declarations<'a> {
    /// In landing order.
    pub repositories: Vec<DeclaredRepository>,
    /// The declared repositories and the workspace's own.
    modes: BTreeMap<String, Access>,
    root: String,
    /// Each with its name as written, and after the checks that it waits for.
    checks: Vec<(LocatedText<'a>, Check)>,
}

impl<'a> Declarations<'a> {
    pub fn read(
        workspace: &Path,
        repositories: &[TomlTable<'a>],
        checks: &[TomlTable<'a>],
        verify: Option<&LocatedText>,
    ) -> Result<Self> {
        let mut paths = BTreeMap::new();
        let repositories = in_order("repository", "id", repositories, &|_| false, |table| {
            let repository = read_repository(workspace, table)?;
            match paths.insert(repository.path.clone(), repository.id.clone()) {
                Some(other) => Err(table.place.error(
                    format!("repositories `{other}` and `{}` have the same path", repository.id),
                    "declare each repository once",
                )),
                None => Ok(repository),
            }
        })?;
        let repositories: Vec<_> = repositories.into_iter().map(|(_, found)| found).collect();
        let root = paths.remove(Path::new(".")).unwrap_or_else(|| ROOT_REPOSITORY.into());
        let declared = repositories.iter().map(|found| (found.id.clone(), found.mode));
        let modes = iter::once((root.clone(), Access::Write)).chain(declared).collect();

        let mut scope = Self { repositories, modes, root, checks: Vec::new() };
        let is_verify = |name: &str| name == VERIFY && verify.is_some();
        scope.checks = in_order("check", "name", checks, &is_verify, |t| scope.read_check(t))?;
        Ok(scope)
    }

    fn read_check(&self, table: &TomlTable) -> Result<Check> {
        allow_inner(table, &["name", "run", "repository", "reads", "after", "timeout"])?;
        let mut check =
            Check { run: table.require("run", "check")?.command()?, ..Check::default() };
        let declared = |word: LocatedText| self.mode(&word.text, &word).map(|_| word.text);
        for entry in &table.entries {
            match entry.key.as_str() {
                "name" => check.name = entry.text()?,
                "repository" => check.repository = Some(declared(entry.word()?)?),
                "reads" => {
                    check.reads =
                        entry.words()?.into_iter().map(declared).collect::<Result<_>>()?;
                }
                "after" => check.after = texts(&entry.words()?),
                "timeout" => check.timeout = Some(entry.duration()?),
                _ => {}
            }
        }
        Ok(check)
    }

    /// The declared mode of repository `id`, which `word` names.
    fn mode(&self, id: &str, word: &LocatedText) -> Result<Access> {
        self.modes.get(id).copied().ok_or_else(|| {
            let ids = self.repositories.iter().map(|repository| repository.id.as_str());
            let hint = suggest(id, ids, "declare it with [[repository]] in iop.toml");
            word.place.error(format!("repository {} is not declared", quote(id)), hint)
        })
    }

    /// Gives a task its repositories, and returns its checks. It reads whatever those checks name.
    pub fn narrow(
        &self,
        spec: &mut Spec,
        named: &[LocatedText],
        verify: Option<&LocatedText>,
    ) -> Result<Vec<Check>> {
        spec.repositories = self.access(named)?;
        let mut checks =
            self.checks_for(if named.is_empty() { &self.modes } else { &spec.repositories });
        if !named.is_empty() {
            for id in checks.iter().flat_map(|c| c.repository.iter().chain(&c.reads)) {
                spec.repositories.entry(id.clone()).or_insert(Access::Read);
            }
        }
        match (verify, self.checks.iter().find(|(name, _)| name.text == VERIFY)) {
            (Some(verify), Some((name, _))) => {
                let cause =
                    format!("a check is named `verify`, and so is the key at {}", verify.place);
                return Err(name.place.error(cause, "rename the check"));
            }
            (Some(verify), None) => {
                let check =
                    Check { name: VERIFY.into(), run: verify.text.clone(), ..Check::default() };
                checks.insert(0, check);
            }
            (None, None) => checks.iter_mut().for_each(|c| c.after.retain(|id| id != VERIFY)),
            (None, Some(_)) => {}
        }
        Ok(checks)
    }

    /// Reads `id`, `id:write` and `id:read`.
    fn access(&self, named: &[LocatedText]) -> Result<BTreeMap<String, Access>> {
        let mut access = BTreeMap::new();
        for word in named {
            let (id, mode) = word.text.split_once(':').unwrap_or((&word.text, "write"));
            let id = id.trim();
            let refuse = |cause: &str| {
                let hint = format!("name it once: `{id}` to write it, `{id}:read` to read it");
                Err(word.place.error(format!("repository `{id}` {cause}"), hint))
            };
            let wanted = match (mode.trim(), self.mode(id, word)?) {
                ("read", _) => Access::Read,
                ("write", Access::Write) => Access::Write,
                ("write", Access::Read) => {
                    let cause = format!("a task cannot write repository `{id}`: its mode is read");
                    return Err(word.place.error(cause, format!("name it as `{id}:read`")));
                }
                (other, _) => return refuse(&format!("has the unknown mode {}", quote(other))),
            };
            if access.insert(id.into(), wanted).is_some_and(|before| before != wanted) {
                return refuse("is named with both modes");
            }
        }
        Ok(access)
    }

    /// The checks that depend on a repository that may be written, and those they wait for.
    fn checks_for(&self, access: &BTreeMap<String, Access>) -> Vec<Check> {
        let writes = |id: &String| access.get(id) == Some(&Access::Write);
        let mut awaited = HashSet::new();
        let mut checks = Vec::new();
        for (_, check) in self.checks.iter().rev() {
            let on_all = check.repository.is_none() && check.reads.is_empty();
            let start = check.repository.as_ref().unwrap_or(&self.root);
            if on_all
                || writes(start)
                || check.reads.iter().any(writes)
                || awaited.contains(&check.name)
            {
                awaited.extend(&check.after);
                checks.push(check.clone());
            }
        }
        checks.reverse();
        checks
    }
}

/// Reads tables that have an id under `key`, each placed after those in its `after`.
fn in_order<'a, T>(
    what: &str,
    key: &str,
    tables: &[TomlTable<'a>],
    known: &dyn Fn(&str) -> bool,
    mut read: impl FnMut(&TomlTable<'a>) -> Result<T>,
) -> Result<Vec<(LocatedText<'a>, T)>> {
    if let Some(table) = tables.get(MAX_DECLARED) {
        let cause = format!("there are more than {MAX_DECLARED} [[{what}]] tables");
        return Err(table.place.error(cause, "declare fewer"));
    }
    let mut items = Vec::new();
    let mut links = Vec::new();
    for table in tables {
        items.push(Some(read(table)?));
        let after = table.get("after").map_or(Ok(Vec::new()), TomlEntry::words)?;
        links.push((table.require(key, what)?.id()?, after));
    }
    let nodes: Vec<_> = links.iter().map(|(id, after)| Dependent { id, after }).collect();
    let sorted = order::sort(what, &nodes, known)?.into_iter();
    Ok(sorted.filter_map(|index| Some((links[index].0.clone(), items[index].take()?))).collect())
}

fn read_repository(workspace: &Path, table: &TomlTable) -> Result<DeclaredRepository> {
    allow_inner(table, &["id", "path", "mode", "setup", "after", "outside_root"])?;
    let id = table.require("id", "repository")?.id()?.text;
    let written = table.require("path", "repository")?;
    let path = relative(workspace, Path::new(&written.text()?));
    let mut repository = DeclaredRepository { id, path, ..DeclaredRepository::default() };
    for entry in &table.entries {
        match entry.key.as_str() {
            "mode" => repository.mode = entry.choice(&["read", "write"])?,
            "setup" => repository.setup = entry.optional(TomlEntry::command)?,
            "after" => repository.after = texts(&entry.words()?),
            "outside_root" => repository.outside_root = entry.flag()?,
            _ => {}
        }
    }
    if repository.path.starts_with("..") && !repository.outside_root {
        return Err(written.place.error(
            format!("repository `{}` lies outside the workspace", repository.id),
            "if that is meant, add outside_root = true to it",
        ));
    }
    Ok(repository)
}

/// The way from the workspace to `path`, by names alone.
fn relative(workspace: &Path, path: &Path) -> PathBuf {
    let (from, to) = (normalize(workspace), normalize(&workspace.join(path)));
    let common = iter::zip(&from, &to).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(common).map(|_| Component::ParentDir);
    let way: PathBuf = up.chain(to.components().skip(common)).collect();
    if way.as_os_str().is_empty() { ".".into() } else { way }
}

/// Removes `.`, and each `..` that follows a name.
pub fn normalize(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}
