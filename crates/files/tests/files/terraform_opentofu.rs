//! Edits judged by the real `tofu`. No provider is downloaded: `terraform_data` stands in for pools.

use std::path::PathBuf;
use std::process::Command;

use indoc::indoc;
use refit_files::terraform::{Destruction, PoolChange, check_plan};
use refit_testkit::{Tool, skip, tool};
use serde_json::Value;

use crate::saved;
use crate::terraform::{CLUSTER, EXTRA, Folder, GROUP, aks, eks, size_only, sized_by};

struct Tofu(PathBuf);

impl Tofu {
    fn find() -> Option<Self> {
        let found = tool(Tool::OpenTofu);
        found.inspect_err(|why| skip("checks with OpenTofu", &format!("{why:#}"))).ok().map(Self)
    }

    #[track_caller]
    fn run(&self, folder: &Folder, arguments: &str) -> String {
        let (_home, settings) = saved("");
        let mut tofu = Command::new(&self.0);
        tofu.args(arguments.split(' ')).current_dir(&folder.0).env_clear();
        tofu.env("CHECKPOINT_DISABLE", "1").env("TF_CLI_CONFIG_FILE", &settings);
        let output = tofu.env("HOME", folder.0.path()).output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        assert!(output.status.success(), "tofu {arguments}: {out}{errors}");
        out
    }

    fn plan(&self, folder: &Folder) -> (Value, Vec<Destruction>) {
        self.run(folder, "plan -input=false -out=plan");
        let json = self.run(folder, "show -json plan");
        (serde_json::from_str(&json).unwrap(), check_plan(&saved(&json).1).unwrap())
    }
}

/// The same addresses, imports and removals, on the built-in resource type.
fn without_provider(text: &str) -> String {
    let is_setting =
        |line: &&str| ["name ", "vm_size ", "node_count "].iter().any(|key| line.contains(key));
    let lines: Vec<_> = text.lines().filter(|line| !is_setting(line)).collect();
    lines.join("\n").replace("azurerm_kubernetes_cluster_node_pool", "terraform_data") + "\n"
}

#[test]
fn formatted_files_stay_formatted() {
    let Some(tofu) = Tofu::find() else { return };
    for (text, change) in [(CLUSTER, aks()), (EXTRA, aks()), (GROUP, eks())] {
        let folder = Folder::with(text);
        folder.edit(&PoolChange { disk_gib: Some(128), ..change });
        tofu.run(&folder, "fmt -check");
    }
}

#[test]
fn the_value_that_wins_is_the_one_edited_and_text_stays_text() {
    let Some(tofu) = Tofu::find() else { return };
    let size = "a\"b\\ ${x} $${y} %{ if z } %%{ é\n$";
    let variable = "variable \"size\" { default = \"small\" }\n";
    let (hcl, json) = ("size = \"small\"\n", "{ \"size\": \"small\" }\n");
    let sources = [
        ("variables.tf", variable),
        ("terraform.tfvars", hcl),
        ("terraform.tfvars.json", json),
        ("a.auto.tfvars.json", json),
        ("b.auto.tfvars", hcl),
    ];
    for winner in 0..sources.len() {
        let main = Folder::with(&sized_by("var.size", ""));
        let folder = sources[..=winner].iter().fold(main, |so_far, (n, t)| so_far.and(n, t));
        folder.edit(&PoolChange { size: size.into(), ..size_only(aks()) });
        for (name, text) in &sources[..winner] {
            assert_eq!(folder.read(name), *text);
        }
        let (plan, _) = tofu.plan(&folder.and("main.tf", "output \"size\" { value = var.size }"));
        assert_eq!(plan["planned_values"]["outputs"]["size"]["value"], size);
    }
}

#[test]
fn state_follows_a_pool_through_two_migrations_with_nothing_destroyed() {
    let Some(tofu) = Tofu::find() else { return };
    let kind = "azurerm_kubernetes_cluster_node_pool";
    let folder = Folder::with(&format!(
        "{EXTRA}output \"id\" {{ value = {kind}.web.id }}\n\
         moved {{\n  from = {kind}.first\n  to = {kind}.web\n}}\n"
    ));
    // The move is still pending when the first migration is applied.
    let mut live = Folder::with("resource \"terraform_data\" \"first\" {}");
    tofu.run(&live, "apply -auto-approve");
    for (old, new) in [("web", "web2"), ("web2", "web")] {
        let edited =
            folder.edit(&PoolChange { old_name: old.into(), new_name: new.into(), ..aks() });
        live = live.and("main.tf", &without_provider(&edited));
        assert_eq!(tofu.plan(&live).1, []);
        tofu.run(&live, "apply plan");
        assert_eq!(tofu.run(&live, "output -raw id"), format!("/clusters/prod/agentPools/{new}"));
        assert_eq!(tofu.run(&live, "state list").lines().count(), 1);
    }
}

#[test]
fn an_import_to_an_address_in_state_is_skipped() {
    let Some(tofu) = Tofu::find() else { return };
    let live = Folder::with(&without_provider(EXTRA));
    tofu.run(&live, "apply -auto-approve");
    let live = live.and("import.tf", "import {\n  to = terraform_data.web\n  id = \"new\"\n}\n");
    assert_ne!(tofu.plan(&live).0["resource_changes"][0]["change"]["after"]["id"], "new");
}

#[test]
fn a_real_plan_shows_its_destructions_and_real_state_is_no_plan() {
    let Some(tofu) = Tofu::find() else { return };
    let live = Folder::with("resource \"terraform_data\" \"a\" { triggers_replace = 1 }")
        .and("b.tf", "resource \"terraform_data\" \"b\" {}");
    tofu.run(&live, "apply -auto-approve");
    assert!(check_plan(&saved(tofu.run(&live, "show -json")).1).is_err());

    let changed = live.read("main.tf").replace('1', "2");
    let live = live.and("main.tf", &changed).and("b.tf", "");
    let expected = [("terraform_data.a", true), ("terraform_data.b", false)]
        .map(|(address, replaces)| Destruction { address: address.into(), replaces });
    assert_eq!(tofu.plan(&live).1, expected);
    assert!(check_plan(&live.0.path().join("plan")).is_err());
}

#[test]
fn expressions_have_the_values_that_tofu_gives_them() {
    let Some(tofu) = Tofu::find() else { return };
    let declarations = indoc! {r#"
        variable "pools" {
          type = map(object({ n = optional(string, 4), zones = optional(set(string)) }))
          default = { b = { zones = ["2", "1", "2"], extra = 1 }, a = { n = 7 } }
        }
        locals {
          list = [{ k = "x", v = 1 }, { k = "y", v = 2 }, { k = "x", v = 3 }]
          text = <<-END
            one ${var.pools.a.n}
              two
          END
        }
    "#};
    let expressions = [
        r#"1 + 2 * 3 == 7 && 10 - 4 - 3 == 3 || false ? "yes" : "no""#,
        r#""${7 / 2}-${7 % 4}-${-(1 + 1)}-${!true}-${"2" + 1}""#,
        r#""${var.pools.a.n == 7}${var.pools.b.n == "4"}${var.pools.a.zones == null}""#,
        r#"join("", [for key, zone in var.pools.b.zones : "${key}${zone}"])"#,
        r#"join("-", concat(keys(var.pools), keys(var.pools.b), values(var.pools)[*].n))"#,
        r#"join("", { for it in local.list : it.k => it.v... if it.v > 0 }["x"])"#,
        r#"join("", distinct(flatten([local.list.*.k, [["z"]], compact(["", "w"])])))"#,
        r#"try(var.pools.c.n, local.list[5].k, lookup(merge({ a = 1 }, null, { a = 2 }), "a", 3))"#,
        r#"coalesce(null, "", element(["p", "q"], 3), "r")"#,
        r#""${can(var.pools.b.extra)}${contains(range(1, 4), 3)}${length(var.pools)}""#,
        r#"format("%s-%d", upper(substr("abcdef", 1, 3)), max([1, 9, 2]...))"#,
        r#"replace(trimsuffix(lower(" A.b.C "), " "), ".", one(split("/", "_")))"#,
        r#"zipmap(["k"], coalescelist([], tolist(toset(["v"]))))["k"]"#,
        r#""%{ for it in local.list ~} ${it.k}%{ if it.v == 2 }!%{ endif }%{ endfor }""#,
        "local.text",
    ];
    let outputs = format!(
        "output \"all\" {{ value = [for it in [\n{}\n] : tostring(it)] }}",
        expressions.join(",\n")
    );
    let (plan, _) = tofu.plan(&Folder::with(declarations).and("outputs.tf", &outputs));
    for (index, expression) in expressions.iter().enumerate() {
        let name = plan["planned_values"]["outputs"]["all"]["value"][index].as_str().unwrap();
        let pool = EXTRA.replace("= \"web\"", &format!("= {expression}"));
        let change = PoolChange { old_name: name.into(), new_name: name.into(), ..aks() };
        let planned = Folder::with(declarations).and("pool.tf", &pool).plan(&change);
        assert_eq!(planned.err(), None, "{expression} is {name:?}");
    }
}

#[test]
fn state_follows_a_pool_into_a_module_and_to_another_key() {
    let Some(tofu) = Tofu::find() else { return };
    let kind = "azurerm_kubernetes_cluster_node_pool";
    let repeated = EXTRA
        .replace("  name ", "  for_each = toset([\"web\", \"db\"])\n  name ")
        .replace("= \"web\"", "= each.key");
    for (pool, address) in [(EXTRA, "web2"), (&*repeated, "web[\"web2\"]")] {
        let folder = Folder::with("module \"a\" { source = \"./a\" }\n").and("a/main.tf", pool);
        let copy = |live: Folder| {
            let files = ["main.tf", "a/main.tf"].into_iter();
            files.fold(live, |live, name| live.and(name, &without_provider(&folder.read(name))))
        };
        let live = copy(Folder::empty());
        tofu.run(&live, "get");
        tofu.run(&live, "apply -auto-approve");
        let renamed = PoolChange { size: "small".into(), count: 5, ..aks() };
        assert!(folder.edit(&renamed).contains(&format!("to = module.a.{kind}.{address}")));
        let (plan, destructions) = tofu.plan(&copy(live));
        let changes = plan["resource_changes"].as_array().unwrap();
        let imported = changes.iter().find(|it| it["change"]["importing"].is_object()).unwrap();
        assert_eq!(imported["address"], format!("module.a.terraform_data.{address}"));
        // A real provider finds the old key's pool gone, where `terraform_data` has nothing to ask.
        assert!(
            destructions.iter().all(|it| it.address.ends_with("[\"web\"]")),
            "{destructions:?}"
        );
    }
}
