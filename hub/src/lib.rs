//! Finds a model on disk or downloads it into the Hugging Face cache.
