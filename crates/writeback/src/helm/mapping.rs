//! Finds and proves the values that make a chart render the changes.
//!
//! It takes one render for each kind of candidate that is needed, and one for each attempt at a
//! proof. That is at most ten, however many containers change, unless markers break the chart.

use std::collections::{BTreeMap, BTreeSet};

use refit_model::manifest::{FieldPath, Segment};
use refit_model::objects::parse;
use refit_model::source_edit::{FieldValue, SourceEdit};
use serde_json::Value;

use super::chart::{Chart, ReleaseName};
use super::values::Values;
use super::{candidates, shared_key};
use crate::probe::{self, Candidates, Trace};
use crate::rendered::{Change, Field, Rendered, split_at_bound};
use crate::{Error, json};

/// Keeping one field may displace the rest of its container's preset, which is kept in turn.
const ATTEMPTS: usize = 3;

/// A chart with the values that it has now.
pub(super) struct Release<'a> {
    chart: &'a Chart<'a>,
    name: ReleaseName,
    values: Values,
    /// With the defaults of the chart and its subcharts.
    all_values: Value,
    pub rendered: Rendered,
}

/// The key that is set for each field, with its new value.
type Assignments = BTreeMap<Field, (FieldPath, Value)>;

impl<'a> Release<'a> {
    pub(super) fn render(
        chart: &'a Chart<'a>,
        name: ReleaseName,
        values: Values,
    ) -> Result<Self, Error> {
        let (rendered, all_values) = chart.probe(&name, &values.merged())?;
        Ok(Self { chart, name, values, all_values, rendered })
    }

    /// The values with which exactly these fields change.
    pub(super) fn edit(&self, edits: &[&SourceEdit]) -> Result<Values, Error> {
        let mut changes = self.rendered.changes_for(edits)?;
        let mut traces = Traces { release: self, changes: changes.clone(), done: Vec::new() };
        let mut assignments = Assignments::new();
        for change in changes.iter().filter(|change| !change.is_made_in(&self.rendered)) {
            let key = traces.own_key(change, &changes).or_else(|| traces.any_key(change));
            let key = key.ok_or_else(|| {
                self.rendered.no_key(&change.field).spelling_out(edits.iter().copied())
            })?;
            assignments.insert(change.field.clone(), self.assignment(key, &change.to));
        }
        if assignments.is_empty() {
            return Ok(self.values.clone());
        }
        let proof = self.prove(&mut traces, &mut changes, &mut assignments);
        // With the sizes that are kept, or setting the key by hand would drop the rest of a preset.
        let spelt: BTreeSet<_> =
            assignments.values().map(|(key, to)| format!("{key} to {to}")).collect();
        proof.map_err(|problem| problem.with_changes(spelt.into_iter().collect()))
    }

    fn prove(
        &self,
        traces: &mut Traces,
        changes: &mut Vec<Change>,
        assignments: &mut Assignments,
    ) -> Result<Values, Error> {
        let mut attempts = 0;
        loop {
            let values = self.values_with(assignments.values());
            let after = self.chart.render(&self.name, &values.merged())?;
            let again = || self.chart.render(&self.name, &self.values.merged());
            let side_effects = self.rendered.side_effects(&after, changes, again)?;
            let (proof, count) =
                (self.rendered.prove(&after, changes, &side_effects), assignments.len());
            attempts += 1;
            if attempts < ATTEMPTS {
                self.keep(&side_effects, traces, changes, assignments);
            }
            if assignments.len() == count {
                let together = shared_key::resize_arguments(
                    &self.rendered,
                    &after,
                    &traces.changes,
                    &side_effects,
                );
                return match (proof, together) {
                    (Err(Error::SideEffects { place, fields }), Some(arguments)) => {
                        Err(Error::SharedKey { place, fields, arguments })
                    }
                    (proof, _) => proof.map(|()| values),
                };
            }
        }
    }

    /// Spells out the sizes that would otherwise be lost: the rest of a preset or a default that the
    /// new key displaces, and those of other containers that fall back on that key.
    fn keep(
        &self,
        side_effects: &[Field],
        traces: &mut Traces,
        changes: &mut Vec<Change>,
        assignments: &mut Assignments,
    ) {
        for field in side_effects {
            let Some((block, end)) = field.resources() else { continue };
            let old = self.rendered.value(field);
            let to = parse(old).map_or(FieldValue::Json(Value::Null), FieldValue::Quantity);
            let kept = Change { field: field.clone(), to };
            if !kept.to.matches(old) {
                continue;
            }
            let mut in_object = assignments.iter().filter(|(it, _)| it.object == field.object);
            let beside = in_object.find_map(|(other, (key, _))| {
                let is_beside = other.resources().is_some_and(|(it, _)| it == block);
                split_at_bound(key).filter(|_| is_beside).map(|(it, _)| json::path_of(it).join(end))
            });
            changes.push(kept.clone());
            let key = beside.or_else(|| traces.own_key(&kept, changes).filter(|_| !old.is_null()));
            match key
                .filter(|key| assignments.values().all(|it| it.0 != *key || kept.to.matches(&it.1)))
            {
                Some(key) => _ = assignments.insert(field.clone(), (key, old.clone())),
                None => _ = changes.pop(),
            }
        }
    }

    /// A number stays a number, and anything else is a string, as the chart's schema may insist.
    fn assignment(&self, key: FieldPath, to: &FieldValue) -> (FieldPath, Value) {
        let number = match (to, json::get(&self.all_values, &key)) {
            (FieldValue::Quantity(amount), Value::Number(_)) => {
                amount.to_string().parse::<u32>().ok()
            }
            _ => None,
        };
        (key, number.map_or_else(|| to.to_json(), Value::from))
    }

    fn values_with<'v>(
        &self,
        settings: impl IntoIterator<Item = &'v (FieldPath, Value)>,
    ) -> Values {
        let mut values = self.values.clone();
        for (key, value) in settings {
            values.set(key, value.clone());
        }
        values
    }
}

/// The probes that have been rendered, each only once it is needed.
struct Traces<'a> {
    release: &'a Release<'a>,
    changes: Vec<Change>,
    done: Vec<Trace>,
}

impl Traces<'_> {
    fn own_key(&mut self, change: &Change, changes: &[Change]) -> Option<FieldPath> {
        let Release { all_values, rendered, values, .. } = self.release;
        if !probe::has_marker(change) {
            let in_own = probe::only_key_with_value(&values.own, rendered, change);
            return in_own.or_else(|| probe::only_key_with_value(all_values, rendered, change));
        }
        loop {
            if let Some(key) = self.done.iter().find_map(|trace| trace.own_key(change, changes)) {
                return Some(key.clone());
            }
            let mut candidates = self.next_candidates()?;
            // A subchart's `global` is a copy, which the parent's overrides.
            let is_global = |segment: &Segment| segment.key() == Some("global");
            candidates.retain(|key, _| !key.segments().iter().skip(1).any(is_global));
            let Release { chart, name, .. } = self.release;
            self.done.push(Trace::run(rendered, &candidates, |marks| {
                let values = self.release.values_with(marks).merged();
                chart.probe(name, &values).ok().map(|(marked, _)| marked)
            }));
        }
    }

    fn any_key(&self, change: &Change) -> Option<FieldPath> {
        self.done.iter().find_map(|trace| trace.any_key(change)).cloned()
    }

    /// The likeliest first, as the later are also likelier to break the chart.
    fn next_candidates(&self) -> Option<Candidates> {
        let Release { all_values, rendered, chart, .. } = self.release;
        let changes: Vec<_> = self.changes.iter().filter(|it| !it.is_made_in(rendered)).collect();
        match self.done.len() {
            0 => Some(probe::keys_with_value(all_values, rendered, &changes)),
            1 => Some(candidates::declared(all_values, &chart.references(), &changes)),
            2 => Some(candidates::guessed(all_values, &changes)),
            _ => None,
        }
    }
}
