use bytesize::ByteSize;

/// Why a worker cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Engine(#[from] reprise_engine::Error),

    #[error(transparent)]
    Text(#[from] reprise_text::Error),

    #[error(
        "a context of {context} tokens needs {needed} of cache for each replica, which has only {budget}"
    )]
    CacheTooSmall { context: usize, needed: ByteSize, budget: ByteSize },

    #[error(
        "{needed} of memory is needed for {what} of {replicas} replica(s) and room to work, but only {available} is available"
    )]
    OutOfMemory { what: &'static str, replicas: u64, needed: ByteSize, available: ByteSize },

    #[error("the cache in host memory needs {needed}, but only {available} is available")]
    HostCacheTooLarge { needed: ByteSize, available: ByteSize },

    #[error(
        "each replica needs a GPU of its own, so {gpus} cannot serve {workers} worker(s) of {replicas} replica(s)"
    )]
    GpusDoNotDivide { gpus: usize, workers: usize, replicas: usize },

    #[error("cannot use {} for the disk cache: {cause}", path.display())]
    CacheDirectory { path: std::path::PathBuf, cause: std::io::Error },

    #[error("cannot start a replica's thread: {0}")]
    Thread(std::io::Error),

    #[error("a replica's thread panicked")]
    Panicked,
}
