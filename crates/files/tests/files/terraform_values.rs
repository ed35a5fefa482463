//! Following a value through expressions to the place that decides it for one pool.

use std::fs;

use indoc::{formatdoc, indoc};
use refit_files::terraform::{PoolChange, Provider};

use crate::terraform::{EXTRA, Folder, GROUP, aks, eks, size_only, sized_by};

const KIND: &str = "azurerm_kubernetes_cluster_node_pool";

fn repeated(meta: &str, name: &str, size: &str, rest: &str) -> String {
    formatdoc! {r#"
        resource "{KIND}" "pool" {{
          {meta}
          name       = {name}
          vm_size    = {size}
          node_count = 5
        }}
        {rest}
    "#}
}

#[test]
fn the_literal_that_decides_this_pool_alone_is_the_one_edited() {
    let each = "for_each = local.pools";
    for (meta, name, size, locals, expected) in [
        (
            each,
            "each.key",
            "each.value",
            r#"pools = { web = "small", db = "small" }"#,
            r#"pools = { web = "large", db = "small" }"#,
        ),
        (
            each,
            "each.key",
            r#"lookup(each.value, "size", "small")"#,
            "pools = { web = { a = 1 }, db = {} }",
            r#"pools = { web = { a = 1, size = "large" }, db = {} }"#,
        ),
        (
            each,
            "each.key",
            r#"try(each.value.size, "small")"#,
            "pools = { web = { a = 1 } }",
            r#"pools = { web = { a = 1, size = "large" } }"#,
        ),
        (
            each,
            "each.key",
            r#"coalesce(each.value.size, "small")"#,
            "pools = { web = { size = null } }",
            r#"pools = { web = { size = "large" } }"#,
        ),
        (
            each,
            "each.key",
            r#"merge({ size = "small" }, each.value).size"#,
            "pools = { web = { a = 1 }, db = {} }",
            r#"pools = { web = { a = 1, size = "large" }, db = {} }"#,
        ),
        (
            each,
            "each.key",
            r#""l${each.value}""#,
            r#"pools = { web = "ittle", db = "ittle" }"#,
            r#"pools = { web = "arge", db = "ittle" }"#,
        ),
        (
            "for_each = { for pool in local.pools : pool.id => pool if pool.on }",
            "each.key",
            "each.value.size",
            r#"pools = [{ id = "web", on = false, size = "a" }, { id = "web", on = true, size = "b" }]"#,
            r#"pools = [{ id = "web", on = false, size = "a" }, { id = "web", on = true, size = "large" }]"#,
        ),
        (
            "count = length(local.pools)",
            "local.pools[count.index][0]",
            "element(local.pools, count.index)[1]",
            r#"pools = [["db", "small"], ["web", "small"]]"#,
            r#"pools = [["db", "small"], ["web", "large"]]"#,
        ),
        (
            "",
            r#""web""#,
            "local.pools.on ? local.pools.a : local.pools.b",
            r#"pools = { on = false, a = "x", b = "x" }"#,
            r#"pools = { on = false, a = "x", b = "large" }"#,
        ),
    ] {
        let folder = Folder::with(&repeated(meta, name, size, &format!("locals {{\n{locals}\n}}")));
        assert_eq!(folder.changed(&size_only(aks())), format!("main.tf: {expected}\n"), "{size}");
    }
}

#[test]
fn a_value_that_something_else_needs_is_left_and_the_pool_gets_its_own() {
    let main = sized_by("var.size", "variable \"size\" { default = \"small\" }");
    for user in [
        "var.size",
        "md5(var.size)",
        "\"%{ for it in [var.size] }${it}%{ endfor }\"",
        "[for x in data.a.b.c : var.size]",
        "\"%{ if data.a.b.c }${var.size}%{ endif }\"",
    ] {
        let folder =
            Folder::with(&main).and("vm.tf", &format!("resource \"vm\" \"a\" {{ size = {user} }}"));
        let edit = folder.plan(&size_only(aks())).unwrap();
        assert!(edit.notes()[0].contains("would also change size of vm.a"), "{:?}", edit.notes());
        assert_eq!(folder.changed(&size_only(aks())), "main.tf: vm_size = \"large\"\n");
    }
}

#[test]
fn an_interpolated_name_changes_at_its_end_and_a_shared_count_stays() {
    let main = GROUP
        .replace("= \"web\"", "= \"${var.env}-web\"")
        .replace("= 5", "= var.n")
        .replace("= 1", "= var.n")
        + "variable \"env\" { default = \"prod\" }\nvariable \"n\" { default = 2 }\n";
    let change = PoolChange { old_name: "prod-web".into(), new_name: "prod-web2".into(), ..eks() };
    let changed = Folder::with(&main).changed(&change);
    for line in
        ["node_group_name = \"${var.env}-web2\"", "desired_size = 3", "id = \"prod:prod-web2\""]
    {
        assert!(changed.contains(line) && !changed.contains("variable"), "{changed}");
    }
    let both = Folder::with(&main).changed(&PoolChange { bounds: Some((3, 9)), ..change });
    assert!(
        both.contains("variable \"n\" { default = 3 }") && !both.contains("_size = 3"),
        "{both}"
    );
}

fn with_values(name: &str, rest: &str) -> Folder {
    let variable = indoc! {r#"
        variable "pools" {
          type = map(object({ name = optional(string), size = optional(string, "small") }))
        }
    "#};
    Folder::with(&repeated(
        "for_each = var.pools",
        name,
        "each.value.size",
        &format!("{variable}{rest}"),
    ))
}

#[test]
fn a_renamed_entry_is_imported_at_its_new_key() {
    let change = PoolChange { count: 5, ..aks() };
    let import = |key: &str| {
        format!(
            "main.tf: import {{\nmain.tf: to = {KIND}.pool[\"{key}\"]\nmain.tf: id = \"/clusters/prod/agentPools/web2\"\n"
        )
    };
    let by_key = with_values("each.key", "")
        .and("terraform.tfvars", "pools = {\n  web = { size = \"small\" }\n  db  = {}\n}\n");
    assert_eq!(
        by_key.changed(&change),
        import("web2") + "terraform.tfvars: web2 = { size = \"large\" }\n"
    );

    let by_name = with_values("each.value.name", "")
        .and("terraform.tfvars.json", r#"{"pools": {"a": {"name": "web"}, "b": {"name": "db"}}}"#);
    let values = r#"{"pools": {"a_web2": {"name": "web2", "size": "large"}, "b": {"name": "db"}}}"#;
    assert_eq!(
        by_name.changed(&change),
        format!("{}terraform.tfvars.json: {values}\n", import("a_web2"))
    );
}

#[test]
fn a_key_that_something_else_needs_is_not_renamed() {
    for (rest, reason) in [
        (
            "resource \"subnet\" \"each\" { for_each = var.pools }",
            "also destroy subnet.each[\"web\"]",
        ),
        (&*format!("output \"id\" {{ value = {KIND}.pool[lower(\"WEB\")].id }}"), "is used here"),
    ] {
        let folder =
            with_values("each.key", rest).and("terraform.tfvars", "pools = { web = {}, db = {} }");
        let refusal = folder.plan(&aks()).err().unwrap();
        assert!(
            refusal.place.ends_with("main.tf:10") && refusal.reason.contains(reason),
            "{refusal:?}"
        );
        assert!(folder.changed(&size_only(aks())).contains("large"));
    }
}

#[test]
fn an_emptied_entry_is_deleted() {
    let values = "pools = {\n  web = {\n    size = \"hunter2\"\n  }\n  db = {}\n}\n";
    let folder = with_values("each.key", "").and("terraform.tfvars", values);
    let edit = folder.remove(Provider::Aks).unwrap();
    assert!(!edit.diff().contains("hunter2"));
    edit.save().unwrap();
    assert_eq!(folder.read("terraform.tfvars"), "pools = {\n  db = {}\n}\n");

    let names = repeated("for_each = toset([\"web\", \"db\"])", "each.key", "\"small\"", "");
    let folder = Folder::with(&names);
    folder.remove(Provider::Aks).unwrap().save().unwrap();
    assert_eq!(folder.read("main.tf"), names.replace("\"web\", ", ""));
}

#[test]
fn values_in_a_yaml_file_are_followed() {
    let main = repeated(
        "for_each = yamldecode(file(\"${path.module}/pools.yaml\"))",
        "each.key",
        "each.value.size",
        "",
    );
    let pools = "db: &usual\n  size: small # why\nweb:\n  <<: *usual\n  spot: true\n";
    let folder = Folder::with(&main).and("pools.yaml", pools);
    folder.edit(&size_only(aks()));
    assert_eq!(folder.read("pools.yaml"), format!("{pools}  size: large\n"));
}

#[test]
fn nothing_sensitive_is_shown_or_copied() {
    let secrets =
        "variable \"secret\" { sensitive = true }\nvariable \"size\" {}\nvariable \"token\" {}\n";
    let values = "token = \"hunter2\"\nsecret = \"hunter2\"\nsize = [\"small\"]";
    let group = GROUP.replace("[\"small\"]", "var.size");
    for key in ["\"prod\"", "= \"web\"", "var.size", "= 5"] {
        let used =
            group.replace(key, if key.starts_with('=') { "= var.secret" } else { "var.secret" });
        let folder = Folder::with(&format!("{used}{secrets}")).and("terraform.tfvars", values);
        let said = match folder.plan(&eks()) {
            Ok(edit) => format!("{}{:?}", edit.diff(), edit.notes()),
            Err(refusal) => format!("{refusal:?}"),
        };
        let expected = if key == "\"prod\"" { "<CLUSTER>:web2" } else { "var.secret is sensitive" };
        assert!(said.contains(expected) && !said.contains("hunter2"), "{said}");
    }
}

#[test]
fn a_rerun_completes_an_edit_that_was_cut_short_after_any_file() {
    let pool = EXTRA.replace("= \"web\"", "= var.name").replace("\"small\"", "local.size");
    let fresh = || {
        Folder::with(
            "variable \"name\" {}\nmodule \"a\" {\n  source = \"./a\"\n  name = var.name\n}\n",
        )
        .and("terraform.tfvars", "name = \"web\"\n")
        .and(
            "a/a.tf",
            &format!("output \"a\" {{ value = {KIND}.web.id }}\nvariable \"name\" {{}}\n"),
        )
        .and("a/pool.tf", &pool)
        .and("a/z.tf", &format!("locals {{\n  size = \"small\"\n  id = {KIND}.web.id\n}}\n"))
    };
    let all = |folder: &Folder| {
        ["main.tf", "terraform.tfvars", "a/a.tf", "a/pool.tf", "a/z.tf"]
            .map(|name| folder.read(name))
    };
    let whole = fresh();
    whole.edit(&aks());
    for saved in 1..5 {
        let folder = fresh();
        let changes = folder.plan(&aks()).unwrap().changes();
        assert_eq!(changes.len(), 5);
        changes[..saved].iter().for_each(|change| fs::write(&change.path, &change.after).unwrap());
        folder.edit(&aks());
        assert_eq!(all(&folder), all(&whole), "after {saved} files");
    }
}
