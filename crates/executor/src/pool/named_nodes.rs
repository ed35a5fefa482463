//! A pool's drain, for nodes that are named and have no provider, such as Karpenter's.

use std::collections::BTreeSet;

use refit_model::drain::Options;
use refit_model::pool::Nodes;

use super::client::NodePoolClient;
use super::load_balancers;
use crate::context::{Context, Direction, Failure};

fn client<'a>(context: &'a Context<'a>, pool: &'a str) -> NodePoolClient<'a> {
    NodePoolClient { context, name: pool, reference: None, is_forced: false }
}

/// Returns once the nodes are cordoned and empty.
pub(crate) async fn drain_nodes(
    context: &Context<'_>,
    pool: &str,
    nodes: BTreeSet<String>,
    options: &Options,
) -> Result<(), Failure> {
    client(context, pool).drain(&Nodes::Named(nodes), options).await
}

/// Takes the nodes out of load balancers.
pub(crate) async fn exclude_nodes(
    context: &Context<'_>,
    pool: &str,
    nodes: BTreeSet<String>,
) -> Result<(), Failure> {
    let nodes = client(context, pool).nodes(&Nodes::Named(nodes)).await?;
    load_balancers::exclude(context, &nodes).await
}

/// Takes back what the other two did.
pub(crate) async fn spare_nodes(
    context: &Context<'_>,
    pool: &str,
    nodes: BTreeSet<String>,
    direction: Direction,
) -> Result<(), Failure> {
    let (client, nodes) = (client(context, pool), Nodes::Named(nodes));
    load_balancers::include(context, &client.nodes(&nodes).await?).await?;
    client.uncordon(&nodes, direction).await
}
