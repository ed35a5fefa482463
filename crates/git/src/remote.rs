//! Where a branch is pushed, and which branch its pull request is for.

use crate::program::Run;
use crate::repository::Repository;
use crate::{Error, Result};

pub(crate) struct Remote {
    pub name: String,
    /// The branch that the pull request is for.
    pub base: String,
    /// The commit that the pushed branch has there, from an earlier run.
    pub tip: Option<String>,
}

impl Remote {
    /// `start` is the branch that `branch` was or will be made from, if that is known.
    pub(crate) fn ask(repository: &Repository, branch: &str, start: Option<&str>) -> Result<Self> {
        let of_start = |key| repository.config(&format!("branch.{}.{key}", start?));
        let name = of_start("pushRemote")
            .or_else(|| repository.config("remote.pushDefault"))
            .or_else(|| of_start("remote").filter(|remote| remote != "."))
            .unwrap_or_else(|| "origin".to_owned());

        let mut list = repository.git(["ls-remote", "--symref", "--", &name, "HEAD"]);
        let listed = list.args([Some(branch), start].into_iter().flatten().map(head)).text()?;
        let lines = || listed.lines().filter_map(|line| line.split_once('\t'));
        let tip_of = |branch: &str| {
            lines().find_map(|(commit, name)| (name == head(branch)).then(|| commit.to_owned()))
        };
        let default = lines()
            .find_map(|(target, name)| {
                target.strip_prefix("ref: refs/heads/").filter(|_| name == "HEAD")
            })
            .ok_or_else(|| Error::NoDefaultBranch(name.clone()))?;
        let base = start.filter(|start| tip_of(start).is_some()).unwrap_or(default);
        if [default, base].contains(&branch) {
            return Err(Error::ProtectedBranch(branch.to_owned()));
        }
        let tip = tip_of(branch);
        if tip.is_some() {
            repository.git(["fetch", "--quiet", "--no-tags", "--", &name, &head(branch)]).text()?;
        }
        Ok(Self { name, base: base.to_owned(), tip })
    }

    /// Both sides are named, so that no setting of the user's can send the push elsewhere.
    pub(crate) fn push(&self, repository: &Repository, branch: &str) -> Result<()> {
        let refspec = format!("{0}:{0}", head(branch));
        let mut push = repository.git(["push", "--quiet", "--set-upstream", "--no-follow-tags"]);
        push.args(["--", &self.name, &refspec]).text().map(drop)
    }
}

pub(crate) fn head(branch: &str) -> String {
    format!("refs/heads/{branch}")
}
