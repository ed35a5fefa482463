//! Moves the traffic of old pods to the owner's other pods, and then evicts the old ones.
//!
//! A pod that exits at once on SIGTERM gets requests until every proxy has seen it go. So it is taken
//! out of its Services first, and runs on for a delay. If its labels must stay, it is evicted once
//! kube-proxy is idle, because an idle kube-proxy applies a change at once.

use std::sync::Arc;
use std::time::Duration;

use refit_client::wait;
use refit_model::drain::{Detachment, LOAD_BALANCER_DELAY, Method, PROXY_DELAY};
use refit_model::duration;
use refit_model::objects::{Pod, Workload};
use tokio::time::Instant;

use super::detach::{self, DetachSource, ServiceExit};
use super::disruption_guard::LabelsMustStay;
use super::services::{Service, has_load_balancer_gate};
use super::stop_first::available;
use super::workload_drainer::WorkloadDrainer;
use crate::context::Failure;
use crate::eviction;

/// Endpoints follow a pod's readiness within moments, and are not watched.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// An evicted pod's endpoint changes twice, which keeps kube-proxy busy for about this long.
const EVICTION_INTERVAL: Duration = Duration::from_secs(3);

/// Removes some of one owner's pods without dropping requests.
pub(super) struct TrafficShift<'a, 'b> {
    drainer: &'b mut WorkloadDrainer<'a>,
    services: Vec<Service>,
    old: Vec<Arc<Pod>>,
    /// How many pods must serve at every moment.
    needed: usize,
    /// The pods are in the journal, so their labels may be changed.
    may_leave_services: bool,
    /// When it began to wait for new endpoints to be in use.
    propagating_since: Option<Instant>,
}

enum Progress {
    Evicted,
    LeftServices(Arc<Pod>),
    NotYet,
}

/// A pod that has lost its Services' labels.
struct DeregisteringPod {
    pod: Arc<Pod>,
    /// Set once the endpoint controller has acted, however busy that is.
    evict_at: Option<Instant>,
}

/// Counts of the owner's pods, apart from the old ones.
struct OtherPods {
    ready: usize,
    /// Available, and in the endpoints of their Services.
    serving: usize,
}

impl<'a, 'b> TrafficShift<'a, 'b> {
    pub(super) async fn new(
        drainer: &'b mut WorkloadDrainer<'a>,
        old: Vec<Arc<Pod>>,
        needed: usize,
        may_leave_services: bool,
    ) -> Result<Self, Failure> {
        let services = Service::list(drainer.context, &drainer.group.owner.namespace).await?;
        Ok(Self { drainer, services, old, needed, may_leave_services, propagating_since: None })
    }

    /// Returns once the old pods are gone and enough others serve, also if the old ones vanish early.
    pub(super) async fn run(mut self) -> Result<(), Failure> {
        let running = self.old.iter().filter(|pod| pod.is_active()).cloned();
        let (left, mut waiting): (Vec<_>, Vec<_>) =
            running.partition(|pod| detach::has_left_services(pod));
        let mut leaving: Vec<_> =
            left.into_iter().map(|pod| DeregisteringPod { pod, evict_at: None }).collect();
        let mut since = Instant::now();
        loop {
            waiting = self.still_running(&waiting).await?;
            let workload = self.drainer.workload().await?;
            let others = self.others(workload.as_ref()).await?;
            let needed = self.needed_now(&waiting, &others, workload.as_ref()).await?;
            let removable = count_removable(&waiting, &others, needed);
            let count = removable.unwrap_or(0);
            let is_stuck = count == 0 && leaving.is_empty();
            self.propagating_since.take_if(|_| count == 0);
            for pod in waiting.drain(..count).collect::<Vec<_>>() {
                match self.try_to_remove(&pod).await? {
                    Progress::Evicted => self.propagating_since = None,
                    Progress::LeftServices(pod) => {
                        leaving.push(DeregisteringPod { pod, evict_at: None })
                    }
                    Progress::NotYet => waiting.push(pod),
                }
            }
            self.start_delays(&mut leaving).await?;
            // If too few pods serve, the ones that left their Services go back in.
            let is_over = |found: &mut DeregisteringPod| {
                removable.is_none() || found.evict_at.is_some_and(|at| at <= Instant::now())
            };
            for DeregisteringPod { pod, .. } in leaving.extract_if(.., is_over).collect::<Vec<_>>()
            {
                if removable.is_none() || !self.drainer.drain.guard.try_to_evict(&pod).await? {
                    waiting.extend(self.return_to_services(&pod).await?);
                }
                self.drainer.drain.guard.release(&pod);
            }

            if removable.is_some() && waiting.is_empty() && leaving.is_empty() {
                return self
                    .drainer
                    .wait_for_termination(&self.old, "waiting for it to stop")
                    .await;
            }
            if is_stuck {
                self.drainer.check_progress_deadline(since, workload.as_ref())?;
            } else {
                since = Instant::now();
            }
            if is_stuck && others.serving == others.ready {
                self.drainer.watch.tick().await;
            } else {
                wait(POLL_INTERVAL, "endpoints to change").await;
            }
        }
    }

    /// Refreshes `pods` and drops those that have stopped. Unready ones come first.
    async fn still_running(&self, pods: &[Arc<Pod>]) -> Result<Vec<Arc<Pod>>, Failure> {
        let mut running = Vec::new();
        for pod in pods {
            // The watch may not yet know that the pod has returned to its Services.
            let latest = match self
                .drainer
                .watch
                .latest(pod)
                .filter(|pod| !detach::has_left_services(pod))
            {
                None => eviction::find(self.drainer.context, &pod.metadata).await?.map(Arc::new),
                seen => seen,
            };
            running.extend(latest.filter(|pod| pod.is_active()));
        }
        running.sort_by_key(|pod| pod.is_ready());
        Ok(running)
    }

    /// The owner may have been scaled down meanwhile.
    async fn needed_now(
        &self,
        waiting: &[Arc<Pod>],
        others: &OtherPods,
        workload: Option<&Workload>,
    ) -> Result<usize, Failure> {
        let Some(desired) = self.drainer.desired_replicas(workload).await? else {
            return Ok(self.needed);
        };
        let group = self.drainer.group;
        if group.method != Method::StopFirst {
            return Ok(self.needed.min(desired));
        }
        if desired == 1
            && others.ready == 0
            && !group.downtime
            && waiting.iter().any(|pod| pod.is_ready())
        {
            return Err(self.drainer.last_pod_failure());
        }
        // The old pod counts as a replica until it has stopped.
        Ok(self.needed.min(desired.saturating_sub(1)))
    }

    async fn others(&mut self, workload: Option<&Workload>) -> Result<OtherPods, Failure> {
        let mut pods = self.drainer.active_pods();
        let is_old = |pod: &Pod| self.old.iter().any(|old| old.metadata.uid == pod.metadata.uid);
        pods.retain(|pod| pod.is_ready() && !is_old(pod));
        let ready = pods.len();
        for service in &self.services {
            let is_selected = |pod: &Arc<Pod>| service.selects(&pod.metadata.labels);
            if pods.iter().any(is_selected) {
                let endpoints = service.endpoints(self.drainer.context).await?;
                // A Service that lists no pod at all, such as an ExternalName, is not waited for.
                pods.retain(|pod| {
                    endpoints.is_empty()
                        || !is_selected(pod)
                        || endpoints.contains(&pod.metadata.uid)
                });
            }
        }
        for pod in &pods {
            if self.drainer.seen_serving.insert(pod.metadata.uid.clone()) {
                self.drainer.last_new_endpoint = Some(Instant::now());
            }
        }
        let serving = workload.map_or(pods.len(), |workload| available(workload, pods.len()));
        Ok(OtherPods { ready, serving })
    }

    async fn try_to_remove(&mut self, pod: &Pod) -> Result<Progress, Failure> {
        let (context, drain) = (self.drainer.context, self.drainer.drain);
        let propagating_since = *self.propagating_since.get_or_insert_with(Instant::now);
        let services = self.services_of(pod);
        let is_load_balanced =
            has_load_balancer_gate(pod) || services.iter().any(|it| it.is_load_balanced());
        let delay = self.delay(is_load_balanced);
        if pod.is_ready() && !services.is_empty() && !delay.is_zero() {
            // A large workload may gain endpoints all the time, but by then enough are in use.
            let has_propagated = has_passed(delay, self.drainer.last_new_endpoint)
                || propagating_since.elapsed() >= 2 * delay;
            // kube-proxy applies changes in order, but a load balancer first checks a new target.
            if self.may_leave_services
                && (has_propagated || !is_load_balanced)
                && let Some(source) = DetachSource::find(&context.api, self.drainer.group).await?
            {
                let labels = match self.without_other_endpoint(&services).await? {
                    Some(name) => Err(LabelsMustStay::OnlyEndpoint(name)),
                    None => drain.guard.service_labels(pod, &services).await,
                };
                match labels {
                    Ok(labels) => {
                        let is_slow =
                            is_load_balanced || services.iter().any(|it| it.is_headless());
                        let exit = ServiceExit { labels, delay: self.delay(is_slow) };
                        let left = drain.guard.try_to_leave_services(pod, &source, &exit);
                        let left = left.await?.map(Arc::new);
                        return Ok(left.map_or(Progress::NotYet, Progress::LeftServices));
                    }
                    Err(why) => {
                        let owner = &self.drainer.group.owner;
                        context
                            .note(format!("{owner} stayed in its Services until evicted: {why}"));
                        self.may_leave_services = false;
                    }
                }
            }
            let is_spaced = pod.spec.has_pre_stop()
                || has_passed(delay.min(EVICTION_INTERVAL), self.drainer.last_eviction);
            if !(has_propagated && is_spaced) {
                let state =
                    format!("waiting {} for new endpoints to be in use", duration::show(delay));
                context.pod_waits(&pod.key(), state);
                return Ok(Progress::NotYet);
            }
        }
        if !drain.guard.try_to_evict(pod).await? {
            return Ok(Progress::NotYet);
        }
        self.drainer.last_eviction = Some(Instant::now());
        Ok(Progress::Evicted)
    }

    /// The name of a Service whose only endpoints are old pods, such as one that selects a leader.
    /// The replacement can take over only once the old pod has stopped.
    async fn without_other_endpoint(
        &self,
        services: &[&Service],
    ) -> Result<Option<String>, Failure> {
        for service in services {
            let endpoints = service.endpoints(self.drainer.context).await?;
            let is_old = |uid: &String| self.old.iter().any(|pod| pod.metadata.uid == *uid);
            if !endpoints.is_empty() && endpoints.iter().all(is_old) {
                return Ok(Some(service.name().to_owned()));
            }
        }
        Ok(None)
    }

    /// Starts the deregistration delay of each pod that has left its EndpointSlices.
    async fn start_delays(&self, leaving: &mut [DeregisteringPod]) -> Result<(), Failure> {
        let context = self.drainer.context;
        let mut pending: Vec<_> = leaving.iter_mut().filter(|it| it.evict_at.is_none()).collect();
        for service in &self.services {
            let was_selected =
                |pod: &Pod| service.selects(&detach::with_service_labels(pod).metadata.labels);
            if pending.iter().any(|found| was_selected(&found.pod)) {
                let endpoints = service.endpoints(context).await?;
                pending.retain(|found| !endpoints.contains(&found.pod.metadata.uid));
            }
        }
        for DeregisteringPod { pod, evict_at } in pending {
            let delay =
                Duration::from_secs(Detachment::of(pod).unwrap_or_default().delay_seconds.into());
            let state = format!("out of its Services; it runs on for {}", duration::show(delay));
            context.pod_waits(&pod.key(), state);
            *evict_at = Some(Instant::now() + delay);
        }
        Ok(())
    }

    /// Restores the pod's Service labels, but leaves it detached. `None` if the pod or its
    /// owner is being deleted.
    async fn return_to_services(&self, pod: &Pod) -> Result<Option<Arc<Pod>>, Failure> {
        let source = DetachSource::find(&self.drainer.context.api, self.drainer.group).await?;
        let Some(source) = source else { return Ok(None) };
        let (context, stay) = (self.drainer.context, ServiceExit::default());
        let back = detach::detach(context, &pod.metadata, &source, &stay).await?;
        context.pod_waits(&pod.key(), "back in its Services for now".to_owned());
        Ok(back.map(Arc::new))
    }

    fn services_of(&self, pod: &Pod) -> Vec<&Service> {
        self.services.iter().filter(|service| service.selects(&pod.metadata.labels)).collect()
    }

    fn delay(&self, is_slow: bool) -> Duration {
        let default = if is_slow { LOAD_BALANCER_DELAY } else { PROXY_DELAY };
        self.drainer.drain.eviction.deregistration_delay().unwrap_or(default)
    }
}

/// How many of the `waiting` pods can go, counted from the first. `None` if too few pods serve
/// even with them.
fn count_removable(waiting: &[Arc<Pod>], others: &OtherPods, needed: usize) -> Option<usize> {
    let ready = waiting.iter().filter(|pod| pod.is_ready()).count();
    let spare = (others.serving + ready).checked_sub(needed)?;
    Some(waiting.len() - ready + spare.min(ready))
}

fn has_passed(time: Duration, since: Option<Instant>) -> bool {
    since.is_none_or(|since| since.elapsed() >= time)
}
