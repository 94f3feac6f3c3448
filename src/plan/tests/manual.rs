use std::process::Command;

use iop_integrator::spec::Review;

use super::*;

const PAGES: [&str; 4] = [
    include_str!("../../../docs/plans.md"),
    include_str!("../../../docs/agents.md"),
    include_str!("../../../docs/repositories.md"),
    include_str!("../../../packaging/skill/SKILL.md"),
];

fn examples(language: &str) -> Vec<&'static str> {
    let blocks = PAGES.iter().flat_map(|page| page.split("```").skip(1).step_by(2));
    blocks.filter_map(|block| block.strip_prefix(language)).collect()
}

#[test]
fn every_example_loads_and_every_task_key_is_described() {
    let plans: Vec<_> = examples("toml").into_iter().map(toml).collect();
    let checklists: Vec<_> = examples("markdown").into_iter().map(markdown).collect();
    assert!(!plans.is_empty() && !checklists.is_empty());
    for plan in plans.into_iter().chain(checklists) {
        assert_ne!(plan.unwrap(), toml("").unwrap());
    }
    for key in [keys::TASK_ONLY, keys::TASK_DEFAULTS].concat() {
        assert!(PAGES[0].contains(&format!("\n| `{key}` |")), "{key}");
    }
}

#[test]
fn the_reviewer_recipe_approves_only_on_a_final_approve() {
    let review = |text| toml(text).unwrap().settings.defaults.review;
    let Some(Review::Command(script)) = examples("toml").into_iter().find_map(review) else {
        panic!("the manual has no reviewer recipe");
    };
    let stand_in = "claude() { grep -q '^+new' && printf \"$ANSWER\" && exit $STATUS; }\n";
    let script = stand_in.to_string() + &script.to_string();
    let dir = workspace(&[("diff", "+new\n")]);
    for (answer, status, approves) in [
        ("Fine.\nAPPROVE\n\n", "0", true),
        ("APPROVE\nREJECT\n", "0", false),
        ("I cannot APPROVE", "0", false),
        ("APPROVE", "1", false),
    ] {
        let mut command = Command::new("sh");
        command.args(["-c", &script]).envs([("ANSWER", answer), ("STATUS", status)]);
        let output = command.env("IOP_DIFF_FILE", dir.path().join("diff")).output().unwrap();
        assert_eq!(output.status.success(), approves, "{answer}");
    }
}
