//! Scenarios in which a device class provides an extended resource that some nodes also advertise.

use refit_testkit::Scenario;
use serde_json::{Value, json};

use crate::transcript::Transcript;

/// The scenarios' nodes have none, one, two or eight of it.
const RESOURCE: &str = "example.com/widget";
const CLASS: &str = "gpu.example.com";

/// Has the class provide the resource, and two in three arrivals request it. A scenario with no
/// devices has no class, and shows what happens then.
pub(crate) fn add_to(scenario: &mut Scenario, seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    for object in &mut scenario.objects {
        if is_class(object) {
            object["spec"]["extendedResourceName"] = RESOURCE.into();
        } else if object["kind"] == "Node" && rng.u8(..5) == 0 {
            for list in ["allocatable", "capacity"] {
                object["status"][list][RESOURCE] = "0".into();
            }
        }
    }
    for (_, pod) in scenario.arrivals.iter_mut().enumerate().filter(|(index, _)| index % 3 != 2) {
        for list in ["initContainers", "containers"] {
            let containers = pod["spec"].get_mut(list).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                let count = json!(rng.choice(["0", "1", "1", "2"]));
                container["resources"]["requests"][RESOURCE] = count.clone();
                container["resources"]["limits"][RESOURCE] = count;
            }
        }
    }
}

/// How many pods stayed on a node that could give them the resource only as devices.
pub(crate) fn placed_on_devices(transcript: &Transcript) -> usize {
    let objects = &transcript.objects;
    let lacks_it = |name: &String| {
        let mut nodes = objects.iter().filter(|it| it["kind"] == "Node");
        nodes.any(|it| {
            it["metadata"]["name"] == **name && it["status"]["allocatable"][RESOURCE].is_null()
        })
    };
    let placed = transcript.answers.iter().filter(|answer| {
        let requested = &answer.pod["spec"]["containers"][0]["resources"]["requests"][RESOURCE];
        requested.as_str().is_some_and(|count| count != "0")
            && answer.stays_on.as_ref().is_some_and(lacks_it)
    });
    if objects.iter().any(is_class) { placed.count() } else { 0 }
}

fn is_class(object: &Value) -> bool {
    object["kind"] == "DeviceClass" && object["metadata"]["name"] == CLASS
}
