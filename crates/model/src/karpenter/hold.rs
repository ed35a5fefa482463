//! The disruption budget of zero that keeps Karpenter from replacing nodes while refit does.
//!
//! The budget has a schedule and a duration, so it lapses by itself if refit never returns. It is
//! added beside the NodePool's own, as the strictest budget wins. This is a stored format.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Budget, NodePool};

const HOUR: i64 = 3600;

/// A hold starts an hour before the present one, in case this machine's clock is ahead. So it has
/// between two and three hours left when it is written.
const HOURS: i64 = 4;

/// An annotation on the NodePool, written together with the budget.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub operation: String,
    /// It tells the budget from the NodePool's own.
    pub schedule: String,
    pub until: Timestamp,
}

impl Hold {
    pub const ANNOTATION: &str = "refit.dev/budget-hold";

    /// It is the same for any time within one hour.
    pub fn new(operation: &str, now: Timestamp) -> Self {
        let start = Timestamp::from_second((now.as_second() / HOUR - 1) * HOUR).unwrap_or(now);
        Self {
            operation: operation.to_owned(),
            schedule: start.strftime("0 %-H %-d %-m *").to_string(),
            until: start + SignedDuration::from_hours(HOURS),
        }
    }

    pub fn of(node_pool: &NodePool) -> Option<Self> {
        serde_json::from_str(node_pool.metadata.annotation(Self::ANNOTATION)?).ok()
    }

    pub fn budget(&self) -> Value {
        json!({"nodes": "0", "schedule": self.schedule, "duration": format!("{HOURS}h")})
    }

    pub fn is(&self, budget: &Budget) -> bool {
        budget.nodes == "0" && budget.schedule.as_ref() == Some(&self.schedule)
    }

    /// Where its budget is among the NodePool's. A sync or an apply removes the budget, and leaves
    /// the annotation.
    pub fn position_in(&self, node_pool: &NodePool) -> Option<usize> {
        node_pool.spec.disruption.budgets.as_ref()?.iter().rposition(|budget| self.is(budget))
    }

    pub fn describe(&self, node_pool: &NodePool, now: Timestamp) -> String {
        match self.position_in(node_pool) {
            None => "still annotated as held, though its budgets are its own".to_owned(),
            Some(_) if now < self.until => {
                format!("disruption budgets held at zero until {}", self.until)
            }
            Some(_) => format!("has a disruption budget of zero that lapsed at {}", self.until),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hold_begins_in_the_past_and_lapses_within_three_hours() {
        let hold = Hold::new("id", "2027-01-01T00:20:00Z".parse().unwrap());
        assert_eq!(
            hold.budget(),
            json!({"nodes": "0", "schedule": "0 23 31 12 *", "duration": "4h"})
        );
        assert_eq!(hold.until.to_string(), "2027-01-01T03:00:00Z");
        assert_eq!(Hold::new("id", "2027-03-04T06:00:00Z".parse().unwrap()).schedule, "0 5 4 3 *");
    }
}
