//! Seeded mutations of valid input, to show that no input makes a parser or an editor panic.

use std::env;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use serde_json::{Value, json};

const EFFORT: &str = "REFIT_FUZZ_EFFORT";

const PIECES: [&str; 48] = [
    "\n",
    "\r\n",
    "\r",
    "\t",
    " ",
    "  ",
    ": ",
    "- ",
    "? ",
    ",",
    "#",
    "//",
    "/*",
    "\"",
    "'",
    "\\",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    "&a ",
    "*a",
    "<<: ",
    "!!str ",
    "|",
    ">",
    "---\n",
    "${",
    "%{",
    "<<E\n",
    "=",
    ".",
    "-",
    "~",
    "null",
    "0",
    "e",
    "e999999999",
    "99999999999999999999999999999999999999999",
    "9223372036854775807",
    "é",
    "😀",
    "\u{feff}",
    "\u{85}",
    "\0",
    "Ei",
];

/// Calls `check` with that many mutants of the samples, or `REFIT_FUZZ_EFFORT` times as many. A panic
/// shows the mutant.
pub fn fuzz_text(samples: &[&str], runs: u64, check: impl Fn(&str)) {
    fuzz(runs, |rng| mutate_text(samples, rng), |text| check(text));
}

/// As [`fuzz_text`], but the mutants are still JSON, so that they get past the parser.
pub fn fuzz_json(sample: &Value, runs: u64, check: impl Fn(&Value)) {
    fuzz(runs, |rng| mutate_json(sample.clone(), rng), check);
}

fn fuzz<T: std::fmt::Display>(runs: u64, mutant: impl Fn(&mut Rng) -> T, check: impl Fn(&T)) {
    let effort = env::var(EFFORT).map_or(1, |effort| effort.parse().expect("a whole number"));
    for seed in 0..runs * effort {
        let mutant = mutant(&mut Rng::with_seed(seed));
        assert!(
            catch_unwind(AssertUnwindSafe(|| check(&mutant))).is_ok(),
            "mutant {seed} fails: {:?}",
            mutant.to_string()
        );
    }
}

fn mutate_text(samples: &[&str], rng: &mut Rng) -> String {
    let mut text = samples[rng.usize(..samples.len())].to_owned();
    for _ in 0..rng.u8(1..4) {
        let donor = samples[rng.usize(..samples.len())];
        let (place, borrowed) = (stretch(&text, rng), &donor[stretch(donor, rng)]);
        let piece = PIECES[rng.usize(..PIECES.len())];
        match rng.u8(..20) {
            0..=6 => text.insert_str(place.start, piece),
            7..=10 => text.replace_range(place, piece),
            11..=14 => text.replace_range(place, ""),
            15..=17 => text.insert_str(place.start, borrowed),
            18 => text.insert_str(place.start, &piece.repeat(300)),
            _ => text.truncate(place.start),
        }
    }
    text
}

/// Mostly short.
fn stretch(text: &str, rng: &mut Rng) -> std::ops::Range<usize> {
    let (start, longest) = (rng.usize(..=text.len()), 1 << rng.u8(..7));
    text.floor_char_boundary(start)..text.floor_char_boundary(start + rng.usize(..=longest))
}

fn mutate_json(mut document: Value, rng: &mut Rng) -> Value {
    let odd = json!([
        null,
        0,
        -1,
        65_536,
        2_147_483_647,
        -2_147_483_648_i64,
        i64::MAX,
        "",
        "0",
        "-1",
        "8Ei",
        "1e18",
        "1n",
        "999%",
        "é/😀",
        [],
        {},
        [{}],
        true
    ]);
    for _ in 0..rng.u8(1..4) {
        let mut pointers = Vec::new();
        pointers_in(&document, "", &mut pointers);
        let [target, donor] = [(); 2].map(|()| &pointers[rng.usize(..pointers.len())]);
        let Some(old) = document.pointer(target) else { continue };
        // Most keep their type, or few would be read at all.
        let keeps_type = rng.u8(..4) > 0;
        let choices = odd.as_array().into_iter().flatten().chain(document.pointer(donor));
        let choices = choices.filter(|new| {
            !keeps_type
                || new.is_null()
                || std::mem::discriminant(*new) == std::mem::discriminant(old)
        });
        let new = rng.choice(choices.cloned().collect::<Vec<_>>()).unwrap_or_default();
        document.pointer_mut(target).into_iter().for_each(|target| target.clone_from(&new));
    }
    document
}

fn pointers_in(value: &Value, pointer: &str, found: &mut Vec<String>) {
    let fields = value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, field)| (key.replace('~', "~0").replace('/', "~1"), field));
    let items = value
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
        .map(|(index, item)| (index.to_string(), item));
    for (step, child) in fields.chain(items) {
        let pointer = format!("{pointer}/{step}");
        pointers_in(child, &pointer, found);
        found.push(pointer);
    }
}
