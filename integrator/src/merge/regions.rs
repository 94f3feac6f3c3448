//! Which lines each side changed, and where those changes touch.

use std::ops::Range;

use gix::diff::blob::sources::byte_lines;
use gix::diff::blob::{Algorithm, Diff, Hunk, InternedInput, Token};

/// A group of hunks that touch: its lines in the base, ours and theirs, and who changed them.
pub struct ChangedRegion {
    pub lines: [Range<usize>; 3],
    pub changed: [bool; 3],
}

/// The histogram diff of git before 2.54. Later ones, and gix, diff a hunk again once it has slid,
/// and so merge a few files of repeated lines that are conflicts to most installed gits.
pub fn git_diff(input: &InternedInput<&[u8]>) -> Diff {
    let mut diff = Diff::compute(Algorithm::Histogram, input);
    // Each line of `after` gets the number of its match, and a new line one that no line has.
    let (old, new) = (input.before.len() as u32, input.after.len() as u32);
    let mut kept = (0..old).filter(|line| !diff.is_removed(*line));
    let number = |line| Token(if diff.is_added(line) { old } else { kept.next().unwrap_or(old) });
    let after = Vec::from_iter((0..new).map(number));
    // Numbered lines have one diff only, and one by Myers is not made again.
    diff.compute_with(Algorithm::Myers, &Vec::from_iter((0..old).map(Token)), &after, old + 1);
    diff
}

pub fn hunks(before: &[u8], after: &[u8], diff: fn(&InternedInput<&[u8]>) -> Diff) -> Vec<Hunk> {
    let input = InternedInput::new(byte_lines(before), byte_lines(after));
    let mut diff = diff(&input);
    diff.postprocess_no_heuristic(&input);
    diff.hunks().collect()
}

/// Where the sides changed the base, as git sees it.
pub fn between(texts: [&[u8]; 3]) -> Vec<ChangedRegion> {
    group([1, 2].map(|side| hunks(texts[0], texts[side], git_diff)))
}

pub fn group([ours, theirs]: [Vec<Hunk>; 2]) -> Vec<ChangedRegion> {
    let mut hunks: Vec<_> = ours.iter().map(|it| (1, it)).collect();
    hunks.extend(theirs.iter().map(|it| (2, it)));
    hunks.sort_by_key(|(_, hunk)| hunk.before.start);
    let mut regions: Vec<ChangedRegion> = Vec::new();
    // How far each text has moved against the base.
    let mut shifts = [0; 3];
    for (side, Hunk { before, after }) in hunks {
        let Range { start, end } = range(before);
        let lines = shifts.map(|shift| start.saturating_add_signed(shift)).map(|at| at..at);
        let open = regions.pop_if(|last| start <= last.lines[0].end);
        let mut region = open.unwrap_or(ChangedRegion { lines, changed: [false; 3] });
        region.changed[side] = true;
        shifts[side] += after.len() as isize - before.len() as isize;
        let end = end.max(region.lines[0].end);
        for (lines, shift) in region.lines.iter_mut().zip(shifts) {
            lines.end = end.saturating_add_signed(shift);
        }
        regions.push(region);
    }
    regions
}

pub fn range(lines: &Range<u32>) -> Range<usize> {
    lines.start as usize..lines.end as usize
}
