//! A plan's steps as text. Objects that take the same steps share one entry.

use refit_model::ObjectRef;
use refit_model::plan::{Operation, Plan, Step};
use refit_model::words::count;

use super::names::{Objects, group_by, replace_word};
use super::{HEADING, Page};

/// Up to this many steps are listed one by one.
pub(crate) const FEW_STEPS: usize = 7;

/// Consecutive steps on one object.
type Run<'a> = &'a [Step];

pub(crate) fn steps(page: &mut Page, steps: &[Step]) {
    in_parts(page, steps, |_| false);
}

/// Nothing is grouped across two waves, as their order is what makes a batch safe.
pub(super) fn of_plan(page: &mut Page, plan: &Plan) {
    let waves = plan.operations.chunk_by(Operation::runs_beside).filter(|it| it[0].wave.is_some());
    // The last step of making room comes after the waves that use it.
    let lengths = waves.map(|wave| {
        wave.iter().map(|it| it.steps().len() - usize::from(it.keeps_room())).sum::<usize>()
    });
    let ends = lengths.scan(0, |end, length| {
        *end += length;
        Some(*end)
    });
    let ends: Vec<_> = ends.collect();
    in_parts(page, &plan.steps(), |index| ends.contains(&index));
}

/// `begins_part` is asked of each step's index.
fn in_parts(page: &mut Page, steps: &[Step], begins_part: impl Fn(usize) -> bool) {
    if steps.is_empty() {
        return;
    }
    page.heading(HEADING, "Steps", "");
    let has_one_object = steps.iter().all(|step| step.object == steps[0].object);
    let groups = if page.is_wide || steps.len() <= FEW_STEPS {
        vec![vec![steps]]
    } else {
        let mut indexes = 1..;
        let parts = steps.chunk_by(|_, _| !indexes.next().is_some_and(&begins_part));
        parts.flat_map(group).collect()
    };
    let mut number = 0;
    for group in groups {
        if let [only] = group[..] {
            for Step { object, description, .. } in only {
                number += 1;
                let object = if has_one_object { String::new() } else { format!("{object}: ") };
                page.line(format!("  {number}. {object}{description}"));
            }
        } else {
            number += 1;
            shared_entry(page, number, &group);
        }
    }
}

/// Steps on nodes and pools order the rest, so nothing is grouped across one.
fn group(steps: &[Step]) -> Vec<Vec<Run<'_>>> {
    let runs: Vec<Run> = steps.chunk_by(|a, b| a.object == b.object).collect();
    let patterns = |run: &Run| run.iter().map(|step| Pattern::of(step).0).collect::<Vec<_>>();
    let is_namespaced = |run: &Run| !run[0].object.namespace.is_empty();
    runs.chunk_by(|a, b| (is_namespaced(a) && is_namespaced(b)) || patterns(a) == patterns(b))
        .flat_map(|stretch| group_by(stretch.iter().copied(), patterns))
        .collect()
}

fn shared_entry(page: &mut Page, number: usize, runs: &[Run]) {
    let objects = Objects::new(runs.iter().map(|run| &run[0].object));
    let names = page.names(objects.names(), runs[0].iter().any(Step::is_irreversible));
    page.line(format!("  {number}. for each of {} ({names}):", objects.count()));
    for (index, step) in runs[0].iter().enumerate() {
        let counts = || runs.iter().filter_map(|run| Pattern::of(&run[index]).1);
        let pods = match (counts().min(), counts().max()) {
            (Some(least), Some(most)) if least < most => format!("{least} to {most} pods"),
            (_, all) => count(all.unwrap_or_default(), "pod"),
        };
        page.line(format!("       {}", Pattern::of(step).0.with_pods(&pods)));
    }
    page.is_abridged = true;
}

/// A description without what differs between objects that are treated alike.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Pattern {
    before_count: String,
    /// `None` if it counts no pods.
    after_count: Option<String>,
}

impl Pattern {
    /// Also returns how many pods the step counts.
    fn of(
        Step { object: ObjectRef { namespace, name, .. }, description, .. }: &Step,
    ) -> (Self, Option<usize>) {
        let text = if namespace.is_empty() {
            replace_word(description, name, "NAME")
        } else {
            replace_word(description, &format!("pod in {namespace}"), "pod")
        };
        let text = replace_word(&text, &format!("pods in {namespace}"), "pods");
        let counted = text.split_once(" pod").and_then(|(head, tail)| {
            let (head, number) = head.rsplit_once(' ')?;
            Some((head, number.parse().ok()?, tail.strip_prefix('s').unwrap_or(tail)))
        });
        match counted {
            Some((head, pods, tail)) => {
                (Self { before_count: head.into(), after_count: Some(tail.into()) }, Some(pods))
            }
            None => (Self { before_count: text, after_count: None }, None),
        }
    }

    fn with_pods(self, pods: &str) -> String {
        match self.after_count {
            Some(tail) => format!("{} {pods}{tail}", self.before_count),
            None => self.before_count,
        }
    }
}

#[cfg(test)]
mod tests {
    use refit_model::Kind;

    use super::*;

    #[test]
    fn moves_are_grouped_between_the_steps_on_nodes_and_never_across_them() {
        let step = |kind, namespace, name, description: &str| Step {
            object: ObjectRef::new(kind, namespace, name),
            action: "",
            description: description.to_owned(),
        };
        let all = [
            step(Kind::Node, "", "n1", "cordon n1"),
            step(Kind::Node, "", "n2", "cordon n2"),
            step(Kind::Deployment, "shop", "web", "move 1 pod in shop: start first"),
            step(Kind::StatefulSet, "shop", "db", "move 1 pod in shop: stop first"),
            step(Kind::Deployment, "lab", "api", "move 3 pods in lab: start first"),
            step(Kind::Node, "", "n3", "cordon n3"),
            step(Kind::Deployment, "shop", "web", "move 1 pod in shop: start first"),
            step(Kind::Node, "", "n3", "uncordon n3"),
        ];
        let mut page = Page::default();
        steps(&mut page, &all);
        let expected = "  \
  1. for each of 2 nodes (n1 and n2):
       cordon NAME
  2. for each of 2 deployments in 2 namespaces (shop/web and lab/api):
       move 1 to 3 pods: start first
  3. statefulset/db: move 1 pod in shop: stop first
  4. node/n3: cordon n3
  5. deployment/web: move 1 pod in shop: start first
  6. node/n3: uncordon n3
";
        assert_eq!(page.finish().split_once('\n').unwrap().1, expected);
    }
}
