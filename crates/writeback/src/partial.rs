//! Makes as many of some groups of edits as the files allow, each group whole or not at all.

use refit_files::ManifestEdit;
use refit_model::ObjectRef;
use refit_model::source_edit::SourceEdit;

use crate::kustomize::{self, Overlay};
use crate::manifests::Manifests;
use crate::rendered::Rendered;
use crate::{Destination, Error, Source, chart_of_values, helm, parent_of, prepare};

pub struct Partial {
    /// Proved, and not yet saved.
    pub files: ManifestEdit,
    /// By the index of each group that is not in `files`.
    pub refusals: Vec<(usize, Error)>,
}

/// Fails only if the destination itself cannot be used.
pub fn prepare_each(to: &Destination, groups: &[Vec<SourceEdit>]) -> Result<Partial, Error> {
    let mut partial = Partial { files: prepare(to, &[])?, refusals: Vec::new() };
    let (absent, hint) = absent_objects(to, &groups.iter().flatten().collect::<Vec<_>>())?;
    let mut candidates = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        match group.iter().find(|edit| absent.contains(&edit.object)) {
            Some(edit) => {
                let (place, object) = (to.path.display().to_string(), edit.object.clone());
                partial.refusals.push((index, Error::NotFound { place, object, hint }));
            }
            None => candidates.push(index),
        }
    }

    // Halving finds the few that are refused with few renders.
    let (mut accepted, mut untried) = (Vec::new(), vec![&candidates[..]]);
    while let Some(indexes) = untried.pop().filter(|indexes| !indexes.is_empty()) {
        let mut edits = accepted.clone();
        edits.extend(indexes.iter().flat_map(|index| groups[*index].iter().cloned()));
        match (prepare(to, &edits), indexes) {
            (Ok(files), _) => (partial.files, accepted) = (files, edits),
            (Err(error @ Error::Program { .. }), _) => return Err(error),
            (Err(refusal), [only]) => partial.refusals.push((*only, refusal)),
            (Err(_), _) => {
                let (first, second) = indexes.split_at(indexes.len() / 2);
                untried.extend([second, first]);
            }
        }
    }
    Ok(partial)
}

/// The objects that the files certainly lack, which in a whole cluster are most, and a hint on why.
fn absent_objects(
    to: &Destination,
    edits: &[&SourceEdit],
) -> Result<(Vec<ObjectRef>, &'static str), Error> {
    let objects_where = |is_absent: &dyn Fn(&SourceEdit) -> bool| {
        let mut objects: Vec<_> =
            edits.iter().filter(|it| is_absent(it)).map(|it| it.object.clone()).collect();
        objects.dedup();
        objects
    };
    let absent_from = |source: &Rendered| {
        let may_deploy = helm::may_deploy(source, to);
        objects_where(&|edit| !source.holds(edit) && !may_deploy(edit))
    };
    if let Some(folder) = kustomize::folder_of(&to.path) {
        return Ok((absent_from(Overlay::open(folder, None, &to.programs)?.rendered()), ""));
    }
    let manifests = Manifests::open(&to.path)?;
    if let Some(chart) = chart_of_values(to, &manifests) {
        let held = helm::held_by_values_file(to, chart, edits)?;
        return Ok((objects_where(&|edit| !held.contains(&edit.object)), helm::OTHER_RELEASE));
    }
    let mut absent = absent_from(manifests.rendered());
    // The file may be a patch, which names its objects differently.
    if let Some(folder) = kustomize::folder_of(parent_of(&to.path)).filter(|_| to.path.is_file())
        && let Ok(overlay) = Overlay::open(folder, Some(&to.path), &to.programs)
    {
        let from_overlay = absent_from(overlay.rendered());
        absent.retain(|object| from_overlay.contains(object));
    }
    let is_empty = manifests.rendered().objects().next().is_none();
    Ok((absent, if is_empty { helm::PERHAPS_VALUES } else { "" }))
}
