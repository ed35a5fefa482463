//! PersistentVolumeClaims and PersistentVolumes, with the bindings assumed for placed pods.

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
    /// The total provisioned from each `CSIStorageCapacity`. kube-scheduler keeps no such total.
    provisioned: Vec<Quantity>,
}

/// How one unbound claim is met on a node.
pub(crate) enum Binding {
    To(String),
    /// With the capacity object that covers it, if its driver publishes any.
    Provision(Option<usize>),
}

/// What a binding replaced.
pub(crate) struct BindingUndo {
    claim: PersistentVolumeClaim,
    volume: Option<PersistentVolume>,
    capacity_index: Option<usize>,
}

fn key(namespace: &str, name: &str) -> (String, String) {
    (namespace.to_owned(), name.to_owned())
}

impl Volumes {
    pub(crate) fn new(storage: Storage, nodes: usize) -> Self {
        let provisioned = vec![Quantity::ZERO; storage.capacities.len()];
        Self { storage, users: BTreeMap::new(), holders: vec![Vec::new(); nodes], provisioned }
    }

    /// Call this after a `CSIStorageCapacity` has changed, as the totals are kept by position.
    pub(crate) fn reset_provisioned(&mut self) {
        self.provisioned = vec![Quantity::ZERO; self.storage.capacities.len()];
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
        let Some(claims) = pods.claims(pod) else { return };
        for claim in claims.volume_claims.iter().filter(|claim| !claim.is_ephemeral) {
            let key = key(&pods.meta(pod).namespace, &claim.name);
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
    ) -> BindingUndo {
        let mut undo = BindingUndo { claim: claim.clone(), volume: None, capacity_index: None };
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
                undo.capacity_index = capacity.filter(|_| is_new);
                undo.capacity_index
                    .inspect(|capacity| self.provisioned[*capacity] += claim.requested());
            }
        }
        self.storage.claims.insert((namespace, name), claim);
        undo
    }

    pub(crate) fn unbind(&mut self, BindingUndo { claim, volume, capacity_index }: BindingUndo) {
        capacity_index.inspect(|capacity| {
            self.provisioned[*capacity] = self.provisioned[*capacity] - claim.requested()
        });
        self.storage.volumes.extend(volume.map(|volume| (volume.metadata.name.clone(), volume)));
        self.storage.claims.insert(key(&claim.metadata.namespace, &claim.metadata.name), claim);
    }

    /// A warning if this binding, with those before it, asks for more than the storage has.
    pub(crate) fn overcommitted_by(&self, binding: &BindingUndo) -> Option<String> {
        let index = binding.capacity_index?;
        let (capacity, provisioned) =
            (self.storage.capacities[index].capacity?, self.provisioned[index]);
        (provisioned > capacity).then(|| {
            let class = binding.claim.class();
            format!("its node's claims of class {class} total {provisioned} and the storage has {capacity}; \
                     kube-scheduler checks each claim alone, so one may never be provisioned")
        })
    }
}
