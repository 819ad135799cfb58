//! Asks the same of all three generating routes, streamed or not, and reads their replies alike.

use serde_json::{Value, json};

use crate::process::Client;

pub const CHAT: &str = "/v1/chat/completions";
pub const COMPLETIONS: &str = "/v1/completions";
pub const NATIVE: &str = "/completion";
pub const ROUTES: [&str; 3] = [CHAT, COMPLETIONS, NATIVE];

pub fn every_route_and_mode() -> impl Iterator<Item = (&'static str, bool)> {
    ROUTES.into_iter().flat_map(|route| [(route, false), (route, true)])
}

/// The fields of `over` on top of those of `base`.
pub fn with(base: &Value, over: Value) -> Value {
    base.as_object().unwrap().clone().into_iter().chain(over.as_object().unwrap().clone()).collect()
}

/// Fields that make `text` the prompt on any route.
pub fn saying(text: &str) -> Value {
    json!({"prompt": text, "messages": [{"role": "user", "content": text}]})
}

pub fn ids(list: &Value) -> Vec<u64> {
    serde_json::from_value(list.clone()).unwrap()
}

impl Client {
    pub fn ask(&self, route: &str, body: &Value) -> Answer {
        let mut response = self.send(route, &body.to_string());
        let body = response.body_mut().read_to_string().unwrap();
        let data =
            body.lines().filter_map(|line| line.strip_prefix("data: ")).filter(|data| *data != "[DONE]");
        let events = match serde_json::from_str(&body) {
            Ok(Value::Array(choices)) => choices,
            Ok(whole) => vec![whole],
            Err(_) => data.map(|data| serde_json::from_str(data).unwrap()).collect(),
        };
        Answer { status: response.status().as_u16(), body, events }
    }

    pub fn tokenize(&self, fields: Value) -> Vec<u64> {
        ids(&self.ask("/tokenize", &fields).one("/tokens"))
    }

    /// Fields that make any model say `text`, whose tokens must all differ, and then end its turn.
    /// The biases rank the tokens, and the penalty retires each once it is said.
    pub fn forcing(&self, text: &str) -> Value {
        let tokens = self.tokenize(json!({"content": format!("{text}<|im_end|>")}));
        let biases =
            Vec::from_iter(tokens.iter().rev().zip(1..).map(|(token, rank)| json!([token, rank * 1000])));
        with(&saying("~"), json!({"logit_bias": biases, "presence_penalty": 1e6}))
    }
}

pub struct Answer {
    pub status: u16,
    pub body: String,
    /// Those of a stream, or the objects of a plain reply.
    pub events: Vec<Value>,
}

impl Answer {
    /// What is at any of these JSON pointers, over all events.
    pub fn all(&self, pointers: &[&str]) -> Vec<Value> {
        at(&self.events, pointers)
    }

    /// The last value at `pointer`.
    #[track_caller]
    pub fn one(&self, pointer: &str) -> Value {
        self.all(&[pointer]).pop().unwrap_or_else(|| panic!("no {pointer} in {}", self.body))
    }

    pub fn pieces(&self, choice: usize) -> Vec<String> {
        let texts = at(&self.choice(choice), &["/message/content", "/delta/content", "/text", "/content"]);
        texts.iter().map(|text| text.as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn text(&self) -> String {
        assert_eq!(self.status, 200, "{}", self.body);
        self.pieces(0).concat()
    }

    /// In OpenAI's words.
    #[track_caller]
    pub fn finish(&self, choice: usize) -> &'static str {
        let finishes = at(&self.choice(choice), &["/finish_reason", "/stop_type"]);
        match Vec::from_iter(finishes.iter().filter_map(Value::as_str))[..] {
            ["length" | "limit"] => "length",
            ["stop" | "word" | "eos"] => "stop",
            _ => panic!("not exactly one finish in {}", self.body),
        }
    }

    #[track_caller]
    pub fn assert_refused(&self, causes: &[&str]) {
        assert_eq!(self.status, 400, "{}", self.body);
        let message = self.one("/error/message").to_string();
        assert!(causes.iter().all(|cause| message.contains(cause)), "{message} lacks some of {causes:?}");
    }

    fn choice(&self, index: usize) -> Vec<Value> {
        let choices =
            |event: &Value| event["choices"].as_array().cloned().unwrap_or_else(|| vec![event.clone()]);
        self.events.iter().flat_map(choices).filter(|choice| choice["index"] == index).collect()
    }
}

fn at(values: &[Value], pointers: &[&str]) -> Vec<Value> {
    let found = values.iter().flat_map(|value| pointers.iter().filter_map(|pointer| value.pointer(pointer)));
    found.filter(|value| !value.is_null()).cloned().collect()
}
