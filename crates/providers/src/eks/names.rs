//! What the name of an EC2 instance type tells, such as `m6gd.2xlarge`.

use refit_model::pool::InstanceType;
use refit_model::words;

use crate::common;

/// The vCPUs of each size that the compute, general and memory families come in.
const SIZES: [(&str, u16); 13] = [
    ("medium", 1),
    ("large", 2),
    ("xlarge", 4),
    ("2xlarge", 8),
    ("4xlarge", 16),
    ("8xlarge", 32),
    ("9xlarge", 36),
    ("12xlarge", 48),
    ("16xlarge", 64),
    ("18xlarge", 72),
    ("24xlarge", 96),
    ("32xlarge", 128),
    ("48xlarge", 192),
];

/// Instance types that share one quota of vCPUs.
pub(super) struct QuotaFamily {
    pub name: &'static str,
    /// The letters before the generation.
    classes: &'static [&'static str],
    pub on_demand_code: &'static str,
    pub spot_code: &'static str,
}

const fn family(
    name: &'static str,
    classes: &'static [&'static str],
    [on_demand_code, spot_code]: [&'static str; 2],
) -> QuotaFamily {
    QuotaFamily { name, classes, on_demand_code, spot_code }
}

const STANDARD: [&str; 11] = ["a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"];

pub(super) static QUOTA_FAMILIES: [QuotaFamily; 8] = [
    family("Standard", &STANDARD, ["L-1216C47A", "L-34B43A08"]),
    family("DL", &["dl"], ["L-6E869C2A", "L-85EED4F7"]),
    family("F", &["f"], ["L-74FC7D96", "L-88CF9481"]),
    family("G and VT", &["g", "gr", "vt"], ["L-DB2E81BA", "L-3819A6DF"]),
    family("Inf", &["inf"], ["L-1945791B", "L-B5D1601B"]),
    family("P", &["p"], ["L-417A185B", "L-7212CCBC"]),
    family("Trn", &["trn"], ["L-2C3B7624", "L-6B0D517C"]),
    family("X", &["x"], ["L-7295265B", "L-E3A00192"]),
];

struct Name<'a> {
    class: &'a str,
    generation: u8,
    features: &'a str,
    size: &'a str,
}

impl<'a> Name<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (family, size) = name.split_once('.')?;
        let (class, rest) = family.split_at(family.find(|c: char| c.is_ascii_digit())?);
        let (generation, features) = rest.split_at(1);
        Some(Self { class, generation: generation.parse().ok()?, features, size })
    }

    /// AWS marks Graviton with a `g` after the generation.
    fn is_arm(&self) -> bool {
        self.features.starts_with('g') || (self.class, self.generation) == ("a", 1)
    }

    /// `None` for a family whose memory follows no rule, or that cannot exist.
    fn mib_per_core(&self) -> Option<u64> {
        let is_regular = match (self.generation, self.features.split_at_checked(1)) {
            (4, None) => self.class == "m",
            (5, _) if self.class == "c" => ["", "a", "ad", "d"].contains(&self.features),
            (5, _) => ["", "a", "ad", "b", "d", "dn", "n", "zn"].contains(&self.features),
            (6.., Some(("a" | "g" | "i", rest))) => {
                ["", "b", "d", "dn", "n", "-flex"].contains(&rest)
            }
            _ => false,
        };
        let by_class = [("c", 2048), ("m", 4096), ("r", 8192)];
        by_class
            .into_iter()
            .find_map(|(class, mib)| (is_regular && class == self.class).then_some(mib))
    }

    fn cores(&self) -> Option<u16> {
        let (_, cores) = SIZES.into_iter().find(|(size, _)| *size == self.size)?;
        let is_c5 = (self.class, self.generation) == ("c", 5) && !self.features.starts_with('a');
        let exists = match cores {
            65.. if self.is_arm() && self.generation < 8 => false,
            1 => self.is_arm() || (self.generation >= 7 && self.features == "a"),
            36 | 72 => is_c5,
            32 | 64 => !is_c5,
            128.. => self.generation >= 6,
            _ => true,
        };
        exists.then_some(cores)
    }

    /// The small burstable types have so few addresses that pods run out before memory does.
    fn burstable_max_pods(&self) -> Option<u32> {
        let pods = match self.size {
            "nano" | "micro" => 4,
            "small" if self.features == "a" => 8,
            "small" => 11,
            "medium" => 17,
            "large" => 35,
            "xlarge" | "2xlarge" if self.generation == 2 => 44,
            "xlarge" | "2xlarge" => 58,
            _ => return None,
        };
        (self.class == "t" && (2..=4).contains(&self.generation)).then_some(pods)
    }
}

/// Its cpu, memory and architecture, for the families in which those follow a rule.
pub(super) fn guess(name: &str) -> Option<InstanceType> {
    let parts = Name::parse(name)?;
    Some(common::instance_type(name, parts.cores()?, parts.mib_per_core()?, parts.is_arm()))
}

pub(super) fn architecture(name: &str) -> Option<&'static str> {
    Some(if Name::parse(name)?.is_arm() { "arm64" } else { "amd64" })
}

/// By generation. AMD's fifth is slower than Intel's, and a flex type sustains only part of a core.
pub(super) fn core_speed(name: &str) -> Option<u8> {
    let name = Name::parse(name)?;
    Some(match name.class {
        _ if name.features.ends_with("-flex") => 0,
        "t" | "a" => 0,
        "c" | "m" | "r" => {
            2 * name.generation + u8::from(name.generation != 5 || !name.features.starts_with('a'))
        }
        // Other classes count their generations apart.
        _ => return None,
    })
}

pub(super) fn quota_family(name: &str) -> Option<&'static QuotaFamily> {
    let class = Name::parse(name)?.class;
    QUOTA_FAMILIES.iter().find(|family| family.classes.contains(&class))
}

pub(super) fn complete(size: &mut InstanceType) {
    let Some(name) = Name::parse(&size.name) else { return };
    size.is_special |= name.class == "t" || name.size.starts_with("metal");
    // These generations agree on the interfaces of each size, and on the addresses of each interface.
    let is_uniform = (5..=7).contains(&name.generation) && name.mib_per_core().is_some();
    let max_pods = name.cores().filter(|_| is_uniform).map(|cores| match cores {
        1 => 8,
        2 => 29,
        3..=8 => 58,
        9..=30 => 110,
        31..=48 => 234,
        _ => 250,
    });
    size.max_pods = size.max_pods.or(max_pods).or(name.burstable_max_pods());
}

/// Mends the case, the separator or a slip in the size. A slip in the family may be another family.
pub(super) fn suggest(typed: &str) -> Option<String> {
    let typed = typed.to_lowercase();
    let families = (2..typed.len()).filter_map(|end| typed.split_at_checked(end));
    let candidates = families.flat_map(|(family, rest)| {
        let size = rest.trim_start_matches(['.', '-', '_']);
        SIZES.map(|(known, _)| {
            (
                known != size,
                known == size || words::is_one_slip_from(size, known),
                format!("{family}.{known}"),
            )
        })
    });
    let possible = candidates.filter(|(_, is_close, name)| *is_close && guess(name).is_some());
    possible.min().map(|(.., name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_can_exist_are_read() {
        let read = |name| {
            let mut size = guess(name)?;
            complete(&mut size);
            Some(format!("{} {} {} {:?}", size.cpu, size.memory, size.architecture?, size.max_pods))
        };
        for (name, expected) in [
            ("m5.large", "2 8Gi amd64 Some(29)"),
            ("c7g.2xlarge", "8 16Gi arm64 Some(58)"),
            ("c5.9xlarge", "36 72Gi amd64 Some(234)"),
            ("m7i-flex.4xlarge", "16 64Gi amd64 Some(110)"),
            ("r8g.medium", "1 8Gi arm64 None"),
        ] {
            assert_eq!(read(name).as_deref(), Some(expected), "{name}");
        }
        let impossible =
            ["m5.3xlarge", "m5.9xlarge", "m5.medium", "m6.large", "m9z.large", "m55.large"];
        for name in impossible.into_iter().chain([
            "t3.large",
            "c5n.large",
            "m5.metal",
            "m7g.48xlarge",
            "m6é.large",
            "",
        ]) {
            assert_eq!(read(name), None, "{name}");
        }
    }

    #[test]
    fn burstable_types_have_their_own_pod_limits() {
        let pods = |name: &str| {
            let mut size = InstanceType { name: name.to_owned(), ..InstanceType::default() };
            complete(&mut size);
            size.max_pods
        };
        let names = ["t3.micro", "t3a.small", "t4g.small", "t3.medium", "g5.xlarge"];
        assert_eq!(names.map(pods), [Some(4), Some(8), Some(11), Some(17), None]);
    }

    #[test]
    fn slips_are_mended_within_the_family() {
        for typed in ["m6i.lrage", "M6i.Large", "m6i-large", "m6ilarge"] {
            assert_eq!(suggest(typed).as_deref(), Some("m6i.large"), "{typed}");
        }
        assert_eq!([suggest("g5.xlarge"), suggest("é")], [None, None]);
    }
}
