//! What the name of an Azure VM size tells, such as `Standard_D4pds_v5`.

use refit_model::pool::{EPHEMERAL_OS_DISK, InstanceType};

use crate::common;

const MANAGED_OS_DISK: &str = "Managed";

/// However large a size's local disk is.
pub(super) const MAX_EPHEMERAL_GIB: u32 = 2040;

const PREMIUM_VOLUMES: [&str; 4] = ["Premium_LRS", "Premium_ZRS", "PremiumV2_LRS", "UltraSSD_LRS"];
const GPU_LABELS: [&str; 2] = ["accelerator", "kubernetes.azure.com/accelerator"];

/// The letters after the number, in their order, each with the first version that has it: AMD, Arm,
/// low memory, a local disk and premium storage.
const FEATURES: [(char, u8); 5] = [('a', 4), ('p', 5), ('l', 5), ('d', 4), ('s', 0)];

/// The latest version of the D and E families that is known to follow these rules.
const LATEST_VERSION: u8 = 7;

/// In lower case.
struct Name {
    family: String,
    number: u16,
    /// Like `E8-2s`, which has fewer vCPUs than its number.
    is_constrained: bool,
    features: String,
    /// Like `t4`.
    accelerator: Option<String>,
    version: u8,
}

impl Name {
    fn parse(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let mut parts: Vec<&str> = name.strip_prefix("standard_")?.split('_').collect();
        let version = parts.last()?.strip_prefix('v').and_then(|digits| digits.parse().ok());
        parts.truncate(parts.len() - usize::from(version.is_some()));
        let body = parts.first()?;
        let (family, rest) = body.split_at(body.find(|c: char| c.is_ascii_digit())?);
        let (numbers, features) =
            rest.split_at(rest.find(char::is_alphabetic).unwrap_or(rest.len()));
        features.chars().all(|c| c.is_ascii_lowercase()).then_some(())?;
        Some(Self {
            family: family.to_owned(),
            number: numbers.split('-').next()?.parse().ok()?,
            is_constrained: numbers.contains('-'),
            features: features.to_owned(),
            accelerator: parts.get(1).map(|part| (*part).to_owned()),
            version: version.unwrap_or(1),
        })
    }

    fn has(&self, feature: char) -> bool {
        self.features.contains(feature)
    }

    /// The cores and the MiB of each, if there can be such a size and its family follows a rule.
    fn shape(&self) -> Option<(u16, u64)> {
        let mut allowed = FEATURES.iter().filter(|(_, since)| *since <= self.version);
        let is_regular =
            self.features.chars().all(|own| allowed.any(|(feature, _)| *feature == own))
                && !(self.has('a') && self.has('p'))
                && (self.has('s') || !self.features.contains(['p', 'l']))
                && !self.is_constrained
                && self.accelerator.is_none();
        let number = self.number;
        let is_common = [2, 4, 8, 16, 32, 48].contains(&number);
        let shape = match (self.family.as_str(), self.version) {
            // In these families the number is a model, not a count of cores.
            ("d" | "ds", 2) if (1..=5).contains(&number) && self.features.is_empty() => {
                (1 << (number - 1), 3584)
            }
            // The first Arm sizes end at 64 cores.
            ("d", 5) if self.has('p') && number > 64 => return None,
            ("d", 3..=LATEST_VERSION)
                if is_common || number == 64 || (number == 96 && self.version >= 5) =>
            {
                (number, if self.has('l') { 2048 } else { 4096 })
            }
            ("e", 3..=LATEST_VERSION) if (is_common || number == 20) && !self.has('l') => {
                (number, 8192)
            }
            ("f", 2) if (is_common || number == 64 || number == 72) && self.has('s') => {
                (number, 2048)
            }
            _ => return None,
        };
        is_regular.then_some(shape)
    }

    fn has_amd_gpus(&self) -> bool {
        let is_amd =
            |model: &String| model.starts_with("mi") || ["v620", "v710"].contains(&&**model);
        self.accelerator.as_ref().is_some_and(is_amd) || (self.family == "nv" && self.version == 4)
    }

    /// From version 4 on, only a `d` gives a size a local disk. AMD's version 4 has one without.
    fn has_local_disk(&self) -> Option<bool> {
        let is_told = ["d", "e"].contains(&self.family.as_str())
            && (self.version > 4 || (self.version == 4 && !self.has('a')));
        is_told.then(|| self.has('d'))
    }
}

/// Its cpu, memory and architecture, for the families in which those follow a rule.
pub(super) fn guess(name: &str) -> Option<InstanceType> {
    let parts = Name::parse(name)?;
    let (cores, mib_per_core) = parts.shape()?;
    Some(common::instance_type(name, cores, mib_per_core, parts.has('p')))
}

pub(super) fn architecture(name: &str) -> Option<&'static str> {
    Some(if Name::parse(name)?.has('p') { "arm64" } else { "amd64" })
}

/// By version. Version 2 of the F family has the processors of version 4 of the others.
pub(super) fn core_speed(name: &str) -> Option<u8> {
    let name = Name::parse(name)?;
    match (name.family.as_str(), name.version) {
        ("a" | "b", _) => Some(0),
        ("f", 2) => Some(4),
        ("d" | "ds" | "e" | "f", version) => Some(version),
        _ => None,
    }
}

pub(super) fn has_amd_gpus(name: &str) -> bool {
    Name::parse(name).is_some_and(|name| name.has_amd_gpus())
}

pub(super) fn unsupported_volumes(has_premium_storage: bool) -> Vec<String> {
    PREMIUM_VOLUMES.into_iter().filter(|_| !has_premium_storage).map(str::to_owned).collect()
}

pub(super) fn os_disk_types(has_ephemeral: bool) -> Vec<String> {
    let ephemeral = has_ephemeral.then_some(EPHEMERAL_OS_DISK);
    [MANAGED_OS_DISK].into_iter().chain(ephemeral).map(str::to_owned).collect()
}

/// As AKS spells it.
pub(super) fn os_disk_type(typed: &str) -> &str {
    let known = [MANAGED_OS_DISK, EPHEMERAL_OS_DISK];
    known.into_iter().find(|known| known.eq_ignore_ascii_case(typed)).unwrap_or(typed)
}

pub(super) fn complete(size: &mut InstanceType) {
    let Some(name) = Name::parse(&size.name) else { return };
    if size.unsupported_volume_types.is_empty() {
        size.unsupported_volume_types =
            unsupported_volumes(name.has('s') || name.family.ends_with('s'));
    }
    // An ephemeral disk has needed premium storage too, so only its absence is certain without an `s`.
    let has_ephemeral = name.has_local_disk().filter(|has| !has || name.has('s'));
    if size.os_disk_types.is_empty() {
        size.os_disk_types = has_ephemeral.map(os_disk_types).unwrap_or_default();
    }
    // Version 6 moved to NVMe, with other limits.
    if let Some((cores, _)) = name.shape().filter(|_| name.version < 6) {
        let cores = u32::from(cores);
        let is_dv2 = name.version == 2 && name.family != "f";
        size.max_volumes.get_or_insert(if is_dv2 { 4 * cores } else { (2 * cores).min(32) });
        if has_ephemeral == Some(true) && size.os_disk_types.len() > 1 {
            size.max_ephemeral_os_disk_gib.get_or_insert((cores * 75 / 2).min(MAX_EPHEMERAL_GIB));
        }
    }
    if size.gpus > 0 && !name.has_amd_gpus() {
        size.labels.extend(GPU_LABELS.map(|key| (key.to_owned(), "nvidia".to_owned())));
    }
    let is_current = match name.family.as_str() {
        "d" | "e" => name.version >= 3,
        "f" => name.version >= 2,
        _ => size.gpus > 0 && !name.has_amd_gpus(),
    };
    size.is_special |= !is_current || name.is_constrained || name.has('i');
}

/// Restores a missing `Standard_` or underscore before the version, or the order of the letters.
pub(super) fn suggest(typed: &str) -> Option<String> {
    let bare = typed
        .split_once('_')
        .filter(|(start, _)| start.len() > 6 && !start.contains(char::is_numeric));
    let (body, version) = bare.map_or(typed, |(_, rest)| rest).rsplit_once(['v', 'V'])?;
    let body = body.trim_end_matches(['_', '-']);
    let (stem, features) = body.split_at(body.rfind(|c: char| c.is_ascii_digit())? + 1);
    let mut features: Vec<char> = features.to_lowercase().chars().collect();
    features.sort_by_key(|own| FEATURES.iter().position(|(feature, _)| feature == own));
    let name =
        format!("Standard_{}{}_v{version}", stem.to_uppercase(), String::from_iter(features));
    guess(&name).map(|size| size.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_can_exist_are_read() {
        let read = |name: &str| {
            let size = guess(&format!("Standard_{name}"))?;
            Some(format!("{} {} {}", size.cpu, size.memory, size.architecture?))
        };
        for (name, expected) in [
            ("D2_v2", "2 7Gi amd64"),
            ("DS3_v2", "4 14Gi amd64"),
            ("D2_v3", "2 8Gi amd64"),
            ("D8plds_v5", "8 16Gi arm64"),
            ("E4as_v5", "4 32Gi amd64"),
        ] {
            assert_eq!(read(name).as_deref(), Some(expected), "{name}");
        }
        let impossible =
            ["D6s_v5", "D4sd_v5", "D4ss_v5", "D4ps_v3", "D4aps_v5", "D4s_v55", "D4s_v2", "D0_v2"];
        for name in impossible.into_iter().chain(["D11_v2", "E8-2s_v5", "B2ms", "D4é_v5", "v5", ""])
        {
            assert_eq!(read(name), None, "{name}");
        }
    }

    #[test]
    fn arm_sizes_that_do_not_exist_are_not_read() {
        assert!(guess("Standard_D4p_v5").is_none() && guess("Standard_D96ps_v5").is_none());
        assert!(guess("Standard_D96ps_v6").is_some());
    }

    #[test]
    fn a_name_tells_of_disks() {
        let disks = |name: &str| {
            let mut size =
                InstanceType { name: format!("Standard_{name}"), ..InstanceType::default() };
            complete(&mut size);
            let has_premium = size.unsupported_volume_types.is_empty();
            (
                has_premium,
                size.max_volumes,
                size.os_disk_types.len(),
                size.max_ephemeral_os_disk_gib,
            )
        };
        assert_eq!(disks("D4ds_v5"), (true, Some(8), 2, Some(150)));
        assert_eq!(disks("D32_v5"), (false, Some(32), 1, None));
        assert_eq!(disks("DS2_v2"), (true, Some(8), 0, None));
        assert_eq!(disks("D2as_v4"), (true, Some(4), 0, None));
        assert_eq!(disks("D2s_v6"), (true, None, 1, None));
    }

    #[test]
    fn slips_are_mended() {
        for typed in
            ["D4ds_v5", "d4dsv5", "Standard_D4sd_v5", "Standrad_D4ds_v5", "Standard_D4ds-v5"]
        {
            assert_eq!(suggest(typed).as_deref(), Some("Standard_D4ds_v5"), "{typed}");
        }
        assert_eq!([suggest("Standard_D6s_v5"), suggest("v")], [None, None]);
    }
}
