//! Work on pools in a storm of faults. With Cluster API, the provider is behind the proxy too.

use refit_testkit::Provider;

use super::site::{SITE_LABEL, Site};
use crate::storm::{Storm, rounds};

#[test]
fn pools_are_migrated_scaled_added_and_deleted_through_faults() {
    let cluster = elastic!();
    for round in rounds() {
        let site = Site::new(
            &cluster,
            [Provider::ClusterApi, Provider::Aks, Provider::Eks]
                [usize::try_from(round % 3).unwrap()],
            1,
        );
        let (old, new, app) = (&site.old, &site.new, site.app("web", 1));
        site.here.deploy(&app);
        let mut storm = Storm::new(&site.here, 30 + round, site.cloud.env());
        let steps = [
            (format!("migrate {old} --to-size {}", site.cloud.sizes()[1]), vec![new]),
            (format!("pool scale {new} --count 2"), vec![new]),
            (format!("pool add {old} --labels {SITE_LABEL}={old}"), vec![new, old]),
            (format!("pool delete {new}"), vec![old]),
        ];
        for (command, pools) in steps {
            storm.insist(&format!("{command} {}", site.cloud.flag()));
            site.assert_has(&pools.into_iter().map(String::as_str).collect::<Vec<_>>(), &app);
        }
    }
}
