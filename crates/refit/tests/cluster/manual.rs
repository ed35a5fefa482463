//! Runs each refit, kubectl and Helm command that the docs show, on the example cluster in a real API
//! server. Each must exit 0, so a blocked plan fails the test.
//!
//! There are no kubelets and no provider, so refit's changes are dry runs, and what needs a provider
//! plans from a file. The tutorial and the examples with `--from` have tests of their own.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use refit_model::Kind;
use refit_testkit::{Cluster, Tool, Version, free_port, tool};
use serde_json::{Value, json};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const REFIT: &str = env!("CARGO_BIN_EXE_refit");

fn commands() -> Vec<String> {
    let mut pages: Vec<_> = fs::read_dir(format!("{ROOT}/docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|page| !page.ends_with("tutorial.md"))
        .chain([format!("{ROOT}/README.md").into()])
        .collect();
    pages.sort();
    let text: String =
        pages.iter().map(|page| fs::read_to_string(page).unwrap().replace("\\\n", "")).collect();
    let blocks = text.split("```").skip(1).step_by(2);
    let lines = blocks.flat_map(|block| {
        let prompt = if block.starts_with("sh\n") { "" } else { "$ " };
        block.lines().filter_map(move |line| line.strip_prefix(prompt))
    });
    lines
        .map(|line| line.split(" # ").next().unwrap().trim().to_owned())
        .filter(|line| ["refit ", "kubectl ", "helm "].iter().any(|name| line.starts_with(name)))
        .filter(|line| !line.contains("--from examples/") && !line.starts_with("kubectl krew"))
        .collect()
}

/// The example is full, to show blockers. This has a spare pool, a second database and no bare pod.
fn shop_with_room() -> Value {
    let mut shop: Value =
        serde_json::from_slice(&fs::read(format!("{ROOT}/examples/shop.json")).unwrap()).unwrap();
    let mut items = Vec::new();
    for mut object in shop["items"].as_array().unwrap().clone() {
        let copy = |renames: &[(&str, &str)]| -> Value {
            let rename = |text: String, (from, to): &(&str, &str)| text.replace(from, to);
            serde_json::from_str(&renames.iter().fold(object.to_string(), rename)).unwrap()
        };
        match (Kind::of(&object), object["metadata"]["name"].as_str().unwrap_or_default()) {
            (Some(Kind::Pod), "nightly") => continue,
            (Some(Kind::Node), name) if name.starts_with("general") => {
                items.push(copy(&[("general", "spare"), ("1900m", "7800m"), ("7Gi", "30Gi")]));
            }
            (_, "db-0" | "data-db-0" | "disk-1") => {
                items.push(copy(&[("db-0", "db-1"), ("disk-1", "disk-2"), ("general", "spare")]));
            }
            (Some(Kind::StatefulSet), "db") => object["spec"]["replicas"] = 2.into(),
            _ => {}
        }
        items.push(object);
    }
    shop["items"] = items.into();
    shop
}

/// Returns its objects by `Kind/name`.
fn load_shop(cluster: &Cluster, shop: &Value) -> BTreeMap<String, Value> {
    for name in ["shop", "reports"] {
        cluster.api().create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
    }
    let key = |object: &Value, name: &Value| {
        format!("{}/{}", object["kind"].as_str().unwrap(), name.as_str().unwrap())
    };
    let mut stored = BTreeMap::<String, Value>::new();
    for mut object in shop["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| Kind::of(object).is_some())
        .cloned()
    {
        if let Some(owner) = object.pointer_mut("/metadata/ownerReferences/0") {
            owner["uid"] = stored[&key(owner, &owner["name"])]["metadata"]["uid"].clone();
        }
        // The example leaves out what no plan reads, and the server insists on these.
        match Kind::of(&object) {
            Some(Kind::PersistentVolume) => {
                object["spec"]["accessModes"] = json!(["ReadWriteOnce"])
            }
            Some(Kind::HorizontalPodAutoscaler) => {
                object["spec"]["scaleTargetRef"]["apiVersion"] = json!("apps/v1")
            }
            _ => {}
        }
        stored.insert(key(&object, &object["metadata"]["name"]), cluster.api().store(&object));
    }
    stored
}

fn write_users_files(folder: &Path, shop: &BTreeMap<String, Value>) {
    let manifest = |key: &str| json!({"apiVersion": "apps/v1", "kind": shop[key]["kind"], "metadata": {"name": shop[key]["metadata"]["name"]}, "spec": shop[key]["spec"]});
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "job"}]});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": {"template": {"spec": pod}}});
    let files = [
        ("web.yaml", manifest("Deployment/web")),
        ("k8s/web.yaml", manifest("Deployment/web")),
        ("deploy/web.yaml", manifest("Deployment/web")),
        ("overlays/prod/web.yaml", manifest("Deployment/web")),
        ("overlays/prod/kustomization.yaml", json!({"resources": ["web.yaml"]})),
        ("chart/Chart.yaml", json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0"})),
        ("chart/templates/web.yaml", manifest("Deployment/web")),
        ("release.yaml", manifest("Deployment/search")),
        ("db.yaml", manifest("StatefulSet/db")),
        ("job.yaml", job),
        (
            "profiles.yaml",
            json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}),
        ),
        (
            "plan.json",
            json!({"format_version": "1.2", "planned_values": {}, "resource_changes": []}),
        ),
    ];
    let files = files.map(|(name, content)| (name, format!("{content:#}")));
    let terraform = fs::read_to_string(format!("{ROOT}/examples/terraform/main.tf")).unwrap();
    for (name, content) in files.into_iter().chain([("infra/main.tf", terraform)]) {
        fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        fs::write(folder.join(name), content).unwrap();
    }
}

/// The command, with the flags and paths that it needs here.
fn adapted(line: &str) -> String {
    let words: Vec<&str> = line.rsplit("| ").next().unwrap().split(' ').collect();
    let flags = match words[..] {
        ["refit", "pool", "list", ..] | ["refit", "migrate", "--check-plan", ..] => "",
        ["refit", "pool" | "migrate", ..] => "--from shop.json",
        ["refit", "resize" | "expand" | "apply" | "drain" | "undo", ..] => "--dry-run",
        ["refit", "wait", ..] => "--timeout=1m",
        ["refit", "scheduler", ..] => "--secure-port=0",
        ["helm", "install", ..] => "--dry-run=client",
        _ => "",
    };
    format!("{line} {flags}")
        .replace("10.0.0.5:9443", &format!("127.0.0.1:{}", free_port()))
        .replace(" examples/", &format!(" '{ROOT}'/examples/"))
        .replace(" charts/", &format!(" '{ROOT}'/charts/"))
}

/// Writes the status that the Deployment's controller would, as none runs here.
fn finish_rollout(cluster: &Cluster) {
    let path = "/apis/apps/v1/namespaces/shop/deployments/web/status";
    let web = cluster.api().get(path);
    let mut status = json!({"observedGeneration": web["metadata"]["generation"]});
    for count in ["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"] {
        status[count] = web["spec"]["replicas"].clone();
    }
    cluster.api().merge_patch(path, &json!({"status": status}));
}

#[test]
fn every_command_in_the_docs_succeeds() {
    let (cluster, folder) = (
        Cluster::builder(Version::V1_34).api_server_only().start().unwrap(),
        tempfile::tempdir().unwrap(),
    );
    let shop = shop_with_room();
    fs::write(folder.path().join("shop.json"), shop.to_string()).unwrap();
    write_users_files(folder.path(), &load_shop(&cluster, &shop));
    let checkout = "git init -q --bare -b main .origin; cd deploy; git init -q -b main
        git config user.name Test; git config user.email test@example.com; git remote add origin ../.origin
        git add .; git commit -qm First; git push -qu origin main; ln -s \"$(command -v git)\" ..";
    let mut git = Command::new("sh");
    git.args(["-ec", checkout]).current_dir(&folder).env("HOME", folder.path());
    assert!(git.status().unwrap().success());
    let programs = [
        REFIT.into(),
        folder.path().join("git"),
        tool(Tool::Helm).unwrap(),
        cluster.kubectl().get_program().into(),
    ]
    .map(|program| program.parent().unwrap().display().to_string());
    let shell = |line: &str| {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", line]).current_dir(&folder).env_clear().env("PATH", programs.join(":"));
        shell
            .env("KUBECONFIG", cluster.kubeconfig())
            .env("HOME", folder.path())
            .env("REGISTRY", "registry.example")
            .env("GCE_METADATA_HOST", "127.0.0.1:0")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        shell
    };
    for setup in [
        "kubectl config set-context --current --namespace=shop",
        &adapted("kubectl apply --server-side -f charts/refit/crds"),
        "kubectl wait --for=condition=Established crd --all",
        // An operation for `refit undo` to find.
        "refit drain batch-1 --yes",
    ] {
        let output = shell(setup).output().unwrap();
        assert!(output.status.success(), "{setup}: {output:?}");
    }
    let (commands, mut failures) = (commands(), Vec::new());
    assert!(commands.len() > 30, "{commands:?}");
    for line in commands {
        if line.starts_with("refit scheduler") || line.starts_with("refit operator --webhook") {
            let mut daemon =
                shell(&format!("exec {}", adapted(&line))).stderr(Stdio::piped()).spawn().unwrap();
            let mut log = BufReader::new(daemon.stderr.take().unwrap()).lines();
            if log.any(|entry| entry.unwrap().contains("leading")) {
                crate::run::signal("TERM", daemon.id());
            }
            failures.extend((!daemon.wait().unwrap().success()).then_some(line));
            continue;
        }
        if line.starts_with("refit wait") {
            finish_rollout(&cluster);
        }
        let output = shell(&adapted(&line)).output().unwrap();
        let said =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).concat();
        failures.extend((!output.status.success()).then(|| format!("{line}\n{said}")));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
