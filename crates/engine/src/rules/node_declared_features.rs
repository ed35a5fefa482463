//! `NodeDeclaredFeatures`, from 1.36: pods that need something of the kubelet itself.
//!
//! Which pods need which features is not modelled. A pod that uses one of the few settings
//! known to call for one gets "cannot tell".

use refit_model::Gate;

use super::{Attempt, Boxed};
use crate::cycle::CycleStatus;

pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<Boxed<'a>, CycleStatus> {
    if attempt.shape.may_need_node_feature
        && attempt.engine.features.has(Gate::NodeDeclaredFeatures)
    {
        return Err(CycleStatus::Unknown(
            "it may need a feature that nodes must declare, which refit does not model".to_owned(),
        ));
    }
    Ok(None)
}
