//! Replays the two-parent merges of repositories, and compares each with `git merge-tree`.

#[path = "../tests/merge/reference.rs"]
mod reference;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use iop_overlay::{Context, Error, Result};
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
            }
            Err(error) => {
                failed += 1;
                println!("{merge}  failed: {error}");
            }
        }
    }
    println!("{}  {counts:?}  skipped {skipped}  failed {failed}", root.display());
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
