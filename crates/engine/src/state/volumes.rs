//! Claims and volumes, with the bindings that placing pods has decided.

use std::collections::BTreeMap;

use refit_model::Quantity;
use refit_model::objects::{Meta, PersistentVolume, PersistentVolumeClaim, Storage};

use crate::node_set::NodeId;
use crate::pods::{PodId, PodTable};

pub(crate) struct Volumes {
    pub storage: Storage,
    /// How many placed pods use each claim.
    users: BTreeMap<(String, String), i32>,
    /// By node, its pods that have a claim or a disk.
    holders: Vec<Vec<PodId>>,
    /// What has been asked of each capacity object, which the scheduler itself never adds up.
    promised: Vec<Quantity>,
}

/// How one unbound claim is met on a node.
pub(crate) enum Binding {
    To(String),
    /// With the capacity object that covers it, if its driver publishes any.
    Provision(Option<usize>),
}

/// What a binding replaced.
pub(crate) struct Unbound {
    claim: PersistentVolumeClaim,
    volume: Option<PersistentVolume>,
    promise: Option<usize>,
}

fn key(namespace: &str, name: &str) -> (String, String) {
    (namespace.to_owned(), name.to_owned())
}

impl Volumes {
    pub(crate) fn new(storage: Storage, nodes: usize) -> Self {
        let promised = vec![Quantity::ZERO; storage.capacities.len()];
        Self { storage, users: BTreeMap::new(), holders: vec![Vec::new(); nodes], promised }
    }

    /// For when capacity objects have come or gone.
    pub(crate) fn forget_promises(&mut self) {
        self.promised = vec![Quantity::ZERO; self.storage.capacities.len()];
    }

    pub(crate) fn claim(&self, namespace: &str, name: &str) -> Option<&PersistentVolumeClaim> {
        self.storage.claims.get(&key(namespace, name))
    }

    pub(crate) fn volume_of(&self, claim: &PersistentVolumeClaim) -> Option<&PersistentVolume> {
        self.storage.volumes.get(&claim.spec.volume_name)
    }

    pub(crate) fn is_in_use(&self, claim: &PersistentVolumeClaim) -> bool {
        self.users.contains_key(&key(&claim.metadata.namespace, &claim.metadata.name))
    }

    pub(crate) fn holders(&self, node: NodeId) -> &[PodId] {
        &self.holders[node.0]
    }

    /// `change` is 1 for a pod that arrives and -1 for one that leaves.
    pub(crate) fn count(&mut self, pod: PodId, pods: &PodTable, node: NodeId, change: i32) {
        let Some(belongings) = pods.belongings(pod) else { return };
        for claim in belongings.claims.iter().filter(|claim| !claim.is_ephemeral) {
            let key = key(&pods.class(pod).namespace, &claim.name);
            match self.users.remove(&key).unwrap_or(0) + change {
                0 => {}
                users => drop(self.users.insert(key, users)),
            }
        }
        self.holders[node.0].retain(|holder| *holder != pod);
        self.holders[node.0].extend((change > 0).then_some(pod));
    }

    pub(crate) fn bind(
        &mut self,
        mut claim: PersistentVolumeClaim,
        binding: Binding,
        node_name: &str,
    ) -> Unbound {
        let mut undo = Unbound { claim: claim.clone(), volume: None, promise: None };
        let Meta { namespace, name, uid, .. } = claim.metadata.clone();
        match binding {
            Binding::To(volume) => {
                if let Some(volume) = self.storage.volumes.get_mut(&volume) {
                    undo.volume = Some(volume.clone());
                    volume.spec.claim_ref = Some(Meta {
                        namespace: namespace.clone(),
                        name: name.clone(),
                        uid,
                        ..Meta::default()
                    });
                }
                claim.spec.volume_name = volume;
                claim
                    .metadata
                    .annotations
                    .insert(PersistentVolumeClaim::BOUND_ANNOTATION.to_owned(), "yes".to_owned());
            }
            Binding::Provision(capacity) => {
                let annotations = &mut claim.metadata.annotations;
                let is_new = annotations
                    .insert(
                        PersistentVolumeClaim::SELECTED_NODE_ANNOTATION.to_owned(),
                        node_name.to_owned(),
                    )
                    .is_none();
                undo.promise = capacity.filter(|_| is_new);
                undo.promise.inspect(|capacity| self.promised[*capacity] += claim.requested());
            }
        }
        self.storage.claims.insert((namespace, name), claim);
        undo
    }

    pub(crate) fn unbind(&mut self, Unbound { claim, volume, promise }: Unbound) {
        promise.inspect(|capacity| {
            self.promised[*capacity] = self.promised[*capacity] - claim.requested()
        });
        self.storage.volumes.extend(volume.map(|volume| (volume.metadata.name.clone(), volume)));
        self.storage.claims.insert(key(&claim.metadata.namespace, &claim.metadata.name), claim);
    }

    /// Says so if this binding, with those before it, asks for more than the storage has.
    pub(crate) fn overcommitted_by(&self, binding: &Unbound) -> Option<String> {
        let index = binding.promise?;
        let (capacity, promised) = (self.storage.capacities[index].capacity?, self.promised[index]);
        (promised > capacity).then(|| {
            let class = binding.claim.class();
            format!("its node's claims of class {class} total {promised} and the storage has {capacity}; \
                     kube-scheduler checks each claim alone, so one may never be provisioned")
        })
    }
}
