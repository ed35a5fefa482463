//! The cluster as the rules read it, kept up to date as pods come and go.

pub(crate) mod census;
pub(crate) mod ledger;
pub(crate) mod nodes;
pub(crate) mod nominations;
pub(crate) mod owners;
pub(crate) mod topology;
pub(crate) mod volumes;
