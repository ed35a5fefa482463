//! The Auto Scaling group behind each node group.

use serde_json::{Value, json};

use super::node_groups::{NO_CAPACITY, group_name};
use super::xml::{self, field, members, refusal};
use crate::clouds::http::{Answer, Fields, Response};
use crate::clouds::number;
use crate::clouds::state::{Machine, Phase, Pool, State};

const TIME: &str = "2026-01-01T00:00:00Z";
const PROCESSES: [&str; 9] = [
    "Launch",
    "Terminate",
    "AddToLoadBalancer",
    "AlarmNotification",
    "AZRebalance",
    "HealthCheck",
    "InstanceRefresh",
    "ReplaceUnhealthy",
    "ScheduledActions",
];

pub(super) fn answer(state: &mut State, form: &Fields) -> Answer {
    if state.injects("throttle", "autoscaling") {
        return Err(refusal(400, "Throttling", "Rate exceeded"));
    }
    let action = field(form, "Action").unwrap_or_default();
    let result = match action {
        "DescribeAutoScalingGroups" => {
            let names = members(form, "AutoScalingGroupNames.member");
            let wanted = state
                .pools
                .values()
                .filter(|it| names.is_empty() || names.contains(&group_name(it).as_str()));
            let all = wanted.map(|pool| group(state, pool)).collect();
            page(state, form, "AutoScalingGroups", all)?
        }
        "DescribeScalingActivities" => {
            let all = activities(state, &state.pools[&named_pool(state, form)?]);
            page(state, form, "Activities", all)?
        }
        "SuspendProcesses" => set_suspended(state, form, true)?,
        "ResumeProcesses" => set_suspended(state, form, false)?,
        "CreateOrUpdateTags" => tag(state, form)?,
        "AttachLoadBalancerTargetGroups" => {
            let (name, arns) = (named_pool(state, form)?, members(form, "TargetGroupARNs.member"));
            state
                .aws
                .target_groups
                .entry(name)
                .or_default()
                .extend(arns.into_iter().map(str::to_owned));
            json!({})
        }
        "TerminateInstanceInAutoScalingGroup" => terminate(state, form)?,
        _ => {
            return Err(refusal(
                400,
                "InvalidAction",
                "The action is not valid for this web service.",
            ));
        }
    };
    Ok(xml::result(action, &result))
}

fn page(state: &mut State, form: &Fields, name: &str, all: Vec<Value>) -> Answer<Value> {
    let page = state.page(all, field(form, "NextToken"));
    let (items, next) =
        page.ok_or_else(|| refusal(400, "InvalidNextToken", "The token is not valid."))?;
    Ok(json!({name: items, "NextToken": next}))
}

fn named_pool(state: &State, form: &Fields) -> Answer<String> {
    pool_behind(state, field(form, "AutoScalingGroupName").unwrap_or_default())
}

fn pool_behind(state: &State, name: &str) -> Answer<String> {
    let pool = state.pools.values().find(|pool| group_name(pool) == name);
    pool.map(|pool| pool.name.clone())
        .ok_or_else(|| invalid(&format!("AutoScalingGroup name not found - {name}")))
}

fn group(state: &State, pool: &Pool) -> Value {
    let instance = |machine: &Machine| {
        let lifecycle = match machine.phase {
            _ if machine.is_deleting => "Terminating",
            Phase::Running | Phase::Broken => "InService",
            _ => "Pending",
        };
        json!({
            "InstanceId": machine.id,
            "InstanceType": pool.size.name,
            "AvailabilityZone": machine.zone,
            "LifecycleState": lifecycle,
            "HealthStatus": "Healthy",
            "ProtectedFromScaleIn": false,
        })
    };
    let suspended = pool
        .suspended_processes
        .iter()
        .map(|name| json!({"ProcessName": name, "SuspensionReason": "User suspended"}));
    let tags = [
        ("eks:cluster-name", state.name.as_str()),
        ("eks:nodegroup-name", &pool.name),
        ("k8s.io/cluster-autoscaler/enabled", "true"),
    ];
    let own_tags = state.aws.group_tags.get(&pool.name).into_iter().flatten();
    let tags = tags.into_iter().chain(own_tags.map(|(key, value)| (key.as_str(), value.as_str())));
    let target_groups = state.aws.target_groups.get(&pool.name).cloned().unwrap_or_default();
    let sources = target_groups.iter().map(|arn| json!({"Identifier": arn, "Type": "elbv2"}));
    json!({
        "AutoScalingGroupName": group_name(pool),
        "TargetGroupARNs": target_groups,
        "TrafficSources": sources.collect::<Value>(),
        "MinSize": pool.settings["scalingConfig"]["minSize"],
        "MaxSize": pool.settings["scalingConfig"]["maxSize"],
        "DesiredCapacity": pool.desired,
        "DefaultCooldown": 300,
        "AvailabilityZones": pool.zones,
        "HealthCheckType": "EC2",
        "CreatedTime": TIME,
        "Instances": pool.machines.iter().map(instance).collect::<Value>(),
        "SuspendedProcesses": suspended.collect::<Value>(),
        "Tags": tags.map(|(key, value)| json!({"Key": key, "Value": value, "PropagateAtLaunch": true})).collect::<Value>(),
    })
}

/// The newest comes first.
fn activities(state: &State, pool: &Pool) -> Vec<Value> {
    let failure = state.is_starved(pool).then(|| {
        let mut failure = activity(pool, "Launching a new EC2 instance", "Failed");
        failure["StatusMessage"] = NO_CAPACITY.into();
        failure
    });
    let launches = pool.machines.iter().rev().map(|machine| {
        activity(pool, &format!("Launching a new EC2 instance: {}", machine.id), "Successful")
    });
    failure.into_iter().chain(launches).collect()
}

fn activity(pool: &Pool, description: &str, status: &str) -> Value {
    json!({
        "ActivityId": format!("{:032x}", fastrand::u128(..)),
        "AutoScalingGroupName": group_name(pool),
        "Description": description,
        "Cause": "A user request changed the group.",
        "StartTime": TIME,
        "StatusCode": status,
    })
}

fn tag(state: &mut State, form: &Fields) -> Answer<Value> {
    for index in 1..=form.len() {
        let part = |name| field(form, &format!("Tags.member.{index}.{name}")).unwrap_or_default();
        if part("Key").is_empty() {
            break;
        }
        if part("Key").starts_with("aws:") || part("ResourceType") != "auto-scaling-group" {
            return Err(invalid("The tag is not valid."));
        }
        let name = pool_behind(state, part("ResourceId"))?;
        let tags = state.aws.group_tags.entry(name).or_default();
        tags.insert(part("Key").to_owned(), part("Value").to_owned());
    }
    Ok(Value::Null)
}

fn set_suspended(state: &mut State, form: &Fields, is_suspended: bool) -> Answer<Value> {
    let name = named_pool(state, form)?;
    let named = members(form, "ScalingProcesses.member");
    if let Some(unknown) = named.iter().find(|process| !PROCESSES.contains(process)) {
        return Err(invalid(&format!("Invalid scaling process {unknown}")));
    }
    let suspended = &mut state.pool_mut(&name).suspended_processes;
    for process in PROCESSES.into_iter().filter(|it| named.is_empty() || named.contains(it)) {
        if is_suspended {
            suspended.insert(process.to_owned());
        } else {
            suspended.remove(process);
        }
    }
    Ok(Value::Null)
}

fn terminate(state: &mut State, form: &Fields) -> Answer<Value> {
    if state.injects("busy", "autoscaling") {
        return Err(refusal(
            400,
            "ScalingActivityInProgress",
            "A scaling activity is in progress.",
        ));
    }
    let id = field(form, "InstanceId").unwrap_or_default();
    let decrements = field(form, "ShouldDecrementDesiredCapacity").and_then(|it| it.parse().ok());
    let decrements: bool =
        decrements.ok_or_else(|| invalid("ShouldDecrementDesiredCapacity is required"))?;
    let found = state.pools.values_mut().find_map(|pool| {
        Some((pool.machines.iter().position(|it| it.id == id && !it.is_deleting)?, pool))
    });
    let (index, pool) = found.ok_or_else(|| {
        invalid(&format!("Instance Id not found - No managed instance found for instance ID: {id}"))
    })?;
    let min = number(&pool.settings["scalingConfig"]["minSize"]).unwrap_or(0);
    if decrements && pool.desired <= min {
        return Err(invalid(&format!(
            "Currently, desiredSize equals minSize ({min}). Terminating instance without replacement will violate group's min size constraint."
        )));
    }
    pool.machines[index].is_deleting = true;
    pool.desired -= u32::from(decrements);
    Ok(
        json!({"Activity": activity(pool, &format!("Terminating EC2 instance: {id}"), "InProgress")}),
    )
}

fn invalid(message: &str) -> Response {
    refusal(400, "ValidationError", message)
}
