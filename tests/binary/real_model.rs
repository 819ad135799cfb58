//! A published model from the hub, through the official OpenAI client.

use std::process::Command;

use crate::process::{Server, skip};

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[test]
fn the_openai_client_chats_with_a_model_from_the_hub() {
    if !Command::new("python3").args(["-c", "import openai"]).output().is_ok_and(|run| run.status.success()) {
        return skip("`python3 -c 'import openai'` fails; `pip install openai` to run this test");
    }
    if let Err(error) = reprise_hub::resolve(MODEL) {
        return skip(&format!("cannot download {MODEL}: {error}"));
    }
    let server = Server::serve(&format!("--model {MODEL}"));
    let client = Command::new("python3").args(["tests/openai_client.py", &server.client.url, MODEL]).status();
    assert!(client.unwrap().success());
}
