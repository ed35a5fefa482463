//! Finds the IAM mistakes that keep Auto Mode from launching nodes. refit never writes IAM, so each
//! fix is a command for the user.

use refit_model::CheckCode;
use refit_model::doctor::{Check, Status};
use refit_model::words;
use serde_json::{Value, json};

use super::{AutoMode, InstanceProfile, NodeClass, Read, Role};

const CLUSTER_POLICIES: [&str; 5] = [
    "AmazonEKSClusterPolicy",
    "AmazonEKSComputePolicy",
    "AmazonEKSBlockStoragePolicy",
    "AmazonEKSLoadBalancingPolicy",
    "AmazonEKSNetworkingPolicy",
];
const NODE_POLICIES: [&str; 2] =
    ["AmazonEKSWorkerNodeMinimalPolicy", "AmazonEC2ContainerRegistryPullOnly"];

/// Each policy with the older one that grants all that it does.
const WIDER_POLICIES: [(&str, &str); 2] = [
    ("AmazonEKSWorkerNodeMinimalPolicy", "AmazonEKSWorkerNodePolicy"),
    ("AmazonEC2ContainerRegistryPullOnly", "AmazonEC2ContainerRegistryReadOnly"),
];

const CLUSTER_TAG: &str = "eks:eks-cluster-name";
const EKS_SERVICE: &str = "eks.amazonaws.com";

pub(in crate::eks) fn check(facts: &AutoMode) -> Vec<Check> {
    let mut checks = vec![
        if_readable(&facts.cluster_role, CheckCode::TagSession, "the cluster role", tag_session),
        if_readable(&facts.cluster_role, CheckCode::ClusterPolicies, "the cluster role", |role| {
            policies(CheckCode::ClusterPolicies, role, &CLUSTER_POLICIES)
        }),
    ];
    checks.extend(facts.node_role.iter().map(|role| {
        if_readable(role, CheckCode::NodePolicies, "the node role", |role| {
            policies(CheckCode::NodePolicies, role, &NODE_POLICIES)
        })
    }));
    match &facts.node_classes {
        Ok(classes) => {
            checks.extend(classes.iter().flat_map(|class| node_class(class, &facts.cluster)))
        }
        Err(why) => checks.push(Check::new(
            CheckCode::NodeClass,
            Status::Unknown,
            format!("NodeClasses could not be read: {why}"),
        )),
    }
    checks.extend(facts.denial.iter().map(|denial| launches(denial, facts)));
    checks
}

fn if_readable<T>(
    read: &Read<T>,
    code: CheckCode,
    what: &str,
    check: impl Fn(&T) -> Check,
) -> Check {
    read.as_ref().map_or_else(
        |why| Check::new(code, Status::Unknown, format!("{what} could not be read: {why}")),
        check,
    )
}

/// IAM writes a single value where a list would do.
fn each(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

fn tag_session(role: &Role) -> Check {
    let has_statement = |effect: &str| {
        each(&role.trust["Statement"]).any(|statement| {
            let covers = |action: &str| {
                let action = action.to_lowercase();
                action
                    .strip_suffix('*')
                    .map_or(action == "sts:tagsession", |start| "sts:tagsession".starts_with(start))
            };
            statement["Effect"] == effect
                && each(&statement["Principal"]["Service"]).any(|service| service == EKS_SERVICE)
                && each(&statement["Action"]).filter_map(Value::as_str).any(covers)
        })
    };
    let name = &role.name;
    if has_statement("Allow") && !has_statement("Deny") {
        return Check::new(
            CheckCode::TagSession,
            Status::Ok,
            format!("role {name} lets EKS tag its sessions"),
        );
    }
    let granted = json!({"Effect": "Allow", "Principal": {"Service": EKS_SERVICE}, "Action": ["sts:AssumeRole", "sts:TagSession"]});
    let kept = each(&role.trust["Statement"]).filter(|statement| statement.is_object());
    let trust =
        json!({"Version": "2012-10-17", "Statement": kept.chain([&granted]).collect::<Vec<_>>()});
    let fix = if has_statement("Deny") {
        "take out the statement that denies it".to_owned()
    } else {
        format!(
            "aws iam update-assume-role-policy --role-name {} --policy-document {}",
            quoted(name),
            quoted(&trust.to_string())
        )
    };
    Check::new(
        CheckCode::TagSession,
        Status::Error,
        format!(
            "the trust policy of role {name} does not allow sts:TagSession, so no node launches"
        ),
    )
    .fix(fix)
}

fn policies(code: CheckCode, role: &Role, required: &[&str]) -> Check {
    let has = |name: &str| role.managed_policies.iter().any(|attached| attached == name);
    let is_covered = |name: &str| {
        has(name) || WIDER_POLICIES.iter().any(|(narrow, wide)| *narrow == name && has(wide))
    };
    let (name, missing) =
        (&role.name, required.iter().filter(|name| !is_covered(name)).collect::<Vec<_>>());
    if missing.is_empty() {
        return Check::new(
            code,
            Status::Ok,
            format!("role {name} has the policies that Auto Mode needs"),
        );
    }
    let (status, caveat) = if role.has_own_policies {
        (Status::Unknown, ", unless its own policies grant the same")
    } else {
        (Status::Error, "")
    };
    let attach = |policy| {
        format!(
            "aws iam attach-role-policy --role-name {} --policy-arn arn:aws:iam::aws:policy/{policy}",
            quoted(name)
        )
    };
    Check::new(code, status, format!("role {name} lacks {}{caveat}", words::list(&missing)))
        .fix(missing.iter().map(attach).collect::<Vec<_>>().join(" && "))
}

fn node_class(class: &NodeClass, cluster: &str) -> Vec<Check> {
    let name = &class.name;
    let readiness = match &class.profile_problem {
        None => Check::new(CheckCode::NodeClass, Status::Ok, format!("NodeClass {name} reports no trouble with its instance profile")),
        Some(problem) => Check::new(CheckCode::NodeClass, Status::Error, format!("NodeClass {name} has InstanceProfileReady false: {problem}"))
            .fix("put right the cluster role's trust policy and AmazonEKSComputePolicy first, and then look for a service control policy that denies IAM calls"),
    };
    let profile = class.profile.iter().map(|profile| {
        if_readable(
            profile,
            CheckCode::InstanceProfile,
            &format!("the instance profile of NodeClass {name}"),
            |found| instance_profile(found, class, cluster),
        )
    });
    [readiness].into_iter().chain(profile).collect()
}

fn instance_profile(profile: &InstanceProfile, class: &NodeClass, cluster: &str) -> Check {
    let (name, flag) =
        (&profile.name, format!("--instance-profile-name {}", quoted(&profile.name)));
    let role = if class.role.is_empty() { "NODE_ROLE" } else { &class.role };
    let add_role =
        format!("aws iam add-role-to-instance-profile {flag} --role-name {}", quoted(role));
    let tag = format!(
        "aws iam tag-instance-profile {flag} --tags {}",
        quoted(&format!("Key={CLUSTER_TAG},Value={cluster}"))
    );
    let check = |status, state: &str| {
        Check::new(CheckCode::InstanceProfile, status, format!("instance profile {name} {state}"))
    };
    match (profile.roles.is_empty(), profile.tags.is_empty()) {
        (true, true) => check(Status::Error, "has no role and no tags, so no node launches")
            .fix(format!("{add_role} && {tag}")),
        (true, false) => check(Status::Error, "has no role, so no node launches").fix(add_role),
        (false, true) => {
            check(Status::Hint, "has no tags").fix(format!("if launches are denied: {tag}"))
        }
        (false, false) => check(Status::Ok, "has its role and tags"),
    }
}

/// EKS supplies the cluster tag for each session, so a role without it is usually healthy.
fn launches(denial: &str, facts: &AutoMode) -> Check {
    let check = Check::new(
        CheckCode::Launches,
        Status::Hint,
        format!("launches are being denied: {denial}"),
    );
    match facts.cluster_role.as_ref().ok().filter(|role| !role.tags.contains_key(CLUSTER_TAG)) {
        Some(role) => check.fix(format!(
            "if nothing else here explains it, one user has reported that this helps: aws iam tag-role --role-name {} --tags {}",
            quoted(&role.name),
            quoted(&format!("Key={CLUSTER_TAG},Value={}", facts.cluster))
        )),
        None => check,
    }
}

/// Quotes a word for a shell.
fn quoted(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_=,.:@+/".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_healthy_cluster_role_needs_no_tags() {
        let statement = json!({"Effect": "Allow", "Principal": {"Service": "eks.amazonaws.com"}, "Action": ["sts:AssumeRole", "sts:TagSession"]});
        let policies = ["Cluster", "Compute", "BlockStorage", "LoadBalancing", "Networking"];
        let role = Role {
            trust: json!({"Statement": [statement]}),
            managed_policies: policies.map(|name| format!("AmazonEKS{name}Policy")).into(),
            ..Role::default()
        };
        let found = AutoMode {
            cluster: "shop".into(),
            cluster_role: Ok(role),
            node_role: None,
            node_classes: Ok(Vec::new()),
            denial: None,
        };
        let checks = check(&found);
        assert_eq!(checks.iter().map(|check| check.status).collect::<Vec<_>>(), [Status::Ok; 2]);
    }
}
