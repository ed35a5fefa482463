//! What the search is given: the offers, the pods, and which offers each pod can use.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use refit_engine::{Config, CycleStatus, Engine, NodeId, PodId, PodTable};
use refit_model::objects::{Node, Pod, Storage};
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{CloudLimit, finding};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, Features, words};
use refit_planner::PodMaker;
use refit_planner::pool::Inventory;
use refit_planner::resize::rollout_surge;
use refit_planner::scheduling::Cluster;

use super::groups::{Family, NodeGroup, families, is_left_alone};
use super::offers::{Offer, OfferBuilder, PresentNode};
use super::pods::{self, Origin, Owner, WantedPod, bound_to};
use super::{NodesError, Request, Spare, count_of, float};

/// The engine numbers these resources first.
pub(super) const CPU_AND_MEMORY: [usize; 2] = [0, 1];

pub(super) struct Problem<'a> {
    pub spare: Spare,
    pub groups: &'a [NodeGroup<'a>],
    pub families: Vec<Family<'a>>,
    pub offers: Vec<Offer>,
    pub limits: Vec<CloudLimit>,
    pub owners: Vec<Owner<'a>>,
    /// The pods that any layout must place, and then those of the `rollouts`.
    pub members: Vec<Member<'a>>,
    pub rollouts: Vec<std::ops::Range<usize>>,
    /// The pods that cannot leave their nodes.
    pub tied: Vec<Member<'a>>,
    /// The distinct sets of offers that pods can use.
    pub classes: Vec<BTreeSet<usize>>,
    /// The cluster with only the nodes that are left alone, and their pods.
    pub base: Snapshot,
    table: PodTable,
    features: Features,
    config: &'a Config,
}

pub(super) struct Member<'a> {
    pub wanted: WantedPod<'a>,
    pub id: PodId,
    pub class: usize,
    /// By the engine's resources.
    pub needs: Vec<f64>,
    pub priority: i32,
    /// It takes over half of the largest node that it can have. A scheduler that spreads pods
    /// leaves no such gap however many nodes there are, so it may have other pods moved.
    pub is_giant: bool,
}

impl<'a> Problem<'a> {
    pub(super) fn new(
        cluster: &'a Cluster,
        inventory: &Inventory,
        request: &Request,
        groups: &'a [NodeGroup<'a>],
        findings: &mut Findings,
    ) -> Result<Self, NodesError> {
        let (snapshot, maker) = (&cluster.snapshot, PodMaker::new(cluster, findings)?);
        let families = families(groups);
        let (offers, limits) =
            OfferBuilder { cluster, inventory, request, groups, families: &families }
                .build(findings)?;
        let (owners, wanted) = pods::gather(snapshot, &maker, groups, request.usage, findings);
        let mut problem = Self {
            spare: request.spare,
            groups,
            families,
            offers,
            limits,
            owners,
            members: Vec::new(),
            rollouts: Vec::new(),
            tied: Vec::new(),
            classes: Vec::new(),
            base: base(snapshot),
            table: PodTable::default(),
            features: maker.features,
            config: &cluster.config,
        };
        problem.classify(&maker, wanted, findings)?;
        problem.order_present_nodes(findings);
        Ok(problem)
    }

    /// It has every member, on no node.
    pub(super) fn engine(&self, snapshot: &Snapshot) -> Result<Engine, NodesError> {
        Ok(Engine::with_pods(snapshot, self.table.clone(), self.features, self.config)?)
    }

    /// How many of the members are not a rollout's.
    pub(super) fn steady(&self) -> usize {
        self.rollouts.first().map_or(self.members.len(), |first| first.start)
    }

    pub(super) fn finding(&self, wanted: &WantedPod, code: Code, message: &str) -> Finding {
        let finding = Finding::new(code, self.owners[wanted.owner].object.clone(), message);
        match wanted.origin {
            Origin::Running(_) | Origin::Pending => finding.pod(wanted.pod.name()),
            Origin::Peak | Origin::Surge => finding,
        }
    }

    /// Adds an empty node of each offer and zone to a snapshot, beside the present nodes. Fills in
    /// the pods that belong to each, and returns the offer of each new one.
    fn sample_nodes(&mut self, maker: &PodMaker) -> (Snapshot, Vec<(String, usize)>) {
        let (mut snapshot, mut samples) = (self.base.clone(), Vec::new());
        for (index, offer) in self.offers.iter_mut().enumerate() {
            for present in &mut offer.present {
                let (mut node, name) = (present.node.clone(), &present.node.metadata.name);
                make_usable(&mut node);
                present.pods = maker.node_pods(&node, name);
                snapshot.pods.extend(present.pods.iter().map(|pod| bound_to(pod, name)));
                snapshot.nodes.insert(name.clone(), node);
            }
            for (zone, new) in offer.new.iter_mut().enumerate() {
                let name = new.template.add_node(&mut snapshot, format!("+{index}-{zone}")).name;
                new.pods = maker.node_pods(&snapshot.nodes[&name], &new.like);
                snapshot.pods.extend(new.pods.iter().map(|pod| bound_to(pod, &name)));
                samples.push((name, index));
            }
        }
        (snapshot, samples)
    }

    /// Asks the engine which offers each pod could use if their nodes were empty.
    fn classify(
        &mut self,
        maker: &PodMaker,
        wanted: Vec<WantedPod<'a>>,
        findings: &mut Findings,
    ) -> Result<(), NodesError> {
        let wanted: Vec<(PodId, WantedPod)> = (wanted.into_iter())
            .filter_map(|wanted| Some((self.table.insert(wanted.pod.unbound())?, wanted)))
            .collect();
        let (snapshot, samples) = self.sample_nodes(maker);
        let mut engine = self.engine(&snapshot)?;
        let samples: BTreeMap<NodeId, usize> =
            samples.iter().filter_map(|(name, it)| Some((engine.find_node(name)?, *it))).collect();
        self.measure_room(&mut engine, &samples);

        let (mut classes, mut last) = (BTreeMap::new(), None::<(PodId, Result<BTreeSet<_>, _>)>);
        for (id, wanted) in wanted {
            if !last.as_ref().is_some_and(|(other, _)| engine.are_equivalent(*other, id)) {
                last = Some((id, usable_offers(&mut engine, &samples, id, &wanted.pod)));
            }
            let Some((_, usable)) = &last else { continue };
            let mut offers = self.in_compartment(usable.clone().unwrap_or_default(), wanted.home);
            let mut needs: Vec<f64> = engine.needs(id).into_iter().map(float).collect();
            let tie = self.tie(&wanted, &offers, &needs, usable.as_ref().err());
            if let Some((home, finding)) = &tie {
                findings.warnings.push(finding.clone());
                offers = BTreeSet::from([*home]);
                let room = &self.offers[*home].room;
                needs.iter_mut().zip(room).for_each(|(need, room)| *need = need.min(*room));
            } else if offers.is_empty() {
                let why = usable.as_ref().err().map_or("it fits no node of these sizes", |it| it);
                findings.warnings.push(self.not_counted(&wanted, why));
                continue;
            }
            let takes_half = |offer: &usize| {
                CPU_AND_MEMORY.iter().any(|it| 2.0 * needs[*it] > self.offers[*offer].room[*it])
            };
            let (is_giant, next) = (offers.iter().all(takes_half), classes.len());
            let class = *classes.entry(offers).or_insert(next);
            let priority = engine.priority_of(id);
            let member = Member { wanted, id, class, needs, priority, is_giant };
            if tie.is_some() { &mut self.tied } else { &mut self.members }.push(member);
        }
        self.classes = vec![BTreeSet::new(); classes.len()];
        classes.into_iter().for_each(|(offers, class)| self.classes[class] = offers);
        Ok(())
    }

    /// An offer's room is that of its roomiest node, so that no bound from it is too high. The
    /// present nodes are then taken out of the engine.
    fn measure_room(&mut self, engine: &mut Engine, samples: &BTreeMap<NodeId, usize>) {
        let present = self.offers.iter().enumerate().flat_map(|(index, offer)| {
            offer.present.iter().map(move |it| (&it.node.metadata.name, index))
        });
        let present: Vec<(NodeId, usize)> =
            present.filter_map(|(name, offer)| Some((engine.find_node(name)?, offer))).collect();
        for (node, offer) in samples.iter().map(|(node, it)| (*node, *it)).chain(present.clone()) {
            let (room, free) = (&mut self.offers[offer].room, engine.free_on(node));
            room.resize(free.len(), 0.0);
            room.iter_mut().zip(free).for_each(|(room, free)| *room = room.max(float(free)));
        }
        present.into_iter().for_each(|(node, _)| drop(engine.remove_node(node)));
    }

    /// A pod with no running replica goes to the largest compartment that it can, and to Spot last.
    fn in_compartment(&self, mut offers: BTreeSet<usize>, home: Option<usize>) -> BTreeSet<usize> {
        let compartment = |offer: usize| self.families[self.offers[offer].family].compartment;
        let likeliest = || {
            offers.iter().copied().min_by_key(|offer| {
                let group = &self.groups[self.offers[*offer].group];
                (group.pool.is_spot, Reverse(group.nodes.len()))
            })
        };
        let own = home.or_else(likeliest).map(compartment);
        offers.retain(|offer| Some(compartment(*offer)) == own);
        offers
    }

    /// For a running pod that no other node like its own would take, its group and a warning.
    fn tie(
        &self,
        wanted: &WantedPod,
        offers: &BTreeSet<usize>,
        needs: &[f64],
        unknown: Option<&String>,
    ) -> Option<(usize, Finding)> {
        let home = wanted.home.filter(|_| wanted.node().is_some())?;
        let has_outgrown =
            needs.iter().zip(&self.offers[home].room).any(|(need, room)| need > room);
        let (code, why) = match unknown {
            _ if has_local_volume(&self.base.storage, &wanted.pod) => {
                (Code::LocalData, "its volume is on that node")
            }
            _ if offers.contains(&home) || (has_outgrown && !offers.is_empty()) => return None,
            Some(why) => (Code::Pinned, why.as_str()),
            None if has_outgrown => (Code::NodeCapacity, "it requests more than any size has"),
            None => (Code::Pinned, "it would fit no new node of its pool"),
        };
        Some((home, self.finding(wanted, code, &format!("its node is kept, as {why}"))))
    }

    fn not_counted(&self, wanted: &WantedPod, why: &str) -> Finding {
        if wanted.origin == Origin::Peak {
            let message = format!("no room is kept for further replicas, as {why}");
            return self.finding(wanted, Code::Unschedulable, &message);
        }
        let object = &self.owners[wanted.owner].object;
        let fix = format!("see `refit explain pods -n {}`", words::shell_word(&object.namespace));
        let message = format!("no room is kept for a pending pod, as {why}");
        self.finding(wanted, Code::Unschedulable, &message).fix(fix)
    }

    /// Keeps first the nodes that pods are tied to, and then the zones even. Within a zone the
    /// healthiest and fullest stay, as they are the most work to drain.
    fn order_present_nodes(&mut self, findings: &mut Findings) {
        let mut tied = HashMap::<&str, Vec<Pod>>::new();
        let mut load = HashMap::<&str, (bool, usize)>::new();
        for member in &self.tied {
            if let Some(node) = member.wanted.node() {
                tied.entry(node).or_default().push(member.wanted.pod.unbound());
            }
        }
        for Member { wanted, .. } in &self.members {
            if let Some(node) = wanted.node() {
                let (has_bare_pod, pods) = load.entry(node).or_default();
                *has_bare_pod |= wanted.pod.metadata.controller().is_none();
                *pods += 1;
            }
        }
        for (offer, group) in self.offers.iter_mut().zip(self.groups) {
            let (mut rest, mut in_zone) = (Vec::new(), vec![0; offer.new.len()]);
            for mut present in std::mem::take(&mut offer.present) {
                match tied.remove(&*present.node.metadata.name) {
                    Some(pods) => {
                        present.pods.extend(pods);
                        in_zone[present.zone] += 1;
                        offer.present.push(present);
                    }
                    None => rest.push(present),
                }
            }
            offer.least = offer.present_count();
            rest.sort_by_key(|it| {
                (is_out_of_service(&it.node), Reverse(load.get(&*it.node.metadata.name).copied()))
            });
            let turn = |it: &PresentNode| {
                in_zone[it.zone] += 1;
                (is_out_of_service(&it.node), in_zone[it.zone], it.zone)
            };
            let mut rest: Vec<_> =
                rest.iter().map(turn).collect::<Vec<_>>().into_iter().zip(rest).collect();
            rest.sort_by_key(|(turn, _)| *turn);
            offer.present.extend(rest.into_iter().map(|(_, present)| present));

            let reach = |zone| offer.slots(u32::MAX).position(|slot| slot.zone() == zone);
            offer.reach =
                (0..offer.new.len()).filter_map(reach).map(|it| count_of(it + 1)).collect();
            let unusable = offer.present.iter().filter(|it| is_out_of_service(&it.node));
            let unusable: Vec<_> = unusable.map(|it| &it.node.metadata.name).collect();
            if !unusable.is_empty() {
                let message = format!(
                    "its cordoned or unready nodes go first, and any that stays is counted as working: {}",
                    words::list(unusable)
                );
                findings.warnings.push(finding(&group.name, Code::PoolState, message));
            }
            offer.present.iter_mut().for_each(|present| make_usable(&mut present.node));
        }
    }

    /// For members whose rules about other pods cannot be met on any number of nodes. One that
    /// runs all the same keeps its room.
    pub(super) fn set_aside(&mut self, mut hopeless: Vec<usize>, findings: &mut Findings) {
        const WHY: &str = "its affinity or spread cannot be met on any number of nodes";
        hopeless.sort_unstable_by_key(|index| Reverse(*index));
        for index in hopeless {
            let wanted = &self.members[index].wanted;
            if wanted.node().is_none() {
                findings.warnings.push(self.not_counted(wanted, WHY));
                self.members.remove(index);
                continue;
            }
            let message = format!("it would stay pending if it were moved, as {WHY}");
            findings.warnings.push(self.finding(wanted, Code::Unschedulable, &message));
            let mut pod = wanted.copy(Origin::Pending, 0).pod.unbound();
            pod.metadata.labels = <_>::default();
            pod.spec.topology_spread_constraints = <_>::default();
            pod.spec.affinity.pod_affinity = <_>::default();
            pod.spec.affinity.pod_anti_affinity = <_>::default();
            let member = &mut self.members[index];
            member.id = self.table.insert(pod).unwrap_or(member.id);
        }
    }

    /// Adds the surge pods of the largest rollout, by cpu and by memory, for each set of families
    /// that pods can use.
    pub(super) fn add_rollouts(&mut self) {
        let mut largest = BTreeMap::<_, (f64, usize, usize)>::new();
        let mut first = 0;
        for replicas in self.members.chunk_by(|a, b| a.wanted.owner == b.wanted.owner) {
            let workload = self.owners[replicas[0].wanted.owner].workload;
            let surge = workload.map_or(0, |workload| rollout_surge(workload, replicas.len()));
            let offers = self.classes[replicas[0].class].iter();
            let families: BTreeSet<usize> = offers.map(|it| self.offers[*it].family).collect();
            for resource in CPU_AND_MEMORY.into_iter().filter(|_| surge > 0) {
                let total = replicas[0].needs[resource] * f64::from(count_of(surge));
                let known = largest.entry((families.clone(), resource)).or_insert((-1.0, 0, 0));
                if total > known.0 {
                    *known = (total, first, surge);
                }
            }
            first += replicas.len();
        }
        let chosen: BTreeSet<_> =
            largest.into_values().map(|(_, model, surge)| (model, surge)).collect();
        for (model, surge) in chosen {
            let start = self.members.len();
            for number in 0..surge {
                let model = &self.members[model];
                let wanted = model.wanted.copy(Origin::Surge, number);
                let Some(id) = self.table.insert(wanted.pod.unbound()) else { continue };
                self.members.push(Member { wanted, id, needs: model.needs.clone(), ..*model });
            }
            self.rollouts.push(start..self.members.len());
        }
    }
}

/// The error says why the engine cannot tell.
fn usable_offers(
    engine: &mut Engine,
    samples: &BTreeMap<NodeId, usize>,
    id: PodId,
    pod: &Pod,
) -> Result<BTreeSet<usize>, String> {
    let fits = match engine.all_fits(id) {
        Err(CycleStatus::Unknown(why)) => return Err(why),
        Err(CycleStatus::Gated(why)) => return Err(format!("it is {why}")),
        // The pods that it must be near are on no node yet.
        _ if !pod.spec.affinity.pod_affinity.required.is_empty() => {
            samples.keys().copied().filter(|node| engine.may_come_to_fit(id, *node)).collect()
        }
        fits => fits.unwrap_or_default(),
    };
    Ok(fits.iter().filter_map(|node| samples.get(node).copied()).collect())
}

/// Even a volume that names no node has its data on one.
fn has_local_volume(storage: &Storage, pod: &Pod) -> bool {
    let sources = pod.spec.volumes.iter().filter_map(|it| it.persistent_volume_claim.as_ref());
    let claims = sources.filter_map(|it| storage.claim(&pod.metadata.namespace, &it.claim_name));
    let mut volumes = claims.filter_map(|claim| storage.volumes.get(&claim.spec.volume_name));
    volumes.any(|volume| volume.is_node_local())
}

fn is_out_of_service(node: &Node) -> bool {
    node.spec.unschedulable || node.unreadiness().is_some()
}

fn make_usable(node: &mut Node) {
    node.spec.unschedulable = false;
    node.spec.taints.retain(|taint| !taint.is_passing());
}

/// Only what the engine reads, as a copy is made for each layout.
fn base(snapshot: &Snapshot) -> Snapshot {
    let mut base = Snapshot::default();
    for (name, node) in snapshot.nodes.iter().filter(|(_, node)| is_left_alone(node)) {
        base.nodes.entry(name.clone()).or_insert(node.clone()).spec.unschedulable = true;
    }
    let staying = snapshot.pods.iter().filter(|pod| base.nodes.contains_key(&pod.spec.node_name));
    base.pods = staying.cloned().collect();
    base.workloads = snapshot.workloads.clone();
    base.replica_sets = snapshot.replica_sets.clone();
    base.namespaces.clone_from(&snapshot.namespaces);
    base.services.clone_from(&snapshot.services);
    base.replication_controllers.clone_from(&snapshot.replication_controllers);
    base.device_objects.clone_from(&snapshot.device_objects);
    // A volume is detached from the node that its pod leaves.
    base.storage = Storage { attachments: BTreeMap::new(), ..snapshot.storage.clone() };
    base
}
