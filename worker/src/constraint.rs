//! Compiles a request's grammar away from the replicas' threads, so that no other reply waits for it.

use std::sync::Arc;

use reprise_proto::GenerateRequest;
use reprise_text::{Grammars, Matcher};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tonic::Status;

/// The replicas' threads want every core.
const COMPILERS: usize = 2;

pub struct Compiler {
    grammars: Arc<Grammars>,
    turns: Arc<Semaphore>,
}

impl Compiler {
    pub fn new(grammars: Grammars) -> Self {
        Self { grammars: Arc::new(grammars), turns: Arc::new(Semaphore::new(COMPILERS)) }
    }

    /// The matcher has had the tokens that other workers wrote. `None` if the reply is free.
    pub async fn matcher(&self, request: &GenerateRequest) -> Result<Option<Box<Matcher>>, Status> {
        let Some(grammar) = request.grammar.clone() else { return Ok(None) };
        let earlier = request.prompt[request.prompt.len() - request.generated_tokens as usize..].to_vec();
        let (grammars, turn) = (self.grammars.clone(), self.turns.clone().acquire_owned().await);
        let compiled = spawn_blocking(move || {
            let _turn = turn;
            grammars.compile(&grammar, &earlier)
        });
        let compiled = compiled.await.map_err(|panic| Status::internal(panic.to_string()))?;
        compiled.map(|matcher| Some(Box::new(matcher))).map_err(refusal)
    }
}

pub fn refusal(error: reprise_text::Error) -> Status {
    Status::invalid_argument(format!("the constraint on the reply {error}"))
}
