//! A simulation as one self-contained page.
//!
//! It has no script. Each node is one element, so it stays light at thousands, and whatever is long
//! is folded, where the browser's own search still finds it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Write};

use refit_model::outage::Outage;
use refit_model::plan::Verdict;
use refit_model::scheduling::{Fit, NodeChange, Simulation, Use};
use refit_model::words;

use super::{Escaped, OPEN_ROWS, Occasion, folded_table, open_if, table, write_facts, write_head};
use crate::output::outage;
use crate::output::simulation::{Detail, origin, pool_table};

/// With more nodes than this in a pool, they are drawn small and without names.
const NAMED_NODES: usize = 48;
const OPEN_OUTAGES: usize = 3;
const ROWS_PER_FOLD: usize = 250;

const STYLE: &str = include_str!("simulation.css");

pub(crate) fn page(simulation: &Simulation, occasion: &Occasion) -> String {
    let mut html = String::new();
    // Writing to a string cannot fail.
    let _ = write_page(&mut html, simulation, occasion);
    html
}

fn write_page(html: &mut String, simulation: &Simulation, occasion: &Occasion) -> fmt::Result {
    write_head(html, occasion, STYLE)?;
    write_summary(html, simulation, occasion)?;
    write_outages(html, &simulation.outages)?;
    write_pods(html, simulation)?;
    write_problems(html, simulation)?;
    writeln!(html, "<h2>Requested, of what each pool can allocate</h2>")?;
    let pools = pool_table(&simulation.pools);
    table(html, &pools[0], &pools[1..])?;
    write_nodes(html, simulation)
}

fn class_of(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Works => "works",
        Verdict::Unknown => "unknown",
        Verdict::Blocked => "blocked",
    }
}

fn write_summary(html: &mut String, simulation: &Simulation, occasion: &Occasion) -> fmt::Result {
    let Simulation { outages, placements, findings, verdict, .. } = simulation;
    let mut answers = Vec::from_iter((!outages.is_empty()).then(|| outage::headline(outages)));
    if outages.is_empty() {
        answers.push(simulation.headline());
    } else if !placements.is_empty() {
        answers.push(format!("{} before any outage", simulation.headline()));
    }
    answers.extend((!findings.blockers.is_empty()).then(|| "A drain is blocked".to_owned()));
    answers.extend((!findings.unknowns.is_empty()).then(|| "Not all could be checked".to_owned()));
    writeln!(html, "<p class='answer {}'>", class_of(*verdict))?;
    answers.iter().try_for_each(|answer| writeln!(html, "{}.<br>", Escaped(answer)))?;

    let present: Vec<_> = simulation.nodes.iter().filter(|node| node.before.is_some()).collect();
    let zones = by_zone(&present).into_iter().map(|(zone, nodes)| {
        format!("{} ({})", zone.unwrap_or("no zone"), words::count(nodes.len(), "node"))
    });
    write_facts(html, occasion, "simulate", &[("Zones", Detail::Whole.list(zones))])
}

fn write_outages(html: &mut String, outages: &[Outage]) -> fmt::Result {
    match outages {
        [] => return Ok(()),
        [only] => {
            writeln!(html, "<h2>The outage</h2>")?;
            return write_outage(html, only, true);
        }
        _ => writeln!(html, "<h2>Outages, the worst first</h2>")?,
    }
    let (harmless, harmful) = outage::split(outages);
    let rows: Vec<_> = harmful.iter().chain(&harmless).map(|it| outage::row(it)).collect();
    let (first, rest) = rows.split_at(rows.len().min(OPEN_ROWS));
    table(html, &outage::COLUMNS, first)?;
    folded_table(html, &words::count(rest.len(), "more outage"), &outage::COLUMNS, rest)?;

    let (first, rest) = harmful.split_at(harmful.len().min(OPEN_ROWS));
    for (index, outage) in first.iter().enumerate() {
        write_outage(html, outage, index < OPEN_OUTAGES)?;
    }
    if !rest.is_empty() {
        writeln!(
            html,
            "<details><summary>{} in detail</summary>",
            words::count(rest.len(), "more outage")
        )?;
        rest.iter().try_for_each(|outage| write_outage(html, outage, false))?;
        writeln!(html, "</details>")?;
    }
    Ok(())
}

fn write_outage(html: &mut String, outage: &Outage, is_open: bool) -> fmt::Result {
    let headline = Escaped(outage::headline(std::slice::from_ref(outage)));
    writeln!(html, "<details class=outage{}><summary>{headline}</summary>", open_if(is_open))?;
    if outage::is_group(outage) {
        writeln!(html, "<div>Lost: {}</div>", Escaped(words::list(&outage.nodes)))?;
    }
    for section in outage::sections(outage) {
        writeln!(html, "<h4 class={}>{}</h4>", class_of(section.verdict), section.title)?;
        write_groups(html, &section.groups)?;
    }
    let advice = outage::advice(outage);
    if !advice.is_empty() {
        writeln!(html, "<p class=advice>{}</p>", Escaped(advice.join("\n")))?;
    }
    let moves: Vec<_> = outage::replaced(outage).map(outage::move_row).collect();
    let title = format!("{} replaced", words::count(moves.len(), "pod"));
    folded_table(html, &title, &["Pod", "Node", ""], &moves)?;
    writeln!(html, "</details>")
}

/// Names, each group above the message that it shares. What is beyond the first few is folded.
fn write_groups(html: &mut String, groups: &BTreeMap<impl Display, Vec<&str>>) -> fmt::Result {
    for (index, (message, names)) in groups.iter().enumerate() {
        if index == OPEN_ROWS {
            let rest: usize = groups.values().skip(index).map(Vec::len).sum();
            writeln!(html, "<details><summary>{rest} more</summary>")?;
        }
        let (first, rest) = names.split_at(names.len().min(OPEN_ROWS));
        write!(html, "<dl><dt>{}", Escaped(first.join(", ")))?;
        if !rest.is_empty() {
            let (count, rest) = (rest.len(), Escaped(rest.join(", ")));
            write!(html, "<details><summary>{count} more</summary>{rest}</details>")?;
        }
        writeln!(html, "<dd>{}</dl>", Escaped(message))?;
    }
    if groups.len() > OPEN_ROWS { writeln!(html, "</details>") } else { Ok(()) }
}

fn write_pods(html: &mut String, simulation: &Simulation) -> fmt::Result {
    let Simulation { placements, deleted, outages, .. } = simulation;
    if placements.is_empty() && deleted.is_empty() {
        return Ok(());
    }
    writeln!(html, "<h2>Pods{}</h2>", if outages.is_empty() { "" } else { ", before any outage" })?;
    for (title, fit, verdict) in [
        ("Not placed", Fit::Pending, Verdict::Blocked),
        ("Cannot tell where", Fit::Unknown, Verdict::Unknown),
    ] {
        let groups = simulation.unplaced(fit);
        if !groups.is_empty() {
            writeln!(html, "<h4 class={}>{title}</h4>", class_of(verdict))?;
            write_groups(html, &groups)?;
        }
    }
    let placed: Vec<_> = (placements.iter())
        .filter_map(|it| Some([it.pod.clone(), it.node.clone()?, origin(it, Detail::Whole)]))
        .collect();
    let title = format!("{} placed", words::count(placed.len(), "pod"));
    folded_table(html, &title, &["Pod", "Node", "Why"], &placed)?;
    let deleted: Vec<_> =
        deleted.iter().map(|it| [it.pod.clone(), it.node.clone().unwrap_or_default()]).collect();
    let title = format!("{} deleted", words::count(deleted.len(), "pod"));
    folded_table(html, &title, &["Pod", "Node"], &deleted)
}

fn write_problems(html: &mut String, simulation: &Simulation) -> fmt::Result {
    let findings = &simulation.findings;
    for (title, list) in [
        ("Warnings", &findings.warnings),
        ("Cannot tell", &findings.unknowns),
        ("In the way of a drain", &findings.blockers),
    ]
    .into_iter()
    .filter(|(_, list)| !list.is_empty())
    {
        writeln!(html, "<h2>{title}</h2>")?;
        let rows = list.iter().map(|found| {
            [
                found.object.namespace.clone(),
                found.object.to_string(),
                found.message.clone(),
                found.fix.clone(),
                found.pods.join(", "),
            ]
        });
        let title = words::count(list.len(), "finding");
        folded_table(
            html,
            &title,
            &["Namespace", "Object", "Finding", "Fix", "Pods"],
            &rows.collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

fn by_zone<'a>(nodes: &[&'a NodeChange]) -> BTreeMap<Option<&'a str>, Vec<&'a NodeChange>> {
    let mut zones = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| zones.entry(node.zone.as_deref()).or_default().push(*node));
    zones
}

fn write_nodes(html: &mut String, simulation: &Simulation) -> fmt::Result {
    let in_turn = simulation.outages.iter().filter(|_| simulation.lasting_outage().is_none());
    let critical: BTreeSet<&String> = in_turn
        .flat_map(|outage| {
            let dark = BTreeSet::from_iter(&outage.dark);
            let pods = outage.pods.iter().filter(move |pod| dark.contains(&pod.workload));
            pods.filter(|pod| pod.preempted_by.is_none()).map(|pod| &pod.from)
        })
        .collect();
    let any = |test: fn(&NodeChange) -> bool| simulation.nodes.iter().any(test);
    let key = [
        (true, "style='background:var(--cpu)'", "cpu"),
        (true, "style='background:var(--memory)'", "memory"),
        (any(|node| node.before != node.after), "class=changed", "changed"),
        (any(|node| node.before.is_none()), "class=absent", "not yet added"),
        (any(|node| node.after.is_none()), "class='absent removed'", "removed or lost"),
        (!critical.is_empty(), "class=critical", "runs a workload that goes dark"),
    ];
    write!(
        html,
        "<h2>Nodes</h2><p class=key>Bars show what is requested. Point at a node for its figures."
    )?;
    for (_, look, meaning) in key.iter().filter(|(is_used, ..)| *is_used) {
        write!(html, " <i {look}></i>{meaning}")?;
    }
    writeln!(html, "</p>")?;

    let arrivals = simulation.arrivals();
    let mut pools = BTreeMap::<&str, Vec<&NodeChange>>::new();
    simulation.nodes.iter().for_each(|node| pools.entry(&node.pool).or_default().push(node));
    for (pool, nodes) in &pools {
        let changed: Vec<_> = nodes.iter().filter(|node| node.before != node.after).collect();
        writeln!(html, "<h3>Pool {}</h3><div class=sides>", Escaped(pool))?;
        if changed.is_empty() {
            write_side(html, nodes, Side::Unchanged, &critical)?;
        } else {
            write_side(html, nodes, Side::Before, &critical)?;
            write_side(html, nodes, Side::After, &critical)?;
        }
        writeln!(html, "</div>")?;
        for fold in changed.chunks(ROWS_PER_FOLD) {
            let mut title = words::count(fold.len(), "changed node");
            if changed.len() > fold.len() {
                write!(title, ", {} to {}", fold[0].name, fold[fold.len() - 1].name)?;
            }
            let rows = fold.iter().map(|node| {
                let gains =
                    arrivals.get(&*node.name).map(|pods| pods.join(", ")).unwrap_or_default();
                [node.name.clone(), figures(node.before), figures(node.after), gains]
            });
            folded_table(
                html,
                &title,
                &["Node", "Before", "After", "Gains"],
                &rows.collect::<Vec<_>>(),
            )?;
        }
    }
    Ok(())
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Side {
    Before,
    After,
    Unchanged,
}

/// A node has the same place on both sides, so they can be compared at a glance.
fn write_side(
    html: &mut String,
    nodes: &[&NodeChange],
    side: Side,
    critical: &BTreeSet<&String>,
) -> fmt::Result {
    let (is_named, is_after) = (nodes.len() <= NAMED_NODES, side == Side::After);
    writeln!(html, "<div>")?;
    if side != Side::Unchanged {
        writeln!(html, "<h4>{side:?}</h4>")?;
    }
    for (zone, nodes) in by_zone(nodes) {
        zone.map_or(Ok(()), |zone| writeln!(html, "<h5>{}</h5>", Escaped(zone)))?;
        writeln!(html, "<div class='nodes{}'>", if is_named { " named" } else { "" })?;
        for node in nodes {
            let state = if is_after { node.after } else { node.before };
            let class = match state {
                None if is_after => " class='absent removed'",
                None => " class=absent",
                Some(_) if critical.contains(&node.name) => " class=critical",
                Some(_) if is_after && node.before != node.after => " class=changed",
                Some(_) => "",
            };
            let (Use { cpu, memory, .. }, name) = (state.unwrap_or_default(), Escaped(&node.name));
            let label = if is_named { format!("<b>{name}</b>") } else { String::new() };
            writeln!(
                html,
                "<i{class} style='--c:{}%;--m:{}%' title='{name}: {}'>{label}</i>",
                cpu.percent(),
                memory.percent(),
                figures(state)
            )?;
        }
        writeln!(html, "</div>")?;
    }
    writeln!(html, "</div>")
}

fn figures(state: Option<Use>) -> String {
    let Some(Use { pods, cpu, memory, gpus, .. }) = state else { return "none".to_owned() };
    let pods = words::count(pods.try_into().unwrap_or(0), "pod");
    let usual = format!("{pods}, cpu {}%, memory {}%", cpu.percent(), memory.percent());
    if gpus.is_empty() {
        usual
    } else {
        format!("{usual}, {} of {} GPUs", gpus.requested, gpus.allocatable)
    }
}
