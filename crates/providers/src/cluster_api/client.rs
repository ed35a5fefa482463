//! Reads and changes MachineDeployments, in whichever API version the management cluster prefers.

use async_trait::async_trait;
use refit_client::{Api, Patch, ResourcePath};
use refit_executor::{NodePoolProvider, ProviderError};
use refit_model::objects::Node;
use refit_model::pool::{CloudRef, InstanceType, Machine, NewPool, Pool, Settings, State};
use serde_json::{Value, json};

use super::objects::{self, CLUSTER_LABEL, DEPLOYMENT_LABEL};
use crate::Result;
use crate::common::CREATOR;
use crate::json::{items, number, text};

const GROUP: &str = "cluster.x-k8s.io";

/// A Machine with this annotation is the first to go when its set shrinks.
const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";

const MARK_VALUE: &str = "refit";

pub(crate) struct Client {
    api: Api,
    version: String,
    namespace: String,
    cluster: String,
}

async fn preferred_version(api: &Api, group: &str) -> Result<Option<String>> {
    let found: Option<Value> = api.get_if_exists(&ResourcePath::of("/apis").join(group)).await?;
    Ok(found.map(|found| text(&found["preferredVersion"]["groupVersion"])))
}

fn is_deleting(machine: &Value) -> bool {
    !machine["metadata"]["deletionTimestamp"].is_null()
}

impl Client {
    pub(crate) async fn new(api: Api, namespace: String, cluster: String) -> Result<Self> {
        let absent = || {
            ProviderError::NoCredentials(format!(
                "context {} has no Cluster API; name its management cluster with --management-kubeconfig",
                api.context()
            ))
        };
        Ok(Self {
            version: preferred_version(&api, GROUP).await?.ok_or_else(absent)?,
            api,
            namespace,
            cluster,
        })
    }

    fn all(&self, plural: &str) -> ResourcePath {
        ResourcePath::resource(&self.version, plural, Some(&self.namespace))
    }

    fn deployment(&self, name: &str) -> ResourcePath {
        self.all("machinedeployments").join(name)
    }

    async fn find(&self, name: &str) -> Result<Option<Value>> {
        let found: Option<Value> = self.api.get_if_exists(&self.deployment(name)).await?;
        match found {
            Some(other) if other["spec"]["clusterName"] != self.cluster => Err(
                ProviderError::Refused(format!("MachineDeployment {name} is another cluster's")),
            ),
            found => Ok(found),
        }
    }

    async fn get(&self, name: &str) -> Result<Value> {
        self.find(name)
            .await?
            .ok_or_else(|| ProviderError::Refused(format!("there is no MachineDeployment {name}")))
    }

    /// The collection that holds the deployment's machine template, and the template or null.
    async fn template(&self, deployment: &Value) -> Result<(ResourcePath, Value)> {
        let reference = &deployment["spec"]["template"]["spec"]["infrastructureRef"];
        let version = match reference["apiVersion"].as_str() {
            Some(version) => version.to_owned(),
            None => preferred_version(&self.api, &text(&reference["apiGroup"]))
                .await?
                .unwrap_or_default(),
        };
        let served: Value = self.api.get(&ResourcePath::group(&version)).await?;
        let resource = items(&served["resources"]).find(|found| {
            found["kind"] == reference["kind"] && !text(&found["name"]).contains('/')
        });
        let plural = resource.ok_or_else(|| {
            ProviderError::Refused(format!("{version} serves no {}", reference["kind"]))
        })?;
        let all = ResourcePath::resource(&version, &text(&plural["name"]), Some(&self.namespace));
        let own = self.api.get_if_exists(&all.clone().join(&text(&reference["name"]))).await?;
        Ok((all, own.unwrap_or_default()))
    }

    async fn read(&self, deployment: &Value) -> Result<Pool> {
        let mut pool = objects::read(deployment, &self.template(deployment).await?.1);
        // The rights to read a Cluster and MachineSets are optional, and they only add reasons.
        let cluster = self.api.get::<Value>(&self.all("clusters").join(&self.cluster)).await;
        if cluster.is_ok_and(|cluster| objects::is_paused(&cluster)) {
            pool.unsupported_reason.get_or_insert(format!("Cluster {} is paused", self.cluster));
        }
        if matches!(pool.state, State::Changing(_)) {
            let sets = self.api.list_raw(self.of_pool("machinesets", &pool.name)).await;
            pool.state =
                sets.iter().flatten().find_map(objects::failed_preflight).unwrap_or(pool.state);
        }
        Ok(pool)
    }

    fn of_pool(&self, plural: &str, pool: &str) -> ResourcePath {
        let selector = format!("{CLUSTER_LABEL}={},{DEPLOYMENT_LABEL}={pool}", self.cluster);
        self.all(plural).with("labelSelector", selector)
    }

    /// All machine templates of the kind that the pool uses.
    async fn templates_like(&self, pool: &Pool) -> Result<Vec<Value>> {
        Ok(self.api.list_raw(self.template(&self.get(&pool.name).await?).await?.0).await?)
    }

    async fn machine_metadata(&self, pool: &str) -> Result<Vec<Value>> {
        let slim = |mut found: Value| json!({"metadata": found["metadata"].take()});
        Ok(self.api.list_as(self.of_pool("machines", pool), slim).await?)
    }

    async fn patch(&self, seen: &Value, mut patch: Value) -> Result {
        patch["metadata"]["resourceVersion"] = seen["metadata"]["resourceVersion"].clone();
        Ok(self
            .api
            .patch(self.deployment(&text(&seen["metadata"]["name"])), Patch::Merge, &patch)
            .await
            .map(drop)?)
    }

    async fn mark(&self, machine: &Value, mark: Option<&str>) -> Result {
        let (address, patch) = (
            self.all("machines").join(&text(&machine["metadata"]["name"])),
            json!({"metadata": {"annotations": {DELETE_FIRST: mark}}}),
        );
        Ok(self.api.patch(address, Patch::Merge, &patch).await.map(drop)?)
    }

    /// The name of a template of that size, which is a copy of the deployment's own unless `size` names one.
    async fn template_for(
        &self,
        like: &Value,
        name: &str,
        size: &str,
        operation: &str,
    ) -> Result<String> {
        let (all, own) = self.template(like).await?;
        if self
            .api
            .list_raw(all.clone())
            .await?
            .iter()
            .any(|found| found["metadata"]["name"] == size)
        {
            return Ok(size.to_owned());
        }
        let no_field = || {
            ProviderError::Refused("its machine template has no size field that refit knows; give the name of another template as the size".to_owned())
        };
        let (field, name) =
            (objects::size_field(&own).ok_or_else(no_field)?, format!("{name}-{operation}"));
        let mut template = objects::copy(&own, &name, operation);
        template["spec"]["template"]["spec"][field] = size.into();
        self.api.create_if_absent(all, &template).await?;
        Ok(name)
    }
}

#[async_trait(?Send)]
impl NodePoolProvider for Client {
    fn reference(&self) -> CloudRef {
        CloudRef::ClusterApi { namespace: self.namespace.clone(), cluster: self.cluster.clone() }
    }

    async fn pools(&self) -> Result<Vec<Pool>> {
        let mut pools = Vec::new();
        for deployment in self.api.list_raw(self.all("machinedeployments")).await? {
            if deployment["spec"]["clusterName"] == self.cluster {
                pools.push(self.read(&deployment).await?);
            }
        }
        // The kind may not be installed, or not be readable.
        let others = self.api.list_raw(self.all("machinepools")).await.unwrap_or_default();
        let is_shown = |other: &&Value| {
            other["spec"]["clusterName"] == self.cluster
                && pools.iter().all(|pool| other["metadata"]["name"] != pool.name)
        };
        let others: Vec<Pool> =
            others.iter().filter(is_shown).map(objects::read_machine_pool).collect();
        Ok([pools, others].concat())
    }

    async fn pool(&self, name: &str) -> Result<Option<Pool>> {
        match self.find(name).await? {
            Some(deployment) => self.read(&deployment).await.map(Some),
            None => Ok(None),
        }
    }

    async fn machines(&self, pool: &str) -> Result<Vec<Machine>> {
        let machine = |found: Value| Machine {
            name: text(&found["metadata"]["name"]),
            node: text(&found["status"]["nodeRef"]["name"]),
            provider_id: found["spec"]["providerID"]
                .as_str()
                .filter(|id| !id.is_empty())
                .map(str::to_owned),
        };
        Ok(self.api.list_as(self.of_pool("machines", pool), machine).await?)
    }

    /// Only those that some template has, and whose provider reports a capacity for it.
    async fn sizes(&self, like: &Pool, names: &[String]) -> Result<Vec<InstanceType>> {
        let templates = self.templates_like(like).await?;
        let size = |name: &String| {
            let mut alike = templates.iter().filter(|found| {
                objects::size_of(found) == *name || found["metadata"]["name"] == *name
            });
            Some(InstanceType { name: name.clone(), ..alike.find_map(objects::instance_type)? })
        };
        Ok(names.iter().filter_map(size).collect())
    }

    async fn catalogue(&self, like: &Pool) -> Result<Vec<InstanceType>> {
        let templates = self.templates_like(like).await?;
        let mut sizes: Vec<_> = templates.iter().filter_map(objects::instance_type).collect();
        sizes.sort_by(|a, b| a.name.cmp(&b.name));
        sizes.dedup_by(|a, b| a.name == b.name);
        Ok(sizes)
    }

    async fn create(&self, name: &str, spec: &NewPool, operation: &str) -> Result {
        if spec.disk_gib.is_some() {
            return Err(ProviderError::Refused("a disk's size is set in the machine template; make one, and give its name as the size".to_owned()));
        }
        let like = self.get(&spec.like).await?;
        let template = self.template_for(&like, name, &spec.size, operation).await?;
        // A release of Cluster API that lacks the taints field would otherwise drop it silently.
        let address = self.all("machinedeployments").with("fieldValidation", "Strict");
        Ok(self
            .api
            .create(address, &objects::clone(&like, name, &template, spec, operation))
            .await
            .map(drop)?)
    }

    /// The machine template keeps the label, by which it is deleted with its pool.
    async fn remove_creator_tag(&self, pool: &str) -> Result {
        self.patch(&self.get(pool).await?, json!({"metadata": {"labels": {CREATOR: null}}})).await
    }

    async fn configure(&self, pool: &str, settings: Settings) -> Result {
        self.patch(
            &self.get(pool).await?,
            json!({"metadata": {"annotations": objects::bounds_annotations(settings.bounds)}}),
        )
        .await
    }

    async fn grow(&self, pool: &str, count: u32) -> Result {
        let deployment = self.get(pool).await?;
        let count = count.max(number(&deployment["spec"]["replicas"]).unwrap_or(0));
        self.patch(&deployment, json!({"spec": {"replicas": count}})).await
    }

    async fn remove(&self, pool: &str, machines: &[Machine]) -> Result {
        let deployment = self.get(pool).await?;
        let mut all = self.machine_metadata(pool).await?;
        let is_selected = |found: &Value| {
            machines.iter().any(|machine| found["metadata"]["name"] == machine.name)
        };

        // Lowering the count now would remove its replacement too.
        if let Some(other) = all.iter().find(|found| is_deleting(found) && !is_selected(found)) {
            return Err(ProviderError::Busy(format!(
                "Machine {} is being replaced",
                other["metadata"]["name"]
            )));
        }
        all.retain(|found| !is_deleting(found));
        let (leaving, staying): (Vec<_>, Vec<_>) = all.iter().partition(|found| is_selected(found));
        if let Some(other) = staying
            .iter()
            .find(|found| found["metadata"]["annotations"].get(DELETE_FIRST).is_some())
        {
            return Err(ProviderError::Refused(format!(
                "Machine {} is marked for deletion too, and might go instead",
                other["metadata"]["name"]
            )));
        }
        for machine in &leaving {
            self.mark(machine, Some(MARK_VALUE)).await?;
        }
        let count = number(&deployment["spec"]["replicas"])
            .unwrap_or(0)
            .min(staying.len().try_into().unwrap_or(u32::MAX));
        let lowered = self.patch(&deployment, json!({"spec": {"replicas": count}})).await;
        if matches!(lowered, Err(ProviderError::Refused(_))) {
            self.unmark_for_deletion(pool).await?;
        }
        lowered
    }

    async fn unmark_for_deletion(&self, pool: &str) -> Result {
        let Some(deployment) = self.find(pool).await? else { return Ok(()) };
        let mut machines = self.machine_metadata(pool).await?;
        machines.retain(|machine| !is_deleting(machine));
        // The count has been lowered. Without the marks, a node with pods might be deleted instead.
        if number(&deployment["spec"]["replicas"])
            .is_some_and(|count| (count as usize) < machines.len())
        {
            return Ok(());
        }
        machines.retain(|machine| machine["metadata"]["annotations"][DELETE_FIRST] == MARK_VALUE);
        for machine in &machines {
            self.mark(machine, None).await?;
        }
        Ok(())
    }

    /// Nodes are matched by their Machine, so labels cannot put one in another pool.
    fn verify_node(&self, _pool: &str, _node: &Node) -> Result {
        Ok(())
    }

    async fn delete(&self, pool: &str) -> Result {
        let Some(deployment) = self.find(pool).await? else { return Ok(()) };
        let ((all, template), metadata) =
            (self.template(&deployment).await?, &deployment["metadata"]);
        // A template that refit made for this pool goes with it.
        let name = text(&template["metadata"]["name"]);
        if template["metadata"]["labels"][CREATOR]
            .as_str()
            .is_some_and(|operation| name == format!("{pool}-{operation}"))
        {
            let owner = json!({"apiVersion": deployment["apiVersion"], "kind": deployment["kind"], "name": pool, "uid": metadata["uid"]});
            self.api
                .patch(
                    all.join(&name),
                    Patch::Merge,
                    &json!({"metadata": {"ownerReferences": [owner]}}),
                )
                .await?;
        }
        let options =
            json!({"propagationPolicy": "Foreground", "preconditions": {"uid": metadata["uid"]}});
        Ok(self.api.delete_with(self.deployment(pool), &options).await?)
    }

    /// There is no operation to call off: a MachineDeployment can be deleted at any time.
    async fn cancel(&self, _pool: &str) -> Result {
        Ok(())
    }
}
