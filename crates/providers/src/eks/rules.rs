//! EKS's labels, instance type names, reservations and limits on managed node groups.

use refit_model::objects::{Node, PodOwner};
use refit_model::plan::Findings;
use refit_model::pool::{
    AutoscalingLimits, CUSTOM_AMI_TYPE, CreateRequest, DiskDriver, InstanceType, NameRule,
    Overhead, Pool, ProviderRules, ami_type_for, finding,
};
use refit_model::{Code, words};

use super::{Eks, NODE_GROUP_LABEL, names};
use crate::common::{self, EVICTION_THRESHOLD, has_label_under, mebibytes};

impl ProviderRules for Eks {
    fn recognises(&self, node: &Node) -> bool {
        has_label_under(node, "eks.amazonaws.com/")
    }

    fn read_pool_labels(&self, node: &Node, pool: &mut Pool) {
        pool.is_spot |= node.metadata.label("eks.amazonaws.com/capacityType") == Some("SPOT");
    }

    fn guess_instance_type(&self, name: &str) -> Option<InstanceType> {
        names::guess(name)
    }

    fn guess_architecture(&self, name: &str) -> Option<&'static str> {
        names::architecture(name)
    }

    fn complete_instance_type(&self, size: &mut InstanceType) {
        names::complete(size);
    }

    fn core_speed(&self, name: &str) -> Option<u8> {
        names::core_speed(name)
    }

    fn suggest_instance_type(&self, name: &str) -> Option<String> {
        names::suggest(name)
    }

    fn disk_driver(&self) -> Option<DiskDriver> {
        Some(DiskDriver {
            name: "ebs.csi.aws.com",
            type_parameters: &["type"],
            default_type: "gp3",
        })
    }

    fn overhead(&self, size: &InstanceType, max_pods: u32, _: bool) -> Option<Overhead> {
        Some(Overhead {
            cpu: common::reserved_cpu(size, [600, 100, 50, 50], 25),
            memory: mebibytes(11 * u64::from(max_pods) + 255) + EVICTION_THRESHOLD,
        })
    }

    fn pool_labels(&self) -> &'static [&'static str] {
        &[NODE_GROUP_LABEL]
    }

    fn reports_all_taints(&self) -> bool {
        true
    }

    fn name_rule(&self, _: &Pool) -> NameRule {
        NameRule {
            max_length: 63,
            description: "letters, digits, - and _",
            accepts: |name| {
                common::is_name(name, |c| c.is_ascii_alphanumeric() || "-_".contains(c))
            },
        }
    }

    fn rebalances_new_pools(&self) -> bool {
        true
    }

    fn bounds_every_pool(&self) -> bool {
        true
    }

    fn choose_image_type(
        &self,
        request: &CreateRequest,
        findings: &mut Findings,
    ) -> Option<String> {
        let (present, architecture) =
            (request.source.image_type.as_deref()?, request.new_architecture());
        let wanted = ami_type_for(present, architecture, request.has_gpus);
        let changes_architecture = architecture.is_some() && request.source_architecture.is_some();
        if wanted.is_none() || (present == CUSTOM_AMI_TYPE && changes_architecture) {
            let message = format!(
                "its AMI type is {present}, and that has no image for {}",
                request.size.name
            );
            let fix = "create a group with an image for that size, and move to it with --to-pool";
            findings
                .blockers
                .push(finding(&request.source.name, Code::Architecture, message).fix(fix));
        }
        wanted.filter(|wanted| wanted != present)
    }

    fn check_create(&self, request: &CreateRequest, findings: &mut Findings) {
        check_stack(request, findings);
        // A custom image brings its own kubelet, so the request names no version.
        if request.source.image_type.as_deref() != Some(CUSTOM_AMI_TYPE) {
            common::check_version_skew(request, findings);
        }
        common::forbid_disk_type(request, findings);
        if request.source.has_launch_template {
            check_launch_template(request, findings);
        }
        if !request.allows_single_type {
            check_spot_types(request.source, &request.size.name, findings);
        }
    }

    /// Any node group may be scaled to zero.
    fn check_scale(&self, _: &Pool, _: u32, _: &mut Findings) {}

    /// A cluster needs no node group, but a deleted group's stack stays.
    fn check_delete(&self, pool: &Pool, pools: &[Pool], findings: &mut Findings) {
        let Some(stack) = &pool.stack else { return };
        let user = pools.iter().find(|other| other.name != pool.name && other.stack == pool.stack);
        let fix = match user {
            Some(user) => {
                format!("keep it, as pool {} uses its role and launch template", user.name)
            }
            None => format!(
                "if no other group uses its role, delete it afterwards with `aws cloudformation delete-stack --stack-name {}`",
                words::shell_word(stack)
            ),
        };
        let message = format!("its CloudFormation stack {stack} stays");
        findings.warnings.push(finding(&pool.name, Code::Stack, message).fix(fix));
    }

    /// Every managed node group has limits and the tags that cluster-autoscaler looks for, so only
    /// a running cluster-autoscaler counts.
    fn other_autoscaler(
        &self,
        limits: AutoscalingLimits,
        mut workloads: &mut dyn Iterator<Item = &PodOwner>,
    ) -> Option<String> {
        if !limits.is_range() {
            return None;
        }
        let PodOwner { name, namespace, .. } =
            (&mut workloads).find(|owner| owner.name.contains("cluster-autoscaler"))?;
        Some(format!(
            "{name} in {namespace} may scale it from {limits}; give the node group the same minimum and maximum"
        ))
    }
}

fn check_stack(request: &CreateRequest, findings: &mut Findings) {
    let Some(stack) = &request.source.stack else { return };
    let message = format!(
        "its role and launch template belong to CloudFormation stack {stack}, and deleting that stack would take them from a copy"
    );
    let found = finding(&request.source.name, Code::Stack, message);
    if request.shares_stack {
        findings.warnings.push(found.fix("keep the stack for as long as the copy"));
    } else {
        findings.blockers.push(found.fix(
            "create the new group with eksctl or CloudFormation and move to it with --to-pool, or add --share-stack and keep the stack",
        ));
    }
}

fn check_launch_template(request: &CreateRequest, findings: &mut Findings) {
    let (source, size) = (request.source, &request.size.name);
    if source.disk_gib.is_none() {
        common::forbid_disk_size(request, findings);
    }
    let has_new_type = source.size_in_launch_template && *size != source.size;
    let has_new_disk = source.disk_gib.zip(request.disk_gib).is_some_and(|(old, new)| old != new);
    if has_new_type && size.contains(',') {
        let message = "its launch template names its instance type, and can name only one";
        findings.blockers.push(finding(&source.name, Code::Size, message).fix("name one"));
    } else if has_new_type || has_new_disk {
        let message = "the copy gets a new version of its launch template, and groups that follow the latest version will take it at their next update";
        findings.warnings.push(finding(&source.name, Code::LaunchTemplate, message));
    }
}

/// A Spot group of one instance type can lose all its nodes at once.
fn check_spot_types(pool: &Pool, size: &str, findings: &mut Findings) {
    if !pool.is_spot || !pool.size.contains(',') || size.contains(',') {
        return;
    }
    let shape = size.split_once('.').map_or(size, |(_, shape)| shape);
    let families = pool.size.split(',').filter_map(|old| old.split_once('.'));
    let mut same_shape: Vec<String> =
        families.map(|(family, _)| format!("{family}.{shape}")).collect();
    same_shape.dedup();
    let example = if same_shape.len() > 1 && same_shape.iter().any(|one| one == size) {
        same_shape.join(",")
    } else {
        format!("{size},OTHER")
    };
    let message = format!(
        "it is a Spot group of {}, and with {size} alone could lose all its nodes at once",
        pool.size
    );
    let fix = format!("name several, like --to-size {example}, or add --single-instance-type");
    findings.blockers.push(finding(&pool.name, Code::SpotTypes, message).fix(fix));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_overhead_is_as_documented() {
        let size = Eks.guess_instance_type("m5.large").unwrap();
        let Overhead { cpu, memory } = Eks.overhead(&size, 29, false).unwrap();
        assert_eq!((cpu.millis(), memory - EVICTION_THRESHOLD), (70, mebibytes(574)));
    }
}
