//! Reads the launch template of a node group, and adds a version of it for a copy that differs.

use refit_executor::ProviderError;
use refit_model::pool::NewPool;
use roxmltree::Node;

use super::query::{self, Form, Service, at, field, items, parsed};
use super::session::Session;
use crate::{Result, http};

const VOLUME_SIZE: &str = "Ebs.VolumeSize";

/// One version of a launch template. Versions never change.
#[derive(Debug, Clone, Default)]
pub(super) struct Version {
    pub template_id: String,
    pub number: String,
    pub description: String,
    pub instance_type: Option<String>,
    /// The fields of each block device mapping, named as in a request.
    disks: Vec<Vec<(String, String)>>,
}

impl Version {
    /// `template` is `LaunchTemplateId` or `LaunchTemplateName`, with its value.
    pub(super) async fn read(
        session: &Session,
        template: (&str, &str),
        number: &str,
    ) -> Result<Self> {
        let parameters = [
            ("Action", "DescribeLaunchTemplateVersions"),
            template,
            ("LaunchTemplateVersion.1", number),
        ];
        let found = query::list(session, &parameters, "launchTemplateVersionSet", Self::of).await?;
        found.into_iter().next().ok_or_else(|| http::unreadable("AWS"))
    }

    fn of(item: Node) -> Self {
        let instance_type = field(item, "launchTemplateData/instanceType");
        Self {
            template_id: field(item, "launchTemplateId").to_owned(),
            number: field(item, "versionNumber").to_owned(),
            description: field(item, "versionDescription").to_owned(),
            instance_type: (!instance_type.is_empty()).then(|| instance_type.to_owned()),
            disks: items(item, "launchTemplateData/blockDeviceMappingSet")
                .map(request_fields)
                .collect(),
        }
    }

    /// The size of the volume that holds images and pods' files, if the template sets it.
    pub(super) fn disk_gib(&self, ami_type: &str) -> Option<u32> {
        get(&self.disks[self.main_disk(ami_type)?], VOLUME_SIZE)?.parse().ok()
    }

    fn main_disk(&self, ami_type: &str) -> Option<usize> {
        let device = match ami_type.split('_').next() {
            Some("BOTTLEROCKET") => "/dev/xvdb",
            Some("WINDOWS") => "/dev/sda1",
            // Only the image knows its root device.
            Some("CUSTOM") => return (self.disks.len() == 1).then_some(0),
            _ => "/dev/xvda",
        };
        self.disks.iter().position(|disk| get(disk, "DeviceName") == Some(device))
    }

    /// The request for a version that suits the copy. `None` if this one does.
    fn successor(&self, spec: &NewPool, ami_type: &str) -> Result<Option<Form>> {
        let new_type = self.instance_type.as_ref().is_some_and(|own| *own != spec.size);
        let new_disk = spec.disk_gib.filter(|size| self.disk_gib(ami_type) != Some(*size));
        if !new_type && new_disk.is_none() {
            return Ok(None);
        }
        let mut form = Form::of("CreateLaunchTemplateVersion")
            .with("LaunchTemplateId", &self.template_id)
            .with("SourceVersion", &self.number);
        if new_type {
            form = form.with("LaunchTemplateData.InstanceType", &spec.size);
        }
        let mut disks = self.disks.clone();
        if let Some(size) = new_disk {
            let unknown =
                || ProviderError::Refused("its launch template names no root volume".to_owned());
            let disk = &mut disks[self.main_disk(ami_type).ok_or_else(unknown)?];
            disk.retain(|(name, _)| name != VOLUME_SIZE);
            disk.push((VOLUME_SIZE.to_owned(), size.to_string()));
        }
        // A new version inherits no snapshot, and a list replaces the whole inherited one.
        for (index, disk) in (1_u32..).zip(&disks) {
            for (name, value) in disk {
                form = form
                    .with(&format!("LaunchTemplateData.BlockDeviceMapping.{index}.{name}"), value);
            }
        }
        Ok(Some(form))
    }

    /// Adds a version if the copy needs one. The same `mark` always gives the same version.
    pub(super) async fn add_for(
        &self,
        session: &Session,
        spec: &NewPool,
        ami_type: &str,
        mark: &str,
    ) -> Result<Option<Self>> {
        let Some(form) = self.successor(spec, ami_type)? else { return Ok(None) };
        let form = form.with("ClientToken", mark).with("VersionDescription", mark);
        let read = |reply: Node| {
            let added = at(reply, "launchTemplateVersion");
            added.filter(|added| parsed::<u64>(*added, "versionNumber").is_some()).map(Self::of)
        };
        let added = query::call(session, Service::Ec2, &form.parameters(), read).await?;
        added.map(Some).ok_or_else(|| http::unreadable("AWS"))
    }

    /// It succeeds if the version is gone already.
    pub(super) async fn delete(&self, session: &Session) -> Result {
        let parameters = [
            ("Action", "DeleteLaunchTemplateVersions"),
            ("LaunchTemplateId", &self.template_id),
            ("LaunchTemplateVersion.1", &self.number),
        ];
        match query::call(session, Service::Ec2, &parameters, deletion_failure).await {
            Ok(None) => Ok(()),
            Ok(Some(why)) => Err(ProviderError::Refused(why)),
            Err(ProviderError::Refused(why)) if why.contains("NotFound:") => Ok(()),
            Err(error) => Err(error),
        }
    }
}

/// EC2 answers 200 even for a version that it has not deleted.
fn deletion_failure(reply: Node) -> Option<String> {
    let error = at(reply, "unsuccessfullyDeletedLaunchTemplateVersionSet/item/responseError")?;
    let (code, message) = (field(error, "code"), field(error, "message"));
    (!code.ends_with("DoesNotExist")).then(|| format!("{code}: {message}"))
}

/// The description and the idempotency token of the version that an operation adds for a group.
pub(super) fn mark(operation: &str, group: &str) -> String {
    format!("refit-{operation}-{group}")
}

fn get<'a>(fields: &'a [(String, String)], name: &str) -> Option<&'a str> {
    fields.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
}

/// A reply's `ebs/volumeSize` is a request's `Ebs.VolumeSize`.
fn request_fields(node: Node) -> Vec<(String, String)> {
    let each = |child: Node| {
        let mut name = child.tag_name().name().to_owned();
        name.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        if child.first_element_child().is_none() {
            let value = child.text().unwrap_or_default().trim();
            // `noDevice` is meant to be empty.
            let is_set = !value.is_empty() || name == "NoDevice";
            return Vec::from_iter(is_set.then(|| (name, value.to_owned())));
        }
        let inner = request_fields(child).into_iter();
        inner.map(|(inner, value)| (format!("{name}.{inner}"), value)).collect()
    };
    node.children().filter(Node::is_element).flat_map(each).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deletion_can_fail_inside_a_successful_reply() {
        let failure = |code: &str| {
            let set = "unsuccessfullyDeletedLaunchTemplateVersionSet";
            let error =
                format!("<responseError><code>{code}</code><message>no</message></responseError>");
            let xml = format!("<Response><{set}><item>{error}</item></{set}></Response>");
            deletion_failure(roxmltree::Document::parse(&xml).unwrap().root_element())
        };
        assert_eq!(failure("unexpectedError").as_deref(), Some("unexpectedError: no"));
        assert_eq!(failure("launchTemplateVersionDoesNotExist"), None);
    }

    #[test]
    fn a_new_version_changes_only_the_type_and_the_disk_that_pods_use() {
        let xml = "<item><launchTemplateId>lt-1</launchTemplateId><versionNumber>3</versionNumber><launchTemplateData>
            <instanceType>m5.large</instanceType><blockDeviceMappingSet>
            <item><deviceName>/dev/xvda</deviceName><ebs><volumeSize>4</volumeSize></ebs></item>
            <item><deviceName>/dev/xvdb</deviceName><ebs><snapshotId>snap-1</snapshotId><volumeSize>50</volumeSize></ebs></item>
            </blockDeviceMappingSet></launchTemplateData></item>";
        let version = Version::of(roxmltree::Document::parse(xml).unwrap().root_element());
        let sent = |size: &str, disk_gib: u32| {
            let spec = json!({"like": "web", "size": size, "count": 1, "diskGib": disk_gib});
            let form =
                version.successor(&serde_json::from_value(spec).unwrap(), "BOTTLEROCKET_x86_64");
            let form = form.unwrap()?;
            let fields =
                form.parameters().into_iter().map(|(name, value)| format!("{name}={value}"));
            Some(
                fields
                    .skip(2)
                    .collect::<Vec<_>>()
                    .join(" ")
                    .replace("LaunchTemplateData.", "")
                    .replace("BlockDeviceMapping.", ""),
            )
        };
        assert_eq!(sent("m5.large", 50), None);
        assert_eq!(
            sent("m6i.large", 80).unwrap(),
            "SourceVersion=3 InstanceType=m6i.large 1.DeviceName=/dev/xvda 1.Ebs.VolumeSize=4 \
             2.DeviceName=/dev/xvdb 2.Ebs.SnapshotId=snap-1 2.Ebs.VolumeSize=80"
        );
        assert_eq!(
            ["AL2023_x86_64_STANDARD", "CUSTOM"].map(|ami| version.disk_gib(ami)),
            [Some(4), None]
        );
    }
}
