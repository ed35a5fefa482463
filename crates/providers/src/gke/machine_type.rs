//! What the name of a Compute Engine machine type tells: `SERIES-KIND-CORES`, like `n2-highmem-8`.

use refit_model::objects::Taint;
use refit_model::pool::{ARCHITECTURE, InstanceType};

use crate::common::{self, mebibytes};

pub(super) const ARM_TAINT: (&str, &str) = (ARCHITECTURE, "arm64");
const FAMILY_LABEL: &str = "cloud.google.com/machine-family";

const KINDS: [&str; 3] = ["standard", "highmem", "highcpu"];
const PERSISTENT_DISKS: [&str; 4] = ["pd-standard", "pd-balanced", "pd-ssd", "pd-extreme"];

/// The machine types that share a core: name, MiB, and the cores that are billed. Each shows two.
pub(super) const SHARED_CORE: [(&str, u64, f64); 3] =
    [("e2-micro", 1024, 0.25), ("e2-small", 2048, 0.5), ("e2-medium", 4096, 1.0)];

/// For each series, the MiB per core of each of [`KINDS`] that it has, and its counts of cores.
const SHAPES: [(&str, &[u64], &[u16]); 13] = [
    ("c2", &[4096], &[4, 8, 16, 30, 60]),
    ("c2d", &[4096, 8192, 2048], &[2, 4, 8, 16, 32, 56, 112]),
    ("c3", &[4096, 8192, 2048], &[4, 8, 22, 44, 88, 176]),
    ("c3d", &[4096, 8192, 2048], &[4, 8, 16, 30, 60, 90, 180, 360]),
    ("c4", &[3840, 7936, 2048], &[2, 4, 8, 16, 24, 32, 48, 96, 144, 192, 288]),
    ("c4a", &[4096, 8192, 2048], &[1, 2, 4, 8, 16, 32, 48, 64, 72]),
    ("e2", &[4096, 8192, 1024], &[2, 4, 8, 16, 32]),
    ("n1", &[3840, 6656, 921], &[1, 2, 4, 8, 16, 32, 64, 96]),
    ("n2", &[4096, 8192, 1024], &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n2d", &[4096, 8192, 1024], &[2, 4, 8, 16, 32, 48, 64, 80, 96]),
    ("n4", &[4096, 8192, 2048], &[2, 4, 8, 16, 32, 48, 64, 80]),
    ("t2a", &[4096], &[1, 2, 4, 8, 16, 32, 48]),
    ("t2d", &[4096], &[1, 2, 4, 8, 16, 32, 48, 60]),
];
const GAPS: [&str; 3] = ["e2-highmem-32", "n1-highmem-1", "n1-highcpu-1"];

/// The types that have less memory than [`SHAPES`] gives them, with their GiB.
const LESS_MEMORY: [(&str, u64); 7] = [
    ("c3d-highcpu-30", 59),
    ("c3d-highcpu-60", 118),
    ("c3d-highcpu-90", 177),
    ("c3d-highcpu-180", 354),
    ("c3d-highcpu-360", 708),
    ("c4-highmem-2", 15),
    ("c4-standard-2", 7),
];

/// Like `n2`. `None` for another provider's name.
pub(super) fn series(name: &str) -> Option<&str> {
    let (first, _) = name.split_once('-').filter(|_| !name.contains(['.', '_']))?;
    match first.as_bytes() {
        b"custom" => Some("n1"),
        [b'a'..=b'z', b'1'..=b'9'] | [b'a'..=b'z', b'1'..=b'9', b'a'..=b'z'] => Some(first),
        _ => None,
    }
}

pub(super) fn is_arm(name: &str) -> bool {
    series(name).is_some_and(|series| series.ends_with('a') || series == "a4x")
}

/// By generation. An E2 machine may get any processor back to those of N1.
pub(super) fn core_speed(name: &str) -> Option<u8> {
    match series(name)?.as_bytes() {
        _ if is_shared_core(name) => Some(0),
        b"e2" | b"n1" => Some(1),
        [b'n' | b't', generation, ..] => Some(2 * (generation - b'0')),
        [b'c', generation, ..] => Some(2 * (generation - b'0') + 1),
        _ => None,
    }
}

pub(super) fn is_shared_core(name: &str) -> bool {
    SHARED_CORE.iter().any(|(own, ..)| *own == name)
}

/// The cores and MiB of a name like `n2-custom-6-20480`.
pub(super) fn custom(name: &str) -> Option<(u16, u64)> {
    let (_, shape) = name.split_once("custom-").filter(|_| series(name).is_some())?;
    let (cores, memory) = shape.strip_suffix("-ext").unwrap_or(shape).split_once('-')?;
    let (cores, memory) = (cores.parse().ok()?, memory.parse::<u32>().ok()?);
    (cores > 0 && memory > 0 && memory % 256 == 0).then_some((cores, memory.into()))
}

fn predefined(name: &str) -> Option<(u16, u64)> {
    if let Some((_, memory, _)) = SHARED_CORE.iter().find(|(own, ..)| *own == name) {
        return Some((2, *memory));
    }
    let [series, kind, cores] = name.split('-').collect::<Vec<_>>()[..] else { return None };
    let (_, per_core, counts) = SHAPES.iter().find(|(own, ..)| *own == series)?;
    let cores =
        cores.parse().ok().filter(|cores| counts.contains(cores) && !GAPS.contains(&name))?;
    let regular = u64::from(cores) * per_core.get(KINDS.iter().position(|own| *own == kind)?)?;
    let less = LESS_MEMORY.iter().find(|(own, _)| *own == name);
    Some((cores, less.map_or(regular, |&(_, gibibytes)| gibibytes * 1024)))
}

pub(super) fn guess(name: &str) -> Option<InstanceType> {
    let (cores, memory) = predefined(name).or_else(|| custom(name))?;
    Some(InstanceType {
        memory: mebibytes(memory),
        ..common::instance_type(name, cores, 0, is_arm(name))
    })
}

/// The regular name that is one slip from this one. A slip in the series may be another series.
pub(super) fn suggest(name: &str) -> Option<String> {
    let name = name.to_lowercase();
    let mut known = SHAPES.iter().flat_map(|(series, _, counts)| {
        KINDS.iter().flat_map(move |kind| {
            counts.iter().map(move |cores| format!("{series}-{kind}-{cores}"))
        })
    });
    if predefined(&name).is_some() {
        return Some(name);
    }
    known.find(|known| {
        series(&name).is_none_or(|own| series(known) == Some(own))
            && predefined(known).is_some()
            && refit_model::words::is_one_slip_from(&name, known)
    })
}

/// Adds the labels, taints and disks that go with the series.
pub(super) fn complete(size: &mut InstanceType) {
    let name = size.name.clone();
    let Some(series) = series(&name) else { return };
    // A type that has its labels has its taints too, even if those are none.
    if size.labels.is_empty() {
        size.labels.insert(FAMILY_LABEL.to_owned(), series.to_owned());
        size.taints.extend(is_arm(&name).then(|| no_schedule(ARM_TAINT)));
    }
    let (boots_from, cannot_attach): (&[&str], &[&str]) = match series {
        "e2" | "n1" | "t2a" | "c2" => {
            (&["pd-balanced", "pd-ssd", "pd-standard"], &["hyperdisk-balanced"])
        }
        "n2" | "n2d" | "t2d" | "c2d" => (&["pd-balanced", "pd-ssd", "pd-standard"], &[]),
        "c3" | "c3d" | "m3" | "z3" => {
            (&["pd-balanced", "pd-ssd", "hyperdisk-balanced"], &["pd-standard"])
        }
        "g2" => (&["pd-balanced", "pd-ssd"], &["pd-standard"]),
        _ if series.contains('4') => (&["hyperdisk-balanced"], &PERSISTENT_DISKS),
        _ => (&[], &[]),
    };
    let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
    (size.os_disk_types, size.unsupported_volume_types) = (owned(boots_from), owned(cannot_attach));
    // From the third generation on, the limit depends on the cores and on the type of disk.
    if boots_from.contains(&"pd-standard") {
        size.max_volumes = Some(if is_shared_core(&name) { 15 } else { 127 });
    }
}

pub(super) fn no_schedule((key, value): (&str, &str)) -> Taint {
    Taint { key: key.to_owned(), value: value.to_owned(), effect: "NoSchedule".to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_exist_are_read() {
        let read = |name| {
            let size = guess(name)?;
            Some(format!("{} {} {}", size.cpu, size.memory, size.architecture?))
        };
        for (name, expected) in [
            ("e2-medium", "2 4Gi amd64"),
            ("n1-standard-4", "4 15Gi amd64"),
            ("n2d-highmem-8", "8 64Gi amd64"),
            ("c3d-highcpu-4", "4 8Gi amd64"),
            ("c3d-highcpu-30", "30 59Gi amd64"),
            ("c4-standard-2", "2 7Gi amd64"),
            ("c4-highmem-24", "24 186Gi amd64"),
            ("c4a-highcpu-2", "2 4Gi arm64"),
            ("n2-custom-6-20480", "6 20Gi amd64"),
            ("custom-2-16384-ext", "2 16Gi amd64"),
        ] {
            assert_eq!(read(name).as_deref(), Some(expected), "{name}");
        }
        for name in
            ["n2-standard-6", "t2d-highmem-2", "e2-highmem-32", "custom-0-0", "m5.large", "é-", ""]
        {
            assert_eq!(read(name), None, "{name}");
        }
        assert_eq!(suggest("n2-standrad-4").as_deref(), Some("n2-standard-4"));
        assert_eq!([suggest("g2-standard-4"), suggest("c4d-standard-4")], [None, None]);
    }

    #[test]
    fn another_providers_name_is_left_alone() {
        for name in ["m7i-flex.large", "Standard_E8-2s_v5", "web-large"] {
            assert_eq!(series(name), None, "{name}");
        }
    }
}
