//! A distribution of cpu use.

use std::fmt;
use std::str::FromStr;

/// How many samples had each value in millicores. Values are rounded by at most 0.5%, or up to a
/// whole millicore.
///
/// As text it is `VALUE:COUNT,VALUE:COUNT`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Histogram(Vec<(u32, u32)>);

impl Histogram {
    pub fn record(&mut self, millicores: f64) {
        if millicores.is_finite() {
            self.add(Self::bucket(millicores), 1);
        }
    }

    /// The value that stands for a sample.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "it saturates")]
    pub fn bucket(millicores: f64) -> u32 {
        if millicores <= 100.0 {
            // A rate of exactly 50m is often computed as 50.0000001m.
            return (millicores - 0.001).ceil() as u32;
        }
        let decade = 10_u32.pow((millicores as u32).ilog10() - 2);
        let width = match millicores as u32 / decade {
            ..200 => decade,
            200..500 => 2 * decade,
            _ => 5 * decade,
        };
        ((millicores / f64::from(width)).round() as u32).saturating_mul(width)
    }

    pub fn add(&mut self, millicores: u32, count: u32) {
        match self.0.binary_search_by_key(&millicores, |(value, _)| *value) {
            _ if count == 0 => {}
            Ok(index) => self.0[index].1 = self.0[index].1.saturating_add(count),
            Err(index) => self.0.insert(index, (millicores, count)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.iter().for_each(|(value, count)| self.add(value, count));
    }

    /// Each value with its count, from the least.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32)> {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn max(&self) -> Option<u32> {
        self.0.last().map(|(value, _)| *value)
    }

    /// The least value with this share of the samples at or below it.
    pub fn percentile(&self, share: f64) -> Option<u32> {
        Self::weighted_percentile([(self, 1.0)], share)
    }

    /// As [`Self::percentile`] of several histograms, each with the weight of its samples.
    pub fn weighted_percentile<'a>(
        histograms: impl IntoIterator<Item = (&'a Self, f64)>,
        share: f64,
    ) -> Option<u32> {
        let mut weights = Vec::new();
        for (histogram, weight) in histograms {
            weights.extend(histogram.iter().map(|(value, n)| (value, f64::from(n) * weight)));
        }
        weights.sort_by_key(|(value, _)| *value);
        let wanted = share * weights.iter().map(|(_, weight)| weight).sum::<f64>();
        let mut sum = 0.0;
        let found = weights.iter().find(|(_, weight)| {
            sum += weight;
            sum >= wanted
        });
        found.or(weights.last()).map(|(value, _)| *value)
    }
}

impl fmt::Display for Histogram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().enumerate().try_for_each(|(index, (value, count))| {
            write!(f, "{}{value}:{count}", if index == 0 { "" } else { "," })
        })
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write millicores with their counts, from the least, like 120:30,124:8")]
pub struct InvalidHistogram;

impl FromStr for Histogram {
    type Err = InvalidHistogram;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pair = |pair: &str| -> Option<(u32, u32)> {
            let (value, count) = pair.split_once(':')?;
            Some((value.parse().ok()?, count.parse().ok().filter(|count| *count > 0)?))
        };
        let pairs: Option<Vec<_>> = text.split(',').map(pair).collect();
        pairs.filter(|pairs| pairs.is_sorted_by(|a, b| a.0 < b.0)).map(Self).ok_or(InvalidHistogram)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_bucket_is_within_half_a_percent_or_a_millicore(millicores in 0.0..2e5_f64) {
            let error = (f64::from(Histogram::bucket(millicores)) - millicores).abs();
            prop_assert!(error <= (millicores / 200.0).max(1.0));
        }

        #[test]
        fn any_sample_is_safe(millicores in proptest::num::f64::ANY) {
            Histogram::default().record(millicores);
        }
    }

    #[test]
    fn weights_move_a_percentile() {
        let (low, high): (Histogram, Histogram) =
            ("10:90".parse().unwrap(), "500:10".parse().unwrap());
        let p90 = |weight| Histogram::weighted_percentile([(&low, weight), (&high, 1.0)], 0.9);
        assert_eq!((p90(1.0), p90(0.5)), (Some(10), Some(500)));
        assert_eq!(Histogram::default().percentile(0.5), None);
    }
}
