//! The fields that a plan changes in an object's manifest, as data that can be shown or written.

use std::fmt::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::objects::PodSpec;
use crate::resize::Sizes;
use crate::{Field, Quantity};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Segment {
    Key(String),
    /// An item of a list whose items have no names.
    Index(usize),
    /// The list item with this `name`, such as a container.
    NamedItem(String),
    /// The list item with this `metadata.name`, such as a claim template.
    NamedObject(String),
}

/// The path from an object's root to a field. List items are chosen by name where they have one,
/// since their order in a file may differ from that in the cluster.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldPath(Vec<Segment>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FieldEdit {
    pub path: FieldPath,
    /// `None` removes the field.
    pub to: Option<Quantity>,
}

/// The edits to one object. It displays and serializes as the YAML to commit.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ManifestPatch {
    /// Edits with a common prefix are adjacent.
    edits: Vec<FieldEdit>,
    layout: Layout,
}

/// The YAML is part of the JSON output, so each operation keeps its exact layout.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Layout {
    /// How many of the innermost maps are written in flow style.
    flow_levels: usize,
    ends_with_newline: bool,
}

impl Segment {
    /// The index of the item of `list` that this names.
    pub fn position_in(&self, list: &Value) -> Option<usize> {
        list.as_array()?.iter().enumerate().position(|(position, item)| match self {
            Self::Key(_) => false,
            Self::Index(index) => position == *index,
            Self::NamedItem(name) => item["name"] == *name,
            Self::NamedObject(name) => item["metadata"]["name"] == *name,
        })
    }

    pub fn key(&self) -> Option<&str> {
        if let Self::Key(key) = self { Some(key) } else { None }
    }
}

impl FieldPath {
    /// A cpu or memory field of a container of `spec`, which lies at `pod_spec_path`.
    pub fn container_resource(
        pod_spec_path: &[&str],
        spec: &PodSpec,
        container: &str,
        field: Field,
    ) -> Self {
        let list = if spec.is_init(container) { "initContainers" } else { "containers" };
        Self::default()
            .keys(pod_spec_path)
            .keys(&[list])
            .item(Segment::NamedItem(container.to_owned()))
            .keys(&["resources", field.bound().key(), field.resource().name()])
    }

    /// The storage request of a PersistentVolumeClaim, or of a StatefulSet's claim `template`.
    pub fn storage_request(template: Option<&str>) -> Self {
        let claim = template.map_or_else(Self::default, |name| {
            let templates = Self::default().keys(&["spec", "volumeClaimTemplates"]);
            templates.item(Segment::NamedObject(name.to_owned()))
        });
        claim.keys(&["spec", "resources", "requests", "storage"])
    }

    pub fn keys(mut self, keys: &[&str]) -> Self {
        self.0.extend(keys.iter().map(|key| Segment::Key((*key).to_owned())));
        self
    }

    pub fn item(mut self, item: Segment) -> Self {
        self.0.push(item);
        self
    }

    pub fn segments(&self) -> &[Segment] {
        &self.0
    }

    /// The path to the last list item, and the keys below it.
    pub fn split_at_last_item(&self) -> (&[Segment], Vec<&str>) {
        let last_item = self.0.iter().rposition(|segment| segment.key().is_none());
        let (to_item, keys) = self.0.split_at(last_item.map_or(0, |index| index + 1));
        (to_item, keys.iter().filter_map(Segment::key).collect())
    }

    pub fn find<'a>(&self, object: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(object, |parent, segment| match segment {
            Segment::Key(key) => parent.get(key),
            item => parent.get(item.position_in(parent)?),
        })
    }

    /// The value at this path, with missing keys added. List items must exist.
    pub fn slot<'a>(&self, object: &'a mut Value) -> Option<&'a mut Value> {
        self.0.iter().try_fold(object, |parent, segment| match segment {
            Segment::Key(key) => (parent.is_object() || parent.is_null()).then(|| &mut parent[key]),
            item => {
                let index = item.position_in(parent)?;
                parent.get_mut(index)
            }
        })
    }

    /// The same path with each list item chosen by its index in `object`. `None` if one is missing.
    pub fn indexed_in(&self, mut object: &Value) -> Option<Self> {
        let indexed = self.0.iter().map(|segment| match segment {
            Segment::Key(key) => {
                object = &object[key];
                Some(segment.clone())
            }
            item => {
                let index = item.position_in(object)?;
                object = &object[index];
                Some(Segment::Index(index))
            }
        });
        indexed.collect()
    }

    pub fn join(&self, rest: &[Segment]) -> Self {
        Self([&self.0, rest].concat())
    }
}

impl FromIterator<Segment> for FieldPath {
    fn from_iter<I: IntoIterator<Item = Segment>>(segments: I) -> Self {
        Self(segments.into_iter().collect())
    }
}

/// Like `spec.containers[app].resources`. A dot within a key is escaped, as in Helm's `--set`.
impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, segment)| match segment {
            Segment::Key(key) => {
                write!(f, "{}{}", if depth == 0 { "" } else { "." }, key.replace('.', "\\."))
            }
            Segment::Index(index) => write!(f, "[{index}]"),
            Segment::NamedItem(name) | Segment::NamedObject(name) => write!(f, "[{name}]"),
        })
    }
}

impl ManifestPatch {
    /// Sets `sizes` in `spec`, which lies at `pod_spec_path`. Init containers come first.
    pub fn resize(pod_spec_path: &[&str], spec: &PodSpec, sizes: &Sizes) -> Self {
        let mut sizes: Vec<_> = sizes.iter().collect();
        sizes.sort_by_key(|(container, ..)| !spec.is_init(container));
        let edits = sizes.into_iter().map(|(container, field, to)| FieldEdit {
            path: FieldPath::container_resource(pod_spec_path, spec, container, field),
            to,
        });
        Self { edits: edits.collect(), layout: Layout { flow_levels: 1, ends_with_newline: true } }
    }

    /// Sets storage requests, each as in [`FieldPath::storage_request`].
    pub fn expand<'a>(sizes: impl IntoIterator<Item = (Option<&'a str>, Quantity)>) -> Self {
        let edits = sizes.into_iter().map(|(template, size)| FieldEdit {
            path: FieldPath::storage_request(template),
            to: Some(size),
        });
        Self { edits: edits.collect(), layout: Layout { flow_levels: 2, ends_with_newline: false } }
    }

    /// Sets quantities at any paths.
    pub fn of_fields(edits: impl IntoIterator<Item = FieldEdit>) -> Self {
        let mut edits = Vec::from_iter(edits);
        edits.sort_by(|a, b| a.path.cmp(&b.path));
        Self { edits, layout: Layout { flow_levels: 0, ends_with_newline: true } }
    }

    pub fn edits(&self) -> &[FieldEdit] {
        &self.edits
    }

    pub fn is_empty(&self) -> bool {
        self.edits.is_empty()
    }

    /// Writes edits whose first `depth` segments are equal.
    fn write_block(
        &self,
        yaml: &mut String,
        edits: &[FieldEdit],
        depth: usize,
        indent: usize,
    ) -> fmt::Result {
        let (margin, list_margin) = (" ".repeat(indent), " ".repeat(indent.saturating_sub(2)));
        for (segment, group) in children(edits, depth) {
            let levels_below = group[0].path.0.len() - depth - 1;
            match segment {
                Segment::Key(key) if levels_below <= self.layout.flow_levels => {
                    writeln!(yaml, "{margin}{key}: {}", flow(group, depth + 1))?;
                    continue;
                }
                Segment::Key(key) => writeln!(yaml, "{margin}{key}:")?,
                Segment::Index(index) => writeln!(yaml, "{list_margin}- # item {index}")?,
                Segment::NamedItem(name) => {
                    writeln!(yaml, "{list_margin}- name: {}", quote_if_needed(name))?;
                }
                Segment::NamedObject(name) => {
                    writeln!(yaml, "{list_margin}- metadata: {{name: {}}}", quote(name))?;
                }
            }
            let indent = if segment.key().is_some() { indent + 2 } else { indent };
            self.write_block(yaml, group, depth + 1, indent)?;
        }
        Ok(())
    }
}

/// Groups edits by their segment at `depth`.
fn children(edits: &[FieldEdit], depth: usize) -> impl Iterator<Item = (&Segment, &[FieldEdit])> {
    let groups = edits.chunk_by(move |a, b| a.path.0.get(depth) == b.path.0.get(depth));
    groups.filter_map(move |group| Some((group[0].path.0.get(depth)?, group)))
}

fn flow(edits: &[FieldEdit], depth: usize) -> String {
    let entries: Vec<_> = children(edits, depth)
        .filter_map(|(segment, group)| {
            Some(format!("{}: {}", segment.key()?, flow(group, depth + 1)))
        })
        .collect();
    if entries.is_empty() {
        edits[0].to.map_or("null".to_owned(), |amount| amount.to_string())
    } else {
        format!("{{{}}}", entries.join(", "))
    }
}

fn quote(name: &str) -> String {
    Value::from(name).to_string()
}

/// Unquoted, a name such as `no` or `1` would not be a string in YAML.
fn quote_if_needed(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&name);
    if is_plain { name.to_owned() } else { quote(name) }
}

impl fmt::Display for ManifestPatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut yaml = String::new();
        self.write_block(&mut yaml, &self.edits, 0, 0)?;
        f.write_str(if self.layout.ends_with_newline { &yaml } else { yaml.trim_end() })
    }
}

impl Serialize for ManifestPatch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::objects::parse;

    #[test]
    fn a_resize_reads_as_a_strategic_merge_patch() {
        let spec = json!({"containers": [{"name": "app"}, {"name": "on"}], "initContainers": [{"name": "setup"}]});
        let amount = |text: &str| text.parse().ok();
        let sizes = Sizes::from_iter([
            ("app", Field::CpuRequest, amount("250m")),
            ("app", Field::MemoryRequest, amount("1Gi")),
            ("app", Field::CpuLimit, None),
            ("on", Field::MemoryLimit, amount("2Gi")),
            ("setup", Field::CpuLimit, amount("1")),
        ]);
        let patch = ManifestPatch::resize(&["spec"], &parse(&spec).unwrap(), &sizes);
        let expected = r#"spec:
  initContainers:
  - name: setup
    resources:
      limits: {cpu: 1}
  containers:
  - name: app
    resources:
      requests: {cpu: 250m, memory: 1Gi}
      limits: {cpu: null}
  - name: "on"
    resources:
      limits: {memory: 2Gi}
"#;
        assert_eq!(json!(patch), expected);
    }

    #[test]
    fn an_expansion_names_each_template() {
        let size = "5Gi".parse().unwrap();
        let expected = r#"spec:
  volumeClaimTemplates:
  - metadata: {name: "data"}
    spec:
      resources: {requests: {storage: 5Gi}}
  - metadata: {name: "logs"}
    spec:
      resources: {requests: {storage: 5Gi}}"#;
        let templates = ManifestPatch::expand([(Some("data"), size), (Some("logs"), size)]);
        assert_eq!(templates.to_string(), expected);
        let claim = ManifestPatch::expand([(None, size)]);
        assert_eq!(claim.to_string(), "spec:\n  resources: {requests: {storage: 5Gi}}");
        assert_eq!(json!(ManifestPatch::default()), "");
    }
}
