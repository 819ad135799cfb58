//! Load generator, cluster simulator and reports.

pub mod trace;
