//! Solves the linear programme of the lower bound, in fractions and in whole numbers.

const EPSILON: f64 = 1e-11;

/// Allows for rounding in sums of floats.
pub(super) const TOLERANCE: f64 = 1e-9;

/// How many cells of tableaus the search for whole numbers may set up.
const MOST_CELLS: usize = 500_000;

/// Minimises `costs · x` over `x ≥ 0`, such that `row · x ≥ 1` for each row. Returns the minimum and
/// `x`, or `None` if some row cannot be met. A variable with no cost stays at zero.
///
/// It runs the simplex method on the dual, whose origin is feasible. Every point on the way is a
/// lower bound too.
pub(super) fn cheapest_cover(costs: &[Option<f64>], rows: &[&[f64]]) -> Option<(f64, Vec<f64>)> {
    let variables: Vec<(usize, f64)> =
        costs.iter().enumerate().filter_map(|(index, cost)| Some((index, (*cost)?))).collect();
    // Its columns are the rows' multipliers, a slack for each variable, and the right-hand side.
    let last = rows.len() + variables.len();
    let mut tableau: Vec<Vec<f64>> = (variables.iter().enumerate())
        .map(|(place, &(variable, cost))| {
            let mut line: Vec<f64> = rows.iter().map(|row| row[variable]).collect();
            line.resize(last + 1, 0.0);
            (line[rows.len() + place], line[last]) = (1.0, cost);
            line
        })
        .collect();
    let mut objective = vec![-1.0; rows.len()];
    objective.resize(last + 1, 0.0);
    let mut basis: Vec<usize> = (rows.len()..last).collect();

    // Taking the first column and the first basic variable that will do prevents cycles.
    for _ in 0..100 * last {
        let Some(column) = objective[..last].iter().position(|it| *it < -EPSILON) else { break };
        let ratio = |line: usize| tableau[line][last] / tableau[line][column];
        let leaving = (0..tableau.len())
            .filter(|line| tableau[*line][column] > EPSILON)
            .min_by(|a, b| ratio(*a).total_cmp(&ratio(*b)).then(basis[*a].cmp(&basis[*b])))?;
        let pivot: Vec<f64> =
            tableau[leaving].iter().map(|it| it / tableau[leaving][column]).collect();
        for line in tableau.iter_mut().chain([&mut objective]) {
            let factor = line[column];
            line.iter_mut().zip(&pivot).for_each(|(it, pivot)| *it -= factor * pivot);
        }
        (tableau[leaving], basis[leaving]) = (pivot, column);
    }

    let mut amounts = vec![0.0; costs.len()];
    for ((variable, _), amount) in variables.iter().zip(&objective[rows.len()..]) {
        amounts[*variable] = amount.max(0.0);
    }
    Some((objective[last], amounts))
}

/// The covers that have the amounts chosen so far, and beyond them only the variables still open.
struct Branch {
    /// None of them costs less.
    bound: f64,
    spent: f64,
    /// By row, what the chosen amounts leave to cover.
    missing: Vec<f64>,
    /// How many variables are still open. They are the cheapest.
    open: usize,
}

/// The minimum of [`cheapest_cover`] for whole `x`, by branch and bound. It takes the lowest branch
/// first, so where it stops early, its result is still no higher than that minimum.
pub(super) fn whole_cover_bound(costs: &[Option<f64>], rows: &[&[f64]]) -> Option<f64> {
    let mut variables: Vec<(usize, f64)> =
        costs.iter().enumerate().filter_map(|(index, cost)| Some((index, (*cost)?))).collect();
    variables.sort_by(|a, b| a.1.total_cmp(&b.1));
    let branch = |spent: f64, missing: Vec<f64>, open: usize| {
        let unmet = rows.iter().zip(&missing).filter(|(_, missing)| **missing > TOLERANCE);
        // One that covers a row several times over is still taken whole.
        let unmet = unmet.map(|(row, missing)| {
            variables[..open].iter().map(|(it, _)| (row[*it] / missing).min(1.0)).collect()
        });
        let unmet: Vec<Vec<f64>> = unmet.collect();
        let costs: Vec<_> = variables[..open].iter().map(|(_, cost)| Some(*cost)).collect();
        let unmet: Vec<&[f64]> = unmet.iter().map(Vec::as_slice).collect();
        let (rest, _) = cheapest_cover(&costs, &unmet)?;
        Some(Branch { bound: spent + rest, spent, missing, open })
    };

    // The lowest is last.
    let mut branches = vec![branch(0.0, vec![1.0; rows.len()], variables.len())?];
    let mut cells = 0;
    loop {
        let Branch { bound, spent, missing, open } = branches.pop()?;
        cells += 2 * (open + 1) * (open + rows.len());
        if cells > MOST_CELLS || open == 0 || missing.iter().all(|it| *it <= TOLERANCE) {
            return Some(bound);
        }
        let (dearest, cost) = variables[open - 1];
        let left = rows.iter().zip(&missing).map(|(row, missing)| missing - row[dearest]).collect();
        let one_more = branch(spent + cost, left, open);
        for next in branch(spent, missing, open - 1).into_iter().chain(one_more) {
            branches.insert(branches.partition_point(|it| it.bound >= next.bound), next);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn two_shapes_together_beat_either_alone() {
        let rows: [&[f64]; 2] = [&[0.4, 0.1, 0.2], &[0.1, 0.4, 0.2]];
        let (cost, amounts) = cheapest_cover(&[Some(1.0); 3], &rows).unwrap();
        assert!((cost - 4.0).abs() < 1e-9, "{cost}");
        assert!((amounts[0] - 2.0).abs() + (amounts[1] - 2.0).abs() < 1e-9, "{amounts:?}");
        assert_eq!(cheapest_cover(&[None, Some(1.0)], &[&[1.0, 0.0]]), None);
    }

    proptest! {
        #[test]
        fn the_whole_bound_is_what_trying_every_count_finds(
            costs in prop::array::uniform3(0.01..50.0_f64),
            rows in prop::collection::vec(prop::array::uniform3(0.15..1.5_f64), 1..4),
        ) {
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let counts = (0..512_u32).map(|it| [it % 8, it / 8 % 8, it / 64].map(f64::from));
            let covers = counts.filter(|counts| rows.iter().all(|row| dot(row, counts) >= 1.0 - TOLERANCE));
            let least = covers.map(|counts| dot(&costs, &counts)).fold(f64::INFINITY, f64::min);
            let rows: Vec<&[f64]> = rows.iter().map(<[f64; 3]>::as_slice).collect();
            let bound = whole_cover_bound(&costs.map(Some), &rows).unwrap();
            prop_assert!((bound / least - 1.0).abs() < 1e-6, "{bound} against {least}");
        }

        /// A cover that costs what the dual has reached proves both to be the best.
        #[test]
        fn the_amounts_meet_every_row_and_cost_the_minimum(
            costs in prop::collection::vec(0.01..50.0, 6),
            rows in prop::collection::vec(prop::collection::vec(0.0001..3.0, 6), 1..12),
        ) {
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let rows: Vec<&[f64]> = rows.iter().map(Vec::as_slice).collect();
            let priced: Vec<_> = costs.iter().copied().map(Some).collect();
            let (cost, amounts) = cheapest_cover(&priced, &rows).unwrap();
            prop_assert!(rows.iter().all(|row| dot(row, &amounts) > 1.0 - 1e-6));
            prop_assert!((dot(&costs, &amounts) / cost - 1.0).abs() < 1e-6);
        }
    }
}
