//! Reads and changes node pools through GKE's API, and their machines through Compute Engine's.

use std::cell::RefCell;
use std::collections::BTreeMap;

use async_trait::async_trait;
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::objects::Node;
use refit_model::pool::{
    CloudLimit, CloudRef, InstanceType, Machine, NewPool, Pool, Settings, State,
};
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::api::{Api, incomplete};
use super::catalogue::Catalogue;
use super::instance_group::{InstanceGroup, grown};
use super::operation::{self, Operations};
use super::{AUTOPILOT, limits, node_pool};
use crate::Result;
use crate::common::CREATOR;
use crate::json::{items, strings, text};

pub(crate) struct Client {
    api: Api,
    location: String,
    cluster: String,
    /// The last operation that this process has started on each pool.
    started: RefCell<BTreeMap<String, (Write, String)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Write {
    Create,
    SetAutoscaling,
    Update,
    Delete,
}

impl Client {
    pub(crate) fn new(project: &str, location: String, cluster: String) -> Result<Self> {
        Ok(Self {
            api: Api::from_environment(project)?,
            location,
            cluster,
            started: RefCell::default(),
        })
    }

    fn url(&self, path: &[&str]) -> Url {
        self.api.container(&self.location, &[&["clusters", &*self.cluster], path].concat())
    }

    /// Has every pool in it, so a missing pool is never confused with a missing cluster.
    async fn cluster(&self) -> Result<Value> {
        let reference = self.reference();
        let cluster = self.api.get(self.url(&[])).await?;
        let cluster =
            cluster.ok_or_else(|| ProviderError::Refused(format!("there is no {reference}")))?;
        if cluster["name"] != *self.cluster {
            return Err(incomplete(&reference.to_string()));
        }
        if cluster["autopilot"]["enabled"] == true {
            return Err(ProviderError::Refused(format!(
                "{reference} has no pools to change: {AUTOPILOT}"
            )));
        }
        Ok(cluster)
    }

    async fn resource(&self, pool: &str) -> Result<Value> {
        Ok(require(&self.cluster().await?, pool)?.clone())
    }

    async fn operations(&self) -> Result<Operations> {
        let listed = self.api.get(self.api.container(&self.location, &["operations"])).await?;
        Ok(Operations(listed.unwrap_or_default()))
    }

    /// `operations` must have been read before the `resource`, or one could end unseen between them.
    async fn observe(&self, resource: &Value, operations: &Operations) -> Result<Pool> {
        let mut pool = node_pool::read(resource);
        let own = self.started.borrow().get(&pool.name).map(|(_, name)| name.clone());
        let mut states = vec![pool.state];
        states.extend(operations.state(&self.cluster, &pool.name, own.as_deref()));
        let mut sizes = Vec::new();
        for group in InstanceGroup::all_of(resource) {
            let status = group.status(&self.api).await?;
            sizes.push(status.target_size);
            states.push(status.state);
        }
        if !sizes.is_empty() {
            pool.count = sizes.iter().sum();
        }
        pool.state = node_pool::overall_state(states);
        Ok(pool)
    }

    async fn start(&self, pool: &str, write: Write, body: Option<Value>) -> Result {
        self.check_last_operation(pool, write).await?;
        let (method, url) = match write {
            Write::Create => (Method::POST, self.url(&["nodePools"])),
            Write::SetAutoscaling => {
                (Method::POST, self.url(&["nodePools", &format!("{pool}:setAutoscaling")]))
            }
            Write::Update => (Method::PUT, self.url(&["nodePools", pool])),
            Write::Delete => (Method::DELETE, self.url(&["nodePools", pool])),
        };
        match self.api.write(method, url, body.as_ref()).await? {
            Some(operation) => {
                let name = operation["name"].as_str().ok_or_else(|| incomplete(pool))?;
                self.started.borrow_mut().insert(pool.to_owned(), (write, name.to_owned()));
                Ok(())
            }
            None if write == Write::Delete => Ok(()),
            None => Err(ProviderError::Refused(format!(
                "GKE does not find pool {pool}, or something that it refers to"
            ))),
        }
    }

    /// A write that fails after it was accepted may leave no trace on the pool. Its error is
    /// returned when it is asked for again.
    async fn check_last_operation(&self, pool: &str, write: Write) -> Result {
        let Some((last, name)) = self.started.borrow().get(pool).cloned() else { return Ok(()) };
        let url = self.api.container(&self.location, &["operations", &name]);
        let operation = self.api.get(url).await?;
        if operation.as_ref().is_some_and(|operation| operation["status"] != "DONE") {
            return Err(ProviderError::Busy(format!("GKE is still running {name}")));
        }
        self.started.borrow_mut().remove(pool);
        match operation.as_ref().and_then(operation::failure).filter(|_| last == write) {
            // Machines may be gone already, so it must not pass for a deletion that never began.
            Some(why) if write == Write::Delete => Err(ProviderError::Busy(why)),
            Some(why) => Err(ProviderError::Refused(why)),
            None => Ok(()),
        }
    }

    async fn catalogue_for(&self, like: &Pool) -> Result<Catalogue<'_>> {
        Catalogue::read(&self.api, self.resource(&like.name).await?).await
    }
}

fn find<'a>(cluster: &'a Value, pool: &str) -> Option<&'a Value> {
    items(&cluster["nodePools"]).find(|resource| resource["name"] == pool)
}

fn require<'a>(cluster: &'a Value, pool: &str) -> Result<&'a Value> {
    find(cluster, pool).ok_or_else(|| ProviderError::Refused(format!("there is no pool {pool}")))
}

#[async_trait(?Send)]
impl NodePoolProvider for Client {
    fn reference(&self) -> CloudRef {
        let [project, location, cluster] =
            [&self.api.project, &self.location, &self.cluster].map(String::clone);
        CloudRef::Gke { project, location, cluster }
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        let (operations, cluster) = (self.operations().await?, self.cluster().await?);
        let mut pools = Vec::new();
        for resource in items(&cluster["nodePools"]) {
            pools.push(self.observe(resource, &operations).await?);
        }
        Ok(pools)
    }

    async fn pool(&self, name: &str) -> Result<Option<Pool>> {
        let (operations, cluster) = (self.operations().await?, self.cluster().await?);
        let Some(resource) = find(&cluster, name) else { return Ok(None) };
        self.observe(resource, &operations).await.map(Some)
    }

    async fn machines(&self, pool: &str) -> Result<Vec<Machine>> {
        let (cluster, mut machines) = (self.cluster().await?, Vec::new());
        for group in find(&cluster, pool).into_iter().flat_map(InstanceGroup::all_of) {
            machines.extend(group.machines(&self.api).await?);
        }
        Ok(machines)
    }

    async fn sizes(&self, like: &Pool, names: &[String]) -> Result<Vec<InstanceType>> {
        let (catalogue, mut sizes) = (self.catalogue_for(like).await?, Vec::new());
        for name in names {
            sizes.push(catalogue.find(name).await?);
        }
        Ok(sizes)
    }

    async fn catalogue(&self, like: &Pool) -> Result<Vec<InstanceType>> {
        Ok(self.catalogue_for(like).await?.all())
    }

    async fn quotas(&self, like: &Pool, sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        let cluster = self.cluster().await?;
        limits::quotas(&self.api, &cluster, require(&cluster, &like.name)?, sizes).await
    }

    async fn subnets(&self, like: &Pool, sizes: &[InstanceType]) -> Result<Vec<CloudLimit>> {
        let cluster = self.cluster().await?;
        limits::address_ranges(&self.api, &cluster, require(&cluster, &like.name)?, sizes).await
    }

    async fn create(&self, name: &str, spec: &NewPool, operation: &str) -> Result {
        let like = self.resource(&spec.like).await?;
        let mut copy = node_pool::copy(&like, name, spec, operation);
        if node_pool::gpus(&like).is_some() {
            let path = ["zones", &text(&like["locations"][0]), "machineTypes", &spec.size];
            let machine_type = self.api.get(self.api.compute(&path)).await?;
            node_pool::take_bundled_gpus(&mut copy, &machine_type.unwrap_or_default());
        }
        self.start(name, Write::Create, Some(json!({"nodePool": copy}))).await
    }

    /// Kubernetes labels change on running nodes, whereas a change of resource labels may replace them.
    async fn remove_creator_tag(&self, pool: &str) -> Result {
        let resource = self.resource(pool).await?;
        let mut labels = strings(&resource["config"]["labels"]);
        if labels.remove(CREATOR).is_none() {
            return Ok(());
        }
        let body = json!({"labels": {"labels": labels}, "etag": text(&resource["etag"])});
        self.start(pool, Write::Update, Some(body)).await
    }

    async fn configure(&self, pool: &str, settings: Settings) -> Result {
        let autoscaling = node_pool::autoscaling(&self.resource(pool).await?, settings);
        self.start(pool, Write::SetAutoscaling, Some(json!({"autoscaling": autoscaling}))).await
    }

    async fn grow(&self, pool: &str, count: u32) -> Result {
        let (operations, resource) = (self.operations().await?, self.resource(pool).await?);
        // An upgrade resizes the groups itself, and Compute Engine would not refuse a second writer.
        let states = [node_pool::read(&resource).state];
        match node_pool::overall_state(
            operations.state(&self.cluster, pool, None).into_iter().chain(states),
        ) {
            State::Changing(what) => return Err(ProviderError::Busy(what)),
            State::Deleting => {
                return Err(ProviderError::Refused("it is being deleted".to_owned()));
            }
            State::Settled | State::Short(_) | State::Failed(_) => {}
        }
        let groups: Vec<InstanceGroup> = InstanceGroup::all_of(&resource).collect();
        if groups.is_empty() {
            return Err(ProviderError::Refused("it has no instance group".to_owned()));
        }
        let mut sizes = Vec::new();
        for group in &groups {
            sizes.push(group.status(&self.api).await?.target_size);
        }
        for ((group, before), after) in groups.iter().zip(&sizes).zip(grown(sizes.clone(), count)) {
            if after > *before {
                group.resize(&self.api, after).await?;
            }
        }
        Ok(())
    }

    async fn remove(&self, pool: &str, machines: &[Machine]) -> Result {
        let resource = self.resource(pool).await?;
        for group in InstanceGroup::all_of(&resource) {
            group.delete(&self.api, machines).await?;
        }
        Ok(())
    }

    /// Removing machines leaves no marks.
    async fn unmark_for_deletion(&self, _pool: &str) -> Result {
        Ok(())
    }

    /// GKE labels its nodes itself.
    fn verify_node(&self, _pool: &str, _node: &Node) -> Result {
        Ok(())
    }

    async fn delete(&self, pool: &str) -> Result {
        self.start(pool, Write::Delete, None).await
    }

    /// GKE cancels only upgrades, which refit never starts.
    async fn cancel(&self, _pool: &str) -> Result {
        Ok(())
    }
}
