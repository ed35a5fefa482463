//! Helm values: in a file of their own, or inside an Argo CD Application or a Flux HelmRelease.

mod candidates;
mod chart;
mod declaration;
mod mapping;
mod shared_key;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use refit_files::{ManifestEdit, YamlFile};
use refit_model::ObjectRef;
use refit_model::source_edit::{FieldValue, ReleaseHints, SourceEdit};
use serde_json::Value;

use self::chart::{Chart, ChartReference, ReleaseName};
use self::declaration::Declaration;
pub(crate) use self::declaration::is_release;
use self::mapping::Release;
use self::values::Values;
use crate::rendered::{Change, Field, Rendered};
use crate::{Destination, Error, json};

pub(crate) const PERHAPS_VALUES: &str = "; if these are Helm values, name the chart with --chart";
pub(crate) const OTHER_RELEASE: &str = " when the chart is rendered; give any other values files with --values, and the release's name with --release";

pub(crate) fn edit_values_file(
    to: &Destination,
    chart: &str,
    edits: &[SourceEdit],
) -> Result<ManifestEdit, Error> {
    let Some(first) = edits.first() else { return Ok(ManifestEdit::from_iter([])) };
    let mut file = YamlFile::open(&to.path)?;
    let chart = Chart::open(&named_chart(to, chart, &first.release), to)?;
    let (values, last) = values_of(&file, to, &chart)?;
    let mut documents = file.documents().to_vec();
    documents.resize(documents.len().max(1), Value::Null);

    let release = find_release(to, &chart, &values, edits)?;
    documents[last] = release.edit(&edits.iter().collect::<Vec<_>>())?.own;
    if !documents[last].is_null() {
        file.rewrite(&documents).map_err(|problem| Error::from(problem).spelling_out(edits))?;
    }
    Ok(ManifestEdit::from_iter([file]))
}

/// The release's values, and which document of the file is edited.
fn values_of(file: &YamlFile, to: &Destination, chart: &Chart) -> Result<(Values, usize), Error> {
    let documents = file.documents();
    let last = documents.iter().rposition(|document| !document.is_null()).unwrap_or_default();
    let mut values = layers_around(to, chart)?;
    values.below.extend_from_slice(&documents[..last]);
    values.own = documents.get(last).cloned().unwrap_or_default();
    Ok((values, last))
}

/// The edited objects that the values file's release has. Each name of a release is rendered once.
pub(crate) fn held_by_values_file(
    to: &Destination,
    chart: &str,
    edits: &[&SourceEdit],
) -> Result<BTreeSet<ObjectRef>, Error> {
    let is_labelled = |edit: &&&SourceEdit| deployed_version(chart, &edit.release).is_some();
    let labelled: Vec<_> = edits.iter().filter(is_labelled).copied().collect();
    let likely = if labelled.is_empty() { edits } else { &labelled };
    let Some(first) = likely.first() else { return Ok(BTreeSet::new()) };
    let chart = Chart::open(&named_chart(to, chart, &first.release), to)?;
    let values = values_of(&YamlFile::open(&to.path)?, to, &chart)?.0.merged();

    let names: BTreeSet<_> = likely.iter().flat_map(|edit| release_names(to, edit)).collect();
    let (mut found, mut failures) = (BTreeMap::new(), Vec::new());
    for name in &names {
        let rendered = match chart.render(name, &values) {
            Ok(rendered) => rendered,
            Err(failure) => {
                failures.push(failure);
                continue;
            }
        };
        let own =
            edits.iter().filter(|it| rendered.holds(it) && release_names(to, it).contains(name));
        let own: BTreeSet<_> = own.map(|edit| edit.object.clone()).collect();
        found.entry(own).or_insert(format!("{} in {}", name.name, name.namespace));
    }
    if found.is_empty() {
        return Err(failures.swap_remove(0));
    }
    // A guessed name may render some of the objects that the right one does.
    let most = found.keys().max_by_key(|objects| objects.len()).cloned().unwrap_or_default();
    found.retain(|objects, _| *objects == most || !objects.is_subset(&most));
    match found.len() {
        1 => Ok(most),
        _ => Err(Error::Releases { path: to.path.clone(), names: found.into_values().collect() }),
    }
}

/// False if no release that `source` declares is worth rendering for the edit.
pub(crate) fn may_deploy<'a>(
    source: &'a Rendered,
    to: &'a Destination,
) -> impl Fn(&SourceEdit) -> bool {
    let all: Vec<_> = source.objects().flat_map(|it| Declaration::all_in(it, to)).collect();
    move |edit| all.iter().any(|it| it.is_named_by(edit) || it.may_hold(edit, all.len()))
}

/// A chart in a repository is taken at the version that the live object is labelled with.
fn named_chart(to: &Destination, name: &str, hints: &ReleaseHints) -> ChartReference {
    let version = to.chart_version.clone().or(deployed_version(name, hints));
    ChartReference { name: name.to_owned(), repository: None, version }
}

/// `None` unless the object is labelled with that chart.
fn deployed_version(chart: &str, hints: &ReleaseHints) -> Option<String> {
    let prefix = format!("{}-", chart.rsplit('/').next().unwrap_or(chart));
    let version = hints.chart.as_ref()?.strip_prefix(&prefix)?;
    let is_version = version.trim_start_matches('v').starts_with(char::is_numeric);
    is_version.then(|| version.replace('_', "+"))
}

/// The names that the object's release may have. There is always one.
fn release_names(to: &Destination, edit: &SourceEdit) -> Vec<ReleaseName> {
    let SourceEdit { release: hints, object, .. } = edit;
    let mut names = to.release.clone().map_or_else(|| hints.names.clone(), |name| vec![name]);
    if names.is_empty() {
        // Most charts begin an object's name with the release's.
        let ends = object.name.match_indices('-').map(|(end, _)| end).chain([object.name.len()]);
        names.extend(ends.map(|end| object.name[..end].to_owned()));
    }
    names.into_iter().map(|name| ReleaseName { name, namespace: hints.namespace.clone() }).collect()
}

/// The layers of `--values`, below and above the file that is edited.
fn layers_around(to: &Destination, chart: &Chart) -> Result<Values, Error> {
    let canonical = |path: &Path| path.canonicalize().ok();
    let own = canonical(&to.path).unwrap_or_default();
    let in_chart = canonical(&chart.folder)
        .and_then(|folder| own.strip_prefix(folder).ok().map(Path::to_owned));
    let in_chart = in_chart.unwrap_or_default();
    if ["charts", "templates", "Chart.yaml"].iter().any(|part| in_chart.starts_with(part)) {
        return Err(Error::NotValues(to.path.clone()));
    }
    let (below, above) = match to.values.iter().rposition(|it| canonical(it).as_ref() == Some(&own))
    {
        Some(position) => (&to.values[..position], &to.values[position + 1..]),
        None if in_chart == Path::new("values.yaml") => (&[][..], &to.values[..]),
        None => (&to.values[..], &[][..]),
    };
    Ok(Values { below: read_layers(below)?, above: read_layers(above)?, ..Values::default() })
}

fn read_layers(files: &[impl AsRef<Path>]) -> Result<Vec<Value>, Error> {
    let mut layers = Vec::new();
    for file in files {
        layers.extend_from_slice(YamlFile::open(file.as_ref())?.documents());
    }
    Ok(layers)
}

/// Tries each name that the objects' labels suggest, until the chart renders them all.
fn find_release<'a>(
    to: &Destination,
    chart: &'a Chart<'a>,
    values: &Values,
    edits: &[SourceEdit],
) -> Result<Release<'a>, Error> {
    let mut refusal = None;
    for name in release_names(to, &edits[0]) {
        let problem = match Release::render(chart, name, values.clone()) {
            Ok(release) => match edits.iter().find(|edit| !release.rendered.holds(edit)) {
                Some(missing) => release.rendered.not_found(missing, OTHER_RELEASE),
                None => return Ok(release),
            },
            Err(problem) => problem,
        };
        refusal.get_or_insert(problem);
    }
    Err(refusal.expect("there is always a name to try"))
}

/// The changes to the Application or HelmRelease objects in `source` that make these edits.
pub(crate) fn edit_releases(
    source: &Rendered,
    to: &Destination,
    edits: &[&SourceEdit],
) -> Result<Vec<Change>, Error> {
    let declarations: Vec<_> =
        source.objects().flat_map(|it| Declaration::all_in(it, to)).collect();
    let is_named = |edit: &SourceEdit| declarations.iter().any(|it| it.is_named_by(edit));
    let (mut changes, mut done) = (Vec::new(), BTreeSet::new());
    for declaration in &declarations {
        let mut own: Vec<_> = edits.to_vec();
        own.retain(|edit| {
            declaration.is_named_by(edit)
                || (!is_named(edit) && declaration.may_hold(edit, declarations.len()))
        });
        let Some(first) = own.first() else { continue };
        let chart = match &to.chart {
            Some(name) => {
                let mut chart = named_chart(to, name, &first.release);
                chart.version =
                    to.chart_version.clone().or(declaration.chart_version()).or(chart.version);
                chart
            }
            None => declaration.chart(source, to)?,
        };
        let chart = Chart::open(&chart, to)?;
        let values = declaration.values(source, to, &chart.folder)?;
        let release = Release::render(&chart, declaration.release_name(first), values.clone())?;
        own.retain(|edit| release.rendered.holds(edit));
        let objects: BTreeSet<_> = own.iter().map(|edit| &edit.object).collect();
        if let Some(&object) = objects.intersection(&done).next() {
            return Err(Error::Twice { place: source.place.clone(), object: object.clone() });
        }
        done.extend(objects);
        let edited = release.edit(&own)?;
        let edited = declaration
            .check_post_renderers(&own)
            .and_then(|()| declaration.with_values(&values, &edited));
        let edited = edited.map_err(|problem| problem.spelling_out(own.iter().copied()))?;
        changes.extend(json::differences(declaration.object, &edited).into_iter().map(|path| {
            let to = FieldValue::Json(json::get(&edited, &path).clone());
            Change { field: Field { object: ObjectRef::of(declaration.object), path }, to }
        }));
    }
    match edits.iter().find(|edit| !done.contains(&edit.object)) {
        Some(missing) if source.objects().next().is_none() => {
            Err(source.not_found(missing, PERHAPS_VALUES))
        }
        Some(missing) => Err(source.not_found(missing, "")),
        None => Ok(changes),
    }
}
