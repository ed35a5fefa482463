//! Finds a program on PATH, or else installs its package from the first source that works.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};

use super::cache::Cache;
use super::release::Download;
use crate::command::{CommandExt, find_in, path_folders};

/// Where the sources put programs, relative to the package's folder.
const PROGRAM_FOLDERS: [&str; 6] =
    ["bin", "sbin", "usr/bin", "usr/sbin", "usr/lib/cni", "Library/bin"];

pub(super) struct Package {
    /// The name of its folder in the cache.
    pub(super) name: String,
    pub(super) requirement: Requirement,
    pub(super) distribution: Distribution,
    pub(super) release: Vec<Download>,
}

/// What a copy on PATH must satisfy to be used.
pub(super) enum Requirement {
    Any,
    StaticallyLinked,
    /// Run with the arguments `ask`, it prints `version`.
    Version {
        version: &'static str,
        ask: &'static [&'static str],
    },
}

pub(super) enum Distribution {
    CondaForge(String),
    /// With any libraries that a small system may lack, separated by spaces.
    Debian(&'static str),
}

impl Package {
    pub(super) fn program(&self, name: &str) -> Result<PathBuf> {
        if let Some(path) =
            find_in(path_folders(), name).find(|path| self.requirement.is_met_by(path))
        {
            return Ok(path::absolute(path)?);
        }
        let folder = self.folder().with_context(|| format!("no suitable {name} is on PATH"))?;
        let mut copies = find_in(PROGRAM_FOLDERS.map(|sub| folder.join(sub)), name);
        copies.next().with_context(|| format!("{} holds no {name}", folder.display()))
    }

    pub(super) fn folder(&self) -> Result<PathBuf> {
        let cache = Cache::of_user()?;
        let folder = cache.get_or_install(&self.name, |target| self.install(target, &cache));
        folder.with_context(|| format!("{} cannot be installed", self.name))
    }

    fn install(&self, target: &Path, cache: &Cache) -> Result<()> {
        let from_distribution = match &self.distribution {
            Distribution::CondaForge(spec) => {
                conda_forge(spec, target, cache).context("conda-forge")
            }
            Distribution::Debian(names) => debian(names, target, cache).context("Debian package"),
        };
        from_distribution.or_else(|first| {
            self.install_release(target)
                .map_err(|second| anyhow!("{first:#}\nofficial release: {second:#}"))
        })
    }

    fn install_release(&self, target: &Path) -> Result<()> {
        ensure!(!self.release.is_empty(), "there is none with a checksum");
        if target.exists() {
            fs::remove_dir_all(target)?;
        }
        self.release.iter().try_for_each(|download| download.install(&target.join("bin")))
    }
}

impl Requirement {
    fn is_met_by(&self, program: &Path) -> bool {
        match self {
            Self::Any => true,
            Self::StaticallyLinked => Command::new("ldd")
                .arg(program)
                .output()
                .is_ok_and(|output| !String::from_utf8_lossy(&output.stdout).contains(".so")),
            Self::Version { version, ask } => Command::new(program)
                .args(*ask)
                // Some kubectl wrappers ask the current context's server which version to be.
                .env("KUBECONFIG", if cfg!(windows) { "NUL" } else { "/dev/null" })
                .run()
                .is_ok_and(|output| first_version(&output) == Some(version)),
        }
    }
}

fn first_version(text: &str) -> Option<&str> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.').find(|word| word.contains('.'))
}

fn conda_forge(spec: &str, target: &Path, cache: &Cache) -> Result<()> {
    let mut create = Command::new("micromamba");
    create.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]);
    create.arg("--root-prefix").arg(cache.folder("micromamba")?).arg("--prefix").arg(target);
    create.arg(spec).run().map(drop)
}

/// Unpacks without installing. Private package lists leave the system's own as they are.
fn debian(names: &str, target: &Path, cache: &Cache) -> Result<()> {
    cache.folder("apt/partial")?;
    let lists = format!("Dir::State::Lists={}", cache.folder("apt")?.display());
    let downloads = tempfile::tempdir()?;
    for action in ["update".to_owned(), format!("download {names}")] {
        let mut apt = Command::new("apt-get");
        apt.args(["-o", &lists, "-o", "Dir::Cache::pkgcache=", "-o", "Dir::Cache::srcpkgcache="]);
        apt.args(action.split(' ')).current_dir(&downloads).run()?;
    }
    fs::read_dir(&downloads)?.try_for_each(|archive| {
        Command::new("dpkg-deb").arg("--extract").arg(archive?.path()).arg(target).run().map(drop)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_whole() {
        assert_eq!(first_version("Kubernetes v1.34.30\n"), Some("1.34.30"));
        assert_eq!(first_version("etcd Version: 3.5.1\nGo Version: go1.24.1"), Some("3.5.1"));
        assert_eq!(first_version("v4.2.0+g0646808"), Some("4.2.0"));
        assert_eq!(first_version("(devel)"), None);
    }
}
