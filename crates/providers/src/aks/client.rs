//! Reads and changes agent pools through Azure Resource Manager.

use std::cell::RefCell;
use std::collections::BTreeMap;

use async_trait::async_trait;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::objects::Node;
use refit_model::pool::{
    CloudLimit, CloudRef, InstanceType, Machine, NewPool, Pool, Settings, State,
};
use reqwest::{Method, StatusCode, Url};
use serde_json::{Value, json};

use super::arm::{Arm, describe};
use super::catalogue::Region;
use super::{API_VERSION, PROVIDER, agent_pool, limits};
use crate::Result;
use crate::common::CREATOR;
use crate::json::{number, text};

pub(crate) struct Client {
    arm: Arm,
    subscription: String,
    resource_group: String,
    cluster: String,
    /// The link to the last operation that this process started on each pool. It gives the reason
    /// for a failure, and covers the moment before the pool's own state changes.
    operations: RefCell<BTreeMap<String, String>>,
}

impl Client {
    pub(crate) fn new(
        subscription: String,
        resource_group: String,
        cluster: String,
    ) -> Result<Self> {
        Ok(Self {
            arm: Arm::from_environment(&subscription)?,
            subscription,
            resource_group,
            cluster,
            operations: RefCell::default(),
        })
    }

    fn url(&self, path: &[&str]) -> Url {
        let group = ["subscriptions", &self.subscription, "resourceGroups", &self.resource_group];
        self.arm.url(
            group.into_iter().chain(PROVIDER).chain([&*self.cluster]).chain(path.iter().copied()),
            API_VERSION,
        )
    }

    fn missing(&self) -> ProviderError {
        ProviderError::Refused(format!("there is no {}", self.reference()))
    }

    async fn cluster(&self) -> Result<Value> {
        self.arm.get(self.url(&[])).await?.ok_or_else(|| self.missing())
    }

    async fn region(&self) -> Result<Region<'_>> {
        let name = text(&self.cluster().await?["location"]);
        Ok(Region { arm: &self.arm, subscription: &self.subscription, name })
    }

    async fn resource(&self, pool: &str) -> Result<Value> {
        let found = self.arm.get(self.url(&["agentPools", pool])).await?;
        found.ok_or_else(|| ProviderError::Refused(format!("there is no pool {pool}")))
    }

    async fn start(
        &self,
        pool: &str,
        method: Method,
        action: Option<&str>,
        condition: Option<(&str, &str)>,
        body: Option<&Value>,
    ) -> Result {
        let path: Vec<&str> = ["agentPools", pool].into_iter().chain(action).collect();
        let reply = self.arm.send(method.clone(), self.url(&path), condition, body).await?;
        if reply.status == StatusCode::NOT_FOUND && method != Method::DELETE {
            return Err(ProviderError::Refused(describe(&reply.body)));
        }
        self.operations.borrow_mut().extend(reply.operation.map(|link| (pool.to_owned(), link)));
        Ok(())
    }

    /// Changes the pool, unless it has changed since it was read.
    async fn update(&self, pool: &str, change: impl FnOnce(&mut Value)) -> Result {
        let resource = self.resource(pool).await?;
        let (mut body, tag) =
            (agent_pool::writable(&resource), resource["properties"]["eTag"].as_str());
        change(&mut body);
        self.start(pool, Method::PUT, None, tag.map(|tag| ("If-Match", tag)), Some(&body)).await
    }

    /// The state of the pool's last operation. A link to another origin is ignored.
    async fn operation_state(&self, pool: &str) -> Result<Option<State>> {
        let link = self.operations.borrow().get(pool).and_then(|link| self.arm.link(link).ok());
        let Some(link) = link else { return Ok(None) };
        let state = match self.arm.send(Method::GET, link, None, None).await {
            Err(ProviderError::Refused(why)) => State::Failed(why),
            Err(error) => return Err(error),
            Ok(reply) => match reply.body["status"].as_str() {
                Some("Failed" | "Canceled") => State::Failed(describe(&reply.body)),
                Some("Succeeded") => State::Settled,
                None if reply.status != StatusCode::ACCEPTED => State::Settled,
                _ => return Ok(Some(State::Changing("AKS is at work".to_owned()))),
            },
        };
        self.operations.borrow_mut().remove(pool);
        Ok(Some(state))
    }
}

#[async_trait(?Send)]
impl NodePoolProvider for Client {
    fn reference(&self) -> CloudRef {
        let [subscription, resource_group, cluster] =
            [&self.subscription, &self.resource_group, &self.cluster].map(String::clone);
        CloudRef::Aks { subscription, resource_group, cluster }
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        let resources =
            self.arm.list(self.url(&["agentPools"])).await?.ok_or_else(|| self.missing())?;
        Ok(resources.iter().map(agent_pool::read).collect())
    }

    async fn pool(&self, name: &str) -> Result<Option<Pool>> {
        let operation = self.operation_state(name).await?;
        let Some(resource) = self.arm.get(self.url(&["agentPools", name])).await? else {
            self.operations.borrow_mut().remove(name);
            return Ok(None);
        };
        let mut pool = agent_pool::read(&resource);
        if let (State::Settled, Some(state @ State::Changing(_)))
        | (State::Failed(_), Some(state @ (State::Failed(_) | State::Changing(_)))) =
            (&pool.state, operation)
        {
            pool.state = state;
        }
        Ok(Some(pool))
    }

    async fn machines(&self, pool: &str) -> Result<Vec<Machine>> {
        let machines =
            self.arm.list(self.url(&["agentPools", pool, "machines"])).await?.into_iter().flatten();
        Ok(machines
            .map(|machine| Machine {
                name: text(&machine["name"]),
                node: text(&machine["name"]).to_lowercase(),
                provider_id: None,
            })
            .collect())
    }

    async fn sizes(&self, like: &Pool, names: &[String]) -> Result<Vec<InstanceType>> {
        self.region().await?.describe(like, names).await
    }

    async fn catalogue(&self, like: &Pool) -> Result<Vec<InstanceType>> {
        self.region().await?.catalogue(like).await
    }

    async fn quotas(&self, like: &Pool, sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        self.region().await?.quotas(like, sizes).await
    }

    async fn subnets(&self, like: &Pool, sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        let (cluster, pool) = (self.cluster().await?, self.resource(&like.name).await?);
        limits::subnets(&self.arm, &cluster["properties"], &pool["properties"], sizes).await
    }

    async fn create(&self, name: &str, spec: &NewPool, operation: &str) -> Result {
        let body = agent_pool::clone(&self.resource(&spec.like).await?, spec, operation);
        self.start(name, Method::PUT, None, Some(("If-None-Match", "*")), Some(&body)).await
    }

    async fn remove_creator_tag(&self, pool: &str) -> Result {
        self.update(pool, |body| {
            if let Some(tags) = body["properties"]["tags"].as_object_mut() {
                tags.remove(CREATOR);
            }
        })
        .await
    }

    async fn configure(&self, pool: &str, settings: Settings) -> Result {
        self.update(pool, |body| agent_pool::set_bounds(body, settings.bounds)).await
    }

    async fn grow(&self, pool: &str, count: u32) -> Result {
        self.update(pool, |body| {
            let own = &mut body["properties"]["count"];
            *own = number(own).unwrap_or(0).max(count).into();
        })
        .await
    }

    async fn remove(&self, pool: &str, machines: &[Machine]) -> Result {
        let names: Vec<&String> = machines.iter().map(|machine| &machine.name).collect();
        self.start(
            pool,
            Method::POST,
            Some("deleteMachines"),
            None,
            Some(&json!({"machineNames": names})),
        )
        .await
    }

    /// Removing machines leaves no marks.
    async fn unmark_for_deletion(&self, _pool: &str) -> Result {
        Ok(())
    }

    /// AKS labels its nodes itself.
    fn verify_node(&self, _pool: &str, _node: &Node) -> Result {
        Ok(())
    }

    async fn delete(&self, pool: &str) -> Result {
        self.start(pool, Method::DELETE, None, None, None).await
    }

    async fn cancel(&self, pool: &str) -> Result {
        self.start(pool, Method::POST, Some("abort"), None, None).await
    }
}
