//! Random histories, merged here and by git.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use fastrand::Rng;
use iop_overlay::Kind;

use crate::reference::{Comparison, Reference, Verdict};

type Tree = BTreeMap<String, (Kind, Vec<u8>)>;

const RULES: &str = "*.crlf text eol=crlf\n*.union merge=union\n*.lock -merge\n*.own merge=own\n";
const DIRS: [&str; 9] = ["", "", "a/", "a/", "a/b/", "a-b/", "c/", "c/d/", "e/"];
const SUFFIXES: [&str; 10] = ["", "", "", "", "", ".crlf", ".union", ".lock", ".own", ".bin"];

fn line(rng: &mut Rng) -> String {
    match rng.u8(..8) {
        0 => "}\n".into(),
        1 => "\n".into(),
        _ => format!("line {}\n", rng.u32(..)),
    }
}

fn new_path(rng: &mut Rng, suffix: &str) -> String {
    format!("{}{}{suffix}", rng.choice(DIRS).unwrap(), rng.char('a'..='h'))
}

/// Puts a file in, in place of any file or directory in its way.
fn put(tree: &mut Tree, path: String, file: (Kind, Vec<u8>)) {
    let holds = |dir: &str, path: &str| path.starts_with(&format!("{dir}/"));
    tree.retain(|other, _| !holds(other, &path) && !holds(&path, other));
    tree.insert(path, file);
}

fn add(rng: &mut Rng, tree: &mut Tree) {
    let suffix = rng.choice(SUFFIXES).unwrap();
    let mut text: String = (0..rng.usize(..24)).map(|_| line(rng)).collect();
    match (suffix, rng.u8(..12)) {
        (".bin", _) => text.insert(0, '\0'),
        ("", 0) => text = text.replace('\n', "\r\n"),
        ("", 1) => text = "the same in several files\n".into(),
        _ => {}
    }
    put(tree, new_path(rng, suffix), (Kind::File, text.into()));
}

fn edit(rng: &mut Rng, (kind, content): &mut (Kind, Vec<u8>)) {
    if *kind == Kind::Symlink {
        return content.push(rng.u8(b'a'..b'c'));
    }
    let mut lines: Vec<_> = content.lines_with_terminator().map(Vec::from).collect();
    let start = rng.usize(..=lines.len());
    let end = (start + rng.usize(..3)).min(lines.len());
    lines.splice(start..end, (0..rng.usize(..3)).map(|_| line(rng).into()));
    *content = lines.concat();
}

fn change(rng: &mut Rng, tree: &mut Tree) {
    let paths: Vec<_> = tree.keys().filter(|it| !it.starts_with('.')).cloned().collect();
    let Some(path) = rng.choice(paths) else { return add(rng, tree) };
    let mut file = tree.remove(&path).unwrap();
    let suffix = path.find('.').map_or("", |dot| &path[dot..]);
    let step = rng.u8(..20);
    match step {
        0..=1 => return,
        2..=4 => {
            if rng.bool() {
                edit(rng, &mut file);
            }
            let stays = suffix == ".crlf" || file.0 == Kind::Symlink || rng.bool();
            let other = rng.choice(["", ".union", ".lock", ".own"]).unwrap();
            return put(tree, new_path(rng, if stays { suffix } else { other }), file);
        }
        5 if file.0 == Kind::File => file.0 = Kind::Executable,
        6 if suffix.is_empty() => file = (Kind::Symlink, "target".into()),
        7..=11 => {}
        _ => edit(rng, &mut file),
    }
    tree.insert(path, file);
    match step {
        7..=9 => add(rng, tree),
        10..=11 => {
            let (from, to) = (rng.choice(&DIRS[2..]).unwrap(), rng.choice(DIRS).unwrap());
            let moved: Vec<_> = tree.extract_if(.., |path, _| path.starts_with(from)).collect();
            for (path, file) in moved {
                put(tree, path.replacen(from, to, 1), file);
            }
        }
        _ => {}
    }
}

/// The base, ours and theirs.
fn history(seed: u64) -> [Tree; 3] {
    let rng = &mut Rng::with_seed(seed);
    let mut base = Tree::from([(".gitattributes".into(), (Kind::File, RULES.into()))]);
    (0..rng.usize(1..10)).for_each(|_| add(rng, &mut base));
    let mut trees = [base.clone(), base.clone(), base];
    for side in &mut trees[1..] {
        (0..rng.usize(1..5)).for_each(|_| change(rng, side));
    }
    trees
}

/// One file of few distinct lines, so that many diffs are possible and git's choice matters.
fn repetitive_history(seed: u64) -> [Tree; 3] {
    let rng = &mut Rng::with_seed(seed);
    let (path, distinct) = (rng.choice(["f", "f", "f", "f.union"]).unwrap(), rng.u8(2..12));
    let lines = |rng: &mut Rng, most: usize| -> Vec<_> {
        (0..rng.usize(..most)).map(|_| format!("{}\n", rng.u8(..distinct))).collect()
    };
    let most = rng.choice([20, 60, 300]).unwrap();
    let base = lines(rng, most);
    [0, 3, 3].map(|edits| {
        let mut text = base.clone();
        for _ in 0..edits {
            let start = rng.usize(..=text.len());
            let end = (start + rng.usize(..4)).min(text.len());
            text.splice(start..end, lines(rng, 4));
        }
        if rng.u8(..20) == 0 {
            text.push("no line end".into());
        }
        let file = |(path, text): (&str, String)| (path.into(), (Kind::File, text.into()));
        [(".gitattributes", RULES.into()), (path, text.concat())].map(file).into()
    })
}

/// Commits each tree, and gives the commits' ids.
fn import<'a>(root: &std::path::Path, trees: impl Iterator<Item = &'a Tree>) -> Vec<String> {
    let mut script = tempfile::tempfile().unwrap();
    for tree in trees {
        let mut commit = b"commit refs/heads/all\nmark :1\n".to_vec();
        writeln!(commit, "committer t <t@example.com> 0 +0000\ndata 0\ndeleteall").unwrap();
        for (path, (kind, content)) in tree {
            writeln!(commit, "M {:o} inline {path}\ndata {}", kind.git_mode(), content.len())
                .unwrap();
            commit.extend(content);
        }
        script.write_all(&[&commit[..], b"\nget-mark :1\n"].concat()).unwrap();
    }
    std::io::Seek::rewind(&mut script).unwrap();
    let mut git = Command::new("git");
    git.current_dir(root).args(["fast-import", "--quiet"]).stdin(script).stderr(Stdio::inherit());
    git.output().unwrap().stdout.lines().map(|id| id.to_str_lossy().into()).collect()
}

fn checkout(path: &[u8], blob: Vec<u8>) -> Vec<u8> {
    if path.ends_with(b".crlf") { blob.replace("\n", "\r\n") } else { blob }
}

/// Checks what holds with or without conflicts: the result is a tree, with all of their new lines.
fn check_result(
    reference: &Reference,
    trees: &[Tree; 3],
    comparison: &Comparison,
) -> Option<String> {
    let merged = &comparison.merged;
    let content = |(path, (_, blob)): (&String, &(Kind, Vec<u8>))| {
        (path.clone(), checkout(path.as_bytes(), blob.clone()))
    };
    let mut result: BTreeMap<_, _> = trees[1].iter().map(content).collect();
    for operation in &merged.operations {
        let path = operation.at.path.to_string();
        let old = result.remove(&path).map(|content| iop_overlay::Hash::of(&content));
        if old != operation.old.map(|it| it.hash) {
            return Some(format!("{path} does not start from ours"));
        }
        if let Some(new) = operation.new {
            let made = merged.contents.get(&new.hash).cloned();
            let given = || iop_overlay::Contents::content(reference, new.hash).unwrap();
            result.insert(path, made.unwrap_or_else(given).into());
        }
    }
    let is_dir = |path: &&String| result.keys().any(|it| it.starts_with(&format!("{path}/")));
    if let Some(path) = result.keys().find(is_dir) {
        return Some(format!("{path} is a file and a directory"));
    }
    let lines = trees[2].values().flat_map(|(_, content)| content.lines());
    let mut new = lines.filter(|line| !trees[0].values().any(|it| it.1.contains_str(line)));
    let lost = new.find(|line| !result.values().any(|content| content.contains_str(line)))?;
    Some(format!("their {:?} is lost", lost.as_bstr()))
}

#[test]
fn random_histories_merge_as_in_git() {
    compare(history);
}

#[test]
fn repeated_lines_merge_as_in_git() {
    compare(repetitive_history);
}

/// `MERGE_SEEDS=FROM..TO` tries other histories.
fn compare(history: fn(u64) -> [Tree; 3]) {
    let seeds = std::env::var("MERGE_SEEDS").unwrap_or("0..600".into());
    let (from, to) = seeds.split_once("..").unwrap();
    let seeds = from.parse().unwrap()..to.parse().unwrap();
    let root = tempfile::tempdir().unwrap();
    Command::new("git").args(["init", "-q"]).arg(root.path()).status().unwrap();
    let reference = Reference::open(root.path(), checkout).unwrap();
    let driver = "git merge-file -q --marker-size=%L %A %O %B && echo merged %P >>%A || exit 1";
    reference.git(&["config", "merge.own.driver", driver]).unwrap();
    let histories: Vec<_> = seeds.clone().map(history).collect();
    let commits = import(root.path(), histories.iter().flatten());

    let (mut counts, mut wrong) = (BTreeMap::<Verdict, usize>::new(), Vec::new());
    for ((seed, trees), commits) in seeds.zip(&histories).zip(commits.as_chunks::<3>().0) {
        let comparison = match reference.compare(commits.each_ref().map(String::as_str)) {
            Ok(comparison) => comparison.unwrap(),
            // Git itself aborts on about one history in a few thousand.
            Err(error) if error.message.contains("Assertion") => continue,
            Err(error) => {
                wrong.push(format!("seed {seed}: {error}"));
                continue;
            }
        };
        let Comparison { verdict, merged, expected } = &comparison;
        *counts.entry(*verdict).or_default() += 1;
        if *verdict >= Verdict::OnlyWeConflict {
            println!("seed {seed}: {verdict:?}\n  {merged:?}\n  git: {expected:?}");
        }
        let differs = (*verdict > Verdict::OnlyWeConflict).then(|| format!("{verdict:?}"));
        let fault = differs.or_else(|| check_result(&reference, trees, &comparison));
        wrong.extend(fault.map(|fault| format!("seed {seed}: {fault}")));
    }
    println!("{counts:?}");
    assert!(wrong.is_empty(), "{wrong:#?}");
    let count = |verdict| counts.get(&verdict).copied().unwrap_or(0);
    assert!(count(Verdict::SameTree).min(count(Verdict::BothConflict)) >= histories.len() / 5);
    assert!(count(Verdict::OnlyWeConflict) <= histories.len() / 100);
}
