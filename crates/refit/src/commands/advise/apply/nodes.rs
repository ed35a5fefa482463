//! The part of the plan that changes nodes: through their provider, or else by draining them.

use refit_advisor::nodes::NodeAdvice;
use refit_app::WriteBack;
use refit_client::Api;
use refit_executor::NodePoolProvider;
use refit_model::plan::{Finding, Findings, Plan, Verdict};
use refit_model::snapshot::Snapshot;
use refit_model::{Code, pool, words};
use refit_planner::pool::{PoolStep, plan_steps};
use refit_planner::scheduling::Cluster;
use refit_providers::flag_list;

use super::NodeApplyFlags;
use crate::commands::cloud::{NoProvider, Pools};
use crate::exit::{Error, Result};
use crate::terraform::{self, Context, PoolEdits, PoolWork};

/// It has passed its preflight.
#[derive(Default)]
pub(super) struct NodePlan<'a> {
    pub plan: Plan,
    pub files: Option<Box<dyn WriteBack + 'a>>,
    pub cloud: Option<&'a dyn NodePoolProvider>,
    /// What the user must do once it has run.
    pub remainder: Vec<String>,
}

/// `cluster` is as it will be when this part begins.
pub(super) async fn plan<'a>(
    flags: &NodeApplyFlags,
    api: Option<&Api>,
    cluster: &Cluster,
    advice: &NodeAdvice,
    pools: &'a Pools,
) -> Result<NodePlan<'a>> {
    let (steps, left_out) = refit_app::pool_steps(advice);
    let planner = Planner { flags, api, cluster, pools };
    let mut planned = match &pools.cloud {
        _ if steps.is_empty() => NodePlan::default(),
        // A snapshot of a cloud's nodes shows what would be done with that cloud.
        Err(why) if api.is_some() || pools.inventory.provider.is_none() => {
            planner.without_provider(advice, &steps, why).await?
        }
        _ => planner.with_provider(steps).await?,
    };
    planned.plan.left_out.extend(left_out);
    Ok(planned)
}

struct Planner<'a, 'p> {
    flags: &'a NodeApplyFlags,
    api: Option<&'a Api>,
    cluster: &'a Cluster,
    pools: &'p Pools,
}

impl<'p> Planner<'_, 'p> {
    async fn with_provider(&self, mut steps: Vec<PoolStep>) -> Result<NodePlan<'p>> {
        let Self { flags, api, pools, .. } = *self;
        let (context, cloud) = (Context::new(&pools.inventory, None), pools.cloud.as_deref().ok());
        let mut plans = self.plan_keeping_names(&mut steps, context)?;
        for (step, plan) in steps.iter().zip(&mut plans) {
            pools.require_cloud(plan, step.pool(), api, &flags.run);
            self.preflight(plan).await?;
            if flags.terraform.path().is_none() {
                terraform::warn_of_later_apply(plan, &pools.inventory);
            }
        }
        loop {
            let (mut plan, mut findings) =
                (refit_app::join_steps(&steps, &plans), Findings::default());
            let work = plan
                .operations
                .iter()
                .map(|it| PoolWork { tasks: &it.tasks, has_removed_nodes: false });
            let work: Vec<_> = work.collect();
            let files = flags
                .terraform
                .target()
                .map(|it| PoolEdits::plan(it, &work, (context, cloud), &mut findings));
            let files = files.transpose()?.flatten().map(|files| Box::new(files) as _);
            let refused = findings.blockers.first().and_then(|refusal| {
                Some((refusal, steps.iter().position(|step| step.pool() == refusal.object.name)?))
            });
            let Some((refusal, index)) = refused else {
                plan.findings.append(findings);
                return Ok(NodePlan { plan, files, cloud, remainder: Vec::new() });
            };
            plans[index].findings.blockers.push(refusal.clone());
        }
    }

    /// A migration ends on its pool's own name if Terraform's files can take no other.
    fn plan_keeping_names(&self, steps: &mut [PoolStep], context: Context) -> Result<Vec<Plan>> {
        let plan = |steps: &[PoolStep]| {
            plan_steps(self.cluster, &self.pools.inventory, steps, &self.flags.moving.options())
                .map_err(Error::bad_input)
        };
        let (mut plans, mut reasons) = (plan(steps)?, Vec::new());
        for (index, step) in steps.iter_mut().enumerate() {
            if let PoolStep::Migrate { keeps_name: keeps_name @ false, .. } = step
                && let Some(reason) =
                    self.flags.terraform.reason_to_keep_name(&plans[index], context)?
            {
                *keeps_name = true;
                reasons.push((index, reason.fix("")));
            }
        }
        if !reasons.is_empty() {
            plans = plan(steps)?;
        }
        reasons.into_iter().for_each(|(index, reason)| plans[index].findings.warnings.push(reason));
        Ok(plans)
    }

    async fn without_provider(
        &self,
        advice: &NodeAdvice,
        steps: &[PoolStep],
        why: &NoProvider,
    ) -> Result<NodePlan<'p>> {
        let mut planned = NodePlan::default();
        if steps.iter().any(PoolStep::adds_nodes) {
            let fix = format!("log in to the provider, and name the cluster with {}", flag_list());
            planned.plan.left_out.extend(steps.iter().map(|step| {
                let message = format!("only a provider can {step}, and {why}");
                pool::finding(step.pool(), Code::NoCloud, message).fix(&fix)
            }));
            return Ok(planned);
        }
        let drained = refit_app::drain_surplus(self.cluster, advice, &self.flags.moving.options());
        let (mut plan, empty) = drained.map_err(Error::bad_input)?;
        self.preflight(&mut plan).await?;
        if plan.verdict() == Verdict::Blocked {
            planned.plan.left_out.extend(plan.left_out.into_iter().chain(plan.findings.blockers));
            return Ok(planned);
        }
        for present in &advice.present {
            let nodes: Vec<_> =
                present.surplus_nodes.iter().filter(|it| empty.contains(*it)).collect();
            if nodes.is_empty() {
                continue;
            }
            let names = nodes.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
            let count = words::count((present.count as usize).saturating_sub(nodes.len()), "node");
            let mut rest = format!("delete {names} at the provider, which leaves the pool {count}");
            if self.flags.terraform.path().is_some() {
                rest += ", and only then put that count in Terraform";
            }
            let message =
                format!("refit empties its surplus nodes and cannot delete them, as {why}");
            let warning: Finding = pool::finding(&present.name, Code::NoCloud, message);
            plan.findings.warnings.push(warning.fix(&rest));
            planned.remainder.push(rest);
        }
        Ok(NodePlan { plan, ..planned })
    }

    async fn preflight(&self, plan: &mut Plan) -> Result<()> {
        let Some(api) = self.api else { return Ok(()) };
        Ok(refit_app::preflight(api, &Snapshot::default(), plan).await?)
    }
}
