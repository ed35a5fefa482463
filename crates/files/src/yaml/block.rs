//! Converts YAML that is laid out as kubectl prints it, a line at a time.
//!
//! The full parser alone needs ten times as long as reading the same objects from JSON. This reads
//! only block maps and lists whose keys and values each fit one line of ASCII. Any other entry goes
//! to the full parser by itself, and if that fails the whole object is declined. So nothing here
//! decides that input is invalid. A fuzz test compares the two.

use super::to_json::Converter;
use super::{key_name, scalar};
use crate::window::newlines_in;

/// Both are below the full parser's limits, so it decides about whatever is near those.
const MAX_DEPTH: usize = 64;
const MAX_KEY_LENGTH: usize = 512;

/// What comes next in the stream.
#[derive(Debug, Clone, Copy)]
pub(super) enum Position {
    Document,
    /// An item of the root's `items`, whose dash is in this column.
    Item {
        indent: usize,
    },
}

#[derive(Debug)]
pub(super) enum Stop {
    /// The object does not end within the text.
    NeedsMore,
    Declined,
}

type Converted<T = ()> = Result<T, Stop>;

/// Appends JSON up to the end of the document or the start of its next item, and returns the length
/// of YAML that this took. If it stops, nothing has changed.
pub(super) fn convert(
    yaml: &str,
    is_whole: bool,
    position: &mut Position,
    json: &mut String,
) -> Converted<usize> {
    let length = json.len();
    let mut block = Block { yaml, is_whole, line: Line::default(), json };
    match block.piece(*position) {
        Ok(next) => {
            *position = next;
            Ok(block.line.start)
        }
        Err(stop) => {
            json.truncate(length);
            Err(stop)
        }
    }
}

/// A line that is neither blank nor a comment.
#[derive(Clone, Copy, Default)]
struct Line<'a> {
    start: usize,
    /// The column of `content`, which moves on as dashes are read.
    indent: usize,
    /// Empty at the end of a document.
    content: &'a str,
    /// Where the following line starts.
    next: usize,
}

impl Line<'_> {
    fn is_item(&self) -> bool {
        matches!(self.content.as_bytes(), [b'-'] | [b'-', b' ', ..])
    }
}

struct Block<'a> {
    yaml: &'a str,
    is_whole: bool,
    line: Line<'a>,
    json: &'a mut String,
}

impl<'a> Block<'a> {
    fn piece(&mut self, position: Position) -> Converted<Position> {
        self.advance()?;
        if let Position::Item { indent } = position {
            self.item(1)?;
            if self.line.indent == indent && self.line.is_item() {
                self.json.push(',');
                return Ok(position);
            }
            self.json.push(']');
            return self.root_entries(",");
        }
        if self.line.content.is_empty() {
            // Passes a `---`.
            self.advance()?;
        }
        if self.line.content.is_empty() {
            return Ok(Position::Document);
        }
        self.root_entries("{")
    }

    fn root_entries(&mut self, mut separator: &str) -> Converted<Position> {
        while !self.line.content.is_empty() {
            if self.line.indent > 0 || self.line.is_item() {
                return Err(Stop::Declined);
            }
            self.json.push_str(separator);
            separator = ",";
            if self.line.content == "items:" {
                let (line, length) = (self.line, self.json.len());
                self.json.push_str(r#""items":["#);
                self.advance()?;
                if self.line.is_item() {
                    return Ok(Position::Item { indent: self.line.indent });
                }
                self.go_back(line, length);
            }
            self.entry(0)?;
        }
        self.json.push('}');
        Ok(Position::Document)
    }

    /// The map or list that starts at the line's content.
    fn collection(&mut self, depth: usize) -> Converted {
        if depth > MAX_DEPTH {
            return Err(Stop::Declined);
        }
        let (indent, is_list) = (self.line.indent, self.line.is_item());
        self.json.push(if is_list { '[' } else { '{' });
        loop {
            if is_list {
                self.item(depth)?;
            } else {
                self.entry(depth)?;
            }
            let next = self.line;
            if next.indent > indent {
                return Err(Stop::Declined);
            }
            if next.indent < indent || next.content.is_empty() || next.is_item() != is_list {
                self.json.push(if is_list { ']' } else { '}' });
                return Ok(());
            }
            self.json.push(',');
        }
    }

    fn entry(&mut self, depth: usize) -> Converted {
        let (line, length) = (self.line, self.json.len());
        if let Some(value) = push_key(line.content, self.json) {
            if value.is_empty() {
                self.advance()?;
                let next = self.line;
                if next.indent > line.indent || (next.indent == line.indent && next.is_item()) {
                    return self.collection(depth + 1);
                }
                self.json.push_str("null");
                return Ok(());
            }
            if self.one_line_value(value, line.indent)? {
                return Ok(());
            }
        }
        self.go_back(line, length);
        self.parse_in_full()
    }

    fn item(&mut self, depth: usize) -> Converted {
        let (line, length) = (self.line, self.json.len());
        let content = line.content[1..].trim_start_matches(' ');
        let inner =
            Line { indent: line.indent + line.content.len() - content.len(), content, ..line };
        let is_collection = inner.is_item() || push_key(content, self.json).is_some();
        self.json.truncate(length);
        if is_collection {
            self.line = inner;
            return self.collection(depth + 1);
        }
        if self.one_line_value(content, line.indent)? {
            return Ok(());
        }
        self.go_back(line, length);
        self.parse_in_full()
    }

    /// Whether the value was simple, and no deeper line continues it.
    fn one_line_value(&mut self, value: &str, indent: usize) -> Converted<bool> {
        if push_value(value, self.json).is_none() {
            return Ok(false);
        }
        self.advance()?;
        Ok(self.line.indent <= indent)
    }

    /// Gives the entry or item on this line, with the lines below it, to the full parser.
    fn parse_in_full(&mut self) -> Converted {
        let (first, length) = (self.line, self.json.len());
        // By itself, such an entry could be read as a whole document.
        let is_entry = first
            .content
            .starts_with(|start: char| start.is_ascii_graphic() && !"{[&*!|>%-.".contains(start));
        if !is_entry && !first.is_item() {
            return Err(Stop::Declined);
        }
        loop {
            self.advance()?;
            let next = self.line;
            let is_value = is_entry && (next.is_item() || next.content.starts_with(':'));
            if next.indent < first.indent + usize::from(!is_value) {
                break;
            }
        }
        let text = &self.yaml[first.start + first.indent..self.line.start];
        let has_lone_return = text.matches('\r').count() != text.matches("\r\n").count();
        if has_lone_return || text.contains(['\0', '\u{feff}']) {
            return Err(Stop::Declined);
        }
        let parsed = Converter::fragment(&(" ".repeat(first.indent) + text));
        let (open, close) = if is_entry { ('{', '}') } else { ('[', ']') };
        let inner = (parsed.as_deref())
            .and_then(|json| json.trim_end().strip_prefix(open)?.strip_suffix(close))
            .filter(|inner| !inner.trim().is_empty())
            .ok_or(Stop::Declined)?;
        self.json.truncate(length);
        self.json.push_str(inner);
        self.json.extend((newlines_in(inner)..newlines_in(text)).map(|_| '\n'));
        Ok(())
    }

    /// Moves to the next line with content, and writes each line break that it passes.
    fn advance(&mut self) -> Converted {
        let Line { mut start, mut next, .. } = self.line;
        loop {
            if self.yaml.as_bytes()[start..next].ends_with(b"\n") {
                self.json.push('\n');
            }
            start = next;
            let rest = &self.yaml[start..];
            let text = match memchr::memchr(b'\n', rest.as_bytes()) {
                Some(length) => &rest[..length],
                None if self.is_whole => rest,
                None => return Err(Stop::NeedsMore),
            };
            next = self.yaml.len().min(start + text.len() + 1);
            let text = text.strip_suffix('\r').unwrap_or(text);
            let indent = text.bytes().take_while(|byte| *byte == b' ').count();
            let content = match &text[indent..] {
                _ if rest.is_empty() || text == "---" => "",
                "" => continue,
                comment if comment.starts_with('#') => {
                    if comment.contains(['\r', '\0', '\u{feff}']) {
                        return Err(Stop::Declined);
                    }
                    continue;
                }
                content => content,
            };
            self.line = Line { start, indent, content, next };
            return Ok(());
        }
    }

    fn go_back(&mut self, line: Line<'a>, length: usize) {
        self.line = line;
        self.json.truncate(length);
    }
}

/// Writes a simple key and its colon, and returns the value after it.
fn push_key<'a>(content: &'a str, json: &mut String) -> Option<&'a str> {
    let rest = if content.starts_with(['"', '\'']) {
        push_quoted(content, json)?.strip_prefix(':')?
    } else {
        let length = content.bytes().take_while(u8::is_ascii_graphic).count();
        let key = content[..length].strip_suffix(':').filter(|key| starts_plainly(key))?;
        if is_string(key) {
            push_string(key, json);
        } else {
            push_string(&key_name(scalar::resolve(key, true, None).ok()?).ok()?, json);
        }
        &content[length..]
    };
    json.push(':');
    let is_short = content.len() - rest.len() < MAX_KEY_LENGTH;
    (is_short && (rest.is_empty() || rest.starts_with(' '))).then(|| rest.trim_matches(' '))
}

/// Writes a value that is all of `text`.
fn push_value(text: &str, json: &mut String) -> Option<()> {
    if text.starts_with(['"', '\'']) {
        return push_quoted(text, json)?.is_empty().then_some(());
    }
    if matches!(text, "{}" | "[]") {
        json.push_str(text);
        return Some(());
    }
    let is_plain = starts_plainly(text.trim_start_matches('-'))
        && !text.ends_with([':', ' '])
        && (text.bytes().all(|byte| byte.is_ascii_graphic())
            || (is_printable(text) && !text.contains(": ") && !text.contains(" #")));
    if !is_plain {
        return None;
    }
    if is_string(text) {
        push_string(text, json);
    } else {
        json.push_str(&scalar::resolve(text, true, None).ok()?.to_string());
    }
    Some(())
}

/// Writes the quoted string that `text` starts with, and returns what follows it.
fn push_quoted<'a>(text: &'a str, json: &mut String) -> Option<&'a str> {
    if let Some(opened) = text.strip_prefix('\'') {
        let (string, rest) = opened.split_once('\'').filter(|(string, _)| is_printable(string))?;
        push_string(string, json);
        return Some(rest);
    }
    let mut bytes = text.bytes().enumerate().skip(1);
    loop {
        match bytes.next()? {
            (end, b'"') => {
                json.push_str(&text[..=end]);
                return Some(&text[end + 1..]);
            }
            // These escapes mean the same in JSON.
            (_, b'\\') => _ = bytes.next().filter(|(_, code)| br#""\nrt"#.contains(code))?,
            (_, b' '..=b'~') => {}
            _ => return None,
        }
    }
}

/// `text` is printable ASCII.
fn push_string(text: &str, json: &mut String) {
    json.push('"');
    if text.bytes().any(|byte| matches!(byte, b'"' | b'\\')) {
        json.push_str(&text.replace('\\', r"\\").replace('"', "\\\""));
    } else {
        json.push_str(text);
    }
    json.push('"');
}

fn starts_plainly(text: &str) -> bool {
    text.starts_with(|first: char| {
        first.is_ascii_alphanumeric() || matches!(first, '/' | '.' | '_')
    })
}

fn is_printable(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// A quick test, which leaves the doubtful to [`scalar::resolve`]: no number starts with a letter,
/// and `false` is the longest word with a meaning.
fn is_string(plain: &str) -> bool {
    match plain.as_bytes().first().map(u8::to_ascii_lowercase) {
        Some(b'f' | b'n' | b'o' | b't' | b'y') => plain.len() > "false".len(),
        first => first.is_some_and(|first| first.is_ascii_lowercase()),
    }
}
