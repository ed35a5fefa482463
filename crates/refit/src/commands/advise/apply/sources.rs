//! `--write` for advice: the files get as much of it as they decide.

use std::collections::BTreeSet;

use refit_advisor::sizes::Advice;
use refit_app::WriteBack;
use refit_client::Api;
use refit_executor::StoredJournal;
use refit_model::ObjectRef;
use refit_model::plan::Plan;
use refit_model::snapshot::Snapshot;
use refit_planner::resize;

use super::{ApplyFlags, Wanted};
use crate::exit::Result;
use crate::write;

pub(super) struct Sources<'a> {
    flags: &'a ApplyFlags,
    api: Option<&'a Api>,
    /// Earlier runs, whose sizes get no advice any more but may still be missing from the files.
    earlier: Vec<StoredJournal>,
    /// What the command is about.
    selected: BTreeSet<&'a ObjectRef>,
}

impl<'a> Sources<'a> {
    pub(super) async fn read(
        flags: &'a ApplyFlags,
        api: Option<&'a Api>,
        namespace: Option<&str>,
        advice: &'a Advice,
    ) -> Result<Self> {
        let mut earlier = match api.filter(|_| flags.write.path().is_some()) {
            Some(api) => refit_app::applied_operations(api, namespace).await?,
            None => Vec::new(),
        };
        earlier.retain(|record| record.journal.batch.is_some());
        let workloads = advice.workloads.iter().map(|workload| &workload.object);
        let selected = workloads.chain(advice.volumes.iter().map(|it| &it.object)).collect();
        Ok(Self { flags, api, earlier, selected })
    }

    /// Leaves out of `wanted` what the files do not decide. The plan has only warnings.
    pub(super) async fn prepare(
        &self,
        snapshot: &Snapshot,
        wanted: &mut Wanted,
    ) -> Result<(Option<Box<dyn WriteBack>>, Plan)> {
        let mut plan = Plan::default();
        if self.flags.write.path().is_none() {
            return Ok((None, plan));
        }
        let changes = resize::template_changes(snapshot, &wanted.resizes, self.flags.options());
        let edits = (wanted.resizes.iter().flat_map(|it| it.source_edits(snapshot)))
            .chain(changes.iter().flat_map(|change| write::hpa_edits(snapshot, change)))
            .chain(wanted.expansions.iter().flat_map(|it| it.source_edits(snapshot)));
        let edits = refit_app::with_unwritten(snapshot, edits.collect(), &self.earlier);
        let resized = wanted.resizes.iter().map(|it| &it.target);
        let advised: BTreeSet<_> = resized
            .chain(wanted.expansions.iter().map(|it| &it.target))
            .map(|it| it.object())
            .collect();
        let mut groups = refit_app::by_workload(snapshot, edits);
        groups.retain(|object, _| advised.contains(object) || self.selected.contains(object));

        let (files, refusals) = self.flags.write.prepare_each(self.api, groups).await?;
        for write::Refusal { finding, is_absent } in refusals {
            if advised.contains(&finding.object) {
                wanted.resizes.retain(|it| it.target.object() != finding.object);
                wanted.expansions.retain(|it| it.target.object() != finding.object);
                let other_way = if is_absent {
                    "run again with its own source as --write, or with --apply and no --write"
                        .to_owned()
                } else {
                    format!("use --apply with no --write, and {}", finding.fix)
                };
                wanted.left_out.push(finding.fix(other_way));
            } else if !is_absent {
                plan.findings.warnings.push(finding);
            }
        }
        Ok((files, plan))
    }
}
