//! How each family of models marks its reasoning and its tool calls.

use super::{gemma, harmony, named};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallFormat {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`
    Hermes,
    /// `<tool_call><function=name><parameter=key>value</parameter></function></tool_call>`
    Xml,
    /// `{"name": …, "parameters": …}`, as the whole reply.
    Llama,
    /// `[TOOL_CALLS][{"name": …, "arguments": …}]`
    MistralList,
    /// `[TOOL_CALLS]name[ARGS]{…}`
    MistralNamed,
    /// `<TOOLCALL>[{"name": …, "arguments": …}]</TOOLCALL>`
    Nemotron,
    /// `<|tool_call>call:name{key:<|"|>value<|"|>}<tool_call|>`
    Gemma,
    /// `<|channel|>commentary to=functions.name<|message|>{…}`
    Harmony,
}

impl CallFormat {
    /// What opens and what closes a call or a list of them. Either may be empty.
    pub fn tags(self) -> [&'static str; 2] {
        match self {
            Self::Hermes | Self::Xml => ["<tool_call>", "</tool_call>"],
            Self::MistralList | Self::MistralNamed => ["[TOOL_CALLS]", ""],
            Self::Nemotron => ["<TOOLCALL>", "</TOOLCALL>"],
            Self::Gemma => ["<|tool_call>", "<tool_call|>"],
            Self::Llama | Self::Harmony => ["", ""],
        }
    }

    pub fn allows_several(self) -> bool {
        !matches!(self, Self::Llama | Self::Harmony)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Format {
    /// `None` if the template's way is not known.
    pub calls: Option<CallFormat>,
    /// What opens and what closes the reasoning.
    pub reasoning: Option<[&'static str; 2]>,
}

const REASONING: [[&str; 2]; 4] = [
    [harmony::ANALYSIS, harmony::END],
    ["<|channel>thought", "<channel|>"],
    ["[THINK]", "[/THINK]"],
    ["<think>", "</think>"],
];

impl Format {
    /// A template spells the markers with which it writes earlier replies.
    pub fn of(source: &str) -> Self {
        let has = |texts: &[&str]| texts.iter().all(|text| source.contains(text));
        let calls = match () {
            () if has(&[harmony::ANALYSIS]) => Some(CallFormat::Harmony),
            () if has(&["<|tool_call>", gemma::QUOTE]) => Some(CallFormat::Gemma),
            () if has(&["<tool_call>", "<function=", "<parameter="]) => Some(CallFormat::Xml),
            () if has(&["<TOOLCALL>"]) => Some(CallFormat::Nemotron),
            () if has(&["[TOOL_CALLS]", named::ARGUMENTS]) => Some(CallFormat::MistralNamed),
            () if has(&["[TOOL_CALLS]"]) => Some(CallFormat::MistralList),
            () if has(&["<tool_call>"]) && !has(&["<arg_key>"]) => Some(CallFormat::Hermes),
            () if has(&["<|start_header_id|>", "\"parameters\": "]) => Some(CallFormat::Llama),
            () => None,
        };
        // The others' closing markers are too common to go by.
        let reasoning =
            REASONING.into_iter().find(|&[open, close]| has(&[open]) || close == "</think>" && has(&[close]));
        Self { calls, reasoning }
    }

    /// The parts of its markers that a tokenizer may have as control tokens.
    pub fn tokens(&self) -> Vec<&'static str> {
        let own: &[&str] = match self.calls {
            Some(CallFormat::Harmony) => &harmony::TOKENS,
            Some(CallFormat::Gemma) => &[gemma::QUOTE, "<|channel>"],
            Some(CallFormat::MistralNamed) => &[named::ARGUMENTS, named::ID],
            _ => &[],
        };
        let tags = self.calls.map(CallFormat::tags).into_iter().chain(self.reasoning).flatten();
        own.iter().copied().chain(tags).filter(|token| !token.is_empty()).collect()
    }
}
