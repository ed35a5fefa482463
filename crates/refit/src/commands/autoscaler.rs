//! cluster-autoscaler's flags, for the commands that predict what it would do.

use clap::ArgAction;
use jiff::{SignedDuration, Timestamp};
use refit_planner::drain::AutoscalerRules;

/// How long cluster-autoscaler lets a system pod with no PodDisruptionBudget block scale-down.
const SYSTEM_POD_TIMEOUT: SignedDuration = SignedDuration::from_hours(1);

#[derive(clap::Args)]
pub(super) struct AutoscalerFlags {
    /// The label that names a node's pool [default: that of AKS, EKS, GKE or Karpenter]
    #[arg(long, value_name = "LABEL")]
    pool_label: Option<String>,
    /// As in cluster-autoscaler: a node may be removed while less than this share of it is requested
    #[arg(long, value_name = "SHARE", default_value = "0.5", value_parser = percent)]
    scale_down_utilization_threshold: u8,
    /// As in cluster-autoscaler: keep nodes whose pods use emptyDir or hostPath; AKS sets it to false
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    skip_nodes_with_local_storage: bool,
    /// As in cluster-autoscaler: keep nodes that run kube-system pods
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set)]
    skip_nodes_with_system_pods: bool,
}

impl AutoscalerFlags {
    pub(super) fn rules(&self) -> AutoscalerRules {
        AutoscalerRules {
            utilization_percent: self.scale_down_utilization_threshold,
            skips_local_storage: self.skip_nodes_with_local_storage,
            skips_system_pods: self.skip_nodes_with_system_pods,
            system_pods_since: format!("{:.0}", Timestamp::now() - SYSTEM_POD_TIMEOUT),
            pool_label: self.pool_label.clone(),
        }
    }
}

fn percent(share: &str) -> std::result::Result<u8, &'static str> {
    let share = share.parse::<refit_model::Quantity>().ok();
    let percent = share.and_then(|share| u8::try_from(share.millis() / 10).ok());
    percent.filter(|percent| *percent <= 100).ok_or("write it like 0.5, from 0 to 1")
}
