//! Reads Auto Mode's IAM roles, and its `NodeClass` and `NodeClaim` objects.

use percent_encoding::percent_decode_str;
use refit_client::{Api, ResourcePath};
use refit_executor::ProviderError;
use refit_model::objects::Labels;
use roxmltree::Node;
use serde_json::Value;

use super::{AutoMode, InstanceProfile, NodeClass, Read, Role};
use crate::Result;
use crate::eks::Client;
use crate::eks::error::failure;
use crate::eks::query::{self, Service, all, value};
use crate::json::{items, text};

const DENIALS: [&str; 3] = ["UnauthorizedOperation", "AccessDenied", "not authorized"];

fn tags(node: Node) -> Labels {
    let members = all(node, "Tags").flat_map(|tags| all(tags, "member"));
    members.map(|member| (value(member, "Key"), value(member, "Value"))).collect()
}

impl Client {
    /// `None` for a cluster that is not in Auto Mode.
    pub(in crate::eks) async fn auto_mode(&self, api: &Api) -> Result<Option<AutoMode>> {
        let cluster = &self.cluster;
        let found =
            self.eks.describe_cluster().name(cluster).send().await.map_err(failure)?.cluster;
        let Some((compute, role)) = found
            .and_then(|found| found.compute_config.zip(found.role_arn))
            .filter(|(compute, _)| compute.enabled == Some(true))
        else {
            return Ok(None);
        };
        let node_role = match &compute.node_role_arn {
            Some(arn) => Some(self.role(arn).await),
            None => None,
        };
        let claims = api
            .list_raw(ResourcePath::resource("karpenter.sh/v1", "nodeclaims", None))
            .await
            .unwrap_or_default();
        let mut messages = claims
            .iter()
            .flat_map(|claim| items(&claim["status"]["conditions"]))
            .map(|found| text(&found["message"]));
        Ok(Some(AutoMode {
            cluster: cluster.clone(),
            cluster_role: self.role(&role).await,
            node_role,
            node_classes: self.node_classes(api).await,
            // The encoded part of a denial is long, and says who was refused what.
            denial: messages.find(|message| DENIALS.iter().any(|sign| message.contains(sign))).map(
                |message| {
                    message.split(" Encoded authorization").next().unwrap_or_default().to_owned()
                },
            ),
        }))
    }

    async fn iam<T>(
        &self,
        action: &str,
        subject: (&str, &str),
        read: impl FnOnce(Node) -> T,
    ) -> Read<T> {
        // A role has far fewer policies than this, so no list has a second page.
        let paging = action.starts_with("List").then_some(("MaxItems", "1000"));
        let parameters: Vec<_> = [("Action", action), subject].into_iter().chain(paging).collect();
        query::call(&self.session, Service::Iam, &parameters, read).await
    }

    async fn role(&self, arn: &str) -> Read<Role> {
        let name = arn.rsplit('/').next().unwrap_or(arn);
        let subject = ("RoleName", name);
        let (trust, tags) = self
            .iam("GetRole", subject, |reply| {
                (value(reply, "AssumeRolePolicyDocument"), tags(reply))
            })
            .await?;
        let trust = serde_json::from_str(&percent_decode_str(&trust).decode_utf8_lossy())
            .map_err(|_| ProviderError::Refused("its trust policy is not JSON".to_owned()))?;
        let arns = |reply: Node| {
            all(reply, "PolicyArn")
                .filter_map(|arn| Some(arn.text()?.to_owned()))
                .collect::<Vec<_>>()
        };
        let attached = self.iam("ListAttachedRolePolicies", subject, arns).await?;
        let has_inline = self
            .iam("ListRolePolicies", subject, |reply| all(reply, "member").next().is_some())
            .await?;
        let (managed, own): (Vec<_>, Vec<_>) =
            attached.iter().partition(|arn| arn.contains(":iam::aws:policy/"));
        Ok(Role {
            name: name.to_owned(),
            trust,
            tags,
            managed_policies: managed
                .iter()
                .filter_map(|arn| arn.rsplit('/').next())
                .map(str::to_owned)
                .collect(),
            has_own_policies: has_inline || !own.is_empty(),
        })
    }

    async fn node_classes(&self, api: &Api) -> Read<Vec<NodeClass>> {
        let objects = api
            .list_raw(ResourcePath::resource("eks.amazonaws.com/v1", "nodeclasses", None))
            .await?;
        let mut classes = Vec::new();
        for class in &objects {
            let is_problem = |found: &&Value| {
                found["type"] == "InstanceProfileReady" && found["status"] == "False"
            };
            let profile = match class["status"]["instanceProfile"]
                .as_str()
                .or(class["spec"]["instanceProfile"].as_str())
            {
                Some(name) => Some(self.instance_profile(name).await),
                None => None,
            };
            classes.push(NodeClass {
                name: text(&class["metadata"]["name"]),
                role: text(&class["spec"]["role"]),
                profile_problem: items(&class["status"]["conditions"])
                    .find(is_problem)
                    .map(|found| text(&found["message"])),
                profile,
            });
        }
        Ok(classes)
    }

    async fn instance_profile(&self, name: &str) -> Read<InstanceProfile> {
        let read = |reply: Node| {
            let own = all(reply, "InstanceProfile").flat_map(|profile| profile.children());
            InstanceProfile {
                name: name.to_owned(),
                roles: all(reply, "RoleName")
                    .filter_map(|role| role.text())
                    .map(str::to_owned)
                    .collect(),
                // Its role's tags are in the reply too.
                tags: own
                    .filter(|child| child.tag_name().name() == "Tags")
                    .flat_map(tags)
                    .collect(),
            }
        };
        self.iam("GetInstanceProfile", ("InstanceProfileName", name), read).await
    }
}
