//! The state of a cluster's devices, and the changes that scheduling makes to it.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_model::objects::ParseError;
use refit_model::{Features, Gate, Kind};
use serde_json::Value;

use crate::api::{self, ClaimSpec, ClassSpec, Object, RuleSpec};
use crate::claims::{Claim, Claims, State};
use crate::inventory::Inventory;
use crate::selectors::Selectors;
use crate::{Allocation, EXTENDED_CLAIM_ANNOTATION, PreFilterError, Request, Undo};

pub struct Devices {
    pub(crate) features: Features,
    pub(crate) classes: BTreeMap<String, ClassSpec>,
    pub(crate) rules: BTreeMap<String, RuleSpec>,
    pub(crate) inventory: Inventory,
    pub(crate) claims: Claims,
    pub(crate) selectors: Selectors,
    templates: BTreeMap<String, Arc<ClaimSpec>>,
}

impl Devices {
    pub fn new(features: Features) -> Self {
        Self {
            features,
            classes: BTreeMap::new(),
            rules: BTreeMap::new(),
            inventory: Inventory::default(),
            claims: Claims::default(),
            selectors: Selectors::default(),
            templates: BTreeMap::new(),
        }
    }

    /// Adds a class, slice, claim, claim template or taint rule, in any order and API version.
    /// A later object of the same name replaces the earlier. The error names the field.
    pub fn add(&mut self, object: &Value) -> Result<(), ParseError> {
        let (meta, object) = api::read(object)?;
        match object {
            Object::Class(class) => {
                self.selectors.register(&class.selectors);
                self.classes
                    .insert(meta.name, ClassSpec { created: meta.creation_timestamp, ..class });
            }
            Object::Rule(rule) => {
                if let Some(selector) = &rule.device_selector {
                    self.selectors.register(&selector.selectors);
                }
                self.rules.insert(meta.name, rule);
            }
            Object::Slice(slice) => self.inventory.add(meta.name, slice, self.features),
            Object::Template(spec) => {
                let spec = self.register(spec);
                self.templates.insert(qualified(&meta.namespace, &meta.name), spec);
            }
            Object::Claim(spec, status) => {
                let is_extended = meta.annotation(EXTENDED_CLAIM_ANNOTATION) == Some("true");
                let claim = Claim {
                    extended_for: meta
                        .controller()
                        .filter(|_| is_extended)
                        .map(|pod| pod.uid.clone()),
                    name: qualified(&meta.namespace, &meta.name),
                    deleting: meta.is_terminating(),
                    state: State::read(status, &spec, &mut self.inventory),
                    spec: self.register(spec),
                };
                self.claims.insert(claim);
            }
        }
        Ok(())
    }

    /// This does not free all of the object's memory, so a long-running caller should rebuild at
    /// times.
    pub fn remove(&mut self, kind: Kind, namespace: &str, name: &str) {
        match kind {
            Kind::DeviceClass => drop(self.classes.remove(name)),
            Kind::DeviceTaintRule => drop(self.rules.remove(name)),
            Kind::ResourceSlice => self.inventory.remove(name),
            Kind::ResourceClaim => self.claims.remove(&qualified(namespace, name)),
            Kind::ResourceClaimTemplate => drop(self.templates.remove(&qualified(namespace, name))),
            _ => {}
        }
    }

    /// How many devices a claim keeps from others.
    pub fn held_by(&self, namespace: &str, claim: &str) -> usize {
        let found = self.claims.find(&qualified(namespace, claim));
        found
            .and_then(|(_, claim)| claim.state.allocated.as_ref())
            .map_or(0, |allocated| allocated.held.len())
    }

    /// Makes the claim that the controller would make for a pod, unless one of that name exists.
    /// False if there is no such template.
    pub fn claim_from_template(
        &mut self,
        namespace: &str,
        template: &str,
        claim_name: &str,
    ) -> bool {
        let Some(spec) = self.templates.get(&qualified(namespace, template)).cloned() else {
            return false;
        };
        let name = qualified(namespace, claim_name);
        if self.claims.find(&name).is_none() {
            let state = State::default();
            self.claims.insert(Claim { name, spec, deleting: false, extended_for: None, state });
        }
        true
    }

    /// What kube-scheduler checks before it looks at nodes, for a pod with these claims.
    pub fn request(
        &self,
        namespace: &str,
        pod_uid: &str,
        claims: &[String],
    ) -> Result<Request<'_>, PreFilterError> {
        let names = if self.features.has(Gate::DynamicResourceAllocation) { claims } else { &[] };
        let found = names.iter().map(|name| {
            let full_name = qualified(namespace, name);
            match self.claims.find(&full_name) {
                None => Err(format!("could not find ResourceClaim {full_name:?}")),
                Some((_, claim)) if claim.deleting => {
                    Err(format!("resourceclaim {name:?} is being deleted"))
                }
                Some(found) => Ok(found),
            }
        });
        Request::new(self, pod_uid, found.collect::<Result<_, _>>().map_err(PreFilterError::Gated)?)
    }

    /// Records the allocation and reserves the claims for the pod.
    pub fn reserve(&mut self, pod_uid: &str, allocation: Allocation) -> Undo {
        self.claims.reserve(pod_uid, allocation)
    }

    /// The pod is gone: drops its reservations and frees the claims that nobody else reserves.
    pub fn release(&mut self, namespace: &str, pod_uid: &str, claims: &[String]) -> Undo {
        self.claims.release(pod_uid, claims.iter().map(|name| qualified(namespace, name)))
    }

    /// Undos are applied newest first.
    pub fn undo(&mut self, undo: Undo) {
        self.claims.undo(undo);
    }

    /// Gives a new node unallocated copies of the slices that name an existing one.
    pub fn copy_node(&mut self, like: &str, new: &str) {
        self.inventory.copy_node(like, new);
    }

    fn register(&mut self, spec: ClaimSpec) -> Arc<ClaimSpec> {
        spec.exact_requests().for_each(|exact| self.selectors.register(&exact.selectors));
        Arc::new(spec)
    }
}

fn qualified(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}
