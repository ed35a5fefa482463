//! `--commit` and `--pull-request`, with the real git, gh and glab.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use refit_testkit::{App, Forge, Namespace, Tool, tool};
use serde_json::json;
use tempfile::TempDir;

use crate::run::{Run, Running};

/// A clone of `shop/deploy`, whose `web.yaml` is deployed.
struct Checkout<'a> {
    here: &'a Namespace<'a>,
    home: TempDir,
    variables: Vec<(String, String)>,
}

impl<'a> Checkout<'a> {
    fn new(here: &'a Namespace<'a>, host: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().display().to_string();
        // What git would run on the host runs here.
        let ssh = format!("sh -c 'cd {folder}; eval \"$2\"' ssh");
        let variables = [
            ("HOME", &*folder),
            ("XDG_CONFIG_HOME", &folder),
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_SSH_COMMAND", &ssh),
            ("GIT_SSH_VARIANT", "simple"),
        ];
        let variables = variables.map(|(name, value)| (name.into(), value.into())).into();
        let checkout = Self { here, home, variables };
        fs::create_dir(checkout.path("")).unwrap();
        let resources = json!({"requests": {"cpu": "10m", "memory": "16Mi"}});
        let app = App::new("Deployment", "web").replicas(0).resources(resources);
        let manifest = serde_saphyr::to_string(&here.manifest(&app)).unwrap();
        fs::write(checkout.path("web.yaml"), format!("# Web\n{manifest}")).unwrap();
        here.kubectl("apply -f -", &manifest);
        checkout.sh(&format!(
            "git config --global user.name Test; git config --global user.email test@example.com
            git init -q --bare -b main ../shop/deploy.git; git init -q -b main
            git remote add origin git@{host}:shop/deploy.git
            echo one >notes; git add .; git commit -qm First; git push -qu origin main"
        ));
        checkout
    }

    fn path(&self, file: &str) -> PathBuf {
        self.home.path().join("clone").join(file)
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.path("")).envs(self.variables.clone());
        let output = shell.output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
    }

    fn resize(&self, requests: &str, flags: &str) -> Run {
        let (namespace, file) = (&self.here.name, self.path("web.yaml"));
        let arguments = format!(
            "resize deployment/web -n {namespace} --requests {requests} --write {} --yes {flags}",
            file.display()
        );
        Running::start_with(&self.variables, self.here.cluster.kubeconfig(), &arguments, "")
            .finish()
    }

    /// The lines that `git diff` adds and removes.
    fn changed(&self, range: &str) -> Vec<String> {
        let diff = self.sh(&format!("git diff -U0 {range} | sed -n '/^[-+][^-+]/p'"));
        diff.lines().map(|line| line.replace(' ', "")).collect()
    }

    #[track_caller]
    fn assert_refused(&self, flags: &str, reason: &str) {
        let state = || {
            let live = self.here.cluster.api().get(&self.here.path("Deployment", "web"));
            (live["spec"].clone(), self.sh("git status -sb; git branch -v; cat web.yaml"))
        };
        let before = state();
        self.resize("cpu=90m", flags).exits(2).says(reason);
        assert_eq!(state(), before);
    }
}

#[test]
fn a_commit_holds_the_edit_and_none_of_the_users_changes() {
    let here = namespace!();
    let clone = Checkout::new(&here, "git.localhost");
    clone.sh(
        "echo two >notes; echo '# Staged' >>web.yaml; git add .; sed -i 's/# Web/# Shop/' web.yaml",
    );
    let users = || (clone.changed("--cached"), clone.changed(""));
    let before = users();

    clone
        .resize("cpu=20m", "--commit --dry-run")
        .exits(0)
        .says("on the branch refit/resize-deployment-web");
    assert_eq!(clone.sh("git branch"), "* main");
    let result = clone.resize("cpu=20m", "--commit -o json").exits(0).json();
    assert_eq!(result["git"]["branch"], clone.sh("git branch --show-current"));
    assert_eq!(result["git"]["commit"], clone.sh("git rev-parse HEAD"));
    assert_eq!(clone.changed("main HEAD"), ["-cpu:10m", "+cpu:20m"]);
    assert_eq!(users(), before);
    let message = clone.sh("git log -1 --format=%B");
    assert!(message.starts_with(&format!("Resize deployment/web in {}\n", here.name)), "{message}");
    assert!(message.contains("Verdict: works.") && !message.contains('\x1b'), "{message}");

    clone.resize("cpu=20m", "--commit").exits(0).says("no edit to commit");
    assert_eq!(clone.sh("git rev-list --count HEAD; git ls-remote --heads | wc -l"), "2\n1");
}

#[test]
fn line_endings_that_git_converts_stay_converted() {
    let here = namespace!();
    let clone = Checkout::new(&here, "git.localhost");
    clone.sh("git config core.autocrlf true; rm web.yaml; git checkout -q web.yaml");
    clone.resize("cpu=20m", "--commit --branch main").exits(0);
    assert_eq!(clone.changed("origin/main main"), ["-cpu:10m", "+cpu:20m"]);
    assert_eq!(
        clone.sh("git diff HEAD; git ls-files --eol web.yaml | cut -c1-14"),
        "i/lf    w/crlf"
    );
}

#[test]
fn what_cannot_be_committed_or_pushed_is_refused_before_the_cluster_changes() {
    let here = namespace!();
    let clone = Checkout::new(&here, "git.localhost");
    clone.assert_refused("--pull-request --branch main", "never pushes to main");
    clone.assert_refused("--commit --branch a..b", "not a valid branch name");
    clone.sh("sed -i 's/cpu: 10m/& # Measured/' web.yaml");
    clone.assert_refused("--commit", "commit or stash them");
    clone.sh("git commit -qam Mine");
    clone.assert_refused("--pull-request", "commits that you have not pushed");
    clone.sh("git branch release origin/main");
    clone.assert_refused("--commit --branch release", "other commits too");
    clone.sh("git branch theirs; git reset -q --hard origin/main");
    clone.assert_refused("--commit --branch theirs", "has changes that this checkout lacks");
    clone.sh("git rm -q --cached web.yaml; git commit -qm Forget");
    clone.assert_refused("--commit", "web.yaml has never been committed");
}

#[test]
fn a_rerun_updates_the_same_pull_request() {
    for (host, program) in
        [("github.localhost", Tool::GitHubCli), ("gitlab.localhost", Tool::GitLabCli)]
    {
        let (here, forge) = (namespace!(), Forge::start().unwrap());
        let mut clone = Checkout::new(&here, host);
        let folder = tool(program).unwrap().with_file_name("");
        let path = format!("{}:{}", folder.display(), env::var("PATH").unwrap());
        clone.variables.extend(forge.env().into_iter().chain([("PATH".into(), path)]));

        clone
            .resize("cpu=20m", "--pull-request")
            .exits(0)
            .says(&format!("Opened http://{host}/shop/deploy/"));
        let branch = clone.sh("git branch --show-current");
        // A pipeline starts from the default branch each time.
        clone.sh(&format!("git switch -q main; git branch -D {branch}"));
        clone.resize("cpu=20m", "--pull-request").exits(0).says("Updated http");
        clone.resize("memory=32Mi", "--pull-request").exits(0).says("Updated http");

        let [request] = &forge.pull_requests()[..] else { panic!("{:?}", forge.pull_requests()) };
        assert_eq!([&request.branch, &request.base], [&branch, "main"]);
        assert_eq!(request.title, format!("Resize deployment/web in {}", here.name));
        assert!(["20m", "32Mi"].iter().all(|size| request.description.contains(size)));
        let pushed = format!("git -C ../shop/deploy.git rev-list --count main..{branch}");
        assert_eq!(clone.sh(&pushed), "2");
    }
}

#[test]
fn a_failed_push_is_finished_by_a_rerun_and_a_squashed_branch_goes_on() {
    let (here, forge) = (namespace!(), Forge::start().unwrap());
    let mut clone = Checkout::new(&here, "git.localhost");
    clone.variables.extend(forge.env());
    let hook = "../shop/deploy.git/hooks/pre-receive";
    clone.sh(&format!("printf '#!/bin/sh\\necho Frozen; exit 1' >{hook}; chmod +x {hook}"));
    clone
        .resize("cpu=20m", "--pull-request")
        .exits(1)
        .says("Frozen")
        .says("run the same command again");
    clone.sh(&format!("rm {hook}"));
    clone.resize("cpu=20m", "--pull-request").exits(0).says("at https://git.localhost/shop/deploy");

    let branch = clone.sh("git branch --show-current");
    clone.sh(&format!(
        "git switch -q main; git merge -q --squash {branch}; git commit -qm Squashed; git push -q"
    ));
    clone.resize("cpu=30m", "--pull-request").exits(0);
    assert_eq!(clone.changed(&format!("origin/main...origin/{branch}")), ["-cpu:20m", "+cpu:30m"]);
}
