//! Amounts, money and time in few characters.

use refit_model::pool::Price;
use refit_model::{Quantity, Resource, words};

pub(super) use crate::output::summary::bytes;
use crate::output::summary::decimal;

/// A sum of cpu as a bare number of cores: to a tenth from ten cores, and otherwise a hundredth.
pub(super) fn cores(amount: Quantity) -> String {
    let step = if amount.millis() >= 10_000 { 100 } else { 10 };
    decimal((amount.millis() + step / 2) / step * step)
}

/// A measured amount, which is seldom round.
pub(super) fn measured(resource: Resource, amount: Option<Quantity>) -> String {
    match (resource, amount) {
        (_, None) => "?".to_owned(),
        (Resource::Cpu, Some(amount)) => amount.to_string(),
        (Resource::Memory, Some(amount)) => bytes(amount),
    }
}

/// `2 -> 350m`, or one amount if it stays.
pub(super) fn change(from: Option<Quantity>, to: Option<Quantity>) -> String {
    let show = |amount: Option<Quantity>| amount.map_or("none".to_owned(), |it| it.to_string());
    arrow(&show(from), &show(to))
}

pub(super) fn arrow(from: &str, to: &str) -> String {
    if from == to { from.to_owned() } else { format!("{from} -> {to}") }
}

/// A sum of requests, like `60.9 -> 27.3 cores (-55%)`.
pub(super) fn total(resource: Resource, (from, to): (Quantity, Quantity)) -> String {
    let amounts = match resource {
        Resource::Cpu if cores(to) == "1" => format!("{} core", arrow(&cores(from), "1")),
        Resource::Cpu => format!("{} cores", arrow(&cores(from), &cores(to))),
        Resource::Memory => arrow(&bytes(from), &bytes(to)),
    };
    let percent = ((to - from).millis() * 100).checked_div(from.millis()).filter(|it| *it != 0);
    percent.map_or(amounts.clone(), |percent| format!("{amounts} ({percent:+}%)"))
}

/// What an hourly price comes to in a month, like `$2,803`.
pub(super) fn monthly(price: Price) -> String {
    let digits = format!("{:.0}", price.monthly());
    let mut text = "$".to_owned();
    for (index, digit) in digits.char_indices() {
        text.extend((index > 0 && (digits.len() - index) % 3 == 0).then_some(','));
        text.push(digit);
    }
    text
}

/// A number of days, to a tenth.
pub(super) fn days(days: f64) -> String {
    format!("{days:.1}").trim_end_matches(".0").to_owned()
}

/// `14 days`, `6 hours` or `5 minutes`.
pub(super) fn period(length_in_days: f64) -> String {
    let (amount, unit) = match length_in_days {
        1.0.. => (length_in_days, "day"),
        0.04.. => (length_in_days * 24.0, "hour"),
        _ => (length_in_days * 1440.0, "minute"),
    };
    match days(amount).as_str() {
        "1" => words::count(1, unit),
        amount => format!("{amount} {unit}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn money_has_separators() {
        let month = |dollars: f64| monthly(Price::of_dollars(dollars / 730.0).unwrap());
        let expected = ["$0", "$999", "$1,000", "$1,234,567"];
        assert_eq!([0.0, 999.0, 1000.0, 1_234_567.0].map(month), expected);
    }

    #[test]
    fn a_total_from_nothing_has_no_percentage() {
        let cpu = |from, to| {
            total(Resource::Cpu, (Quantity::from_millis(from), Quantity::from_millis(to)))
        };
        assert_eq!(cpu(60_940, 2_345), "60.9 -> 2.35 cores (-96%)");
        assert_eq!(cpu(0, 500), "0 -> 0.5 cores");
        assert_eq!(cpu(1000, 1000), "1 core");
    }

    #[test]
    fn a_short_period_has_a_small_unit() {
        let expected = ["14 days", "1 day", "6 hours", "1 hour", "2 minutes"];
        assert_eq!([14.0, 1.0, 0.25, 1.0 / 24.0, 2.0 / 1440.0].map(period), expected);
    }
}
