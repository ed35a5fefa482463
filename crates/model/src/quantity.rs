//! Kubernetes quantities as exact integers.
//!
//! A value is a whole number of thousandths, rounded away from zero as the API server rounds a
//! resource list. It never passes through a float, and `1Gi` equals `1024Mi`.

use std::cmp::Ordering;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 8] = ["m", "", "k", "M", "G", "T", "P", "E"];

/// Kubernetes holds whole units in 64 bits, so no sum over a cluster can overflow our 128.
const MAX_MILLIS: i128 = i64::MAX as i128 * 1000;

#[derive(Clone, Copy, Default)]
pub struct Quantity {
    millis: i128,
    /// Whether it prints as `Mi` or as `M`. No part of the value.
    binary: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity; write it like 250m, 2, 512Mi or 1.5Gi")]
    Malformed(String),
    #[error("{text:?} has no valid unit; did you mean {suggestion}?")]
    Misspelt { text: String, suggestion: String },
    #[error("{0:?} is larger than Kubernetes can hold")]
    TooLarge(String),
}

impl Quantity {
    pub const ZERO: Self = Self { millis: 0, binary: false };

    pub const fn from_millis(millis: i64) -> Self {
        Self { millis: millis as i128, binary: false }
    }

    pub const fn from_bytes(bytes: u64) -> Self {
        Self { millis: bytes as i128 * 1000, binary: true }
    }

    pub const fn millis(self) -> i128 {
        self.millis
    }

    /// Whole units, rounded up.
    pub const fn units(self) -> i128 {
        (self.millis + 999).div_euclid(1000)
    }

    /// Whether it prints with a suffix such as `Mi`.
    pub(crate) const fn is_binary(self) -> bool {
        self.binary
    }

    pub const fn is_positive(self) -> bool {
        self.millis > 0
    }

    /// `self × numerator / denominator`, rounded up to a thousandth.
    pub fn scaled(self, numerator: u32, denominator: u32) -> Self {
        let denominator = i128::from(denominator);
        let millis =
            (self.millis * i128::from(numerator) + denominator - 1).div_euclid(denominator);
        Self { millis, ..self }
    }

    /// The next whole mebibyte at or above this many bytes.
    pub fn ceil_to_mebibytes(self) -> Self {
        const MEBIBYTE: i128 = 1000 << 20;
        Self { millis: (self.millis + MEBIBYTE - 1).div_euclid(MEBIBYTE) * MEBIBYTE, binary: true }
    }
}

/// The thousandths in a positive percentage that is written like `20` or `2.5`.
pub fn per_mille(percent: &str) -> Option<u32> {
    let is_plain = percent.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let percent = percent.parse::<Quantity>().ok().filter(|_| is_plain)?;
    u32::try_from(percent.millis() / 100).ok().filter(|share| *share > 0)
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let malformed = || QuantityError::Malformed(text.to_owned());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let number_end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(number_end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let Some(unit) = Unit::parse(suffix) else {
            return Err(respell(suffix).map_or_else(malformed, |unit| QuantityError::Misspelt {
                text: text.to_owned(),
                suggestion: format!("{number}{unit}"),
            }));
        };
        let millis = unit
            .millis(whole.as_bytes(), fraction.as_bytes())
            .filter(|millis| *millis <= MAX_MILLIS)
            .ok_or_else(|| QuantityError::TooLarge(text.to_owned()))?;
        let millis = if text.starts_with('-') { -millis } else { millis };
        Ok(Self { millis, binary: unit.power_of_two > 0 })
    }
}

struct Unit {
    power_of_two: usize,
    power_of_ten: isize,
}

impl Unit {
    fn parse(suffix: &str) -> Option<Self> {
        if let Some(index) = BINARY_SUFFIXES.iter().position(|known| *known == suffix) {
            return Some(Self { power_of_two: 10 * index, power_of_ten: 0 });
        }
        let power_of_ten = match DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
            Some(index) => 3 * index.cast_signed() - 3,
            None if suffix == "u" => -6,
            None if suffix == "n" => -9,
            None => suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into(),
        };
        Some(Self { power_of_two: 0, power_of_ten })
    }

    /// The thousandths in `whole.fraction` of this unit, rounded up. `None` on overflow.
    fn millis(&self, whole: &[u8], fraction: &[u8]) -> Option<i128> {
        let factor = 1_i128 << self.power_of_two;
        let mut digits = whole.iter().chain(fraction).map(|digit| i128::from(digit - b'0'));
        let shift = self.power_of_ten + 3 - fraction.len().cast_signed();

        // Long multiplication over the digits below a thousandth keeps any length of input exact.
        let (mut carry, mut inexact) = (0, false);
        for _ in shift..0 {
            let product = digits.next_back().unwrap_or(0) * factor + carry;
            inexact |= product % 10 != 0;
            carry = product / 10;
        }
        let above = digits
            .chain((0..shift).map(|_| 0))
            .try_fold(0_i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit))?;
        above.checked_mul(factor)?.checked_add(carry + i128::from(inexact))
    }
}

/// The unit meant by `mb`, `GB`, `MiB`, `gi` and their like.
fn respell(suffix: &str) -> Option<&'static str> {
    let lower = suffix.trim().to_lowercase();
    let letter = lower.trim_end_matches('b').trim_end_matches('i');
    BINARY_SUFFIXES[1..].iter().copied().find(|unit| unit[..1].eq_ignore_ascii_case(letter))
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.millis == 0 {
            return f.pad("0");
        }
        let (mut value, base, suffixes) = if self.binary && self.millis % 1_024_000 == 0 {
            (self.millis / 1000, 1024, &BINARY_SUFFIXES[..])
        } else {
            (self.millis, 1000, &DECIMAL_SUFFIXES[..])
        };
        let mut index = 0;
        while value % base == 0 && index + 1 < suffixes.len() {
            value /= base;
            index += 1;
        }
        f.pad(&format!("{value}{}", suffixes[index]))
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.millis == other.millis
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.millis.cmp(&other.millis)
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { millis: self.millis + other.millis, binary: self.binary || other.binary }
    }
}

impl AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { millis: self.millis - other.millis, binary: self.binary || other.binary }
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(quantities: I) -> Self {
        quantities.fold(Self::ZERO, Add::add)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

/// Manifests often leave `cpu: 0.5` unquoted, so numbers are quantities too.
struct QuantityVisitor;

impl de::Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 250m or 512Mi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn every_notation_parses_exactly() {
        for (text, millis) in [
            ("250m", 250),
            (".5", 500),
            ("+2.", 2000),
            ("-1.5", -1500),
            ("1e3", 1_000_000),
            ("12E-1", 1200),
            ("1E", 1_000_000_000_000_000_000_000),
            ("0.1Gi", 107_374_182_400),
            ("9007199254740993", 9_007_199_254_740_993_000),
            ("1500000n", 2),
            ("1e-999", 1),
            ("0e999", 0),
            ("1.00000000000000000000000000000000000000000000000001Ki", 1_024_001),
        ] {
            assert_eq!(quantity(text).millis(), millis, "{text}");
        }
    }

    #[test]
    fn prints_as_kubernetes_does() {
        for (text, canonical) in [
            ("1024Mi", "1Gi"),
            ("1.5Gi", "1536Mi"),
            ("0.5", "500m"),
            ("2000m", "2"),
            ("1000", "1k"),
            ("0.1Gi", "107374182400m"),
            ("0Mi", "0"),
        ] {
            assert_eq!(quantity(text).to_string(), canonical);
        }
    }

    #[test]
    fn bad_text_is_refused_with_the_likely_unit() {
        for (text, message) in [
            ("512mb", "did you mean 512Mi?"),
            ("5GB", "did you mean 5Gi?"),
            ("1 GiB", "did you mean 1Gi?"),
            ("8Ei", "larger than"),
            ("1e999", "larger than"),
            ("1.2.3", "not a quantity"),
            ("Mi", "not a quantity"),
            ("", "not a quantity"),
        ] {
            let error = text.parse::<Quantity>().unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn printing_loses_nothing(value in any::<i32>(), shift in 0..40_u32, binary in any::<bool>()) {
            let original = Quantity { millis: (i128::from(value) * 125) << shift.min(34), binary };
            prop_assert_eq!(quantity(&original.to_string()), original);
        }

        #[test]
        fn fractions_round_up(whole in 0..1000_u128, fraction in 0..1_000_000_u128) {
            let expected = ((whole * 1_000_000 + fraction) << 20).div_ceil(1000);
            prop_assert_eq!(quantity(&format!("{whole}.{fraction:06}Mi")).millis(), expected.cast_signed());
        }

        #[test]
        fn whatever_parses_is_in_range(text in "[-+.0-9eEKMGimé]{0,45}") {
            prop_assert!(text.parse::<Quantity>().map_or(true, |q| q.millis().abs() <= MAX_MILLIS));
        }
    }
}
