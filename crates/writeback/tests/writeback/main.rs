//! Edits of manifests, overlays and values, with the real helm and kustomize.

mod helm;
mod kustomize;
mod manifests;
mod partial;
mod releases;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use refit_model::manifest::{FieldPath, Segment};
use refit_model::objects::{INSTANCE_LABEL, Meta, parse};
use refit_model::source_edit::SourceEdit;
use refit_model::{ObjectRef, Quantity};
use refit_testkit::{Tool, tool};
use refit_writeback::{Destination, Programs, prepare};
use serde_json::json;

/// It is in the tests' values and Secrets, and must be in no diff and no error.
const SECRET: &str = "hunter2";

/// A Git checkout. In a file's text, `«old¦new»` marks the only bytes that an edit may change.
struct Checkout {
    folder: tempfile::TempDir,
    files: BTreeMap<String, String>,
}

impl Checkout {
    fn new(files: &[(&str, &str)]) -> Self {
        let checkout = Self { folder: tempfile::tempdir().unwrap(), files: BTreeMap::new() };
        checkout.with(&[(".git/HEAD", "")]).with(files)
    }

    fn with(mut self, files: &[(&str, &str)]) -> Self {
        for (name, marked) in files {
            fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
            fs::write(self.path(name), side(marked, 0)).unwrap();
            self.files.insert((*name).to_owned(), (*marked).to_owned());
        }
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn at(&self, name: &str) -> Destination {
        let [helm, kustomize] = [Tool::Helm, Tool::Kustomize].map(|it| tool(it).unwrap());
        let programs = Programs { helm, kustomize, ..Programs::default() };
        Destination { path: self.path(name), programs, ..Destination::default() }
    }

    /// Exactly the marked bytes must change. Returns the diff.
    #[track_caller]
    fn assert_edits(&self, to: &Destination, edits: &[SourceEdit]) -> String {
        let edit = prepare(to, edits).unwrap_or_else(|error| panic!("{error}\n{:#?}", self.files));
        self.assert_files(0);
        edit.save().unwrap();
        self.assert_files(1);
        assert!(!edit.diff().contains(SECRET), "{}", edit.diff());
        edit.diff()
    }

    #[track_caller]
    fn assert_refuses(&self, to: &Destination, edits: &[SourceEdit], phrases: &[&str]) {
        let error = match prepare(to, edits) {
            Ok(edit) => panic!("it was not refused:\n{}", edit.diff()),
            Err(error) => error.to_string(),
        };
        assert!(phrases.iter().all(|phrase| error.contains(phrase)), "{error}");
        assert!(!error.contains(SECRET), "{error}");
        self.assert_files(0);
    }

    #[track_caller]
    fn assert_files(&self, which: usize) {
        for (name, marked) in &self.files {
            assert_eq!(fs::read_to_string(self.path(name)).unwrap(), side(marked, which), "{name}");
        }
    }
}

fn side(marked: &str, which: usize) -> String {
    let parts = marked.split(['«', '»']).enumerate();
    parts
        .map(|(at, part)| if at % 2 == 0 { part } else { part.split('¦').nth(which).unwrap() })
        .collect()
}

/// An object of release `shop`, in namespace `prod`, as `Kind/name`.
fn live(object: &str) -> (ObjectRef, Meta) {
    let (kind, name) = object.split_once('/').unwrap();
    let meta = parse(&json!({"namespace": "prod", "labels": {INSTANCE_LABEL: "shop"}})).unwrap();
    (ObjectRef { kind: kind.into(), namespace: "prod".into(), name: name.into() }, meta)
}

/// `change` is like `1Gi>2Gi`, or `>2Gi` for a field that is absent.
fn amount(object: &str, path: FieldPath, change: &str) -> SourceEdit {
    let ((object, meta), (from, to)) = (live(object), change.split_once('>').unwrap());
    SourceEdit::new::<Quantity>(object, &meta, path, from.parse().ok(), to.parse().unwrap())
}

/// Like `Deployment/web app limits.cpu 1>2`. A container named `init` is an init container.
fn resize(edit: &str) -> SourceEdit {
    let [object, container, field, change] = edit.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{edit}")
    };
    let list = if container == "init" { "initContainers" } else { "containers" };
    let containers = FieldPath::default().keys(&["spec", "template", "spec", list]);
    let resources = containers.item(Segment::NamedItem(container.into())).keys(&["resources"]);
    amount(object, resources.keys(&field.split('.').collect::<Vec<_>>()), change)
}

fn expand(object: &str, change: &str) -> SourceEdit {
    amount(object, FieldPath::storage_request(Some("data")), change)
}

fn set(object: &str, path: &str, from: serde_json::Value, to: serde_json::Value) -> SourceEdit {
    let ((object, meta), keys) = (live(object), path.split('.').collect::<Vec<_>>());
    SourceEdit::new(object, &meta, FieldPath::default().keys(&keys), Some(from), to)
}
