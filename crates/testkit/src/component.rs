//! The programs that make up a cluster.

/// A program of the cluster, for choosing its flags or reading its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Component {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
    /// Every node's kubelet. They share one log with their container runtimes.
    Kubelet,
    /// It starts with the cluster's first [`crate::Traffic`].
    KubeProxy,
}

impl Component {
    pub(crate) fn program(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
        }
    }
}
