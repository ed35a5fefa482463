//! The names that Terraform's providers make from a prefix.
//!
//! A provider reads the prefix back from such a name. It replaces a pool whose name has another
//! form, so the planner and the Terraform editor share this.

/// A timestamp and a counter.
const DIGITS: usize = 26;

/// `web-` for `web-20260102030405678900000001`.
pub fn generated_name_prefix(name: &str) -> Option<&str> {
    let (prefix, digits) = name.split_at_checked(name.len().checked_sub(DIGITS)?)?;
    digits.bytes().all(|digit| digit.is_ascii_hexdigit()).then_some(prefix)
}

/// The names that follow a generated one, or `None` if `name` is not one.
pub fn next_generated_names(name: &str) -> Option<impl Iterator<Item = String>> {
    let prefix = generated_name_prefix(name)?;
    let number = u128::from_str_radix(&name[prefix.len()..], 16).ok()?;
    Some(
        (1..).map(move |step| {
            format!("{prefix}{:0DIGITS$x}", (number + step) % (1 << (4 * DIGITS)))
        }),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_name_keeps_the_prefix_and_the_length() {
        let next = |name: &str| next_generated_names(name)?.next();
        assert_eq!(
            next("web-20260102030405678900000009").unwrap(),
            "web-2026010203040567890000000a"
        );
        assert_eq!(next(&"f".repeat(DIGITS)).unwrap(), "0".repeat(DIGITS));
        assert_eq!([next("web2"), next(&"é".repeat(DIGITS))], [None, None]);
    }
}
