//! The sizes and the subnets that a provider reports.

use refit_testkit::{Faults, Provider};

use super::fixture::PoolFixture;
use crate::parallel;

#[test]
fn the_catalogue_is_proposed_with_its_prices_and_a_full_subnet_blocks() {
    let cluster = elastic_cluster!();
    // A node takes 1 + 30 addresses on AKS, and on EKS 1 + the 10 of a spare interface.
    parallel::each([(Provider::Aks, 31), (Provider::Eks, 11)], |(provider, per_node)| {
        let fixture = PoolFixture::new(&cluster, provider, 0);
        let proposed = fixture.refit(&format!("migrate {} --sizes", fixture.old));
        proposed.exits(0).says(fixture.cloud.sizes()[1]).says("list prices of");

        let add_with = |free| {
            fixture.cloud.set_faults(Faults { free_addresses: Some(free), ..Faults::default() });
            fixture.refit(&format!("pool add {} --count 2 --dry-run", fixture.new))
        };
        add_with(2 * per_node - 1).exits(3).says("subnet");
        add_with(2 * per_node).exits(0);
    });
}
