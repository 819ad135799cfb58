//! Load generator, cluster simulator and reports.
