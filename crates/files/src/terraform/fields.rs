//! Sets a pool's size, count, bounds, disk and AMI type.

use std::rc::Rc;

use refit_model::pool::{DEFAULT_AMI_TYPE, ami_type_for};

use super::editor::Editor;
use super::eval::{Evaluation, Form, Instance, Value};
use super::files::{Blocker, Format};
use super::pools::layout::{AWS, AZURERM, Autoscaling, Count, GOOGLE, Layout};
use super::pools::{Pool, referred};
use super::proof::Intent;
use super::syntax::Location;
use super::write::{self, Literal};
use super::{PoolChange, Provider};

/// Which of a pool's settings change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    Everything,
    /// Of a pool that stays. Another initial count would have Terraform replace it.
    Counts,
}

/// A value that an instance must end up with.
struct Setting {
    address: String,
    path: Vec<String>,
    wanted: Literal,
}

/// Collects the settings that differ from the files'.
struct Settings<'a> {
    evaluation: &'a Evaluation,
    pool: &'a Pool,
    change: &'a PoolChange,
    all: Vec<Setting>,
}

pub(super) fn update(
    editor: &mut Editor,
    change: &PoolChange,
    extent: Extent,
) -> Result<(), Blocker> {
    let evaluation = &editor.own.evaluation;
    let pool = change.find(evaluation)?;
    check_present_size(evaluation, &pool, change)?;
    let mut settings = Settings { evaluation, pool: &pool, change, all: Vec::new() };
    if extent == Extent::Everything {
        settings.add_machine()?;
    }
    settings.add_counts(extent)?;
    let settings = settings.all;
    let listed = pool.get(pool.layout.size).items().map_or(0, <[_]>::len);
    if extent == Extent::Everything && listed > 1 && !change.size.contains(',') {
        editor.notes.push(format!("{} listed {listed} types; now one", pool.layout.size));
    }
    for setting in &settings {
        let Some((value, at)) = setting.read(&editor.own.evaluation) else { continue };
        if setting.wanted.is(&value) {
            continue;
        }
        // One literal may decide two settings that both change to it.
        let intent = |after: &Evaluation| {
            let is_done =
                |one: &&Setting| one.read(after).is_some_and(|(it, _)| one.wanted.is(&it));
            let done = settings.iter().filter(is_done);
            let changed = done.map(|one| (one.address.clone(), one.path.clone())).collect();
            is_done(&setting).then(|| Intent { changed, ..Intent::default() })
        };
        let key = setting.path.last().map_or("", String::as_str);
        editor.set((key, &value, at), &setting.wanted, intent)?;
    }
    Ok(())
}

impl Setting {
    fn read(&self, evaluation: &Evaluation) -> Option<(Value, Location)> {
        let instance = evaluation.instances.get(&self.address)?;
        Some((instance.value.get(&self.path), instance.at))
    }
}

/// A default that the live pool does not have is overridden by something that refit cannot see.
fn check_present_size(
    evaluation: &Evaluation,
    pool: &Pool,
    change: &PoolChange,
) -> Result<(), Blocker> {
    let (Some(old), Some(root)) = (&change.old_size, &evaluation.root) else { return Ok(()) };
    let size = pool.get(pool.layout.size);
    let types = size.items().map_or_else(|| vec![size.clone()], <[_]>::to_vec);
    let is_expected = |one: &Value| {
        let mut expected = old.split(',').chain(change.size.split(','));
        one.text().is_none_or(|text| expected.any(|it| it.eq_ignore_ascii_case(&text)))
    };
    let literals =
        types.iter().flat_map(|one| &one.sites).filter(|site| site.form == Form::Literal);
    let mut defaults =
        literals.filter_map(|site| root.blocks("variable", &[]).find(|it| it.at.contains(site.at)));
    match defaults.next().filter(|_| !types.iter().any(is_expected)) {
        Some(variable) => Err(Blocker::at(
            variable.at,
            format!(
                "the pool's size is {old} and not the default of var.{}, so something else sets that; name it with --var-file",
                variable.label()
            ),
        )),
        None => Ok(()),
    }
}

fn size(layout: &Layout, change: &PoolChange) -> Literal {
    if layout.lists_sizes {
        Literal::List(change.size.split(',').map(str::to_owned).collect())
    } else {
        Literal::Text(change.size.clone())
    }
}

impl Settings<'_> {
    fn add(&mut self, key: &str, wanted: Literal) {
        if !wanted.is(&self.pool.get(key)) {
            let (address, path) = (self.pool.instance.address.clone(), self.pool.path_of(key));
            self.all.push(Setting { address, path, wanted });
        }
    }

    fn add_to(&mut self, template: &Instance, path: &str, wanted: Literal) {
        let path = path.split('.').map(str::to_owned).collect();
        self.all.push(Setting { address: template.address.clone(), path, wanted });
    }

    fn is_set(&self, key: &str) -> bool {
        !self.pool.get(key).is_null()
    }

    fn add_machine(&mut self) -> Result<(), Blocker> {
        let (pool, change, layout) = (self.pool, self.change, self.pool.layout);
        let has_template =
            layout.template.is_some_and(|[id, name, _]| self.is_set(id) || self.is_set(name));
        let is_in_template = has_template && !self.is_set(layout.size);
        if change.size.contains(',') && (is_in_template || !layout.lists_sizes) {
            return Err(
                pool.blocker("this has room for one instance type, and the pool gets several")
            );
        }
        if is_in_template {
            self.add_to(
                &*self.template("size")?,
                "instance_type",
                Literal::Text(change.size.clone()),
            );
        } else {
            self.add(layout.size, size(layout, change));
        }
        if let Some(key) = layout.ami_type {
            self.add_ami_type(key)?;
        }
        if let Some((key, kind)) = layout.disk_type.zip(change.disk_type.clone()) {
            self.add(key, Literal::Text(kind));
        }
        let Some(disk) = change.disk_gib.map(Literal::Number) else { return Ok(()) };
        // terraform-aws-modules/eks makes a template unless it is told not to.
        let has_own_template = matches!(layout.count, Count::Ignored)
            && pool.get("use_custom_launch_template").flag() != Some(false);
        if has_template || has_own_template {
            let template = self.template("disk size")?;
            let path = root_volume(&template)?;
            self.add_to(&template, &path, disk);
        } else {
            self.add(layout.disk, disk);
        }
        Ok(())
    }

    /// The launch template, to which refit adds a version. Terraform takes the latest for its own.
    fn template(&self, what: &str) -> Result<Rc<Instance>, Blocker> {
        let template = launch_template(self.evaluation, self.pool).ok_or_else(|| {
            self.pool.blocker(format!(
                "the {what} is in a launch template that no resource here defines"
            ))
        })?;
        if !follows_latest(self.pool) {
            return Err(self.pool.blocker(format!(
                "the {what} is in a launch template, whose old version the next apply would go back to; \
                 set the version to its latest_version first"
            )));
        }
        let is_affected = |other: &Pool| {
            other.address() != self.pool.address()
                && follows_latest(other)
                && launch_template(self.evaluation, other)
                    .is_some_and(|it| it.address == template.address)
        };
        match Pool::all(self.evaluation, Provider::Eks).into_iter().find(is_affected) {
            Some(other) => Err(other.blocker(format!(
                "the {what} is in {}, and its new version would also replace the nodes of {}",
                template.address,
                other.address()
            ))),
            None => Ok(template),
        }
    }

    /// With the old AMI type, the next apply would replace the group with one that EKS refuses.
    fn add_ami_type(&mut self, key: &str) -> Result<(), Blocker> {
        let (pool, architecture) = (self.pool, self.change.architecture.as_deref());
        if let Some(known) = &self.change.ami_type {
            self.add(key, Literal::Text(known.clone()));
        } else if architecture.is_some() {
            let value = pool.get(key);
            let present =
                if value.is_null() { Some(DEFAULT_AMI_TYPE.into()) } else { value.text() };
            let present = present.ok_or_else(|| write::unwritable(&value, key, pool.at()))?;
            let wanted = ami_type_for(&present, architecture, None).ok_or_else(|| {
                pool.blocker("its ami_type has no counterpart for the new architecture")
            })?;
            if wanted != present {
                self.add(key, Literal::Text(wanted));
            }
        }
        Ok(())
    }

    fn add_counts(&mut self, extent: Extent) -> Result<(), Blocker> {
        let (pool, change, layout) = (self.pool, self.change, self.pool.layout);
        let zones = if layout.total_bounds.is_some() { change.zones.max(1) } else { 1 };
        let may_autoscale = match layout.autoscaling {
            Autoscaling::Always => true,
            Autoscaling::Block(key) => self.is_set(&format!("{key}.0")),
            Autoscaling::Switch(keys, default) => (keys.iter().find(|key| self.is_set(key)))
                .map_or(default, |key| pool.get(key).flag() != Some(false)),
        };
        let count = match layout.count {
            Count::Usual(key) if !may_autoscale => Some(key),
            Count::Usual(key) | Count::Optional(key) => self.is_set(key).then_some(key),
            Count::Ignored => None,
        };
        if let Some(key) = count.filter(|key| !pool.ignores(key)) {
            self.add(key, Literal::Number(change.count / zones));
        }
        if let Some(key) = layout.initial_count.filter(|key| self.is_set(key) && !pool.ignores(key))
            && extent == Extent::Everything
        {
            self.add(key, Literal::Number(change.initial_count / zones));
        }
        let Some(bounds) = change.bounds.map(<[u32; 2]>::from) else { return Ok(()) };
        if !may_autoscale {
            return Err(
                pool.blocker("the pool has autoscaling bounds, but autoscaling is off here")
            );
        }
        // Generated files have both forms, with zeros in the one that is not used.
        let is_used = |key: &str| !pool.get(key).is_null() && pool.get(key).count() != Some(0);
        let is_total =
            |keys: &[&str; 2]| is_used(keys[1]) || bounds.iter().any(|bound| bound % zones != 0);
        let total = layout.total_bounds.filter(is_total);
        for (index, bound) in bounds.into_iter().enumerate() {
            if let Some(keys) = total {
                if is_used(layout.bounds[index]) {
                    self.add(layout.bounds[index], Literal::Null);
                }
                self.add(keys[index], Literal::Number(bound));
            } else {
                self.add(layout.bounds[index], Literal::Number(bound / zones));
            }
        }
        Ok(())
    }
}

fn launch_template(evaluation: &Evaluation, pool: &Pool) -> Option<Rc<Instance>> {
    let [id, name, _] = pool.layout.template?.map(|key| pool.get(key));
    let found = [id, name].iter().find_map(|key| Some(Rc::clone(referred(evaluation, key)?.0)));
    found.filter(|found| found.is_resource("aws_launch_template"))
}

fn follows_latest(pool: &Pool) -> bool {
    let Some([.., key]) = pool.layout.template else { return false };
    let version = pool.get(key);
    let attribute = version.reference().and_then(<[_]>::last);
    attribute.is_some_and(|it| it == "latest_version")
        || version.text().is_some_and(|it| it == "$Latest")
}

fn root_volume(template: &Instance) -> Result<String, Blocker> {
    match template.value.get(&["block_device_mappings"]).items() {
        Some([_]) => Ok("block_device_mappings.0.ebs.0.volume_size".to_owned()),
        _ => Err(Blocker::at(
            template.at,
            "the disk size has to change, but this has no single block_device_mappings",
        )),
    }
}

/// Like `name = "web2", vm_size = "Standard_D4s_v5", node_count = 3`.
pub(super) fn describe(pool: Option<&Pool>, change: &PoolChange, extent: Extent) -> String {
    let layout = match (pool, change.provider) {
        (Some(pool), _) => pool.layout,
        (None, Provider::Aks) => &AZURERM,
        (None, Provider::Eks) => &AWS,
        (None, Provider::Gke) => &GOOGLE,
    };
    let zones = if layout.total_bounds.is_some() { change.zones.max(1) } else { 1 };
    let is_prefixed = pool.is_some_and(|pool| pool.name.matches(&change.new_name));
    let renames = change.new_name != change.old_name && !is_prefixed;
    let count = match layout.count {
        Count::Usual(key) | Count::Optional(key) => Some(key),
        Count::Ignored => None,
    };
    let bounds = layout.total_bounds.unwrap_or(layout.bounds);
    let is_new = extent == Extent::Everything;
    let settings = [
        (Some(layout.name), renames.then(|| Literal::Text(change.new_name.clone()))),
        (Some(layout.size), is_new.then(|| size(layout, change))),
        (count, Some(Literal::Number(change.count / zones))),
        (Some(bounds[0]), change.bounds.map(|(min, _)| Literal::Number(min))),
        (Some(bounds[1]), change.bounds.map(|(_, max)| Literal::Number(max))),
        (Some(layout.disk), change.disk_gib.map(Literal::Number)),
        (layout.disk_type, change.disk_type.clone().map(Literal::Text)),
        (layout.ami_type, change.ami_type.clone().map(Literal::Text)),
    ];
    let render = |(key, wanted): (Option<&str>, Option<Literal>)| {
        Some(format!("{} = {}", key?.rsplit('.').next()?, wanted?.spelled(Format::Hcl)))
    };
    let ami_type = (change.architecture.as_ref().zip(layout.ami_type))
        .filter(|_| change.ami_type.is_none())
        .map(|(architecture, key)| format!("an {key} for {architecture}"));
    let initial = layout
        .initial_count
        .filter(|_| is_new)
        .map(|key| format!("any {key} to {}", change.initial_count / zones));
    let all = settings.into_iter().filter_map(render).chain(ami_type).chain(initial);
    all.collect::<Vec<_>>().join(", ")
}
