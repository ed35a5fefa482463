//! `refit advise nodes`

use crate::exit::Result;
use crate::flags::Globals;

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) async fn run(_globals: &Globals, _args: &Args) -> Result {
    todo!()
}

#[derive(clap::Args)]
pub(super) struct NodeFlags {}
