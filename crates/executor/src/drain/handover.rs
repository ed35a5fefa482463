//! Moves the traffic of old pods to the owner's other pods, and then evicts the old ones.
//!
//! A pod that exits at once on SIGTERM gets requests until every proxy has seen it go. So it is taken
//! out of its Services first, and runs on for a delay. If its labels must stay, it is evicted once
//! kube-proxy is idle, because an idle kube-proxy applies a change at once.

use std::sync::Arc;
use std::time::Duration;

use refit_model::drain::{Detachment, LOAD_BALANCER_DELAY, Method, PROXY_DELAY};
use refit_model::duration;
use refit_model::objects::{Pod, Workload};
use tokio::time::{Instant, sleep};

use super::crew::Crew;
use super::detach::{self, ServiceExit};
use super::gate::LabelsMustStay;
use super::services::{Service, has_load_balancer_gate};
use super::stop_first::available;
use crate::context::Failure;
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
    /// When it began to wait for new endpoints to be in use.
    settling_since: Option<Instant>,
}

enum Progress {
    Evicted,
    LeftServices(Arc<Pod>),
    NotYet,
}

/// A pod that has lost its Services' labels.
struct Leaving {
    pod: Arc<Pod>,
    /// Set once the endpoint controller has acted, however busy that is.
    evict_at: Option<Instant>,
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
        Ok(Self { crew, services, old, needed, may_leave_services, settling_since: None })
    }

    /// Returns once the old pods are gone and enough others serve, also if the old ones vanish early.
    pub(super) async fn run(mut self) -> Result<(), Failure> {
        let running = self.old.iter().filter(|pod| pod.is_active()).cloned();
        let (left, mut waiting): (Vec<_>, Vec<_>) =
            running.partition(|pod| detach::has_left_services(pod));
        let mut leaving: Vec<_> =
            left.into_iter().map(|pod| Leaving { pod, evict_at: None }).collect();
        let mut since = Instant::now();
        loop {
            waiting = self.still_running(&waiting).await?;
            let workload = self.crew.workload().await?;
            let others = self.others(workload.as_ref()).await?;
            let needed = self.needed_now(&waiting, &others, workload.as_ref()).await?;
            let due = due(&waiting, &others, needed);
            let count = due.unwrap_or(0);
            let is_stuck = count == 0 && leaving.is_empty();
            self.settling_since.take_if(|_| count == 0);
            for pod in waiting.drain(..count).collect::<Vec<_>>() {
                match self.try_to_remove(&pod, workload.as_ref()).await? {
                    Progress::Evicted => self.settling_since = None,
                    Progress::LeftServices(pod) => leaving.push(Leaving { pod, evict_at: None }),
                    Progress::NotYet => waiting.push(pod),
                }
            }
            self.start_delays(&mut leaving).await?;
            // With too few pods serving, those that have left are needed after all.
            let is_over = |found: &mut Leaving| {
                due.is_none() || found.evict_at.is_some_and(|at| at <= Instant::now())
            };
            for Leaving { pod, .. } in leaving.extract_if(.., is_over).collect::<Vec<_>>() {
                if due.is_none() || !self.crew.site.gate.try_to_evict(&pod).await? {
                    waiting.extend(self.return_to_services(&pod, workload.as_ref()).await?);
                }
                self.crew.site.gate.release(&pod);
            }

            if due.is_some() && waiting.is_empty() && leaving.is_empty() {
                return self.crew.await_end(&self.old, "waiting for it to stop").await;
            }
            if is_stuck {
                self.crew.bear_with(since, workload.as_ref())?;
            } else {
                since = Instant::now();
            }
            if is_stuck && others.serving == others.ready {
                self.crew.watch.tick().await;
            } else {
                sleep(POLL).await;
            }
        }
    }

    /// Those that are not ready come first.
    async fn still_running(&self, pods: &[Arc<Pod>]) -> Result<Vec<Arc<Pod>>, Failure> {
        let mut running = Vec::new();
        for pod in pods {
            // The watch may not yet know that the pod has returned to its Services.
            let latest =
                match self.crew.watch.latest(pod).filter(|pod| !detach::has_left_services(pod)) {
                    None => eviction::find(self.crew.context, &pod.metadata).await?.map(Arc::new),
                    seen => seen,
                };
            running.extend(latest.filter(|pod| pod.is_active()));
        }
        running.sort_by_key(|pod| pod.is_ready());
        Ok(running)
    }

    /// The owner may have been scaled down since the handover began.
    async fn needed_now(
        &self,
        waiting: &[Arc<Pod>],
        others: &Others,
        workload: Option<&Workload>,
    ) -> Result<usize, Failure> {
        let Some(desired) = self.crew.desired_replicas(workload).await? else {
            return Ok(self.needed);
        };
        let group = self.crew.group;
        if group.method != Method::StopFirst {
            return Ok(self.needed.min(desired));
        }
        if desired == 1
            && others.ready == 0
            && !group.downtime
            && waiting.iter().any(|pod| pod.is_ready())
        {
            return Err(self.crew.down_to_one_pod());
        }
        // The old pod takes one of the places until it has stopped.
        Ok(self.needed.min(desired.saturating_sub(1)))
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
        let settling_since = *self.settling_since.get_or_insert_with(Instant::now);
        let services = self.services_of(pod);
        let is_load_balanced =
            has_load_balancer_gate(pod) || services.iter().any(|it| it.is_load_balanced());
        let delay = self.delay(is_load_balanced);
        if pod.is_ready() && !services.is_empty() && !delay.is_zero() {
            // A large workload may gain endpoints all the time, but by then enough are in use.
            let is_settled = has_passed(delay, self.crew.last_new_endpoint)
                || settling_since.elapsed() >= 2 * delay;
            // kube-proxy applies changes in order, but a load balancer first checks a new target.
            if let Some(deployment) = workload.filter(|_| self.may_leave_services)
                && (is_settled || !is_load_balanced)
            {
                let labels = match self.without_other_endpoint(&services).await? {
                    Some(name) => Err(LabelsMustStay::OnlyEndpoint(name)),
                    None => site.gate.service_labels(pod, &services).await,
                };
                match labels {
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

    /// A Service that sends only to old pods, as one for a leader does. The replacement can take over
    /// only once the old pod has stopped.
    async fn without_other_endpoint(
        &self,
        services: &[&Service],
    ) -> Result<Option<String>, Failure> {
        for service in services {
            let endpoints = service.endpoints(self.crew.context).await?;
            let is_old = |uid: &String| self.old.iter().any(|pod| pod.metadata.uid == *uid);
            if !endpoints.is_empty() && endpoints.iter().all(is_old) {
                return Ok(Some(service.name().to_owned()));
            }
        }
        Ok(None)
    }

    /// Starts the delay of each pod that is no endpoint any more.
    async fn start_delays(&self, leaving: &mut [Leaving]) -> Result<(), Failure> {
        let context = self.crew.context;
        let mut pending: Vec<_> = leaving.iter_mut().filter(|it| it.evict_at.is_none()).collect();
        for service in &self.services {
            let was_selected =
                |pod: &Pod| service.selects(&detach::with_service_labels(pod).metadata.labels);
            if pending.iter().any(|found| was_selected(&found.pod)) {
                let endpoints = service.endpoints(context).await?;
                pending.retain(|found| !endpoints.contains(&found.pod.metadata.uid));
            }
        }
        for Leaving { pod, evict_at } in pending {
            let delay =
                Duration::from_secs(Detachment::of(pod).unwrap_or_default().delay_seconds.into());
            let state = format!("out of its Services; it runs on for {}", duration::show(delay));
            context.pod_waits(&pod.key(), state);
            *evict_at = Some(Instant::now() + delay);
        }
        Ok(())
    }

    /// It stays detached. `None` if it is on its way out, as it is without a Deployment.
    async fn return_to_services(
        &self,
        pod: &Pod,
        deployment: Option<&Workload>,
    ) -> Result<Option<Arc<Pod>>, Failure> {
        let Some(deployment) = deployment else { return Ok(None) };
        let (context, stay) = (self.crew.context, ServiceExit::default());
        let back = detach::detach(context, &pod.metadata, &deployment.metadata, &stay).await?;
        context.pod_waits(&pod.key(), "back in its Services for now".to_owned());
        Ok(back.map(Arc::new))
    }

    fn services_of(&self, pod: &Pod) -> Vec<&Service> {
        self.services.iter().filter(|service| service.selects(&pod.metadata.labels)).collect()
    }

    fn delay(&self, is_slow: bool) -> Duration {
        let default = if is_slow { LOAD_BALANCER_DELAY } else { PROXY_DELAY };
        self.crew.site.eviction.deregistration_delay().unwrap_or(default)
    }
}

/// How many of the `waiting` pods can go, counted from the first. `None` if too few pods serve
/// even with them.
fn due(waiting: &[Arc<Pod>], others: &Others, needed: usize) -> Option<usize> {
    let ready = waiting.iter().filter(|pod| pod.is_ready()).count();
    let unmark_for_deletion = (others.serving + ready).checked_sub(needed)?;
    Some(waiting.len() - ready + unmark_for_deletion.min(ready))
}

fn has_passed(time: Duration, since: Option<Instant>) -> bool {
    since.is_none_or(|since| since.elapsed() >= time)
}
