use std::fmt::Write;

use fastrand::Rng;

use super::*;

/// Writes tasks with these predecessors as TOML, and as a checklist in random styles.
fn write_both(rng: &mut Rng, after: &[Vec<usize>]) -> (String, String) {
    let (mut toml, mut list) = (String::new(), String::new());
    for (task, after) in after.iter().enumerate() {
        let after: Vec<_> = after.iter().map(|other| format!("T{other}")).collect();
        writeln!(toml, "[[task]]\nid = 'T{task}'\nprompt = 'Do é {task}'\nafter = {after:?}")
            .unwrap();
        let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
        list += pick(&["", "", "\n", "\n## Phase\n\n", "\nProse.\n\n", "```\n- [ ] no\n```\n"]);
        let (bullet, bold) = (pick(&["-", "*", "+", "1."]), pick(&["", "**", "`"]));
        let (label, gap) = (pick(&["", " [P]"]), pick(&[" ", "\n    "]));
        let (after, end) = (after.join(pick(&[",", ", ", " "])), pick(&["\n", "\r\n", " \n"]));
        write!(list, "{bullet} [ ] {bold}T{task}{bold}{label} Do é {task}").unwrap();
        write!(list, "{gap}[depends:{after}]{end}").unwrap();
    }
    (toml, list)
}

fn random_graph(rng: &mut Rng) -> Vec<Vec<usize>> {
    let count = rng.usize(1..9);
    (0..count).map(|_| (0..count).filter(|_| rng.usize(..count * 2) == 0).collect()).collect()
}

#[test]
fn both_formats_give_the_same_tasks_and_refuse_exactly_the_cycles() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let after = random_graph(&mut rng);
        let mut can_land = vec![false; after.len()];
        for _ in 0..after.len() {
            can_land = after.iter().map(|list| list.iter().all(|&task| can_land[task])).collect();
        }
        let (text, list) = write_both(&mut rng, &after);
        if can_land.contains(&false) {
            assert_refused(toml(&text), "iop.toml:", "cycle");
            assert_refused(markdown(&list), "plan.md:", "cycle");
        } else {
            let plan = toml(&text).unwrap();
            assert!(plan.tasks.iter().map(|task| task.after.len()).eq(after.iter().map(Vec::len)));
            assert_eq!(markdown(&list).unwrap(), plan, "{list}");
        }
    }
}

#[test]
fn damaged_files_load_or_are_refused_cleanly() {
    let pieces = ["[", "]", "**", "`", "```", "\n", "\n  ", "- [ ] ", "é", "\u{a0}", "\x1b", "\\"];
    let more = ["[paths:", "{", "'", "=", "> ", "<!--", "\t", "[id:", "\n  - [x] ", "\n    "];
    let words = [" (depends on ", " after T", " before ", "T0-", "](", "\n\nT1 -> ", "\n# "];
    let pieces = [&pieces[..], &more, &words].concat();
    let mut rng = Rng::with_seed(2);
    for _ in 0..1500 {
        let after = vec![vec![], vec![0], vec![0, 1]];
        let (text, list) = write_both(&mut rng, &after);
        for (name, mut text) in [("plan.toml", text), ("plan.md", list)] {
            for _ in 0..rng.usize(1..6) {
                let start = text.floor_char_boundary(rng.usize(..=text.len()));
                let end = text.floor_char_boundary(start + rng.usize(..3));
                text.replace_range(start..end, pieces[rng.usize(..pieces.len())]);
            }
            match load_files(&[(name, &text)]) {
                Ok(plan) => plan.tasks.iter().for_each(|task| check_id(&task.id).unwrap()),
                refused => assert_refused(refused, name, ": "),
            }
        }
    }
}

#[test]
fn a_chain_of_ten_thousand_loads_and_its_cycle_is_shown_in_short() {
    let mut rng = Rng::with_seed(3);
    let mut after: Vec<_> = (1..10_000).map(|next| vec![next]).chain([vec![]]).collect();
    let (text, list) = write_both(&mut rng, &after);
    let plan = toml(&text).unwrap();
    assert_eq!(plan.tasks.len(), 10_000);
    assert!(markdown(&list).unwrap() == plan);

    after[9999].push(0);
    let (_, list) = write_both(&mut rng, &after);
    assert_refused(markdown(&list), "plan.md:", "T9 -> (9989 more) -> T9999 -> T0");
}

#[test]
fn a_small_file_that_multiplies_out_too_far_is_refused() {
    let tasks: String = (0..3000).map(|n| format!("[[task]]\nid = 't{n}'\n")).collect();
    let long = "x".repeat(100_000);
    assert_refused(toml(&format!("prompt = '{long}'\n{tasks}")), "iop.toml:", "256 MiB");
    let list: String = (1..3000).map(|n| format!("- [ ] T{n} a\n")).collect();
    let list = list + "\nT1-T2999 depend on T1-T2999";
    assert_refused(markdown(&list), "plan.md:3001", "256 MiB");
}
