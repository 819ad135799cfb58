//! Flags that set what a request leaves out. Each serializes as the request field that it stands for.

use clap::Args;
use serde::Serialize;
use serde_json::{Map, Value, json};

#[derive(Args, Serialize)]
#[command(next_help_heading = "Request defaults (in place of the model's own)")]
pub struct DefaultFlags {
    /// The most tokens to generate; -1 and -2 are until the context is full
    #[arg(
        short = 'n',
        long = "n-predict",
        alias = "predict",
        env = "REPRISE_N_PREDICT",
        value_name = "TOKENS"
    )]
    max_tokens: Option<i64>,
    /// -1 is a random one for each request
    #[arg(short, long, env = "REPRISE_SEED", value_name = "N")]
    seed: Option<i64>,
    /// The samplers to use, in order, separated by semicolons
    #[arg(long, env = "REPRISE_SAMPLERS", value_name = "NAMES", value_delimiter = ';')]
    samplers: Option<Vec<String>>,
    /// 0 is greedy
    #[arg(long, alias = "temp", env = "REPRISE_TEMPERATURE", value_name = "X")]
    temperature: Option<f64>,
    /// How far the temperature may move with the entropy; 0 is off
    #[arg(long, env = "REPRISE_DYNATEMP_RANGE", value_name = "X")]
    dynatemp_range: Option<f64>,
    /// The power to which the relative entropy is raised for that
    #[arg(long = "dynatemp-exp", env = "REPRISE_DYNATEMP_EXP", value_name = "X")]
    dynatemp_exponent: Option<f64>,
    /// Keep this many of the likeliest tokens; 0 is off
    #[arg(long, env = "REPRISE_TOP_K", value_name = "N")]
    top_k: Option<i64>,
    /// Keep the likeliest tokens that hold this mass; 1 is off
    #[arg(long, env = "REPRISE_TOP_P", value_name = "P")]
    top_p: Option<f64>,
    /// Keep the tokens at least this likely, relative to the likeliest; 0 is off
    #[arg(long, env = "REPRISE_MIN_P", value_name = "P")]
    min_p: Option<f64>,
    /// Keep the most typical tokens that hold this mass; 1 is off
    #[arg(long, alias = "typical", env = "REPRISE_TYPICAL_P", value_name = "P")]
    typical_p: Option<f64>,
    /// Keep the logits within this many standard deviations of the highest; -1 is off
    #[arg(long, alias = "top-nsigma", env = "REPRISE_TOP_N_SIGMA", value_name = "X")]
    top_n_sigma: Option<f64>,
    /// How often XTC drops the top choices; 0 is off
    #[arg(long, env = "REPRISE_XTC_PROBABILITY", value_name = "P")]
    xtc_probability: Option<f64>,
    /// The probability that makes a token a top choice
    #[arg(long, env = "REPRISE_XTC_THRESHOLD", value_name = "P")]
    xtc_threshold: Option<f64>,
    /// The tokens that the next three penalties look back over; -1 is all
    #[arg(long, env = "REPRISE_REPEAT_LAST_N", value_name = "TOKENS")]
    repeat_last_n: Option<i64>,
    /// Divides the logit of a token that has been seen; 1 is off
    #[arg(long = "repeat-penalty", env = "REPRISE_REPEAT_PENALTY", value_name = "X")]
    // Of the field's two names this is the weaker, so that a request may use either.
    repetition_penalty: Option<f64>,
    /// Taken once from the logit of a token that has been seen
    #[arg(long, env = "REPRISE_PRESENCE_PENALTY", value_name = "X")]
    presence_penalty: Option<f64>,
    /// Taken from a token's logit for each time that it has been seen
    #[arg(long, env = "REPRISE_FREQUENCY_PENALTY", value_name = "X")]
    frequency_penalty: Option<f64>,
    /// DRY's penalty for extending a repeat of the allowed length; 0 is off
    #[arg(long, env = "REPRISE_DRY_MULTIPLIER", value_name = "X")]
    dry_multiplier: Option<f64>,
    /// The factor by which that grows with each further token
    #[arg(long, env = "REPRISE_DRY_BASE", value_name = "X")]
    dry_base: Option<f64>,
    /// The longest repeat that DRY lets pass
    #[arg(long, env = "REPRISE_DRY_ALLOWED_LENGTH", value_name = "TOKENS")]
    dry_allowed_length: Option<u32>,
    /// The tokens that DRY looks back over; -1 is all
    #[arg(long, env = "REPRISE_DRY_PENALTY_LAST_N", value_name = "TOKENS")]
    dry_penalty_last_n: Option<i64>,
    /// Text that no repeat reaches across, or `none`; may be given several times
    #[arg(long = "dry-sequence-breaker", env = "REPRISE_DRY_SEQUENCE_BREAKER", value_name = "TEXT", value_parser = breaker)]
    dry_sequence_breakers: Option<Vec<String>>,
    /// Never choose a token that ends the reply
    #[arg(long, env = "REPRISE_IGNORE_EOS")]
    ignore_eos: bool,
    /// More variables for the chat template, as a JSON object
    #[arg(long, env = "REPRISE_CHAT_TEMPLATE_KWARGS", value_name = "JSON", value_parser = object)]
    chat_template_kwargs: Option<Map<String, Value>>,
    /// Where a chat completion has its reasoning: `none` leaves it in the content, and `deepseek-legacy` in both
    #[arg(long, env = "REPRISE_REASONING_FORMAT", value_name = "FORMAT", value_parser = ["auto", "deepseek", "deepseek-legacy", "none"])]
    reasoning_format: Option<String>,
}

impl DefaultFlags {
    /// Only those that were given.
    pub fn fields(&self) -> Map<String, Value> {
        let mut fields = json!(self).as_object().cloned().unwrap_or_default();
        fields.retain(|_, value| !value.is_null());
        fields
    }
}

/// An empty breaker replaces the usual ones, and is itself ignored.
fn breaker(text: &str) -> Result<String, !> {
    Ok(if text == "none" { String::new() } else { text.replace("\\n", "\n").replace("\\t", "\t") })
}

fn object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}
