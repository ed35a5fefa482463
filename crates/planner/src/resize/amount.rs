//! An amount of cpu or memory as a user writes it. A sign always means "by".

use std::fmt;

use refit_model::quantity::per_mille;
use refit_model::{Quantity, Resource};

/// No container starts in less, so a smaller amount is a forgotten unit.
const LEAST_MEMORY: Quantity = Quantity::from_bytes(1 << 20);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    To(Quantity),
    /// Negative for a decrease, here and below.
    By(Quantity),
    /// In thousandths of the present amount.
    ByShare(i64),
}

impl Amount {
    /// Reads `256Mi`, `+64Mi`, `-100m` or `-25%`.
    pub fn parse(resource: Resource, text: &str) -> Result<Self, String> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let sign = &text[..text.len() - unsigned.len()];
        if let Some(percent) = unsigned.strip_suffix('%') {
            let share = per_mille(percent).map(i64::from).ok_or("write it like +20% or -2.5%")?;
            return match sign {
                "" => Err(format!("a percentage needs a sign; did you mean +{text} or -{text}?")),
                "-" => Ok(Self::ByShare(-share)),
                _ => Ok(Self::ByShare(share)),
            };
        }
        let size = unsigned.parse::<Quantity>().map_err(|error| error.to_string())?;
        let number = text.trim_end_matches(char::is_alphabetic);
        match resource {
            _ if unsigned.starts_with(['+', '-']) => Err("write one sign at most".to_owned()),
            Resource::Memory if text.ends_with('m') => {
                Err(format!("m is a thousandth of a byte; did you mean {number}Mi?"))
            }
            Resource::Memory if size.is_positive() && size < LEAST_MEMORY => {
                Err(format!("that is only {} bytes; did you mean {number}Mi?", size.units()))
            }
            Resource::Cpu if text.contains(['M', 'G', 'i']) => {
                Err(format!("that is {} cores; did you mean {number}m?", size.units()))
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
        (result.is_positive() && (resource == Resource::Cpu || result >= LEAST_MEMORY))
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
