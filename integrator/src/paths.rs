//! A task's `paths`: where it may change source.

use globset::{Candidate, Glob, GlobBuilder, GlobSet};
use iop_overlay::{Error, Result};

const MAX_GLOB_BYTES: usize = 4096;
/// The matcher recurses on nested `{a,b}` groups.
const MAX_GROUPS: usize = 32;

/// Globs relative to the workspace. `*` stays within one name and `**` crosses directories. A glob
/// that ends in a plain name, or in `/`, also covers everything below it.
#[derive(Debug, Clone)]
pub struct Paths(GlobSet);

impl Paths {
    /// With no globs, every path is allowed.
    pub fn new(globs: &[String]) -> Result<Self> {
        let mut set = GlobSet::builder();
        for glob in globs {
            for reading in readings(glob)? {
                set.add(reading);
            }
        }
        set.build().map(Self).map_err(|error| {
            Error::usage(format!("cannot use `paths`: {}", error.kind())).hint("give fewer globs")
        })
    }

    /// Refuses a bad glob, without the cost of building a matcher.
    pub fn check(glob: &str) -> Result<()> {
        readings(glob).map(drop)
    }

    pub fn allows(&self, workspace_relative_path: &[u8]) -> bool {
        self.0.is_empty()
            || self.0.is_match_candidate(&Candidate::from_bytes(workspace_relative_path))
    }
}

/// The patterns that one glob stands for. Web frameworks put brackets in file names, so `[id]` as
/// a whole name is literal, and `[id].tsx` or `*.[ch]` is read both literally and as a class.
fn readings(glob: &str) -> Result<Vec<Glob>> {
    let bad = |cause: &str| {
        let shown: String = glob.chars().take(80).collect();
        Error::usage(format!("bad glob {shown:?}: {cause}"))
            .hint("write a path or glob relative to the workspace, such as src/api or docs/**/*.md")
    };
    if let Some(cause) = fault(glob) {
        return Err(bad(cause));
    }
    let names: Vec<&str> = glob.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    let Some(last) = names.last() else { return Ok(vec![parse("**")?]) };
    let covers_below = glob.ends_with('/') || !last.contains(['*', '?']);

    let spell = |literal: fn(&str) -> bool| {
        let name = |name: &&str| if literal(name) { escape_brackets(name) } else { (*name).into() };
        names.iter().map(name).collect::<Vec<_>>().join("/")
    };
    let as_classes = spell(|name| name.starts_with('[') && name.ends_with(']'));
    let mut patterns = vec![spell(|_| true)];
    match parse(&as_classes) {
        Ok(_) if as_classes != patterns[0] => patterns.push(as_classes),
        // `[post-id].tsx` is a fine name, though `t-i` is no range.
        Err(error) if !matches!(error.kind(), globset::ErrorKind::InvalidRange(..)) => {
            return Err(bad(&error.kind().to_string()));
        }
        _ => {}
    }
    if covers_below {
        patterns.extend(patterns.clone().into_iter().map(|pattern| pattern + "/**"));
    }
    patterns.iter().map(|text| parse(text).map_err(|e| bad(&e.kind().to_string()))).collect()
}

/// Why a glob cannot mean what its writer hoped, though the matcher might take it.
fn fault(glob: &str) -> Option<&'static str> {
    let mut inner = glob.split('/').skip_while(|name| matches!(*name, "." | ".."));
    let separates = |rest: &str| rest.starts_with(char::is_alphanumeric);
    Some(match glob {
        _ if glob.trim().is_empty() => "it is empty",
        _ if glob.len() > MAX_GLOB_BYTES => "it is longer than 4096 bytes",
        _ if glob.matches('{').count() > MAX_GROUPS => "it has more than 32 groups",
        _ if glob.contains('\0') => "it holds a NUL",
        _ if glob.starts_with('/') => "it is absolute",
        _ if glob.starts_with('!') => "`!` cannot exclude paths",
        _ if inner.any(|name| name == "..") => "`..` may only come first",
        _ if glob.split('\\').skip(1).any(separates) => "directories are separated by `/`",
        _ => return None,
    })
}

fn escape_brackets(name: &str) -> String {
    let mut text = String::new();
    let mut escaped = false;
    for c in name.chars() {
        if matches!(c, '[' | ']') && !escaped {
            text.push('\\');
        }
        escaped = c == '\\' && !escaped;
        text.push(c);
    }
    text
}

fn parse(pattern: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(pattern).literal_separator(true).backslash_escape(true).build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_allow_what_they_name_and_nothing_else() {
        let cases: &[(&str, &[&str], &[&str])] = &[
            (
                "src/profile",
                &["src/profile", "src/profile/a/b"],
                &["src/profiles", "x/src/profile"],
            ),
            ("./src//api/", &["src/api/a"], &["src/a"]),
            ("src/*", &["src/a", "src/.a"], &["src/a/b"]),
            ("*.md", &["a.md"], &["docs/a.md", "a.md/b"]),
            ("docs/**/*.md", &["docs/a.md", "docs/a/b/c.md"], &["docs/a.rs"]),
            ("packages/*/src", &["packages/a/src/b/c"], &["packages/a/b/src/c"]),
            ("app/[id]", &["app/[id]/page.tsx"], &["app/i/page.tsx"]),
            ("app/[[...slug]]/*.[ch]", &["app/[[...slug]]/a.c"], &["app/[[...slug]]/a.o"]),
            ("pages/[post-id].tsx", &["pages/[post-id].tsx"], &["pages/p.tsx"]),
            (r"app/\[id\]/**", &["app/[id]/a"], &["app/i/a"]),
            ("{src,tests}/한글", &["src/한글/a", "tests/한글"], &["docs/한글"]),
            ("../sdk/src", &["../sdk/src/a"], &["sdk/src/a"]),
            (".", &["a", "a/b"], &[]),
        ];
        for (glob, allowed, refused) in cases {
            let paths = Paths::new(&[glob.to_string()]).unwrap();
            for path in *allowed {
                assert!(paths.allows(path.as_bytes()), "{glob} refuses {path}");
            }
            for path in *refused {
                assert!(!paths.allows(path.as_bytes()), "{glob} allows {path}");
            }
        }
    }

    #[test]
    fn no_globs_allow_everything_and_names_are_bytes() {
        assert!(Paths::new(&[]).unwrap().allows(b"any/thing"));
        let paths = Paths::new(&["src".into(), "*.txt".into()]).unwrap();
        assert!(paths.allows(b"src/\xff\n") && paths.allows(b"\xff\n.txt"));
        assert!(!paths.allows(b"\xff/src"));
    }

    #[test]
    fn bad_globs_are_usage_errors() {
        let nested = "{".repeat(1000) + &"}".repeat(1000);
        for glob in ["", "/src", "!src", "a/../b", "a[", "{a,b", r"src\api", "a\0", &nested] {
            assert!(Paths::check(glob).unwrap_err().is_usage(), "{glob:?}");
        }
    }
}
