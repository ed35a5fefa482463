//! Finds and reads the files behind a path: a file, a folder, or `-` for standard input.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use refit_model::progress::Progress;

use crate::Error;
use crate::fault::Problem;
use crate::limits::{MAX_FILE_GIB, MAX_WHOLE_FILE_MIB};
use crate::window::Window;

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A file that is read whole.
#[derive(Clone)]
pub(crate) struct Source {
    pub name: String,
    pub text: String,
    /// The encoding that the file's byte order mark names, if it has one.
    bom: Option<&'static Encoding>,
}

impl Source {
    pub(crate) fn read(path: &Path) -> Result<Self, Error> {
        let bytes = if path == "-" {
            read_within_limit(io::stdin(), 0)
        } else {
            File::open(path).and_then(|file| read_within_limit(&file, file.metadata()?.len()))
        };
        let name = name_of(path);
        let mut bytes = bytes.map_err(|error| Error::unreadable(&name, &error))?;
        let bom = Encoding::for_bom(&bytes).map(|(encoding, _)| encoding);
        let (text, _, is_malformed) = UTF_8.decode(&bytes);
        if is_malformed {
            let line = text.find(char::REPLACEMENT_CHARACTER).map(|offset| line_at(&text, offset));
            return Err(Error::new(name, line, Problem::NotText));
        }
        let text = match text {
            Cow::Owned(text) => text,
            Cow::Borrowed(text) => {
                bytes.drain(..bytes.len() - text.len());
                String::from_utf8(bytes).expect("the decoder borrows only valid UTF-8")
            }
        };
        Ok(Self { name, text, bom })
    }

    pub(crate) fn of_text(text: &str) -> Self {
        Self { name: String::new(), text: text.to_owned(), bom: None }
    }

    pub(crate) fn with_text(&self, text: String) -> Self {
        Self { name: self.name.clone(), text, bom: self.bom }
    }

    /// The text in the file's own encoding. `encoding_rs` has no UTF-16 encoder.
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let Some(encoding) = self.bom else { return self.text.clone().into() };
        let marked = format!("\u{feff}{}", self.text);
        if encoding == UTF_16LE {
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else if encoding == UTF_16BE {
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else {
            marked.into()
        }
    }

    pub(crate) fn error(&self, line: Option<usize>, message: impl std::fmt::Display) -> Error {
        Error::new(&self.name, line, message)
    }
}

/// `length` is 0 for a stream. A file that is too large is refused unread, and running out of
/// memory is an error rather than an abort.
fn read_within_limit(reader: impl Read, length: u64) -> io::Result<Vec<u8>> {
    let (limit, mut bytes) = (MAX_WHOLE_FILE_MIB << 20, Vec::new());
    if length <= limit {
        bytes.try_reserve_exact(length.try_into().unwrap_or(usize::MAX))?;
        reader.take(limit + 1).read_to_end(&mut bytes)?;
    }
    if length.max(bytes.len() as u64) > limit {
        return Err(io::Error::other(format!("it is over the limit of {MAX_WHOLE_FILE_MIB} MiB")));
    }
    Ok(bytes)
}

/// Opens a file to be streamed. One that is too large is refused unread.
pub(crate) fn stream(path: &Path, progress: Rc<Progress>) -> Result<Window, Problem> {
    struct Counted<R>(R, Rc<Progress>);

    impl<R: Read> Read for Counted<R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(buffer).inspect(|length| self.1.add(*length as u64))
        }
    }

    if path == "-" {
        return Ok(Window::decoding(Counted(io::stdin(), progress)));
    }
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_FILE_GIB << 30 {
        return Err(Problem::FileTooLarge);
    }
    Ok(Window::decoding(Counted(file, progress)))
}

/// `None` if any is a pipe.
pub(crate) fn total_length(files: &[PathBuf]) -> Option<u64> {
    let regular =
        |file: &PathBuf| file.metadata().ok().filter(|it| file.as_path() != "-" && it.is_file());
    files.iter().map(|file| Some(regular(file)?.len())).sum()
}

/// The manifests in a folder, sorted by name, or the path itself if it is no folder.
pub fn files_in(path: &Path, recursive: bool) -> Result<Vec<PathBuf>, Error> {
    if path == "-" || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let unreadable = |error| Error::unreadable(path.display(), &error);
    let mut files = Vec::new();
    for entry in fs::read_dir(path).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let (path, is_folder) = (entry.path(), entry.file_type().map_err(unreadable)?.is_dir());
        let is_manifest = path
            .extension()
            .is_some_and(|found| EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)));
        if is_folder && recursive {
            files.extend(files_in(&path, true)?);
        } else if is_manifest && !path.is_dir() {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

pub(crate) fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

pub(crate) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

pub(crate) fn newline_of(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}
