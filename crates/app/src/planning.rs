//! Plans a resize or a volume expansion from as little of the cluster as it needs.
//!
//! It reads the namespaces first, then the nodes that the planner asks about, and the whole cluster
//! only if pods would move.

use std::collections::BTreeSet;

use refit_client::{Api, ApiError, SnapshotLoader};
use refit_model::objects::Workload;
use refit_model::plan::{Change, Plan};
use refit_model::resize::{HoldRecord, Method};
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::{Code, Kind, Version};
use refit_planner::resize::{self, Options, Request};
use refit_planner::{SelectError, Selection, Target, expand, select};

use crate::{LoadError, Source};

const POLICY_KINDS: [Kind; 5] = [
    Kind::LimitRange,
    Kind::ResourceQuota,
    Kind::PodDisruptionBudget,
    Kind::HorizontalPodAutoscaler,
    Kind::VerticalPodAutoscaler,
];

/// The kinds to read in each namespace.
pub struct Needs {
    kinds: Vec<Kind>,
    /// Those that the caller must be allowed to list. Any other that is refused makes the plan's
    /// verdict "cannot tell".
    required: Vec<Kind>,
}

impl Needs {
    pub fn new(kinds: &[Kind], required: &[Kind]) -> Self {
        Self { kinds: kinds.to_vec(), required: required.to_vec() }
    }

    /// For resizing objects of the `targets` kinds.
    pub fn resize(targets: impl IntoIterator<Item = Kind>) -> Self {
        let mut required: BTreeSet<Kind> = targets.into_iter().chain([Kind::Pod]).collect();
        let mut rollouts = required.iter().filter_map(|kind| kind.rollouts());
        if rollouts.any(|rollouts| rollouts.revisions.are_replica_sets()) {
            required.insert(Kind::ReplicaSet);
        }
        let required: Vec<Kind> = required.into_iter().collect();
        let mut kinds = [&required, &POLICY_KINDS[..]].concat();
        // They tell what an unfinished rollout changes.
        if required
            .iter()
            .filter_map(|kind| kind.rollouts())
            .any(|it| !it.revisions.are_replica_sets())
        {
            kinds.push(Kind::ControllerRevision);
        }
        Self { kinds, required }
    }

    /// With the workloads between pods and their operators, as far as those can be read.
    pub fn with_owners(self) -> Self {
        self.with_optional(Kind::WORKLOADS.into_iter().chain([Kind::ReplicaSet]))
    }

    /// With these kinds too, as far as they can be read.
    pub(crate) fn with_optional(mut self, kinds: impl IntoIterator<Item = Kind>) -> Self {
        self.kinds.extend(kinds);
        self.kinds.sort();
        self.kinds.dedup();
        self
    }

    /// For expanding the volumes of objects of the `targets` kinds.
    pub fn expand(targets: impl IntoIterator<Item = Kind>) -> Self {
        let required = targets.into_iter().chain([Kind::PersistentVolumeClaim, Kind::Pod]);
        Self { kinds: expand::KINDS.to_vec(), required: required.collect() }
    }
}

/// A snapshot that grows as the planner asks for more.
pub struct Planning<'a> {
    pub snapshot: Snapshot,
    /// `None` for a snapshot from a file.
    pub(crate) loader: Option<SnapshotLoader<'a>>,
    /// Whether the whole cluster has been read.
    pub(crate) is_widened: bool,
}

impl<'a> Planning<'a> {
    /// A namespace of `None` stands for all. A file is read whole.
    pub async fn load(
        source: Source<'a>,
        namespaces: impl IntoIterator<Item = Option<&str>>,
        needs: &Needs,
    ) -> Result<Self, LoadError> {
        Ok(match source {
            Source::Live(api) => Self::from_cluster(api, namespaces, needs).await?,
            Source::File(path) => Self::from_snapshot(refit_files::read_snapshot(path)?),
        })
    }

    pub fn from_snapshot(snapshot: Snapshot) -> Self {
        Self { snapshot, loader: None, is_widened: false }
    }

    pub async fn from_cluster(
        api: &'a Api,
        namespaces: impl IntoIterator<Item = Option<&str>>,
        Needs { kinds, required }: &Needs,
    ) -> Result<Self, ApiError> {
        let (mut snapshot, mut loader) = (Snapshot::default(), SnapshotLoader::new(api).await?);
        for namespace in namespaces.into_iter().collect::<BTreeSet<_>>() {
            loader.read_into(&mut snapshot, kinds, required, namespace).await?;
        }
        Ok(Self { snapshot, loader: Some(loader), is_widened: false })
    }

    pub fn version(&self) -> Option<Version> {
        let live =
            self.loader.as_ref().and_then(|loader| Version::parse(&loader.info().server_version));
        live.or_else(|| self.snapshot.version())
    }

    /// If a named object is missing here but exists in another namespace, the error says where.
    pub async fn select(
        &self,
        namespace: Option<&str>,
        selection: &Selection,
    ) -> Result<Vec<Target>, SelectError> {
        let mut problem = match select(&self.snapshot, namespace, selection) {
            Ok(targets) => return Ok(targets),
            Err(problem) => problem,
        };
        if let (Some(loader), Selection::Named(names)) = (&self.loader, selection) {
            let mut wider = self.snapshot.clone();
            for (kind, name) in names {
                loader.add_namesakes(&mut wider, *kind, name).await;
            }
            problem = select(&wider, namespace, selection).err().unwrap_or(problem);
        }
        Err(problem)
    }

    /// Adds what the kubelets report. Whatever they do not tell stays unknown.
    pub async fn ask_kubelets(&mut self, questions: &NodeQuestions) {
        if let Some(loader) = &mut self.loader {
            loader.ask_kubelets(questions).await;
            self.snapshot.info = Some(loader.info().clone());
        }
    }

    pub async fn expand(&mut self, requests: &[expand::Request], options: expand::Options) -> Plan {
        self.ask_kubelets(&expand::node_questions(&self.snapshot, requests)).await;
        expand::plan(&self.snapshot, requests, options)
    }

    /// Plans the resize of the pods of a workload whose rollouts the operator's webhook has held.
    pub async fn resize_held(
        api: &'a Api,
        workload: &Workload,
        hold: &HoldRecord,
    ) -> Result<Plan, ApiError> {
        let kinds = [Kind::Pod, Kind::ReplicaSet, Kind::LimitRange, Kind::ResourceQuota];
        let (namespace, needs) = (&*workload.metadata.namespace, Needs::new(&kinds, &kinds[..2]));
        let mut planning = Self::from_cluster(api, [Some(namespace)], &needs).await?;
        planning.snapshot.workloads.push(workload.clone());
        planning.load_nodes(&[Request::of_held(&planning.snapshot, workload, hold)]).await?;
        Ok(resize::finish_held(&planning.snapshot, workload, hold))
    }

    pub async fn resize(
        &mut self,
        requests: &[Request],
        options: Options,
    ) -> Result<Plan, ApiError> {
        self.read_for_resize(requests).await?;
        self.plan_widening(requests, options, resize::plan).await
    }

    /// Reads the requests' nodes, and whether Argo CD or Flux would leave their templates alone.
    pub async fn read_for_resize(&mut self, requests: &[Request]) -> Result<(), ApiError> {
        self.load_nodes(requests).await?;
        let Some(loader) = &mut self.loader else { return Ok(()) };
        let tolerated =
            loader.drift_tolerated(requests.iter().filter_map(|Request { target, .. }| {
                self.snapshot.workload(target.kind, &target.namespace, &target.name)
            }));
        self.snapshot.drift_tolerated = tolerated.await;
        Ok(())
    }

    /// Plans again on the whole cluster if pods would move.
    pub(crate) async fn plan_widening(
        &mut self,
        requests: &[Request],
        options: Options,
        planner: fn(&Snapshot, &[Request], Options) -> Plan,
    ) -> Result<Plan, ApiError> {
        let plan = planner(&self.snapshot, requests, options);
        let moves_pods = |change: &Change| match change {
            Change::Resize(change) => change.method == Method::Rollout,
            other => matches!(other, Change::Drain(_)),
        };
        let seeks_room = options.make_room
            && plan.findings.blockers.iter().any(|blocker| blocker.code == Code::NodeRoom);
        // Moved pods may land on any node, so the simulation needs the whole cluster.
        if (seeks_room || plan.changes.iter().any(moves_pods)) && self.widen().await? {
            return Ok(planner(&self.snapshot, requests, options));
        }
        Ok(plan)
    }

    /// Reads the whole cluster, once and if that is allowed. Returns whether it did.
    pub async fn widen(&mut self) -> Result<bool, ApiError> {
        let Some(loader) = self.loader.as_mut().filter(|_| !self.is_widened) else {
            return Ok(false);
        };
        if loader.may_list_everywhere(Kind::Pod).await? {
            loader.widen_to_cluster(&mut self.snapshot).await?;
            self.is_widened = true;
        }
        Ok(self.is_widened)
    }

    /// Adds the nodes that the requests' pods run on, with their other pods and kubelet figures.
    async fn load_nodes(&mut self, requests: &[Request]) -> Result<(), ApiError> {
        let Some(loader) = &mut self.loader else { return Ok(()) };
        let questions = resize::node_questions(&self.snapshot, requests);
        loader.answer(&mut self.snapshot, questions).await
    }
}
