//! A plan's JSON, as far as the checker knows it.
//!
//! Every kind of change, field, method, outcome and step is listed, and any other is refused, as it
//! may change what the plan does. A field that bears on no rule is an `Ignored` one, named with `_`.

use refit_model::Quantity;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::PlanRule;

type Ignored = Option<IgnoredAny>;

#[derive(Deserialize)]
pub(super) struct Plan {
    pub verdict: Verdict,
    pub changes: Vec<Change>,
    warnings: Vec<Finding>,
    unknowns: Vec<Finding>,
    #[serde(rename = "steps")]
    _steps: Vec<Step>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) enum Verdict {
    Works,
    Blocked,
    Unknown,
}

#[derive(Deserialize)]
pub(super) struct Finding {
    code: String,
    pub object: Object,
    pub message: String,
    pub pods: Vec<String>,
}

#[derive(Deserialize, PartialEq)]
pub(super) struct Object {
    pub kind: String,
    #[serde(default)]
    pub namespace: String,
    pub name: String,
}

#[derive(Deserialize)]
struct Step {
    #[serde(rename = "action")]
    _action: Action,
}

/// The steps whose effect the changes describe in full.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Action {
    Hold,
    ResizePods,
    Soak,
    Adopt,
    Release,
    ConfirmRecovery,
    FollowRollout,
    SetHpaTargets,
    SetTemplate,
    AwaitRollout,
    SetResource,
    AwaitOperator,
    Pause,
    Unpause,

    GrowClaim,
    RestartPods,
    SaveManifest,
    Orphan,
    Recreate,

    SuspendSync,
    AwaitCommit,

    Cordon,
    MovePods,
    Uncordon,
    Taint,
    Drain,
    Exec,

    HoldBudgets,
    SetInstanceTypes,
    LaunchNodes,
    RestoreBudgets,

    ConfigurePool,
    CreatePool,
    GrowPool,
    FitPool,
    DrainPool,
    DeletePool,
    RemoveNodes,
    Repoint,
    UntagPool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub(super) enum Change {
    Resize(Resize),
    Expand(Expand),
    Drain(Drain),
    RollingDrain(RollingDrain),
    Pool(Pool),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resize {
    pub object: Object,
    pub fields: Vec<FieldChange>,
    pub pods: Vec<PodResize>,
    #[serde(rename = "method")]
    _method: ResizeMethod,
    #[serde(default, rename = "podsOnly")]
    pub is_pods_only: bool,
    #[serde(rename = "autoscalers")]
    _autoscalers: Ignored,
    #[serde(rename = "manifest")]
    _manifest: Ignored,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum ResizeMethod {
    InPlace,
    Rollout,
    Template,
    Unchanged,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct FieldChange {
    pub container: String,
    /// Like `requests.cpu`.
    pub field: String,
    pub to: Option<String>,
    #[serde(rename = "from")]
    _from: Ignored,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PodResize {
    pub name: String,
    pub outcome: PodOutcome,
    #[serde(rename = "node")]
    _node: Ignored,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) enum PodOutcome {
    Blocked,
    Replaced,
    ContainerRestarts,
    InPlace,
    Unchanged,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Expand {
    pub object: Object,
    pub claims: Vec<ClaimChange>,
    #[serde(rename = "templates")]
    _templates: Ignored,
    #[serde(rename = "manifest")]
    _manifest: Ignored,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClaimChange {
    pub name: String,
    pub to: Quantity,
    pub pods: Vec<String>,
    pub outcome: ClaimOutcome,
    #[serde(rename = "capacity")]
    _capacity: Ignored,
    #[serde(rename = "use")]
    _use: Ignored,
}

#[derive(Deserialize, Clone, Copy)]
#[serde(rename_all = "camelCase")]
pub(super) enum ClaimOutcome {
    Blocked,
    PodRestarts,
    AtNextMount,
    Online,
    Unchanged,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Drain {
    pub object: Object,
    pub pods: Vec<PodMove>,
    #[serde(default, rename = "makesRoom")]
    pub makes_room: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RollingDrain {
    pub turns: Vec<Vec<Drain>>,
    #[serde(rename = "object")]
    _object: Ignored,
    #[serde(rename = "podsMoved")]
    _pods_moved: Ignored,
    #[serde(rename = "podsMovedAgain")]
    _pods_moved_again: Ignored,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PodMove {
    /// `namespace/name`
    pub pod: String,
    pub method: MoveMethod,
    pub node: Option<String>,
    /// Its replacement waits for the same node.
    #[serde(default)]
    pub pending: bool,
    #[serde(rename = "downtime")]
    _downtime: Ignored,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[serde(rename_all = "camelCase")]
pub(super) enum MoveMethod {
    Blocked,
    Remove,
    StopFirst,
    Evict,
    Wait,
    StartFirst,
    Stay,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    pub to: Option<PoolSize>,
    pub object: Option<Object>,
    pub successor: Option<String>,
    #[serde(rename = "from")]
    _from: Ignored,
    #[serde(rename = "bounds")]
    _bounds: Ignored,
    #[serde(rename = "candidates")]
    _candidates: Ignored,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PoolSize {
    pub count: usize,
    pub allocatable_cpu: Quantity,
    pub allocatable_memory: Quantity,
}

impl Change {
    pub(super) fn as_drain(&self) -> Option<&Drain> {
        if let Self::Drain(drain) = self { Some(drain) } else { None }
    }
}

impl Pool {
    /// Whether a node that does not exist yet is named after it.
    pub(super) fn has_new_node(&self, node: &str) -> bool {
        let name = self.successor.as_ref().or(self.object.as_ref().map(|it| &it.name));
        name.is_some_and(|name| node.starts_with(&format!("{name}-new-")))
    }
}

impl Plan {
    pub(super) fn warnings(&self, code: &'static str) -> impl Iterator<Item = &Finding> {
        self.warnings.iter().filter(move |found| found.code == code)
    }

    pub(super) fn drains(&self) -> impl Iterator<Item = &Drain> {
        self.changes.iter().filter_map(Change::as_drain)
    }

    pub(super) fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.changes.iter().filter_map(|it| if let Change::Pool(it) = it { Some(it) } else { None })
    }

    /// Whether it warns that disrupting the pod waits for others of its budget to become ready.
    pub(super) fn waits_for_budget(&self, key: &str) -> bool {
        self.warnings("DisruptionBudget").any(|Finding { object, pods, .. }| {
            pods.iter().any(|name| key.split_once('/') == Some((&object.namespace, name)))
        })
    }

    pub(super) fn cannot_tell(&self, rule: PlanRule) -> bool {
        let codes: &[&str] = match rule {
            PlanRule::Capacity => &["NodeRoom", "NotInSnapshot", "Scheduling"],
            PlanRule::Budget => &["DisruptionBudget"],
            PlanRule::Quota | PlanRule::Understood => &[],
        };
        self.unknowns.iter().any(|found| codes.contains(&&*found.code))
    }
}
