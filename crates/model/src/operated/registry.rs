//! The adapters that a run of refit knows: the user's, and those that ship with it.

use std::sync::{LazyLock, OnceLock};

use serde::Deserialize;
use serde_json::Value;

use super::Adapter;
use crate::kind::group_of;
use crate::objects::{Labels, Owner, ParseError, parse};

static SHIPPED: LazyLock<Vec<Adapter>> = LazyLock::new(|| {
    let file = serde_saphyr::from_str(include_str!("adapters.yaml"));
    read(&file.expect("the shipped adapters are YAML")).expect("the shipped adapters are valid")
});
static INSTALLED: OnceLock<Adapters> = OnceLock::new();

/// The default has those that the program installed at its start. Planners take theirs from the
/// snapshot.
#[derive(Debug, Clone, Copy)]
pub struct Adapters {
    added: &'static [Adapter],
}

impl Default for Adapters {
    fn default() -> Self {
        INSTALLED.get().copied().unwrap_or(Self { added: &[] })
    }
}

fn read(file: &Value) -> Result<Vec<Adapter>, ParseError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        adapters: Vec<Adapter>,
    }
    let File { adapters } = parse(file)?;
    match adapters.iter().find_map(|adapter| Some((&adapter.kind, adapter.problem()?))) {
        Some((kind, problem)) => Err(ParseError::new(format!("the adapter for {kind}: {problem}"))),
        None => Ok(adapters),
    }
}

impl Adapters {
    /// Adds those of an adapter file, which replace any shipped for the same kinds. They stay in
    /// memory until the program ends.
    pub fn with_file(file: &Value) -> Result<Self, ParseError> {
        Ok(Self { added: read(file)?.leak() })
    }

    /// Makes these the default. Only the first call counts.
    pub fn install(self) {
        INSTALLED.get_or_init(|| self);
    }

    pub fn all(self) -> impl Iterator<Item = &'static Adapter> {
        let is_replaced = move |shipped: &Adapter| {
            self.added.iter().any(|own| own.kind == shipped.kind && own.group == shipped.group)
        };
        self.added.iter().chain(SHIPPED.iter().filter(move |shipped| !is_replaced(shipped)))
    }

    pub fn find(self, api_version: &str, kind: &str) -> Option<&'static Adapter> {
        let group = group_of(api_version);
        // Most objects are of built-in groups, and must not cost a reading of the adapters.
        let mut all = group.contains('.').then(|| self.all())?;
        all.find(|adapter| adapter.kind == kind && adapter.group == group)
    }

    pub fn by_id(self, id: &str) -> Option<&'static Adapter> {
        self.all().find(|adapter| adapter.id() == id)
    }

    /// The adapter for a kind on a command line.
    pub fn called(self, word: &str) -> Option<&'static Adapter> {
        self.all().find(|adapter| adapter.is_called(word))
    }

    pub fn parent_of(self, adapter: &Adapter) -> Option<&'static Adapter> {
        let parent = adapter.parent.as_ref()?;
        self.all().find(|other| other.kind == parent.kind && other.group == adapter.group)
    }

    /// The adapter for pods with these labels, given the controller of the pods or of their workload.
    pub fn of_pods(self, labels: &Labels, controller: Option<&Owner>) -> Option<&'static Adapter> {
        self.all().find(|adapter| {
            adapter.components.iter().any(|component| {
                let is_owned = || controller.is_some_and(|owner| adapter.describes(owner));
                component.may_select(labels) || (component.pod_labels.is_empty() && is_owned())
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kinds_are_read_as_kubectl_reads_them() {
        let kind = |word| Adapters::default().called(word).map(|adapter| &*adapter.kind);
        for word in ["prom", "Prometheus", "prometheuses.v1.monitoring.coreos.com"] {
            assert_eq!(kind(word), Some("Prometheus"), "{word}");
        }
        assert_eq!(kind("clusters.cluster.x-k8s.io"), None);
    }

    #[test]
    fn a_users_adapter_replaces_the_shipped_one() {
        let own = json!({"adapters": [{
            "operator": "ours", "group": "rabbitmq.com", "versions": ["v2"],
            "kind": "RabbitmqCluster", "plural": "rabbitmqclusters",
        }]});
        let adapters = Adapters::with_file(&own).unwrap();
        let found: Vec<_> = adapters.all().filter(|it| it.group == "rabbitmq.com").collect();
        assert!(matches!(found[..], [only] if only.operator == "ours"));
    }
}
