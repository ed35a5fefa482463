//! Finds the one definition of a pool among an environment's resources and module calls.

pub(super) mod layout;
mod registry;
mod resources;

use std::rc::Rc;

use refit_model::pool::generated_name_prefix;

use self::layout::Layout;
pub(super) use self::registry::is_known_module;
use super::eval::{Evaluation, Instance, Kind, Value};
use super::files::Blocker;
use super::syntax::{Expr, Location, starts_with};
use super::{PoolId, Provider};

#[derive(Clone)]
pub(super) struct Pool {
    pub instance: Rc<Instance>,
    /// From the instance's arguments to the pool's own.
    pub path: Vec<String>,
    pub layout: &'static Layout,
    pub name: Name,
    pub cluster: Option<String>,
    /// What a module uses for the settings that are left out.
    pub defaults: Value,
    pub renaming: Renaming,
    /// Its cluster cannot do without it.
    pub is_default: bool,
}

#[derive(Clone)]
pub(super) enum Name {
    Exact(String),
    /// A provider adds its 26 digits to this.
    Prefixed(String),
    /// A module may add four random hex digits, with or without a dash.
    Suffixed(String),
    Unknown(Value),
}

/// What it takes for the files to have a pool of another name.
#[derive(Clone)]
pub(super) enum Renaming {
    /// A new address, and an import to it.
    Import,
    /// Nothing but the name.
    Free,
    /// An import to this address, which a module fixes.
    Reimport(String),
    /// It cannot be done, for this reason.
    Never(&'static str),
}

impl Name {
    fn of(value: &Value, make: fn(String) -> Self) -> Self {
        value.text().map_or_else(|| Self::Unknown(value.clone()), make)
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        match self {
            Self::Exact(own) => own == name,
            Self::Prefixed(own) => generated_name_prefix(name) == Some(own),
            Self::Suffixed(own) => name.strip_prefix(own).is_some_and(|rest| {
                let digits = rest.strip_prefix('-').unwrap_or(rest);
                rest.is_empty()
                    || digits.len() == 4 && digits.bytes().all(|b| b.is_ascii_hexdigit())
            }),
            Self::Unknown(_) => false,
        }
    }
}

impl Pool {
    fn new(instance: &Rc<Instance>, path: &[&str], layout: &'static Layout) -> Self {
        Self {
            instance: Rc::clone(instance),
            path: path.iter().map(|step| (*step).to_owned()).collect(),
            layout,
            name: Name::of(&instance.value.get(path).get(&[layout.name]), Name::Exact),
            cluster: None,
            defaults: Value::null(),
            renaming: Renaming::Import,
            is_default: false,
        }
    }

    /// Also finds a pool that already has its `new_name`.
    pub(super) fn find(
        evaluation: &Evaluation,
        id: PoolId,
        new_name: &str,
    ) -> Result<Self, Blocker> {
        let mut pools = Self::all(evaluation, id.provider);
        pools.retain(|pool| !pool.is_elsewhere(id));
        let is_named = |pool: &&Self| pool.name.matches(id.name) || pool.name.matches(new_name);
        let mut matches = pools.iter().filter(is_named);
        match (matches.next(), matches.next()) {
            (Some(pool), None) => Ok(pool.clone()),
            (Some(first), Some(second)) => Err(second.blocker(format!(
                "both {} and {} define a pool of the old or the new name",
                first.address(),
                second.address()
            ))),
            (None, _) => Err(not_found(evaluation, &pools, id)),
        }
    }

    pub(super) fn all(evaluation: &Evaluation, provider: Provider) -> Vec<Self> {
        let pools = |instance: &Rc<Instance>| match &instance.kind {
            Kind::Module(source) => registry::pools(evaluation, instance, source, provider),
            _ => resources::pools(evaluation, instance, provider),
        };
        evaluation.instances.values().flat_map(pools).collect()
    }

    /// Whether it is known to be another cluster's.
    pub(super) fn is_elsewhere(&self, id: PoolId) -> bool {
        self.cluster.as_deref().zip(id.cluster).is_some_and(|(own, wanted)| match id.provider {
            Provider::Aks => !own.eq_ignore_ascii_case(wanted),
            Provider::Eks | Provider::Gke => own != wanted,
        })
    }

    pub(super) fn path_of(&self, key: &str) -> Vec<String> {
        self.path.iter().cloned().chain(key.split('.').map(str::to_owned)).collect()
    }

    /// The setting in effect. It is null if nothing sets it.
    pub(super) fn get(&self, key: &str) -> Value {
        let own = self.instance.value.get(&self.path_of(key));
        if own.is_null() { self.defaults.get(&[key]) } else { own }
    }

    /// Whether `ignore_changes` covers the setting.
    pub(super) fn ignores(&self, key: &str) -> bool {
        let declaration = self.instance.declaration.as_ref();
        let lifecycle = declaration.and_then(|it| it.block.body.block("lifecycle"));
        let Some(ignored) = lifecycle.and_then(|block| block.body.get("ignore_changes")) else {
            return false;
        };
        let Expr::List(entries) = &ignored.expr else { return ignored.path().is_some() };
        // Terraform still accepts the quoted form of its early versions.
        let quoted = |text: &str| {
            text.split(['.', '[', ']']).filter(|step| !step.is_empty()).map(str::to_owned).collect()
        };
        let mut paths = entries.iter().filter_map(|it| it.path().or_else(|| it.text().map(quoted)));
        paths.any(|path| starts_with(&self.path_of(key), &path))
    }

    pub(super) fn address(&self) -> String {
        let steps = self.path.iter().map(String::as_str).filter(|step| !step.is_empty());
        let is_block = matches!(self.instance.kind, Kind::Resource(_));
        let steps: Vec<_> = [&*self.instance.address]
            .into_iter()
            .filter(|address| !address.is_empty() && self.instance.kind != Kind::Eksctl)
            .chain(steps.filter(|step| !is_block || *step != "0"))
            .collect();
        steps.join(".").replace(char::is_control, "")
    }

    /// Where its own block or object is.
    pub(super) fn at(&self) -> Location {
        let own = self.instance.value.get(&self.path);
        own.sites.first().map_or(self.instance.at, |site| site.at)
    }

    pub(super) fn blocker(&self, reason: impl Into<String>) -> Blocker {
        Blocker::at(self.at(), reason)
    }
}

/// The instance that a reference leads into, and the steps that are left.
pub(super) fn referred<'a>(
    evaluation: &'a Evaluation,
    value: &'a Value,
) -> Option<(&'a Rc<Instance>, &'a [String])> {
    let path = value.reference()?;
    let mut instances = evaluation.instances.values().filter(|instance| !instance.path.is_empty());
    instances.find_map(|instance| Some((instance, path.strip_prefix(&instance.path[..])?)))
}

/// A cluster's name from its name or id, or from a reference to the block that defines it.
fn cluster_name(evaluation: &Evaluation, value: &Value) -> Option<String> {
    if let Some(text) = value.text() {
        return text.rsplit('/').next().map(str::to_owned);
    }
    let (cluster, _) = referred(evaluation, value)?;
    match &cluster.kind {
        Kind::Resource(kind) | Kind::Data(kind) if resources::CLUSTERS.contains(&&**kind) => {
            cluster.value.get(&["name"]).text()
        }
        Kind::Module(source) => registry::cluster_name(cluster, source),
        _ => None,
    }
}

/// Cites what is most likely to hold the pool.
fn not_found(evaluation: &Evaluation, pools: &[Pool], id: PoolId) -> Blocker {
    let unreadable = pools.iter().find_map(|pool| {
        let Name::Unknown(name) = &pool.name else { return None };
        let (at, reason) =
            name.as_unknown().map_or((pool.at(), "it has none"), |it| (it.at, &*it.reason));
        let address = pool.address();
        Some(Blocker::at(
            at,
            format!("{address} may be the pool, but its name is not known: {reason}"),
        ))
    });
    let cluster = id.cluster.map(|name| format!(" of cluster {name}")).unwrap_or_default();
    let missing = format!("nothing here defines pool {}{cluster}", id.name);
    let in_module = || {
        let calls = evaluation.instances.values().filter_map(|call| match &call.kind {
            Kind::Module(source) if !is_known_module(source) => {
                Some((registry::likelihood(call, source, id)?, call))
            }
            _ => None,
        });
        let (_, call) = calls.max_by_key(|(likelihood, _)| *likelihood)?;
        let advice = match call.declaration {
            Some(_) => "it may be inside this module, which can be read after `terraform init`",
            None => "it may be inside this module, which is neither local nor one that refit knows",
        };
        Some(Blocker::at(call.at, format!("{missing}; {advice}")))
    };
    let beside = || Some(pools.first()?.blocker(format!("{missing}; this defines another pool")));
    unreadable.or_else(in_module).or_else(beside).unwrap_or(Blocker { at: None, reason: missing })
}
