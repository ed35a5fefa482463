//! The ways in which the same files are applied: with other files of values, from other root
//! modules, by other Terragrunt units, or in other workspaces.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use super::Target;
use super::eval::{Evaluation, evaluate};
use super::files::{Blocker, Files, Format, canonical, shown};
use super::folder::{self, MAX_FOLDERS, Role, TERRAGRUNT};
use super::syntax::Expr;
use crate::Error;

/// Outside a repository, how far up to look for a caller, as from `modules/azure/aks`.
const CALLER_DEPTH: usize = 3;

/// In the names of files of values that are there to be copied.
const SAMPLES: [&str; 3] = ["example", "sample", "template"];

/// Stands for the workspaces whose names only a remote backend knows.
const UNNAMED_WORKSPACE: &str = "<other>";

/// One way to run Terraform, which has a state of its own.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Environment {
    pub root: Root,
    pub var_files: Vec<PathBuf>,
    /// `None` for the one that is selected.
    pub workspace: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Root {
    Folder(PathBuf),
    Terragrunt(PathBuf),
    Eksctl(PathBuf),
}

pub(super) struct Evaluated {
    pub environment: Environment,
    pub evaluation: Evaluation,
}

impl Root {
    fn of(folder: &Path) -> Self {
        let unit = folder.join(TERRAGRUNT);
        if unit.is_file() { Self::Terragrunt(unit) } else { Self::Folder(folder.to_owned()) }
    }

    pub(super) fn folder(&self) -> &Path {
        match self {
            Self::Folder(folder) => folder,
            Self::Terragrunt(file) | Self::Eksctl(file) => file.parent().unwrap_or(file),
        }
    }
}

impl Environment {
    pub(super) fn of(target: &Target) -> Result<Self, Error> {
        let path = canonical(&target.path)?;
        let root = match path.parent() {
            _ if path.is_dir() => Root::of(&path),
            _ if Format::of(&path) != Format::Hcl => Root::Eksctl(path),
            Some(folder) if path.ends_with(TERRAGRUNT) => Root::of(folder),
            _ => {
                let message = "this is neither a folder nor an eksctl config";
                return Err(Error::new(target.path.display(), None, message));
            }
        };
        // Terraform looks in the folder that it runs in, and a shell completes from the present one.
        let find =
            |file: &PathBuf| canonical(&root.folder().join(file)).or_else(|_| canonical(file));
        let var_files = target.var_files.iter().map(find).collect::<Result<_, _>>()?;
        Ok(Self { root, var_files, workspace: None })
    }

    fn plain(root: Root) -> Self {
        Self { root, var_files: Vec::new(), workspace: None }
    }

    pub(super) fn workspace_name(&self) -> String {
        let selected = || {
            let file = self.root.folder().join(".terraform/environment");
            Some(fs::read_to_string(file).ok()?.trim().to_owned())
        };
        (self.workspace.clone())
            .or_else(|| env::var("TF_WORKSPACE").ok())
            .or_else(selected)
            .unwrap_or_else(|| "default".to_owned())
    }

    pub(super) fn program(&self) -> &'static str {
        if matches!(self.root, Root::Terragrunt(_)) { "terragrunt" } else { "terraform" }
    }
}

/// As the flags that name it.
impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", shown(self.root.folder()).display())?;
        for file in &self.var_files {
            write!(f, " --var-file {}", shown(file).display())?;
        }
        self.workspace.iter().try_for_each(|name| write!(f, " in workspace {name}"))
    }
}

pub(super) fn repository_of(folder: &Path) -> Option<&Path> {
    folder.ancestors().find(|above| above.join(".git").exists())
}

/// The folder in which other environments are looked for, and outside which nothing is edited.
pub(super) fn top(files: &Files, own: &Evaluated) -> PathBuf {
    let folder = own.environment.root.folder();
    let holds_all = |above: &&Path| {
        own.evaluation
            .files
            .iter()
            .all(|id| files[*id].is_linked || files[*id].path.starts_with(above))
    };
    let is_narrow = |top: &&Path| top.parent().is_some();
    let common = || folder.ancestors().find(holds_all).filter(is_narrow);
    repository_of(folder).or_else(common).unwrap_or(folder).to_owned()
}

/// The environments that read a file of `own`'s.
pub(super) fn others(
    files: &mut Files,
    own: &Evaluated,
    top: &Path,
) -> Result<Vec<Evaluated>, Blocker> {
    if matches!(own.environment.root, Root::Eksctl(_)) {
        return Ok(Vec::new());
    }
    let mut folders = folder::all_below(top).ok_or_else(|| Blocker {
        at: None,
        reason: format!(
            "{} has over {MAX_FOLDERS} folders to search for other environments",
            top.display()
        ),
    })?;
    if repository_of(top).is_none() {
        folders.extend(top.ancestors().skip(1).take(CALLER_DEPTH).map(Path::to_owned));
    }
    let workspaces = own.evaluation.other_workspaces.iter().cloned();
    let mut candidates: Vec<_> = workspaces
        .map(|name| Environment { workspace: Some(name), ..own.environment.clone() })
        .collect();
    for folder in &folders {
        candidates.extend(environments_in(files, folder, &own.environment));
    }
    candidates.extend(unlisted_workspaces(own).into_iter().map(|name| Environment {
        workspace: Some(name),
        ..Environment::plain(own.environment.root.clone())
    }));
    candidates.retain(|candidate| *candidate != own.environment);

    let (mut others, mut called) = (Vec::new(), own.evaluation.called.clone());
    for mut environment in candidates {
        // A file of values that cannot be read may be encrypted, and then the rest still counts.
        let evaluated = evaluate(files, &environment).or_else(|_| {
            environment.var_files.clear();
            evaluate(files, &environment)
        });
        let Ok(evaluation) = evaluated else { continue };
        called.extend(evaluation.called.iter().cloned());
        let other = Evaluated { environment, evaluation };
        if other.environment != own.environment
            && !other.evaluation.files.is_disjoint(&own.evaluation.files)
            && sets_a_variable(files, &other)
        {
            others.push(other);
        }
    }
    others.retain(|Evaluated { environment, .. }| {
        let is_module = matches!(&environment.root, Root::Folder(it) if called.contains(it));
        let is_ours = |file: &PathBuf| own.environment.var_files.contains(file);
        !is_module || !environment.var_files.iter().all(is_ours)
    });
    Ok(others)
}

/// The other workspaces that no map in the files lists. Files that read the workspace's name are
/// written for several, even if none has a local state.
fn unlisted_workspaces(own: &Evaluated) -> BTreeSet<String> {
    let Evaluated { environment, evaluation } = own;
    let states = fs::read_dir(environment.root.folder().join("terraform.tfstate.d"));
    let states = states.into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    let mut names: BTreeSet<String> =
        states.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    // Terragrunt has a unit for each environment instead.
    let reads_name = evaluation.workspace.is_some() && matches!(environment.root, Root::Folder(_));
    if reads_name && names.is_empty() && evaluation.other_workspaces.is_empty() {
        names.insert(UNNAMED_WORKSPACE.to_owned());
    }
    names.remove(&environment.workspace_name());
    names.retain(|name| !evaluation.other_workspaces.contains(name));
    names
}

fn environments_in(files: &mut Files, folder: &Path, own: &Environment) -> Vec<Environment> {
    let plain = Environment::plain(Root::of(folder));
    if matches!(plain.root, Root::Terragrunt(_)) {
        return vec![plain];
    }
    if folder::configuration_in(folder).next().is_none() {
        return Vec::new();
    }
    let is_own = plain.root == own.root;
    let mut optional = BTreeSet::new();
    for (role, path) in folder::files(folder).unwrap_or_default() {
        if role == Role::OptionalValues {
            optional.extend(canonical(&path));
        }
    }
    // The other environments' files usually lie beside ours, wherever that is.
    for beside in own.var_files.iter().filter(|_| is_own).filter_map(|file| file.parent()) {
        let mut found = Vec::new();
        folder::add_values_below(beside, 1, &mut found);
        optional.extend(found.iter().filter_map(|(_, path)| canonical(path).ok()));
    }
    let is_sample = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        SAMPLES.iter().any(|word| name.contains(word))
    };
    optional.retain(|path| !(is_sample(path) || is_own && own.var_files.contains(path)));
    // Any root may load a file from outside ours, unless it is named after ours.
    let home = own.root.folder();
    let is_shared = |file: &&PathBuf| {
        !is_own && !file.starts_with(home) && file.file_stem() != home.file_name()
    };
    optional.extend(own.var_files.iter().filter(is_shared).cloned());
    let ours = if is_own { own.var_files.as_slice() } else { &[] };
    let with = |file: PathBuf| Environment {
        var_files: in_place_of_its_like(files, ours, file),
        ..plain.clone()
    };
    let mut environments: Vec<_> = optional.into_iter().map(with).collect();
    environments.push(plain);
    environments
}

/// Another environment's `file` replaces the last of `ours` that sets one of the same variables, or
/// else the last of all. It shares the rest, wherever they come in the order.
fn in_place_of_its_like(files: &mut Files, ours: &[PathBuf], file: PathBuf) -> Vec<PathBuf> {
    let Some(last) = ours.len().checked_sub(1) else { return vec![file] };
    let names = variables_in(files, &file).unwrap_or_default();
    let like = ours
        .iter()
        .rposition(|path| variables_in(files, path).is_some_and(|own| !own.is_disjoint(&names)));
    let mut var_files = ours.to_vec();
    var_files[like.unwrap_or(last)] = file;
    var_files
}

/// The names that a file of values sets, or `None` if it cannot be read.
fn variables_in(files: &mut Files, path: &Path) -> Option<BTreeSet<String>> {
    let id = files.open(path).ok()?;
    let document = &files[id].document;
    let mut names: Vec<&str> = document.body.attributes.iter().map(|(name, _)| &**name).collect();
    if let Some(Expr::Object(entries)) = document.data.first().map(|root| &root.expr) {
        names.extend(entries.iter().filter_map(|(key, _)| key.text()));
    }
    Some(names.into_iter().map(str::to_owned).collect())
}

/// A file that sets none of a module's variables, such as a backend's, makes no environment.
fn sets_a_variable(files: &mut Files, other: &Evaluated) -> bool {
    let (Some(path), Some(root)) = (other.environment.var_files.last(), &other.evaluation.root)
    else {
        return true;
    };
    let Some(names) = variables_in(files, path) else { return true };
    root.blocks("variable", &[]).any(|variable| names.contains(variable.label()))
}
