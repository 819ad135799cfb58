//! The sizes of a scenario's conversations: the flags, or else its defaults.

use std::fmt;

use super::MESSAGE_OVERHEAD;
use crate::load::probe::Ruler;
use crate::load::{Error, Kind, Plan, Span};

/// The defaults shrink for a context that is smaller than this.
const FULL_CONTEXT: usize = 2048;

#[derive(Clone, Copy)]
pub struct Shape {
    pub system_tokens: usize,
    pub system_prompts: usize,
    /// Each new message. Without a system prompt, the first includes what the template adds.
    pub prompt: Span,
    pub output: Span,
    pub turns: usize,
}

impl Shape {
    pub fn of(plan: &Plan, ruler: Ruler) -> Result<Self, Error> {
        let (system_tokens, system_prompts, prompt, output, turns) = match plan.kind {
            Kind::Single | Kind::Replay => (0, 1, (64, 1024), (128, 128), 1),
            Kind::Chat => (512, 4, (32, 128), (64, 128), 6),
            Kind::Edit => (0, 1, (128, 512), (64, 128), 8),
            Kind::Agent => (1024, 1, (64, 384), (32, 64), 24),
            Kind::Sharegpt => (0, 1, (1, 1024), (1, 512), 8),
        };
        let scale = |tokens: usize| (tokens * ruler.context.min(FULL_CONTEXT)).div_ceil(FULL_CONTEXT);
        let span = |(least, most)| Span { least: scale(least), most: scale(most) };
        let shape = Self {
            system_tokens: plan.sizes.system_tokens.unwrap_or(scale(system_tokens)),
            system_prompts: plan.sizes.system_prompts.unwrap_or(system_prompts),
            prompt: plan.sizes.prompt_tokens.unwrap_or(span(prompt)),
            output: plan.sizes.output_tokens.unwrap_or(span(output)),
            turns: plan.sizes.turns.unwrap_or(turns),
        };
        let system = if shape.system_tokens > 0 { shape.system_tokens + MESSAGE_OVERHEAD } else { 0 };
        match system + shape.prompt.most.max(ruler.overhead) + shape.output.most {
            needed if needed <= ruler.room() => Ok(shape),
            needed => Err(Error(format!(
                "a first turn may take {needed} tokens, and a context of {} has room for {}; ask for fewer, or give --ctx-size",
                ruler.context,
                ruler.room()
            ))),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { system_tokens, system_prompts, prompt, output, turns } = *self;
        write!(out, "{prompt} tokens in, {output} out")?;
        if turns > 1 {
            write!(out, ", {turns} turns")?;
        }
        if system_tokens > 0 {
            write!(out, ", {system_prompts} × {system_tokens} of system prompt")?;
        }
        Ok(())
    }
}
