//! Content, renames, directories and cost.

use crate::fixture::{GONE, Repository, merge, text};

#[test]
fn edits_of_the_user_and_two_tasks_all_remain_in_any_kind_of_repository() {
    for options in [&[][..], &["--object-format=sha256"], &["--ref-format=reftable"]] {
        let repository = Repository::new(options);
        let base = [("f", &*text(&[]))];
        let first =
            repository.merge(&base, &[("f", &text(&[(15, "user")]))], &[("f", &text(&[(1, "A")]))]);
        let second =
            repository.merge(&base, &[("f", first.clean("f"))], &[("f", &text(&[(30, "B")]))]);
        assert_eq!(second.clean("f"), text(&[(1, "A"), (15, "user"), (30, "B")]));
    }
}

#[test]
fn an_edit_follows_a_rename() {
    let (base, edited) = (text(&[]), text(&[(3, "edit")]));
    let (rename, edit) = ([("old", GONE), ("dir/new", &base)], [("old", &*edited)]);
    for (ours, theirs) in [(&rename[..], &edit[..]), (&edit, &rename)] {
        let outcome = merge(&[("old", &base)], ours, theirs);
        assert_eq!(outcome.clean("dir/new"), edited);
        assert_eq!(outcome.files.len(), 1);
    }
}

#[test]
fn rename_against_delete_names_both_paths() {
    let base = [("old", &*text(&[]))];
    let (rename, delete) = ([("old", GONE), ("new", base[0].1)], [("old", GONE)]);
    let conflict = merge(&base, &rename, &delete).conflict();
    assert_eq!(conflict, "renamed in workspace, deleted in task: new old");
    let conflict = merge(&base, &delete, &rename).conflict();
    assert_eq!(conflict, "deleted in workspace, renamed in task: new old");
}

#[test]
fn a_better_match_that_nobody_else_touched_does_not_hide_a_rename() {
    let (old, twin) = (text(&[(1, "a"), (2, "b"), (3, "c")]), text(&[(9, "twin")]));
    let ours = [("old", GONE), ("twin", GONE), ("new", &text(&[]))];
    let outcome = merge(&[("old", &old), ("twin", &twin)], &ours, &[("old", GONE)]);
    assert_eq!(outcome.conflict(), "renamed in workspace, deleted in task: new old");
}

#[test]
fn adding_inside_a_directory_that_became_a_file_conflicts() {
    let outcome = merge(&[("d/a", "a")], &[("d/a", GONE), ("d", "file")], &[("d/b", "b")]);
    assert_eq!(outcome.conflict(), "file against directory: d d~workspace");
    assert_eq!(Vec::from_iter(outcome.files.keys()), ["d/b", "d~workspace"]);
}

#[test]
fn a_file_added_in_a_renamed_directory_moves_with_its_permissions() {
    let (base, ours) = ([("a/f", "f")], [("a/f", GONE), ("b/f", "f")]);
    let outcome = merge(&base, &ours, &[("a/new", "new")]);
    assert_eq!(outcome.conflict(), "added in a directory that was renamed: a a/new b/new");
    let repository = Repository::with(&[("merge.directoryRenames", "true")]);
    let outcome = repository.merge(&base, &ours, &[("a/new", "new")]);
    assert_eq!(outcome.clean("b/new"), "new");
    assert_eq!(outcome.merged.operations[0].permissions, Some(0o600));
}

#[test]
fn a_directory_that_keeps_a_file_was_not_renamed() {
    let base = [("a/f", "f"), ("a/deep/stays", "stays")];
    let ours = [("a/f", GONE), ("b/f", "f")];
    let outcome = merge(&base, &ours, &[("a/f", "edit"), ("a/new", "new")]);
    assert_eq!((outcome.clean("a/new"), outcome.clean("b/f")), ("new", "edit"));
}

#[test]
fn the_same_change_on_both_sides_leaves_nothing_to_do() {
    let change = [("a", "new"), ("b", GONE), ("c", "added")];
    let merged = merge(&[("a", "old"), ("b", "b")], &change, &change).merged;
    assert_eq!((merged.operations, merged.conflicts), (vec![], vec![]));
}

#[test]
fn a_conflict_has_markers_in_the_file_and_numbered_hunks() {
    let (ours, theirs) = (text(&[(9, "ours")]), text(&[(9, "\x1b[2Jtheirs")]));
    let outcome = merge(&[("f", &text(&[]))], &[("f", &ours)], &[("f", &theirs), ("g", "g")]);
    assert_eq!(outcome.conflict(), "content: f");
    let hunks = "    9  <<<<<<< workspace\n   10  ours\n   11  =======\n   \
                 12  \u{fffd}[2Jtheirs\n   13  >>>>>>> task\n";
    assert_eq!(outcome.merged.conflicts[0].hunks, hunks);
    assert!(outcome.files["f"].contains("<<< workspace"));
    assert_eq!(outcome.files["g"], "g");
}

#[test]
fn hunks_are_bounded() {
    let side = |word: &str| {
        let block = |n| format!("{}{}", format!("{}\n", word.repeat(99)).repeat(40), shared(n));
        (0..50).map(block).collect::<String>()
    };
    fn shared(n: usize) -> String {
        (0..9).map(|line| format!("shared {n} {line}\n")).collect()
    }
    let outcome = merge(&[("f", &side("base"))], &[("f", &side("ours"))], &[("f", &side("task"))]);
    let hunks = &outcome.merged.conflicts[0].hunks;
    assert!(hunks.len() < 12_000 && hunks.ends_with("  ... and 49 more\n"), "{hunks}");
}

#[test]
fn their_binary_or_symlink_stands_beside_ours() {
    for [base, ours, theirs] in [["\0 0", "\0 1", "\0 2"], ["-> 0", "-> 1", "-> 2"]] {
        let outcome = merge(&[("f", base), ("f~task", "taken")], &[("f", ours)], &[("f", theirs)]);
        assert_eq!(outcome.conflict(), "content (not mergeable as text): f f~task_0");
        assert_eq!(Vec::from_iter(outcome.files.values()), [ours, "taken", theirs]);
    }
}

#[test]
fn their_binary_follows_our_rename_out_of_a_directory_that_became_a_file() {
    let [base, ours, theirs] = ["0", "1", "2"].map(|it| text(&[(1, "\0"), (30, it)]));
    let ours = [("d/f", GONE), ("d", "file"), ("e/f", &ours)];
    let outcome = merge(&[("d/f", &base)], &ours, &[("d/f", &theirs)]);
    assert_eq!(Vec::from_iter(outcome.files.keys()), ["d", "e/f", "e/f~task"]);
}

#[test]
fn a_file_with_the_longest_name_can_be_set_aside() {
    let name = &"n".repeat(255);
    let inside = &format!("{name}/f");
    for (ours, theirs) in [((name, "\0 1"), (name, "\0 2")), ((inside, "1"), (name, "2"))] {
        let outcome = merge(&[], &[(ours.0, ours.1)], &[(theirs.0, theirs.1)]);
        assert_eq!(outcome.files.len(), 2);
        assert!(outcome.merged.operations.iter().all(|operation| operation.at.is_safe()));
        assert!(outcome.merged.conflicts[0].paths.iter().all(|path| path.is_safe()));
    }
}

#[test]
fn cost_follows_the_overlap() {
    let paths: Vec<_> = (0..5000).map(|n| format!("d{}/f{n}", n % 50)).collect();
    let each = |content| paths.iter().map(|path| (&**path, content)).collect::<Vec<_>>();
    let [before, first, last] = [text(&[]), text(&[(1, "first")]), text(&[(30, "last")])];
    let (base, many) = (each(&*before), each(&*first));

    let repository = Repository::new(&[]);
    let outcome = repository.merge(&base, &many, &[("d7/f7", &last)]);
    assert_eq!(outcome.clean("d7/f7"), text(&[(1, "first"), (30, "last")]));
    assert!(outcome.reads < 100, "{} reads", outcome.reads);

    std::fs::remove_dir_all(&repository.root).unwrap();
    let few = [("d7/new", "new")];
    for (ours, theirs) in [(&many[..], &few[..]), (&few, &many)] {
        let outcome = repository.merge(&base, ours, theirs);
        assert_eq!((outcome.merged.operations.len(), outcome.reads), (theirs.len(), 0));
    }
}

#[test]
fn a_conflict_names_the_versions_that_git_would_stage() {
    let stages = |ours| {
        let merged = merge(&[("f", "0\n")], &[("f", ours)], &[("f", "2\n")]).merged;
        let [(at, versions)] = &merged.conflicts[0].stages[..] else { panic!("{merged:?}") };
        (at.to_string(), versions.map(|it| it.map(|version| version.hash)))
    };
    let [base, ours, theirs] =
        ["0\n", "1\n", "2\n"].map(|it| Some(iop_overlay::Hash::of(it.as_bytes())));
    assert_eq!(stages("1\n"), ("f".into(), [base, ours, theirs]));
    assert_eq!(stages(GONE), ("f".into(), [base, None, theirs]));
}
