//! The histogram diff with git's choices. gix's trims equal ends first and breaks ties otherwise,
//! so among repeated lines it can put a change where git does not, and miss a conflict.

use std::ops::Range;

use gix::diff::blob::{Algorithm, Diff, Token};

/// Where every common line is more frequent than this, git turns to Myers.
const MOST_OCCURRENCES: usize = 64;

/// Equal lines: where they start before and after, and how many.
#[derive(Clone, Copy)]
struct EqualLines {
    before: usize,
    after: usize,
    length: usize,
}

/// The diff before its hunks are slid into place. Every token is below `tokens`.
pub fn diff(before: &[Token], after: &[Token], tokens: u32) -> Diff {
    // Each line of `after` gets the number of its match, and a new line one that no line has.
    let numbers: Vec<_> = (0..before.len() as u32).map(Token).collect();
    let mut matches = vec![Token(before.len() as u32); after.len()];
    let mut places = vec![Vec::new(); tokens as usize];
    let mut diff = Diff::default();
    let mut pending: Vec<(Range<usize>, Range<usize>)> = vec![(0..before.len(), 0..after.len())];
    while let Some((old, new)) = pending.pop() {
        let (before, after) = (&before[old.clone()], &after[new.clone()]);
        let (numbers, matches) = (&numbers[old.clone()], &mut matches[new.clone()]);
        if let Some(EqualLines { before, after, length }) = best_run(before, after, &mut places) {
            matches[after..][..length].copy_from_slice(&numbers[before..][..length]);
            pending.push((old.start..old.start + before, new.start..new.start + after));
            pending
                .push((old.start + before + length..old.end, new.start + after + length..new.end));
        } else if shares_a_line(before, after) {
            diff.compute_with(Algorithm::Myers, before, after, tokens);
            let old = (0..before.len()).filter(|&line| !diff.is_removed(line as u32));
            let new = (0..after.len()).filter(|&line| !diff.is_added(line as u32));
            old.zip(new).for_each(|(old, new)| matches[new] = numbers[old]);
        }
    }
    // Numbered lines have one diff only.
    diff.compute_with(Algorithm::Myers, &numbers, &matches, before.len() as u32 + 1);
    diff
}

fn shares_a_line(before: &[Token], after: &[Token]) -> bool {
    let lines: std::collections::HashSet<_> = before.iter().map(|line| line.0).collect();
    after.iter().any(|line| lines.contains(&line.0))
}

/// The run to split at: each one found replaces the last if it is longer or has a rarer line.
/// `places` is scratch space, a list for each token.
fn best_run(before: &[Token], after: &[Token], places: &mut [Vec<usize>]) -> Option<EqualLines> {
    before.iter().enumerate().for_each(|(place, line)| places[line.0 as usize].push(place));
    let (mut best, mut rarity) = (None::<EqualLines>, MOST_OCCURRENCES + 1);
    let mut next = 0;
    while let Some(line) = after.get(next) {
        let (at, candidates) = (next, &places[line.0 as usize]);
        next += 1;
        if candidates.len() > rarity {
            continue;
        }
        let mut covered = 0;
        for &place in candidates {
            if place < covered {
                continue;
            }
            let run = grow(before, after, place, at);
            (covered, next) = (run.before + run.length, next.max(run.after + run.length));
            let counts = before[run.before..covered].iter().map(|it| places[it.0 as usize].len());
            let count = counts.min().unwrap_or(rarity);
            if count < rarity || run.length > best.map_or(1, |best| best.length) {
                (best, rarity) = (Some(run), count);
            }
        }
    }
    before.iter().for_each(|line| places[line.0 as usize].clear());
    best.filter(|_| rarity <= MOST_OCCURRENCES)
}

/// The whole run around two equal lines.
fn grow(before: &[Token], after: &[Token], old: usize, new: usize) -> EqualLines {
    let equal = |(old, new): &(&Token, &Token)| old == new;
    let back = before[..old].iter().rev().zip(after[..new].iter().rev()).take_while(equal).count();
    let ahead = before[old..].iter().zip(&after[new..]).take_while(equal).count();
    EqualLines { before: old - back, after: new - back, length: back + ahead }
}
