//! Everything but pods and nodes.

use refit_devices::Devices;
use refit_model::objects::{Labels, Meta, PodDisruptionBudget, Selector, parse};
use refit_model::{Kind, ObjectRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ClusterEvent;
use crate::config::{Plugin, PluginSet};
use crate::engine::Engine;

const VOLUME_RULES: PluginSet = PluginSet::of(&[
    Plugin::VolumeRestrictions,
    Plugin::NodeVolumeLimits,
    Plugin::VolumeBinding,
    Plugin::VolumeZone,
]);
const DEVICE_RULES: PluginSet = PluginSet::of(&[Plugin::DynamicResources]);

impl Engine {
    /// `old` is the object as it was last given, and `new` is `None` if it is gone. One that cannot
    /// be read counts as gone, and the error names the field.
    pub fn change_object(
        &mut self,
        kind: Kind,
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), String> {
        let Some(either) = new.or(old) else { return Ok(()) };
        let ObjectRef { namespace, name, .. } = ObjectRef::of(either);
        self.forget_failures();
        match kind {
            Kind::Namespace => self.change_namespace(name, new),
            Kind::Service | Kind::ReplicationController | Kind::ReplicaSet | Kind::StatefulSet => {
                self.caches.forget_owners();
                self.note(ClusterEvent::of_all(
                    "OwnerChange",
                    PluginSet::of(&[Plugin::PodTopologySpread]),
                ));
                self.change_owner(kind, (&namespace, &name), old, new)
            }
            Kind::PodDisruptionBudget => {
                self.budgets.retain(|budget| !budget.metadata.is(&namespace, &name));
                self.budgets.extend(new.map(parse::<PodDisruptionBudget>).transpose()?);
                Ok(())
            }
            Kind::DeviceClass
            | Kind::DeviceTaintRule
            | Kind::ResourceSlice
            | Kind::ResourceClaim => self.change_device_object(kind, namespace, name, new),
            _ => self.change_storage(kind, (namespace, name), old, new),
        }
    }

    /// Frees what bygone device objects have left behind. Whatever was assumed of claims is lost.
    pub fn reload_devices(&mut self, objects: impl Iterator<Item = Value>) {
        self.devices = Devices::new(self.features);
        // One that cannot be read was reported when it came.
        objects.for_each(|object| drop(self.devices.add(&object)));
    }

    fn change_namespace(&mut self, name: String, new: Option<&Value>) -> Result<(), String> {
        let labels =
            new.map(|new| parse::<Meta>(&new["metadata"])).transpose()?.map(|meta| meta.labels);
        let has_had_pods = || self.pods.classes.iter().any(|class| class.namespace == name);
        let alters_counts = self.census.selects_namespaces() && has_had_pods();
        match labels {
            Some(labels) => self.census.namespaces.insert(name, labels),
            None => self.census.namespaces.remove(&name),
        };
        if alters_counts {
            self.rebuild(Vec::new());
            self.note(ClusterEvent::of_all(
                "NamespaceUpdate",
                PluginSet::of(&[Plugin::InterPodAffinity]),
            ));
        }
        Ok(())
    }

    fn change_owner(
        &mut self,
        kind: Kind,
        (namespace, name): (&str, &str),
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), String> {
        match kind {
            Kind::Service => {
                self.owners
                    .remove_service(namespace, &selector(old).ok().flatten().unwrap_or_default());
                self.owners.add_service(namespace, selector(new)?.unwrap_or_default());
            }
            Kind::ReplicationController => {
                self.owners.set_controller(
                    kind,
                    namespace,
                    name,
                    selector::<Labels>(new)?.map(Selector::from),
                );
            }
            _ => self.owners.set_controller(kind, namespace, name, selector(new)?),
        }
        Ok(())
    }

    fn change_device_object(
        &mut self,
        kind: Kind,
        namespace: String,
        name: String,
        new: Option<&Value>,
    ) -> Result<(), String> {
        let held = self.devices.held_by(&namespace, &name);
        self.devices.remove(kind, &namespace, &name);
        let added = new.map_or(Ok(()), |new| self.devices.add(new));
        let event = match kind {
            Kind::ResourceClaim if self.devices.held_by(&namespace, &name) >= held => {
                ClusterEvent::of_claim("ResourceClaimUpdate", DEVICE_RULES, (namespace, name))
            }
            Kind::ResourceClaim => ClusterEvent::of_all("ResourceClaimUpdate", DEVICE_RULES),
            _ => ClusterEvent::of_all("DeviceUpdate", DEVICE_RULES),
        };
        self.note(event);
        added
    }

    fn change_storage(
        &mut self,
        kind: Kind,
        key: (String, String),
        old: Option<&Value>,
        new: Option<&Value>,
    ) -> Result<(), String> {
        old.inspect(|old| self.volumes.storage.remove(kind, old));
        let added = new.map_or(Ok(()), |new| self.volumes.storage.add(kind, new));
        if kind == Kind::CSIStorageCapacity {
            self.volumes.forget_promises();
        }
        // Another pod's claim counts against its node's attach limit.
        let alters_claim = |old: &Value| new.is_none_or(|new| new["spec"] != old["spec"]);
        if kind == Kind::PersistentVolumeClaim && old.is_some_and(alters_claim) {
            self.note(ClusterEvent::of_all(
                "PersistentVolumeClaimUpdate",
                PluginSet::of(&[Plugin::NodeVolumeLimits]),
            ));
        }
        self.note(match kind {
            Kind::PersistentVolumeClaim => {
                ClusterEvent::of_claim("PersistentVolumeClaimUpdate", VOLUME_RULES, key)
            }
            Kind::VolumeAttachment | Kind::CSINode => {
                ClusterEvent::of_all("AttachmentUpdate", PluginSet::of(&[Plugin::NodeVolumeLimits]))
            }
            _ => ClusterEvent::of_all("StorageUpdate", VOLUME_RULES),
        });
        added
    }
}

fn selector<T: DeserializeOwned>(object: Option<&Value>) -> Result<Option<T>, String> {
    object
        .map_or(Ok(None), |object| parse(&object["spec"]["selector"]))
        .map_err(|problem| format!("spec.selector: {problem}"))
}
