//! `NodeDeclaredFeatures`, from 1.36: pods that need a feature of the kubelet.
//!
//! Which pods need which features is not modelled. A pod that uses one of the few settings known to
//! need one gets "cannot tell".

use refit_model::Gate;

use super::{Attempt, MaybeFilter};
use crate::status::CycleStatus;

pub(super) fn filter<'a>(attempt: &Attempt<'a>) -> Result<MaybeFilter<'a>, CycleStatus> {
    if attempt.shape.may_need_node_feature && attempt.state.features.has(Gate::NodeDeclaredFeatures)
    {
        return Err(CycleStatus::Unknown(
            "it may need a feature that nodes must declare, which refit does not model".to_owned(),
        ));
    }
    Ok(None)
}
