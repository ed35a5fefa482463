//! Asks a provider what a plan for more nodes needs to know: its catalogue, quotas and subnets.

use refit_model::Code;
use refit_model::plan::{Finding, Plan};
use refit_model::pool::finding;

use super::cloud::Pools;
use crate::exit::{Error, Result};

#[derive(clap::Args)]
pub(super) struct LimitFlags {
    /// Do not check the provider's quotas and free addresses first
    #[arg(long)]
    skip_quota_check: bool,
}

/// The warnings about limits that could not be read.
#[must_use]
pub(super) struct Unchecked(Vec<Finding>);

impl Pools {
    /// Adds every instance type of the region to those that are known.
    pub(super) async fn read_catalogue(&mut self, pool: &str) -> Result<()> {
        let like = self.inventory.pool(pool).map_err(Error::bad_input)?;
        let unavailable = |why: &dyn std::fmt::Display| {
            Error::bad_input(format!(
                "no sizes can be proposed, as {why}; name some, like --sizes A,B"
            ))
        };
        let mut catalogue =
            self.cloud.as_ref().map_err(|why| unavailable(why))?.catalogue(like).await?;
        if catalogue.is_empty() {
            return Err(unavailable(&"its provider has no catalogue"));
        }
        catalogue.retain(|size| self.inventory.size(&size.name).is_none());
        self.inventory.sizes.extend(catalogue);
        Ok(())
    }

    /// For the instance types that have been read, in a pool like this one or else like the first.
    /// With no `flags`, the plan adds no node and nothing is read.
    pub(super) async fn read_limits(
        &mut self,
        pool: Option<&str>,
        flags: Option<&LimitFlags>,
    ) -> Unchecked {
        let mut warnings = Vec::new();
        let like =
            pool.map_or(self.inventory.default_source(), |name| self.inventory.pool(name)).ok();
        if let (Ok(cloud), Some(like), false) =
            (&self.cloud, like, flags.is_none_or(|it| it.skip_quota_check))
        {
            let (sizes, mut limits) = (&self.inventory.sizes, Vec::new());
            for (what, reply) in [
                ("quotas", cloud.quotas(like, sizes).await),
                ("free addresses", cloud.subnets(like, sizes).await),
            ] {
                match reply {
                    Ok(found) => limits.extend(found),
                    Err(error) => {
                        let message = format!("its provider's {what} are not checked: {error}");
                        warnings.push(finding(&like.name, Code::CloudLimit, message));
                    }
                }
            }
            self.inventory.limits = limits;
        }
        Unchecked(warnings)
    }
}

impl Unchecked {
    pub(super) fn warn_in(self, plan: &mut Plan) {
        if plan.steps().iter().any(|step| matches!(step.action, "createPool" | "growPool")) {
            plan.findings.warnings.extend(self.0);
        }
    }
}
