//! The account's one launch template, and its versions.

use serde_json::{Value, json};

use super::ec2::refusal;
use super::xml::{field, members};
use crate::clouds::http::{Answer, Fields};
use crate::clouds::state::State;
use crate::merge::merge;

pub(super) const ID: &str = "lt-0123456789abcdef0";
pub(super) const NAME: &str = "nodes";

const DISK: &str = "LaunchTemplateData.BlockDeviceMapping.1";

/// Returns the number of a version that names this instance type.
pub(super) fn seed(state: &mut State, size: &str) -> u32 {
    let disk = json!({"volumeSize": 64, "encrypted": true, "snapshotId": "snap-1"});
    let data = json!({
        "instanceType": size,
        "securityGroupIdSet": ["sg-1"],
        "blockDeviceMappingSet": [{"deviceName": "/dev/xvda", "ebs": disk}],
    });
    add(state, data, None)
}

pub(super) fn find<'a>(state: &'a State, number: &str) -> Option<&'a Value> {
    state.aws.template_versions.get(&number.parse().ok()?)
}

pub(super) fn describe(state: &State, form: &Fields) -> Answer<Value> {
    let numbers = members(form, "LaunchTemplateVersion").into_iter();
    let versions: Answer<Vec<_>> = numbers.map(|number| get(state, form, number)).collect();
    Ok(json!({"launchTemplateVersionSet": versions?}))
}

pub(super) fn create(state: &mut State, form: &Fields) -> Answer<Value> {
    let token = field(form, "ClientToken").map(|token| format!("ec2 {token}"));
    if let Some((_, answer)) = token.as_ref().and_then(|token| state.replays.get(token)) {
        return Ok(answer.clone());
    }
    let source = get(state, form, field(form, "SourceVersion").unwrap_or_default())?;
    let mut data = source["launchTemplateData"].clone();
    if let Some(size) = field(form, "LaunchTemplateData.InstanceType") {
        data["instanceType"] = size.into();
    }
    // A snapshot is never inherited, and a mapping in the request replaces the inherited one.
    let (disk, sent) =
        (&mut data["blockDeviceMappingSet"][0], |name| field(form, &format!("{DISK}.{name}")));
    merge(disk, json!({"ebs": {"snapshotId": null}}));
    if let Some(device) = sent("DeviceName") {
        let plain = |name| sent(name).and_then(|text| text.parse::<Value>().ok());
        let ebs = json!({"volumeSize": plain("Ebs.VolumeSize"), "encrypted": plain("Ebs.Encrypted"), "snapshotId": sent("Ebs.SnapshotId")});
        *disk = json!({"deviceName": device, "ebs": ebs});
    }
    let number = add(state, data, field(form, "VersionDescription"));
    let answer = json!({"launchTemplateVersion": state.aws.template_versions[&number]});
    state.replays.extend(token.map(|token| (token, (json!(form), answer.clone()))));
    Ok(answer)
}

pub(super) fn delete(state: &mut State, form: &Fields) -> Answer<Value> {
    for number in members(form, "LaunchTemplateVersion") {
        if get(state, form, number)?["defaultVersion"] == true {
            return Err(refusal(
                400,
                "InvalidParameterValue",
                "The default version cannot be deleted.",
            ));
        }
        state.aws.template_versions.retain(|own, _| own.to_string() != number);
    }
    Ok(json!({}))
}

fn get<'a>(state: &'a State, form: &Fields, number: &str) -> Answer<&'a Value> {
    find(state, number).filter(|_| field(form, "LaunchTemplateId") == Some(ID)).ok_or_else(|| {
        refusal(400, "InvalidLaunchTemplateId.VersionNotFound", "The version does not exist.")
    })
}

fn add(state: &mut State, data: Value, description: Option<&str>) -> u32 {
    state.aws.last_version += 1;
    let number = state.aws.last_version;
    let mut version = json!({
        "launchTemplateId": ID,
        "launchTemplateName": NAME,
        "versionNumber": number,
        "versionDescription": description,
        "defaultVersion": number == 1,
    });
    version["launchTemplateData"] = data;
    state.aws.template_versions.insert(number, version);
    number
}
