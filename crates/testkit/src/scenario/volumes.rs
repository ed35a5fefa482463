//! Storage classes, capacity, attach limits, volumes, and the claims of pods.

use refit_model::Kind;
use serde_json::{Value, json};

use super::labels::{DISKS, HOSTNAME, ZONE, ZONES};
use super::{Generator, Topic};

/// This driver reports its capacity, and the other does not.
const BLOCK_DRIVER: &str = "block.example.com";
const FILE_DRIVER: &str = "file.example.com";
const DRIVERS: [&str; 2] = [BLOCK_DRIVER, FILE_DRIVER];
const CLASSES: [(&str, &str); 5] = [
    ("local", "kubernetes.io/no-provisioner"),
    ("fast", BLOCK_DRIVER),
    ("slow", BLOCK_DRIVER),
    ("zonal", FILE_DRIVER),
    ("immediate", FILE_DRIVER),
];

impl Generator {
    pub(super) fn add_storage(&self) {
        if !self.covers(Topic::Volumes) {
            return;
        }
        let rng = &self.rng;
        for driver in DRIVERS {
            self.add(
                Kind::CSIDriver,
                driver,
                json!({"spec": {"storageCapacity": driver == BLOCK_DRIVER}}),
            );
        }
        for (name, provisioner) in CLASSES {
            self.add_class(name, provisioner);
        }
        for node in &self.nodes {
            self.add_attach_limits(node);
        }
        // No node is covered twice for one class, because the first match in any order would win.
        for node in &self.nodes {
            self.add_capacity("fast", HOSTNAME, node);
        }
        for zone in ZONES {
            self.add_capacity("slow", ZONE, zone);
        }
        for index in 0..rng.in_range(4..=12) {
            // Sizes differ, because the choice between equal volumes is arbitrary.
            self.add_available_volume(2 + 3 * index);
        }
    }

    pub(super) fn resident_volumes(&self, namespace: &str) -> Vec<Value> {
        self.volumes(|| match self.rng.in_range(0..=3) {
            0 => self.inline_disk(),
            _ => claim_source(&self.bound_claim(namespace)),
        })
    }

    pub(super) fn arriving_volumes(&self, namespace: &str) -> Vec<Value> {
        self.volumes(|| match self.rng.in_range(0..=19) {
            0 => self.unusable_source(namespace),
            1..=2 => self.inline_disk(),
            3..=5 => {
                // What becomes of an unbound claim that pods share depends on whose binding ends first.
                let is_shareable = |claim: &Value| {
                    claim["metadata"]["namespace"] == namespace
                        && claim["spec"]["volumeName"].is_string()
                };
                let shared = self.existing(Kind::PersistentVolumeClaim, is_shareable);
                claim_source(&shared.unwrap_or_else(|| self.bound_claim(namespace)))
            }
            6..=9 => claim_source(&self.bound_claim(namespace)),
            _ => claim_source(&self.waiting_claim(namespace)),
        })
    }

    fn volumes(&self, source: impl Fn() -> Value) -> Vec<Value> {
        let most = self.rng.pick(&[1, 2, 3]);
        self.rng.several(1..=most, |index| {
            let mut volume = source();
            volume["name"] = json!(format!("volume-{index}"));
            volume
        })
    }

    fn add_class(&self, name: &str, provisioner: &str) {
        let zones = json!({"key": ZONE, "values": self.rng.distinct(1..=2, &ZONES)});
        let class = json!({
            "provisioner": provisioner,
            "volumeBindingMode": if name == "immediate" { "Immediate" } else { "WaitForFirstConsumer" },
            "allowedTopologies": (name == "zonal").then(|| json!([{"matchLabelExpressions": [zones]}])),
        });
        self.add(Kind::StorageClass, name, class);
    }

    fn add_attach_limits(&self, node: &str) {
        let rng = &self.rng;
        let driver = |name| {
            let limit = rng.maybe(75, || json!({"count": rng.in_range(1..=3)}));
            json!({"name": name, "nodeID": node, "allocatable": limit})
        };
        if rng.chance(90) {
            self.add(Kind::CSINode, node, json!({"spec": {"drivers": DRIVERS.map(driver)}}));
        }
        if rng.chance(35) {
            let (volume, driver) = (self.fresh_name("left-behind"), rng.pick(&DRIVERS));
            self.add(
                Kind::PersistentVolume,
                &volume,
                json!({"spec": volume_spec(&volume, driver, 1)}),
            );
            let spec = json!({"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": volume}});
            self.add(Kind::VolumeAttachment, &volume, json!({"spec": spec}));
        }
    }

    fn add_capacity(&self, class: &str, key: &str, value: &str) {
        let rng = &self.rng;
        let capacity = json!({
            "metadata": {"namespace": self.namespace()},
            "storageClassName": class,
            "nodeTopology": {"matchLabels": {key: value}},
            "capacity": rng.pick(&["4Gi", "12Gi", "25Gi", "70Gi"]),
            "maximumVolumeSize": rng.maybe_pick(25, &["2Gi", "16Gi"]),
        });
        if rng.chance(85) {
            self.add(Kind::CSIStorageCapacity, &self.fresh_name("capacity"), capacity);
        }
    }

    fn add_available_volume(&self, gibibytes: usize) {
        let rng = &self.rng;
        let name = self.fresh_name("available");
        let mut spec = volume_spec(&name, rng.pick(&DRIVERS), gibibytes);
        spec["storageClassName"] = json!(rng.pick(&["local", "local", "local", "fast"]));
        spec["nodeAffinity"] = json!(rng.maybe(90, || json!({"required": self.reach()})));
        spec["volumeMode"] = json!(rng.chance(8).then_some("Block"));
        if rng.chance(30) {
            spec["accessModes"] = json!(["ReadWriteOnce", "ReadWriteMany"]);
        }
        let volume = json!({
            "metadata": {"labels": {"disk": rng.pick(&DISKS)}},
            "spec": spec,
            "status": {"phase": if rng.chance(92) { "Available" } else { "Released" }},
        });
        self.add(Kind::PersistentVolume, &name, volume);
    }

    /// Like the other functions that make a claim, this returns its name.
    fn bound_claim(&self, namespace: &str) -> String {
        let rng = &self.rng;
        let name = self.fresh_name("bound");
        let modes = [rng.pick(&["ReadWriteOnce", "ReadWriteOncePod"])];
        let mut spec = volume_spec(&name, rng.pick(&DRIVERS), 1);
        spec["accessModes"] = json!(modes);
        spec["claimRef"] = json!({"namespace": namespace, "name": name});
        spec["nodeAffinity"] = json!(rng.maybe(35, || json!({"required": self.reach()})));
        let zones = rng.maybe(35, || rng.distinct(1..=2, &ZONES).join("__"));
        let zone_key = rng.pick(&[ZONE, ZONE, "failure-domain.beta.kubernetes.io/zone"]);
        self.add(
            Kind::PersistentVolume,
            &name,
            json!({"metadata": {"labels": {zone_key: zones}}, "spec": spec}),
        );

        let mut claim = claim_of_volume(namespace, &name);
        claim["spec"]["accessModes"] = json!(modes);
        self.add(Kind::PersistentVolumeClaim, &name, claim);
        name
    }

    fn waiting_claim(&self, namespace: &str) -> String {
        let rng = &self.rng;
        let name = self.fresh_name("waiting");
        let class = rng.pick(&["local", "local", "fast", "fast", "slow", "zonal"]);
        let mut claim = claim(namespace, rng.pick(&["1Gi", "3Gi", "10Gi", "20G"]));
        claim["metadata"]["annotations"] =
            json!({"volume.kubernetes.io/selected-node": rng.maybe_pick(8, &self.nodes)});
        let spec = &mut claim["spec"];
        spec["storageClassName"] = json!(class);
        spec["volumeMode"] = json!(rng.chance(5).then_some("Block"));
        spec["selector"] =
            json!(rng.maybe(12, || json!({"matchLabels": {"disk": rng.pick(&DISKS)}})));
        if rng.chance(12) {
            spec["accessModes"] = json!(["ReadWriteMany"]);
        }
        self.add(Kind::PersistentVolumeClaim, &name, claim);
        if rng.chance(8) {
            let mut reserved = volume_spec(&name, FILE_DRIVER, 15);
            reserved["storageClassName"] = json!(class);
            reserved["claimRef"] = json!({"namespace": namespace, "name": name});
            reserved["nodeAffinity"] = json!({"required": self.reach()});
            self.add(Kind::PersistentVolume, &name, json!({"spec": reserved}));
        }
        name
    }

    /// A volume for which the pod is refused before any node is looked at.
    fn unusable_source(&self, namespace: &str) -> Value {
        let name = self.fresh_name("unusable");
        let mut claim = claim_of_volume(namespace, &name);
        match self.rng.in_range(0..=4) {
            0 => return claim_source("missing"),
            1 => return json!({"ephemeral": {"volumeClaimTemplate": {"spec": claim["spec"]}}}),
            2 => claim["status"] = json!({"phase": "Lost"}),
            3 => {
                claim["spec"]["volumeName"] = Value::Null;
                claim["spec"]["storageClassName"] = json!("immediate");
            }
            // The volume that it is bound to does not exist.
            _ => {}
        }
        self.add(Kind::PersistentVolumeClaim, &name, claim);
        claim_source(&name)
    }

    fn inline_disk(&self) -> Value {
        let read_only = self.rng.chance(40);
        self.rng.pick(&[
            json!({"awsElasticBlockStore": {"volumeID": "disk", "readOnly": read_only}}),
            json!({"gcePersistentDisk": {"pdName": "disk", "readOnly": read_only}}),
            json!({"iscsi": {"targetPortal": "127.0.0.1", "iqn": "iqn.2025-01.com.example:disk", "lun": 0, "readOnly": read_only}}),
            json!({"rbd": {"monitors": ["127.0.0.1"], "pool": "rbd", "image": "disk", "readOnly": read_only}}),
        ])
    }
}

fn volume_spec(handle: &str, driver: &str, gibibytes: usize) -> Value {
    json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": format!("{gibibytes}Gi")},
        "csi": {"driver": driver, "volumeHandle": handle},
    })
}

fn claim(namespace: &str, size: &str) -> Value {
    json!({
        "metadata": {"namespace": namespace},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    })
}

fn claim_of_volume(namespace: &str, volume: &str) -> Value {
    let mut claim = claim(namespace, "1Gi");
    claim["metadata"]["annotations"] = json!({"pv.kubernetes.io/bind-completed": "yes"});
    claim["spec"]["volumeName"] = json!(volume);
    claim
}

fn claim_source(claim: &str) -> Value {
    json!({"persistentVolumeClaim": {"claimName": claim}})
}
