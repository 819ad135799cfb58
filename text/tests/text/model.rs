//! The fixtures' tokenizer under a real template, with its markers as control tokens or as text.

use std::sync::Arc;

use reprise_text::*;
use serde_json::{Value, json};

use crate::support::*;

const MARKERS: &str = r#"<tool_call> </tool_call> <think> </think> [TOOL_CALLS] [ARGS] <TOOLCALL> </TOOLCALL>
    <|tool_call> <tool_call|> <|"|> <|channel> <channel|> <|start|> <|channel|> <|message|> <|constrain|> <|end|>"#;
/// None of the shared templates has Mistral's later form.
const NAMED: &str = "{{ tools | tojson }}{% for m in messages %}{% if m.role == 'assistant' %}{{ m.content }}\
    {% for c in m.tool_calls %}[TOOL_CALLS]{{ c.function.name }}[ARGS]{{ c.function.arguments | tojson }}{% endfor %}\
    <|im_end|>{% else %}[INST]{{ m.content }}[/INST]{% endif %}{% endfor %}";

pub struct Model {
    pub name: String,
    pub template: ChatTemplate,
    pub tokenizer: Arc<Tokenizer>,
    pub syntax: Arc<Syntax>,
    pub grammars: Grammars,
}

#[derive(Debug, Default, PartialEq)]
pub struct Reply {
    pub reasoning: String,
    pub text: String,
    pub calls: Vec<(String, String)>,
    pub is_in_call: bool,
}

impl Model {
    pub fn new(name: &str, source: &str, has_controls: bool) -> Self {
        let mut config = read_json(&fixture("llama/tokenizer.json"));
        let added = config["added_tokens"].as_array_mut().unwrap();
        for (id, marker) in (357..).zip(MARKERS.split_whitespace().filter(|_| has_controls)) {
            let token = added.push_mut(added[0].clone());
            (token["id"], token["content"]) = (id.into(), marker.into());
        }
        let mut spec = json!(llama_spec());
        (spec["tokenizer_json"], spec["chat_template"]) = (config.to_string().into(), source.into());
        spec["named_tokens"]["bos_token"] = "".into();
        let spec: TextSpec = serde_json::from_value(spec).unwrap();
        let (template, tokenizer) =
            (ChatTemplate::new(&spec).unwrap().unwrap(), Arc::new(Tokenizer::new(&spec).unwrap()));
        let (syntax, grammars) =
            (Syntax::new(&template, &tokenizer).into(), Grammars::new(tokenizer.clone(), vec![END]));
        Self { name: format!("{name}, controls: {has_controls}"), template, tokenizer, syntax, grammars }
    }

    /// Empty without the shared data.
    pub fn all() -> Vec<Self> {
        let Some(folder) = shared_data("templates") else { return Vec::new() };
        let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let sources = files.map(|path| {
            (path.file_stem().unwrap().display().to_string(), std::fs::read_to_string(&path).unwrap())
        });
        let sources = sources.chain([("named".to_owned(), NAMED.to_owned())]);
        sources
            .flat_map(|(name, source)| [false, true].map(|controls| Self::new(&name, &source, controls)))
            .collect()
    }

    pub fn named(file: &str, has_controls: bool) -> Option<Self> {
        let source = std::fs::read_to_string(shared_data(&format!("templates/{file}.jinja"))?).unwrap();
        Some(Self::new(file, &source, has_controls))
    }

    pub fn is(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.name.contains(name))
    }

    pub fn render(&self, mut chat: Chat) -> String {
        self.template
            .fit(&mut chat)
            .and_then(|()| self.template.render(&chat))
            .unwrap_or_else(|error| panic!("{}: {error}", self.name))
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        self.tokenizer.encode(text, false).unwrap()
    }

    pub fn opening(&self, prompt: &str) -> Opening {
        self.syntax.opening(&self.tokenizer, &self.encode(prompt))
    }

    /// The text that a router gives the parser for these tokens.
    pub fn text(&self, tokens: &[u32]) -> String {
        let bytes = tokens
            .iter()
            .map(|&id| self.syntax.symbol(id).map_or(self.tokenizer.token_bytes(id), str::as_bytes));
        String::from_utf8_lossy(&Vec::from_iter(bytes).concat()).into_owned()
    }

    pub fn parse<'a>(&self, pieces: impl IntoIterator<Item = &'a str>, options: &ParserOptions) -> Reply {
        let mut parser = ReplyParser::new(self.syntax.clone(), options.clone());
        let mut segments = Vec::from_iter(pieces.into_iter().flat_map(|piece| parser.push(piece)));
        segments.extend(parser.finish(false));
        let mut reply = Reply { is_in_call: parser.is_in_call(), ..Reply::default() };
        for segment in segments {
            match segment {
                Segment::Reasoning(text) => reply.reasoning += &text,
                Segment::Text(text) => reply.text += &text,
                Segment::Call(name) => reply.calls.push((name, String::new())),
                Segment::Arguments(text) => reply.calls.last_mut().unwrap().1 += &text,
            }
        }
        reply
    }

    pub fn read(&self, reply: &str, options: &ParserOptions) -> Reply {
        self.parse([&*self.text(&self.encode(reply))], options)
    }
}

impl Reply {
    pub fn calls(&self) -> Vec<(String, Value)> {
        let parsed =
            |text: &str| serde_json::from_str(text).unwrap_or_else(|error| panic!("{error}: {self:?}"));
        self.calls.iter().map(|(name, arguments)| (name.clone(), parsed(arguments))).collect()
    }
}

pub fn tools() -> Vec<Tool> {
    let edit = json!({
        "type": "object",
        "properties": {
            "count": {"type": "integer", "minimum": -99, "maximum": 99},
            "detail": {"type": "object", "properties": {"deep": {"type": "boolean"}, "lines": {"$ref": "#/$defs/lines"}}},
            "mode": {"type": "string", "enum": ["add", "add more"]},
            "text": {"type": "string", "maxLength": 40},
        },
        "required": ["count", "text"],
        "$defs": {"lines": {"type": "array", "items": {"type": "string", "maxLength": 40}, "maxItems": 3}},
    });
    [("edit", edit), ("edit_all", json!({"type": "object", "properties": {}}))]
        .map(|(name, parameters)| Tool { name: name.into(), parameters, strict: true })
        .into()
}

pub fn with_tools(messages: Value) -> Chat {
    let tool = |tool: &Tool| json!({"type": "function", "function": {"name": tool.name, "parameters": tool.parameters}});
    let kwargs = [("enable_thinking".to_owned(), true.into())].into_iter().collect();
    Chat { tools: Some(tools().iter().map(tool).collect()), kwargs, ..chat(messages) }
}

pub fn options(opening: Opening) -> ParserOptions {
    ParserOptions { opening, tools: tools().into(), several_calls: true, ..ParserOptions::default() }
}
