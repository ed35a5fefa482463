//! `resize --make-room`

use refit_testkit::Traffic;
use serde_json::json;

use crate::scene::Refit;

#[test]
fn one_neighbour_moves_and_the_pod_grows_in_place() {
    let fleet = fleet!();
    let lane = fleet.lane();
    let asking = |name, cpu| {
        lane.app("Deployment", name, 1).web_server().resources(json!({"requests": {"cpu": cpu}}))
    };
    let (growing, large, small) =
        (asking("growing", "200m"), asking("large", "400m"), asking("small", "100m"));
    lane.deploy_on_old(&[&growing, &large, &small]);
    let (kept, traffic) =
        ([&growing, &small].map(|app| lane.container_ids(app)), Traffic::start(&lane, &large));

    let command = "resize deploy/growing --requests cpu=800m --yes";
    lane.refit(command).exits(3).says("--make-room");
    lane.refit(&format!("{command} --make-room")).exits(0);
    traffic.stop().assert_all_served(50);
    lane.assert_on(&large, &[&lane.new]);
    assert_eq!([&growing, &small].map(|app| lane.container_ids(app)), kept);
    let pod = lane.pods(&growing).into_values().next().unwrap();
    assert_eq!(pod["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"], "800m");
    assert!(!lane.is_cordoned(&lane.old));
    lane.assert_unshielded();
}
