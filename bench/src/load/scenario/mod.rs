//! What is said to the server.

mod generated;
mod replay;
mod shape;
mod sharegpt;
pub mod words;

use std::sync::Arc;
use std::time::Duration;

use self::replay::Replay;
use self::shape::Shape;
use super::exchange::{Message, Reply};
use super::probe::Ruler;
use super::{Error, Kind, Pace, Plan, Sizes};

const USUAL_USERS: usize = 8;
/// More than chat templates put around a message.
const MESSAGE_OVERHEAD: usize = 16;

pub trait Conversation: Send {
    /// The messages to send, and the tokens to ask for.
    fn turn(&self) -> (&[Message], usize);

    /// Whether another turn follows this reply.
    fn advance(&mut self, reply: &Reply) -> bool;
}

pub struct Workload {
    pub conversations: Box<dyn Iterator<Item = Box<dyn Conversation>> + Send>,
    /// When each is due, if the scenario says.
    pub times: Option<Vec<Duration>>,
}

/// A scenario, with its file read.
pub enum Source {
    Generated,
    ShareGpt(Arc<[sharegpt::Record]>),
    Replay(Replay),
}

impl Source {
    pub fn open(plan: &Plan) -> Result<Self, Error> {
        let Sizes { system_tokens, system_prompts, prompt_tokens, output_tokens, turns } = plan.sizes;
        let sets_system = system_tokens.or(system_prompts).is_some();
        let sets_others = prompt_tokens.or(output_tokens).is_some() || turns.is_some();
        match (plan.kind, &plan.file) {
            (Kind::Replay, _) if sets_system || sets_others => {
                Err(Error("--scenario replay takes its lengths and turns from the trace".into()))
            }
            (Kind::Sharegpt, _) if sets_system => {
                Err(Error("--scenario sharegpt takes its system prompts from the file".into()))
            }
            (Kind::Sharegpt, Some(path)) => Ok(Self::ShareGpt(sharegpt::read(path)?.into())),
            (Kind::Replay, Some(path)) => Ok(Self::Replay(Replay::read(path)?)),
            (kind @ (Kind::Sharegpt | Kind::Replay), None) => {
                Err(Error(format!("--scenario {kind} needs --file")))
            }
            (_, Some(_)) => Err(Error("--file needs --scenario sharegpt or --scenario replay".into())),
            (_, None) => Ok(Self::Generated),
        }
    }

    pub fn usual_pace(&self) -> Pace {
        match self {
            Self::Replay(replay) if replay.has_times() => Pace::Recorded,
            _ => Pace::Users(USUAL_USERS),
        }
    }

    /// Each has words of its own, so that no run finds another's prompts in the cache.
    pub fn workload(&self, plan: &Plan, ruler: Ruler) -> Result<Workload, Error> {
        let conversations = match self {
            Self::Generated => {
                generated::conversations(plan.kind, Shape::of(plan, ruler)?, ruler, plan.seed.into())
            }
            Self::ShareGpt(records) => {
                sharegpt::conversations(records, Shape::of(plan, ruler)?, ruler, plan.seed.into())?
            }
            Self::Replay(replay) => return replay.workload(ruler),
        };
        Ok(Workload { conversations, times: None })
    }

    pub fn describe(&self, plan: &Plan, ruler: Ruler) -> Result<String, Error> {
        let file = plan.file.as_ref().and_then(|path| path.file_name()).unwrap_or_default().display();
        Ok(match self {
            Self::Generated => format!("{}: {}", plan.kind, Shape::of(plan, ruler)?),
            Self::ShareGpt(_) => {
                let Shape { prompt, output, turns, .. } = Shape::of(plan, ruler)?;
                let (prompt, output) = (prompt.most, output.most);
                format!("sharegpt: {file}, up to {turns} turns, {prompt} tokens in and {output} out")
            }
            Self::Replay(replay) => format!("replay: {file}, lengths × {:.3}", replay.scale(ruler)?),
        })
    }
}

/// An upper bound on the tokens of a chat once `reply` is part of it. `estimate` is for its prompt.
fn tokens_after(reply: &Reply, estimate: usize) -> usize {
    // Text that is sent back may not be split as it was generated.
    let text = reply.text.len().min(3 * reply.generated().min(u32::MAX.into()) as usize);
    reply.prompt_tokens.map_or(estimate, |tokens| tokens.min(u32::MAX.into()) as usize)
        + text
        + MESSAGE_OVERHEAD
}
