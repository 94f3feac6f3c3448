//! Replays the two-parent merges of repositories, and compares each with `git merge-tree`.
//! Each file whose lines conflict also goes to the fine merge, and its result is compared with what
//! was committed.

#[path = "../tests/merge/reference.rs"]
mod reference;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use bstr::ByteSlice;
use iop_integrator::merge::{Conflict, fine};
use iop_overlay::{Contents, Context, Error, Result};
use reference::{Comparison, Reference, Verdict};

fn main() -> ExitCode {
    let repositories: Vec<_> = std::env::args_os().skip(1).collect();
    if repositories.is_empty() {
        eprintln!("usage: [MERGES=N] scripts/replay-merges REPO...");
        return ExitCode::from(2);
    }
    let mut status = ExitCode::SUCCESS;
    for root in repositories.iter().map(Path::new) {
        match replay(root).at("replay", root) {
            Ok(true) => {}
            Ok(false) => status = ExitCode::FAILURE,
            Err(error) => {
                eprintln!("{error}");
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

/// Whether some merge was compared, and none was wrong or failed.
fn replay(root: &Path) -> Result<bool> {
    let reference = Reference::open(root, |_, blob| blob)?;
    let limit = format!("--max-count={}", std::env::var("MERGES").unwrap_or("-1".into()));
    let (_, merges) =
        reference.git(&["rev-list", "--merges", "--max-parents=2", "--parents", &limit, "HEAD"])?;
    let mut counts = BTreeMap::<Verdict, usize>::new();
    let mut files = BTreeMap::<FineVerdict, usize>::new();
    let (mut skipped, mut failed) = (0, 0);
    for line in merges.lines() {
        let [merge, ours, theirs] = line.split(' ').collect::<Vec<_>>()[..] else {
            return Err(Error::new(format!("git rev-list printed {line:?}")));
        };
        let (_, base) = reference.git(&["merge-base", ours, theirs])?;
        let base = base.trim();
        // With one side unchanged there is nothing to merge.
        let is_merge = !["", ours, theirs].contains(&base);
        let compared = if is_merge { reference.compare([base, ours, theirs]) } else { Ok(None) };
        match compared {
            Ok(None) => skipped += 1,
            Ok(Some(comparison)) => {
                *counts.entry(comparison.verdict).or_default() += 1;
                report(merge, &comparison);
                for conflict in &comparison.merged.conflicts {
                    if let Some(verdict) = settle(&reference, merge, conflict)? {
                        *files.entry(verdict).or_default() += 1;
                    }
                }
            }
            Err(error) => {
                failed += 1;
                println!("{merge}  failed: {error}");
            }
        }
    }
    println!("{}  {counts:?}  skipped {skipped}  failed {failed}", root.display());
    println!("{}  files in conflict: {files:?}", root.display());
    let worst = counts.keys().next_back();
    Ok(failed == 0 && worst.is_some_and(|&worst| worst <= Verdict::OnlyWeConflict))
}

fn report(merge: &str, Comparison { verdict, merged, expected }: &Comparison) {
    if *verdict < Verdict::OnlyWeConflict {
        return;
    }
    println!("{merge}  {verdict:?}");
    for (these, others) in [(expected, &merged.operations), (&merged.operations, expected)] {
        for operation in these.iter().filter(|it| !others.contains(it)).take(5) {
            let whose = if these == expected { "git" } else { "iop-agent" };
            println!("  only {whose}: {} {}", operation.verb(), operation.at);
        }
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum FineVerdict {
    SettledAsCommitted,
    SettledOtherwise,
    Left,
    OtherLanguage,
}

/// `None` if the conflict is not one of lines.
fn settle(reference: &Reference, merge: &str, conflict: &Conflict) -> Result<Option<FineVerdict>> {
    let Some((at, versions)) = conflict.of_lines() else { return Ok(None) };
    let [base, ours, theirs] = versions.map(|it| reference.content(it.hash));
    let settled = match fine::merge(&at.path, [&base?, &ours?, &theirs?]) {
        Ok(settled) => settled,
        Err(fine::Refusal::UnknownLanguage) => return Ok(Some(FineVerdict::OtherLanguage)),
        Err(_) => return Ok(Some(FineVerdict::Left)),
    };
    let committed = reference.git(&["show", &format!("{merge}:{}", at.path)]).unwrap_or_default().1;
    if pieces(&settled.to_str_lossy()) == pieces(&committed) {
        return Ok(Some(FineVerdict::SettledAsCommitted));
    }
    println!("{merge}  settled otherwise: {at}");
    Ok(Some(FineVerdict::SettledOtherwise))
}

/// A text's words and signs, sorted, without white space and commas.
fn pieces(text: &str) -> Vec<&str> {
    let is_sign = |it: char| !it.is_alphanumeric() && it != '_';
    let mut pieces: Vec<_> = text.split(is_sign).chain(text.matches(is_sign)).collect();
    pieces.retain(|it| !matches!(it.trim(), "" | ","));
    pieces.sort_unstable();
    pieces
}
