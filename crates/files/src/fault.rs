//! What can go wrong while input is streamed, before the file's name is added.

use std::io;

use crate::limits::{MAX_DEPTH, MAX_FILE_GIB, MAX_OBJECT_MIB, MAX_VALUES};

/// `kubectl cluster-info dump` prints this between the objects.
pub(crate) const LOGS_MARKER: &str = "==== START logs for container";

#[derive(Debug)]
pub(crate) struct Fault {
    pub line: Option<usize>,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Problem {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("this is not valid text; save it as UTF-8")]
    NotText,
    #[error("this is not valid JSON: {0}")]
    Json(String),
    #[error(
        "this is what `kubectl cluster-info dump` prints, with logs among the objects; run it with \
         --all-namespaces --output-directory DIR, and give that folder"
    )]
    DumpWithLogs,
    #[error(
        "this list has `items` twice, and kubectl would read only the last; put a line of `---` \
         between two lists"
    )]
    ItemsTwice,
    #[error("it is over the limit of {MAX_FILE_GIB} GiB; split it into a folder of files")]
    FileTooLarge,
    #[error("this object is over the limit of {MAX_OBJECT_MIB} MiB")]
    ObjectTooLarge,
    #[error("this object is over the limit of {MAX_VALUES} values")]
    TooManyValues,
    #[error("this is nested more than {MAX_DEPTH} levels deep, which is the limit")]
    TooDeep,
    #[error("there are more than {limit} {what}, which is the limit; give fewer at a time")]
    TooManyObjects { limit: usize, what: &'static str },
    #[error("refit would run out of memory; raise its memory limit, or give it less input")]
    OutOfMemory,
    /// Invalid YAML, or an invalid object.
    #[error("{0}")]
    Invalid(String),
}

impl Problem {
    pub(crate) fn at(self, line: usize) -> Fault {
        Fault { line: Some(line), problem: self }
    }
}

impl From<Problem> for Fault {
    fn from(problem: Problem) -> Self {
        Self { line: None, problem }
    }
}

impl Fault {
    /// `first_line` is where the text that was parsed starts.
    pub(crate) fn json(error: &serde_json::Error, first_line: usize) -> Self {
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
        Problem::Json(message.to_owned()).at(first_line + error.line().saturating_sub(1))
    }

    pub(crate) fn in_file(self, name: &str) -> crate::Error {
        crate::Error::new(name, self.line, self.problem)
    }
}
