//! Reads snapshots, manifests and configuration files, and checks that they hold Kubernetes objects.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use refit_model::objects::{Pod, parse};
use refit_model::snapshot::{Info, Snapshot};
use refit_model::{Kind, ObjectRef, Version, words};
use serde_json::Value;

use crate::source::{Source, files_in, name_of};
use crate::validation::{self, Invalid};
use crate::{Error, documents, locate, pod_list};

/// A snapshot, from `refit snapshot` or `kubectl get -o json|yaml`. Of two copies of an object, the
/// first counts.
pub fn read_snapshot(path: &Path) -> Result<Snapshot, Error> {
    let mut seen = BTreeSet::new();
    read_snapshot_with(path, |snapshot, pod| {
        if seen.insert(pod.object()) {
            snapshot.assume_pod(pod)
        }
    })
}

/// As [`read_snapshot`], but passes each pod to `take_pod` and does not keep it. Duplicate pods are
/// passed too.
pub fn read_snapshot_with(
    path: &Path,
    mut take_pod: impl FnMut(&mut Snapshot, Pod),
) -> Result<Snapshot, Error> {
    let (mut snapshot, mut seen) = (empty_snapshot(path), BTreeSet::new());
    for_each_item(path, true, true, |_, item| {
        let pod = match item {
            Item::Pod(pod) => *pod,
            Item::Object(object) => match with_default_namespace(object) {
                pod if Kind::of(&pod) == Some(Kind::Pod) => parse(&pod).map_err(Invalid::shape)?,
                other if seen.insert((Kind::of(&other), ObjectRef::of(&other))) => {
                    return snapshot.add(&other).map_err(Invalid::shape);
                }
                _ => return Ok(()),
            },
        };
        snapshot.note_seen(Kind::Pod);
        take_pod(&mut snapshot, pod);
        Ok(())
    })?;
    Ok(snapshot)
}

/// A snapshot, and the raw JSON of each of its objects.
pub fn read_objects(path: &Path) -> Result<(Snapshot, BTreeMap<ObjectRef, Value>), Error> {
    let (mut snapshot, mut objects) = (empty_snapshot(path), BTreeMap::new());
    for_each_item(path, true, false, |_, item| {
        let Item::Object(object) = item else { return Ok(()) };
        let object = with_default_namespace(object);
        if let std::collections::btree_map::Entry::Vacant(slot) =
            objects.entry(ObjectRef::of(&object))
        {
            snapshot.add(&object).map_err(Invalid::shape)?;
            slot.insert(object);
        }
        Ok(())
    })?;
    Ok((snapshot, objects))
}

/// Manifests whose values the API server would accept.
#[derive(Debug, Default)]
pub struct Manifests {
    pub objects: Vec<Value>,
    /// The first field that Kubernetes does not have, up to 1.37.
    unknown_field: Option<Error>,
}

impl Manifests {
    /// An unknown field is bad input. If the cluster is newer than refit, it is returned as a warning.
    pub fn check_fields(&mut self, cluster: Option<Version>) -> Result<Option<Error>, Error> {
        match self.unknown_field.take() {
            Some(error) if cluster.is_none_or(|version| version <= Version::V1_37) => Err(error),
            warning => Ok(warning),
        }
    }
}

/// Manifests to apply. Of two copies of an object the last counts, as with `kubectl apply`.
pub fn read_manifests(paths: &[PathBuf], recursive: bool) -> Result<Manifests, Error> {
    let (mut manifests, mut positions) = (Manifests::default(), BTreeMap::new());
    for path in paths {
        for_each_item(path, recursive, false, |source, item| {
            let Item::Object(mut manifest) = item else { return Ok(()) };
            // To kubectl an empty namespace is none, as a chart renders it for an unset value.
            if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.retain(|key, value| key != "namespace" || *value != "");
            }
            Snapshot::default().add(&manifest).map_err(Invalid::shape)?;
            let (object, objects) = (ObjectRef::of(&manifest), &mut manifests.objects);
            if let Some(problem) = validation::validate(&manifest)? {
                manifests.unknown_field.get_or_insert_with(|| error_in(source, &object, &problem));
            }
            // Each manifest with only a `generateName` makes an object of its own.
            let is_named = !object.name.is_empty();
            let key = (object, manifest["apiVersion"].to_string());
            let position = *positions.entry(key).or_insert(objects.len());
            match objects.get_mut(position).filter(|_| is_named) {
                Some(earlier) => *earlier = manifest,
                None => objects.push(manifest),
            }
            Ok(())
        })?;
    }
    Ok(manifests)
}

/// A file of one document that need not be an object with a name, such as a component's settings.
pub fn read_document(path: &Path) -> Result<Value, Error> {
    let source = Source::read(path)?;
    let documents: Result<[Value; 1], _> =
        documents::objects(&source)?.collect::<Vec<_>>().try_into();
    documents
        .map(|[only]| only)
        .map_err(|found| source.error(None, format!("holds {} documents; give one", found.len())))
}

fn with_default_namespace(mut object: Value) -> Value {
    if Kind::of(&object).is_some_and(Kind::is_namespaced)
        && object["metadata"]["namespace"].as_str().is_none_or(str::is_empty)
    {
        object["metadata"]["namespace"] = "default".into();
    }
    object
}

enum Item {
    Pod(Box<Pod>),
    Object(Value),
}

/// `kubectl cluster-info dump` writes a folder for each namespace that it dumps. Every cluster has
/// kube-node-lease, which it leaves out unless it is told to take all.
fn empty_snapshot(path: &Path) -> Snapshot {
    let holds = |folder: &Path, name| {
        ["json", "yaml"].iter().any(|end| folder.join(name).with_extension(end).is_file())
    };
    let folders = path.read_dir().into_iter().flatten().flatten();
    let dumped = folders.filter(|entry| holds(&entry.path(), "pods") && holds(path, "nodes"));
    let namespaces: BTreeSet<String> =
        dumped.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let mut snapshot = Snapshot::default();
    snapshot.dumped_namespaces =
        Some(namespaces).filter(|names| !names.is_empty() && !names.contains("kube-node-lease"));
    snapshot
}

fn error_in(source: &Source, object: &ObjectRef, problem: &Invalid) -> Error {
    source.error(
        locate::line_of(source, object, &problem.to_string()),
        format!("{object}: {problem}"),
    )
}

/// With `typed_pods`, the pods of a JSON `List` come as [`Item::Pod`].
fn for_each_item(
    path: &Path,
    recursive: bool,
    typed_pods: bool,
    mut take: impl FnMut(&Source, Item) -> Result<(), Invalid>,
) -> Result<(), Error> {
    let mut is_empty = true;
    for file in files_in(path, recursive)? {
        let source = Source::read(&file)?;
        for (index, item) in items(&source, typed_pods)?.enumerate() {
            is_empty = false;
            let item = item?;
            let named = match &item {
                Item::Object(object) => Some(identify(&source, index, object)?),
                Item::Pod(_) => None,
            };
            take(&source, item).map_err(|problem| match named {
                Some(named) => error_in(&source, &named, &problem),
                None => source.error(locate::line_of_nth(&source, index), problem),
            })?;
        }
    }
    if is_empty {
        return Err(Error::new(name_of(path), None, "holds no Kubernetes objects"));
    }
    Ok(())
}

type Items<'a> = Box<dyn Iterator<Item = Result<Item, Error>> + 'a>;

fn items(source: &Source, typed_pods: bool) -> Result<Items<'_>, Error> {
    let is_wanted = typed_pods && documents::is_json(&source.text);
    let Some(texts) = is_wanted.then(|| pod_list::items(&source.text)).flatten() else {
        return Ok(Box::new(documents::objects(source)?.map(Item::Object).map(Ok)));
    };
    Ok(Box::new(texts.into_iter().flat_map(|text| match pod_list::as_pod(text) {
        Some(pod) => vec![Ok(Item::Pod(Box::new(pod)))],
        None => match documents::objects_in_item(source, text) {
            Ok(objects) => objects.into_iter().map(Item::Object).map(Ok).collect(),
            Err(error) => vec![Err(error)],
        },
    })))
}

fn identify(source: &Source, index: usize, object: &Value) -> Result<ObjectRef, Error> {
    if object["kind"] == "Kustomization"
        && object["apiVersion"].to_string().contains("kustomize.config")
    {
        return Err(
            source.error(None, "this is a kustomization; pipe in `kustomize build` with -f -")
        );
    }
    if let Some(meant) = misspelt_kind(object) {
        let message = format!("there is no kind {}; did you mean {meant}?", object["kind"]);
        return Err(source.error(locate::line_of_nth(source, index), message));
    }
    let is_name =
        |kind: &str| kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !object["kind"].as_str().is_none_or(is_name) {
        let message = format!(
            "the kind of object {} may have only ASCII letters, digits and hyphens",
            index + 1
        );
        return Err(source.error(locate::line_of_nth(source, index), message));
    }
    let metadata = &object["metadata"];
    let name = metadata.get("name").or(metadata.get("generateName")).unwrap_or(&Value::Null);
    let fields =
        [("apiVersion", &object["apiVersion"]), ("kind", &object["kind"]), ("metadata.name", name)];
    match fields.into_iter().find(|(_, value)| value.as_str().is_none_or(str::is_empty)) {
        Some((field, _)) if !Info::describes(object) => {
            let message =
                format!("object {} has no {field}, so it is not a Kubernetes object", index + 1);
            Err(source.error(locate::line_of_nth(source, index), message))
        }
        _ => Ok(ObjectRef::of(object)),
    }
}

/// Unknown kinds are skipped, so a typo in a known one would otherwise go unnoticed.
fn misspelt_kind(object: &Value) -> Option<Kind> {
    let typed = object["kind"].as_str().filter(|_| Kind::of(object).is_none())?;
    let near = Kind::ALL.iter().copied().filter(|kind| words::is_one_slip_from(typed, kind.name()));
    Kind::from_argument(typed)
        .into_iter()
        .chain(near)
        .find(|kind| object["apiVersion"] == kind.api_version())
}
