//! Random edits to a random program, which is written out in each language. The expected result
//! comes from making both sides' edits to the program, not from any text.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::merge;

const FILES: [&str; 7] = ["a.py", "a.rs", "a.js", "a.ts", "a.go", "a.json", "a.toml"];

/// A function or a table with its entries. Every number in a program is used once.
#[derive(Clone)]
struct Group {
    name: u32,
    entries: Vec<Entry>,
}

#[derive(Clone)]
struct Entry {
    name: u32,
    values: Vec<u32>,
}

/// Each but the last names what it is placed before, or 0 for the end.
#[derive(Clone, Copy, Debug)]
enum Edit {
    AddGroup { before: u32, new: u32 },
    AddEntry { group: u32, before: u32, new: u32 },
    AddValue { entry: u32, before: u32, new: u32 },
    Replace { value: u32, new: u32 },
    Remove { entry: u32 },
}

fn program(rng: &mut Rng) -> Vec<Group> {
    let mut last = 100;
    let mut next = || {
        last += 1;
        last
    };
    let group = |_| {
        let entry = |_| Entry { name: next(), values: (0..4).map(|_| next()).collect() };
        Group { entries: (0..rng.usize(2..5)).map(entry).collect(), name: next() }
    };
    (0..2).map(group).collect()
}

fn edit(rng: &mut Rng, program: &[Group], new: u32, kinds: u8) -> Edit {
    let group = &program[rng.usize(..program.len())];
    let entry = &group.entries[rng.usize(..group.entries.len())];
    let value = entry.values[rng.usize(..entry.values.len())];
    let or_end = u32::from(rng.bool());
    match rng.u8(..kinds) {
        0 => Edit::AddGroup { before: group.name * or_end, new },
        1 => Edit::AddEntry { group: group.name, before: entry.name * or_end, new },
        2 => Edit::AddValue { entry: entry.name, before: value * or_end, new },
        3 => Edit::Replace { value, new },
        // A group keeps its first entry, since Python has no empty block.
        _ => Edit::Remove { entry: group.entries[rng.usize(1..group.entries.len())].name },
    }
}

fn insert<T>(list: &mut Vec<T>, before: impl Fn(&T) -> bool, new: T) {
    list.insert(list.iter().position(before).unwrap_or(list.len()), new);
}

fn apply(program: &[Group], edits: &[Edit]) -> Vec<Group> {
    let mut program = program.to_vec();
    let entry = |name| Entry { name, values: vec![name + 1, name + 2] };
    for &edit in edits {
        if let Edit::AddGroup { before, new } = edit {
            insert(
                &mut program,
                |it| it.name == before,
                Group { name: new, entries: vec![entry(new + 3)] },
            );
        }
        for Group { name, entries } in &mut program {
            match edit {
                Edit::AddEntry { group, before, new } if group == *name => {
                    insert(entries, |it| it.name == before, entry(new));
                }
                Edit::Remove { entry } => entries.retain(|it| it.name != entry),
                _ => {}
            }
            for Entry { name, values } in entries {
                match edit {
                    Edit::AddValue { entry, before, new } if entry == *name => {
                        insert(values, |it| *it == before, new);
                    }
                    Edit::Replace { value, new } => {
                        values.iter_mut().filter(|it| **it == value).for_each(|it| *it = new);
                    }
                    _ => {}
                }
            }
        }
    }
    program
}

fn write(file: &str, program: &[Group]) -> String {
    let (start, group, between_groups, entry, between_entries, end) = match file {
        "a.py" => ("", "def gN():\nX\n", "\n\n", "    eN = [X]", "\n", ""),
        "a.rs" => ("", "#[test]\nfn gN() {\nX\n}\n", "\n", "    let eN = [X];", "\n", ""),
        "a.js" | "a.ts" => {
            ("", "// gN\nfunction gN() {\nX\n}\n", "\n", "  const eN = [X];", "\n", "")
        }
        "a.go" => ("package p\n\n", "func gN() {\nX\n}\n", "\n", "\teN := []int{X}", "\n", ""),
        "a.json" => ("{\n", "  \"gN\": {\nX\n  }", ",\n", "    \"eN\": [X]", ",\n", "\n}\n"),
        _ => ("", "[gN]\nX\n", "\n", "eN = [X]", "\n", ""),
    };
    let fill = |form: &str, name: u32, parts: Vec<String>, between: &str| {
        form.replace('N', &name.to_string()).replace('X', &parts.join(between))
    };
    let entry =
        |it: &Entry| fill(entry, it.name, it.values.iter().map(u32::to_string).collect(), ", ");
    let group =
        |it: &Group| fill(group, it.name, it.entries.iter().map(entry).collect(), between_entries);
    [start, &program.iter().map(group).collect::<Vec<_>>().join(between_groups), end].concat()
}

/// Calls `check` with a file's name, a program and both sides' edits.
fn for_random_edits(kinds: u8, mut check: impl FnMut(&str, &[Group], [&[Edit]; 2])) {
    for seed in 0..210 {
        let rng = &mut Rng::with_seed(seed);
        let program = program(rng);
        let edits = [1000, 2000].map(|first| {
            Vec::from_iter((0..rng.u32(1..4)).map(|it| edit(rng, &program, first + 10 * it, kinds)))
        });
        check(FILES[seed as usize % FILES.len()], &program, [&edits[0], &edits[1]]);
    }
}

fn texts(file: &str, program: &[Group], [ours, theirs]: [&[Edit]; 2]) -> [String; 3] {
    [&[], ours, theirs].map(|edits| write(file, &apply(program, edits)))
}

#[test]
fn additions_always_settle_as_if_ours_were_made_first() {
    for_random_edits(3, |file, program, edits| {
        let [base, ours, theirs] = texts(file, program, edits);
        let both = write(file, &apply(program, &edits.concat()));
        assert_eq!(merge(file, [&base, &ours, &theirs]), Ok(both), "{file} {edits:?}");
    });
}

#[test]
fn a_result_keeps_all_that_was_added_and_nothing_that_was_removed() {
    let numbers = |text: &str| -> Vec<u32> {
        let code = text.lines().filter(|it| !it.starts_with("//"));
        code.flat_map(|it| it.split(|it: char| !it.is_ascii_digit())).flat_map(str::parse).collect()
    };
    let mut settled = 0;
    for_random_edits(5, |file, program, edits| {
        let [base, ours, theirs] = texts(file, program, edits);
        let Ok(merged) = merge(file, [&base, &ours, &theirs]) else { return };
        settled += 1;
        let result = numbers(&merged);
        let [old, ours, theirs] = [&base, &ours, &theirs].map(|it| numbers(it));
        let is_wanted = |it: &&u32| !old.contains(it) || ours.contains(it) && theirs.contains(it);
        let wanted: BTreeSet<_> = ours.iter().chain(&theirs).filter(is_wanted).collect();
        assert_eq!(
            (result.iter().collect(), result.len()),
            (wanted.clone(), wanted.len()),
            "{merged}"
        );
        for side in [&ours, &theirs] {
            let kept = side.iter().filter(|it| result.contains(it));
            assert!(kept.eq(result.iter().filter(|it| side.contains(it))), "{merged}");
        }
        // It parses, and another parser agrees where one is at hand.
        assert_eq!(merge(file, [&base, &base, &merged]).as_ref(), Ok(&merged));
        assert!(file != "a.json" || serde_json::from_str::<serde_json::Value>(&merged).is_ok());
    });
    assert!(settled > 150, "{settled}");
}

#[test]
fn rival_replacements_and_rival_definitions_never_settle() {
    for_random_edits(3, |file, program, [ours, theirs]| {
        let (group, entry) = (program[0].name, &program[0].entries[0]);
        let replace = |new| Edit::Replace { value: entry.values[0], new };
        let define = |before| Edit::AddEntry { group, before, new: 5000 };
        for (own, other) in [(replace(5000), replace(6000)), (define(entry.name), define(0))] {
            let edits = [[ours, &[own]].concat(), [theirs, &[other]].concat()];
            let [base, ours, theirs] = texts(file, program, [&edits[0], &edits[1]]);
            assert!(merge(file, [&base, &ours, &theirs]).is_err(), "{file} {edits:?}");
        }
    });
}

#[test]
fn a_change_that_one_side_made_or_both_made_alike_is_the_result() {
    for_random_edits(5, |file, program, edits| {
        let [base, changed, _] = texts(file, program, edits);
        for sides in [[&changed, &base], [&base, &changed], [&changed, &changed]] {
            assert_eq!(merge(file, [&base, sides[0], sides[1]]).as_ref(), Ok(&changed));
        }
    });
}
