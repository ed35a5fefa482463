//! The programs that the harness runs: their pinned versions and where each one comes from.

mod cache;
mod package;
mod release;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::package::{Distribution, Package, Requirement};
use self::release::Download;
use crate::component::Component;

const ETCD: &str = "3.4.16";
const HELM: &str = "4.2.0";
const KUSTOMIZE: &str = "5.8.1";
const OPENTOFU: &str = "1.11.5";
const TERRAFORM: &str = "1.15.5";
const ARGO_CD: &str = "3.4.3";
const CONTAINERD: &str = "1.7.28";
const RUNC: &str = "1.3.3";
const CNI_PLUGINS: &str = "1.8.0";

/// A Kubernetes minor version, pinned to one patch release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Version {
    V1_33,
    V1_34,
}

impl Version {
    /// Like `1.34.3`.
    pub fn release(self) -> &'static str {
        match self {
            Self::V1_33 => "1.33.4",
            Self::V1_34 => "1.34.3",
        }
    }
}

/// A program that only some tests need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    GitHubCli,
    GitLabCli,
    Helm,
    Kubectl,
    Kustomize,
    OpenTofu,
}

/// The path of `tool`, which is installed on first use.
pub fn tool(tool: Tool) -> Result<PathBuf> {
    match tool {
        Tool::GitHubCli => conda_only("gh", "2.102.0").program("gh"),
        Tool::GitLabCli => conda_only("glab", "1.91.0").program("glab"),
        Tool::Helm => helm().program("helm"),
        Tool::Kubectl => kubectl(Version::V1_34),
        Tool::Kustomize => kustomize().program("kustomize"),
        Tool::OpenTofu => opentofu().program("tofu"),
    }
}

/// `PATH`, with helm and kustomize ahead of it.
pub fn path_with_renderers() -> Result<std::ffi::OsString> {
    let programs = [tool(Tool::Helm)?, tool(Tool::Kustomize)?];
    let folders = programs.into_iter().filter_map(|program| Some(program.parent()?.to_owned()));
    Ok(std::env::join_paths(folders.chain(crate::command::path_folders()))?)
}

pub(crate) fn component(component: Component, version: Version) -> Result<PathBuf> {
    let package = if component == Component::Etcd { etcd() } else { kubernetes_server(version) };
    package.program(component.program())
}

pub(crate) fn kubectl(version: Version) -> Result<PathBuf> {
    let version = version.release();
    let package = Package {
        name: format!("kubectl-{version}"),
        requirement: Requirement::Version { version, ask: &["version", "--client"] },
        distribution: Distribution::CondaForge(format!("kubernetes-client=={version}")),
        release: vec![kubernetes_download(version, "kubectl")],
    };
    package.program("kubectl")
}

pub(crate) fn busybox() -> Result<PathBuf> {
    let package = Package {
        name: "busybox".into(),
        // It is the only file in the image.
        requirement: Requirement::StaticallyLinked,
        distribution: Distribution::Debian("busybox-static"),
        // Its official binaries come with no checksum file.
        release: Vec::new(),
    };
    package.program("busybox")
}

/// One program is Argo CD's command line and each of its servers.
pub(crate) fn argocd() -> Result<PathBuf> {
    let base = github("argoproj/argo-cd", &format!("v{ARGO_CD}"));
    let url = format!("{base}/argocd-{}-{}", os(), architecture());
    let package = Package {
        name: format!("argocd-{ARGO_CD}"),
        requirement: Requirement::Version { version: ARGO_CD, ask: &["version", "--client"] },
        distribution: Distribution::CondaForge(format!("argocd-cli=={ARGO_CD}")),
        release: vec![Download::program(&url, &format!("{base}/cli_checksums.txt"), "argocd")],
    };
    package.program("argocd")
}

pub(crate) fn redis() -> Result<PathBuf> {
    let package = Package {
        name: "redis".into(),
        requirement: Requirement::Any,
        distribution: Distribution::CondaForge("redis-server".into()),
        release: Vec::new(),
    };
    package.program("redis-server")
}

/// `prometheus` or `promtool`. conda-forge's are older than Debian's.
pub(crate) fn prometheus(program: &str) -> Result<PathBuf> {
    debian_only("prometheus").program(program)
}

pub(crate) fn victoria_metrics() -> Result<PathBuf> {
    debian_only("victoria-metrics").program("victoria-metrics")
}

pub(crate) fn terraform() -> Result<PathBuf> {
    let package = Package {
        name: format!("terraform-{TERRAFORM}"),
        requirement: Requirement::Version { version: TERRAFORM, ask: &["version"] },
        distribution: Distribution::CondaForge(format!("terraform=={TERRAFORM}")),
        release: Vec::new(),
    };
    package.program("terraform")
}

/// The folder that holds the program of one of Hashicorp's providers.
pub(crate) fn terraform_provider(name: &str, version: &str) -> Result<PathBuf> {
    let package = Package {
        name: format!("terraform-provider-{name}-{version}"),
        requirement: Requirement::Any,
        distribution: Distribution::CondaForge(format!("terraform-provider-{name}=={version}")),
        release: Vec::new(),
    };
    let inside = format!("plugins/registry.terraform.io/hashicorp/{name}/{version}");
    Ok(package.folder()?.join(inside).join(format!("{}_{}", os(), architecture())))
}

/// kube-proxy writes its rules with it. An unpacked copy has its libraries under `../lib`.
pub(crate) fn nft() -> Result<PathBuf> {
    let package = Package {
        name: "nftables".into(),
        requirement: Requirement::Any,
        distribution: Distribution::Debian(
            "nftables libnftables1 libnftnl11 libmnl0 libxtables12 libjansson4 libedit2 libbsd0",
        ),
        release: Vec::new(),
    };
    package.program("nft")
}

/// The path of `mkfs.xfs`, which has the other XFS programs beside it.
pub(crate) fn xfs() -> Result<PathBuf> {
    let package = Package {
        name: "xfsprogs".into(),
        requirement: Requirement::Any,
        distribution: Distribution::Debian("xfsprogs libinih1 liburcu8"),
        release: Vec::new(),
    };
    package.program("mkfs.xfs")
}

pub(crate) struct ContainerRuntime {
    /// These hold `containerd` with `ctr` and the shim, and `runc`.
    pub(crate) program_folders: [PathBuf; 2],
    pub(crate) cni_plugins: PathBuf,
}

pub(crate) fn container_runtime() -> Result<ContainerRuntime> {
    let folder = |debian_name: &'static str, program, download| -> Result<PathBuf> {
        let package = Package {
            name: debian_name.into(),
            requirement: Requirement::Any,
            distribution: Distribution::Debian(debian_name),
            release: vec![download],
        };
        Ok(package.program(program)?.parent().map(Path::to_owned).unwrap_or_default())
    };
    let arch = architecture();

    let base = github("containerd/containerd", &format!("v{CONTAINERD}"));
    let url = format!("{base}/containerd-{CONTAINERD}-linux-{arch}.tar.gz");
    let containerd = Download::archive(&url, &format!("{url}.sha256sum"), 1);

    let base = github("opencontainers/runc", &format!("v{RUNC}"));
    let runc = Download::program(
        &format!("{base}/runc.{arch}"),
        &format!("{base}/runc.sha256sum"),
        "runc",
    );

    let base = github("containernetworking/plugins", &format!("v{CNI_PLUGINS}"));
    let url = format!("{base}/cni-plugins-linux-{arch}-v{CNI_PLUGINS}.tgz");
    let plugins = Download::archive(&url, &format!("{url}.sha256"), 0);

    Ok(ContainerRuntime {
        program_folders: [
            folder("containerd", "containerd", containerd)?,
            folder("runc", "runc", runc)?,
        ],
        // Not `bridge`, which on PATH is iproute2's.
        cni_plugins: folder("containernetworking-plugins", "host-local", plugins)?,
    })
}

fn kubernetes_server(version: Version) -> Package {
    use Component::{ApiServer, ControllerManager, KubeProxy, Kubelet, Scheduler};
    let version = version.release();
    let download = |component: Component| kubernetes_download(version, component.program());
    Package {
        name: format!("kubernetes-{version}"),
        requirement: Requirement::Version { version, ask: &["--version"] },
        distribution: Distribution::CondaForge(format!("kubernetes-server=={version}")),
        release: [ApiServer, ControllerManager, Scheduler, Kubelet, KubeProxy].map(download).into(),
    }
}

fn kubernetes_download(version: &str, program: &str) -> Download {
    let file = format!("{program}{}", env::consts::EXE_SUFFIX);
    let url =
        format!("https://dl.k8s.io/release/v{version}/bin/{}/{}/{file}", os(), architecture());
    Download::program(&url, &format!("{url}.sha256"), &file)
}

fn etcd() -> Package {
    let base = github("etcd-io/etcd", &format!("v{ETCD}"));
    let url = format!("{base}/etcd-v{ETCD}-{}-{}.tar.gz", os(), architecture());
    Package {
        name: format!("etcd-{ETCD}"),
        requirement: Requirement::Version { version: ETCD, ask: &["--version"] },
        distribution: Distribution::CondaForge(format!("etcd=={ETCD}")),
        release: vec![Download::archive(&url, &format!("{base}/SHA256SUMS"), 1)],
    }
}

fn helm() -> Package {
    let url = format!("https://get.helm.sh/helm-v{HELM}-{}-{}.tar.gz", os(), architecture());
    Package {
        name: format!("helm-{HELM}"),
        requirement: Requirement::Version { version: HELM, ask: &["version", "--short"] },
        distribution: Distribution::CondaForge(format!("kubernetes-helm=={HELM}")),
        release: vec![Download::archive(&url, &format!("{url}.sha256sum"), 1)],
    }
}

fn kustomize() -> Package {
    let base = github("kubernetes-sigs/kustomize", &format!("kustomize%2Fv{KUSTOMIZE}"));
    let url = format!("{base}/kustomize_v{KUSTOMIZE}_{}_{}.tar.gz", os(), architecture());
    Package {
        name: format!("kustomize-{KUSTOMIZE}"),
        requirement: Requirement::Version { version: KUSTOMIZE, ask: &["version"] },
        distribution: Distribution::CondaForge(format!("kustomize=={KUSTOMIZE}")),
        release: vec![Download::archive(&url, &format!("{base}/checksums.txt"), 0)],
    }
}

fn opentofu() -> Package {
    let base = github("opentofu/opentofu", &format!("v{OPENTOFU}"));
    let url = format!("{base}/tofu_{OPENTOFU}_{}_{}.tar.gz", os(), architecture());
    Package {
        name: format!("opentofu-{OPENTOFU}"),
        requirement: Requirement::Version { version: OPENTOFU, ask: &["version"] },
        distribution: Distribution::CondaForge(format!("opentofu=={OPENTOFU}")),
        release: vec![Download::archive(&url, &format!("{base}/tofu_{OPENTOFU}_SHA256SUMS"), 0)],
    }
}

fn conda_only(name: &str, version: &'static str) -> Package {
    Package {
        name: format!("{name}-{version}"),
        requirement: Requirement::Version { version, ask: &["--version"] },
        distribution: Distribution::CondaForge(format!("{name}=={version}")),
        release: Vec::new(),
    }
}

fn debian_only(name: &'static str) -> Package {
    Package {
        name: name.into(),
        requirement: Requirement::Any,
        distribution: Distribution::Debian(name),
        release: Vec::new(),
    }
}

fn github(repository: &str, tag: &str) -> String {
    format!("https://github.com/{repository}/releases/download/{tag}")
}

/// As Go spells it.
fn os() -> &'static str {
    match env::consts::OS {
        "macos" => "darwin",
        other => other,
    }
}

/// As Go spells it.
pub(crate) fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}
