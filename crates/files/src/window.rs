//! A window that slides over text, so that only the object being read is in memory.

use std::io::{self, Read};

use encoding_rs::{DecoderResult, UTF_8};

use crate::fault::{Fault, Problem};
use crate::limits::{MAX_FILE_GIB, ensure_memory};

/// Small enough to stay in the processor's cache.
pub(crate) const CHUNK: usize = 128 << 10;

pub(crate) trait TextStream {
    /// Appends about a [`CHUNK`]. Returns whether more may follow.
    fn append_to(&mut self, text: &mut String) -> Result<bool, Fault>;
}

#[derive(Default)]
pub(crate) struct Window {
    /// `None` once it has ended.
    stream: Option<Box<dyn TextStream>>,
    text: String,
    /// The length of the part of `text` that has been passed.
    start: usize,
    line: usize,
}

impl Window {
    pub(crate) fn new(stream: impl TextStream + 'static, first_line: usize) -> Self {
        Self { stream: Some(Box::new(stream)), line: first_line, ..Self::default() }
    }

    /// Reads UTF-8, or what a byte order mark names.
    pub(crate) fn decoding(reader: impl Read + 'static) -> Self {
        let (decoder, bytes) = (UTF_8.new_decoder(), Vec::new());
        Self::new(Decoded { reader, decoder, bytes, length: 0 }, 1)
    }

    /// What has been read and not yet passed.
    pub(crate) fn rest(&self) -> &str {
        &self.text[self.start..]
    }

    /// Whether [`Self::rest`] reaches to the end of the input.
    pub(crate) fn has_all(&self) -> bool {
        self.stream.is_none()
    }

    /// The line on which [`Self::rest`] starts.
    pub(crate) fn line(&self) -> usize {
        self.line
    }

    pub(crate) fn advance(&mut self, length: usize) {
        self.line += newlines_in(&self.rest()[..length]);
        self.start += length;
    }

    /// Reads until [`Self::rest`] is that long, or the input ends.
    pub(crate) fn fill(&mut self, length: usize) -> Result<(), Fault> {
        while self.rest().len() < length
            && let Some(stream) = &mut self.stream
        {
            // Small input needs no check, so it is read under any memory limit.
            if self.text.len() > 2 * CHUNK {
                ensure_memory(self.text.len())?;
            }
            self.text.drain(..std::mem::take(&mut self.start));
            match stream.append_to(&mut self.text) {
                Ok(true) => {}
                Ok(false) => self.stream = None,
                Err(Fault { line: None, problem: Problem::NotText }) => {
                    return Err(Problem::NotText.at(self.line + newlines_in(&self.text)));
                }
                Err(fault) => return Err(fault),
            }
        }
        Ok(())
    }

    /// Reads more, for an object that does not end within [`Self::rest`].
    pub(crate) fn widen(&mut self, limit: usize) -> Result<(), Fault> {
        let length = self.rest().len();
        if length >= limit {
            return Err(Problem::ObjectTooLarge.at(self.line));
        }
        self.fill(limit.min(2 * length + 1))
    }
}

pub(crate) fn newlines_in(text: &str) -> usize {
    memchr::memchr_iter(b'\n', text.as_bytes()).count()
}

struct Decoded<R> {
    reader: R,
    decoder: encoding_rs::Decoder,
    bytes: Vec<u8>,
    length: u64,
}

impl<R: Read> TextStream for Decoded<R> {
    fn append_to(&mut self, text: &mut String) -> Result<bool, Fault> {
        let Self { reader, decoder, bytes, length } = self;
        bytes.clear();
        let read: io::Result<_> = reader.take(CHUNK as u64).read_to_end(bytes);
        let is_last = read.map_err(Problem::from)? < CHUNK;
        *length += bytes.len() as u64;
        if *length > MAX_FILE_GIB << 30 {
            return Err(Problem::FileTooLarge.into());
        }
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        text.reserve(room.expect("a chunk is small"));
        match decoder.decode_to_string_without_replacement(bytes, text, is_last).0 {
            DecoderResult::InputEmpty => Ok(!is_last),
            _ => Err(Problem::NotText.into()),
        }
    }
}
