//! `resize --make-room`

use std::sync::{Arc, OnceLock};

use refit_testkit::{Traffic, refusal};
use serde_json::json;

use crate::fixture::Refit;
use crate::intercept::refit_behind;

#[test]
fn one_neighbour_moves_and_the_pod_grows_in_place() {
    let cluster = drain_cluster!();
    let pair = cluster.pair();
    let asking = |name, cpu| {
        pair.app("Deployment", name, 1).web_server().resources(json!({"requests": {"cpu": cpu}}))
    };
    let (growing, large, small) =
        (asking("growing", "200m"), asking("large", "400m"), asking("small", "100m"));
    pair.deploy_on_old(&[&growing, &large, &small]);
    let (kept, traffic) =
        ([&growing, &small].map(|app| pair.container_ids(app)), Traffic::start(&pair, &large));

    let command = "resize deploy/growing --requests cpu=800m --yes";
    pair.refit(command).exits(3).says("--make-room");
    pair.refit(&format!("{command} --make-room")).exits(0);
    traffic.stop().assert_all_served(50);
    pair.assert_on(&large, &[&pair.new]);
    assert_eq!([&growing, &small].map(|app| pair.container_ids(app)), kept);
    let pod = pair.pods(&growing).into_values().next().unwrap();
    assert_eq!(pod["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"], "800m");
    assert!(!pair.is_cordoned(&pair.old));
    pair.assert_scale_down_allowed();
}

#[test]
fn the_room_is_kept_from_a_pending_pod_and_the_node_ends_as_it_was() {
    drain_cluster!().each([true, false], |pair, succeeds| {
        let asking = |name, cpu| {
            pair.app("Deployment", name, 1).resources(json!({"requests": {"cpu": cpu}}))
        };
        let (growing, large) = (asking("growing", "200m"), asking("large", "600m"));
        pair.deploy_on_old(&[&growing, &large]);
        let rival = asking("rival", "500m").pod(json!({"nodeSelector": {"age": "old"}}));
        pair.submit(&rival);
        // An earlier test's drain may have left its mark, which outlives `kubectl uncordon`.
        let unmarked = json!({"metadata": {"annotations": {"refit.dev/cordoned-by": null}}});
        pair.patch_node(&pair.old, &unmarked);
        let annotations = pair.node(&pair.old)["metadata"]["annotations"].take();

        let (api, node) = (pair.cluster.api().clone(), format!("/api/v1/nodes/{}", pair.old));
        let was_cordoned = Arc::new(OnceLock::new());
        let seen = Arc::clone(&was_cordoned);
        let command = "resize deploy/growing --requests cpu=800m --make-room --yes";
        let run = refit_behind(pair, command, move |request| {
            let is_resize = request.is_write() && request.path.ends_with("/resize");
            let is_first =
                is_resize && seen.set(api.get(&node)["spec"]["unschedulable"] == true).is_ok();
            (is_first && !succeeds).then(|| refusal(403, "a webhook denied it"))
        });
        run.exits(i32::from(!succeeds));
        assert_eq!(run.stdout.contains("Done."), succeeds, "{run}");
        assert_eq!(was_cordoned.get(), Some(&true));
        let pod = pair.pods(&growing).into_values().next().unwrap();
        let request = &pod["status"]["containerStatuses"][0]["resources"]["requests"]["cpu"];
        assert_eq!(request, if succeeds { "800m" } else { "200m" });
        assert!(!pair.is_cordoned(&pair.old));
        assert_eq!(pair.node(&pair.old)["metadata"]["annotations"], annotations);
        pair.assert_scale_down_allowed();
    });
}
