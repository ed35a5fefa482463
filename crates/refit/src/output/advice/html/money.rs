//! The nodes before and after, and what each namespace costs.

use std::fmt::{self, Write};

use refit_advisor::cost::{self, Costs, Share};
use refit_advisor::nodes::NodeAdvice;
use refit_model::Quantity;
use refit_model::plan::Verdict;
use refit_model::pool::Price;

use super::prose;
use crate::output::advice::layout::Table;
use crate::output::advice::nodes::{self, Succession};
use crate::output::advice::units;
use crate::output::html::{Escaped, OPEN_ROWS};

/// More nodes of one size than this are counted, and not all drawn.
const MOST_DRAWN: u32 = 1000;
/// In pixels, the width of the largest node where there are few, and where there are many.
const NODE_WIDTHS: [f64; 2] = [56.0, 12.0];
const FEW_NODES: u32 = 60;

/// The lengths of a row's bars: now, and as advised.
type Bars = [Option<f64>; 2];

pub(super) fn write(html: &mut String, costs: &Costs) -> fmt::Result {
    let advice = &costs.nodes;
    // Bars show money if everything has a price, and otherwise cpu and memory as one.
    let is_priced = costs.now.hourly.is_some() && costs.best.hourly.is_some();
    let length = |hourly: Option<Price>, cpu, memory| match hourly.filter(|_| is_priced) {
        Some(price) => price.monthly(),
        None if is_priced => 0.0,
        None => cost::weight(cpu, memory),
    };
    writeln!(html, "<h2>{}</h2>", nodes::title(advice))?;
    let options = nodes::options(costs);
    let bars = options.iter().enumerate().map(|(index, (_, totals))| {
        let bar = Some(length(totals.hourly, totals.cpu, totals.memory));
        if index == 0 { [bar, None] } else { [None, bar] }
    });
    write_bar_table(html, &nodes::totals(&options), &bars.collect::<Vec<_>>())?;
    if advice.verdict == Verdict::Works {
        write_pools(html, advice)?;
    }
    if costs.namespaces.is_empty() {
        return Ok(());
    }
    writeln!(html, "<h3>By namespace</h3><p class='key legend'>Its requests' share of the nodes")?;
    writeln!(
        html,
        "<span><i class=before></i>now</span><span><i class=after></i>advised</span></p>"
    )?;
    let shares = costs.namespaces.iter().map(|it| it.shares).chain([costs.idle]);
    let of = |share: Share| Some(length(share.hourly, share.cpu, share.memory));
    let bars: Vec<_> = shares.map(|shares| [of(shares.now), of(shares.best)]).collect();
    write_bar_table(html, &nodes::namespaces(costs), &bars)
}

/// Rows beyond the first few are folded, but for the last.
fn write_bar_table(html: &mut String, table: &Table, bars: &[Bars]) -> fmt::Result {
    let longest = bars.iter().flatten().flatten().fold(f64::MIN_POSITIVE, |a, b| a.max(*b));
    let is_filled = |column: &usize| table.rows.iter().any(|row| !row[*column].is_empty());
    let figures: Vec<usize> = (1..table.columns.len()).filter(is_filled).collect();
    let write_rows = |html: &mut String, rows: &[(&Vec<String>, &Bars)]| {
        write!(html, "<table class=bars><thead><tr><td>{}", table.columns[0])?;
        figures.iter().try_for_each(|it| write!(html, "<th scope=col>{}", table.columns[*it]))?;
        write!(html, "<td><tbody>")?;
        for (row, bars) in rows {
            write!(html, "\n<tr><th scope=row>{}", Escaped(&row[0]))?;
            figures.iter().try_for_each(|it| write!(html, "<td>{}", prose(&row[*it])))?;
            write!(html, "<td>")?;
            for (class, length) in ["before", "after"].into_iter().zip(**bars) {
                if let Some(length) = length {
                    let percent = length.max(0.0) * 100.0 / longest;
                    write!(html, "<i class={class} style=width:{percent:.1}%></i>")?;
                }
            }
        }
        writeln!(html, "</table>")
    };
    let mut rows: Vec<_> = table.rows.iter().zip(bars).collect();
    let folded = OPEN_ROWS.min(rows.len().saturating_sub(1))..rows.len().saturating_sub(1);
    let rest: Vec<_> = rows.drain(folded).collect();
    write_rows(html, &rows)?;
    if !rest.is_empty() {
        writeln!(html, "<details><summary>{} more</summary>", rest.len())?;
        write_rows(html, &rest)?;
        writeln!(html, "</details>")?;
    }
    Ok(())
}

/// Nodes of one size.
struct Machines {
    label: String,
    count: u32,
    cpu: Quantity,
    memory: Quantity,
}

/// Each node is a box whose width is its size.
fn write_pools(html: &mut String, advice: &NodeAdvice) -> fmt::Result {
    let sizes = advice.present.iter().map(|it| (it.allocatable_cpu, it.allocatable_memory));
    let sizes =
        sizes.chain(advice.pools.iter().map(|it| (it.allocatable_cpu, it.allocatable_memory)));
    let largest = sizes.map(|(cpu, memory)| cost::weight(cpu, memory)).fold(0.001, f64::max);
    let are_many = advice.before.nodes.max(advice.after.nodes) > FEW_NODES;
    let scale = NODE_WIDTHS[usize::from(are_many)] / largest;
    for Succession { name, before, after } in nodes::successions(advice) {
        let before = before.iter().map(|pool| Machines {
            label: nodes::machines(pool.count, &pool.size),
            count: pool.count,
            cpu: pool.allocatable_cpu,
            memory: pool.allocatable_memory,
        });
        let after = after.iter().map(|pool| Machines {
            label: nodes::advised_machines(pool),
            count: pool.count,
            cpu: pool.allocatable_cpu,
            memory: pool.allocatable_memory,
        });
        let class = if are_many { "'sides many'" } else { "sides" };
        writeln!(html, "<h3>Pool {}</h3><div class={class}>", Escaped(name))?;
        write_side(html, "Now", "before", &before.collect::<Vec<_>>(), scale)?;
        write_side(html, "Advised", "after", &after.collect::<Vec<_>>(), scale)?;
        writeln!(html, "</div>")?;
    }
    writeln!(html, "<p class=key>{}</p>", Escaped(nodes::grounds(advice).join(" ")))
}

fn write_side(
    html: &mut String,
    title: &str,
    class: &str,
    all: &[Machines],
    scale: f64,
) -> fmt::Result {
    write!(html, "<div><h4>{title}</h4>{}", if all.is_empty() { "<p>No nodes</p>" } else { "" })?;
    for Machines { label, count, cpu, memory } in all {
        let (cores, bytes) = (units::cores(*cpu), units::bytes(*memory));
        write!(
            html,
            "<p>{} <span class=key>{cores} cores and {bytes} each</span></p>",
            Escaped(label)
        )?;
        let width = (cost::weight(*cpu, *memory) * scale).max(2.0);
        let boxes = format!("<i class={class}></i>").repeat(MOST_DRAWN.min(*count) as usize);
        write!(html, "<div class=machines style=--w:{width:.0}px aria-hidden=true>{boxes}</div>")?;
    }
    writeln!(html, "</div>")
}
