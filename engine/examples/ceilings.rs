//! Prints the hardware's limits as JSON: `cargo run --release --example ceilings`. It uses all the CPUs it may.

use std::error::Error;

use reprise_engine::{Ceilings, Kernels, Threads};

fn main() -> Result<(), Box<dyn Error>> {
    let threads = Threads::Unpinned(std::thread::available_parallelism()?.get());
    let kernels = Kernels::available().next().ok_or("no kernels")?;
    let Ceilings { bytes_read, byte_products, float_products } = reprise_engine::ceilings(kernels, &threads)?;
    println!("{}", serde_json::json!({"bytes": bytes_read, "int8": byte_products, "f32": float_products}));
    Ok(())
}
