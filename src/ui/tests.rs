//! Screens as text, and keys as data. tests/e2e/dashboard.rs has the real terminal.

use iop_integrator::task::Stage;
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::crossterm::event::{Event, KeyCode};
use ratatui::style::Style;

use super::board::{TaskBoard, TaskRow, Urgency};
use super::keys::{VERBS, Verb};
use super::screen::{Effect, Screen};
use super::{draw, text};
use crate::pilot::{Message, NewWork, Order, TaskOrder};

const NOW: u64 = 100_000;

fn row(name: &str, urgency: Urgency, stage: Stage, age: u64, detail: &str) -> TaskRow {
    TaskRow {
        full_name: format!("1/{name}"),
        name: name.into(),
        ordinal: None,
        urgency,
        stage,
        since: NOW - age,
        cost: None,
        detail: detail.into(),
        change_set: None,
        try_of: None,
        action: None,
        verbs: Vec::new(),
    }
}

fn day() -> TaskBoard {
    use {Stage::*, Urgency::*};
    let review = row("search", NeedsUser, Reviewing, 300, "3 files +120 -8");
    let long = "editing src/商品/一覧.tsx, and then a good deal more than fits";
    let rows = vec![
        TaskRow {
            ordinal: Some(3),
            cost: Some(0.41),
            verbs: vec![Verb::Approve, Verb::Reject],
            ..review
        },
        row("cache", NeedsUser, Blocked, 20, "conflict with api in src/store.rs"),
        TaskRow { ordinal: Some(12), cost: Some(11.5), ..row("list", AtWork, Running, 42, long) },
        TaskRow {
            ordinal: Some(4),
            ..row("docs", Waits, Queued, 90, "1 file +14  held by search")
        },
        row("bench", Waits, Waiting, 9_000, "after cache"),
        row("api", Finished, Landed, 600, "4 files +12"),
    ];
    let queue = "1 task ready, held by search, which is reviewing".into();
    TaskBoard { workspace: "shop".into(), rows, queue, is_working: true, ..TaskBoard::default() }
}

fn showing(board: TaskBoard) -> Screen {
    let mut screen = Screen::default();
    screen.show(board);
    screen
}

fn press(screen: &mut Screen, keys: &str) -> Vec<Effect> {
    let code = |key| match key {
        '\n' => KeyCode::Enter,
        '\x1b' => KeyCode::Esc,
        key => KeyCode::Char(key),
    };
    keys.chars().filter_map(|key| screen.take(&Event::Key(code(key).into()))).collect()
}

/// The pane holds numbered lines.
fn drawn(screen: &mut Screen, width: u16, height: u16) -> String {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    if let Some(request) = screen.pane_to_load() {
        screen.fill_pane(&request, (1..=50).map(|it| format!("line {it}").into()).collect());
    }
    terminal.draw(|frame| draw::screen(frame, screen, NOW)).unwrap();
    terminal.backend().to_string()
}

#[test]
fn screens_at_80_by_24() {
    let rows = (1..=1000)
        .map(|it| row(&format!("T{it:04}"), Urgency::Waits, Stage::Running, 5, "not started"));
    let many = TaskBoard { rows: rows.collect(), ..day() };
    let halted = Some("claude could not log in: the key has expired; run `claude /login`".into());
    for (name, board, keys) in [
        (
            "empty",
            TaskBoard { workspace: "shop".into(), queue: "empty".into(), ..TaskBoard::default() },
            "",
        ),
        ("day", day(), ""),
        ("enlarged_log", day(), "2\n"),
        ("help", day(), "?"),
        ("discard", day(), "jd"),
        ("long_prompt", day(), &format!("n{}end", "word ".repeat(30))),
        ("filter", day(), "/CACHE\n"),
        ("thousand", many, "Gkk"),
        ("halted", TaskBoard { halted, ..day() }, ""),
    ] {
        let mut screen = showing(board);
        press(&mut screen, keys);
        insta::assert_snapshot!(name, drawn(&mut screen, 80, 24), "");
    }
}

#[test]
fn a_key_reaches_the_chosen_task_however_the_rows_move() {
    let (mut screen, mut reversed) = (showing(day()), day());
    reversed.rows.reverse();
    press(&mut screen, "j");
    screen.show(reversed);
    assert_eq!(
        press(&mut screen, "r"),
        [Effect::Order(Order::Task("1/cache".into(), TaskOrder::Retry))]
    );
    press(&mut screen, "d");
    screen.show(TaskBoard { rows: day().rows[..1].to_vec(), ..day() });
    assert_eq!(
        press(&mut screen, "y"),
        [Effect::Order(Order::Task("1/cache".into(), TaskOrder::Discard))]
    );
}

#[test]
fn what_loses_work_asks_first_and_a_paste_presses_no_key() {
    let mut screen = showing(day());
    assert_eq!(press(&mut screen, "dnddu\nq\x1bx\n"), []);
    assert_eq!(screen.take(&Event::Paste("dy".into())), None);
    assert_eq!(press(&mut screen, "qy"), [Effect::Quit]);
    press(&mut screen, "n");
    screen.take(&Event::Paste("one\r\ntwo\x1b[2J\r".into()));
    let work = NewWork { prompt: Some("one\ntwo".into()), ..NewWork::default() };
    assert_eq!(press(&mut screen, "\n"), [Effect::Order(Order::Start(vec![work]))]);
}

#[test]
fn no_keys_size_or_text_break_a_screen() {
    let mut random = fastrand::Rng::with_seed(1);
    let keys: Vec<_> =
        "jkgGJK12345hl/n?yé語\n\x1b".chars().chain(VERBS.iter().map(|it| it.1)).collect();
    let pieces = [
        "\x1b", "[2J", "]0;", "\x07", "\r", "\t", "\u{9b}", "\u{202e}", "語", "e\u{301}", " ", "x",
    ];
    let mut screen = showing(day());
    for _ in 0..400 {
        let noise: String =
            (0..random.usize(..40)).map(|_| random.choice(pieces).unwrap()).collect();
        press(&mut screen, &random.choice(&keys).unwrap().to_string());
        screen.say(Message::note(&noise));
        let mut shown = drawn(&mut screen, random.u16(1..100), random.u16(1..30)).replace('\n', "");
        for clean in [text::printed(&noise), text::spelt_out(&noise)] {
            let lines = text::wrapped("", &clean, Style::new(), 20);
            assert!(lines.iter().all(|it| it.width() <= 20), "{noise:?}");
            shown += &clean;
        }
        assert!(!shown.contains(|it: char| it.is_control() || it == '\u{202e}'), "{noise:?}");
    }
}
