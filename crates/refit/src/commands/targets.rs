//! Reads targets as kubectl does: `KIND/NAME...`, `KIND NAME...`, or `KIND[,KIND]` with a selector.
//! Commas part targets and names as spaces do.

use refit_app::Planning;
use refit_model::objects::Selector;
use refit_model::operated::{Adapter, Adapters};
use refit_model::{Kind, words};
use refit_planner::operated::{self, ResourceSelection, ResourceTarget};
use refit_planner::{Selection, Target};

use crate::exit::{Error, Result};
use crate::flags::Globals;

/// The kinds that a command accepts as targets.
pub(super) struct TargetSyntax {
    pub name: &'static str,
    pub kinds: &'static [Kind],
    /// For a selector with no kind.
    pub default_kinds: &'static [Kind],
    pub example: &'static str,
}

/// What a command line names.
pub(super) struct Targets {
    /// It names nothing if there are only custom resources.
    pub selection: Selection,
    pub resources: Vec<ResourceSelection>,
}

#[derive(Clone, Copy)]
enum AnyKind {
    BuiltIn(Kind),
    Custom(&'static Adapter),
}

impl Targets {
    fn named(all: Vec<(AnyKind, String)>) -> Self {
        let (mut names, mut resources) = (Vec::new(), Vec::new());
        for (kind, name) in all {
            match kind {
                AnyKind::BuiltIn(kind) => names.push((kind, name)),
                AnyKind::Custom(adapter) => {
                    let (name, selector) = (Some(name), Selector::default());
                    resources.push(ResourceSelection { adapter, name, selector });
                }
            }
        }
        Self { selection: Selection::Named(names), resources }
    }

    fn matching(all: Vec<AnyKind>, selector: Selector) -> Self {
        let (mut kinds, mut resources) = (Vec::new(), Vec::new());
        for kind in all {
            match kind {
                AnyKind::BuiltIn(kind) => kinds.push(kind),
                AnyKind::Custom(adapter) => {
                    let selector = selector.clone();
                    resources.push(ResourceSelection { adapter, name: None, selector });
                }
            }
        }
        if kinds.is_empty() {
            return Self { selection: Selection::Named(Vec::new()), resources };
        }
        Self { selection: Selection::Matching { kinds, selector }, resources }
    }

    /// The objects, and the custom resources. A workload of a known operator stands for its resource.
    pub(super) async fn select(
        &self,
        planning: &mut Planning<'_>,
        scope: Option<&str>,
    ) -> Result<(Vec<Target>, Vec<ResourceTarget>)> {
        let mut targets =
            planning.select(scope, &self.selection).await.map_err(Error::bad_input)?;
        planning
            .load_resources(scope, self.resources.iter().map(|it| it.adapter), &targets)
            .await?;
        let resources = operated::select(&planning.snapshot, scope, &self.resources, &mut targets);
        Ok((targets, resources.map_err(Error::bad_input)?))
    }
}

impl TargetSyntax {
    pub(super) fn parse(
        &self,
        globals: &Globals,
        arguments: &[String],
        selector: Option<Selector>,
    ) -> Result<Targets> {
        let has_slash = arguments.iter().any(|argument| argument.contains('/'));
        let has_names = arguments.len() > 1 || has_slash;
        match (arguments, selector) {
            (_, Some(_)) if has_names => {
                Err(Error::bad_input("give names or a selector, not both"))
            }
            ([kinds], Some(selector)) => {
                let kinds = kinds.split(',').map(|word| self.kind(word));
                Ok(Targets::matching(kinds.collect::<Result<_>>()?, selector))
            }
            (_, Some(selector)) => {
                let kinds = self.default_kinds.iter().copied().map(AnyKind::BuiltIn);
                Ok(Targets::matching(kinds.collect(), selector))
            }
            _ if !has_names => Err(Error::bad_input(format!(
                "name what to {}, like {}, or select it with -l or --all",
                self.name, self.example
            ))),
            _ if globals.all_namespaces => Err(Error::bad_input(
                "an object cannot be named across all namespaces; use -n, or a selector",
            )),
            ([kinds, names @ ..], None) if !has_slash => {
                let mut named = Vec::new();
                for word in items(kinds) {
                    let kind = self.kind(word)?;
                    let names = names.iter().flat_map(|list| items(list));
                    named.extend(names.map(|name| (kind, name.to_owned())));
                }
                self.named(named)
            }
            _ => {
                let lists = arguments.iter().map(|list| self.list(list));
                self.named(lists.collect::<Result<Vec<_>>>()?.concat())
            }
        }
    }

    fn named(&self, named: Vec<(AnyKind, String)>) -> Result<Targets> {
        if named.is_empty() {
            return Err(Error::bad_input(format!(
                "name what to {}, like {}",
                self.name, self.example
            )));
        }
        Ok(Targets::named(named))
    }

    /// `deploy/web,sts/db`, or `deploy/web,api`, where a bare name has the kind before it.
    fn list(&self, list: &str) -> Result<Vec<(AnyKind, String)>> {
        let mut named: Vec<(AnyKind, String)> = Vec::new();
        for item in items(list) {
            named.push(match named.last() {
                Some((kind, _)) if !item.contains(['/', '=']) => (*kind, item.to_owned()),
                _ => self.kind_and_name(item)?,
            });
        }
        Ok(named)
    }

    fn kind_and_name(&self, argument: &str) -> Result<(AnyKind, String)> {
        match argument.split_once('/') {
            Some((word, name)) if !name.is_empty() => Ok((self.kind(word)?, name.to_owned())),
            _ if argument.contains('=') => Err(Error::bad_input(format!(
                "{argument:?} is not a target; join a flag's values with a comma, and no space"
            ))),
            _ => Err(Error::bad_input(format!(
                "write {argument:?} as KIND/NAME, like {}",
                self.example
            ))),
        }
    }

    fn kind(&self, word: &str) -> Result<AnyKind> {
        let kind = match Kind::from_argument(word) {
            Some(kind) => self.kinds.contains(&kind).then_some(AnyKind::BuiltIn(kind)),
            None => Adapters::default().called(word).map(AnyKind::Custom),
        };
        kind.ok_or_else(|| {
            let names: Vec<String> =
                self.kinds.iter().map(|kind| kind.name().to_lowercase()).collect();
            let hint = words::suggestion(word, names.iter().map(String::as_str));
            let (verb, known) =
                (self.name, words::list(self.kinds.iter().map(|kind| kind.plural())));
            let hint = if hint.is_empty() && Kind::from_argument(word).is_none() {
                "; for another operator's resource, give an adapter with --adapters".to_owned()
            } else {
                hint
            };
            Error::bad_input(format!("cannot {verb} {word:?}: refit {verb}s {known}{hint}"))
        })
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').filter(|item| !item.is_empty())
}

pub(super) fn kinds(selection: &Selection) -> Vec<Kind> {
    match selection {
        Selection::Named(names) => names.iter().map(|(kind, _)| *kind).collect(),
        Selection::Matching { kinds, .. } => kinds.clone(),
    }
}
