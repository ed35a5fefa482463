//! Checks refit's requests, and the stand-ins' replies, against the clouds' published API models.
//!
//! The models are those in the vendors' Python packages. `scripts/schemas.py` converts them once.

mod query;
mod shape;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use roxmltree::Document;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use self::shape::{Direction, Shape, Shapes};
use super::Provider;
use super::http::{Request, Response};
use crate::cache::Cache;
use crate::command::CommandExt;

const CONVERTER: &str = include_str!("../../scripts/schemas.py");

static AWS: LazyLock<Schema> = LazyLock::new(|| Schema::load("aws", &["botocore==1.45.9"]));

static AZURE: LazyLock<Schema> = LazyLock::new(|| {
    let packages = [
        "azure-mgmt-compute==39.1.0",
        "azure-mgmt-containerservice==41.9.0",
        "azure-mgmt-network==33.2.0",
    ];
    Schema::load("azure", &packages)
});

static GOOGLE: LazyLock<Schema> =
    LazyLock::new(|| Schema::load("google", &["google-api-python-client==2.204.1"]));

pub(super) fn of(provider: Provider) -> Option<&'static Schema> {
    let published = [(Provider::Aks, &AZURE), (Provider::Eks, &AWS), (Provider::Gke, &GOOGLE)];
    published.into_iter().find(|(own, _)| *own == provider).map(|(_, schema)| &**schema)
}

/// The operations of one cloud that refit calls.
#[derive(Deserialize)]
pub(super) struct Schema {
    operations: Vec<Operation>,
    shapes: Shapes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    name: String,
    method: String,
    /// With `{}` around each variable.
    path: String,
    /// The parameters that the URL may have.
    query: Vec<String>,
    /// What `api-version` in the URL, or `Version` in a form, must be.
    version: Option<String>,
    /// The `X-Amz-Target` header.
    target: Option<String>,
    /// It takes a form whose `Action` is its name, and answers in XML.
    is_query: bool,
    input: Shape,
    output: Shape,
}

impl Schema {
    /// Installs the `packages` on first use, which needs `python3` with `venv`.
    fn load(cloud: &str, packages: &[&str]) -> Self {
        let digest = Sha256::digest(format!("{CONVERTER}{packages:?}"));
        let name = format!("{cloud}-schema-{}", &format!("{digest:x}")[..12]);
        let load = || -> Result<Self> {
            let install = |target: &Path| convert(cloud, packages, target);
            let folder = Cache::of_user()?.get_or_install(&name, install)?;
            Ok(serde_json::from_slice(&fs::read(folder.join("schema.json"))?)?)
        };
        load().with_context(|| format!("cannot load the API models of {cloud}")).unwrap()
    }

    /// Each way in which the request, or a successful reply to it, departs from the model.
    pub(super) fn check(&self, request: &Request, response: &Response) -> Vec<String> {
        let (exchange, form) = (&request.exchange, request.form());
        let action = form.get("Action");
        let is_called = |operation: &&Operation| {
            operation.method == exchange.method
                && has_path(&operation.path, &exchange.path)
                && operation.target.as_deref() == request.header("x-amz-target")
                && operation.is_query.then_some(&operation.name) == action
        };
        let Some(operation) = self.operations.iter().find(is_called) else {
            return vec![format!("{} {} {action:?} is unknown", exchange.method, exchange.path)];
        };
        let name = &operation.name;
        let parameters = exchange.query.split('&').filter_map(|pair| pair.split_once('='));
        let mut faults: Vec<String> = parameters
            .map(|(parameter, _)| parameter.replace("%24", "$"))
            .filter(|parameter| !operation.query.contains(parameter))
            .map(|parameter| format!("{name} has no parameter {parameter}"))
            .collect();
        let version = request.query("api-version").or(form.get("Version").cloned());
        if version != operation.version {
            faults.push(format!("{name} is of version {:?}, not {version:?}", operation.version));
        }
        let mut check = |shape, value: &Value, direction| {
            faults.extend(self.shapes.check(
                shape,
                value,
                direction,
                &format!("{name}{direction:?}"),
            ))
        };
        check(&operation.input, &self.input(operation, request), Direction::Request);
        if response.status < 300 && !response.body.is_empty() {
            check(&operation.output, &self.output(operation, response), Direction::Reply);
        }
        faults
    }

    fn input(&self, operation: &Operation, request: &Request) -> Value {
        if !operation.is_query {
            return parse(&String::from_utf8_lossy(&request.exchange.body));
        }
        let mut form = request.form();
        form.retain(|name, _| name != "Action" && name != "Version");
        let names: Vec<Vec<&str>> = form.keys().map(|name| name.split('.').collect()).collect();
        let fields: Vec<_> =
            names.iter().map(Vec::as_slice).zip(form.values().map(String::as_str)).collect();
        query::from_form(&self.shapes, &operation.input, &fields)
    }

    fn output(&self, operation: &Operation, response: &Response) -> Value {
        match Document::parse(&response.body) {
            Ok(xml) if operation.is_query => {
                query::from_xml(&self.shapes, &operation.output, xml.root_element())
            }
            _ => parse(&response.body),
        }
    }
}

/// Text that is no JSON stays text, which fits no body's shape.
fn parse(body: &str) -> Value {
    serde_json::from_str(body).unwrap_or_else(|_| (!body.is_empty()).then_some(body).into())
}

fn has_path(template: &str, path: &str) -> bool {
    let (template, path) = (template.split('/'), path.split('/'));
    template.clone().count() == path.clone().count()
        && template.zip(path).all(|(expected, segment)| match expected.split_once('}') {
            Some((_, suffix)) => segment.ends_with(suffix),
            None => expected == segment,
        })
}

fn convert(cloud: &str, packages: &[&str], target: &Path) -> Result<()> {
    let venv = tempfile::tempdir()?;
    Command::new("python3").args(["-m", "venv"]).arg(venv.path()).run()?;
    let python = || Command::new(venv.path().join("bin/python"));
    let install = ["-m", "pip", "install", "--quiet", "--no-compile", "--no-deps"];
    python().args(install).args(packages).run()?;
    let schema = python().args(["-c", CONVERTER, cloud]).run()?;
    fs::create_dir_all(target)?;
    Ok(fs::write(target.join("schema.json"), schema)?)
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use serde_json::json;

    use super::*;
    use crate::Exchange;

    fn request(method: &str, url: &str, content_type: &str, body: &str) -> Request {
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let [method, path, query] = [method, path, query].map(str::to_owned);
        let mut headers = HeaderMap::new();
        headers.insert("content-type", content_type.parse().unwrap());
        Request { exchange: Exchange { method, path, query, body: body.into() }, headers }
    }

    #[test]
    fn departures_from_azures_model_are_found() {
        let url = "/subscriptions/s/resourceGroups/g/providers/Microsoft.ContainerService/managedClusters/c/agentPools/p?api-version=2020-01-01&force=1";
        let pool =
            json!({"properties": {"count": "2", "eTag": "1", "mode": "Other", "vmsize": "x"}});
        let put = request("PUT", url, "application/json", &pool.to_string());
        let mut faults = AZURE.check(&put, &Response::json(200, &json!({"name": "p", "id": 1})));
        faults.sort();
        let expected = [
            " has no parameter force",
            r#" is of version Some("2026-09-01"), not Some("2020-01-01")"#,
            "Reply.id is 1, which is no String",
            r#"Request.properties.count is "2", which is no Integer"#,
            "Request.properties.eTag is read-only",
            r#"Request.properties.mode cannot be "Other""#,
            "Request.properties.vmsize is unknown",
        ];
        assert_eq!(faults, expected.map(|fault| format!("agent_pools_create_or_update{fault}")));
    }

    #[test]
    fn departures_from_googles_model_are_found() {
        let url = "/v1/projects/p/locations/l/clusters/c/nodePools?force=1";
        let pool =
            json!({"nodePool": {"etag": "1", "config": {"taints": [{"effect": "NoSchedule"}]}}});
        let post = request("POST", url, "application/json", &pool.to_string());
        let mut faults = GOOGLE.check(&post, &Response::json(200, &json!({"state": "DONE"})));
        faults.sort();
        let expected = [
            " has no parameter force",
            "Reply.state is unknown",
            r#"Request.nodePool.config.taints[].effect cannot be "NoSchedule""#,
            "Request.nodePool.etag is read-only",
        ];
        let name = "container.projects.locations.clusters.nodePools.create";
        assert_eq!(faults, expected.map(|fault| format!("{name}{fault}")));
    }

    #[test]
    fn departures_from_awss_model_are_found() {
        let check = |form: &str, reply: &str| {
            let form = format!("Version=2016-11-15&Action={form}");
            let post = request("POST", "/", "application/x-www-form-urlencoded", &form);
            AWS.check(&post, &Response::xml(200, format!("<Response>{reply}</Response>")))
        };
        let subnets = "<subnetSet><item><availableIpAddressCount>3</availableIpAddressCount></item></subnetSet>";
        assert_eq!(check("DescribeSubnets&SubnetId.1=a&SubnetId.2=b", subnets), [""; 0]);
        for (form, reply, fault) in [
            ("DescribeSubnet", "", "is unknown"),
            ("DescribeSubnets&SubnetIds.1=a", "", "SubnetIds is unknown"),
            ("DescribeSubnets&SubnetId.member.1=a", "", "which is no Array"),
            ("DescribeSubnets&MaxResults=1", "", "outside its limits"),
            ("DeleteLaunchTemplateVersions", "", "LaunchTemplateVersion is missing"),
            ("DescribeSubnets", &*subnets.replace('3', "few"), "which is no Integer"),
            ("DescribeSubnets", &*subnets.replace("item", "member"), "which is no Array"),
        ] {
            let faults = check(form, reply);
            assert!(matches!(&faults[..], [only] if only.contains(fault)), "{form}: {faults:?}");
        }
    }
}
