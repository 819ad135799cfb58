mod chat;
mod folder;
mod gguf;
mod stream;
mod support;
mod templates;
