//! The files that a kustomization reads, which of them are its own, and a copy of them to build in.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use refit_files::YamlFile;
use serde_json::Value;
use tempfile::TempDir;

use super::kustomization_in;
use crate::{Error, json, scratch};

/// The lists whose entries may be other kustomizations.
const INCLUDES: [&str; 3] = ["resources", "bases", "components"];
/// So may these, and their files may name further files.
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];

/// All paths are canonical.
#[derive(Default)]
struct Tree {
    folders: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
    /// Each path that is referred to through a symbolic link, and where it leads.
    links: BTreeMap<PathBuf, PathBuf>,
    chart_folders: BTreeSet<PathBuf>,
}

impl Tree {
    /// Any text that names a file counts as a reference, so no list of Kustomize's fields is needed.
    fn add(&mut self, folder: &Path) {
        let Some(file) = kustomization_in(folder) else { return };
        if !self.folders.insert(folder.to_owned()) {
            return;
        }
        let kustomization = first_document(&file);
        self.add_files(folder, &file.file_name().unwrap_or_default().to_string_lossy().into());
        self.add_files(folder, &kustomization);
        for key in INCLUDES.iter().chain(&PLUGINS) {
            for entry in json::list(&kustomization[key]).iter().filter_map(Value::as_str) {
                match self.resolve(folder, entry) {
                    Some(other) if other.is_dir() => self.add(&other),
                    Some(plugin) if PLUGINS.contains(key) => {
                        self.add_files(folder, &first_document(&plugin));
                    }
                    _ => {}
                }
            }
        }
        if !json::list(&kustomization["helmCharts"]).is_empty() {
            let home = kustomization["helmGlobals"]["chartHome"].as_str().unwrap_or("charts");
            let home = self.resolve(folder, home).unwrap_or_else(|| folder.join(home));
            self.chart_folders.insert(home);
        }
    }

    fn add_files(&mut self, folder: &Path, document: &Value) {
        json::walk(document, &mut |_, value| {
            // A generator's file may be given as `KEY=PATH`.
            let text = value.as_str().unwrap_or_default();
            for name in [text, text.split_once('=').unwrap_or_default().1] {
                if folder.join(name).is_file()
                    && let Some(file) = self.resolve(folder, name)
                {
                    self.files.insert(file);
                }
            }
        });
    }

    /// `None` for an absolute path too, which a copy of the kustomization still finds.
    fn resolve(&mut self, folder: &Path, name: &str) -> Option<PathBuf> {
        let target =
            folder.join(name).canonicalize().ok().filter(|_| Path::new(name).is_relative())?;
        let mut spelt = folder.to_owned();
        for component in Path::new(name).components() {
            match component {
                Component::ParentDir => _ = spelt.pop(),
                Component::Normal(name) => spelt.push(name),
                _ => {}
            }
        }
        if spelt != target {
            self.links.insert(spelt, target.clone());
        }
        Some(target)
    }

    /// The files that the repository's other kustomizations read, other than by way of `root`.
    fn shared_files(&self, root: &Path) -> BTreeSet<PathBuf> {
        let mut others = Self { folders: [root.to_owned()].into(), ..Self::default() };
        let mut folders = vec![crate::repository_of(root).unwrap_or_else(|| root.to_owned())];
        while let Some(folder) = folders.pop() {
            if !self.folders.contains(&folder) {
                others.add(&folder);
            }
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let below = entries.filter(|entry| {
                entry.file_type().is_ok_and(|it| it.is_dir())
                    && !entry.file_name().to_string_lossy().starts_with('.')
            });
            folders.extend(below.map(|entry| entry.path()));
        }
        others.files
    }
}

/// Null if it cannot be read, which Kustomize will then report.
fn first_document(file: &Path) -> Value {
    let file = YamlFile::open(file).ok();
    let document = file.iter().flat_map(YamlFile::documents).find(|it| !it.is_null());
    document.cloned().unwrap_or_default()
}

/// A copy of all that a kustomization reads, with the same relative paths.
pub(super) struct Mirror {
    copy: TempDir,
    root: PathBuf,
    pub has_helm_charts: bool,
}

impl Mirror {
    /// Also returns the overlay's own files: those within `folder` that no other kustomization reads.
    pub(super) fn of(folder: &Path) -> Result<(Self, Vec<PathBuf>), Error> {
        let (root, mut tree) = (folder.canonicalize().map_err(Error::io(folder))?, Tree::default());
        // Unlike Kustomize's, this error has a line and quotes nothing.
        kustomization_in(folder).map(|file| YamlFile::open(&file)).transpose()?;
        tree.add(&root);
        let shared = tree.shared_files(&root);
        let own = tree.files.difference(&shared);
        let own =
            own.filter_map(|file| Some(folder.join(file.strip_prefix(&root).ok()?))).collect();

        let has_helm_charts = !tree.chart_folders.is_empty();
        let mirror = Self { copy: scratch::folder()?, root, has_helm_charts };
        let charts = tree.chart_folders.iter().flat_map(|it| scratch::files_below(it)).flatten();
        for file in tree.files.into_iter().chain(charts) {
            scratch::copy(&file, &mirror.copy_of(&file))?;
        }
        for (link, target) in &tree.links {
            let (link, target) = (mirror.copy_of(link), mirror.copy_of(target));
            scratch::link(&target, &link).map_err(Error::io(link))?;
        }
        Ok((mirror, own))
    }

    /// Calls `build` with the copy's folder, while these files have these contents in it.
    pub(super) fn with_contents<'a, T>(
        &self,
        contents: impl IntoIterator<Item = (&'a Path, Vec<u8>)>,
        build: impl FnOnce(&Path) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut replaced = Vec::new();
        for (file, content) in contents {
            let copy = self.copy_of(&file.canonicalize().map_err(Error::io(file))?);
            scratch::write(&copy, content)?;
            replaced.push((file, copy));
        }
        let result = build(&self.copy_of(&self.root));
        replaced.iter().try_for_each(|(file, copy)| scratch::copy(file, copy))?;
        result
    }

    fn copy_of(&self, path: &Path) -> PathBuf {
        let names = path.components().filter(|it| matches!(it, Component::Normal(_)));
        self.copy.path().join(names.collect::<PathBuf>())
    }
}
