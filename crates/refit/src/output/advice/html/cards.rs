//! A card with charts for each container and each volume.

use std::fmt::{self, Write};

use refit_advisor::sizes::{ContainerAdvice, Role};
use refit_advisor::volumes::VolumeAdvice;
use refit_model::usage::{ContainerUsage, Series};
use refit_model::{Field, Resource, words};

use super::chart::{Chart, Level};
use super::prose;
use crate::output::advice::containers::{Containers, Entry, autoscaler_changes, fullness};
use crate::output::advice::{Answer, units};
use crate::output::html::{Escaped, OPEN_ROWS, open_if};

/// With more containers than this, every namespace starts folded.
const OPEN_CARDS: usize = 60;

pub(super) fn container_id(entry: &Entry) -> String {
    format!("c{}", entry.index)
}

pub(super) fn volume_id(index: usize) -> String {
    format!("v{index}")
}

pub(super) fn write_containers(
    html: &mut String,
    answer: Answer,
    containers: &Containers,
) -> fmt::Result {
    if containers.all.is_empty() {
        return Ok(());
    }
    let step = units::period(f64::from(answer.usage.window.step_seconds) / 86_400.0);
    writeln!(html, "<h2>Containers</h2>")?;
    write_key(
        html,
        &[
            ("use", &format!("the busiest pod's peak in each {step}")),
            ("old", "request now"),
            ("old limit", "limit now"),
            ("new", "advised request"),
            ("new limit", "advised limit"),
            ("kill", "OOM kill"),
            ("gap", "no data"),
        ],
    )?;
    let open = open_if(containers.all.len() <= OPEN_CARDS);
    for entries in containers.all.chunk_by(|a, b| a.workload.namespace == b.workload.namespace) {
        let changed = entries.iter().filter(|entry| entry.container.is_changed()).count();
        writeln!(
            html,
            "<details class=cards{open}><summary><b>{}</b> {}, {changed} to resize</summary>",
            Escaped(&entries[0].workload.namespace),
            words::count(entries.len(), "container")
        )?;
        entries.iter().try_for_each(|entry| write_container(html, answer, entry))?;
        writeln!(html, "</details>")?;
    }
    Ok(())
}

fn write_key(html: &mut String, meanings: &[(&str, &str)]) -> fmt::Result {
    write!(html, "<p class='key legend'>")?;
    for (class, meaning) in meanings {
        write!(html, "<span><i class='{class}'></i>{meaning}</span>")?;
    }
    writeln!(html, "</p>")
}

fn write_container(html: &mut String, answer: Answer, entry: &Entry) -> fmt::Result {
    let Entry { workload, container, .. } = entry;
    let role = match container.role {
        _ if container.injected => "injected container",
        Role::Container => "container",
        Role::Sidecar => "sidecar",
        Role::Init => "init container",
    };
    write!(
        html,
        "<article id={}><h3>{} <span>{role} {}, {}, {} days of history</span></h3>",
        container_id(entry),
        Escaped(&workload.object),
        Escaped(&container.name),
        words::count(workload.replicas as usize, "pod"),
        units::days(container.evidence.days),
    )?;
    let risks = container.risks.iter().map(|risk| ("<li class=blocked>", entry.risk(*risk).0));
    let reasons = entry.reasons().map(|reason| reason.to_string());
    let is_first = workload.containers.first().is_some_and(|first| first.name == container.name);
    let autoscalers = autoscaler_changes(workload).filter(|_| is_first);
    let notes: Vec<_> = risks.chain(reasons.chain(autoscalers).map(|it| ("<li>", it))).collect();
    if !notes.is_empty() {
        write!(html, "<ul>")?;
        notes.iter().try_for_each(|(tag, note)| write!(html, "{tag}{}", prose(note)))?;
        write!(html, "</ul>")?;
    }
    let unknown = ContainerUsage::default();
    let usage = answer.usage.container(&workload.object, &container.name).unwrap_or(&unknown);
    for resource in Resource::ALL {
        let (series, kills, measure) = match resource {
            Resource::Cpu => {
                let measure = format!("p{}", answer.advice.settings.cpu_percentile);
                (&usage.cpu_millicores, &[][..], measure)
            }
            Resource::Memory => {
                (&usage.memory_mebibytes, &container.evidence.oom_killed_at[..], "peak".to_owned())
            }
        };
        write!(html, "<figure><figcaption><b>{resource}</b>")?;
        write!(html, " request {}", prose(&entry.change(Field::request(resource))))?;
        let limit = entry.change(Field::limit(resource));
        if limit != "none" {
            write!(html, ", limit {}", prose(&limit))?;
        }
        if let Some(used) = entry.used(resource) {
            let measure = if series.is_empty() { "use" } else { &measure };
            write!(html, "; {measure} {}", units::measured(resource, Some(used)))?;
        }
        write!(html, "</figcaption>")?;
        let chart = Chart {
            window: &answer.usage.window,
            series,
            resource,
            levels: levels(container, resource),
            oom_kills: kills,
        };
        chart.write(html, &format!("{resource} use"))?;
        write!(html, "</figure>")?;
    }
    writeln!(html, "</article>")
}

/// The present sizes, and over them those that differ.
fn levels(container: &ContainerAdvice, resource: Resource) -> Vec<Level> {
    let mut levels = Vec::new();
    for (size, is_advised) in [(container.present, false), (container.advised, true)] {
        for (field, is_limit) in [(Field::request(resource), false), (Field::limit(resource), true)]
        {
            let is_new = |amount: &_| !is_advised || container.present.get(field) != Some(*amount);
            let amount = size.get(field).filter(is_new);
            levels.extend(amount.map(|amount| Level { amount, is_advised, is_limit }));
        }
    }
    levels
}

pub(super) fn write_volumes(html: &mut String, answer: Answer) -> fmt::Result {
    let volumes = &answer.advice.volumes;
    if volumes.is_empty() {
        return Ok(());
    }
    writeln!(html, "<h2>Volumes</h2>")?;
    let meanings = [("use", "used"), ("old", "size now"), ("new", "advised size")];
    write_key(html, &meanings)?;
    let (open, count) =
        (open_if(volumes.len() <= OPEN_ROWS), words::count(volumes.len(), "volume"));
    writeln!(
        html,
        "<details class=cards{open}><summary>{count}, from the first to fill</summary>"
    )?;
    writeln!(html, "<div class=volumes>")?;
    volumes.iter().enumerate().try_for_each(|(index, it)| write_volume(html, answer, index, it))?;
    writeln!(html, "</div></details>")
}

fn write_volume(
    html: &mut String,
    answer: Answer,
    index: usize,
    volume: &VolumeAdvice,
) -> fmt::Result {
    let (name, namespace) = (&volume.object.name, &volume.namespace);
    write!(html, "<article id={}><h3>pvc/{}", volume_id(index), Escaped(name))?;
    write!(html, " <span>in {}</span></h3>", Escaped(namespace))?;
    let class = if volume.at_risk { " class=blocked" } else { "" };
    write!(html, "<ul><li{class}>{}", fullness(volume))?;
    if let Some(growth) = volume.growth_per_day.filter(|growth| growth.is_positive()) {
        write!(html, "<li>grows by {} a day", units::bytes(growth))?;
    }
    let size = units::change(Some(volume.size), volume.advised_size.or(Some(volume.size)));
    write!(html, "</ul><figure><figcaption><b>size</b> {}</figcaption>", prose(&size))?;
    let level = |amount, is_advised| Level { amount, is_advised, is_limit: false };
    let advised = volume.advised_size.map(|size| level(size, true));
    let unknown = Series::default();
    let chart = Chart {
        window: &answer.usage.window,
        series: answer.usage.claim(namespace, name).map_or(&unknown, |it| &it.used_mebibytes),
        resource: Resource::Memory,
        levels: [level(volume.size, false)].into_iter().chain(advised).collect(),
        oom_kills: &[],
    };
    chart.write(html, "space used")?;
    writeln!(html, "</figure></article>")
}
