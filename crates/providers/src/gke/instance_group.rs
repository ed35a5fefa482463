//! The managed instance groups of Compute Engine that hold a pool's machines.
//!
//! Only they know the pool's count. Machines are added and deleted here too, as GKE's autoscaler
//! does it: `setSize` sets every zone alike, and so would delete undrained nodes of a fuller zone.

use std::time::Duration;

use refit_client::Backoff;
use refit_executor::ProviderError;
use refit_model::pool::{Machine, State};
use refit_model::words;
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::api::{Api, incomplete};
use crate::Result;
use crate::json::{items, number, text};

/// The most that `deleteInstances` takes.
const MAX_DELETIONS: usize = 1000;

/// An operation on a group ends once its work is scheduled, which takes seconds.
const MAX_POLLS: usize = 12;

pub(super) struct InstanceGroup {
    pub zone: String,
    name: String,
}

pub(super) struct GroupStatus {
    pub target_size: u32,
    pub state: State,
}

impl InstanceGroup {
    /// Takes only names from the pool's links, so no link can redirect a token.
    pub(super) fn all_of(pool: &Value) -> impl Iterator<Item = Self> {
        items(&pool["instanceGroupUrls"]).filter_map(|link| {
            let [.., "zones", zone, _, name] = link.as_str()?.split('/').collect::<Vec<_>>()[..]
            else {
                return None;
            };
            Some(Self { zone: zone.to_owned(), name: name.to_owned() })
        })
    }

    /// GKE names a group `STEM-grp`, and its instances `STEM-` and four characters.
    pub(super) fn has_named(&self, zone: &str, instance: &str) -> bool {
        let stem = instance.rsplit_once('-').map(|(stem, _)| stem);
        zone == self.zone && stem.is_some() && stem == self.name.strip_suffix("-grp")
    }

    fn url(&self, api: &Api, action: Option<&str>) -> Url {
        let path = ["zones", &self.zone, "instanceGroupManagers", &self.name];
        api.compute(&[&path, action.as_slice()].concat())
    }

    fn missing(&self) -> String {
        format!("its instance group {} does not exist", self.name)
    }

    pub(super) async fn status(&self, api: &Api) -> Result<GroupStatus> {
        let Some(group) = api.get(self.url(api, None)).await? else {
            return Ok(GroupStatus { target_size: 0, state: State::Failed(self.missing()) });
        };
        let target_size = number(&group["targetSize"]).ok_or_else(|| incomplete(&self.name))?;
        let count = |action: &str| number(&group["currentActions"][action]).unwrap_or(0) as usize;
        let at_work = |verb: &str, count: usize| {
            let machines = words::count(count, "machine");
            State::Changing(format!("Compute Engine is {verb} {machines} in {}", self.zone))
        };
        let state = match (count("deleting"), count("creating")) {
            (0, 0) => State::Settled,
            (0, creating) => self
                .shortage(api)
                .await?
                .map_or_else(|| at_work("creating", creating), State::Short),
            (deleting, _) => at_work("deleting", deleting),
        };
        Ok(GroupStatus { target_size, state })
    }

    /// The error, if every machine that is still to come has failed its last attempt.
    async fn shortage(&self, api: &Api) -> Result<Option<String>> {
        let instances = self.instances(api).await?;
        let awaited = instances.iter().filter(|it| it["currentAction"] == "CREATING");
        let errors: Option<Vec<String>> =
            awaited.map(|it| describe_errors(&it["lastAttempt"]["errors"])).collect();
        Ok(errors.and_then(|mut errors| errors.pop()))
    }

    async fn instances(&self, api: &Api) -> Result<Vec<Value>> {
        let url = self.url(api, Some("listManagedInstances"));
        let listed = api.list(Method::POST, url, "managedInstances", |it| Some(it.clone())).await?;
        Ok(listed.unwrap_or_default())
    }

    pub(super) async fn machines(&self, api: &Api) -> Result<Vec<Machine>> {
        let instances = self.instances(api).await?;
        // An empty group and an empty reply both read `{}`.
        if instances.is_empty() && self.status(api).await?.target_size > 0 {
            return Err(incomplete(&self.name));
        }
        let machine = |instance: &Value| {
            let name = instance["name"].as_str().ok_or_else(|| incomplete(&self.name))?;
            let node = if instance["instanceStatus"].is_null() { "" } else { name };
            let name = format!("zones/{}/instances/{name}", self.zone);
            Ok(Machine { name, node: node.to_owned(), provider_id: None })
        };
        instances.iter().map(machine).collect()
    }

    pub(super) async fn resize(&self, api: &Api, size: u32) -> Result {
        let mut url = self.url(api, Some("resize"));
        url.query_pairs_mut().append_pair("size", &size.to_string());
        self.change(api, url, None).await
    }

    /// Deletes those of the `machines` that are this group's, which lowers its size with them.
    pub(super) async fn delete(&self, api: &Api, machines: &[Machine]) -> Result {
        let mut own = self.machines(api).await?;
        own.retain(|own| machines.iter().any(|machine| machine.name == own.name));
        for batch in own.chunks(MAX_DELETIONS) {
            let instances: Vec<&String> = batch.iter().map(|machine| &machine.name).collect();
            // A machine that is already being deleted is skipped, so this can be repeated.
            let body = json!({"instances": instances, "skipInstancesOnValidationError": true});
            self.change(api, self.url(api, Some("deleteInstances")), Some(&body)).await?;
        }
        Ok(())
    }

    /// Returns when the group shows the change.
    async fn change(&self, api: &Api, url: Url, body: Option<&Value>) -> Result {
        let started = api.write(Method::POST, url, body).await?;
        let mut operation = started.ok_or_else(|| ProviderError::Refused(self.missing()))?;
        let mut backoff = Backoff::new(Duration::from_millis(200), 1.5, Duration::from_secs(3));
        for _ in 0..MAX_POLLS {
            if operation["status"] == "DONE" {
                let error = describe_errors(&operation["error"]);
                return error.map_or(Ok(()), |error| Err(ProviderError::Refused(error)));
            }
            let name = operation["name"].as_str().ok_or_else(|| incomplete(&self.name))?;
            let url = api.compute(&["zones", &self.zone, "operations", name]);
            backoff.wait("Compute Engine").await;
            operation = api.get(url).await?.unwrap_or_default();
        }
        Err(ProviderError::Busy(format!("Compute Engine is still changing {}", self.name)))
    }
}

fn describe_errors(list: &Value) -> Option<String> {
    let first = items(&list["errors"]).next()?;
    Some(format!("{}: {}", text(&first["code"]), text(&first["message"])))
}

/// The groups' sizes once they sum to at least `total`. Each new machine goes to the smallest.
pub(super) fn grown(mut sizes: Vec<u32>, total: u32) -> Vec<u32> {
    for _ in sizes.iter().sum()..total {
        sizes.iter_mut().min().into_iter().for_each(|smallest| *smallest += 1);
    }
    sizes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_evens_out_zones_and_shrinks_none() {
        assert_eq!(grown(vec![5, 0, 1], 9), [5, 2, 2]);
        assert_eq!(grown(vec![1, 1, 1], 4), [2, 1, 1]);
        assert_eq!(grown(vec![3, 1], 2), [3, 1]);
        // A repeat after only one group was resized comes to the same sizes.
        assert_eq!(grown(vec![5, 2, 1], 9), [5, 2, 2]);
    }
}
