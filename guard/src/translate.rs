//! Finds the paths in a variable's value, and replaces some.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use iop_base::path::{as_bytes, as_path};

/// `value` with each path replaced for which `moved` gives another. All other bytes stay.
///
/// A value is a path, a `:` list of them, or the URL of a file. In `host:/app`, `https://app/v1`
/// and `-I/app` there is no path of ours.
pub(crate) fn paths_in(
    name: &[u8],
    value: &[u8],
    moved: impl Fn(&Path) -> Option<PathBuf>,
) -> Vec<u8> {
    let one = |text: &[u8]| match moved(as_path(text)) {
        Some(path) if !text.starts_with(b"//") => {
            let slash = if text.ends_with(b"/") { &b"/"[..] } else { b"" };
            [as_bytes(&path), slash].concat()
        }
        _ => text.to_vec(),
    };
    if let Some(start) = path_of_url(value) {
        let end = value[start..].find_byteset("?#;:").map_or(value.len(), |length| start + length);
        return [&value[..start], &one(&value[start..end]), &value[end..]].concat();
    }
    let is_list = name.ends_with(b"PATH")
        || value.starts_with(b"/")
        || value.starts_with(b":")
        || value.starts_with(b".");
    if is_list { bstr::join(":", value.split_str(":").map(one)) } else { value.to_vec() }
}

/// Where the absolute path starts, in a URL that names a file.
fn path_of_url(value: &[u8]) -> Option<usize> {
    let start = value.find_byte(b'/')?;
    let scheme = value[..start].strip_suffix(b":")?;
    if !scheme.iter().all(|it| it.is_ascii_alphanumeric() || b"+-:".contains(it)) {
        return None;
    }
    let slashes = value[start..].iter().take_while(|&&it| it == b'/').count();
    let is_database = scheme.contains_str("sqlite") || scheme.starts_with(b"duckdb");
    let is_path = match slashes {
        1 => is_database || scheme == b"file" || scheme == b"unix",
        // To SQLAlchemy and its like, `sqlite:///app/db` is the relative path `app/db`.
        3 => !is_database,
        4 => is_database,
        _ => false,
    };
    is_path.then_some(start + slashes - 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::places::rebase;

    fn translated(name: &str, value: &str) -> String {
        let moved = |path: &Path| rebase(path, "/app".as_ref(), "/view".as_ref());
        String::from_utf8(paths_in(name.as_bytes(), value.as_bytes(), moved)).unwrap()
    }

    #[test]
    fn only_paths_change() {
        for value in [
            "@",
            "@/",
            "@/a:/b::@",
            "./a:@/b",
            "file://@/x?a=/app",
            "file:@/db",
            "sqlite:///@/db",
            "sqlite+aiosqlite:///@/db",
            "jdbc:sqlite:@/db",
            "unix://@/s",
            "git+file://@#egg",
        ] {
            assert_eq!(translated("A", &value.replace('@', "/app")), value.replace('@', "/view"));
        }
        assert_eq!(translated("PATH", "bin:/app/bin"), "bin:/view/bin");
        for value in [
            "http://app/v1",
            "//app/x",
            "host:/app",
            "sqlite:///app/db",
            "-I/app",
            "/apple",
            "",
            "postgres://u:p@app:5432/app",
            "a b:/app",
            "{\"a\":\"/app\"}",
        ] {
            assert_eq!(translated("A", value), value);
        }
    }

    #[test]
    fn putting_the_old_path_back_gives_the_old_value() {
        let pieces = ["/app", "/x", ":", "://", "file", "sqlite", "?", "a", " ", "é"];
        let mut random = fastrand::Rng::with_seed(15);
        for _ in 0..20_000 {
            let value: String =
                (0..random.usize(..7)).map(|_| pieces[random.usize(..10)]).collect();
            assert_eq!(translated("A", &value).replace("/view", "/app"), value);
        }
    }
}
