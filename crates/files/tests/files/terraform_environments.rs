//! Files that several environments share: local modules, files of values, Terragrunt, workspaces.

use indoc::{formatdoc, indoc};
use refit_files::terraform::PoolChange;

use crate::terraform::{Folder, GROUP, eks, size_only};

/// A node group that takes its cluster and its instance types from variables.
fn module() -> String {
    GROUP.replace("\"prod\"", "var.cluster").replace("[\"small\"]", "var.types")
        + "variable \"cluster\" {}\nvariable \"types\" { default = [\"small\"] }\n"
}

fn in_prod(change: PoolChange) -> PoolChange {
    PoolChange { cluster: Some("prod".into()), count: 5, ..change }
}

fn resize() -> PoolChange {
    in_prod(size_only(eks()))
}

fn call(cluster: &str, rest: &str) -> String {
    format!(
        "module \"pool\" {{\n  source = \"../../modules/pool\"\n  cluster = \"{cluster}\"\n{rest}}}\n"
    )
}

fn callers(own: &str) -> Folder {
    Folder::empty()
        .and("modules/pool/main.tf", &module())
        .and("envs/prod/main.tf", &call("prod", own))
        .at("envs/prod", &[])
}

#[test]
fn a_local_module_gets_its_values_from_the_caller() {
    for own in ["  types = [\"tiny\"]\n", ""] {
        assert_eq!(callers(own).changed(&resize()), "envs/prod/main.tf: types = [\"large\"]\n");
    }
}

#[test]
fn a_module_is_itself_edited_only_inside_the_root_and_if_nothing_else_calls_it() {
    let inside = || {
        let root = call("prod", "").replace("../..", ".");
        Folder::with(&root).and("modules/pool/main.tf", &module())
    };
    let alone = inside().changed(&in_prod(eks()));
    assert!(alone.contains("to = module.pool.aws_eks_node_group.this_web2"), "{alone}");
    assert!(alone.contains("from = module.pool.aws_eks_node_group.this\n"), "{alone}");

    let shared = inside().and("envs/test/main.tf", &call("test", ""));
    for (folder, reason) in [(shared, "envs/test"), (callers(""), "outside the root")] {
        for change in [in_prod(eks()), PoolChange { count: 3, ..resize() }] {
            let refusal = folder.plan(&change).err().unwrap();
            assert!(refusal.place.contains("modules/pool/main.tf"), "{refusal:?}");
            assert!(refusal.reason.contains(reason), "{refusal:?}");
        }
        assert!(!folder.changed(&resize()).contains("modules/"));
    }
}

#[test]
fn a_downloaded_module_is_read_but_not_edited() {
    let list = r#"{"Modules": [{"Key": "pool", "Dir": ".terraform/modules/pool"}]}"#;
    let folder =
        Folder::with(&call("prod", "").replace("../../modules", "git::https://example.com"))
            .and(".terraform/modules/modules.json", list)
            .and(".terraform/modules/pool/main.tf", &module());
    assert!(folder.plan(&in_prod(eks())).err().unwrap().reason.contains("downloaded"));
    assert_eq!(folder.changed(&resize()), "main.tf: types = [\"large\"]\n");
}

fn by_var_file(prod: &str) -> Folder {
    Folder::with(&module())
        .and("envs/prod.tfvars", &format!("cluster = \"prod\"\n{prod}"))
        .and("envs/test.tfvars", "cluster = \"test\"\n")
        .and("envs/common.tfvars", "types = [\"usual\"]\n")
}

#[test]
fn only_the_environments_own_file_of_values_changes() {
    let (own, both) = (["envs/prod.tfvars"], ["envs/common.tfvars", "envs/prod.tfvars"]);
    for (prod, files) in [("types = [\"tiny\"]\n", &own[..]), ("", &own), ("", &both)] {
        let folder = by_var_file(prod).at("", files);
        assert_eq!(folder.changed(&resize()), "envs/prod.tfvars: types = [\"large\"]\n");
    }
    let refusal = by_var_file("").at("", &own).plan(&in_prod(eks())).err().unwrap();
    assert!(refusal.reason.contains("another environment"), "{refusal:?}");
}

#[test]
fn a_shared_file_of_values_is_left_alone_even_if_it_comes_last() {
    let folder = by_var_file("").at("", &["envs/prod.tfvars", "envs/common.tfvars"]);
    let refusal = folder.plan(&resize()).err().unwrap();
    assert!(refusal.reason.contains("test.tfvars"), "{refusal:?}");
}

#[test]
fn a_file_of_values_outside_the_root_is_shared_unless_it_has_its_name() {
    let root = |cluster: &str| module().replace("var.cluster", &format!("\"{cluster}\""));
    for (file, edited) in [("common.tfvars", "envs/prod/main.tf"), ("prod.tfvars", "prod.tfvars")] {
        let changed = Folder::empty()
            .and("envs/prod/main.tf", &root("prod"))
            .and("envs/test/main.tf", &root("test"))
            .and(file, "types = [\"usual\"]\n")
            .at("envs/prod", &[&format!("../../{file}")])
            .changed(&resize());
        assert!(changed.starts_with(edited) && changed.lines().count() == 1, "{changed}");
    }
}

#[test]
fn a_forgotten_var_file_is_named() {
    let folder = Folder::with(&module())
        .and("prod.tfvars", "cluster = \"prod\"")
        .and("a.tfvars", "cluster = \"a\"");
    let refusal = folder.plan(&resize()).err().unwrap();
    assert!(refusal.reason.contains("prod.tfvars`"), "{refusal:?}");
    assert!(folder.at("", &["prod.tfvars"]).plan(&resize()).is_ok());
}

#[test]
fn a_name_of_one_environment_is_imported_by_commands() {
    let folder = by_var_file("name = \"web\"\n")
        .and("main.tf", &(module().replace("= \"web\"", "= var.name") + "variable \"name\" {}"))
        .at("", &["envs/prod.tfvars"]);
    let edit = folder.plan(&in_prod(eks())).unwrap();
    assert!(edit.manual_import().unwrap().contains("another environment"));
    let commands = "terraform state rm aws_eks_node_group.this && \
                    terraform import -var-file=envs/prod.tfvars aws_eks_node_group.this prod:web2";
    assert!(edit.notes()[0].ends_with(commands), "{:?}", edit.notes());
    assert!(!edit.diff().contains("main.tf"));
}

#[test]
fn terragrunt_inputs_are_followed_through_includes() {
    let root = indoc! {r#"
        locals { env = read_terragrunt_config(find_in_parent_folders("env.hcl")).locals }
        terraform { source = "${get_parent_terragrunt_dir()}/../modules//pool" }
        inputs = { cluster = local.env.name, types = local.env.types }
    "#};
    let unit = "include \"root\" { path = find_in_parent_folders(\"root.hcl\") }\n\ninputs = {\n  vpc = dependency.vpc.outputs.id\n}\n";
    let env = |name: &str| format!("locals {{\n  name = \"{name}\"\n  types = [\"small\"]\n}}\n");
    let live = |root: &str| {
        let folder =
            Folder::empty().and("modules/pool/main.tf", &module()).and("live/root.hcl", root);
        let add = |folder: Folder, name| {
            folder
                .and(&format!("live/{name}/env.hcl"), &env(name))
                .and(&format!("live/{name}/eks/terragrunt.hcl"), unit)
        };
        ["prod", "test"].into_iter().fold(folder, add).at("live/prod/eks", &[])
    };
    assert_eq!(live(root).changed(&resize()), "live/prod/env.hcl: types = [\"large\"]\n");
    let shared = live(&root.replace("local.env.types", "[\"small\"]"));
    assert_eq!(shared.changed(&resize()), "live/prod/eks/terragrunt.hcl: types = [\"large\"]\n");
    let refusal = live(root).at("modules/pool", &[]).plan(&resize()).err().unwrap();
    assert!(refusal.reason.contains("live/prod/eks`"), "{refusal:?}");
}

#[test]
fn other_workspaces_keep_their_values() {
    let main = formatdoc! {r#"
        {}
        locals {{
          usual = ["small"]
          types = {{
            prod = local.usual
            test = local.usual
          }}
        }}
    "#, GROUP.replace("\"prod\"", "terraform.workspace").replace("[\"small\"]", "local.types[terraform.workspace]")};
    let refusal = Folder::with(&main).plan(&resize()).err().unwrap();
    assert!(refusal.reason.contains("TF_WORKSPACE=prod"), "{refusal:?}");
    let selected = Folder::with(&main).and(".terraform/environment", "prod");
    assert_eq!(selected.changed(&resize()), "main.tf: prod = [\"large\"]\n");
}

#[test]
fn workspaces_that_no_map_lists_share_the_files_too() {
    let selected = |main: &str| Folder::with(main).and(".terraform/environment", "prod");
    let by_name = GROUP.replace("\"prod\"", "terraform.workspace");
    let with_state = selected(GROUP).and("terraform.tfstate.d/test/terraform.tfstate", "{}");
    for (folder, other) in [(selected(&by_name), "<other>"), (with_state, "test")] {
        let refusal = folder.plan(&resize()).err().unwrap();
        assert!(refusal.reason.contains(&format!("in workspace {other}")), "{refusal:?}");
    }
    let alone = selected(&by_name).and("terraform.tfstate.d/prod/terraform.tfstate", "{}");
    assert_eq!(alone.changed(&resize()), "main.tf: instance_types = [\"large\"]\n");
}
