//! What a machine size has, by its name alone, for a plan made with no provider to ask. It knows only
//! the families whose names follow a rule.

use refit_model::Quantity;
use refit_model::pool::InstanceType;

pub(super) fn by_name(name: &str) -> Option<InstanceType> {
    let (cores, mebibytes_per_core, is_arm) = azure(&name.to_lowercase()).or_else(|| aws(name))?;
    Some(InstanceType {
        name: name.to_owned(),
        cpu: Quantity::from_millis(1000 * i64::from(cores)),
        memory: Quantity::from_bytes((u64::from(cores) * mebibytes_per_core) << 20),
        architecture: Some(if is_arm { "arm64" } else { "amd64" }.to_owned()),
        ..InstanceType::default()
    })
}

/// AWS marks Graviton with a `g` after the generation, also in families whose sizes follow no rule.
pub(super) fn aws_architecture(name: &str) -> Option<&'static str> {
    let (kind, _) = name.split_once('.')?;
    let features = kind.split_once(|c: char| c.is_ascii_digit())?.1;
    Some(if features.starts_with('g') || kind == "a1" { "arm64" } else { "amd64" })
}

/// For a name that is not known, with an underscore or the prefix left out.
pub(super) fn suggestion(name: &str) -> String {
    let versioned = name.rsplit_once('v').map(|(start, version)| format!("{start}_v{version}"));
    let spellings = versioned
        .into_iter()
        .chain([name.to_owned()])
        .flat_map(|name| [format!("Standard_{name}"), name]);
    let meant = spellings.into_iter().find(|spelling| by_name(spelling).is_some());
    meant.map(|meant| format!("; did you mean {meant}?")).unwrap_or_default()
}

/// Like `standard_d4ps_v5`: family, cores, features and version.
fn azure(name: &str) -> Option<(u16, u64, bool)> {
    let (body, version) = name.strip_prefix("standard_")?.split_once("_v")?;
    let (family, rest) = body.split_at(body.find(|c: char| c.is_ascii_digit())?);
    let (number, features) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    let (number, version) = (number.parse::<u16>().ok()?, version.parse::<u8>().ok()?);
    let (cores, memory) = match (family, version) {
        (_, 10..) => return None,
        _ if !features.chars().all(|feature| "adlps".contains(feature)) => return None,
        // These count models, and not cores.
        ("d" | "ds", 2) if (1..=5).contains(&number) => (1 << (number - 1), 3584),
        ("d", 3..) if features.contains('l') => (number, 2048),
        ("d", 3..) => (number, 4096),
        ("e", 3..) if number <= 48 => (number, 8192),
        ("f", 2) => (number, 2048),
        _ => return None,
    };
    Some((cores, memory, features.contains('p')))
}

/// Like `m6g.2xlarge`: family, generation, features and size.
fn aws(name: &str) -> Option<(u16, u64, bool)> {
    let (kind, size) = name.split_once('.')?;
    let mut letters = kind.chars();
    let (family, generation, features) =
        (letters.next()?, letters.next()?.to_digit(10)?, letters.as_str());
    let memory = match (family, generation) {
        ('c', 5..) if !features.contains('n') => 2048,
        ('m', 4..) => 4096,
        ('r', 5..) => 8192,
        _ => return None,
    };
    let cores = match size.strip_suffix("xlarge") {
        None if size == "large" => 2,
        Some("") => 4,
        times => times?.parse::<u16>().ok()?.checked_mul(4)?,
    };
    Some((cores, memory, features.starts_with('g')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_regular_names_are_read() {
        let read = |name| {
            by_name(name)
                .map(|size| format!("{} {} {}", size.cpu, size.memory, size.architecture.unwrap()))
        };
        for (name, expected) in [
            ("Standard_D2_v2", "2 7Gi amd64"),
            ("Standard_DS3_v2", "4 14Gi amd64"),
            ("Standard_D2_v3", "2 8Gi amd64"),
            ("Standard_D8plds_v5", "8 16Gi arm64"),
            ("Standard_E4as_v5", "4 32Gi amd64"),
            ("m5.large", "2 8Gi amd64"),
            ("c7g.2xlarge", "8 16Gi arm64"),
        ] {
            assert_eq!(read(name).as_deref(), Some(expected), "{name}");
        }
        for name in [
            "Standard_D11_v2",
            "Standard_E8-2s_v5",
            "Standard_B2ms",
            "Standard_D4s_v55",
            "t3.large",
            "m5.metal",
            "é",
            "",
        ] {
            assert_eq!(read(name), None, "{name}");
        }
    }
}
