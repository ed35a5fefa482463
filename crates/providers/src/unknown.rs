//! The rules for a cluster whose nodes point to no provider.
//!
//! They check nothing, which is safe: no pool can be created, scaled or deleted without a provider,
//! and such a plan says so.

use refit_model::objects::{Node, PodOwner};
use refit_model::plan::Findings;
use refit_model::pool::{
    AutoscalingLimits, CreateRequest, InstanceType, NameRule, Overhead, Pool, ProviderRules,
};

use crate::common::DNS_LABEL;

pub(crate) struct Unknown;

impl ProviderRules for Unknown {
    fn recognises(&self, _: &Node) -> bool {
        false
    }

    fn read_pool_labels(&self, _: &Node, _: &mut Pool) {}

    fn guess_instance_type(&self, _: &str) -> Option<InstanceType> {
        None
    }

    fn guess_architecture(&self, _: &str) -> Option<&'static str> {
        None
    }

    fn suggest_instance_type(&self, _: &str) -> Option<String> {
        None
    }

    fn overhead(&self, _: &InstanceType, _: u32, _: bool) -> Option<Overhead> {
        None
    }

    fn overhead_varies_by_pool(&self) -> bool {
        false
    }

    fn pool_labels(&self) -> &'static [&'static str] {
        &[]
    }

    fn zone_label(&self, zone: &str, _: Option<&str>) -> String {
        zone.to_owned()
    }

    fn reports_all_taints(&self) -> bool {
        true
    }

    fn name_rule(&self, _: &Pool) -> NameRule {
        DNS_LABEL
    }

    fn has_modes(&self) -> bool {
        false
    }

    fn rebalances_new_pools(&self) -> bool {
        false
    }

    fn choose_image_type(&self, _: &CreateRequest, _: &mut Findings) -> Option<String> {
        None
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
