//! A Git repository with the branch `main`, for Argo CD and Flux to deploy from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::Cluster;
use crate::command::CommandExt;

#[derive(Clone)]
pub struct Repository(PathBuf);

impl Repository {
    /// The file that [`Self::commit_manifests`] writes.
    pub const MANIFESTS: &str = "app.yaml";

    pub fn create(cluster: &Cluster) -> Self {
        let repository = Self(cluster.state().fresh_path("git"));
        fs::create_dir(&repository.0).expect("the repository can be made");
        for arguments in [
            "init --initial-branch main",
            "config user.name test",
            "config user.email test@example.com",
        ] {
            repository.git(arguments);
        }
        repository
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.0.display())
    }

    pub fn head(&self) -> String {
        self.git("rev-parse main").trim().to_owned()
    }

    /// Takes the path and the content of each file.
    pub fn commit(&self, files: &[(&str, String)]) {
        for (name, content) in files {
            let path = self.0.join(name);
            fs::create_dir_all(path.parent().expect("it is in the repository"))
                .and_then(|()| fs::write(&path, content))
                .expect("the repository can be written");
            self.git(&format!("add {name}"));
        }
        self.git("commit --allow-empty -m change");
    }

    pub fn commit_manifests(&self, manifests: impl IntoIterator<Item = Value>) {
        let documents = manifests.into_iter().map(|manifest| format!("---\n{manifest}\n"));
        self.commit(&[(Self::MANIFESTS, documents.collect())]);
    }

    /// The arguments are split at spaces.
    pub fn git(&self, arguments: &str) -> String {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&self.0);
        git.args(arguments.split(' ')).run().expect("git works")
    }
}
