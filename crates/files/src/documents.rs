//! Streams the objects of JSON or YAML, of one document or many. Lists are unwrapped.
//!
//! YAML is first turned into JSON with the same line numbers, so there is one reader for both.
//! kubectl prints a list's `kind` after its `items`. So an item with a kind of its own is passed on at
//! once, and only one without is held until the list ends.

use std::io::Cursor;
use std::ops::Range;

use refit_model::snapshot::Info;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::Error;
use crate::fault::{Fault, LOGS_MARKER, Problem};
use crate::item::{self, Item, TypeMeta};
use crate::limits::{MAX_DEPTH, MAX_OBJECT_BYTES, ensure_memory};
use crate::source::Source;
use crate::window::{CHUNK, Window};
use crate::yaml;

/// Every object of a file that is in memory.
pub(crate) fn objects(source: &Source) -> Result<impl Iterator<Item = Value> + use<>, Error> {
    let mut objects = Vec::new();
    let text = Window::decoding(Cursor::new(source.text.clone()));
    let read = for_each(text, false, &mut |item| {
        objects.extend(item.value()?);
        Ok(())
    });
    read.map_err(|fault| fault.in_file(&source.name))?;
    Ok(objects.into_iter())
}

pub(crate) type Take<'a> = &'a mut dyn FnMut(Item<'_>) -> Result<(), Fault>;

/// `is_typed` is for snapshots. With it, the commonest kinds come with [`Item::typed`].
pub(crate) fn for_each(mut text: Window, is_typed: bool, take: Take<'_>) -> Result<(), Fault> {
    text.fill(CHUNK)?;
    if !is_json(text.rest()) {
        text = yaml::as_json(text);
    }
    let mut reader = Reader { text, is_typed, max_bytes: MAX_OBJECT_BYTES, take };
    while reader.peek(None)?.is_some() {
        reader.text.fill(3)?;
        if reader.text.rest().starts_with("---") {
            reader.text = yaml::as_json(std::mem::take(&mut reader.text));
        } else {
            reader.value(&mut List::of_any_kind(), 0)?;
        }
    }
    Ok(())
}

/// Standard input has no file name, so the text decides. YAML in flow style also opens with a
/// bracket, but does not quote its first key, and only YAML separates documents with `---`.
fn is_json(start: &str) -> bool {
    let text = start.trim_start();
    text.starts_with(['{', '['])
        && text.trim_start_matches(['{', '[', '}', ']', ' ', '\t', '\r', '\n']).starts_with('"')
        && !text.contains("\n---")
}

/// An object, which may turn out to be a list.
#[derive(Default)]
struct List {
    type_meta: TypeMeta,
    has_spec: bool,
    /// The line and text of each item that waits for the list's kind.
    held: Vec<(usize, String)>,
}

impl List {
    fn of_any_kind() -> Self {
        Self {
            type_meta: TypeMeta { api_version: None, kind: Some("List".into()) },
            ..Self::default()
        }
    }

    /// `Pod` for a `PodList`, and empty for a `List`.
    fn item_kind(&self) -> Option<&str> {
        self.type_meta.kind.as_deref()?.strip_suffix("List").filter(|_| !self.has_spec)
    }

    fn may_be_one(&self) -> bool {
        self.item_kind().is_some() || (self.type_meta.kind.is_none() && !self.has_spec)
    }

    fn is_info(&self) -> bool {
        Info::has_type(self.type_meta.api_version.as_deref(), self.type_meta.kind.as_deref())
    }

    /// The maps of a `SnapshotInfo` may come before its kind. `key` is in quotes.
    fn may_be_info(&self, key: &str) -> bool {
        let is_its_map = matches!(key, r#""kubelets""# | r#""memoryUse""# | r#""volumeUse""#);
        self.is_info() || (is_its_map && self.type_meta.kind.is_none())
    }

    /// Whether all that its items may leave out has been read.
    fn is_known(&self) -> bool {
        self.item_kind().is_some_and(|kind| kind.is_empty() || self.type_meta.api_version.is_some())
    }

    /// The items of a `PodList` do not repeat their kind.
    fn item_type(&self) -> TypeMeta {
        self.item_kind().filter(|kind| !kind.is_empty()).map_or_else(TypeMeta::default, |kind| {
            TypeMeta { kind: Some(kind.to_owned()), ..self.type_meta.clone() }
        })
    }
}

struct Reader<'a> {
    text: Window,
    is_typed: bool,
    /// The limit on the object that is being read.
    max_bytes: usize,
    take: Take<'a>,
}

impl Reader<'_> {
    /// Reads a document, or an item of `parent`.
    fn value(&mut self, parent: &mut List, depth: usize) -> Result<(), Fault> {
        let (first, line) = (self.peek(None)?, self.text.line());
        match first {
            _ if depth > MAX_DEPTH => Err(Problem::TooDeep.at(line)),
            Some(b'[') if parent.is_known() => self.items(parent, depth),
            Some(b'{') if self.typed_object(parent)? => Ok(()),
            Some(b'{') => self.object(parent, depth),
            _ => {
                let mut text = String::new();
                self.copy_value(&mut text)?;
                self.pass_on(parent, TypeMeta::default(), line, text)
            }
        }
    }

    fn items(&mut self, list: &mut List, depth: usize) -> Result<(), Fault> {
        self.expect(b"[", None)?;
        if self.peek(None)? == Some(b']') {
            return self.expect(b"]", None).map(drop);
        }
        loop {
            self.value(list, depth + 1)?;
            if self.expect(b",]", None)? == b']' {
                return Ok(());
            }
        }
    }

    /// Reads the next object straight into its type, in one pass, if that is possible.
    fn typed_object(&mut self, parent: &List) -> Result<bool, Fault> {
        if !self.is_typed {
            return Ok(false);
        }
        self.text.fill(CHUNK)?;
        let (rest, inherited) = (self.text.rest(), parent.item_type());
        let rest = &rest[..rest.floor_char_boundary(CHUNK)];
        let Some((typed, length)) = item::read_typed(rest, &inherited) else { return Ok(false) };
        let (text, line) = (&rest[..length], self.text.line());
        (self.take)(Item { text, line, type_meta: inherited, typed: Some(typed) })?;
        self.text.advance(length);
        Ok(true)
    }

    /// Copies an object's text, but for the items of a list, which are streamed.
    fn object(&mut self, parent: &mut List, depth: usize) -> Result<(), Fault> {
        let (line, mut text) = (self.text.line(), String::new());
        let (mut own, mut items_offset) = (List::default(), 0);
        self.expect(b"{", Some(&mut text))?;
        let mut end = match self.peek(Some(&mut text))? {
            Some(b'}') => self.expect(b"}", Some(&mut text))?,
            _ => b',',
        };
        while end == b',' {
            if self.peek(Some(&mut text))? != Some(b'"') {
                return Err(self.syntax_error("expected a key in quotes"));
            }
            let key = self.copy_value(&mut text)?;
            self.expect(b":", Some(&mut text))?;
            let is_array = self.peek(Some(&mut text))? == Some(b'[');
            if self.is_typed && own.may_be_info(&text[key.clone()]) {
                self.max_bytes = usize::MAX;
            }
            let is_items = &text[key.clone()] == r#""items""#;
            // kubectl would drop the earlier items, which have been passed on already. A snapshot
            // is only the more complete for them.
            if is_items && items_offset > 0 && !self.is_typed {
                return Err(Problem::ItemsTwice.at(self.text.line()));
            }
            if is_array && is_items && own.may_be_one() {
                self.items(&mut own, depth + 1)?;
                items_offset = text.len() + 1;
                text.push_str("[]");
            } else {
                let value = self.copy_value(&mut text)?;
                let string = || serde_json::from_str(&text[value.clone()]).ok();
                match &text[key] {
                    r#""apiVersion""# => own.type_meta.api_version = string(),
                    r#""kind""# => own.type_meta.kind = string(),
                    r#""spec""# => own.has_spec = &text[value] != "null",
                    _ => {}
                }
            }
            end = self.expect(b",}", Some(&mut text))?;
        }

        self.max_bytes = MAX_OBJECT_BYTES;
        if text.len() > MAX_OBJECT_BYTES && !own.is_info() {
            return Err(Problem::ObjectTooLarge.at(line));
        }
        if own.item_kind().is_none() {
            let items: Vec<&str> = own.held.iter().map(|(_, item)| item.as_str()).collect();
            if items.iter().map(|item| item.len()).sum::<usize>() > MAX_OBJECT_BYTES {
                return Err(Problem::ObjectTooLarge.at(line));
            }
            text.insert_str(items_offset, &items.join(","));
            return self.pass_on(parent, own.type_meta, line, text);
        }
        let inherited = own.item_type();
        own.held.into_iter().try_for_each(|(line, text)| self.take(inherited.clone(), line, &text))
    }

    fn pass_on(
        &mut self,
        parent: &mut List,
        own: TypeMeta,
        line: usize,
        text: String,
    ) -> Result<(), Fault> {
        if !parent.is_known() && (own.kind.is_none() || own.api_version.is_none()) {
            if text.len() > CHUNK || parent.held.len() % 128 == 127 {
                ensure_memory(text.len() + size_of_val(&*parent.held))?;
            }
            parent.held.push((line, text));
            return Ok(());
        }
        self.take(own.or(parent.item_type()), line, &text)
    }

    fn take(&mut self, type_meta: TypeMeta, line: usize, text: &str) -> Result<(), Fault> {
        (self.take)(Item { text, line, type_meta, typed: None })
    }

    /// The next byte after any white space. `copy` gets what is passed.
    fn peek(&mut self, mut copy: Option<&mut String>) -> Result<Option<u8>, Fault> {
        loop {
            self.text.fill(1)?;
            let rest = self.text.rest().as_bytes();
            let length = rest.iter().take_while(|byte| b" \n\r\t".contains(byte)).count();
            if length == 0 {
                return Ok(rest.first().copied());
            }
            self.pass(length, copy.as_deref_mut())?;
        }
    }

    /// Passes one of these punctuation marks, and returns it.
    fn expect(&mut self, marks: &[u8], mut copy: Option<&mut String>) -> Result<u8, Fault> {
        match self.peek(copy.as_deref_mut())? {
            Some(mark) if marks.contains(&mark) => self.pass(1, copy).map(|()| mark),
            _ => {
                let marks = marks.iter().map(|mark| format!("`{}`", char::from(*mark)));
                Err(self
                    .syntax_error(&format!("expected {}", marks.collect::<Vec<_>>().join(" or "))))
            }
        }
    }

    /// Checks the next value's syntax, and returns where it is in `copy`.
    fn copy_value(&mut self, copy: &mut String) -> Result<Range<usize>, Fault> {
        loop {
            let (mut rest, has_all) = (self.text.rest(), self.text.has_all());
            if !has_all {
                // A number that the window cuts short would look whole, or wrong.
                rest = rest.trim_end_matches(|last: char| {
                    matches!(last, '0'..='9' | '+' | '-' | '.' | 'e' | 'E')
                });
            }
            let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            match values.next() {
                Some(Ok(_)) => {
                    let start = copy.len();
                    self.pass(values.byte_offset(), Some(copy))?;
                    return Ok(start..copy.len());
                }
                Some(Err(_)) if rest.starts_with(LOGS_MARKER) => {
                    return Err(Problem::DumpWithLogs.into());
                }
                Some(Err(error)) if has_all || !error.is_eof() => {
                    return Err(Fault::json(&error, self.text.line()));
                }
                None if has_all => return Err(self.syntax_error("expected a value")),
                _ => self.text.widen(self.max_bytes)?,
            }
        }
    }

    fn pass(&mut self, length: usize, copy: Option<&mut String>) -> Result<(), Fault> {
        if let Some(copy) = copy {
            if copy.len() + length > self.max_bytes {
                return Err(Problem::ObjectTooLarge.at(self.text.line()));
            }
            copy.try_reserve(length).map_err(|_| Problem::OutOfMemory)?;
            copy.push_str(&self.text.rest()[..length]);
        }
        self.text.advance(length);
        Ok(())
    }

    fn syntax_error(&self, expected: &str) -> Fault {
        let end = if self.text.rest().is_empty() { ", but the input ends" } else { "" };
        Problem::Json(format!("{expected}{end}")).at(self.text.line())
    }
}
