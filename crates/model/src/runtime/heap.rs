//! The settings by which a runtime or a database may fill memory, however little it uses today.

use super::detect;
use crate::objects::{Container, EnvVar};
use crate::redact::REDACTED;
use crate::{Field, Quantity};

/// One claim that a container's program has on memory. A container's claims add up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heap {
    /// Like `-Xmx`.
    pub setting: &'static str,
    pub size: HeapSize,
}

/// Of two values of one setting, the greater is the safer to assume.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum HeapSize {
    Bytes(u64),
    PercentOfLimit(u64),
    /// It comes from a ConfigMap, a Secret, a file or a variable.
    Unknown,
}

/// What a number with no suffix counts.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Bytes(u64),
    Percent,
}

const MAX_HEAP: &str = "-Xmx";
const MAX_HEAP_SIZE: &str = "MaxHeapSize";
const INITIAL_HEAP: &str = "-Xms";
const RAM_PERCENTAGE: &str = "MaxRAMPercentage";
const GO_LIMIT: &str = "GOMEMLIMIT";
const OLD_SPACE: &str = "--max-old-space-size";
const MAX_MEMORY: &str = "--maxmemory";
const SHARED_BUFFERS: &str = "shared_buffers";

const SETTINGS: [(&str, Unit); 11] = [
    (MAX_HEAP, Unit::Bytes(1)),
    (MAX_HEAP_SIZE, Unit::Bytes(1)),
    (INITIAL_HEAP, Unit::Bytes(1)),
    (RAM_PERCENTAGE, Unit::Percent),
    ("MaxDirectMemorySize", Unit::Bytes(1)),
    (GO_LIMIT, Unit::Bytes(1)),
    (OLD_SPACE, Unit::Bytes(1 << 20)),
    (MAX_MEMORY, Unit::Bytes(1)),
    (SHARED_BUFFERS, Unit::Bytes(8 << 10)),
    ("--innodb-buffer-pool-size", Unit::Bytes(1)),
    ("--wiredTigerCacheSizeGB", Unit::Bytes(1 << 30)),
];

/// What the container's settings, or its runtime's defaults, let it fill.
pub fn heaps(container: &Container) -> Vec<Heap> {
    let variables = container.env.iter().map(|it| format!("{}={}", it.name, it.value));
    let command_line = [&container.command[..], &container.args[..]].concat().join(" ");
    let mut found: Vec<Heap> = Vec::new();
    // A script decides which variable counts, so the largest is taken.
    for text in variables.chain([command_line]) {
        for heap in settings_in(&text, "") {
            match found.iter_mut().find(|earlier| earlier.setting == heap.setting) {
                Some(earlier) => earlier.size = earlier.size.max(heap.size),
                None => found.push(heap),
            }
        }
    }
    if container.env.iter().any(|it| it.name == GO_LIMIT && is_memory_limit(it)) {
        found.retain(|heap| heap.setting != GO_LIMIT);
        found.push(Heap { setting: GO_LIMIT, size: HeapSize::PercentOfLimit(100) });
    }
    let sets = |names: &[&str]| found.iter().any(|heap| names.contains(&heap.setting));
    let has_fixed_maximum = sets(&[MAX_HEAP, MAX_HEAP_SIZE]);
    let is_set_elsewhere = container.has_env_from() || container.env.iter().any(hides_options);
    let unless_hidden = |size| if is_set_elsewhere { HeapSize::Unknown } else { size };
    let default_of = |runtime: &str| match runtime {
        "the JVM" if !has_fixed_maximum && !sets(&[RAM_PERCENTAGE]) => {
            Some(("the JVM's heap", unless_hidden(HeapSize::PercentOfLimit(25))))
        }
        "Node.js" if !sets(&[OLD_SPACE]) => {
            Some(("Node.js's heap", unless_hidden(HeapSize::PercentOfLimit(50))))
        }
        "Redis" if !sets(&[MAX_MEMORY]) => Some((MAX_MEMORY, HeapSize::Unknown)),
        "PostgreSQL" if !sets(&[SHARED_BUFFERS]) => Some((SHARED_BUFFERS, HeapSize::Unknown)),
        _ => None,
    };
    let defaults: Vec<_> = detect(container).filter_map(|it| default_of(it.name)).collect();
    found.retain(|heap| {
        let is_overridden =
            has_fixed_maximum && [INITIAL_HEAP, RAM_PERCENTAGE].contains(&heap.setting);
        !is_overridden && heap.size != HeapSize::Bytes(0)
    });
    found.extend(defaults.into_iter().map(|(setting, size)| Heap { setting, size }));
    let may_set_heap = |it: &EnvVar| {
        names_a_heap(it) || (hides_options(it) && (found.is_empty() || it.name.contains("OPT")))
    };
    let has_unknown = found.iter().any(|heap| heap.size == HeapSize::Unknown);
    if !has_unknown && container.env.iter().any(may_set_heap) {
        found.push(Heap { setting: "its runtime's heap", size: HeapSize::Unknown });
    }
    found
}

fn is_memory_limit(variable: &EnvVar) -> bool {
    variable.value_from["resourceFieldRef"]["resource"] == Field::MemoryLimit.path()
}

/// Whether it is a variable like Cassandra's `MAX_HEAP_SIZE`, of which a script makes a flag.
fn names_a_heap(variable: &EnvVar) -> bool {
    let name = variable.name.to_ascii_uppercase();
    name.split(['_', '.', '-']).any(|word| ["HEAP", "HEAPSIZE", "XMX"].contains(&word))
        && !name.contains("DUMP")
        && settings_in(&variable.value, "").is_empty()
}

/// Whether it is a variable that holds a runtime's flags, with its value in another object.
fn hides_options(variable: &EnvVar) -> bool {
    let is_reference = |key: &&str| variable.value_from[*key].is_object();
    ["JAVA_", "JVM_", "HEAP", "NODE_OPTIONS"].iter().any(|part| variable.name.contains(part))
        && ["configMapKeyRef", "secretKeyRef"].iter().any(is_reference)
}

/// The settings in `text` with nothing but their numbers, so that [`heaps`] still works on a
/// redacted snapshot. A setting at the end of `text` may have its value in the `next` word.
pub(crate) fn heap_settings_in(text: &str, next: &str) -> Vec<String> {
    let word = |Heap { setting, size }| match size {
        HeapSize::Bytes(bytes) => format!("{setting}={bytes}B"),
        HeapSize::PercentOfLimit(percent) => format!("{setting}={percent}"),
        HeapSize::Unknown => format!("{setting}=?"),
    };
    // In text that is redacted already, a name alone is only a sign of the runtime.
    let is_set =
        |heap: &Heap| !text.contains(REDACTED) || text.contains(&format!("{}=", heap.setting));
    settings_in(text, next).into_iter().filter(is_set).map(word).collect()
}

fn settings_in(text: &str, next: &str) -> Vec<Heap> {
    // Node.js and MySQL take an underscore for a dash, and PostgreSQL a dash for an underscore.
    let text = text.replace('_', "-");
    let last_value = |(setting, unit): (&'static str, Unit)| {
        let name = setting.replace('_', "-");
        let rests = text.match_indices(&name).map(|(at, _)| &text[at + name.len()..]);
        let is_whole = |rest: &&str| {
            setting.starts_with("-X")
                || rest.chars().next().is_none_or(|after| after == '=' || after.is_whitespace())
        };
        // Redaction leaves a name with no value as a sign of the runtime.
        let has_value = |rest: &&str| !rest.is_empty() && !rest.trim_start().starts_with(REDACTED);
        let rest = rests.filter(is_whole).max_by_key(has_value)?;
        let value = if rest.is_empty() { next } else { rest };
        Some(Heap { setting, size: size_of(value, unit).unwrap_or(HeapSize::Unknown) })
    };
    SETTINGS.into_iter().filter_map(last_value).collect()
}

/// Reads the start of `text`. Every suffix is taken as binary, which can only overstate it.
fn size_of(text: &str, unit: Unit) -> Option<HeapSize> {
    let text = text.trim_start_matches(['=', ' ', '"', '\'']);
    let word = text.split(|c: char| c.is_whitespace() || "\"';,".contains(c)).next()?;
    if word == "off" {
        return Some(HeapSize::Bytes(0));
    }
    let suffix = word.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: Quantity = word.strip_suffix(suffix)?.parse().ok()?;
    let factor = match (unit, suffix.to_ascii_lowercase().as_str()) {
        (Unit::Percent, "") => {
            let percent = u64::try_from(number.units()).ok().filter(|it| *it <= 100);
            return percent.map(HeapSize::PercentOfLimit);
        }
        (Unit::Percent, _) => return None,
        (Unit::Bytes(factor), "") => factor,
        (_, "b") => 1,
        (_, "k" | "kb" | "kib") => 1 << 10,
        (_, "m" | "mb" | "mib") => 1 << 20,
        (_, "g" | "gb" | "gib") => 1 << 30,
        (_, "t" | "tb" | "tib") => 1 << 40,
        _ => return None,
    };
    let bytes = number.millis().checked_mul(factor.into())? / 1000;
    bytes.try_into().ok().map(HeapSize::Bytes)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::HeapSize::{Bytes, PercentOfLimit, Unknown};
    use super::*;
    use crate::objects::parse;
    use crate::redact::redact;

    const MIB: u64 = 1 << 20;

    fn env(name: &str, value: &str) -> Value {
        json!({"env": [{"name": name, "value": value}]})
    }

    fn env_from(name: &str, source: &Value) -> Value {
        json!({"env": [{"name": name, "valueFrom": source}]})
    }

    #[test]
    fn heaps_read_the_same_before_and_after_redaction() {
        let secret = json!({"secretKeyRef": {"name": "options", "key": "java"}});
        let own_limit = json!({"resourceFieldRef": {"resource": "limits.memory"}});
        let redis = ["--maxmemory", "1gb", "--maxmemory-policy", "lru", "--requirepass", "hunter2"];
        let beside_small =
            |first: Value| json!({"env": [first, {"name": "CLI_JAVA_OPTS", "value": "-Xmx64m"}]});
        let cases = [
            (
                beside_small(json!({"name": "ES_JAVA_OPTS", "value": "-Xmx8g"})),
                vec![Bytes(8192 * MIB)],
            ),
            (
                beside_small(json!({"name": "JAVA_OPTS", "valueFrom": secret})),
                vec![Bytes(64 * MIB), Unknown],
            ),
            (env("MAX_HEAP_SIZE", "8G"), vec![Unknown]),
            (env("KAFKA_HEAP_OPTS", "-Xmx1g"), vec![Bytes(1024 * MIB)]),
            (env("HEAP_DUMP_PATH", "/tmp"), vec![]),
            (env("JAVA_OPTS", "-Dkey=hunter2 -Xms1g -Xmx1g -Xmx2G"), vec![Bytes(2048 * MIB)]),
            (env("JAVA_TOOL_OPTIONS", "-XX:MaxRAMPercentage=74.5"), vec![PercentOfLimit(75)]),
            (
                json!({"command": ["java", "-Xmx512m", "-XX:MaxDirectMemorySize=64m"]}),
                vec![Bytes(512 * MIB), Bytes(64 * MIB)],
            ),
            (json!({"args": ["sh", "-c", "java -Xmx$(hunter2)m"]}), vec![Unknown]),
            (json!({"image": "eclipse-temurin:21"}), vec![PercentOfLimit(25)]),
            (json!({"image": "openjdk", "envFrom": [{"configMapRef": {}}]}), vec![Unknown]),
            (env_from("JAVA_OPTS", &secret), vec![Unknown]),
            (env_from("KAFKA_HEAP_OPTS", &secret), vec![Unknown]),
            (env("GOMEMLIMIT", "900MiB"), vec![Bytes(900 * MIB)]),
            (env("GOMEMLIMIT", "off"), vec![]),
            (env_from("GOMEMLIMIT", &own_limit), vec![PercentOfLimit(100)]),
            (env_from("GOMEMLIMIT", &secret), vec![Unknown]),
            (env("NODE_OPTIONS", "--max_old_space_size=1536"), vec![Bytes(1536 * MIB)]),
            (json!({"image": "redis:8", "args": redis}), vec![Bytes(1024 * MIB)]),
            (json!({"image": "redis:8", "args": ["/etc/redis.conf"]}), vec![Unknown]),
            (json!({"args": ["-c", "shared_buffers=16384"]}), vec![Bytes(128 * MIB)]),
            (json!({"args": ["--wiredTigerCacheSizeGB", "0.25"]}), vec![Bytes(256 * MIB)]),
            (json!({"args": ["-Xmx99999999999999t"]}), vec![Unknown]),
            (json!({"image": "nginx", "envFrom": [{"secretRef": {}}]}), vec![]),
        ];
        for (mut container, expected) in cases {
            for _ in 0..3 {
                let found = heaps(&parse(&container).unwrap());
                let sizes: Vec<_> = found.iter().map(|heap| heap.size).collect();
                assert_eq!(sizes, expected, "{container}");
                redact(&mut container);
                assert!(!container.to_string().contains("hunter2"), "{container}");
            }
        }
    }
}
