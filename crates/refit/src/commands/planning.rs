//! Gets a snapshot for a resize or a growth, from a file or from as little of a cluster as will do:
//! first the namespaces, then the nodes that the planner asks about, and the rest only if pods move.

use std::collections::BTreeSet;

use refit_client::{Api, SnapshotLoader};
use refit_model::plan::{Change, Plan};
use refit_model::resize::Method;
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Kind, Version};
use refit_planner::resize::{self, Options, Request};
use refit_planner::{Selection, Target, expand, select};

use crate::exit::{Error, Result};

const POLICY_KINDS: [Kind; 5] = [
    Kind::LimitRange,
    Kind::ResourceQuota,
    Kind::PodDisruptionBudget,
    Kind::HorizontalPodAutoscaler,
    Kind::VerticalPodAutoscaler,
];

pub(super) struct Planning<'a> {
    pub snapshot: Snapshot,
    gatherer: Option<SnapshotLoader<'a>>,
}

impl<'a> Planning<'a> {
    pub(super) fn from_file(snapshot: Snapshot) -> Self {
        Self { snapshot, gatherer: None }
    }

    pub(super) fn version(&self) -> Option<Version> {
        let live =
            self.gatherer.as_ref().and_then(|found| Version::parse(&found.info().server_version));
        live.or_else(|| self.snapshot.version())
    }

    /// A namespace of `None` stands for all.
    pub(super) async fn for_resize(
        api: &'a Api,
        namespaces: impl IntoIterator<Item = Option<&str>>,
        kinds: impl IntoIterator<Item = Kind>,
    ) -> Result<Self> {
        let mut required: BTreeSet<Kind> = kinds.into_iter().chain([Kind::Pod]).collect();
        if required
            .iter()
            .filter_map(|kind| kind.rollouts())
            .any(|it| it.revisions.are_replica_sets())
        {
            required.insert(Kind::ReplicaSet);
        }
        let required: Vec<Kind> = required.into_iter().collect();
        Self::read(api, namespaces, &[&required, &POLICY_KINDS[..]].concat(), &required).await
    }

    pub(super) async fn for_growth(
        api: &'a Api,
        namespaces: impl IntoIterator<Item = Option<&str>>,
        kinds: impl IntoIterator<Item = Kind>,
    ) -> Result<Self> {
        let required: Vec<Kind> =
            kinds.into_iter().chain([Kind::PersistentVolumeClaim, Kind::Pod]).collect();
        Self::read(api, namespaces, &expand::KINDS, &required).await
    }

    async fn read(
        api: &'a Api,
        namespaces: impl IntoIterator<Item = Option<&str>>,
        kinds: &[Kind],
        required: &[Kind],
    ) -> Result<Self> {
        let (mut snapshot, mut gatherer) = (Snapshot::default(), SnapshotLoader::new(api).await?);
        for namespace in namespaces.into_iter().collect::<BTreeSet<_>>() {
            gatherer.read_into(&mut snapshot, kinds, required, namespace).await?;
        }
        Ok(Self { snapshot, gatherer: Some(gatherer) })
    }

    /// Selecting nothing is an error, which names the namespace that has a name missing from this one.
    pub(super) async fn select(
        &self,
        namespace: Option<&str>,
        selection: &Selection,
    ) -> Result<Vec<Target>> {
        let problem = match select(&self.snapshot, namespace, selection) {
            Ok(targets) => return Ok(targets),
            Err(problem) => problem,
        };
        let (Some(gatherer), Selection::Named(names)) = (&self.gatherer, selection) else {
            return Err(Error::bad_input(problem));
        };
        let mut wider = self.snapshot.clone();
        for (kind, name) in names {
            gatherer.add_namesakes(&mut wider, *kind, name).await;
        }
        Err(Error::bad_input(select(&wider, namespace, selection).err().unwrap_or(problem)))
    }

    pub(super) async fn expand(
        &mut self,
        requests: &[expand::Request],
        options: expand::Options,
    ) -> Plan {
        if let Some(gatherer) = &mut self.gatherer {
            gatherer.ask_kubelets(&expand::node_questions(&self.snapshot, requests)).await;
            self.snapshot.info = Some(gatherer.info().clone());
        }
        expand::plan(&self.snapshot, requests, options)
    }

    pub(super) async fn resize(&mut self, requests: &[Request], options: Options) -> Result<Plan> {
        let Some(gatherer) = &mut self.gatherer else {
            return Ok(resize::plan(&self.snapshot, requests, options));
        };
        let questions = resize::node_questions(&self.snapshot, requests);
        gatherer.answer(&mut self.snapshot, questions).await?;
        let tolerated =
            gatherer.drift_tolerated(requests.iter().filter_map(|Request { target, .. }| {
                self.snapshot.workload(target.kind, &target.namespace, &target.name)
            }));
        self.snapshot.drift_tolerated = tolerated.await;
        let plan = resize::plan(&self.snapshot, requests, options);

        let moves_pods = |change: &Change| match change {
            Change::Resize(change) => change.method == Method::Rollout,
            other => matches!(other, Change::Drain(_)),
        };
        let seeks_room = options.make_room
            && plan.findings.blockers.iter().any(|blocker| blocker.code == Code::NodeRoom);
        if !seeks_room && !plan.changes.iter().any(moves_pods) {
            return Ok(plan);
        }
        // They may land anywhere, so simulating that takes the whole cluster.
        if !gatherer.may_list_everywhere(Kind::Pod).await? {
            return Ok(plan);
        }
        let drift_tolerated = std::mem::take(&mut self.snapshot.drift_tolerated);
        self.snapshot = gatherer.read_cluster().await?;
        self.snapshot.drift_tolerated = drift_tolerated;
        Ok(resize::plan(&self.snapshot, requests, options))
    }
}
