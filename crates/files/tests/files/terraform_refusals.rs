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
fn values_that_are_computed_or_unknown_are_refused() {
    let map = "locals { m = { a = \"small\" } }";
    let strict = "variable \"size\" {\n default = \"small\"\n validation { condition = var.size != \"large\" }\n}";
    for (size, rest, line, reason) in [
        ("local.m.b", map, 6, "left out"),
        ("local.m[data.a.b.c]", map, 6, "known only to Terraform"),
        ("lower(\"S\")", "", 6, "computed"),
        ("md5(\"S\")", "", 6, "does not evaluate"),
        ("var.size", "variable \"size\" {}", 10, "--var-file"),
        ("var.size", strict, 12, "validation of var.size"),
        ("local.a", "locals { a = local.a }", 10, "circle"),
        ("local.a", "locals { a = \"${local.a}${local.a}\" }", 10, "circle"),
    ] {
        let folder = Folder::with(&sized_by(size, rest));
        assert_refused(&folder, &aks(), &format!("main.tf:{line}"), reason);
    }
}

#[test]
fn a_default_that_the_live_pool_does_not_have_is_not_edited() {
    let folder = Folder::with(&sized_by("var.size", VARIABLE));
    let was = |size: &str| PoolChange { old_size: Some(size.into()), ..aks() };
    assert_refused(&folder, &was("medium"), "main.tf:10", "something else sets that");
    assert!(folder.edit(&was("SMALL")).contains("large"));
}

#[test]
fn endless_evaluation_is_cut_short() {
    let chain = |link: &str| {
        let links =
            (1..400).map(|n| format!("a{n} = {}", link.replace('@', &format!("local.a{}", n - 1))));
        format!("locals {{\na0 = \"xx\"\n{}\n}}", links.collect::<Vec<_>>().join("\n"))
    };
    for rest in [chain("[@, @]"), chain("\"${@}${@}\""), "module \"a\" { source = \"./\" }".into()]
    {
        assert_refused(&Folder::with(&sized_by("\"small\"", &rest)), &aks(), "", "too large");
    }
}

#[test]
fn files_that_may_override_the_edit_are_refused() {
    let with = |name, text| Folder::with(&sized_by("var.size", VARIABLE)).and(name, text);
    for (name, text, reason) in [
        ("prod.tfvars", "size = \"x\"", "--var-file"),
        ("envs/prod/terraform.tfvars.json", "{\"size\": \"x\"}", "--var-file"),
        ("size_override.tf", VARIABLE, "override"),
        ("more.tf.json", "{}", ".tf.json"),
        ("main.tofu", "", ".tofu"),
    ] {
        assert_refused(&with(name, text), &aks(), "", reason);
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
    let template = adding(GROUP, "launch_template { id = \"lt-1\" }");
    let system = adding(&EXTRA.replace("web", "other"), "mode = \"System\"");
    for (text, change, reason) in [
        (adding(GROUP, "count = data.a.b.c"), eks(), "address is not known"),
        (CLUSTER.replace("default_node_pool", "dynamic \"default_node_pool\""), aks(), "dynamic"),
        (GROUP.replace("scaling_config", "dynamic \"scaling_config\""), eks(), "dynamic"),
        (GROUP.replace("group_name", "group_name_prefix"), eks(), "another pool"),
        (GROUP.into(), aks(), "nothing here"),
        (GROUP.into(), PoolChange { cluster: Some("test".into()), ..eks() }, "nothing here"),
        (format!("{EXTRA}{}", EXTRA.replace("web", "web2")), aks(), "both"),
        (template.replace("instance_types", "# "), eks(), "launch template"),
        (template.clone(), PoolChange { disk_gib: Some(9), ..eks() }, "launch template"),
        (adding(EXTRA, "temporary_name_for_rotation = \"web2\""), aks(), "temporary_name"),
        (format!("{CLUSTER}{system}"), aks(), "System pool"),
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
    let root = format!("`--terraform {}`", folder.0.path().display());
    assert_refused(&folder.at("modules/a", &[]), &aks(), "main.tf:1", &root);
}

#[test]
fn a_refusal_cites_the_module_that_may_hold_the_pool() {
    let call = |name: &str| format!("module \"{name}\" {{\n  source = \"acme/{name}/aws\"\n}}\n");
    let folder =
        Folder::empty().and("ecr.tf", &call("ecr")).and("main.tf", &(call("vpc") + &call("eks")));
    assert_refused(&folder, &eks(), "main.tf:4", "inside this module");
}

#[cfg(unix)]
#[test]
fn a_file_shared_through_a_link_is_refused() {
    let (common, folder) = (Folder::with(EXTRA), Folder::with(""));
    let (target, link) = (common.0.path().join("main.tf"), folder.0.path().join("pool.tf"));
    std::os::unix::fs::symlink(target, link).unwrap();
    assert_refused(&folder, &aks(), "main.tf:2", "link");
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
        let error = Edit::plan(&folder.1, &aks()).err().unwrap().to_string();
        assert!(error.contains(&format!("{name}:2")) && !error.contains("hunter2"), "{error}");
    }
    assert!(Edit::plan(&Folder::with("").at("missing", &[]).1, &aks()).is_err());
}

#[test]
fn damaged_files_never_cause_a_panic() {
    let whole = format!("{EXTRA}a = <<-E\n é${{b.c}}\n E\nb = -1\n");
    let folder = Folder::with("");
    for number in ["-9223372036854775808", "-18446744073709551615", "1e999", "-1e999"] {
        let _ = Edit::plan(&Folder::with(&EXTRA.replace('5', number)).1, &aks());
    }
    for (at, _) in whole.char_indices() {
        let (head, tail) = whole.split_at(at);
        let insertions = ["é", "\"", "\r", "\n", "}", "${", "/**/", "e999", "9223372036854775808"];
        let damaged = insertions.map(|piece| format!("{head}{piece}{tail}"));
        for text in damaged.iter().map(String::as_str).chain([head]) {
            fs::write(folder.0.path().join("main.tf"), text).unwrap();
            if let Ok(Ok(edit)) = Edit::plan(&folder.1, &aks()) {
                assert!(edit.diff().contains("large"), "{text}");
            }
        }
    }
}
