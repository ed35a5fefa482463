//! After a migration, real Terraform with the real providers has nothing to do but import.

use std::fs;

use indoc::formatdoc;
use refit_testkit::{Provider, Terraform};

use super::fixture::PoolFixture;

/// Takes the fixture's pool into the state, migrates it, and returns the plan that follows.
fn plan_after_migration(
    fixture: &PoolFixture,
    provider: Provider,
    main: &str,
    [to, id]: [&str; 2],
) -> String {
    let terraform = Terraform::new(&fixture.cloud, provider).unwrap();
    terraform.write("main.tf", main);
    terraform.write("adopt.tf", &format!("import {{\n  to = {to}\n  id = \"{id}\"\n}}\n"));
    let adopted = terraform.run("apply -auto-approve");
    assert!(adopted.contains("1 imported, 0 added, 0 changed, 0 destroyed"), "{adopted}");
    fs::remove_file(terraform.folder().join("adopt.tf")).unwrap();

    let folder = terraform.folder();
    fixture
        .refit(&format!("{} --count 2 --terraform {}", fixture.migration(), folder.display()))
        .exits(0);
    assert_eq!(fixture.cloud.creations(), [&*fixture.new]);
    terraform.run("plan")
}

#[track_caller]
fn assert_only_imports(plan: &str, address: &str) {
    assert!(plan.contains(&format!("# {address} will be imported")), "{plan}");
    assert!(plan.contains("Plan: 1 to import, 0 to add, 0 to change, 0 to destroy."), "{plan}");
}

#[test]
fn the_aws_provider_plans_only_the_import() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::with(&cluster, Provider::Eks, 0, |pool| pool.bounds(0, 1));
    let (old, live) = (&fixture.old, &fixture.cloud.pools()[&fixture.old]);
    let [name, role, subnets, labels, tags, types] =
        ["clusterName", "nodeRole", "subnets", "labels", "tags", "instanceTypes"]
            .map(|key| &live[key]);
    let main = formatdoc! {r#"
        variable "types" {{ default = {types} }}

        resource "aws_eks_node_group" "this" {{
          cluster_name    = {name}
          node_group_name = "{old}"
          node_role_arn   = {role}
          subnet_ids      = {subnets}
          labels          = {labels}
          tags            = {tags}
          instance_types  = var.types

          scaling_config {{
            desired_size = 0
            min_size     = 0
            max_size     = 1
          }}
        }}
    "#};
    let id = format!("{}:{old}", name.as_str().unwrap());
    let plan =
        plan_after_migration(&fixture, Provider::Eks, &main, ["aws_eks_node_group.this", &id]);
    assert_only_imports(&plan, &format!("aws_eks_node_group.this_{}", fixture.new));
}

#[test]
fn the_azurerm_provider_plans_only_the_import() {
    let cluster = elastic_cluster!();
    let fixture = PoolFixture::new(&cluster, Provider::Aks, 0);
    let (old, live) = (&fixture.old, &fixture.cloud.pools()[&fixture.old]);
    let id = live["id"].as_str().unwrap();
    let (cluster_id, _) = id.split_once("/agentPools").unwrap();
    let [size, subnet, labels, tags, version] =
        ["vmSize", "vnetSubnetID", "nodeLabels", "tags", "orchestratorVersion"]
            .map(|key| &live["properties"][key]);
    let main = formatdoc! {r#"
        locals {{
          pools = {{ {old} = {{ size = {size}, nodes = 0 }} }}
        }}

        resource "azurerm_kubernetes_cluster_node_pool" "pool" {{
          for_each = local.pools

          name                  = each.key
          kubernetes_cluster_id = "{cluster_id}"
          vm_size               = each.value.size
          node_count            = each.value.nodes
          orchestrator_version  = {version}
          vnet_subnet_id        = {subnet}
          node_labels           = {labels}
          tags                  = {tags}

          upgrade_settings {{
            max_surge = "33%"
          }}
        }}
    "#};
    let address = |name| format!("azurerm_kubernetes_cluster_node_pool.pool[\"{name}\"]");
    let plan = plan_after_migration(&fixture, Provider::Aks, &main, [&address(old), id]);
    assert_only_imports(&plan, &address(&fixture.new));
}
