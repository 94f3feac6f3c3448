//! Drivers, line ends and filters.

use crate::fixture::{GONE, Outcome, Repository, merge, text};

/// Merges the base, ours and theirs of the file `f` under `rule`.
fn under(
    settings: &[(&str, &str)],
    rule: &str,
    [base, ours, theirs]: [impl AsRef<str>; 3],
) -> Outcome {
    let base = [(".gitattributes", &*format!("f {rule}")), ("f", base.as_ref())];
    Repository::with(settings).merge(&base, &[("f", ours.as_ref())], &[("f", theirs.as_ref())])
}

/// Edits far apart, and their merge.
fn apart() -> ([String; 3], String) {
    let (ours, theirs) = ((1, "ours"), (30, "theirs"));
    ([text(&[]), text(&[ours]), text(&[theirs])], text(&[ours, theirs]))
}

fn crlf(text: String) -> String {
    text.replace('\n', "\r\n")
}

#[test]
fn union_keeps_both_and_unset_merge_conflicts() {
    assert_eq!(under(&[], "merge=union", ["a\n", "a\nb\n", "a\nc\n"]).clean("f"), "a\nb\nc\n");
    for rule in ["-merge", "binary"] {
        let conflict = under(&[], rule, apart().0).conflict();
        assert_eq!(conflict, "content (not mergeable as text): f f~task");
    }
}

#[test]
fn markers_have_the_configured_size_and_style() {
    let style = [("merge.conflictStyle", "diff3")];
    let outcome = under(&style, "conflict-marker-size=3", ["0\n", "1\n", "2\n"]);
    assert_eq!(outcome.files["f"], "<<< workspace\n1\n||| base\n0\n===\n2\n>>> task\n");
    assert!(outcome.merged.conflicts[0].hunks.contains("<<< workspace"));
}

#[test]
fn a_driver_starts_in_the_copy_and_gets_any_name_as_text() {
    let repository = Repository::with(&[("merge.mine.driver", "sh ./driver %A %B %P '%%s'")]);
    std::fs::write(repository.root.join("driver"), r#"{ cat "$2"; printf "$4" "$3"; } >>"$1""#)
        .unwrap();
    let name = "-a 'b' $(touch x) `touch y`;\n%A!";
    let base = [(".gitattributes", "* merge=mine"), (name, "0")];
    let outcome = repository.merge(&base, &[(name, "1")], &[(name, "2")]);
    assert_eq!(outcome.clean(name), format!("12{name}"));
    assert_eq!(std::fs::read_dir(&repository.root).unwrap().count(), 2);
}

#[test]
fn a_driver_that_fails_crashes_or_has_no_command_conflicts() {
    let commands = ["false", "exit 255", "no-such-program 2>/dev/null"];
    let settings = commands.map(|it| ("merge.mine.driver", it));
    for setting in settings.into_iter().chain([("merge.mine.name", "only a name")]) {
        let outcome = under(&[setting], "merge=mine", apart().0);
        assert_eq!(outcome.conflict(), "content (not mergeable as text): f f~task");
    }
}

#[test]
fn attributes_come_from_ours_and_info_attributes_outrank_them() {
    let ([base, ours, theirs], both) = apart();
    let (base, rule) = ([("d/f", &*base)], ("d/.gitattributes", "f -merge"));
    assert_eq!(merge(&base, &[("d/f", &ours)], &[("d/f", &theirs), rule]).clean("d/f"), both);
    let repository = Repository::new(&[]);
    let run = || repository.merge(&base, &[("d/f", &ours), rule], &[("d/f", &theirs)]);
    assert_eq!(run().merged.conflicts.len(), 1);
    std::fs::create_dir_all(repository.root.join(".git/info")).unwrap();
    std::fs::write(repository.root.join(".git/info/attributes"), "f merge").unwrap();
    assert_eq!(run().clean("d/f"), both);
}

#[test]
fn a_renamed_file_is_merged_by_the_rules_of_its_new_path() {
    let ([base, ours, theirs], _) = apart();
    let base = [(".gitattributes", "*.lock -merge"), ("f", &base)];
    let outcome = merge(&base, &[("f", &ours)], &[("f", GONE), ("f.lock", &theirs)]);
    assert_eq!(outcome.conflict(), "content (not mergeable as text): f f.lock f.lock~task");
}

#[test]
fn line_ends_are_kept_whatever_the_rule() {
    let (files, both) = apart();
    let mixed = |text: String| text.replace("5\n", "5\r\n");
    for rule in ["-text", "eol=crlf", "text=auto eol=crlf", "eol=lf", "text", "text=auto"] {
        for style in [crlf, mixed, |text| text] {
            let outcome = under(&[("core.safecrlf", "true")], rule, files.clone().map(style));
            assert_eq!(outcome.clean("f"), style(both.clone()), "{rule}");
        }
    }
}

#[test]
fn changed_line_ends_merge_only_where_git_converts_them() {
    let ([base, ours, theirs], both) = apart();
    let files = [crlf(base), crlf(ours), theirs];
    assert_eq!(under(&[], "eol=crlf", files.clone()).clean("f"), both);
    assert_eq!(under(&[("core.autocrlf", "true")], "", files.clone()).clean("f"), both);
    assert_eq!(under(&[], "text=auto", files.clone()).conflict(), "content: f");
    assert_eq!(under(&[], "", files).conflict(), "content: f");
}

#[test]
fn equal_files_under_different_rules_merge_each_by_its_own() {
    let ([base, ours, theirs], both) = apart();
    let (base, ours) = (crlf(base), crlf(ours));
    let outcome = merge(
        &[(".gitattributes", "a eol=crlf"), ("a", &base), ("b", &base)],
        &[("a", &ours), ("b", &ours)],
        &[("a", &theirs), ("b", &theirs)],
    );
    assert_eq!((&*outcome.conflict(), &outcome.files["a"]), ("content: b", &both));
}

#[test]
fn an_lfs_file_that_both_edit_conflicts_and_keeps_its_content() {
    let installed = [("filter.lfs.clean", "exit 1"), ("filter.lfs.required", "true")];
    let driver = [("merge.lfs.driver", "echo pointer >%A")];
    for settings in [&installed[..], &driver, &[]] {
        let (files, _) = apart();
        let outcome = under(settings, "filter=lfs diff=lfs merge=lfs -text", files.clone());
        assert_eq!(outcome.conflict(), "content (not mergeable as text): f f~task");
        assert_eq!([&outcome.files["f"], &outcome.files["f~task"]], [&files[1], &files[2]]);
    }
}

#[test]
fn a_filtered_file_merges_in_its_cleaned_form() {
    let rot13 = "tr a-z n-za-m";
    let settings = [("filter.x.clean", rot13), ("filter.x.smudge", rot13)];
    let (files, both) = apart();
    assert_eq!(under(&settings, "filter=x", files).clean("f"), both);
    let outcome = under(&settings, "filter=x", ["a\n", "b\n", "c\n"]);
    assert_eq!([&outcome.files["f"], &outcome.files["f~task"]], ["b\n", "c\n"]);
}

#[test]
fn a_filter_that_would_lose_content_conflicts() {
    for clean in ["grep -v 'line 7'", "sha256sum"] {
        let (files, _) = apart();
        let outcome = under(&[("filter.x.clean", clean)], "filter=x", files.clone());
        assert_eq!(outcome.conflict(), "content (not mergeable as text): f f~task");
        assert_eq!(outcome.files["f"], files[1]);
    }
}

#[test]
fn a_required_filter_that_fails_is_an_error_that_names_the_file() {
    let repository = Repository::with(&[("filter.x.clean", "false"), ("filter.x.required", "1")]);
    let base = [(".gitattributes", "f filter=x"), ("f", "0")];
    let error = repository.try_merge(&base, &[("f", "1")], &[("f", "2")]).err().unwrap();
    assert!(error.message.starts_with("cannot convert f") && error.hint.is_some(), "{error:?}");
}
