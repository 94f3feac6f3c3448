//! The text merge where gix's would not be git's: for the rare file whose lines git matches up
//! otherwise, and for a union, whose result depends on how conflicts are cut.

use std::ops::Range;

use gix::diff::blob::sources::byte_lines;
use gix::diff::blob::{Algorithm, Diff, Hunk, InternedInput};
use gix::merge::blob::Resolution;
use gix::merge::blob::builtin_driver;
use gix::merge::blob::builtin_driver::text::{Conflict, Labels, Options};

use super::histogram;

/// Git joins two conflicts that have at most this many lines between them.
const GAP: usize = 3;

enum Piece<'a> {
    Settled(&'a [&'a [u8]]),
    /// Ours and theirs.
    Conflict([Vec<u8>; 2]),
}

/// A group of hunks that touch: its lines in the base, ours and theirs, and who changed them.
struct Region {
    lines: [Range<usize>; 3],
    changed: [bool; 3],
}

/// Merges the base, ours and theirs along git's diffs. `None` if gix gives the same.
pub fn merge(texts: [&[u8]; 3], labels: Labels, options: Options) -> Option<(Vec<u8>, Resolution)> {
    let union = options.conflict == Conflict::ResolveWithUnion;
    let sides = [1, 2].map(|side| hunks(texts[0], texts[side], git_diff));
    let gix_diff = |input: &InternedInput<&[u8]>| Diff::compute(Algorithm::Histogram, input);
    if !union && sides == [1, 2].map(|side| hunks(texts[0], texts[side], gix_diff)) {
        return None;
    }
    let lines = texts.map(|text| byte_lines(text).collect::<Vec<_>>());
    let (mut merged, mut resolution) = (Vec::new(), Resolution::Complete);
    for piece in pieces(&lines, regions(sides)) {
        match piece {
            Piece::Settled(lines) => merged.extend(lines.concat()),
            Piece::Conflict([ours, theirs]) if union => {
                merged.extend(ours);
                if merged.last().is_some_and(|&byte| byte != b'\n') {
                    let crlf = lines[1][0].ends_with(b"\r\n");
                    merged.extend(if crlf { &b"\r\n"[..] } else { b"\n" });
                }
                merged.extend(theirs);
            }
            Piece::Conflict([ours, theirs]) => {
                // A base that shares no line with them makes gix mark all of it.
                let (mut marked, mut input) = (Vec::new(), InternedInput::default());
                let base = b"(the base is not shown)\n";
                builtin_driver::text(
                    &mut marked,
                    &mut input,
                    labels,
                    &ours,
                    base,
                    &theirs,
                    options,
                );
                merged.extend(marked);
                resolution = Resolution::Conflict;
            }
        }
    }
    Some((merged, resolution))
}

fn git_diff(input: &InternedInput<&[u8]>) -> Diff {
    histogram::diff(&input.before, &input.after, input.interner.num_tokens())
}

fn hunks(before: &[u8], after: &[u8], diff: fn(&InternedInput<&[u8]>) -> Diff) -> Vec<Hunk> {
    let input = InternedInput::new(byte_lines(before), byte_lines(after));
    let mut diff = diff(&input);
    diff.postprocess_no_heuristic(&input);
    diff.hunks().collect()
}

fn regions([ours, theirs]: [Vec<Hunk>; 2]) -> Vec<Region> {
    let mut hunks: Vec<_> = ours.iter().map(|it| (1, it)).collect();
    hunks.extend(theirs.iter().map(|it| (2, it)));
    hunks.sort_by_key(|(_, hunk)| hunk.before.start);
    let mut regions: Vec<Region> = Vec::new();
    // How far each text has moved against the base.
    let mut shifts = [0; 3];
    for (side, Hunk { before, after }) in hunks {
        let Range { start, end } = range(before);
        let lines = shifts.map(|shift| start.saturating_add_signed(shift)).map(|at| at..at);
        let open = regions.pop_if(|last| start <= last.lines[0].end);
        let mut region = open.unwrap_or(Region { lines, changed: [false; 3] });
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

/// The result from start to end, with each conflict cut down to the lines that differ.
fn pieces<'a>(lines: &'a [Vec<&'a [u8]>; 3], regions: Vec<Region>) -> Vec<Piece<'a>> {
    let mut pieces = Vec::new();
    // The first line of ours that no piece covers.
    let mut next = 0;
    for Region { lines: [_, ours, theirs], changed } in regions {
        let (our_lines, their_lines) = (&lines[1][ours.clone()], &lines[2][theirs]);
        if !(changed[1] && changed[2]) {
            pieces.push(Piece::Settled(&lines[1][next..ours.start]));
            pieces.push(Piece::Settled(if changed[1] { our_lines } else { their_lines }));
            next = ours.end;
            continue;
        }
        for Hunk { before, after } in hunks(&our_lines.concat(), &their_lines.concat(), git_diff) {
            let (before, after) = (range(&before), range(&after));
            let gap = &lines[1][next..ours.start + before.start];
            next = ours.start + before.end;
            let sides = [our_lines[before].concat(), their_lines[after].concat()];
            match pieces.last_mut() {
                Some(Piece::Conflict(last)) if gap.len() <= GAP => {
                    for (last, side) in last.iter_mut().zip(sides) {
                        last.extend(gap.concat().into_iter().chain(side));
                    }
                }
                _ => pieces.extend([Piece::Settled(gap), Piece::Conflict(sides)]),
            }
        }
    }
    pieces.push(Piece::Settled(&lines[1][next..]));
    pieces
}

fn range(lines: &Range<u32>) -> Range<usize> {
    lines.start as usize..lines.end as usize
}
