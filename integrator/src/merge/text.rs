//! The text merge where gix's would not be git's: for the rare file whose lines git matches up
//! otherwise, and for a union, whose result depends on how conflicts are cut.

use gix::diff::blob::sources::byte_lines;
use gix::diff::blob::{Algorithm, Diff, Hunk, InternedInput};
use gix::merge::blob::Resolution;
use gix::merge::blob::builtin_driver;
use gix::merge::blob::builtin_driver::text::{Conflict, Labels, Options};

use super::regions::{ChangedRegion, git_diff, group, hunks, range};

/// Git joins two conflicts that have at most this many lines between them.
const GAP: usize = 3;

enum MergedPiece<'a> {
    Settled(&'a [&'a [u8]]),
    /// Ours and theirs.
    Conflict([Vec<u8>; 2]),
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
    for piece in pieces(&lines, group(sides)) {
        match piece {
            MergedPiece::Settled(lines) => merged.extend(lines.concat()),
            MergedPiece::Conflict([ours, theirs]) if union => {
                merged.extend(ours);
                if merged.last().is_some_and(|&byte| byte != b'\n') {
                    let crlf = lines[1][0].ends_with(b"\r\n");
                    merged.extend(if crlf { &b"\r\n"[..] } else { b"\n" });
                }
                merged.extend(theirs);
            }
            MergedPiece::Conflict([ours, theirs]) => {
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

/// The result from start to end, with each conflict cut down to the lines that differ.
fn pieces<'a>(lines: &'a [Vec<&'a [u8]>; 3], regions: Vec<ChangedRegion>) -> Vec<MergedPiece<'a>> {
    let mut pieces = Vec::new();
    // The first line of ours that no piece covers.
    let mut next = 0;
    for ChangedRegion { lines: [_, ours, theirs], changed } in regions {
        let (our_lines, their_lines) = (&lines[1][ours.clone()], &lines[2][theirs]);
        if !(changed[1] && changed[2]) {
            pieces.push(MergedPiece::Settled(&lines[1][next..ours.start]));
            pieces.push(MergedPiece::Settled(if changed[1] { our_lines } else { their_lines }));
            next = ours.end;
            continue;
        }
        for Hunk { before, after } in hunks(&our_lines.concat(), &their_lines.concat(), git_diff) {
            let (before, after) = (range(&before), range(&after));
            let gap = &lines[1][next..ours.start + before.start];
            next = ours.start + before.end;
            let sides = [our_lines[before].concat(), their_lines[after].concat()];
            match pieces.last_mut() {
                Some(MergedPiece::Conflict(last)) if gap.len() <= GAP => {
                    for (last, side) in last.iter_mut().zip(sides) {
                        last.extend(gap.concat().into_iter().chain(side));
                    }
                }
                _ => pieces.extend([MergedPiece::Settled(gap), MergedPiece::Conflict(sides)]),
            }
        }
    }
    pieces.push(MergedPiece::Settled(&lines[1][next..]));
    pieces
}

/// The base, ours and theirs merged as git merges text. `None` if they conflict or are binary.
pub fn merge_cleanly(texts @ [base, ours, theirs]: [&[u8]; 3]) -> Option<Vec<u8>> {
    if !texts.into_iter().all(is_text) {
        return None;
    }
    let (labels, options) = Default::default();
    let (merged, resolution) = merge(texts, labels, options).unwrap_or_else(|| {
        let (mut merged, mut input) = (Vec::new(), InternedInput::default());
        let mut options: Options = options;
        options.diff_algorithm = Algorithm::Histogram;
        let resolution =
            builtin_driver::text(&mut merged, &mut input, labels, ours, base, theirs, options);
        (merged, resolution)
    });
    (resolution == Resolution::Complete).then_some(merged)
}

/// By git's rule.
pub fn is_text(content: &[u8]) -> bool {
    !content.iter().take(8000).any(|&byte| byte == 0)
}
