//! Applies changes to every kind of object other than pods and nodes.

use refit_devices::Devices;
use refit_model::objects::{Labels, Meta, ParseError, PodDisruptionBudget, Selector, parse};
use refit_model::{Kind, ObjectRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::engine::Engine;
use crate::plugins::{ClusterEvent, EventKind};

impl Engine {
    /// Applies an addition, update or deletion. `old` is the object as last given, and `new` is
    /// `None` if it was deleted. An unreadable object counts as deleted, and the error names the
    /// field.
    pub fn change_object(
        &mut self,
        kind: Kind,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), ParseError> {
        let Some(either) = new.or(old) else { return Ok(()) };
        let ObjectRef { namespace, name, .. } = ObjectRef::of(either);
        self.forget_failures();
        match kind {
            Kind::Namespace => self.change_namespace(name, new),
            Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
                self.state.forget_peer_rules();
                self.emit(ClusterEvent::new("OwnerChange", [EventKind::OwnerSelector]));
                self.change_owner(kind, (&namespace, &name), old, new)
            }
            Kind::PodDisruptionBudget => {
                self.state.budgets.retain(|budget| !budget.metadata.is(&namespace, &name));
                self.state.budgets.extend(new.map(parse::<PodDisruptionBudget>).transpose()?);
                Ok(())
            }
            Kind::DeviceClass
            | Kind::DeviceTaintRule
            | Kind::ResourceSlice
            | Kind::ResourceClaim => self.change_device_object(kind, namespace, name, new),
            _ => self.change_storage(kind, (namespace, name), old, new),
        }
    }

    /// Reloads all device objects, to free the memory of deleted ones. Assumed allocations are
    /// lost.
    pub fn reload_devices(&mut self, objects: impl Iterator<Item = Value>) {
        self.state.devices = Devices::new(self.state.features);
        // An unreadable object was reported when it arrived.
        objects.for_each(|object| drop(self.state.devices.add(&object)));
    }

    fn change_namespace(&mut self, name: String, new: Option<&Value>) -> Result<(), ParseError> {
        let labels =
            new.map(|new| parse::<Meta>(&new["metadata"])).transpose()?.map(|meta| meta.labels);
        let has_pods = || self.state.pods.metas.iter().any(|meta| *meta.namespace == name);
        let alters_counts = self.state.selectors.selects_namespaces() && has_pods();
        match labels {
            Some(labels) => self.state.selectors.namespaces.insert(name, labels),
            None => self.state.selectors.namespaces.remove(&name),
        };
        if alters_counts {
            self.rebuild(Vec::new());
            self.emit(ClusterEvent::new("NamespaceUpdate", [EventKind::NamespaceLabels]));
        }
        Ok(())
    }

    fn change_owner(
        &mut self,
        kind: Kind,
        (namespace, name): (&str, &str),
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), ParseError> {
        match kind {
            Kind::Service => {
                self.state
                    .owners
                    .remove_service(namespace, &selector(old).ok().flatten().unwrap_or_default());
                self.state.owners.add_service(namespace, selector(new)?.unwrap_or_default());
            }
            Kind::ReplicationController => {
                self.state.owners.set_controller(
                    kind,
                    namespace,
                    name,
                    selector::<Labels>(new)?.map(Selector::from),
                );
            }
            _ => self.state.owners.set_controller(kind, namespace, name, selector(new)?),
        }
        Ok(())
    }

    fn change_device_object(
        &mut self,
        kind: Kind,
        namespace: String,
        name: String,
        new: Option<&Value>,
    ) -> Result<(), ParseError> {
        let held = self.state.devices.held_by(&namespace, &name);
        self.state.devices.remove(kind, &namespace, &name);
        let added = new.map_or(Ok(()), |new| self.state.devices.add(new));
        let event = match kind {
            Kind::ResourceClaim if self.state.devices.held_by(&namespace, &name) >= held => {
                ClusterEvent::new("ResourceClaimUpdate", [EventKind::Devices])
                    .for_claim((namespace, name))
            }
            Kind::ResourceClaim => ClusterEvent::new("ResourceClaimUpdate", [EventKind::Devices]),
            Kind::DeviceClass => {
                self.caches.forget_resources();
                ClusterEvent::new("DeviceUpdate", [EventKind::Devices, EventKind::DeviceClass])
            }
            _ => ClusterEvent::new("DeviceUpdate", [EventKind::Devices]),
        };
        self.emit(event);
        added
    }

    fn change_storage(
        &mut self,
        kind: Kind,
        key: (String, String),
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), ParseError> {
        old.inspect(|old| self.state.volumes.storage.remove(kind, old));
        let added = new.map_or(Ok(()), |new| self.state.volumes.storage.add(kind, new));
        if kind == Kind::CSIStorageCapacity {
            self.state.volumes.reset_provisioned();
        }
        // Another pod's claim counts against its node's attach limit.
        let alters_claim = |old: &Value| new.is_none_or(|new| new["spec"] != old["spec"]);
        if kind == Kind::PersistentVolumeClaim && old.is_some_and(alters_claim) {
            self.emit(ClusterEvent::new(
                "PersistentVolumeClaimUpdate",
                [EventKind::AttachedVolumes],
            ));
        }
        self.emit(match kind {
            Kind::PersistentVolumeClaim => {
                ClusterEvent::new("PersistentVolumeClaimUpdate", [EventKind::Storage])
                    .for_claim(key)
            }
            Kind::VolumeAttachment | Kind::CSINode => {
                ClusterEvent::new("AttachmentUpdate", [EventKind::AttachedVolumes])
            }
            _ => ClusterEvent::new("StorageUpdate", [EventKind::Storage]),
        });
        added
    }
}

fn selector<T: DeserializeOwned>(object: Option<&Value>) -> Result<Option<T>, ParseError> {
    object
        .map_or(Ok(None), |object| parse(&object["spec"]["selector"]))
        .map_err(|error| error.in_field("spec.selector"))
}
