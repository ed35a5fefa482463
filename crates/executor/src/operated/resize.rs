//! Sets requests and limits in a custom resource, and waits for the operator to apply them.

use refit_client::{ListWatch, forbidden_as_empty};
use refit_model::objects::{Pod, Workload};
use refit_model::operated::{PodWait, Task};
use refit_model::plan::TaskSpec;
use refit_model::resize::Sizes;
use refit_model::{Bound, Field, Kind, words};

use super::writer::ResourceWriter;
use super::{wait_going, write_sizes};
use crate::context::{Direction, Failure};
use crate::pod_watch::PodWatch;

/// A new pod may exit once or twice while it waits for its peers.
const CRASH_LOOP_RESTARTS: usize = 3;

pub(super) async fn run(
    writer: &ResourceWriter<'_>,
    task: &Task,
    (from, to): (&Sizes, &Sizes),
    pods: Option<&PodWait>,
    direction: Direction,
) -> Result<(), Failure> {
    let update = writer.update(|found, json| {
        let now = found.component(&writer.resource.component).map(|it| it.current(to));
        if now.is_some_and(|now| now != *from && now != *to) {
            return Err(resized_by_another(writer));
        }
        write_sizes(task, found, json)
    });
    update.await?;
    let message = format!("{}, by operation {}", task.details(), writer.context.id);
    writer.record_event("Resized", &message).await;
    let Some(pods) = pods else {
        let operator = &writer.adapter.operator;
        writer.context.note(format!("{operator} takes it from here; refit does not wait for pods"));
        return Ok(());
    };
    writer.context.begin_step(writer.object(), "wait for the operator".to_owned());
    let wait = await_pods(writer, (from, to), pods, direction == Direction::Forward);
    wait_going(writer.context, direction, wait).await
}

fn resized_by_another(writer: &ResourceWriter) -> Failure {
    Failure::Superseded(format!("{} was resized by someone else", writer.object()))
}

async fn await_pods(
    writer: &ResourceWriter<'_>,
    (from, to): (&Sizes, &Sizes),
    before: &PodWait,
    fails_on_crash: bool,
) -> Result<(), Failure> {
    let (context, name) = (writer.context, &writer.resource.component);
    let found = writer.get().await?;
    let component = found.component(name).ok_or_else(|| resized_by_another(writer))?;
    let mut workloads: Vec<Workload> = Vec::new();
    for kind in Kind::WORKLOADS {
        workloads.extend(forbidden_as_empty(context.api.list(kind, context.all(kind)).await)?);
    }
    let is_own = component.pod_filter(&workloads, &[]);
    let labels = component.pod_labels();
    let labels: Vec<_> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let pods = ListWatch::of(Kind::Pod).in_namespace(&context.namespace).labels(&labels.join(","));
    let mut watch = PodWatch::start(context, pods).await?;
    loop {
        let pods: Vec<_> = watch.all().into_iter().filter(|pod| is_own(pod)).collect();
        let resized: Vec<_> = pods.iter().filter(|pod| has_sizes(pod, from, to)).collect();
        let ready = resized.iter().filter(|pod| pod.is_ready()).count();
        let state = format!(
            "{} of {} at that size, {ready} ready",
            resized.len(),
            words::count(before.count, "pod")
        );
        if resized.len() == pods.len() && pods.len() >= before.count && ready >= before.ready {
            context.pod_finished(&writer.object().to_string(), &state);
            return Ok(());
        }
        // As many may be down as were before, whatever the size.
        let crashing: Vec<_> = resized.iter().filter(|pod| is_crash_looping(pod)).collect();
        if fails_on_crash && crashing.len() > before.count.saturating_sub(before.ready) {
            let names = words::list(crashing.iter().map(|pod| pod.name()));
            return Err(Failure::Step(format!("pod {names} keeps crashing at the new size")));
        }
        context.pod_waits(&writer.object().to_string(), state);
        watch.tick().await;
        if writer.get().await?.component(name).is_none_or(|it| it.current(to) != *to) {
            return Err(resized_by_another(writer));
        }
    }
}

/// What a running container has counts, not only its spec. A field that is removed gets whatever
/// default applies, which may be its old value or its limit's. So it is enough that one has changed.
fn has_sizes(pod: &Pod, from: &Sizes, to: &Sizes) -> bool {
    let (mut has_changed, mut lingers) = (false, false);
    for ((name, field, wanted), (_, _, old)) in to.iter().zip(from.iter()) {
        let Some(container) = pod.spec.container(name) else { continue };
        let status = pod.status_of(name).filter(|status| status.is_running());
        let applied = status.and_then(|it| it.resources.as_ref()).unwrap_or(&container.resources);
        if wanted.is_some() {
            if applied.get(field) != wanted || container.resources.get(field) != wanted {
                return false;
            }
        } else if applied.get(field) == old {
            let follows_limit = field.bound() == Bound::Requests
                && applied.get(field) == applied.get(Field::limit(field.resource()));
            lingers |= old.is_some() && !follows_limit;
        } else {
            has_changed |= old.is_some();
        }
    }
    has_changed || !lingers
}

fn is_crash_looping(pod: &Pod) -> bool {
    pod.statuses().any(|it| it.is_crash_looping() && it.restart_count >= CRASH_LOOP_RESTARTS)
}
