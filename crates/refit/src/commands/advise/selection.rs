//! What `refit advise` is asked about.

use refit_advisor::sizes::Scope;
use refit_app::Planning;
use refit_model::objects::{Pod, Selector};
use refit_model::snapshot::Snapshot;
use refit_model::usage::Owners;
use refit_model::{Kind, ObjectRef, words};
use refit_planner::Target;
use refit_planner::operated::{self, ResourceTarget};

use crate::commands::targets::{self, TargetSyntax, Targets};
use crate::exit::{Error, Result};
use crate::flags::Globals;

const ADVISE: TargetSyntax = TargetSyntax {
    name: "advise",
    kinds: &Kind::concat::<{ 2 + Kind::WORKLOADS.len() + Kind::BATCH.len() }>(&[
        &Kind::WORKLOADS,
        &Kind::BATCH,
        &[Kind::Pod, Kind::PersistentVolumeClaim],
    ]),
    default_kinds: &Kind::WORKLOADS,
    example: "deployment/web",
};

pub(super) struct Selection {
    /// `None` for all that the selector matches, of whatever kind.
    named: Option<Targets>,
    selector: Selector,
    /// What `named` stands for, once it is resolved.
    targets: Vec<Target>,
}

impl Selection {
    pub(super) fn parse(
        globals: &Globals,
        arguments: &[String],
        selector: Option<&Selector>,
    ) -> Result<Self> {
        let named = match arguments {
            [] => None,
            [first, ..] if Kind::from_argument(first) == Some(Kind::Node) => {
                return Err(Error::bad_input(
                    "write `refit advise nodes` in just those words, with any flags after them",
                ));
            }
            // A kind by itself is all of that kind.
            [kind] if !kind.contains('/') => Some(ADVISE.parse(
                globals,
                arguments,
                Some(selector.cloned().unwrap_or_default()),
            )?),
            _ => Some(ADVISE.parse(globals, arguments, selector.cloned())?),
        };
        Ok(Self { named, selector: selector.cloned().unwrap_or_default(), targets: Vec::new() })
    }

    /// The kinds that the user must be allowed to list.
    pub(super) fn kinds(&self) -> Vec<Kind> {
        let of_named = |named: &Targets| targets::kinds(&named.selection);
        self.named.as_ref().map_or(Kind::WORKLOADS.to_vec(), of_named)
    }

    /// Fails if something that is named does not exist.
    pub(super) async fn resolve<'a>(
        &'a mut self,
        planning: &Planning<'_>,
        namespace: Option<&'a str>,
    ) -> Result<Scope<'a>> {
        let Some(named) = &self.named else {
            return Ok(Scope::Matching { namespace, selector: &self.selector });
        };
        let snapshot = &planning.snapshot;
        self.targets =
            planning.select(namespace, &named.selection).await.map_err(Error::bad_input)?;
        let resources = operated::select(snapshot, namespace, &named.resources, &mut Vec::new());
        for resource in resources.map_err(Error::bad_input)? {
            self.targets.extend(workloads_of(snapshot, &resource));
        }
        self.targets.sort();
        self.targets.dedup();
        Ok(Scope::Targets(&self.targets))
    }
}

/// The workloads that run an operator's component, or its pods if it runs them itself.
fn workloads_of(snapshot: &Snapshot, resource: &ResourceTarget) -> Vec<Target> {
    let Some(component) = resource.find(snapshot) else { return Vec::new() };
    let (is_own, owners) =
        (component.pod_filter(&snapshot.workloads, &snapshot.replica_sets), Owners::new(snapshot));
    let target = |pod: &Pod| {
        let ObjectRef { kind, namespace, name } = owners.of(pod);
        match Kind::from_argument(&kind) {
            Some(kind) => Target { kind, namespace, name },
            None => Target { kind: Kind::Pod, namespace, name: pod.name().to_owned() },
        }
    };
    snapshot.pods.iter().filter(|pod| is_own(pod)).map(target).collect()
}

/// `namespace shop`, or `deployment/web in namespace shop`.
pub(super) fn describe(scope: Scope, namespace: Option<&str>) -> String {
    let place = namespace.map_or("all namespaces".to_owned(), |name| format!("namespace {name}"));
    match scope {
        Scope::Targets([only]) => format!("{} in {place}", only.object()),
        Scope::Targets(all) => format!("{} in {place}", words::count(all.len(), "object")),
        Scope::Matching { selector, .. } if *selector == Selector::default() => place,
        Scope::Matching { .. } => format!("a selection in {place}"),
    }
}
