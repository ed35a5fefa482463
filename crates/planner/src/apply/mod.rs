//! Compares manifests with live objects for `refit apply`. Differences in cpu, memory and storage
//! become requests, and any other difference is a blocker.

mod diff;
mod last_applied;
mod storage;

use refit_model::objects::{PodSpec, Template, Workload, parse};
use refit_model::plan::{Finding, Findings};
use refit_model::resize::Sizes;
use refit_model::{Code, Field, Kind, ObjectRef};
use serde_json::{Value, json};

use self::diff::Difference;
use crate::{Target, expand, resize};

const APPLY_FIRST: &str = "apply that with your usual tool first, or take it out of the manifest";

/// The live object that a manifest describes.
#[derive(Debug, Clone)]
pub enum Live {
    Found(Value),
    Missing,
    /// It could not be read, for this reason.
    Unknown(String),
}

/// The resizes and expansions that the manifests ask for.
#[derive(Debug, Default)]
pub struct DesiredChanges {
    pub resizes: Vec<resize::Request>,
    pub expansions: Vec<expand::Request>,
}

impl DesiredChanges {
    /// Adds what the manifest asks for, and reports every other difference.
    pub fn compare(&mut self, manifest: &Value, live: &Live, findings: &mut Findings) {
        let Some(live) = comparable(manifest, live, findings) else { return };
        let previous = last_applied::previous(manifest, live);
        report_other_differences(manifest, previous.clone(), live, findings);
        self.resizes.extend(resize_of(manifest, &previous, live));
        self.expansions.extend(storage::expansion_of(manifest, live));
    }
}

fn comparable<'a>(manifest: &Value, live: &'a Live, findings: &mut Findings) -> Option<&'a Value> {
    let object = ObjectRef::of(manifest);
    let finding = |code, message: String| Finding::new(code, object.clone(), message);
    match live {
        // Helm creates and deletes hooks during a release, so they are not compared.
        _ if manifest["metadata"]["annotations"].get("helm.sh/hook").is_some() => {}
        Live::Found(live) => return Some(live),
        Live::Missing => findings.blockers.push(
            finding(Code::NotFound, "it does not exist, and refit creates nothing".into())
                .fix(APPLY_FIRST),
        ),
        Live::Unknown(reason) => findings
            .unknowns
            .push(finding(Code::NotCompared, format!("whether it differs: {reason}"))),
    }
    None
}

/// Where an object of this kind has a pod's spec.
fn pod_spec_pointer(manifest: &Value) -> Option<String> {
    Some(format!("/{}", Kind::of(manifest)?.pod_spec_path()?.join("/")))
}

fn report_other_differences(
    manifest: &Value,
    mut previous: Value,
    live: &Value,
    findings: &mut Findings,
) {
    let finding = |code, message: String| Finding::new(code, ObjectRef::of(manifest), message);
    let mut wanted = last_applied::normalised(manifest);
    for side in [&mut wanted, &mut previous] {
        pod_spec_pointer(manifest).and_then(|pointer| side.pointer_mut(&pointer)).map(remove_sizes);
        storage::remove_sizes(Kind::of(manifest), side);
    }
    let (mut differing, mut hidden) = (Vec::new(), Vec::new());
    for Difference { path, how } in diff::differences(&wanted, &previous, live) {
        match how {
            Some(how) => differing.push(format!("{path} {how}")),
            None => hidden.push(path),
        }
    }
    findings.blockers.extend(
        differing
            .into_iter()
            .map(|message| finding(Code::OtherDifference, message).fix(APPLY_FIRST)),
    );
    if !hidden.is_empty() {
        let paths = refit_model::words::list(hidden);
        findings.unknowns.push(finding(
            Code::NotCompared,
            format!("whether it differs in {paths}, which snapshots leave out"),
        ));
    }
}

fn resize_of(manifest: &Value, previous: &Value, live: &Value) -> Option<resize::Request> {
    let spec_of =
        |object: &Value| parse::<PodSpec>(object.pointer(&pod_spec_pointer(manifest)?)?).ok();
    let (target, wanted, current) = (target_of(manifest)?, spec_of(manifest)?, spec_of(live)?);
    let earlier = spec_of(previous).unwrap_or_default();
    let all = Sizes::all_in(&wanted);
    // As with kubectl, a size that someone else has added stays.
    let managed = all
        .iter()
        .filter(|(name, field, amount)| amount.is_some() || earlier.get(name, *field).is_some());
    let sizes =
        if target.kind == Kind::Pod { without_defaults(&all, &wanted) } else { managed.collect() };
    // In an unfinished rollout, pods may lack a size that the template already has.
    let is_half_done = parse::<Workload>(live)
        .is_ok_and(|Workload { status, .. }| status.updated_replicas < status.replicas);
    let is_known = |(name, ..): &(&str, _, _)| current.container(name).is_some();
    let sizes = if is_half_done {
        sizes.iter().filter(is_known).collect()
    } else {
        sizes.changes_to(&current)
    };
    Some(resize::Request::new(target, sizes))
}

fn target_of(manifest: &Value) -> Option<Target> {
    let ObjectRef { namespace, name, .. } = ObjectRef::of(manifest);
    Some(Target { kind: Kind::of(manifest)?, namespace, name })
}

/// Whether applying a manifest with this template would leave the workload's pods alone. What a
/// snapshot has redacted is taken to be the same.
pub(crate) fn has_same_template(template: &Value, live: &Template) -> bool {
    let workload = |template: &Value| json!({"spec": {"template": template}});
    let (wanted, live) = (workload(template), workload(&live.whole()));
    diff::differences(&wanted, &last_applied::previous(&wanted, &live), &live)
        .iter()
        .all(|difference| difference.how.is_none())
}

/// A live pod has defaults that its manifest never had: a request copied from its limit, and
/// whatever a LimitRange filled in.
fn without_defaults(sizes: &Sizes, wanted: &PodSpec) -> Sizes {
    let filled = sizes.iter().filter_map(|(name, field, amount)| {
        let amount = amount.or(wanted.get(name, refit_model::Field::limit(field.resource())))?;
        Some((name, field, Some(amount)))
    });
    filled.collect()
}

fn remove_sizes(pod_spec: &mut Value) {
    for list in ["containers", "initContainers"] {
        for container in pod_spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
        {
            for field in Field::ALL {
                let (bound, resource) = (field.bound(), field.resource());
                container
                    .pointer_mut(&format!("/resources/{}/{resource}", bound.key()))
                    .map(Value::take);
            }
        }
    }
}

/// `apply` takes its sizes from manifests, so its fixes name fields where those of `resize` name flags.
pub fn name_fields_in_fixes(findings: &mut Findings) {
    crate::fixes::reword(&mut findings.blockers, |found| {
        Some(found.fix.replace("--requests ", "requests.").replace("--limits ", "limits."))
    });
}
