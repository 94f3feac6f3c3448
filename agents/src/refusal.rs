//! Telling a rate limit and a failed login from other failures.
//!
//! Only an agent's own error reports come here, never a model's words or a tool's output: a task
//! about HTTP status codes must not stop the run.

use std::time::{Duration, SystemTime};

use jiff::ZonedDateTime;
use jiff::civil::{DateTime, Time};

use crate::event::RateLimit;
use crate::turn::TurnEnd;

/// An account with no money gets a 429 from some providers, but no wait helps it.
const UNPAID: &[&str] =
    &["credit balance", "insufficient_quota", "quota exceeded. check your plan", "out of credits"];
const LOGIN: &[&str] = &[
    "401 unauthorized",
    "not logged in",
    "api key not valid",
    "invalid api key",
    "incorrect api key",
    "api key is missing",
    "missing environment variable",
    "authentication required",
    "authentication_error",
    "sign in again",
    "run /login",
];
const LIMIT: &[&str] = &[
    "rate limit",
    "rate_limit",
    "usage limit",
    "too many requests",
    "resource_exhausted",
    "overloaded",
    "at capacity",
    "high demand",
    "service unavailable",
    "waiting for network",
];

/// How a turn ends on this error, which came with this HTTP status.
pub fn classify(status: Option<i64>, message: &str) -> TurnEnd {
    let lower = message.to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|it| lower.contains(it));
    let limited = || {
        let until = reset_time(&lower, &ZonedDateTime::now());
        TurnEnd::Limited(RateLimit { message: message.into(), until })
    };
    match status {
        _ if mentions(UNPAID) => TurnEnd::LoginFailed(message.into()),
        Some(401 | 402) => TurnEnd::LoginFailed(message.into()),
        Some(429 | 502..=504 | 529) => limited(),
        _ if mentions(LOGIN) => TurnEnd::LoginFailed(message.into()),
        _ if mentions(LIMIT) => limited(),
        _ => TurnEnd::Failed(message.into()),
    }
}

/// Reads "try again in 20s", "try again at 8:16 pm" and "try again at jan 3rd, 2027 8:16 pm".
fn reset_time(message: &str, now: &ZonedDateTime) -> Option<SystemTime> {
    let after =
        |phrase| Some(message.split_once(phrase)?.1.split(". ").next()?.trim_end_matches('.'));
    if let Some(delay) = ["try again in ", "retry in ", "reset after "].into_iter().find_map(after)
    {
        let delay: jiff::SignedDuration = delay.parse().ok()?;
        return SystemTime::try_from(now.timestamp()).ok()?.checked_add(delay.try_into().ok()?);
    }
    let at = after("try again at ")?;
    let at = ["st,", "nd,", "rd,", "th,"].iter().fold(at.to_owned(), |at, it| at.replace(it, ","));
    let local = DateTime::strptime("%b %d, %Y %I:%M %p", &at)
        .or_else(|_| Time::strptime("%I:%M %p", &at).map(|time| now.date().to_datetime(time)));
    let reset = local.ok()?.to_zoned_datetime(now.time_zone().clone()).ok()?;
    // The seconds were left out.
    Some(SystemTime::try_from(reset.timestamp()).ok()? + Duration::from_secs(60))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_reset_is_read_in_local_time() {
        let now: ZonedDateTime = "2027-01-02T19:00:00+02:00[+02:00]".parse().unwrap();
        let seconds = |message: &str| {
            let reset = reset_time(&message.to_lowercase(), &now)?;
            Some(reset.duration_since(now.timestamp().try_into().unwrap()).unwrap().as_secs())
        };
        assert_eq!(seconds("You’ve hit your usage limit. Try again at 8:16 PM."), Some(77 * 60));
        assert_eq!(seconds("Upgrade, or try again at Jan 3rd, 2027 7:00 PM."), Some(86_460));
        assert_eq!(seconds("Limit 30000. Please try again in 11.054s. Visit x"), Some(11));
        assert_eq!(seconds("Your quota will reset after 1h2m3s."), Some(3723));
        assert_eq!(seconds("Try again in a moment."), None);
        assert_eq!(seconds("Try again later."), None);
    }

    #[test]
    fn an_empty_account_is_not_waited_for() {
        assert!(matches!(classify(Some(429), "insufficient_quota"), TurnEnd::LoginFailed(_)));
        assert!(matches!(classify(Some(429), "slow down"), TurnEnd::Limited(_)));
        assert!(matches!(classify(Some(400), "prompt is too long: 401429"), TurnEnd::Failed(_)));
    }
}
