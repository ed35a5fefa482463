//! Language runtimes and servers that read their limits once, at start.

mod heap;

pub(crate) use self::heap::heap_settings_in;
pub use self::heap::{Heap, HeapSize, heaps};
use crate::Resource::{self, Cpu, Memory};
use crate::objects::Container;

pub struct Runtime {
    pub name: &'static str,
    /// What stays as it was until a restart, by the resource whose limit changed.
    pub keeps: &'static [(Resource, &'static str)],
    /// Found anywhere in a variable's name or value, the command or its arguments.
    markers: &'static [&'static str],
    /// The program's name, or the last part of the image's.
    programs: &'static [&'static str],
}

const RUNTIMES: &[Runtime] = &[
    Runtime {
        name: "the JVM",
        keeps: &[(Memory, "its maximum heap"), (Cpu, "its garbage collector and thread counts")],
        markers: &[
            "-Xmx",
            "MaxRAMPercentage",
            "JAVA_TOOL_OPTIONS",
            "JAVA_OPTS",
            "JDK_JAVA_OPTIONS",
        ],
        programs: &["java", "openjdk", "eclipse-temurin", "amazoncorretto", "tomcat"],
    },
    Runtime {
        name: "Go",
        keeps: &[(Memory, "GOMEMLIMIT")],
        markers: &["GOMEMLIMIT"],
        programs: &[],
    },
    Runtime { name: "Go", keeps: &[(Cpu, "GOMAXPROCS")], markers: &["GOMAXPROCS"], programs: &[] },
    Runtime {
        name: "Node.js",
        keeps: &[(Memory, "its heap ceiling")],
        markers: &["--max-old-space-size"],
        programs: &["node"],
    },
    Runtime {
        name: "PostgreSQL",
        keeps: &[(Memory, "shared_buffers")],
        markers: &["shared_buffers"],
        programs: &["postgres", "postgresql"],
    },
    Runtime {
        name: "Redis",
        keeps: &[(Memory, "maxmemory")],
        markers: &["--maxmemory"],
        programs: &["redis", "redis-server"],
    },
];

/// The runtimes that work out a heap ceiling from the memory limit, unless a flag sets one.
const HEAP_FLAGS: [(&str, &str); 2] = [("the JVM", "-Xmx"), ("Node.js", "--max-old-space-size")];

/// The runtimes that a container shows signs of.
pub fn detect(container: &Container) -> impl Iterator<Item = &'static Runtime> {
    RUNTIMES.iter().filter(|runtime| {
        let mut names = container.command.first().into_iter().chain([&container.image]);
        runtime.markers.iter().any(|marker| mentions(container, marker))
            || names.any(|name| runtime.programs.contains(&base_name(name)))
    })
}

impl Runtime {
    /// Whether a restart alone fits what it keeps to a new limit. Otherwise a setting decides it.
    pub fn follows_limit(&self, container: &Container, resource: Resource) -> bool {
        let flag = HEAP_FLAGS.iter().find(|(name, _)| *name == self.name);
        flag.is_some_and(|(_, flag)| resource == Cpu || !mentions(container, flag))
    }
}

/// The container's runtime, if a restart would fit its heap to a new limit.
pub fn sizing_its_own_heap(container: &Container) -> Option<&'static Runtime> {
    detect(container).find(|runtime| runtime.follows_limit(container, Memory))
}

fn mentions(container: &Container, marker: &str) -> bool {
    let variables = container.env.iter().flat_map(|variable| [&variable.name, &variable.value]);
    variables.chain(&container.command).chain(&container.args).any(|text| text.contains(marker))
}

/// Our own words for what `text` shows, so that [`detect`] still works on a redacted snapshot.
pub(crate) fn sign_in(text: &str) -> Option<&'static str> {
    let markers = RUNTIMES.iter().flat_map(|runtime| runtime.markers);
    markers.copied().find(|marker| text.contains(marker))
}

pub(crate) fn known_program(path: &str) -> Option<&'static str> {
    let programs = RUNTIMES.iter().flat_map(|runtime| runtime.programs);
    programs.copied().find(|program| *program == base_name(path))
}

fn base_name(path_or_image: &str) -> &str {
    let last = path_or_image.rsplit('/').next().unwrap_or_default();
    last.split([':', '@']).next().unwrap_or_default()
}
