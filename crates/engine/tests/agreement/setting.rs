//! The releases and feature gates under which the two are compared.

use std::fmt;

use refit_model::Features;
use refit_testkit::{Cluster, Component, Scenario, Scope, Topic, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Setting {
    version: Version,
    alpha: bool,
    pub(crate) extended_resources: bool,
}

impl Setting {
    pub(crate) const ALL: [Self; 4] = [
        Self { version: Version::V1_34, alpha: true, extended_resources: false },
        Self { version: Version::V1_33, alpha: true, extended_resources: false },
        Self { version: Version::V1_34, alpha: false, extended_resources: false },
        Self { version: Version::V1_33, alpha: false, extended_resources: false },
    ];

    /// In 1.34 this gate changes how every extended resource counts, so it has a run of its own.
    pub(crate) const EXTENDED_RESOURCES: Self =
        Self { version: Version::V1_34, alpha: false, extended_resources: true };

    /// The alpha gates bring more rules, so they get two seeds in three.
    pub(crate) fn of_seed(seed: u64) -> Self {
        Self::ALL[(seed % 6 % 4) as usize]
    }

    pub(crate) fn scope(self) -> Scope {
        let topics =
            if self.extended_resources { &[Topic::Devices, Topic::Preemption] } else { Topic::ALL };
        Scope { version: self.version, alpha: self.alpha, topics }
    }

    pub(crate) fn features(self) -> Features {
        let overrides = self.gates().iter().map(|&gate| (gate.to_owned(), true)).collect();
        Features::new(self.version.release(), &overrides).unwrap()
    }

    pub(crate) fn start(self) -> Cluster {
        let mut builder = Cluster::builder(self.version).api_server_only();
        for gate in self.gates() {
            builder = builder.feature_gates(&format!("{gate}=true"));
        }
        if self.alpha {
            builder = builder.flags(Component::ApiServer, &["--runtime-config=api/all=true"]);
        }
        let cluster = builder.start().unwrap();
        cluster.api().store_all(&Scenario::namespaces());
        cluster
    }

    fn gates(self) -> &'static [&'static str] {
        match self {
            Self { alpha: true, .. } => Scope::ALPHA_GATES,
            Self { extended_resources: true, .. } => &["DRAExtendedResource"],
            _ => &[],
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with the gates {:?}", self.version.release(), self.gates())
    }
}
