//! Joins the planner to the executor, for the command line and the operator alike.

mod replanner;

pub use replanner::Planner;
