//! Reads a successful reply as it arrives, so that only one series is in memory.
//!
//! A scan for brackets cuts the elements out of `data.result`. serde parses each of them, and at
//! the end what was around them.

use std::io::Write;

use flate2::write::MultiGzDecoder;
use serde::Deserialize;

use super::{Error, Series};

const MAX_SERIES_BYTES: usize = 16 << 20;
const MAX_REPLY_BYTES: usize = 2 << 30;
/// gzip expands by a factor of 1,000 at most, so this bounds what is inflated at once.
const INFLATED_AT_ONCE: usize = 8 << 10;
/// The depth inside the reply, `data` and `result`.
const RESULT_DEPTH: usize = 3;
/// Some versions of Prometheus put mere hints among the warnings.
const HINT: &str = "PromQL info";

/// Undoes a reply's compression, if it has any.
pub(super) struct Inflater(Option<MultiGzDecoder<Vec<u8>>>);

impl Inflater {
    pub(super) fn new(is_gzip: bool) -> Self {
        Self(is_gzip.then(|| MultiGzDecoder::new(Vec::new())))
    }

    pub(super) fn feed(
        &mut self,
        chunk: &[u8],
        mut take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Some(decoder) = &mut self.0 else { return take(chunk) };
        chunk.chunks(INFLATED_AT_ONCE).try_for_each(|piece| {
            decoder.write_all(piece).and_then(|()| decoder.flush()).map_err(|_| Error::CutOff)?;
            take(decoder.get_ref())?;
            decoder.get_mut().clear();
            Ok(())
        })
    }

    /// Verifies the checksum.
    pub(super) fn finish(self) -> Result<(), Error> {
        self.0.map_or(Ok(()), |decoder| decoder.finish().map(drop).map_err(|_| Error::CutOff))
    }
}

#[derive(Default)]
pub(super) struct Reader {
    /// The reply with an empty `result`.
    envelope: Vec<u8>,
    series: Vec<u8>,
    place: Place,
    depth: usize,
    in_string: bool,
    is_escaped: bool,
    bytes_read: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Envelope,
    BetweenSeries,
    Series,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    status: String,
    error: Option<String>,
    warnings: Option<Vec<String>>,
    /// VictoriaMetrics sets it when a storage node does not answer.
    is_partial: Option<bool>,
}

impl Reader {
    pub(super) fn feed(
        &mut self,
        chunk: &[u8],
        visit: &mut dyn FnMut(&Series),
    ) -> Result<(), Error> {
        self.bytes_read = self.bytes_read.saturating_add(chunk.len());
        let mut kept = 0;
        for (index, &byte) in chunk.iter().enumerate() {
            if self.in_string {
                self.in_string = self.is_escaped || byte != b'"';
                self.is_escaped = !self.is_escaped && byte == b'\\';
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => continue,
            }
            // How much of the chunk belongs to the place that ends here, and the place that follows.
            let (end, next) = match (self.place, byte, self.depth) {
                (Place::Envelope, b'[', RESULT_DEPTH) | (Place::Series, b'}', RESULT_DEPTH) => {
                    (index + 1, Place::BetweenSeries)
                }
                (Place::BetweenSeries, b'{', _) => (index, Place::Series),
                (Place::BetweenSeries, b']', ..RESULT_DEPTH) => (index, Place::Envelope),
                _ => continue,
            };
            self.keep(&chunk[kept..end])?;
            kept = end;
            match self.place {
                Place::Envelope if !self.is_at_result() => continue,
                Place::Series => self.hand_over(visit)?,
                _ => {}
            }
            self.place = next;
        }
        self.keep(&chunk[kept..])
    }

    /// `clean` makes the server's own words safe to show.
    pub(super) fn finish(self, clean: impl Fn(&str) -> String) -> Result<(), Error> {
        let envelope: Envelope = serde_json::from_slice(&self.envelope)
            .map_err(|error| if error.is_eof() { Error::CutOff } else { not_a_result() })?;
        let mut warnings = envelope.warnings.iter().flatten();
        match (envelope.error, warnings.find(|warning| !warning.starts_with(HINT))) {
            (Some(error), _) if envelope.status == "error" => Err(Error::BadQuery(clean(&error))),
            _ if envelope.status != "success" => Err(not_a_result()),
            (_, Some(warning)) => Err(Error::Partial(clean(warning))),
            _ if envelope.is_partial == Some(true) => {
                Err(Error::Partial("a storage node did not answer".into()))
            }
            _ => Ok(()),
        }
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), Error> {
        match self.place {
            Place::Envelope => self.envelope.extend_from_slice(bytes),
            Place::Series => self.series.extend_from_slice(bytes),
            Place::BetweenSeries => {}
        }
        if self.envelope.len() > MAX_SERIES_BYTES {
            Err(not_a_result())
        } else if self.series.len() > MAX_SERIES_BYTES || self.bytes_read > MAX_REPLY_BYTES {
            Err(Error::TooLarge("its reply is longer than refit reads".into()))
        } else {
            Ok(())
        }
    }

    /// Whether the list that has just opened is `result`.
    fn is_at_result(&self) -> bool {
        let text = self.envelope.iter().rev().filter(|byte| !byte.is_ascii_whitespace());
        let opening = br#""result":["#;
        text.take(opening.len()).eq(opening.iter().rev())
    }

    fn hand_over(&mut self, visit: &mut dyn FnMut(&Series)) -> Result<(), Error> {
        visit(&serde_json::from_slice(&self.series).map_err(|_| not_a_result())?);
        self.series.clear();
        Ok(())
    }
}

fn not_a_result() -> Error {
    Error::NotPrometheus("its reply is not the result of a query".into())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;
    use crate::prometheus::Sample;

    const REPLY: &str = r#"{"status": "success", "data": {"stats": [{"a": 1}], "result" : [
        {"metric": {"pod": "a\"}]\\", "result": "["}, "values": [[10, "1.5"], [19.999, "+Inf"]]},
        {"metric": {}, "value": [30, "2e3"]}
    ], "resultType": "matrix"}}"#;

    fn read(body: &[u8], is_gzip: bool, chunk_size: usize) -> Result<Vec<Series>, Error> {
        let (mut inflater, mut reader) = (Inflater::new(is_gzip), Reader::default());
        let mut found = Vec::new();
        let mut visit = |series: &Series| found.push(series.clone());
        for chunk in body.chunks(chunk_size) {
            inflater.feed(chunk, |text| reader.feed(text, &mut visit))?;
        }
        inflater.finish()?;
        reader.finish(str::to_owned).map(|()| found)
    }

    fn gzip(text: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn series_are_the_same_wherever_the_chunks_end() {
        let whole = read(REPLY.as_bytes(), false, usize::MAX).unwrap();
        let samples = [(10, 1.5), (20, f64::INFINITY), (30, 2000.0)];
        let samples = samples.map(|(time, value)| Sample { time, value });
        assert_eq!((whole.len(), whole[0].label("pod")), (2, "a\"}]\\"));
        assert_eq!([&whole[0].samples[..], &whole[1].samples[..]], [&samples[..2], &samples[2..]]);
        for size in 1..REPLY.len() {
            assert_eq!(read(REPLY.as_bytes(), false, size).unwrap(), whole);
            assert_eq!(read(&gzip(REPLY.as_bytes()), true, size).unwrap(), whole);
        }
    }

    #[test]
    fn a_reply_that_ends_early_is_never_taken_for_a_whole_one() {
        for (body, is_gzip) in [(REPLY.as_bytes().to_vec(), false), (gzip(REPLY.as_bytes()), true)]
        {
            for length in 0..body.len() {
                assert_eq!(read(&body[..length], is_gzip, 7), Err(Error::CutOff), "{length}");
            }
        }
    }

    #[test]
    fn warnings_make_a_reply_partial_and_hints_do_not() {
        let with = |field: &str| {
            let reply = format!(r#"{{"status":"success","data":{{"result":[]}},{field}}}"#);
            read(reply.as_bytes(), false, 5)
        };
        assert_eq!(
            with(r#""warnings":["a store is down"]"#),
            Err(Error::Partial("a store is down".into()))
        );
        assert!(matches!(with(r#""isPartial":true"#), Err(Error::Partial(_))));
        assert_eq!(with(r#""warnings":["PromQL info: no counter"],"infos":["a"]"#), Ok(Vec::new()));
    }

    #[test]
    fn another_program_is_not_taken_for_an_empty_prometheus() {
        for reply in ["<html>Sign in</html>", "{}", r#"{"status":"ok"}"#, "[[[{}]]]"] {
            assert_eq!(read(reply.as_bytes(), false, 4), Err(not_a_result()), "{reply}");
        }
    }

    #[test]
    fn a_series_without_end_is_not_kept() {
        let mut reply = br#"{"data":{"result":[{"metric":""#.to_vec();
        reply.resize(2 * MAX_SERIES_BYTES, b'a');
        assert!(matches!(read(&reply, false, 1 << 20), Err(Error::TooLarge(_))));
    }
}
