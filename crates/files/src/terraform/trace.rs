//! Follows `var.` and `local.` references to where a value is really set.

use super::folder::Role;
use super::module::{Blocker, File, Module};
use super::syntax::{Node, Reference, Value};

/// Ends cycles, and templates that double at every step.
const MAX_STEPS: usize = 100;

/// Where a value is set, and the references that lead there.
pub(super) struct Origin<'a> {
    pub file: &'a File,
    pub node: &'a Node,
    hops: Vec<Hop<'a>>,
}

struct Hop<'a> {
    file: &'a File,
    reference: &'a Reference,
    /// The reference's path, continued down to the value that is wanted.
    path: Vec<String>,
}

impl<'a> Origin<'a> {
    /// Where the part of `node` at `steps` is set.
    pub(super) fn of(
        module: &'a Module,
        file: &'a File,
        node: &'a Node,
        steps: &[&str],
    ) -> Result<Self, Blocker> {
        let mut origin = Self { file, node, hops: Vec::new() };
        let mut steps: Vec<String> = steps.iter().map(|step| (*step).to_owned()).collect();
        while origin.hops.len() < MAX_STEPS {
            if let Value::Reference(reference) = &origin.node.value
                && let [root, name, rest @ ..] = &reference.path[..]
                && (root == "var" || root == "local")
            {
                let path = [&reference.path[..], &steps].concat();
                steps = [rest, &steps].concat();
                origin.hops.push(Hop { file: origin.file, reference, path });
                let found =
                    if root == "var" { variable(module, name)? } else { local(module, name) };
                (origin.file, origin.node) = found.ok_or_else(|| {
                    origin.blocker(format!("{root}.{name} has no single value in this folder"))
                })?;
            } else if steps.is_empty() {
                return Ok(origin);
            } else {
                let step = steps.remove(0);
                origin.node = origin.node.child(&step).ok_or_else(|| {
                    origin.blocker(format!("`{step}` is computed or left out here"))
                })?;
            }
        }
        Err(origin.blocker("the references here go round in a circle"))
    }

    /// The value as text, with plain interpolations filled in.
    pub(super) fn text(&self, module: &Module) -> Option<String> {
        self.text_within(module, &mut { MAX_STEPS })
    }

    fn text_within(&self, module: &Module, steps_left: &mut usize) -> Option<String> {
        *steps_left = steps_left.checked_sub(1)?;
        match &self.node.value {
            Value::Text(text) | Value::Number(text) => Some(text.clone()),
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Template(parts) => parts
                .iter()
                .map(|part| {
                    Origin::of(module, self.file, part, &[]).ok()?.text_within(module, steps_left)
                })
                .collect(),
            _ => None,
        }
    }

    /// Fails if a change to the value would reach anything but the attribute it was traced from.
    pub(super) fn check_unshared(&self, module: &Module) -> Result<(), Blocker> {
        let is_on_the_way = |file: &File, reference: &Reference| {
            let mut hops = self.hops.iter();
            hops.any(|hop| (hop.file.index, hop.reference.start) == (file.index, reference.start))
        };
        for hop in &self.hops {
            let declarations = hop.variable().map(|name| module.blocks("variable", &[name]));
            let is_validation = |file: &File, reference: &Reference| {
                declarations.iter().flatten().any(|(home, block)| {
                    home.index == file.index && block.span.contains(&reference.start)
                })
            };
            for (file, other) in module.references() {
                let overlaps = other.path.iter().zip(&hop.path).all(|(left, right)| left == right);
                if overlaps && !is_on_the_way(file, other) && !is_validation(file, other) {
                    let name = hop.reference.path.join(".");
                    let reason = format!("{name} has to change, but is also used here");
                    return Err(file.blocker(other.start, reason));
                }
            }
        }
        Ok(())
    }

    /// The variable that holds the value, if it has rules that a new value may break.
    pub(super) fn validated_variable(&self, module: &Module) -> Option<&str> {
        self.hops.iter().filter_map(Hop::variable).find(|name| {
            let declarations = module.blocks("variable", &[name]);
            declarations.iter().any(|(_, block)| block.body.block("validation").is_some())
        })
    }

    pub(super) fn blocker(&self, reason: impl Into<String>) -> Blocker {
        self.file.blocker(self.node.span.start, reason)
    }
}

impl Hop<'_> {
    fn variable(&self) -> Option<&str> {
        match &self.path[..] {
            [root, name, ..] if root == "var" => Some(name),
            _ => None,
        }
    }
}

fn local<'a>(module: &'a Module, name: &str) -> Option<(&'a File, &'a Node)> {
    let blocks = module.blocks("locals", &[]).into_iter();
    let mut found = blocks.filter_map(|(file, block)| Some((file, block.body.get(name)?)));
    found.next().filter(|_| found.next().is_none())
}

fn variable<'a>(module: &'a Module, name: &str) -> Result<Option<(&'a File, &'a Node)>, Blocker> {
    let [(home, declaration)] = module.blocks("variable", &[name])[..] else { return Ok(None) };
    if std::env::var_os(format!("TF_VAR_{name}")).is_some() {
        let reason = format!("var.{name} is also set by the environment variable TF_VAR_{name}");
        return Err(home.blocker(declaration.span.start, reason));
    }
    let mut winner = declaration.body.get("default").map(|node| (home, node));
    for file in module.files.iter().filter(|file| file.role >= Role::OptionalValues) {
        let Some(node) = file.document.body.get(name) else { continue };
        if file.role == Role::OptionalValues {
            let reason = format!("var.{name} is set here, in a file that only -var-file loads");
            return Err(file.blocker(node.span.start, reason));
        }
        winner = Some((file, node));
    }
    Ok(winner)
}
