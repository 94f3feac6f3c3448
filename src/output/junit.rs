//! A JUnit report: a test case for each task.

use std::io;

use iop_integrator::Api;
use iop_integrator::api::tail;
use iop_integrator::task::Stage;
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Case, plain};

const SUITE: &str = "iop-agent";
/// How much of the end of a task's log is kept.
const LOG: u64 = 16 << 10;

/// The element that says why a case did not pass.
fn verdict(case: &Case) -> Option<&'static str> {
    match case.stage {
        Stage::Discarded => Some("skipped"),
        _ if case.passed => None,
        Stage::Blocked | Stage::Absent => Some("failure"),
        _ if case.task.is_automatic() => Some("error"),
        _ => Some("skipped"),
    }
}

/// Without the characters that XML cannot hold.
fn legal(text: &str) -> String {
    plain(text).replace(['\u{fffe}', '\u{ffff}'], "")
}

pub fn render(api: &Api, cases: &[Case]) -> io::Result<Vec<u8>> {
    let count = |kind| cases.iter().filter(|case| verdict(case) == Some(kind)).count().to_string();
    let totals = [
        ("name", SUITE.into()),
        ("tests", cases.len().to_string()),
        ("failures", count("failure")),
        ("errors", count("error")),
        ("skipped", count("skipped")),
    ];
    let totals = totals.each_ref().map(|(key, value)| (*key, value.as_str()));
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals);
        let write = |xml: &mut _| cases.iter().try_for_each(|it| write_case(xml, api, it));
        suite.write_inner_content(write).map(drop)
    })?;
    Ok([&xml.into_inner()[..], b"\n"].concat())
}

fn write_case(xml: &mut Writer<Vec<u8>>, api: &Api, case: &Case) -> io::Result<()> {
    let (task, blocker) = (case.task, case.task.blocker());
    let element = xml.create_element("testcase");
    let element = element.with_attributes([("classname", SUITE), ("name", task.id())]);
    let written = element.write_inner_content(|xml| {
        if let Some(name) = verdict(case) {
            let message = legal(format!("{} {}", case.stage, case.detail).trim_end());
            let kind = blocker.map(|it| it.kind.to_string());
            let detail = legal(&blocker.map(|it| it.detail()).unwrap_or_default());
            xml.create_element(name)
                .with_attribute(("message", &*message))
                .with_attributes(kind.as_deref().map(|kind| ("type", kind)))
                .write_text_content(BytesText::new(&detail))?;
        }
        let log = legal(&tail(&api.reports().log(task), 0, LOG));
        xml.create_element("system-out").write_text_content(BytesText::new(&log)).map(drop)
    });
    written.map(drop)
}
