//! Gives merged text the line ends that its inputs had, whatever a checkout would write.

use bstr::ByteSlice;
use bytes::Bytes;
use similar::{Algorithm, DiffOp};

#[derive(Clone, Copy, PartialEq)]
enum LineEndStyle {
    /// No line end at all.
    Unknown,
    Lf,
    CrLf,
    Mixed,
}

impl LineEndStyle {
    fn of(text: &[u8]) -> Self {
        match (text.find_iter("\r\n").count(), text.find_iter("\n").count()) {
            (_, 0) => Self::Unknown,
            (0, _) => Self::Lf,
            (crlf, all) if crlf == all => Self::CrLf,
            _ => Self::Mixed,
        }
    }
}

/// `merged` with the line ends of ours, or of theirs if only theirs changed them. In a file that
/// mixes them, each line keeps its own.
pub fn restore(merged: &[u8], [base, ours, theirs]: &[Bytes; 3]) -> Vec<u8> {
    let (style, others) = match [base, ours, theirs].map(|text| LineEndStyle::of(text)) {
        [_, ours, LineEndStyle::Unknown] => (ours, None),
        [base, our, their] if our != their && (our == base || our == LineEndStyle::Unknown) => {
            (their, Some([ours, theirs]))
        }
        [_, our, _] => (our, None),
    };
    let mut lines: Vec<_> = merged.lines_with_terminator().map(split).collect();
    match style {
        LineEndStyle::Unknown => {}
        LineEndStyle::Mixed => {
            others.unwrap_or([theirs, ours]).iter().for_each(|it| copy(it, &mut lines))
        }
        LineEndStyle::Lf | LineEndStyle::CrLf => {
            for (_, end) in lines.iter_mut().filter(|(_, end)| !end.is_empty()) {
                *end = if style == LineEndStyle::Lf { b"\n" } else { b"\r\n" };
            }
        }
    }
    lines.into_iter().flat_map(|(text, end)| [text, end]).collect::<Vec<_>>().concat()
}

/// A line's text, and its end.
type SplitLine<'a> = (&'a [u8], &'a [u8]);

fn split(line: &[u8]) -> SplitLine<'_> {
    let text = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    line.split_at(text.len())
}

/// Gives each line that `source` also has the end that it has there.
fn copy<'a>(source: &'a [u8], lines: &mut [SplitLine<'a>]) {
    let source: Vec<_> = source.lines_with_terminator().map(split).collect();
    let keys = |lines: &[SplitLine<'a>]| -> Vec<_> {
        lines.iter().map(|(text, end)| (*text, end.is_empty())).collect()
    };
    for step in similar::capture_diff_slices(Algorithm::Patience, &keys(&source), &keys(lines)) {
        if let DiffOp::Equal { old_index, new_index, len } = step {
            lines[new_index..][..len].copy_from_slice(&source[old_index..][..len]);
        }
    }
}
