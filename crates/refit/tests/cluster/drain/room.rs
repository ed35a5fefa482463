//! `resize --make-room`

use std::sync::{Arc, OnceLock};

use refit_testkit::{Traffic, refusal};
use serde_json::json;

use crate::intercept::refit_behind;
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

#[test]
fn the_room_is_kept_from_a_pending_pod_and_the_node_ends_as_it_was() {
    fleet!().each([true, false], |lane, succeeds| {
        let asking = |name, cpu| {
            lane.app("Deployment", name, 1).resources(json!({"requests": {"cpu": cpu}}))
        };
        let (growing, large) = (asking("growing", "200m"), asking("large", "600m"));
        lane.deploy_on_old(&[&growing, &large]);
        let rival = asking("rival", "500m").pod(json!({"nodeSelector": {"age": "old"}}));
        lane.submit(&rival);
        // An earlier test's drain may have left its mark, which outlives `kubectl uncordon`.
        let unmarked = json!({"metadata": {"annotations": {"refit.dev/cordoned-by": null}}});
        lane.patch_node(&lane.old, &unmarked);
        let annotations = lane.node(&lane.old)["metadata"]["annotations"].take();

        let (api, node) = (lane.cluster.api().clone(), format!("/api/v1/nodes/{}", lane.old));
        let was_cordoned = Arc::new(OnceLock::new());
        let seen = Arc::clone(&was_cordoned);
        let command = "resize deploy/growing --requests cpu=800m --make-room --yes";
        let run = refit_behind(lane, command, move |request| {
            let is_resize = request.is_write() && request.path.ends_with("/resize");
            let is_first =
                is_resize && seen.set(api.get(&node)["spec"]["unschedulable"] == true).is_ok();
            (is_first && !succeeds).then(|| refusal(403, "a webhook denied it"))
        });
        run.exits(i32::from(!succeeds));
        assert_eq!(run.stdout.contains("Done."), succeeds, "{run}");
        assert_eq!(was_cordoned.get(), Some(&true));
        let pod = lane.pods(&growing).into_values().next().unwrap();
        let request = &pod["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"];
        assert_eq!(request, if succeeds { "800m" } else { "200m" });
        assert!(!lane.is_cordoned(&lane.old));
        assert_eq!(lane.node(&lane.old)["metadata"]["annotations"], annotations);
        lane.assert_unshielded();
    });
}
