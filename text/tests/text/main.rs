mod chat;
mod folder;
mod gguf;
mod stream;
mod support;
mod templates;
mod token_cache;
mod whole_text;
