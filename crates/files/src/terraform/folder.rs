//! Which files of a folder Terraform reads, and as what.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Error;

/// How far down to look for files like `envs/prod/eu.tfvars`.
const VALUES_DEPTH: usize = 3;

pub(super) const MAX_FOLDERS: usize = 100_000;

pub(super) const TERRAGRUNT: &str = "terragrunt.hcl";

/// Among the files that set variables automatically, the later role wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Configuration,
    Override,
    /// `.tf.json`, and the `.tofu` files that only one of the two tools reads.
    Unsupported,
    /// Read only when named by `-var-file`.
    OptionalValues,
    MainValues,
    AutoValues,
}

/// In order of precedence, lowest first.
pub(super) fn files(dir: &Path) -> Result<Vec<(Role, PathBuf)>, Error> {
    let entries = entries(dir).map_err(|error| Error::unreadable(dir.display(), &error))?;
    let mut files = Vec::new();
    for path in entries {
        if path.is_file() {
            files.extend(role(&path).map(|role| (role, path)));
        } else {
            add_values_below(&path, VALUES_DEPTH, &mut files);
        }
    }
    files.sort();
    Ok(files)
}

/// The folders at and below `top`, other than hidden ones and links, or `None` if there are too many.
pub(super) fn all_below(top: &Path) -> Option<Vec<PathBuf>> {
    let (mut folders, mut next) = (vec![top.to_owned()], 0);
    while let Some(folder) = folders.get(next) {
        let inside = fs::read_dir(folder).into_iter().flatten().flatten();
        let inside = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        let inside = inside.map(|entry| entry.path());
        folders.extend(inside.filter(|path| !is_hidden(path) && !path.ends_with("node_modules")));
        if folders.len() > MAX_FOLDERS {
            return None;
        }
        next += 1;
    }
    folders.sort();
    Some(folders)
}

/// The `.tf` files of a folder, or none if it cannot be read.
pub(super) fn configuration_in(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = entries(dir).unwrap_or_default().into_iter();
    entries.filter(|path| role(path) == Some(Role::Configuration) && path.is_file())
}

pub(super) fn add_values_below(dir: &Path, depth: usize, files: &mut Vec<(Role, PathBuf)>) {
    // A folder with configuration of its own has variables of its own.
    let is_root = || dir.join(TERRAGRUNT).is_file() || configuration_in(dir).next().is_some();
    if depth == 0 || is_hidden(dir) || is_root() {
        return;
    }
    for path in entries(dir).unwrap_or_default() {
        if !path.is_file() {
            add_values_below(&path, depth - 1, files);
        } else if role(&path) >= Some(Role::OptionalValues) {
            files.push((Role::OptionalValues, path));
        }
    }
}

fn entries(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect()
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn role(path: &Path) -> Option<Role> {
    let name = path.file_name()?.to_string_lossy();
    let without_json = name.strip_suffix(".json");
    let (stem, extension) = without_json.unwrap_or(&name).rsplit_once('.')?;
    Some(match extension {
        "tfvars" if stem == "terraform" => Role::MainValues,
        "tfvars" if stem.strip_suffix(".auto").is_some() => Role::AutoValues,
        "tfvars" => Role::OptionalValues,
        _ if is_hidden(path) => return None,
        "tf" if without_json.is_some() => Role::Unsupported,
        "tf" if stem == "override" || stem.ends_with("_override") => Role::Override,
        "tf" => Role::Configuration,
        "tofu" => Role::Unsupported,
        _ => return None,
    })
}
