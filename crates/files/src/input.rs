//! Reads snapshots, manifests and configuration files, and checks that they hold Kubernetes objects.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Cursor;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use refit_model::objects::{Pod, Typed, parse};
use refit_model::progress::{Progress, Unit};
use refit_model::snapshot::{Info, KINDS, Snapshot};
use refit_model::{Kind, ObjectRef, Version, words};
use serde_json::Value;

use crate::fault::{Fault, Problem};
use crate::item::{Item, TypeMeta};
use crate::limits::{Budget, ensure_memory};
use crate::source::{self, Source, files_in, name_of};
use crate::validation::{self, Invalid};
use crate::window::Window;
use crate::{Error, documents};

/// A snapshot, from `refit snapshot` or `kubectl get -o json|yaml`. Of two copies of an object, the
/// first counts.
pub fn read_snapshot(path: &Path) -> Result<Snapshot, Error> {
    read_objects(path, &[]).map(|(snapshot, _)| snapshot)
}

/// As [`read_snapshot`], but passes each pod to `take_pod` and does not keep it. Duplicate pods are
/// passed too.
pub fn read_snapshot_with(
    path: &Path,
    mut take_pod: impl FnMut(&mut Snapshot, Pod),
) -> Result<Snapshot, Error> {
    read(path, &[], &mut take_pod).map(|(snapshot, _)| snapshot)
}

/// A snapshot, and the raw JSON of each object that has the kind and name of one of `manifests`.
pub fn read_objects(
    path: &Path,
    manifests: &[Value],
) -> Result<(Snapshot, BTreeMap<ObjectRef, Value>), Error> {
    let mut seen = HashSet::new();
    read(path, manifests, &mut |snapshot, pod| {
        if seen.insert(pod.key()) {
            snapshot.assume_pod(pod);
        }
    })
}

fn read(
    path: &Path,
    manifests: &[Value],
    take_pod: &mut dyn FnMut(&mut Snapshot, Pod),
) -> Result<(Snapshot, BTreeMap<ObjectRef, Value>), Error> {
    let wanted = manifests.iter().map(ObjectRef::of);
    let wanted: HashSet<_> = wanted.map(|object| (object.kind, object.name)).collect();
    let (mut snapshot, mut objects) = (empty_snapshot(path), BTreeMap::new());
    let mut seen = HashSet::new();
    let mut is_new = |kind, ObjectRef { namespace, name, .. }: &ObjectRef| {
        seen.insert((kind, format!("{namespace}/{name}")))
    };
    let (mut budget, mut seen_custom) = (Budget::SNAPSHOT, BTreeSet::new());
    for_each_object(Input::Path { path, recursive: true }, true, &mut budget, |place, found| {
        let found = found.with_default_namespace();
        let object = found.object();
        if !wanted.is_empty() && wanted.contains(&(object.kind.clone(), object.name.clone())) {
            let whole = place.item.value().map_err(|fault| Invalid::shape(fault.problem))?;
            let whole = with_default_namespace(whole.unwrap_or_default());
            objects.entry(object.clone()).or_insert(whole);
        }
        let kind = found.kind();
        kind.into_iter().for_each(|kind| snapshot.note_seen(kind));
        match (found, kind) {
            (Found::Typed(Typed::Pod(pod)), _) => take_pod(&mut snapshot, *pod),
            (Found::Object(pod), Some(Kind::Pod)) => {
                take_pod(&mut snapshot, parse(&pod).map_err(Invalid::shape)?);
            }
            (_, Some(kind)) if !is_new(kind, &object) => {}
            (Found::Object(custom), None) if !Info::describes(&custom) => {
                if seen_custom.insert((custom["apiVersion"].to_string(), object)) {
                    snapshot.add(&custom).map_err(Invalid::shape)?;
                }
            }
            (_, None) if snapshot.info.is_some() => {}
            (Found::Typed(typed), _) => snapshot.assume_typed(typed),
            (Found::Info(info), _) => snapshot.info = Some(*info),
            (Found::Object(other), _) => snapshot.add(&other).map_err(Invalid::shape)?,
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
    manifests_of(paths.iter().map(|path| Input::Path { path, recursive }))
}

/// As [`read_manifests`], for what a program printed. `name` stands for the text in an error.
pub fn read_manifests_in(name: &str, text: &str) -> Result<Manifests, Error> {
    manifests_of([Input::Text { name, text }])
}

fn manifests_of<'a>(inputs: impl IntoIterator<Item = Input<'a>>) -> Result<Manifests, Error> {
    let (mut manifests, mut positions) = (Manifests::default(), BTreeMap::new());
    let mut budget = Budget::MANIFESTS;
    for input in inputs {
        for_each_object(input, false, &mut budget, |place, found| {
            let Found::Object(mut manifest) = found else { return Ok(()) };
            // To kubectl an empty namespace is none, as a chart renders it for an unset value.
            if let Some(metadata) = manifest.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.retain(|key, value| key != "namespace" || *value != "");
            }
            Snapshot::default().add(&manifest).map_err(Invalid::shape)?;
            let (object, objects) = (ObjectRef::of(&manifest), &mut manifests.objects);
            if let Some(problem) = validation::validate(&manifest)? {
                manifests.unknown_field.get_or_insert_with(|| place.error(&object, &problem));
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

enum Found {
    Typed(Typed),
    Info(Box<Info>),
    Object(Value),
}

impl Found {
    /// `None` for an empty document.
    fn of(item: &mut Item<'_>, is_typed: bool) -> Result<Option<Self>, Fault> {
        if let Some(typed) = item.typed.take() {
            return Ok(Some(Self::Typed(typed)));
        }
        let TypeMeta { api_version, kind } = &item.type_meta;
        if !is_typed || !Info::has_type(api_version.as_deref(), kind.as_deref()) {
            return Ok(item.value()?.map(Self::Object));
        }
        // It has a few bytes of text, and a map, for every pod.
        ensure_memory(8 * item.text.len())?;
        match Info::from_json(item.text) {
            Ok(info) => Ok(Some(Self::Info(Box::new(info)))),
            Err(problem) => match item.value() {
                Ok(object) => Ok(object.map(Self::Object)),
                Err(_) => Err(Problem::Invalid(problem.to_string()).at(item.line)),
            },
        }
    }

    fn kind(&self) -> Option<Kind> {
        match self {
            Self::Typed(typed) => Some(typed.kind()),
            Self::Info(_) => None,
            Self::Object(object) => Kind::of(object),
        }
    }

    fn object(&self) -> ObjectRef {
        match self {
            Self::Typed(typed) => typed.metadata().object(typed.kind()),
            Self::Info(_) => ObjectRef::of(&Value::Null),
            Self::Object(object) => ObjectRef::of(object),
        }
    }

    fn with_default_namespace(self) -> Self {
        match self {
            Self::Object(object) => Self::Object(with_default_namespace(object)),
            other => other,
        }
    }
}

/// Where an object was read.
struct Place<'a> {
    file: &'a str,
    item: &'a Item<'a>,
}

impl Place<'_> {
    fn error(&self, object: &ObjectRef, problem: &Invalid) -> Error {
        self.item.fault(object, problem).in_file(self.file)
    }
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

#[derive(Clone, Copy)]
enum Input<'a> {
    Path { path: &'a Path, recursive: bool },
    Text { name: &'a str, text: &'a str },
}

/// Without `is_typed`, every object comes as [`Found::Object`].
fn for_each_object(
    input: Input<'_>,
    is_typed: bool,
    budget: &mut Budget,
    mut take: impl FnMut(&Place<'_>, Found) -> Result<(), Invalid>,
) -> Result<(), Error> {
    let (path, files) = match input {
        Input::Path { path, recursive } => (path, files_in(path, recursive)?),
        Input::Text { name, .. } => (Path::new(name), vec![name.into()]),
    };
    let mut is_empty = true;
    let unit = Unit::Bytes { total: source::total_length(&files) };
    let progress = Rc::new(Progress::new(name_of(path), unit));
    for file in files {
        let (name, mut number) = (name_of(&file), 0);
        let mut take_item = |mut item: Item<'_>| {
            let Some(found) = Found::of(&mut item, is_typed)? else { return Ok(()) };
            (is_empty, number) = (false, number + 1);
            if let Found::Object(object) = &found {
                identify(number, object)
                    .map_err(|message| Problem::Invalid(message).at(item.line))?;
            }
            let is_kept = !is_typed || found.kind().is_some_and(|kind| KINDS.contains(&kind));
            budget.charge(item.text.len(), is_kept)?;
            let object = found.object();
            take(&Place { file: &name, item: &item }, found)
                .map_err(|problem| item.fault(&object, &problem))
        };
        let text = match input {
            Input::Path { .. } => source::stream(&file, progress.clone()).map_err(Fault::from),
            Input::Text { text, .. } => Ok(Window::decoding(Cursor::new(text.to_owned()))),
        };
        let read = text.and_then(|text| documents::for_each(text, is_typed, &mut take_item));
        read.map_err(|fault| fault.in_file(&name))?;
    }
    if is_empty {
        return Err(Error::new(name_of(path), None, "holds no Kubernetes objects"));
    }
    Ok(())
}

/// Says why the file's object of that number is not a Kubernetes object, if it is not.
fn identify(number: usize, object: &Value) -> Result<(), String> {
    if object["kind"] == "Kustomization"
        && object["apiVersion"].to_string().contains("kustomize.config")
    {
        return Err("this is a kustomization; give its folder to `refit apply -k`, or pipe in `kustomize build` with -f -".to_owned());
    }
    if let Some(meant) = misspelt_kind(object) {
        return Err(format!("there is no kind {}; did you mean {meant}?", object["kind"]));
    }
    let is_name =
        |kind: &str| kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    if !object["kind"].as_str().is_none_or(is_name) {
        return Err(format!(
            "the kind of object {number} may have only ASCII letters, digits and hyphens"
        ));
    }
    let metadata = &object["metadata"];
    let name = metadata.get("name").or(metadata.get("generateName")).unwrap_or(&Value::Null);
    let fields =
        [("apiVersion", &object["apiVersion"]), ("kind", &object["kind"]), ("metadata.name", name)];
    match fields.into_iter().find(|(_, value)| value.as_str().is_none_or(str::is_empty)) {
        Some((field, _)) if !Info::describes(object) => {
            Err(format!("object {number} has no {field}, so it is not a Kubernetes object"))
        }
        _ => Ok(()),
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
