//! Load generator, cluster simulator and reports.

pub mod load;
pub mod mock_worker;
pub mod report;
pub mod sim;
mod text_file;
pub mod trace;
