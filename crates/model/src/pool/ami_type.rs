//! The AMI types of EKS node groups, each for one architecture, with or without GPUs.
//!
//! The EKS provider and the Terraform editor share these, and must choose alike.

/// What EKS gives a group that names none.
pub const DEFAULT_AMI_TYPE: &str = "AL2023_x86_64_STANDARD";

/// The image is named in the group's launch template.
pub const CUSTOM_AMI_TYPE: &str = "CUSTOM";

pub fn ami_architecture(ami_type: &str) -> Option<&'static str> {
    let known = [("ARM_64", "arm64"), ("x86_64", "amd64")];
    known
        .into_iter()
        .find_map(|(mark, architecture)| ami_type.contains(mark).then_some(architecture))
}

/// The AMI type of the same operating system for other machines, if there is one. An argument of
/// `None` keeps that property.
pub fn ami_type_for(
    present: &str,
    architecture: Option<&str>,
    has_gpus: Option<bool>,
) -> Option<String> {
    let Some(own) = ami_architecture(present) else { return Some(present.to_owned()) };
    let has_drivers = present.contains("_NVIDIA") || present.ends_with("_GPU");
    let (architecture, has_gpus) = (architecture.unwrap_or(own), has_gpus.unwrap_or(has_drivers));
    if architecture == own && (has_drivers || !has_gpus) {
        return Some(present.to_owned());
    }
    let mark = if architecture == "arm64" { "ARM_64" } else { "x86_64" };
    let fips = if present.ends_with("_FIPS") { "_FIPS" } else { "" };
    match (present.split('_').next()?, has_gpus) {
        ("AL2023", true) => Some(format!("AL2023_{mark}_NVIDIA")),
        ("AL2023", false) => Some(format!("AL2023_{mark}_STANDARD")),
        ("AL2", true) => (architecture != "arm64").then(|| "AL2_x86_64_GPU".to_owned()),
        ("AL2", false) => Some(format!("AL2_{mark}")),
        ("BOTTLEROCKET", true) => Some(format!("BOTTLEROCKET_{mark}_NVIDIA{fips}")),
        ("BOTTLEROCKET", false) => Some(format!("BOTTLEROCKET_{mark}{fips}")),
        _ => (architecture == own).then(|| present.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_operating_system_stays_and_the_rest_follows_the_machines() {
        for (present, architecture, has_gpus, expected) in [
            ("AL2023_x86_64_STANDARD", "arm64", false, Some("AL2023_ARM_64_STANDARD")),
            ("AL2023_ARM_64_STANDARD", "amd64", true, Some("AL2023_x86_64_NVIDIA")),
            ("AL2023_x86_64_NEURON", "amd64", false, Some("AL2023_x86_64_NEURON")),
            ("AL2023_x86_64_NEURON", "arm64", false, Some("AL2023_ARM_64_STANDARD")),
            ("AL2_x86_64_GPU", "arm64", false, Some("AL2_ARM_64")),
            ("AL2_x86_64_GPU", "arm64", true, None),
            ("BOTTLEROCKET_x86_64_FIPS", "arm64", false, Some("BOTTLEROCKET_ARM_64_FIPS")),
            ("BOTTLEROCKET_x86_64", "amd64", true, Some("BOTTLEROCKET_x86_64_NVIDIA")),
            ("WINDOWS_CORE_2022_x86_64", "arm64", false, None),
        ] {
            let found = ami_type_for(present, Some(architecture), Some(has_gpus));
            assert_eq!(found.as_deref(), expected, "{present}");
        }
    }
}
