//! What a Terraform edit changes, and what it leaves alone.

use std::fmt::Write;
use std::fs;

use indoc::indoc;
use refit_files::terraform::{Edit, PoolChange, PoolEdit, PoolId, Provider, Refusal, Target};

pub(crate) const CLUSTER: &str = indoc! {r#"
    resource "azurerm_kubernetes_cluster" "main" {
      name = "prod"

      default_node_pool {
        name       = "web" # größe
        vm_size    = "small"
        node_count = 5
      }
    }
"#};

pub(crate) const EXTRA: &str = indoc! {r#"
    resource "azurerm_kubernetes_cluster_node_pool" "web" {
      name       = "web"
      vm_size    = "small"
      node_count = 5
    }
"#};

pub(crate) const GROUP: &str = indoc! {r#"
    resource "aws_eks_node_group" "this" {
      cluster_name    = "prod"
      node_group_name = "web"
      instance_types  = ["small"]

      scaling_config {
        desired_size = 5
        min_size     = 1
        max_size     = 9
      }
    }
"#};

pub(crate) fn aks() -> PoolChange {
    PoolChange {
        provider: Provider::Aks,
        cluster: None,
        cluster_id: Some("/clusters/prod".into()),
        old_name: "web".into(),
        new_name: "web2".into(),
        old_size: None,
        size: "large".into(),
        count: 3,
        initial_count: 3,
        zones: 1,
        bounds: None,
        disk_gib: None,
        disk_type: None,
        architecture: None,
        ami_type: None,
    }
}

pub(crate) fn eks() -> PoolChange {
    PoolChange { provider: Provider::Eks, cluster_id: None, ..aks() }
}

/// Changes nothing in the fixtures but the size.
pub(crate) fn size_only(change: PoolChange) -> PoolChange {
    PoolChange { new_name: "web".into(), count: 5, ..change }
}

pub(crate) fn sized_by(expression: &str, rest: &str) -> String {
    format!("{}{rest}\n", CLUSTER.replace("\"small\"", expression))
}

/// A repository, and what `--terraform` and `--var-file` name in it.
pub(crate) struct Folder(pub tempfile::TempDir, pub Target);

impl Folder {
    pub(crate) fn with(main: &str) -> Self {
        Self::empty().and("main.tf", main)
    }

    pub(crate) fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(".git")).unwrap();
        let target = Target { path: folder.path().to_owned(), var_files: Vec::new() };
        Self(folder, target)
    }

    pub(crate) fn at(mut self, path: &str, var_files: &[&str]) -> Self {
        self.1.path = self.0.path().join(path);
        self.1.var_files = var_files.iter().map(Into::into).collect();
        self
    }

    /// The changed lines of each file, which it names, after an edit that needs no second run.
    #[track_caller]
    pub(crate) fn changed(&self, change: &PoolChange) -> String {
        let edit = self.plan(change).unwrap();
        edit.save().unwrap();
        assert_eq!(self.plan(change).unwrap().diff(), "");
        let mut changes = edit.changes();
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        let mut report = String::new();
        for change in changes {
            let [before, after] = [change.before.unwrap(), change.after].map(String::from_utf8);
            let (before, after) = (before.unwrap(), after.unwrap());
            let name = change.path.strip_prefix(self.0.path().canonicalize().unwrap()).unwrap();
            let lines = after
                .lines()
                .filter(|line| !line.is_empty() && !before.lines().any(|old| old == *line));
            for line in lines.map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")) {
                writeln!(report, "{}: {line}", name.display()).unwrap();
            }
        }
        report
    }

    pub(crate) fn remove(&self, provider: Provider) -> Result<Edit, Refusal> {
        Edit::plan_removal(&self.1, PoolId { provider, cluster: None, name: "web" }).unwrap()
    }

    pub(crate) fn and(self, name: &str, text: &str) -> Self {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        self
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub(crate) fn plan(&self, change: &PoolChange) -> Result<Edit, Refusal> {
        Edit::plan(&self.1, change).unwrap()
    }

    /// Saves the edit, checks that repeating it changes nothing, and returns `main.tf`.
    #[track_caller]
    pub(crate) fn edit(&self, change: &PoolChange) -> String {
        self.plan(change).unwrap().save().unwrap();
        assert_eq!(self.plan(change).unwrap().diff(), "");
        self.read("main.tf")
    }
}

#[test]
fn a_default_pool_changes_only_its_values_and_needs_no_import() {
    let before = format!("\u{feff}{}", CLUSTER.replace('\n', "\r\n"));
    let after = before.replace("web", "web2").replace("small", "large").replace('5', "3");
    assert_eq!(Folder::with(&before).edit(&aks()), after);
}

#[test]
fn the_diff_names_the_file_and_has_no_context() {
    let folder = Folder::with(CLUSTER);
    let diff = folder.plan(&size_only(aks())).unwrap().diff();
    let name = folder.0.path().join("main.tf").display().to_string();
    let hunk = "@@ -6 +6 @@\n-    vm_size    = \"small\"\n+    vm_size    = \"large\"\n";
    assert_eq!(diff, format!("--- {name}\n+++ {name}\n{hunk}"));
    assert_eq!(folder.read("main.tf"), CLUSTER);
}

#[test]
fn a_renamed_node_group_is_imported_at_a_new_address() {
    let uses = indoc! {r#"
        # aws_eks_node_group.this
        output "all" {
          value = [aws_eks_node_group.this.id, "a ${aws_eks_node_group.this.arn}", <<-END
            b ${upper(aws_eks_node_group.this.id)}
          END
          , data.aws_eks_node_group.this.id, aws_eks_node_group.this_too[*].id]
        }
    "#};
    let folder = Folder::with(GROUP).and("uses.tf", uses);
    let change = PoolChange { bounds: Some((2, 4)), disk_gib: Some(80), ..eks() };
    let expected = indoc! {r#"
        resource "aws_eks_node_group" "this_web2" {
          cluster_name    = "prod"
          node_group_name = "web2"
          instance_types  = ["large"]

          scaling_config {
            desired_size = 3
            min_size     = 2
            max_size     = 4
          }

          disk_size = 80
        }

        import {
          to = aws_eks_node_group.this_web2
          id = "prod:web2"
        }

        removed {
          from = aws_eks_node_group.this

          lifecycle {
            destroy = false
          }
        }
    "#};
    assert_eq!(folder.edit(&change), expected);
    assert_eq!(folder.read("uses.tf"), uses.replacen(".this.", ".this_web2.", 3));

    let windows = Folder::with(&GROUP.trim_end().replace('\n', "\r\n"));
    assert_eq!(windows.edit(&change), expected.replace('\n', "\r\n"));
}

#[test]
fn a_pool_that_keeps_its_name_keeps_its_address() {
    assert_eq!(Folder::with(EXTRA).edit(&size_only(aks())), EXTRA.replace("small", "large"));
    let several = GROUP.replace("\"small\"", "\"a\", \"b\"");
    assert_eq!(Folder::with(&several).edit(&size_only(eks())), GROUP.replace("small", "large"));
}

#[test]
fn an_unknown_cluster_id_is_a_placeholder_until_it_is_known() {
    let (folder, offline) = (Folder::with(EXTRA), PoolChange { cluster_id: None, ..aks() });
    assert!(folder.plan(&offline).unwrap().notes().iter().any(|note| note.contains("<CLUSTER>")));
    assert!(folder.edit(&offline).contains("id = \"<CLUSTER>/agentPools/web2\""));
    assert!(folder.edit(&aks()).contains("id = \"/clusters/prod/agentPools/web2\""));
}

#[test]
fn a_count_that_terraform_does_not_own_is_left_alone() {
    let change = PoolChange { count: 3, ..size_only(aks()) };
    let ignoring = |text: &str, ignored: &str| {
        text.replace("\n}\n", &format!("\n  lifecycle {{ ignore_changes = {ignored} }}\n}}\n"))
    };
    for (before, provider) in [
        (CLUSTER.replace("node_count = 5", "auto_scaling_enabled = true"), Provider::Aks),
        (EXTRA.replace("= 5", "= null\n  enable_auto_scaling = true"), Provider::Aks),
        (ignoring(CLUSTER, "[tags, default_node_pool[0].node_count]"), Provider::Aks),
        (ignoring(EXTRA, "all"), Provider::Aks),
        (ignoring(GROUP, "[scaling_config.0.desired_size]"), Provider::Eks),
    ] {
        let after = Folder::with(&before).edit(&PoolChange { provider, ..change.clone() });
        assert_eq!(after, before.replace("small", "large"));
    }
    let other = ignoring(CLUSTER, "[default_node_pool[0].tags]");
    assert!(Folder::with(&other).edit(&change).contains("node_count = 3"));
}

#[test]
fn chains_and_objects_are_followed_to_the_value() {
    let rest = indoc! {r#"
        locals {
          pool = var.pools["web"]
          size = ("${local.pool.size}")
          disk = local.pool.disk
        }
        variable "pools" {
          default = { web = { size = "small", disk = 1 }, db = { size = "tiny" } }
          validation { condition = can(regex("^[a-z]+$", var.pools.web.size)) }
        }
        output "db" { value = var.pools.db.size }
    "#};
    let before = sized_by("local.size", rest);
    let folder = Folder::with(&before);
    assert!(folder.plan(&size_only(aks())).unwrap().notes()[0].contains("validation of var.pools"));
    assert_eq!(folder.edit(&size_only(aks())), before.replace("small", "large"));
}

#[test]
fn a_shared_or_interpolated_value_is_fine_while_it_stays() {
    let before = CLUSTER.replace("\"web\"", "\"w${local.end}\"").replace('5', "local.n")
        + "locals {\n  end = \"eb\"\n  n = 5\n  other = local.n\n}\n";
    assert_eq!(Folder::with(&before).edit(&size_only(aks())), before.replace("small", "large"));
}

#[test]
fn the_cluster_tells_two_pools_of_one_name_apart() {
    let pool = |label: &str| {
        let id = format!("kubernetes_cluster_id = azurerm_kubernetes_cluster.{label}.id\n}}");
        CLUSTER.replace("main", label).replace("prod", label).replace("web", "system")
            + &EXTRA.replacen("\"web\"", label, 1).replace('}', &id)
    };
    let folder = Folder::with(&pool("prod")).and("test.tf", &pool("test"));
    assert!(folder.plan(&aks()).err().unwrap().reason.starts_with("both"));
    assert!(folder.edit(&PoolChange { cluster: Some("PROD".into()), ..aks() }).contains("large"));
    assert_eq!(folder.read("test.tf"), pool("test"));
}

#[test]
fn nothing_is_saved_once_any_file_has_changed() {
    let main = sized_by("var.size", "variable \"size\" {}");
    let folder = Folder::with(&main).and("terraform.tfvars", "size = \"small\"\n");
    let edit = folder.plan(&aks()).unwrap();
    let folder = folder.and("terraform.tfvars", "size = \"other\"\n");
    assert!(edit.save().unwrap_err().to_string().contains("has changed"));
    assert_eq!(folder.read("main.tf"), main);
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 3);
}

#[test]
fn the_ami_type_follows_a_change_of_architecture() {
    let with = |ami_type: &str| GROUP.replace("\n\n", &format!("\n  ami_type = {ami_type}\n\n"));
    let to = |architecture: &str| PoolChange {
        architecture: Some(architecture.into()),
        ..size_only(eks())
    };
    let known = PoolChange { ami_type: Some("AL2_ARM_64".into()), ..to("arm64") };
    for (before, change, expected) in [
        (with("\"BOTTLEROCKET_x86_64\""), to("arm64"), "BOTTLEROCKET_ARM_64"),
        (with("\"AL2023_ARM_64_STANDARD\""), to("amd64"), "AL2023_x86_64_STANDARD"),
        (GROUP.to_owned(), to("arm64"), "AL2023_ARM_64_STANDARD"),
        (GROUP.to_owned(), known, "AL2_ARM_64"),
    ] {
        let after = Folder::with(&before).edit(&change);
        assert!(after.contains(&format!("ami_type = \"{expected}\"")), "{after}");
    }
    assert!(!Folder::with(GROUP).edit(&to("amd64")).contains("ami_type"));

    let computed = Folder::with(&with("data.x.y.z"));
    assert!(computed.plan(&size_only(eks())).is_ok());
    assert!(
        computed.plan(&to("arm64")).err().unwrap().manual_edit.contains("an ami_type for arm64")
    );
}

#[test]
fn several_instance_types_are_several_items() {
    let after = Folder::with(GROUP)
        .edit(&PoolChange { size: "a.large,b.large".into(), ..size_only(eks()) });
    assert!(after.contains(r#"= ["a.large", "b.large"]"#), "{after}");
}

#[test]
fn an_emptied_pool_is_taken_out_unless_something_needs_it() {
    let remove = |folder: &Folder| folder.remove(Provider::Aks);
    let (tagged, other) =
        (EXTRA.replace("5\n", "5\n  tags = { key = \"hunter2\" }\n"), EXTRA.replace("web", "api"));
    let folder = Folder::with(&format!("{tagged}\n{other}"));
    let edit = remove(&folder).unwrap();
    let shown = "-resource \"azurerm_kubernetes_cluster_node_pool\" \"web\" {\n-  …\n-}\n";
    assert!(edit.diff().ends_with(shown), "{}", edit.diff());
    edit.save().unwrap();
    assert_eq!(folder.read("main.tf"), other);

    let output = "output \"id\" { value = azurerm_kubernetes_cluster_node_pool.web.id }\n";
    assert!(
        remove(&Folder::with(&format!("{EXTRA}{output}")))
            .err()
            .unwrap()
            .place
            .ends_with("main.tf:6")
    );
    assert!(remove(&Folder::with(CLUSTER)).err().unwrap().reason.contains("default_node_pool"));
}

#[test]
fn a_line_of_several_values_shows_only_the_one_that_changes() {
    let main = sized_by("var.size", "variable \"size\" {}");
    let folder = Folder::with(&main).and(
        "terraform.tfvars.json",
        r#"{"password": "hunter2", "size": "small", "key": "hunter2"}"#,
    );
    let diff = folder.plan(&size_only(aks())).unwrap().diff();
    assert!(diff.ends_with("-…\"size\": \"small\"…\n+…\"size\": \"large\"…\n"), "{diff}");
}

#[test]
fn several_pools_share_one_edit_and_a_scaled_one_changes_only_its_count() {
    let pool = |name: &str| {
        format!(
            "resource \"google_container_node_pool\" \"{name}\" {{\n  name = \"{name}\"\n  node_count = 5\n  \
             initial_node_count = 5\n  node_config {{\n    machine_type = \"small\"\n  }}\n}}\n"
        )
    };
    let folder = Folder::with(&(pool("web") + &pool("old")));
    let scaled = PoolChange { provider: Provider::Gke, new_name: "web".into(), ..aks() };
    let removal = |name| PoolEdit::Remove(PoolId { provider: Provider::Gke, cluster: None, name });
    let plan = |edits: &[PoolEdit]| Edit::plan_all(&folder.1, edits).unwrap();

    let unknown = PoolChange { old_name: "x".into(), new_name: "x".into(), ..scaled.clone() };
    let (index, refusal) = plan(&[removal("old"), PoolEdit::Scale(&unknown)]).err().unwrap();
    assert_eq!(
        (index, &*refusal.manual_edit),
        (1, "in the definition of pool \"x\", set node_count = 3")
    );
    plan(&[PoolEdit::Scale(&scaled), removal("old")]).ok().unwrap().save().unwrap();
    let expected = pool("web").replace("  node_count = 5", "  node_count = 3");
    assert_eq!(fs::read_to_string(folder.0.path().join("main.tf")).unwrap(), expected);
}
