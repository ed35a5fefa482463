//! The releases and feature gates under which the two are compared.

use std::fmt;

use refit_model::Features;
use refit_testkit::{Cluster, Component, Scenario, Scope, Topic, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Setting {
    version: Version,
    alpha: bool,
}

impl Setting {
    pub(crate) const ALL: [Self; 4] = [
        Self { version: Version::V1_34, alpha: true },
        Self { version: Version::V1_33, alpha: true },
        Self { version: Version::V1_34, alpha: false },
        Self { version: Version::V1_33, alpha: false },
    ];

    /// The alpha gates bring more rules, so they get two seeds in three.
    pub(crate) fn of_seed(seed: u64) -> Self {
        Self::ALL[(seed % 6 % 4) as usize]
    }

    pub(crate) fn scope(self) -> Scope {
        Scope { version: self.version, alpha: self.alpha, topics: Topic::ALL }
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
        if self.alpha { Scope::ALPHA_GATES } else { &[] }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gates = if self.alpha { "alpha" } else { "default" };
        write!(f, "{} with {gates} gates", self.version.release())
    }
}
