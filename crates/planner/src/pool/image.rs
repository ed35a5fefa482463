//! The machine image that a copy of a pool needs for another size.

use refit_model::Code;
use refit_model::objects::Node;
use refit_model::plan::{Finding, Findings};
use refit_model::pool::{
    ARCHITECTURE, Basis, CUSTOM_AMI_TYPE, Pool, ami_architecture, ami_type_for,
};

use super::rules::finding;
use super::{Inventory, NodeModel};

/// The fields of a `NewPool` of the same names.
#[derive(Default)]
pub(super) struct Image {
    pub architecture: Option<String>,
    pub ami_type: Option<String>,
    /// The pool's own architecture, if it is known and is another.
    former_architecture: Option<String>,
}

impl Image {
    /// `node` is one of the pool's, if it has any.
    pub(super) fn choose(
        inventory: &Inventory,
        like: &Pool,
        node: Option<&Node>,
        model: &NodeModel,
        findings: &mut Findings,
    ) -> Self {
        let (size, present) = (&model.size, like.ami_type.as_deref());
        let before = (present.and_then(ami_architecture))
            .or_else(|| node?.metadata.label(ARCHITECTURE))
            .or_else(|| inventory.size(like.size.split(',').next()?)?.architecture.as_deref());
        let architecture = size.architecture.clone().filter(|after| Some(&**after) != before);
        let former_architecture = before.filter(|_| architecture.is_some()).map(str::to_owned);
        let mut image = Self { architecture, ami_type: None, former_architecture };

        let Some(present) = present else { return image };
        let live_gpus = model.allocatable.get(crate::GPU).is_some_and(|count| count.is_positive());
        let has_gpus = (model.basis != Basis::Unknown).then_some(size.gpus > 0 || live_gpus);
        let is_stuck = present == CUSTOM_AMI_TYPE && image.former_architecture.is_some();
        let wanted = ami_type_for(present, image.architecture.as_deref(), has_gpus);
        if wanted.is_none() || is_stuck {
            let message =
                format!("its AMI type is {present}, and that has no image for {}", size.name);
            let fix = "create a group with an image for that size, and move to it with --to-pool";
            findings.blockers.push(finding(&like.name, Code::Architecture, message).fix(fix));
        }
        image.ami_type = wanted.filter(|wanted| wanted != present);
        image
    }

    /// Container images are not checked.
    pub(super) fn doubt(&self, pool: &str) -> Option<Finding> {
        let (before, after) = self.former_architecture.as_ref().zip(self.architecture.as_ref())?;
        let message = format!("whether every image runs on {after}, as the nodes are {before} now");
        Some(finding(pool, Code::Architecture, message))
    }
}
