//! Weight files, layers, model families and compute backends.
//!
//! [`ModelFiles`] opens a model, a family maps it onto layers, and [`load`] puts those on a backend.
//! The result is an [`Engine`], which knows pages and batches but nothing of requests or caching.

mod backend;
mod batch;
mod device;
mod engine;
mod error;
mod families;
mod files;
mod layers;
mod rope;
mod top;

pub use backend::cpu::{Ceilings, ceilings};
pub use batch::{Batch, CachePool, Chunk, PAGE_TOKENS, PageId};
pub use device::{Device, Devices, Kernels, Threads, load};
pub use engine::{Engine, ModelShape, Storage};
pub use error::{Error, Result};
pub use files::{FileFormat, ModelFiles, Quantization};
pub use top::{Scored, Selected, Selection, Top};
