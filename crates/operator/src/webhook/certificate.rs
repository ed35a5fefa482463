//! Each replica signs its own certificate and adds it to the registration's bundle. No key leaves its
//! memory, so the operator needs no access to Secrets.

use std::error::Error;
use std::time::Duration;

use jiff::Timestamp;
use refit_server::Tls;

/// Precedes each certificate in a bundle. PEM parsers ignore such lines.
const EXPIRY: &str = "# expires ";

/// Each restart leaves a certificate behind. A live replica adds its own again if it is dropped.
const MAX_BUNDLE_SIZE: usize = 24;

#[derive(Clone)]
pub(super) struct Certificate {
    pub tls: Tls,
    pub expires: Timestamp,
    pem: String,
}

impl Certificate {
    pub(super) fn new(host: &str, lifetime: Duration) -> Result<Self, Box<dyn Error>> {
        let (tls, pem) = Tls::self_signed(host, lifetime)?;
        Ok(Self { tls, expires: Timestamp::now() + lifetime, pem })
    }

    /// The bundle with this certificate in it. Adding it also drops the expired ones.
    pub(super) fn added_to(&self, bundle: &str, now: Timestamp) -> String {
        if bundle.contains(&self.pem) {
            return bundle.to_owned();
        }
        let is_valid = |entry: &&str| {
            entry
                .lines()
                .next()
                .and_then(|line| line.parse().ok())
                .is_some_and(|expires: Timestamp| now < expires)
        };
        let own = format!("{}\n{}", self.expires, self.pem);
        let entries: Vec<&str> = bundle.split(EXPIRY).filter(is_valid).chain([&*own]).collect();
        let newest = &entries[entries.len().saturating_sub(MAX_BUNDLE_SIZE)..];
        newest.iter().flat_map(|entry| [EXPIRY, entry]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_keeps_the_newest_that_are_valid() {
        let (now, hours) = (Timestamp::now(), Duration::from_hours);
        let [brief, other, own] =
            [1, 9, 9].map(|life| Certificate::new("::1", hours(life)).unwrap());
        let bundle = other.added_to(&brief.added_to("", now), now);
        assert_eq!(brief.added_to(&bundle, now), bundle);
        let bundle = own.added_to(&bundle, now + hours(2));
        assert_eq!(
            [&brief, &other, &own].map(|one| bundle.contains(&one.pem)),
            [false, true, true]
        );

        let restarts = (0..40).map(|_| Certificate::new("refit.svc", hours(9)).unwrap());
        let bundle = restarts.fold(bundle, |bundle, next| next.added_to(&bundle, now));
        assert_eq!(bundle.matches("BEGIN CERTIFICATE").count(), MAX_BUNDLE_SIZE);
    }
}
