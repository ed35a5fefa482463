//! Terraform edits that are not safe, and input that is not Terraform.

use std::process::Command;
use std::{env, fs};

use refit_files::terraform::{Edit, PoolChange};

use crate::terraform::{CLUSTER, EXTRA, Folder, GROUP, aks, eks, size_only, sized_by};

const VARIABLE: &str = "variable \"size\" { default = \"small\" }";

#[track_caller]
fn assert_refused(folder: &Folder, change: &PoolChange, place: &str, reason: &str) {
    let refusal = folder.plan(change).err().unwrap_or_else(|| panic!("not refused: {reason}"));
    assert!(refusal.place.ends_with(place) && refusal.reason.contains(reason), "{refusal:?}");
    assert!(refusal.manual_edit.contains("\"large\"") && !refusal.manual_edit.contains('\n'));
}

#[test]
fn values_that_are_shared_or_computed_are_refused() {
    let map = "locals { m = { a = \"small\" } }";
    for (size, rest, line, reason) in [
        ("var.size", format!("{VARIABLE}\nlocals {{ x = \"a${{var.size}}\" }}"), 11, "also used"),
        ("local.m.a", format!("{map}\nlocals {{ x = values(local.m) }}"), 11, "also used"),
        ("local.m.a", format!("{map}\nlocals {{ x = local.m[var.k] }}"), 11, "also used"),
        ("local.m.b", map.into(), 10, "left out"),
        ("local.m[var.k]", map.into(), 6, "computed"),
        ("lower(\"S\")", String::new(), 6, "computed"),
        ("\"x${var.size}\"", VARIABLE.into(), 6, "computed"),
        ("var.size", "variable \"size\" {}".into(), 6, "no single value"),
        ("local.a", "locals { a = local.a }".into(), 10, "circle"),
        ("local.a", "locals { a = \"${local.a}${local.a}\" }".into(), 10, "computed"),
    ] {
        let folder = Folder::with(&sized_by(size, &rest));
        assert_refused(&folder, &aks(), &format!("main.tf:{line}"), reason);
    }
}

#[test]
fn files_that_may_override_the_edit_are_refused() {
    let with = |name, text| Folder::with(&sized_by("var.size", VARIABLE)).and(name, text);
    for (name, text, reason) in [
        ("prod.tfvars", "size = \"x\"", "-var-file"),
        ("envs/prod/terraform.tfvars.json", "{\"size\": \"x\"}", "-var-file"),
        ("size_override.tf", VARIABLE, "override"),
        ("more.tf.json", "{}", ".tf.json"),
        ("main.tofu", "", ".tofu"),
    ] {
        assert_refused(&with(name, text), &aks(), ":1", reason);
    }
    for (name, text) in [("prod.tfvars", "other = 1"), ("override.tf", "terraform {}")] {
        assert!(with(name, text).edit(&aks()).contains("large"));
    }
}

#[test]
fn a_variable_from_the_environment_is_refused() {
    if env::var_os("TF_VAR_size").is_some() {
        let folder = Folder::with(&sized_by("var.size", VARIABLE));
        return assert_refused(&folder, &aks(), "main.tf:10", "TF_VAR_size");
    }
    // A process of its own, as the environment is shared with the other tests.
    let mut child = Command::new(env::current_exe().unwrap());
    child.arg("a_variable_from_the_environment_is_refused").env("TF_VAR_size", "x");
    let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn pools_that_cannot_be_edited_are_refused() {
    let adding = |text: &str, line: &str| text.replacen("{\n", &format!("{{\n{line}\n"), 1);
    let template = adding(GROUP, "launch_template {}");
    let system = adding(&EXTRA.replace("web", "other"), "mode = \"System\"");
    for (text, change, reason) in [
        (adding(EXTRA, "for_each = var.pools"), aks(), "for_each"),
        (adding(GROUP, "count = 1"), eks(), "count"),
        (CLUSTER.replace("default_node_pool", "dynamic \"default_node_pool\""), aks(), "dynamic"),
        (GROUP.replace("scaling_config", "dynamic \"scaling_config\""), eks(), "dynamic"),
        (GROUP.replace("group_name", "group_name_prefix"), eks(), "generated"),
        ("module \"aks\" {}".into(), aks(), "inside a module"),
        (GROUP.into(), aks(), "no resource"),
        (GROUP.into(), PoolChange { cluster: Some("test".into()), ..eks() }, "no resource"),
        (format!("{EXTRA}{}", EXTRA.replace("web", "web2")), aks(), "both"),
        (template.replace("instance_types", "# "), eks(), "launch template"),
        (template.clone(), PoolChange { disk_gib: Some(9), ..eks() }, "launch template"),
        (adding(EXTRA, "temporary_name_for_rotation = \"web2\""), aks(), "temporary_name"),
        (format!("{CLUSTER}{system}"), aks(), "--keep-name"),
        (EXTRA.into(), PoolChange { bounds: Some((1, 2)), ..aks() }, "autoscaling is off"),
    ] {
        assert_refused(&Folder::with(&text), &change, "", reason);
    }
    assert!(Folder::with(&template).edit(&eks()).contains("large"));
    assert!(Folder::with(&format!("{CLUSTER}{system}")).edit(&size_only(aks())).contains("large"));
}

#[test]
fn a_called_module_is_not_taken_for_a_root() {
    let folder =
        Folder::with("module \"a\" { source = \"./modules/a\" }").and("modules/a/main.tf", EXTRA);
    let refusal = Edit::plan(&folder.0.path().join("modules/a"), &aks()).unwrap().err().unwrap();
    assert!(refusal.reason.contains("module called from here"), "{refusal:?}");
}

#[cfg(unix)]
#[test]
fn a_file_shared_through_a_link_is_refused() {
    let (common, folder) = (Folder::with(EXTRA), Folder::with(""));
    let (target, link) = (common.0.path().join("main.tf"), folder.0.path().join("pool.tf"));
    std::os::unix::fs::symlink(target, link).unwrap();
    assert_refused(&folder, &aks(), "pool.tf:1", "link");
}

#[test]
fn the_manual_edit_is_spelled_out() {
    let refusal = Folder::with(&GROUP.replace("[\"small\"]", "f()")).plan(&eks()).err().unwrap();
    assert_eq!(
        refusal.manual_edit,
        "in aws_eks_node_group.this, set node_group_name = \"web2\", instance_types = [\"large\"], \
         desired_size = 3; then run `terraform state rm` on its address and `terraform import` it \
         with the id \"prod:web2\""
    );
}

#[test]
fn bad_input_is_an_error_that_does_not_quote_it() {
    for (name, text) in [
        ("bad.tf", "a = 1\nb = hunter2 hunter2\n".to_owned()),
        ("terraform.tfvars.json", "{\n\"a\": hunter2}".to_owned()),
        ("deep.tf", format!("\na = {}", "[".repeat(100_000))),
        ("deep.auto.tfvars.json", format!("\n{}", "[".repeat(100_000))),
    ] {
        let folder = Folder::with(CLUSTER).and(name, &text);
        let error = Edit::plan(folder.0.path(), &aks()).err().unwrap().to_string();
        assert!(error.contains(&format!("{name}:2")) && !error.contains("hunter2"), "{error}");
    }
    assert!(Edit::plan(&Folder::with("").0.path().join("missing"), &aks()).is_err());
}

#[test]
fn damaged_files_never_cause_a_panic() {
    let whole = format!("{EXTRA}a = <<-E\n é${{b.c}}\n E\nb = -1\n");
    let folder = Folder::with("");
    for number in ["-9223372036854775808", "-18446744073709551615", "1e999", "-1e999"] {
        let _ = Edit::plan(Folder::with(&EXTRA.replace('5', number)).0.path(), &aks());
    }
    for (at, _) in whole.char_indices() {
        let (head, tail) = whole.split_at(at);
        let insertions = ["é", "\"", "\r", "\n", "}", "${", "/**/", "e999", "9223372036854775808"];
        let damaged = insertions.map(|piece| format!("{head}{piece}{tail}"));
        for text in damaged.iter().map(String::as_str).chain([head]) {
            fs::write(folder.0.path().join("main.tf"), text).unwrap();
            if let Ok(Ok(edit)) = Edit::plan(folder.0.path(), &aks()) {
                assert!(edit.diff().contains("large"), "{text}");
            }
        }
    }
}
