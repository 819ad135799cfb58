//! Load generator, cluster simulator and reports.

pub mod load;
pub mod mock_worker;
pub mod report;
mod text_file;
pub mod trace;
