//! Plans new requests and limits in a custom resource, and predicts what its operator then does.

use refit_engine::{Outcome, PodTable};
use refit_model::manifest::{FieldEdit, ManifestPatch};
use refit_model::objects::{Ownership, Pod};
use refit_model::operated::{Component, PodWait, Setting, Task};
use refit_model::plan::{self, Finding, Findings, Plan};
use refit_model::resize::{Change, FieldChange, Method, PodOutcome, PodPrediction, Sizes};
use refit_model::snapshot::{NodeQuestions, Snapshot};
use refit_model::summary::ResourceDifference;
use refit_model::{Bound, Code, Field, Kind, words};

use super::{ResizeRequest, ResourceTarget};
use crate::admission::NotAdmitted;
use crate::resize::{self as pods_alone, Options};
use crate::simulator::{Simulator, SimulatorError};
use crate::{Target, ownership};

/// The findings about a pod's resize that hold for a new pod of that size too.
const OF_ANY_METHOD: [Code; 8] = [
    Code::RequestAboveLimit,
    Code::LimitRange,
    Code::Quota,
    Code::OddAmount,
    Code::NotRead,
    Code::NotInSnapshot,
    Code::Hpa,
    Code::Vpa,
];

struct ResourceResize<'a> {
    snapshot: &'a Snapshot,
    component: Component<'a>,
    /// The fields that change in the resource.
    from: Sizes,
    to: Sizes,
    /// Each pod, and what changes in it.
    pods: Vec<(&'a Pod, Sizes)>,
    findings: Findings,
}

/// What must be read about nodes before [`resize`] can judge these requests.
pub fn node_questions(snapshot: &Snapshot, requests: &[ResizeRequest]) -> NodeQuestions {
    let found = requests.iter().filter_map(|request| ResourceResize::find(snapshot, request));
    let requests: Vec<_> = found.flat_map(|resize| resize.pod_requests()).collect();
    pods_alone::node_questions(snapshot, &requests)
}

/// With `writes_source`, a resource that a GitOps tool would put back is changed only in its source.
pub fn resize(
    snapshot: &Snapshot,
    requests: &[ResizeRequest],
    options: Options,
    writes_source: bool,
) -> Plan {
    let (mut plan, mut simulator) = (Plan::default(), None);
    for request in requests {
        let Some(mut resize) = ResourceResize::find(snapshot, request) else {
            plan.findings.blockers.push(Finding::not_found(request.target.object.clone()));
            continue;
        };
        let mut method = Method::Unchanged;
        if resize.to.is_empty() {
            resize.warn_of_lagging_pods(&request.sizes);
        } else {
            method = resize.check(options);
            if method == Method::Rollout && resize.findings.blockers.is_empty() {
                let new = || Simulator::of(snapshot, PodTable::default());
                resize.simulate_replacements(simulator.get_or_insert_with(new));
            }
            if resize.may_change_in_cluster(options, writes_source) {
                plan.add_task(&request.target.object.namespace, resize.task(method));
            }
        }
        plan.changes.push(plan::Change::Resize(resize.change(method)));
        plan.findings.append(resize.findings);
    }
    plan
}

/// The requests that undo finished tasks. They are planned again, with every check.
pub fn undo(
    snapshot: &Snapshot,
    namespace: &str,
    tasks: &[&Task],
    findings: &mut Findings,
) -> Vec<ResizeRequest> {
    let requests = tasks.iter().filter_map(|task| {
        let Task::Resize { resource, from, to, .. } = task else { return None };
        let (object, group) = (resource.object(namespace), resource.group().to_owned());
        let target = ResourceTarget { object, group, component: resource.component.clone() };
        let now = target.find(snapshot).map(|component| component.current(to));
        if let Some(now) = now.filter(|now| now != to && now != from) {
            let message = format!("it has been resized again since, to {}", now.describe());
            let changed = Finding::new(Code::ChangedSince, target.object.clone(), message);
            findings.blockers.push(changed.fix("undo the later operation first"));
        }
        Some(ResizeRequest { target, sizes: from.clone() })
    });
    requests.collect()
}

impl<'a> ResourceResize<'a> {
    fn find(snapshot: &'a Snapshot, request: &ResizeRequest) -> Option<Self> {
        let component = request.target.find(snapshot)?;
        let changed =
            request.sizes.iter().filter(|(name, field, to)| component.size(name, *field) != *to);
        let to: Sizes = changed.collect();
        let of_pod = |pod: &'a Pod| {
            // A request that the resource leaves out follows its limit.
            let followers = to.iter().filter_map(|(name, limit, amount)| {
                let request = Field::request(limit.resource());
                let follows = limit.bound() == Bound::Limits
                    && component.size(name, request).is_none()
                    && pod.spec.get(name, request) == pod.spec.get(name, limit);
                follows.then_some((name, request, amount))
            });
            (pod, followers.chain(to.iter()).collect())
        };
        let pods = component.pods(snapshot).into_iter().map(of_pod).collect();
        let (from, findings) = (component.current(&to), Findings::default());
        Some(Self { snapshot, component, from, to, pods, findings })
    }

    fn finding(&self, code: Code, message: impl Into<String>) -> Finding {
        Finding::new(code, self.component.resource.object(), message)
    }

    fn is_set(&self, setting: Option<&Setting>) -> bool {
        let mut resources = super::with_parent(self.snapshot, self.component.resource);
        setting.is_some_and(|setting| resources.any(|it| setting.is_set_in(&it.json)))
    }

    fn pod_requests(&self) -> Vec<pods_alone::Request> {
        let requests = self.pods.iter().map(|(pod, sizes)| {
            let (namespace, name) = (pod.metadata.namespace.clone(), pod.name().to_owned());
            pods_alone::Request::new(Target { kind: Kind::Pod, namespace, name }, sizes.clone())
        });
        requests.collect()
    }

    fn warn_of_lagging_pods(&mut self, sizes: &Sizes) {
        let message = "it has that size, but its operator has yet to give it to these pods";
        let lags = |pod: &Pod| sizes.changes_to(&pod.spec).iter().any(|(.., to)| to.is_some());
        for (pod, _) in self.pods.iter().filter(|(pod, _)| lags(pod)) {
            let finding = self.finding(Code::OperatorBehavior, message).pod(pod.name());
            self.findings.warnings.push(finding.fix("see the operator's log"));
        }
    }

    fn check(&mut self, options: Options) -> Method {
        let (resource, object) = (self.component.resource, self.component.resource.object());
        let rules = &resource.adapter.resize;
        super::check_state(resource, &mut self.findings);
        let paused = super::paused(self.snapshot, resource, "no pod would get the new size");
        self.findings.blockers.extend(paused);
        if options.canary.is_some() || options.soak_seconds > 0 {
            let finding = self.finding(Code::CanaryNeedsInPlace, "its operator sets the pace");
            self.findings.blockers.push(finding.fix("leave out --canary and --soak"));
        }

        let in_place = pods_alone::plan(self.snapshot, &self.pod_requests(), Options::default());
        let Findings { warnings, blockers, unknowns } = in_place.findings;
        let obstacle = blockers.iter().find(|found| !OF_ANY_METHOD.contains(&found.code));
        let may_resize = self.is_set(rules.in_place_when.as_ref());
        let keeps_pods = self.is_set(rules.keeps_pods_when.as_ref());
        if !keeps_pods && !options.allow_restart {
            self.check_pods_are_known();
        }
        let method = if self.pods.is_empty() || keeps_pods {
            Method::Template
        } else if may_resize && obstacle.is_none() {
            Method::InPlace
        } else {
            Method::Rollout
        };
        let why = match (obstacle, &rules.in_place_when) {
            (Some(obstacle), _) if may_resize => format!(", because {}", obstacle.message),
            (_, Some(setting)) => format!(", as it resizes in place only with {setting}"),
            (_, None) => String::new(),
        };
        let relevant = |list: plan::FindingList| {
            let kept = list.into_iter().filter(|found| {
                OF_ANY_METHOD.contains(&found.code)
                    || (method == Method::InPlace && found.code != Code::NotPersistent)
            });
            kept.map(|found| Finding { object: object.clone(), ..found }).collect::<Vec<_>>()
        };
        self.findings.warnings.extend(relevant(warnings));
        self.findings.blockers.extend(relevant(blockers));
        self.findings.unknowns.extend(relevant(unknowns));

        let caution = match method {
            Method::Rollout => {
                self.check_replacement(&why, options);
                rules.caution.as_ref()
            }
            Method::InPlace => rules.in_place_caution.as_ref(),
            Method::Template | Method::Unchanged => None,
        };
        let caution = caution.map(|text| self.finding(Code::OperatorBehavior, text));
        self.findings.warnings.extend(caution);
        method
    }

    /// An operator can be configured with other labels than its adapter has, so finding nothing does
    /// not show that nothing would restart.
    fn check_pods_are_known(&mut self) {
        let has_workload = self.snapshot.workloads.iter().any(|it| self.component.owns(it));
        if self.pods.is_empty() && !has_workload {
            let operator = &self.component.resource.adapter.operator;
            let message =
                format!("refit finds none of its pods, and {operator} may replace any that it has");
            let finding = self.finding(Code::RestartRequired, message);
            self.findings.blockers.push(finding.fix("add --allow-restart"));
        }
    }

    fn check_replacement(&mut self, why: &str, options: Options) {
        let adapter = self.component.resource.adapter;
        let pods = words::count(self.pods.len(), "pod");
        if adapter.deletes_claims_with_pods
            && self.pods.iter().any(|(it, _)| it.claims().count() > 0)
        {
            let message =
                format!("{} would delete each pod with its claims{why}", adapter.operator);
            let fix = "resize the pods alone, as pod/NAME";
            self.findings.blockers.push(self.finding(Code::LocalData, message).fix(fix));
        } else if !options.allow_restart {
            let message = format!("{} will replace its {pods}{why}", adapter.operator);
            let fix = "add --allow-restart";
            self.findings.blockers.push(self.finding(Code::RestartRequired, message).fix(fix));
        }
        if self.pods.len() == 1 && adapter.resize.follow != Some(false) {
            let downtime =
                self.finding(Code::Downtime, "its only pod is down while it is replaced");
            self.findings.warnings.push(downtime.fix("add a replica first"));
        }
    }

    /// Operators stop a pod and then start its successor, one at a time.
    fn simulate_replacements(&mut self, simulator: &mut Result<Simulator, SimulatorError>) {
        let stuck = match simulator {
            Ok(simulator) => self
                .pods
                .iter()
                .rev()
                .find_map(|(pod, sizes)| Some((pod.name(), replace(simulator, pod, sizes)?))),
            Err(error) => Some(("", Outcome::Unknown(error.to_string()))),
        };
        match stuck {
            Some((name, Outcome::Pending(why))) => {
                let message = format!("pod {name} would stop, and not start again: {why}");
                let finding = self.finding(Code::RolloutStuck, message);
                self.findings.blockers.push(finding.fix("ask for less, or add nodes"));
            }
            Some((_, Outcome::Unknown(why))) => {
                let message = format!("whether the new pods can be scheduled: {why}");
                self.findings.unknowns.push(self.finding(Code::Scheduling, message));
            }
            _ => {}
        }
    }

    /// A change that is put back would have the operator replace every pod twice.
    fn may_change_in_cluster(&mut self, options: Options, writes_source: bool) -> bool {
        let resource = self.component.resource;
        let owned_by = |owner, clause| ownership::owned_by(&resource.object(), owner, clause);
        match super::reverted_by(self.snapshot, resource).filter(|_| !options.force_template) {
            None => {
                self.findings
                    .warnings
                    .extend(super::deployed_by(resource, "restores the old size"));
                return true;
            }
            Some(owner) if writes_source && !matches!(owner, Ownership::Operator { .. }) => {
                let clause = "so only the file changes; the pods follow once it is committed";
                self.findings.warnings.push(owned_by(owner, clause));
            }
            Some(owner) => {
                let finding = owned_by(owner, "which would put the old size back");
                let suspend = if owner.is_gitops() {
                    "; or add --suspend-sync, if that tool runs in this cluster"
                } else {
                    ""
                };
                let fix = format!(
                    "{}{suspend}; or add --force-template to change it anyway",
                    finding.fix
                );
                self.findings.blockers.push(finding.fix(fix));
            }
        }
        false
    }

    fn task(&self, method: Method) -> plan::Task {
        let is_followed = method != Method::Template
            && self.component.resource.adapter.resize.follow != Some(false);
        let wait = is_followed.then(|| PodWait {
            count: self.pods.len(),
            ready: self.pods.iter().filter(|(pod, _)| pod.is_ready()).count(),
            are_replaced: method == Method::Rollout,
        });
        let (resource, from, to) = (self.component.reference(), self.from.clone(), self.to.clone());
        plan::Task::Operated(Task::Resize { resource, from, to, wait })
    }

    fn change(&self, method: Method) -> Change {
        let resource = self.component.resource;
        let outcome = match method {
            _ if !self.findings.blockers.is_empty() => PodOutcome::Blocked,
            Method::Rollout => PodOutcome::Replaced,
            Method::InPlace => PodOutcome::InPlace,
            Method::Template | Method::Unchanged => PodOutcome::Unchanged,
        };
        let pods = self.pods.iter().filter(|_| method != Method::Template);
        let pods = pods.map(|(pod, sizes)| PodPrediction {
            name: pod.name().to_owned(),
            node: pod.is_scheduled().then(|| pod.spec.node_name.clone()),
            outcome,
            difference: ResourceDifference::between(&pod.spec, &sizes.applied_to(&pod.spec)),
        });
        let edits = self.to.iter().filter_map(|(container, field, to)| {
            let path = self.component.size_path(container, field)?.in_manifest(&resource.json);
            Some(FieldEdit { path, to })
        });
        Change {
            object: resource.object(),
            method,
            is_pods_only: false,
            fields: FieldChange::between(&self.from, &self.to),
            pods: pods.collect(),
            autoscalers: Vec::new(),
            manifest: ManifestPatch::of_fields(edits),
        }
    }
}

/// Puts a pod of the new size in the old one's place. Returns the outcome unless it finds a node.
fn replace(simulator: &mut Simulator, pod: &Pod, sizes: &Sizes) -> Option<Outcome> {
    if let Some(reason) = simulator.incomplete_reason() {
        return Some(Outcome::Unknown(reason.to_owned()));
    }
    let old = simulator.engine.find_pod(&pod.metadata.namespace, pod.name())?;
    let mut new =
        Pod { metadata: pod.metadata.clone(), spec: sizes.applied_to(&pod.spec), ..Pod::default() };
    new.spec.node_name.clear();
    let outcome = match simulator.create_pod(new, Vec::new()) {
        Ok(new) => {
            simulator.engine.evict(old);
            simulator.schedule(new)
        }
        Err(NotAdmitted::Unknown(why)) => Outcome::Unknown(why),
        Err(NotAdmitted::Refused(why) | NotAdmitted::Invalid(why)) => Outcome::Pending(why),
    };
    Some(outcome).filter(|outcome| !matches!(outcome, Outcome::Placed { .. }))
}
