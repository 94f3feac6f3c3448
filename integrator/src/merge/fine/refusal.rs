//! Why the fine merge leaves a conflict as it is.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// The conflict is about more than the lines of one text file.
    NotLines,
    UnknownLanguage,
    TooLarge,
    /// One of the three versions does not parse.
    Unparsed,
    /// Both sides changed the same code, or one changed what the other removed.
    Overlap,
    /// Both sides added something at one place, and the two may be alternatives.
    Rivals,
    /// The result does not parse, or parses as something that neither side wrote.
    Malformed,
    DefinedTwice(String),
    /// Both sides added the same statement to one function, at different places.
    DoneTwice,
    /// One side uses a name whose definition the other removed.
    Undefined(String),
    /// Something would follow a `return`, precede a docstring, or the like.
    OutOfOrder,
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::NotLines => "it settles only lines of text that both sides edited",
            Self::UnknownLanguage => "it does not know this file's language",
            Self::TooLarge => "the file is too large, too deeply nested or too much changed",
            Self::Unparsed => "a version of the file does not parse",
            Self::Overlap => "both sides changed the same code",
            Self::Rivals => "both sides added code at one place, and only one may be meant",
            Self::Malformed => "the two changes do not fit together",
            Self::DefinedTwice(name) => return write!(out, "{name:.60?} would be defined twice"),
            Self::Undefined(name) => {
                return write!(out, "one side uses {name:.60?}, which the other removed");
            }
            Self::DoneTwice => {
                "both sides added the same code to one function, so it would run twice"
            }
            Self::OutOfOrder => "the two additions would stand in a wrong order",
        })
    }
}
