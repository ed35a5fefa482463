//! Pools in the registry's modules, in GKE's resource, in launch templates and in eksctl's config.

use indoc::indoc;
use refit_files::terraform::{PoolChange, Provider};

use crate::terraform::{Folder, GROUP, aks, eks, size_only};

const GENERATED: [&str; 2] = ["web-2026010203040567890000000a", "web-2026010203040567890000000b"];

fn call(source: &str, inputs: &str) -> Folder {
    Folder::with(&format!("module \"k8s\" {{\n  source = \"{source}\"\n{inputs}\n}}\n"))
}

fn named(name: &str, change: PoolChange) -> PoolChange {
    PoolChange {
        old_name: name.into(),
        new_name: name.into(),
        cluster: Some("prod".into()),
        ..change
    }
}

fn gke() -> PoolChange {
    let cluster_id = Some("shop/europe-west1/prod".into());
    PoolChange {
        provider: Provider::Gke,
        cluster_id,
        zones: 3,
        count: 9,
        initial_count: 6,
        ..aks()
    }
}

const EKS_INPUTS: &str = indoc! {r#"
    name = "prod"
    eks_managed_node_group_defaults = { instance_types = ["small"] }
    eks_managed_node_groups = {
      web = {
        desired_size = 2
      }
      db = {}
    }
"#};

#[test]
fn a_group_of_the_eks_module_keeps_its_key_and_overrides_the_defaults() {
    let change = PoolChange {
        size: "a,b".into(),
        architecture: Some("arm64".into()),
        ..named(GENERATED[0], eks())
    };
    let expected = "main.tf: instance_types = [\"a\", \"b\"]\nmain.tf: ami_type = \"AL2023_ARM_64_STANDARD\"\n";
    for source in [
        "terraform-aws-modules/eks/aws",
        "git::https://github.com/terraform-aws-modules/terraform-aws-eks.git?ref=v20.0.0",
    ] {
        assert_eq!(call(source, EKS_INPUTS).changed(&change), expected);
    }
    let unit = format!(
        "terraform {{ source = \"tfr:///terraform-aws-modules/eks/aws?version=21.0.0\" }}\ninputs = {{\n{EKS_INPUTS}}}\n"
    );
    let folder = Folder::empty().and("terragrunt.hcl", &unit);
    assert_eq!(folder.changed(&change), expected.replace("main.tf", "terragrunt.hcl"));

    let one =
        call("terraform-aws-modules/eks/aws//modules/eks-managed-node-group", "name = \"web\"");
    assert_eq!(one.changed(&change), expected);
}

#[test]
fn a_name_from_a_prefix_must_keep_its_form() {
    let change =
        PoolChange { new_name: GENERATED[1].into(), count: 5, ..named(GENERATED[0], eks()) };
    let module = call("terraform-aws-modules/eks/aws", EKS_INPUTS);
    let edit = module.plan(&change).unwrap();
    let address = "'module.k8s.module.eks_managed_node_group[\"web\"].aws_eks_node_group.this[0]'";
    let commands =
        format!("state rm {address} && terraform import {address} prod:{}", GENERATED[1]);
    assert!(
        edit.manual_import().is_some() && edit.notes()[0].ends_with(&commands),
        "{:?}",
        edit.notes()
    );

    let resource = Folder::with(&GROUP.replace("name = \"web\"", "name_prefix = \"web-\""));
    for folder in [&module, &resource] {
        let refusal =
            folder.plan(&PoolChange { new_name: "web-2".into(), ..change.clone() }).err().unwrap();
        assert!(refusal.reason.contains("26 digits"), "{refusal:?}");
    }
    let changed = resource.changed(&change);
    assert!(
        changed.contains("to = aws_eks_node_group.this_2") && !changed.contains("prefix"),
        "{changed}"
    );
}

#[test]
fn the_azure_modules_are_known_by_their_inputs() {
    let (aks_module, verified) =
        ("Azure/aks/azurerm", "Azure/avm-res-containerservice-managedcluster/azurerm");
    let pool = |key: &str, count: &str| {
        format!("{key} = {{\nname = \"web\"\nvm_size = \"small\"\n{count} = 1\n}}")
    };
    let pools = |key: &str, count: &str| format!("{key} = {{\n{}\n}}", pool("a", count));
    for (source, inputs, name, [size, count]) in [
        (aks_module, String::new(), "nodepool", ["agents_size", "agents_count"]),
        (aks_module, pools("node_pools", "node_count"), "web3fa9", ["vm_size", "node_count"]),
        (verified, pool("default_node_pool", "node_count"), "web", ["vm_size", "node_count"]),
        (verified, pool("default_agent_pool", "count_of"), "web", ["vm_size", "count_of"]),
        (verified, pools("agent_pools", "count_of"), "web", ["vm_size", "count_of"]),
    ] {
        let (folder, change) = (call(source, &inputs), named(name, aks()));
        let renamed = folder.plan(&PoolChange { new_name: "other".into(), ..change.clone() });
        assert!(renamed.err().unwrap().reason.contains("ties other resources"));
        assert_eq!(
            folder.changed(&change),
            format!("main.tf: {size} = \"large\"\nmain.tf: {count} = 3\n")
        );
    }
}

#[test]
fn the_gke_module_counts_per_zone() {
    let inputs = "name = \"prod\"\nnode_pools = [\n{ name = \"db\" },\n{ name = \"web\", machine_type = \"small\", min_count = 1, max_count = 2 },\n]";
    let folder =
        call("terraform-google-modules/kubernetes-engine/google//modules/private-cluster", inputs);
    assert_eq!(
        folder.changed(&PoolChange { bounds: Some((3, 9)), ..named("web", gke()) }),
        "main.tf: { name = \"web\", machine_type = \"large\", min_count = 1, max_count = 3 },\n"
    );
    folder.remove(Provider::Gke).unwrap().save().unwrap();
    assert!(folder.read("main.tf").contains("[\n{ name = \"db\" },\n]"));
}

#[test]
fn a_gke_pool_gets_the_initial_count_that_it_was_created_with() {
    let pool = indoc! {r#"
        resource "google_container_node_pool" "web" {
          name               = "web"
          initial_node_count = 1
          autoscaling {
            min_node_count = 1
            max_node_count = 2
          }
          node_config {
            machine_type = "small"
          }
        }
    "#};
    let change =
        PoolChange { bounds: Some((3, 10)), disk_type: Some("hyperdisk-balanced".into()), ..gke() };
    let changed = Folder::with(pool).changed(&change);
    for line in [
        "initial_node_count = 2",
        "machine_type = \"large\"",
        "disk_type = \"hyperdisk-balanced\"",
        ": max_node_count = null",
        "total_max_node_count = 10",
        "id = \"shop/europe-west1/prod/web2\"",
    ] {
        assert!(changed.contains(line), "{changed}");
    }
}

#[test]
fn a_size_in_a_launch_template_is_edited_there() {
    let group = |version: &str| {
        let template =
            format!("launch_template {{\nid = aws_launch_template.a.id\nversion = {version}\n}}");
        GROUP.replace("instance_types  = [\"small\"]", &template)
    };
    let template = indoc! {r#"
        resource "aws_launch_template" "a" {
          instance_type = "small"
          block_device_mappings {
            ebs { volume_size = 20 }
          }
        }
    "#};
    let with = |groups: &str| Folder::with(groups).and("template.tf", template);
    let (latest, change) = (
        group("aws_launch_template.a.latest_version"),
        PoolChange { disk_gib: Some(80), ..size_only(eks()) },
    );
    assert_eq!(
        with(&latest).changed(&change),
        "template.tf: instance_type = \"large\"\ntemplate.tf: ebs { volume_size = 80 }\n"
    );

    let second = latest.replace("this", "db").replace("web", "db");
    for (groups, reason) in
        [(group("3"), "latest_version"), (latest + &second, "nodes of aws_eks_node_group.db")]
    {
        let refusal = with(&groups).plan(&change).err().unwrap();
        assert!(refusal.reason.contains(reason), "{refusal:?}");
    }
}

#[test]
fn an_eksctl_config_keeps_its_style() {
    let config = indoc! {r#"
        kind: ClusterConfig
        metadata: {name: prod}
        managedNodeGroups:
          - name: web # shop
            instanceTypes:
            - m5.large
            - m5a.large
            desiredCapacity: 2
          - name: "db"
            instanceType: 'm5.large'
    "#};
    let folder = || Folder::with("").and("cluster.yaml", config).at("cluster.yaml", &[]);
    let (web, db, removed) = (folder(), folder(), folder());
    web.edit(&PoolChange { size: "a.x,b.x,c.x".into(), disk_gib: Some(80), ..eks() });
    let expected = config
        .replace("web", "web2")
        .replace("m5.large\n    - m5a.large", "a.x\n    - b.x\n    - c.x")
        .replace(": 2", ": 3\n    volumeSize: 80");
    assert_eq!(web.read("cluster.yaml"), expected);
    assert_eq!(db.changed(&named("db", eks())), "cluster.yaml: instanceType: 'large'\n");
    removed.remove(Provider::Eks).unwrap().save().unwrap();
    assert!(removed.read("cluster.yaml").contains("managedNodeGroups:\n  - name: \"db\""));
}
