//! An amount of cpu or memory as a user writes it. A sign makes it relative.

use std::fmt;

use refit_model::quantity::per_mille;
use refit_model::{Quantity, QuantityError, Resource};

/// No container starts in less, so a smaller amount is a forgotten unit.
const MIN_MEMORY: Quantity = Quantity::from_bytes(1 << 20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    To(Quantity),
    /// Negative for a decrease, here and below.
    By(Quantity),
    /// In thousandths of the present amount.
    ByShare(i64),
}

#[derive(Debug, thiserror::Error)]
pub enum AmountError {
    #[error(transparent)]
    Quantity(#[from] QuantityError),
    #[error("write it like +20% or -2.5%")]
    InvalidPercentage,
    #[error("a percentage needs a sign; did you mean +{0} or -{0}?")]
    UnsignedPercentage(String),
    #[error("write one sign at most")]
    TwoSigns,
    #[error("m is a thousandth of a byte; did you mean {number}Mi?")]
    Millibytes { number: String },
    #[error("that is only {bytes} bytes; did you mean {number}Mi?")]
    TooFewBytes { bytes: i128, number: String },
    #[error("that is {cores} cores; did you mean {number}m?")]
    TooManyCores { cores: i128, number: String },
}

impl Amount {
    /// Reads `256Mi`, `+64Mi`, `-100m` or `-25%`.
    pub fn parse(resource: Resource, text: &str) -> Result<Self, AmountError> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let sign = &text[..text.len() - unsigned.len()];
        if let Some(percent) = unsigned.strip_suffix('%') {
            let share = per_mille(percent).map(i64::from).ok_or(AmountError::InvalidPercentage)?;
            return match sign {
                "" => Err(AmountError::UnsignedPercentage(text.to_owned())),
                "-" => Ok(Self::ByShare(-share)),
                _ => Ok(Self::ByShare(share)),
            };
        }
        let size = unsigned.parse::<Quantity>()?;
        let number = text.trim_end_matches(char::is_alphabetic).to_owned();
        match resource {
            _ if unsigned.starts_with(['+', '-']) => Err(AmountError::TwoSigns),
            Resource::Memory if text.ends_with('m') => Err(AmountError::Millibytes { number }),
            Resource::Memory if size.is_positive() && size < MIN_MEMORY => {
                Err(AmountError::TooFewBytes { bytes: size.units(), number })
            }
            Resource::Cpu if text.contains(['M', 'G', 'i']) => {
                Err(AmountError::TooManyCores { cores: size.units(), number })
            }
            _ if sign.is_empty() => Ok(Self::To(size)),
            _ => Ok(Self::By(if sign == "-" { Quantity::ZERO - size } else { size })),
        }
    }

    /// The new amount, or `None` if nothing usable is left. A share of memory is rounded up to a whole Mi.
    pub(super) fn applied_to(self, resource: Resource, present: Quantity) -> Option<Quantity> {
        let result = match self {
            Self::To(amount) => return Some(amount),
            Self::By(step) => present + step,
            Self::ByShare(share) => {
                resource.rounded(present.scaled(u32::try_from(1000 + share).ok()?, 1000))
            }
        };
        (result.is_positive() && (resource == Resource::Cpu || result >= MIN_MEMORY))
            .then_some(result)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::To(amount) => write!(f, "{amount}"),
            Self::By(step) => write!(f, "{}{step}", if step < Quantity::ZERO { "" } else { "+" }),
            Self::ByShare(share) => {
                let (sign, share) = (if share < 0 { '-' } else { '+' }, share.abs());
                let percent = format!("{}.{}", share / 10, share % 10);
                write!(f, "{sign}{}%", percent.trim_end_matches(".0"))
            }
        }
    }
}
