//! Turns a stream of YAML into a stream of JSON in which every value is on the same line.
//!
//! [`block`] converts the layout that kubectl prints. From the first document or item that it
//! declines, the full parser reads the rest, and it alone reports errors.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use serde_saphyr::granit_parser::{BufferedInput, Parser};

use super::block::{self, Position, Stop};
use super::to_json::Converter;
use super::{HELM_HINT, options};
use crate::fault::{Fault, LOGS_MARKER, Problem};
use crate::limits::{MAX_OBJECT_BYTES, ensure_memory};
use crate::window::{CHUNK, TextStream, Window};

pub(crate) fn as_json(yaml: Window) -> Window {
    let line = yaml.line();
    Window::new(Stream::Block(yaml, Position::Document), line)
}

enum Stream {
    Block(Window, Position),
    Parsed(Box<Parsed>),
}

impl TextStream for Stream {
    fn append_to(&mut self, json: &mut String) -> Result<bool, Fault> {
        let goal = json.len() + CHUNK;
        while json.len() < goal {
            let has_more = match self {
                Self::Parsed(parsed) => parsed.step(json)?,
                Self::Block(yaml, position) => {
                    yaml.fill(CHUNK)?;
                    match block::convert(yaml.rest(), yaml.has_all(), position, json) {
                        Ok(length) => {
                            yaml.advance(length);
                            !(yaml.has_all() && yaml.rest().is_empty())
                        }
                        Err(Stop::NeedsMore) if yaml.rest().len() < MAX_OBJECT_BYTES => {
                            yaml.widen(MAX_OBJECT_BYTES)?;
                            true
                        }
                        Err(_) => {
                            let parsed = Parsed::new(std::mem::take(yaml), *position);
                            *self = Self::Parsed(Box::new(parsed));
                            true
                        }
                    }
                }
            };
            if !has_more {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

struct Parsed {
    parser: Parser<'static, BufferedInput<Characters>>,
    converter: Converter,
    feed: Rc<Feed>,
    /// The file's line number less the parser's.
    line_offset: usize,
}

/// What the parser's input has seen. The parser owns the input, and knows nothing of this.
#[derive(Default)]
struct Feed {
    fault: RefCell<Option<Fault>>,
    /// The bytes read since the last object ended.
    length: Cell<usize>,
    has_template: Cell<bool>,
    has_logs: Cell<bool>,
}

impl Parsed {
    fn new(yaml: Window, position: Position) -> Self {
        let (lead_in, converter) = match position {
            Position::Document => ("", Converter::new(1)),
            Position::Item { .. } => ("items:\n", Converter::within_items(2)),
        };
        let (feed, line_offset) =
            (Rc::<Feed>::default(), yaml.line() - 1 - lead_in.lines().count());
        let characters = Characters { yaml, chunk: lead_in.into(), offset: 0, feed: feed.clone() };
        let parser = Parser::new_from_iter_with_options(characters, options());
        Self { parser, converter, feed, line_offset }
    }

    /// Converts one event. Returns whether there may be another.
    fn step(&mut self, json: &mut String) -> Result<bool, Fault> {
        let event = self.parser.next();
        if let Some(fault) = self.feed.fault.take() {
            return Err(fault);
        }
        let (line, pushed) = match event {
            None => return Ok(false),
            Some(Err(error)) => (error.marker().line(), Err(error.into())),
            Some(Ok((event, span))) => {
                (span.start.line(), self.converter.push(event, span.start.line(), json))
            }
        };
        match pushed {
            Ok(true) => self.converter.allow_aliases_for(self.feed.length.take()),
            Ok(false) => {}
            Err(_) if self.feed.has_logs.get() => return Err(Problem::DumpWithLogs.into()),
            Err(problem) => {
                let is_helm = problem.is_syntax() && self.feed.has_template.get();
                let message = format!("{problem}{}", if is_helm { HELM_HINT } else { "" });
                return Err(Problem::Invalid(message).at(self.line_offset + line));
            }
        }
        Ok(true)
    }
}

struct Characters {
    yaml: Window,
    chunk: String,
    offset: usize,
    feed: Rc<Feed>,
}

impl Characters {
    fn next_chunk(&mut self) -> Result<(), Fault> {
        let Self { yaml, chunk, offset, feed } = self;
        yaml.fill(CHUNK)?;
        let rest = yaml.rest();
        rest[..rest.floor_char_boundary(CHUNK)].clone_into(chunk);
        *offset = 0;
        yaml.advance(chunk.len());
        feed.has_template.update(|has| has || chunk.contains("{{"));
        feed.has_logs.update(|has| has || chunk.contains(LOGS_MARKER));
        feed.length.update(|length| length + chunk.len());
        match feed.length.get() {
            MAX_OBJECT_BYTES.. => Err(Problem::ObjectTooLarge.at(yaml.line())),
            // A long scalar is copied several times before it is written.
            length if length > 2 * CHUNK => Ok(ensure_memory(4 * length)?),
            _ => Ok(()),
        }
    }
}

impl Iterator for Characters {
    type Item = char;

    fn next(&mut self) -> Option<char> {
        if self.offset == self.chunk.len()
            && let Err(fault) = self.next_chunk()
        {
            self.feed.fault.replace(Some(fault));
            (self.yaml, self.offset) = (Window::default(), self.chunk.len());
        }
        let character = self.chunk[self.offset..].chars().next()?;
        self.offset += character.len_utf8();
        Some(character)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use indoc::indoc;
    use serde_json::Value;

    use super::*;
    use crate::source::Source;
    use crate::yaml::{Node, parse};

    const SAMPLES: [&str; 3] = [
        indoc! {r#"
            apiVersion: v1
            items:
            - kind: Pod
              metadata:
                annotations:
                  applied: |
                    {"a": "b"}
                    # kept

                  long: folded over
                    two lines
                  quoted: 'it''s
                    here'
                managedFields:
                - f:spec:
                    .: {}
                    k:{"name":"app"}: {}
                    "k:{\"a\":1}": []
                    ? long
                    : {}
              spec:
                args:
                - --port=80
                - - 0644
                  - "1.0"
                -
                  on: yes # why
                empty:
            # between
            - kind: Node
              path: C:\dir "x"
              n: -1.50
            kind: List
            ---
            ---
            a: ~
        "#},
        "items:\r\n  - a: 1\r\n  - a: &x {b: 1}\r\n  - <<: [*x, {b: 2, c: 3}]\r\n    c: 4\r\nkind: List\r\n",
        "a: 1\n---\n- b: >+\n    c\n\n- [d]\n---\n{kind: List, items: [{a: 1}, 2], z: 1}\n",
    ];

    fn converted(yaml: &str) -> Result<String, Fault> {
        let mut json = as_json(Window::decoding(Cursor::new(yaml.to_owned())));
        json.fill(usize::MAX)?;
        Ok(json.rest().to_owned())
    }

    #[track_caller]
    fn assert_reads_as_the_tree_does(yaml: &str) {
        let without_empty = |mut documents: Vec<Value>| {
            documents.retain(|document| !document.is_null());
            documents
        };
        let tree = parse(&Source::of_text(yaml)).ok();
        let streamed = converted(yaml).ok().map(|json| {
            serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect()
        });
        assert_eq!(
            streamed.map(without_empty),
            tree.map(|nodes| without_empty(nodes.into_iter().map(Node::into_value).collect())),
        );
    }

    #[test]
    fn the_stream_reads_what_the_tree_reads_and_refuses_what_it_refuses() {
        for sample in SAMPLES {
            assert!(converted(sample).is_ok(), "{sample}");
            assert_reads_as_the_tree_does(sample);
        }
        refit_testkit::fuzz_text(&SAMPLES, 6000, |yaml| {
            // The decoder would take it for a byte order mark.
            assert_reads_as_the_tree_does(yaml.trim_start_matches('\u{feff}'));
        });
    }

    #[test]
    fn what_kubectl_prints_never_needs_the_full_parser() {
        let (mut rest, mut position) = (SAMPLES[0], Position::Document);
        while !rest.is_empty() {
            rest = &rest[block::convert(rest, true, &mut position, &mut String::new()).unwrap()..];
        }
    }

    #[test]
    fn values_keep_their_lines() {
        let line_of = |text: &str, word| text.lines().position(|line| line.contains(word));
        for (sample, word) in [(0, "args"), (0, "Node"), (0, "List"), (1, "List"), (2, "List")] {
            let json = converted(SAMPLES[sample]).unwrap();
            assert_eq!(line_of(&json, word), line_of(SAMPLES[sample], word), "{json}");
        }
    }
}
