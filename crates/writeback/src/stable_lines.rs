//! Compares text that differs in every render, such as a configuration file with a generated
//! password. The text may be secret, so only a yes or no leaves this module.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use refit_model::Kind;
use refit_model::manifest::Segment;

use crate::rendered::{Field, Rendered};

/// Whether the field differs `after` an edit in what the two `unedited` renders agree on: a line,
/// or the number of lines. Their order is ignored, as a template's `keys` come in any.
pub(crate) fn differ(field: &Field, unedited: [&Rendered; 2], after: &Rendered) -> bool {
    let [Some(first), Some(second), Some(after)] =
        [unedited[0], unedited[1], after].map(|side| text(side, field))
    else {
        return false;
    };
    let counts = [&first, &second, &after].map(|it| count_lines(it));
    let is_changed = |[one, other, edited]: [usize; 3]| one == other && one != edited;
    let times = |line: &str| counts.each_ref().map(|it| it.get(line).copied().unwrap_or(0));
    is_changed(counts.each_ref().map(|it| it.values().sum::<usize>()))
        || counts[0].keys().copied().map(times).any(is_changed)
}

/// `None` for anything but text.
fn text(rendered: &Rendered, field: &Field) -> Option<String> {
    let value = rendered.value(field).as_str()?;
    let is_base64 = match field.path.segments().first().and_then(Segment::key) {
        Some("data") => field.object.kind == Kind::Secret.name(),
        key => key == Some("binaryData"),
    };
    if is_base64 {
        String::from_utf8(STANDARD.decode(value.replace(['\r', '\n'], "")).ok()?).ok()
    } else {
        Some(value.to_owned())
    }
}

/// Leaves out PEM blocks, since generated keys and certificates vary in length.
fn count_lines(text: &str) -> BTreeMap<&str, usize> {
    let (mut counts, mut is_in_pem) = (BTreeMap::new(), false);
    for line in text.lines() {
        is_in_pem |= line.contains("-----BEGIN ");
        if !is_in_pem {
            *counts.entry(line).or_insert(0) += 1;
        }
        is_in_pem &= !line.contains("-----END ");
    }
    counts
}
