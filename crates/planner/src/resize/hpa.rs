//! What new requests do to a HorizontalPodAutoscaler, whose utilization targets are shares of them.

use refit_model::manifest::{FieldPath, Segment};
use refit_model::objects::{HorizontalAutoscaler, Metric, PodSpec, UtilizationTarget};
use refit_model::plan::{Finding, Findings};
use refit_model::resize::{HpaChange, HpaForecast, TargetChange};
use refit_model::snapshot::Snapshot;
use refit_model::source_edit::SourceEdit;
use refit_model::{Code, Field, Kind, words};
use serde_json::Value;

use super::Options;
use super::resize_target::ResizeTarget;
use crate::coverage::note_gaps;
use crate::ownership;

/// The effect of a resize on the autoscalers of its workload.
#[derive(Default)]
pub(super) struct HpaPlan {
    pub forecasts: Vec<HpaForecast>,
    pub changes: Vec<HpaChange>,
}

pub(super) fn plan(
    snapshot: &Snapshot,
    target: &ResizeTarget,
    options: Options,
    findings: &mut Findings,
) -> HpaPlan {
    let mut plan = HpaPlan::default();
    let Some((kind, name)) = target.scale_target() else { return plan };
    if options.adjust_hpa && !target.is_unchanged() {
        note_gaps(snapshot, &[Kind::HorizontalPodAutoscaler], &target.object, findings);
    }
    let near = snapshot.horizontal_autoscalers.iter();
    for hpa in near.filter(|hpa| hpa.metadata.namespace == target.object.namespace) {
        if !hpa.targets(kind, name) {
            continue;
        }
        let shift = Shift { hpa, target };
        let (metadata, equivalent) = (&hpa.metadata, shift.equivalent_targets());
        let moved = match target.hpa_changes.iter().find(|it| it.name == metadata.name) {
            Some(undone) => undone.targets.clone(),
            None if equivalent.is_empty() => continue,
            None if options.adjust_hpa && target.workload.is_some() => equivalent.clone(),
            None => Vec::new(),
        };
        let replicas_after = shift.replicas_with(&moved);
        if moved.is_empty() {
            findings.warnings.push(shift.warning(&equivalent, replicas_after));
        } else {
            let object = metadata.object(Kind::HorizontalPodAutoscaler);
            findings.blockers.extend(ownership::operator(&object, metadata));
            findings.warnings.extend(ownership::deployer(
                &object,
                metadata,
                "restores the old target",
            ));
            let (name, uid) = (metadata.name.clone(), metadata.uid.clone());
            plan.changes.push(HpaChange { name, uid, targets: moved.clone() });
        }
        plan.forecasts.push(HpaForecast {
            name: metadata.name.clone(),
            replicas: replicas_after.and(hpa.current_replicas()),
            replicas_after,
            targets: moved,
        });
    }
    plan
}

/// The edits that give the autoscaler's source these targets.
pub fn hpa_edits(
    snapshot: &Snapshot,
    namespace: &str,
    name: &str,
    targets: &[TargetChange],
) -> Vec<SourceEdit> {
    let mut all = snapshot.horizontal_autoscalers.iter();
    let Some(hpa) = all.find(|hpa| hpa.metadata.is(namespace, name)) else { return Vec::new() };
    let (object, metrics) = (hpa.metadata.object(Kind::HorizontalPodAutoscaler), hpa.metrics());
    let edit = |change: &TargetChange| {
        let (index, live) = metrics.iter().enumerate().find_map(|(index, metric)| {
            Some((index, metric.utilization.as_ref().filter(|it| change.is_about(it))?.percent))
        })?;
        let source = if change.container.is_some() { "containerResource" } else { "resource" };
        let metric = FieldPath::default().keys(&["spec", "metrics"]).item(Segment::Index(index));
        let path = metric.keys(&[source, "target", "averageUtilization"]);
        let (from, to) = (Value::from(live), Value::from(change.to));
        Some(SourceEdit::new(object.clone(), &hpa.metadata, path, Some(from), to))
    };
    targets.iter().filter_map(edit).collect()
}

struct Shift<'a> {
    hpa: &'a HorizontalAutoscaler,
    target: &'a ResizeTarget<'a>,
}

impl Shift<'_> {
    fn equivalent_targets(&self) -> Vec<TargetChange> {
        // An HPA divides by what running pods request, injected sidecars included.
        let (before, after) = match self.target.changing().next().or(self.target.pods.first()) {
            Some(resize) => (&resize.pod.spec, &resize.after),
            None => (&self.target.new_pod.0, &self.target.new_pod.1),
        };
        equivalent_targets(self.hpa, before, after)
    }

    /// The count that it will choose if the load stays as it last measured it.
    fn replicas_with(&self, moved: &[TargetChange]) -> Option<u64> {
        let mut metrics = self.hpa.metrics();
        for Metric { utilization, reading } in &mut metrics {
            let Some((metric, (percent, aim))) = utilization.as_ref().zip(reading.as_mut()) else {
                continue;
            };
            let pods = || self.target.pods.iter();
            let before: i128 = pods().map(|it| requested(&it.pod.spec, metric)).sum();
            let after: i128 = pods().map(|it| requested(&it.after, metric)).sum();
            // The controller rounds a utilization down to a whole percent.
            *percent = percent.saturating_mul(before).checked_div(after)?;
            *aim = moved.iter().find(|it| it.is_about(metric)).map_or(*aim, |it| it.to.into());
        }
        // One pod's share of the average is not modelled.
        self.target.workload.and(self.hpa.replicas_for(&metrics))
    }

    fn warning(&self, equivalent: &[TargetChange], replicas_after: Option<u64>) -> Finding {
        let aims =
            equivalent.iter().map(|it| format!("{}% of the {} request", it.from, it.resource));
        let effect = match self.hpa.current_replicas().zip(replicas_after) {
            Some((now, after)) if now == after => {
                format!("and at today's load it will stay at {}", replicas(now))
            }
            Some((now, after)) => {
                format!("so at today's load it will go from {} to {after}", replicas(now))
            }
            None if equivalent.iter().any(|it| it.to > it.from) => {
                "so the same load may now scale out".to_owned()
            }
            None => "so the same load may now scale in".to_owned(),
        };
        let message =
            format!("HPA {} aims at {}, {effect}", self.hpa.metadata.name, words::list(aims));
        let percents = words::list(equivalent.iter().map(|it| it.to));
        let can_adjust = self.target.workload.is_some() && self.hpa.metadata.controller().is_none();
        let flag = if can_adjust { "add --adjust-hpa, or " } else { "" };
        self.target.finding(Code::Hpa, message).fix(format!(
            "to scale at the same load as now, {flag}set its averageUtilization to {percents}"
        ))
    }
}

/// For each target whose request changes, the one that scales at the same load as now.
pub fn equivalent_targets(
    hpa: &HorizontalAutoscaler,
    before: &PodSpec,
    after: &PodSpec,
) -> Vec<TargetChange> {
    let equivalent = |metric: UtilizationTarget| {
        let (before, after) = (requested(before, &metric), requested(after, &metric));
        if before == 0 || after == 0 {
            return None;
        }
        let percent = (i128::from(metric.percent).saturating_mul(before) + after / 2) / after;
        let to = percent.clamp(1, i32::MAX.into()).try_into().ok()?;
        let container = metric.container.map(str::to_owned);
        (to != metric.percent).then_some(TargetChange {
            resource: metric.resource,
            container,
            from: metric.percent,
            to,
        })
    };
    hpa.utilization_targets().into_iter().filter_map(equivalent).collect()
}

fn replicas(count: u64) -> String {
    words::count(count.try_into().unwrap_or(usize::MAX), "replica")
}

/// What an HPA divides by, in thousandths.
pub fn requested(spec: &PodSpec, target: &UtilizationTarget) -> i128 {
    let field = Field::request(target.resource);
    let counted = spec.all_containers().filter(|container| {
        !spec.is_plain_init(&container.name)
            && target.container.is_none_or(|name| name == container.name)
    });
    let pod_level = spec.resources.get(field).filter(|_| target.container.is_none());
    pod_level
        .unwrap_or_else(|| counted.filter_map(|container| container.resources.get(field)).sum())
        .millis()
}
