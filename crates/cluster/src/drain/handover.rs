//! Moves the traffic of old pods to the owner's other pods, and then evicts the old ones.
//!
//! A pod that exits at once on SIGTERM gets requests until every proxy has seen it go. So it is taken
//! out of its Services first, and runs on for a delay. If its labels must stay, it is evicted once
//! kube-proxy is idle, because an idle kube-proxy applies a change at once.

use std::sync::Arc;
use std::time::Duration;

use refit_model::drain::{Detachment, LOAD_BALANCER_DELAY, PROXY_DELAY};
use refit_model::duration;
use refit_model::objects::{Pod, Workload};
use tokio::time::{Instant, sleep};

use super::crew::Crew;
use super::detach::{self, ServiceExit};
use super::services::{Service, has_load_balancer_gate};
use super::stop_first::available;
use crate::context::{Failure, converge};
use crate::eviction;

/// Endpoints follow a pod's readiness within moments, and are not watched.
const POLL: Duration = Duration::from_millis(200);

/// An evicted pod's endpoint changes twice, which keeps kube-proxy busy for about this long.
const BETWEEN_EVICTIONS: Duration = Duration::from_secs(3);

/// Old pods of one owner that are to go.
pub(super) struct Handover<'a, 'b> {
    crew: &'b mut Crew<'a>,
    services: Vec<Service>,
    old: Vec<Arc<Pod>>,
    /// How many pods must serve at every moment.
    needed: usize,
    /// The pods are in the journal, so their labels may be changed.
    may_leave_services: bool,
}

enum Progress {
    Evicted,
    LeftServices(Arc<Pod>),
    NotYet,
}

/// The owner's pods, apart from the old ones.
struct Others {
    ready: usize,
    /// Available, and in the endpoints of their Services.
    serving: usize,
}

impl<'a, 'b> Handover<'a, 'b> {
    pub(super) async fn new(
        crew: &'b mut Crew<'a>,
        old: Vec<Arc<Pod>>,
        needed: usize,
        may_leave_services: bool,
    ) -> Result<Self, Failure> {
        let services = Service::list(crew.context, &crew.group.owner.namespace).await?;
        Ok(Self { crew, services, old, needed, may_leave_services })
    }

    /// Returns once the old pods are gone and enough others serve, also if the old ones vanish early.
    pub(super) async fn run(mut self) -> Result<(), Failure> {
        let (mut leaving, mut waiting): (Vec<_>, Vec<_>) = self
            .old
            .iter()
            .filter(|pod| pod.is_active())
            .cloned()
            .partition(|pod| Detachment::of(pod).is_some_and(|how| how.has_left_services()));
        for pod in &leaving {
            detach::recount_budgets(self.crew.context, pod).await?;
        }
        let mut since = Instant::now();
        loop {
            if !leaving.is_empty() {
                self.evict_after_delay(std::mem::take(&mut leaving), &mut waiting).await?;
                since = Instant::now();
            }
            waiting = self.still_running(&waiting).await?;
            let workload = self.crew.workload().await?;
            let others = self.others(workload.as_ref()).await?;
            let due = self.due(&waiting, &others, workload.as_ref());
            match due {
                Some(_) if waiting.is_empty() => break,
                Some(count @ 1..) => {
                    since = Instant::now();
                    for pod in waiting.drain(..count).collect::<Vec<_>>() {
                        match self.try_to_remove(&pod, workload.as_ref()).await? {
                            Progress::Evicted => {}
                            Progress::LeftServices(pod) => leaving.push(pod),
                            Progress::NotYet => waiting.push(pod),
                        }
                    }
                }
                _ => self.crew.bear_with(since, workload.as_ref())?,
            }
            if due.unwrap_or(0) == 0 && others.serving == others.ready {
                self.crew.watch.tick().await;
            } else if !waiting.is_empty() || due.is_none() {
                sleep(POLL).await;
            }
        }
        self.crew.await_end(&self.old, "waiting for it to stop").await
    }

    /// Those that are not ready come first.
    async fn still_running(&self, pods: &[Arc<Pod>]) -> Result<Vec<Arc<Pod>>, Failure> {
        let mut running = Vec::new();
        for pod in pods {
            // The watch selects by labels that the pod may have regained only just now.
            let latest = match self.crew.watch.latest(pod) {
                None => eviction::find(self.crew.context, &pod.metadata).await?.map(Arc::new),
                seen => seen,
            };
            running.extend(latest.filter(|pod| pod.is_active()));
        }
        running.sort_by_key(|pod| pod.is_ready());
        Ok(running)
    }

    /// How many of the `waiting` pods can go, counted from the first. `None` if too few pods serve
    /// even with them.
    fn due(
        &self,
        waiting: &[Arc<Pod>],
        others: &Others,
        workload: Option<&Workload>,
    ) -> Option<usize> {
        let needed = match workload {
            Some(workload) => self.needed.min(workload.desired_replicas()),
            None if self.crew.has_workload() => 0,
            None => self.needed,
        };
        let ready = waiting.iter().filter(|pod| pod.is_ready()).count();
        let spare = (others.serving + ready).checked_sub(needed)?;
        Some(waiting.len() - ready + spare.min(ready))
    }

    async fn others(&mut self, workload: Option<&Workload>) -> Result<Others, Failure> {
        let mut pods = self.crew.members();
        let is_old = |pod: &Pod| self.old.iter().any(|old| old.metadata.uid == pod.metadata.uid);
        pods.retain(|pod| pod.is_ready() && !is_old(pod));
        let ready = pods.len();
        for service in &self.services {
            let is_selected = |pod: &Arc<Pod>| service.selects(&pod.metadata.labels);
            if pods.iter().any(is_selected) {
                let endpoints = service.endpoints(self.crew.context).await?;
                // A Service that lists no pod at all, such as an ExternalName, is not waited for.
                pods.retain(|pod| {
                    endpoints.is_empty()
                        || !is_selected(pod)
                        || endpoints.contains(&pod.metadata.uid)
                });
            }
        }
        for pod in &pods {
            if self.crew.seen_serving.insert(pod.metadata.uid.clone()) {
                self.crew.last_new_endpoint = Some(Instant::now());
            }
        }
        let serving = workload.map_or(pods.len(), |workload| available(workload, pods.len()));
        Ok(Others { ready, serving })
    }

    async fn try_to_remove(
        &mut self,
        pod: &Pod,
        workload: Option<&Workload>,
    ) -> Result<Progress, Failure> {
        let (context, site) = (self.crew.context, self.crew.site);
        let services = self.services_of(pod);
        let is_load_balanced =
            has_load_balancer_gate(pod) || services.iter().any(|it| it.is_load_balanced());
        let delay = self.delay(is_load_balanced);
        if pod.is_ready() && !services.is_empty() && !delay.is_zero() {
            let is_settled = has_passed(delay, self.crew.last_new_endpoint);
            // kube-proxy applies changes in order, but a load balancer first checks a new target.
            if let Some(deployment) = workload.filter(|_| self.may_leave_services)
                && (is_settled || !is_load_balanced)
            {
                match site.gate.service_labels(pod, &services).await {
                    Ok(labels) => {
                        let is_slow =
                            is_load_balanced || services.iter().any(|it| it.is_headless());
                        let exit = ServiceExit { labels, delay: self.delay(is_slow) };
                        let left =
                            site.gate.try_to_leave_services(pod, &deployment.metadata, &exit);
                        let left = left.await?.map(Arc::new);
                        return Ok(left.map_or(Progress::NotYet, Progress::LeftServices));
                    }
                    Err(why) => {
                        let owner = &self.crew.group.owner;
                        context
                            .note(format!("{owner} stayed in its Services until evicted: {why}"));
                        self.may_leave_services = false;
                    }
                }
            }
            let is_spaced = pod.spec.has_pre_stop()
                || has_passed(delay.min(BETWEEN_EVICTIONS), self.crew.last_eviction);
            if !(is_settled && is_spaced) {
                let state =
                    format!("waiting {} for new endpoints to be in use", duration::show(delay));
                context.pod_waits(&pod.key(), state);
                return Ok(Progress::NotYet);
            }
        }
        if !site.gate.try_to_evict(pod).await? {
            return Ok(Progress::NotYet);
        }
        self.crew.last_eviction = Some(Instant::now());
        Ok(Progress::Evicted)
    }

    /// Pods that turn out to be needed after all return to their Services, and to `waiting`.
    async fn evict_after_delay(
        &mut self,
        pods: Vec<Arc<Pod>>,
        waiting: &mut Vec<Arc<Pod>>,
    ) -> Result<(), Failure> {
        let (context, gate) = (self.crew.context, &self.crew.site.gate);
        let delays = pods.iter().filter_map(|pod| Detachment::of(pod)).map(|how| how.delay_seconds);
        let delay = Duration::from_secs(delays.max().unwrap_or(0));
        for pod in &pods {
            let state = format!("out of its Services; it runs on for {}", duration::show(delay));
            context.pod_waits(&pod.key(), state);
        }
        self.await_no_endpoints(&pods).await?;

        let since = Instant::now();
        let (workload, are_spare) = loop {
            *waiting = self.still_running(waiting).await?;
            let workload = self.crew.workload().await?;
            let others = self.others(workload.as_ref()).await?;
            let are_spare = self.due(waiting, &others, workload.as_ref()).is_some();
            if !are_spare || since.elapsed() >= delay {
                break (workload, are_spare);
            }
            sleep(delay.saturating_sub(since.elapsed()).min(Duration::from_secs(1))).await;
        };
        for pod in pods {
            let is_evicted = are_spare && gate.try_to_evict(&pod).await?;
            // Without a Deployment, the garbage collector deletes the pod.
            if let Some(deployment) = workload.as_ref().filter(|_| !is_evicted) {
                let (meta, stay) = (&deployment.metadata, ServiceExit::default());
                let back = detach::detach(context, &pod.metadata, meta, &stay).await?;
                context.pod_waits(&pod.key(), "back in its Services for now".to_owned());
                waiting.extend(back.map(Arc::new));
            }
            gate.release(&pod);
        }
        Ok(())
    }

    /// The delay starts only when the endpoint controller has acted, however busy that is.
    async fn await_no_endpoints(&self, pods: &[Arc<Pod>]) -> Result<(), Failure> {
        let originals: Vec<Pod> = pods.iter().map(|pod| detach::with_service_labels(pod)).collect();
        for service in &self.services {
            if originals.iter().any(|pod| service.selects(&pod.metadata.labels)) {
                converge(async || {
                    let endpoints = service.endpoints(self.crew.context).await?;
                    let is_listed = pods.iter().any(|pod| endpoints.contains(&pod.metadata.uid));
                    Ok((!is_listed).then_some(()))
                })
                .await?;
            }
        }
        Ok(())
    }

    fn services_of(&self, pod: &Pod) -> Vec<&Service> {
        self.services.iter().filter(|service| service.selects(&pod.metadata.labels)).collect()
    }

    fn delay(&self, is_slow: bool) -> Duration {
        let default = if is_slow { LOAD_BALANCER_DELAY } else { PROXY_DELAY };
        self.crew.site.eviction.deregistration_delay().unwrap_or(default)
    }
}

fn has_passed(time: Duration, since: Option<Instant>) -> bool {
    since.is_none_or(|since| since.elapsed() >= time)
}
