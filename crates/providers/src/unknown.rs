//! The rules for a cluster whose nodes point to no provider.
//!
//! They check nothing, which is safe: no pool can be created, scaled or deleted without a provider,
//! and such a plan says so.

use refit_model::objects::{Node, PodOwner};
use refit_model::plan::Findings;
use refit_model::pool::{AutoscalingLimits, CreateRequest, NameRule, Pool, ProviderRules};

use crate::common::DNS_LABEL;

pub(crate) struct Unknown;

impl ProviderRules for Unknown {
    fn recognises(&self, _: &Node) -> bool {
        false
    }

    fn reports_all_taints(&self) -> bool {
        true
    }

    fn name_rule(&self, _: &Pool) -> NameRule {
        DNS_LABEL
    }

    fn check_create(&self, _: &CreateRequest, _: &mut Findings) {}

    fn check_scale(&self, _: &Pool, _: u32, _: &mut Findings) {}

    fn check_delete(&self, _: &Pool, _: &[Pool], _: &mut Findings) {}

    fn other_autoscaler(
        &self,
        _: AutoscalingLimits,
        _: &mut dyn Iterator<Item = &PodOwner>,
    ) -> Option<String> {
        None
    }
}
