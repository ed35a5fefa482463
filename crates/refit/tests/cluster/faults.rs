//! Resizes, applies, undos and aborts while API requests fail at random.

use std::sync::atomic::{AtomicBool, Ordering};

use refit_testkit::{App, refusal};
use serde_json::{Value, json};

use crate::fault_run::{FaultRun, rounds};
use crate::fixture::{KINDS, LARGE, Refit, SMALL, resize};
use crate::intercept::{delete_journals, delete_leases, phase, refit_behind};
use crate::kill::killed_after;

#[test]
fn resizes_end_done_or_rolled_back_through_faults() {
    cluster!(OwnCluster).each(KINDS.into_iter().zip(0..), |here, (kind, seed)| {
        let app = App::new(kind, "web");
        here.deploy(&app);
        let (containers, mut fault_run) =
            (here.container_ids(&app), FaultRun::new(here, seed, Vec::new()));
        let (manifest, [mut now, mut other]) =
            (tempfile::NamedTempFile::new().unwrap(), [SMALL, LARGE]);
        for command in rounds().flat_map(|_| ["resize", "apply", "undo"]) {
            std::fs::write(
                &manifest,
                here.manifest(&app.clone().resources(other.resources())).to_string(),
            )
            .unwrap();
            let arguments = match command {
                "apply" => format!("apply -f {}", manifest.path().display()),
                "undo" => command.to_owned(),
                _ => format!("resize {} {}", app.target(), other.flags()),
            };
            fault_run.run_until_done_checking(&arguments, || here.assert_settled(&app, now));
            (now, other) = (other, now);
            here.assert_settled(&app, now);
            assert_eq!(here.container_ids(&app), containers);
        }
    });
}

#[test]
fn an_abort_ends_rolled_back_through_faults() {
    cluster!(OwnCluster).each(KINDS.into_iter().zip(40..), |here, (kind, seed)| {
        let app = App::new(kind, "web");
        here.deploy(&app);
        let (containers, mut fault_run) =
            (here.container_ids(&app), FaultRun::new(here, seed, Vec::new()));
        for round in rounds() {
            let writes = 7 - usize::try_from(round % 3).unwrap();
            killed_after(here, writes, &resize(&app, LARGE));
            delete_leases(here);
            fault_run.abort();
            assert_eq!(phase(here), "rolledBack");
            here.assert_settled(&app, SMALL);
            assert_eq!(here.container_ids(&app), containers);
            delete_journals(here);
        }
    });
}

#[test]
fn a_list_that_expires_goes_on_with_the_token_that_the_server_offers() {
    cluster!(OwnCluster).each([()], |here, ()| {
        let range = |index| json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": format!("r{index}"), "namespace": here.name}});
        here.cluster.api().store_all(&(0..520).map(range).collect::<Vec<_>>());
        let has_expired = std::sync::Arc::new(AtomicBool::new(false));
        let seen = has_expired.clone();
        let run = refit_behind(here, "snapshot", move |request| {
            let token = request.query.split('&').find_map(|pair| pair.strip_prefix("continue="))?;
            let mut expiry = refusal(410, "the continue parameter is too old");
            expiry.body["metadata"] = json!({"continue": token});
            (!seen.swap(true, Ordering::Relaxed)).then_some(expiry)
        });
        let snapshot = run.exits(0).json();
        let is_range = |item: &&Value| item["kind"] == "LimitRange";
        assert_eq!(snapshot["items"].as_array().unwrap().iter().filter(is_range).count(), 520);
        assert!(has_expired.load(Ordering::Relaxed));
        // The server stores these with `limits: null`.
        here.refit("simulate").exits(0);
        here.cluster.api().delete(&format!("/api/v1/namespaces/{}/limitranges", here.name));
    });
}

#[test]
fn a_lease_is_given_up_although_a_last_renewal_crosses_its_deletion() {
    let here = namespace!(OwnCluster);
    let app = App::new("Deployment", "idle").replicas(0);
    here.deploy(&app);
    let (api, once) = (here.cluster.api().clone(), std::sync::Once::new());
    let run = refit_behind(&here, &resize(&app, LARGE), move |request| {
        if request.method == "DELETE" && request.path.contains("/leases/") {
            once.call_once(|| {
                api.strategic_patch(&request.path, &json!({"spec": {"leaseTransitions": 1}}));
            });
        }
        None
    });
    run.exits(0);
    assert!(here.list("Lease", "").is_empty());
}
