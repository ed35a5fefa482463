//! Sets a pool's name, size, count, bounds, disk and AMI type.

use refit_model::pool::{DEFAULT_AMI_TYPE, ami_type_for};

use super::changes::Changes;
use super::module::{Blocker, File, Module};
use super::pool::{Pool, PoolKind};
use super::syntax::{Block, Value};
use super::trace::Origin;
use super::{PoolChange, Provider, hcl};

const AMI_TYPE: &str = "ami_type";

pub(super) struct Keys {
    pub name: &'static str,
    size: &'static str,
    count: &'static str,
    bounds: [&'static str; 2],
    disk: &'static str,
}

pub(super) fn keys(provider: Provider) -> Keys {
    match provider {
        Provider::Aks => Keys {
            name: "name",
            size: "vm_size",
            count: "node_count",
            bounds: ["min_count", "max_count"],
            disk: "os_disk_size_gb",
        },
        Provider::Eks => Keys {
            name: "node_group_name",
            size: "instance_types",
            count: "desired_size",
            bounds: ["min_size", "max_size"],
            disk: "disk_size",
        },
    }
}

#[derive(Clone, Copy)]
enum NewValue<'a> {
    Text(&'a str),
    Number(u32),
    /// Comma-separated items.
    ListOf(&'a str),
}

impl<'a> NewValue<'a> {
    fn size(change: &'a PoolChange) -> Self {
        match change.provider {
            Provider::Aks => Self::Text(&change.size),
            Provider::Eks => Self::ListOf(&change.size),
        }
    }

    fn rendered(self, quote: fn(&str) -> String) -> String {
        match self {
            Self::Text(text) => quote(text),
            Self::Number(number) => number.to_string(),
            Self::ListOf(text) => {
                format!("[{}]", text.split(',').map(quote).collect::<Vec<_>>().join(", "))
            }
        }
    }

    fn rendered_for(self, file: &File) -> String {
        if file.is_json() {
            self.rendered(|text| serde_json::Value::from(text).to_string())
        } else {
            self.rendered(hcl::quote)
        }
    }
}

/// Like `name = "web2", vm_size = "Standard_D4s_v5", node_count = 3`.
pub(super) fn describe_settings(change: &PoolChange) -> String {
    let keys = keys(change.provider);
    let settings = [
        (
            keys.name,
            (change.new_name != change.old_name).then_some(NewValue::Text(&change.new_name)),
        ),
        (keys.size, Some(NewValue::size(change))),
        (keys.count, Some(NewValue::Number(change.count))),
        (keys.bounds[0], change.bounds.map(|(min, _)| NewValue::Number(min))),
        (keys.bounds[1], change.bounds.map(|(_, max)| NewValue::Number(max))),
        (keys.disk, change.disk_gib.map(NewValue::Number)),
        (AMI_TYPE, change.ami_type.as_deref().map(NewValue::Text)),
    ];
    let render = |(key, wanted): (_, Option<NewValue>)| {
        Some(format!("{key} = {}", wanted?.rendered(hcl::quote)))
    };
    let unknown_ami_type = (change.architecture.as_ref())
        .filter(|_| change.provider == Provider::Eks && change.ami_type.is_none())
        .map(|architecture| format!("an {AMI_TYPE} for {architecture}"));
    settings.into_iter().filter_map(render).chain(unknown_ami_type).collect::<Vec<_>>().join(", ")
}

pub(super) fn update(
    module: &Module,
    pool: &Pool,
    change: &PoolChange,
    changes: &mut Changes,
) -> Result<(), Blocker> {
    let keys = keys(change.provider);
    let mut setter = Setter { module, pool, changes };
    let body = &pool.block.body;
    if let Some(template) = body.block("launch_template").or(body.dynamic_block("launch_template"))
    {
        let held = |what| {
            let reason = format!("the {what} is held in a launch template, which is not edited");
            Err(pool.file.blocker(template.span.start, reason))
        };
        if !setter.is_set(pool.block, keys.size) {
            return held("size");
        }
        if change.disk_gib.is_some() {
            return held("disk size");
        }
    }
    let scaling = match pool.kind {
        PoolKind::Eks => body
            .block("scaling_config")
            .ok_or_else(|| pool.blocker("scaling_config is dynamic or missing"))?,
        PoolKind::AksDefault | PoolKind::AksExtra => pool.block,
    };

    setter.set(pool.block, keys.name, NewValue::Text(&change.new_name))?;
    setter.set(pool.block, keys.size, NewValue::size(change))?;
    if pool.kind == PoolKind::Eks {
        setter.set_ami_type(change)?;
    }
    let is_left_to_autoscaler = setter.may_autoscale() && !setter.is_set(scaling, keys.count);
    if !is_left_to_autoscaler && !is_count_ignored(pool, keys.count) {
        setter.set(scaling, keys.count, NewValue::Number(change.count))?;
    }
    if let Some((min, max)) = change.bounds {
        if pool.kind != PoolKind::Eks && !setter.may_autoscale() {
            return Err(
                pool.blocker("the pool has autoscaling bounds, but autoscaling is off here")
            );
        }
        setter.set(scaling, keys.bounds[0], NewValue::Number(min))?;
        setter.set(scaling, keys.bounds[1], NewValue::Number(max))?;
    }
    change.disk_gib.map_or(Ok(()), |disk| setter.set(pool.block, keys.disk, NewValue::Number(disk)))
}

fn is_count_ignored(pool: &Pool, key: &str) -> bool {
    let count_path: &[&str] = match pool.kind {
        PoolKind::AksDefault => &["default_node_pool", "0", key],
        PoolKind::AksExtra => &[key],
        PoolKind::Eks => &["scaling_config", "0", key],
    };
    let lifecycle = pool.resource.body.block("lifecycle");
    let Some(ignored) = lifecycle.and_then(|block| block.body.get("ignore_changes")) else {
        return false;
    };
    let Value::List(entries) = &ignored.value else { return ignored.refers_to(&["all"]) };
    entries.iter().any(|entry| {
        let path: Vec<_> = match &entry.value {
            Value::Reference(reference) => reference.path.iter().map(String::as_str).collect(),
            // Terraform still accepts the quoted form of its early versions.
            Value::Text(text) => text.split(['.', '[', ']']).filter(|s| !s.is_empty()).collect(),
            _ => return false,
        };
        count_path.starts_with(&path)
    })
}

struct Setter<'a> {
    module: &'a Module,
    pool: &'a Pool<'a>,
    changes: &'a mut Changes,
}

impl Setter<'_> {
    fn is_set(&self, block: &Block, key: &str) -> bool {
        block.body.get(key).is_some_and(|node| {
            !Origin::of(self.module, self.pool.file, node, &[])
                .is_ok_and(|origin| matches!(origin.node.value, Value::Null))
        })
    }

    fn may_autoscale(&self) -> bool {
        // azurerm 4 renamed the switch.
        ["auto_scaling_enabled", "enable_auto_scaling"].iter().any(|key| {
            self.is_set(self.pool.block, key)
                && self.pool.setting(self.module, key).is_none_or(|value| value != "false")
        })
    }

    /// With the old AMI type, the next apply would replace the group with one that EKS refuses.
    fn set_ami_type(&mut self, change: &PoolChange) -> Result<(), Blocker> {
        let (pool, architecture) = (self.pool, change.architecture.as_deref());
        if let Some(known) = &change.ami_type {
            return self.set(pool.block, AMI_TYPE, NewValue::Text(known));
        }
        if architecture.is_none() {
            return Ok(());
        }
        let present = if self.is_set(pool.block, AMI_TYPE) {
            let found = pool.setting(self.module, AMI_TYPE);
            found.ok_or_else(|| pool.blocker("ami_type may have to change, but is computed"))?
        } else {
            DEFAULT_AMI_TYPE.to_owned()
        };
        match ami_type_for(&present, architecture, None) {
            Some(wanted) if wanted == present => Ok(()),
            Some(wanted) => self.set(pool.block, AMI_TYPE, NewValue::Text(&wanted)),
            None => Err(pool.blocker("its ami_type has no counterpart for the new architecture")),
        }
    }

    fn set(&mut self, block: &Block, key: &str, mut wanted: NewValue) -> Result<(), Blocker> {
        let (module, file) = (self.module, self.pool.file);
        let Some(node) = block.body.get(key) else {
            return self.changes.add_attribute(file, block, key, &wanted.rendered_for(file));
        };
        let mut origin = Origin::of(module, file, node, &[])?;
        if let (NewValue::ListOf(text), Value::List(items)) = (wanted, &origin.node.value) {
            let (before, after) = (items.len(), text.split(',').count());
            let item = |index: usize| {
                Origin::of(module, file, node, &[&index.to_string()]).ok()?.text(module)
            };
            if before == after
                && text
                    .split(',')
                    .enumerate()
                    .all(|(index, one)| item(index).as_deref() == Some(one))
            {
                return Ok(());
            } else if (before, after) == (1, 1) {
                (origin, wanted) = (Origin::of(module, file, node, &["0"])?, NewValue::Text(text));
            } else if after == 1 {
                self.changes.notes.push(format!("{key} listed {before} types; now one"));
            }
        }
        let plain = wanted.rendered(str::to_owned);
        if origin.text(module).is_some_and(|found| found == plain) {
            return Ok(());
        }
        let rendered = match (&origin.node.value, wanted) {
            // A number in quotes may be typed as a string.
            (Value::Text(_), NewValue::Number(_)) => {
                NewValue::Text(&plain).rendered_for(origin.file)
            }
            (Value::Null | Value::Text(_) | Value::Number(_), _)
            | (Value::List(_), NewValue::ListOf(_)) => wanted.rendered_for(origin.file),
            _ => return Err(origin.blocker(format!("{key} has to change, but is computed here"))),
        };
        origin.check_unshared(module)?;
        if let Some(name) = origin.validated_variable(module) {
            let note = format!("check that the validation of var.{name} allows the new {key}");
            self.changes.notes.push(note);
        }
        self.changes.replace(origin.file, origin.node.span.clone(), rendered);
        Ok(())
    }
}
