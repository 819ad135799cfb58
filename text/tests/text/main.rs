mod chat;
mod folder;
mod gguf;
mod stream;
mod support;
mod templates;
mod whole_text;
