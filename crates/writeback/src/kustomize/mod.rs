//! A Kustomize overlay. Its own patch or resource is edited where one decides the field, and
//! otherwise it gets a new patch. Its bases are never edited.

mod own_files;
mod patch;
mod tree;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use refit_files::{ManifestEdit, YamlFile};
use refit_model::words;
use serde_json::Value;

use self::own_files::OwnFiles;
use self::patch::Style;
use self::tree::Mirror;
use crate::probe::{self, Candidates, Trace};
use crate::rendered::{Change, Rendered};
use crate::{Error, Programs, Source, json, program};

const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

fn kustomization_in(folder: &Path) -> Option<PathBuf> {
    FILE_NAMES.iter().map(|name| folder.join(name)).find(|file| file.is_file())
}

/// The Kustomize folder that `path` names, directly or by its kustomization.
pub(crate) fn folder_of(path: &Path) -> Option<&Path> {
    let is_kustomization = FILE_NAMES.iter().any(|name| path.ends_with(name));
    let folder = if is_kustomization { crate::parent_of(path) } else { path };
    kustomization_in(folder).map(|_| folder)
}

/// What `kubectl apply -k` would apply, as YAML.
pub fn build(folder: &Path, programs: &Programs) -> Result<String, Error> {
    let folder = folder_of(folder).ok_or_else(|| Error::NoKustomization(folder.to_owned()))?;
    let absolute = std::path::absolute(folder).map_err(Error::io(folder))?;
    Ok(String::from_utf8_lossy(&run(programs, &absolute, &[], folder)?).into_owned())
}

fn run(
    programs: &Programs,
    folder: &Path,
    flags: &[String],
    shown: &Path,
) -> Result<Vec<u8>, Error> {
    let attempt = |program: &Path, verb: &str| {
        let output = program::run(Command::new(program).arg(verb).arg(folder).args(flags), "")?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let name = program.file_stem().unwrap_or_default().display();
        Err(Error::Failed {
            command: format!("{name} {verb} {}", words::shell_word(&shown.to_string_lossy())),
            detail: "; run it to see why, as its message may quote secrets".to_owned(),
        })
    };
    let is_missing = |result: &Result<_, _>| matches!(result, Err(Error::Program { source, .. }) if source.kind() == ErrorKind::NotFound);
    let first = attempt(&programs.kustomize, "build");
    if !is_missing(&first) {
        return first;
    }
    let second = attempt(&programs.kubectl, "kustomize");
    if is_missing(&second) { first } else { second }
}

pub(crate) struct Overlay<'a> {
    folder: &'a Path,
    programs: &'a Programs,
    mirror: Mirror,
    own: OwnFiles,
    rendered: Rendered,
}

impl<'a> Overlay<'a> {
    /// With `only`, no other file is edited.
    pub(crate) fn open(
        folder: &'a Path,
        only: Option<&Path>,
        programs: &'a Programs,
    ) -> Result<Self, Error> {
        let (mirror, mut files) = Mirror::of(folder)?;
        if let Some(only) = only {
            files.retain(|file| file.canonicalize().ok() == only.canonicalize().ok());
        }
        let rendered = Rendered::new(folder.display().to_string(), []);
        let mut overlay = Self { folder, programs, mirror, own: OwnFiles::open(&files), rendered };
        overlay.rendered = overlay.render([])?;
        Ok(overlay)
    }

    /// Builds it with these contents in place of its own files'.
    fn render<'f>(
        &self,
        contents: impl IntoIterator<Item = (&'f Path, Vec<u8>)>,
    ) -> Result<Rendered, Error> {
        // Flux always builds without the restriction, and Argo CD often does.
        let mut flags = vec!["--load-restrictor=LoadRestrictionsNone".to_owned()];
        if self.mirror.has_helm_charts {
            flags.push("--enable-helm".to_owned());
            flags.push(format!("--helm-command={}", self.programs.helm.display()));
        }
        let build = |copy: &Path| run(self.programs, copy, &flags, self.folder);
        Rendered::parse(&self.rendered.place, &self.mirror.with_contents(contents, build)?)
    }

    /// The changes that an own file decides, made in its content, and the rest.
    fn edit_in_place<'c>(&self, changes: &'c [Change]) -> (Value, Vec<&'c Change>) {
        let (own, before) = (&self.own, &self.rendered);
        let mut content = own.content.clone();
        let mut left: Vec<_> = changes.iter().filter(|change| !change.is_made_in(before)).collect();
        left.retain(|change| {
            let key = (!probe::has_marker(change))
                .then(|| probe::only_key_with_value(&own.content, before, change));
            !key.flatten().is_some_and(|key| json::set(&mut content, &key, change.manifest_value()))
        });
        let with_value = |left: &[&Change]| probe::keys_with_value(&own.content, before, left);
        let absent = |left: &[&Change]| own.keys_to_add(before, left);
        for search in [&with_value as &dyn Fn(&[&Change]) -> Candidates, &absent] {
            let trace =
                Trace::run(before, &search(&left), |marks| self.render(own.marked(marks)).ok());
            left.retain(|change| {
                let key = trace.own_key(change, changes);
                !key.is_some_and(|key| json::set(&mut content, key, change.manifest_value()))
            });
        }
        (content, left)
    }

    fn add_patches(
        &self,
        files: &mut [YamlFile],
        left: &[&Change],
        style: Style,
    ) -> Result<(), Error> {
        let Some(first) = left.first() else { return Ok(()) };
        let own_path = kustomization_in(self.folder);
        let file = files.iter_mut().find(|file| Some(file.path()) == own_path.as_deref());
        let file = file.ok_or_else(|| self.rendered.no_key(&first.field))?;
        let mut by_object = BTreeMap::<_, Vec<_>>::new();
        for change in left {
            // It is a whole values file, which may hold secrets.
            if change.to.to_json().as_str().is_some_and(|text| text.contains('\n')) {
                return Err(self.rendered.no_key(&change.field));
            }
            by_object.entry(&change.field.object).or_default().push(*change);
        }
        let mut documents = file.documents().to_vec();
        let kustomization = documents.iter_mut().find(|it| it.is_object());
        let kustomization = kustomization.ok_or_else(|| self.rendered.no_key(&first.field))?;
        let added = by_object.into_iter().map(|(name, changes)| {
            patch::entry(kustomization, self.rendered.object(name), &changes, style)
        });
        let patches = json::list(&kustomization["patches"]).iter().cloned().chain(added).collect();
        kustomization["patches"] = patches;
        Ok(file.rewrite(&documents)?)
    }

    fn prove(&self, files: &[YamlFile], changes: &[Change]) -> Result<(), Error> {
        let after = self.render(files.iter().map(|file| (file.path(), file.to_bytes())))?;
        let side_effects = self.rendered.side_effects(&after, changes, || self.render([]))?;
        self.rendered.prove(&after, changes, &side_effects)
    }
}

impl Source for Overlay<'_> {
    fn rendered(&self) -> &Rendered {
        &self.rendered
    }

    fn edit(&self, changes: &[Change]) -> Result<ManifestEdit, Error> {
        if changes.iter().all(|change| change.is_made_in(&self.rendered)) {
            return Ok(ManifestEdit::from_iter([]));
        }
        let (content, left) = self.edit_in_place(changes);
        let attempt = |style| {
            let mut files = self.own.edited(&content)?;
            self.add_patches(&mut files, &left, style)?;
            self.prove(&files, changes)?;
            Ok(files.into_iter().collect())
        };
        match attempt(Style::MergeIfSafe) {
            Err(_) if !left.is_empty() => attempt(Style::Operations),
            result => result,
        }
    }
}
