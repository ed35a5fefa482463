//! The answers of `refit advise`.

use refit_advisor::nodes::NodeAdvice;

use crate::flags::Format;

pub(crate) fn nodes_text(_advice: &NodeAdvice, _format: Format) -> String {
    todo!()
}
