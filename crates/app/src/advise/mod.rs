//! Turns advice into the parts of one plan. What cannot be changed is left out, with the reason.

mod nodes;
mod resizes;
mod volumes;

pub use nodes::{drain_surplus, join_steps, pool_steps};
pub use resizes::resize_requests;
pub use volumes::expand_requests;
pub(crate) use volumes::template_of;
