//! The fine merge: a second try, by syntax and tokens, at a file whose lines conflict.
//!
//! It is a pure function of the file's name and three versions. Each version becomes a tree
//! (`syntax`). Each side's tree is matched with the base's (`align`), which gives its edits
//! (`edits`). The edits are put in one order (`weave`) and written out (`layout`). That text is
//! parsed again, and given up unless it means what the edits meant (`check`).

mod align;
mod check;
mod edits;
mod flaws;
mod language;
mod layout;
mod markdown;
mod names;
mod prose;
mod refusal;
mod syntax;
mod tree;
mod weave;

use align::AlignedSide;
use bstr::ByteSlice;
use language::Language;
pub use refusal::Refusal;

/// A larger file stays a conflict.
pub const SIZE_LIMIT: usize = 1 << 20;

const BOM: &str = "\u{feff}";

/// Merges the base, ours and theirs of the file at `path`. Where both sides add to one list, ours
/// comes first.
pub fn merge(path: &[u8], versions: [&[u8]; 3]) -> Result<Vec<u8>, Refusal> {
    let extension = path.rsplit_once_str(".").map_or(&b""[..], |(_, extension)| extension);
    let language = Language::of(extension);
    if language.is_none() && !matches!(extension, b"md" | b"markdown") {
        return Err(Refusal::UnknownLanguage);
    }
    if versions.iter().any(|it| it.len() > SIZE_LIMIT) {
        return Err(Refusal::TooLarge);
    }
    let [Ok(base), Ok(ours), Ok(theirs)] = versions.map(str::from_utf8) else {
        return Err(Refusal::Unparsed);
    };
    let marked = [base, ours, theirs].map(|it| it.starts_with(BOM));
    let texts = [base, ours, theirs].map(|it| it.strip_prefix(BOM).unwrap_or(it));
    let merged = match language {
        Some(language) => merge_code(language, texts)?,
        None => markdown::merge(texts)?,
    };
    let marked = if marked[0] == marked[1] { marked[2] } else { marked[1] };
    Ok([if marked { BOM } else { "" }, &merged].concat().into())
}

fn merge_code(language: Language, [base, ours, theirs]: [&str; 3]) -> Result<String, Refusal> {
    let base = syntax::parse(language, base)?;
    let side = |text| AlignedSide::align(&base, syntax::parse(language, text)?);
    let sides = [side(ours)?, side(theirs)?];
    let woven = weave::weave(&base, &sides)?;
    let text = layout::write(&base, &sides, &woven);
    let result = syntax::parse(language, &text).map_err(|_| Refusal::Malformed)?;
    check::check(language, &base, &sides, &woven, &result)?;
    Ok(text)
}
