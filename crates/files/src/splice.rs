//! Replaces byte ranges of a text. Every edit of YAML, JSON and HCL goes through this.

use std::ops::Range;

pub(crate) struct Splice {
    pub range: Range<usize>,
    pub text: String,
}

impl Splice {
    pub(crate) fn insert(offset: usize, text: String) -> Self {
        Self { range: offset..offset, text }
    }
}

#[derive(Default)]
pub(crate) struct Spliced {
    pub text: String,
    /// The untouched stretches around the splices, in the old text and in the new.
    pub kept_before: Vec<Range<usize>>,
    pub kept_after: Vec<Range<usize>>,
}

/// `None` if the splices overlap, are out of order or do not fit the text.
pub(crate) fn apply(text: &str, splices: &[&Splice]) -> Option<Spliced> {
    let (mut result, mut done) = (Spliced::default(), 0);
    let end = Splice::insert(text.len(), String::new());
    for splice in splices.iter().copied().chain([&end]) {
        let kept = text.get(done..splice.range.start)?;
        result.kept_before.push(done..splice.range.start);
        result.kept_after.push(result.text.len()..result.text.len() + kept.len());
        result.text.extend([kept, &splice.text]);
        done = splice.range.end;
    }
    Some(result)
}
