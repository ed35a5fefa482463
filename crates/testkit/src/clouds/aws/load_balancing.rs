//! The health of the targets in a target group.

use serde_json::json;

use super::xml::{field, refusal, result};
use crate::clouds::http::{Answer, Fields};
use crate::clouds::state::State;

/// An instance is `initial` the first time that it is asked about.
pub(super) fn answer(state: &mut State, form: &Fields) -> Answer {
    let (Some(action @ "DescribeTargetHealth"), Some(arn)) =
        (field(form, "Action"), field(form, "TargetGroupArn"))
    else {
        return Err(refusal(400, "InvalidAction", "The action is not valid for this web service."));
    };
    let is_attached = |name| state.aws.target_groups.get(name).is_some_and(|all| all.contains(arn));
    let attached = state.pools.values().filter(|pool| is_attached(&pool.name));
    let ids: Vec<String> =
        attached.flat_map(|pool| &pool.machines).map(|it| it.id.clone()).collect();
    let targets = ids.into_iter().map(|id| {
        let checks = state.aws.health_checks.entry(id.clone()).or_default();
        *checks += 1;
        let health = if *checks == 1 { "initial" } else { "healthy" };
        json!({"Target": {"Id": id, "Port": 30080}, "TargetHealth": {"State": health}})
    });
    Ok(result(action, &json!({"TargetHealthDescriptions": targets.collect::<Vec<_>>()})))
}
