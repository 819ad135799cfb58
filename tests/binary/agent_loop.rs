//! What a long tool loop costs on each API, with a billing line that changes and a system message each turn.

use serde_json::{Value, json};

use crate::agents::{CHAT, MESSAGES, RESPONSES, parameters, saying, serve, tools, user};
use crate::process::Client;

/// Sends the next turn, and adds its reply, the tool's result and a system message to `history`.
/// Gives the tokens of the prompt, those of them that were cached, and those of the reply.
fn take_turn(
    client: &Client,
    route: &str,
    history: &mut Vec<Value>,
    turn: usize,
    grammar: String,
) -> [u64; 3] {
    let rules = "Keep to the rules of the house. ".repeat(100);
    let (result, note) = (format!("{turn}: {}", "fn main() {} ".repeat(8)), format!("It is turn {turn}."));
    let (reply, counts) = match route {
        CHAT => {
            let messages = [&[json!({"role": "system", "content": rules})], &history[..]].concat();
            let reply =
                client.post(route, json!({"messages": messages, "tools": tools(), "grammar": grammar}));
            let mut message = reply["choices"][0]["message"].clone();
            // Some clients send reasoning back under another name.
            if turn % 2 == 1 {
                message["reasoning"] = message["reasoning_content"].take();
            }
            let id = message["tool_calls"][0]["id"].clone();
            history.extend([message, json!({"role": "tool", "tool_call_id": id, "content": result})]);
            (reply, ["prompt_tokens", "prompt_tokens_details/cached_tokens", "completion_tokens"])
        }
        MESSAGES => {
            let billing = format!(
                "x-anthropic-billing-header: cc_version=2.1.{turn}; cc_entrypoint=cli; cch={turn:05x};"
            );
            let system = json!([{"type": "text", "text": billing}, {"type": "text", "text": rules}]);
            let tools = json!([{"name": "read", "input_schema": parameters()}]);
            let mut reply = client.post(
                route,
                json!({"system": system, "messages": history, "tools": tools, "grammar": grammar}),
            );
            let result =
                json!({"type": "tool_result", "tool_use_id": reply["content"][1]["id"], "content": result});
            history.extend([
                json!({"role": "assistant", "content": reply["content"]}),
                json!({"role": "user", "content": [result]}),
            ]);
            let count = |name| reply["usage"][name].as_u64().unwrap();
            reply["usage"]["all"] = (count("input_tokens") + count("cache_read_input_tokens")).into();
            (reply, ["all", "cache_read_input_tokens", "output_tokens"])
        }
        _ => {
            let tools = json!([{"type": "function", "name": "read", "parameters": parameters()}]);
            let reply = client.post(
                route,
                json!({"instructions": rules, "input": history, "tools": tools, "grammar": grammar}),
            );
            history.extend(reply["output"].as_array().unwrap().clone());
            history.push(json!({"type": "function_call_output", "call_id": reply["output"][1]["call_id"], "output": result}));
            (reply, ["input_tokens", "input_tokens_details/cached_tokens", "output_tokens"])
        }
    };
    history.push(json!({"role": "system", "content": note}));
    counts.map(|path| reply.pointer(&format!("/usage/{path}")).unwrap().as_u64().unwrap())
}

/// The floor is each token of the last prompt once, less those that the model wrote itself.
#[test]
fn twenty_turns_on_a_hybrid_model_cost_little_more_than_the_floor() {
    for route in [CHAT, MESSAGES, RESPONSES] {
        let Some(server) = serve("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "") else { return };
        let mut history = vec![user("Read it all.")];
        let turns = Vec::from_iter((0..20).map(|turn| {
            let call = format!("<tool_call>\n<function=read>\n<parameter=path>\n{turn}.rs\n</parameter>\n</function>\n</tool_call>\n");
            take_turn(&server.client, route, &mut history, turn, saying(&format!("Now file {turn}.\n</think>\n{call}")))
        }));
        let evaluated: u64 = turns.iter().map(|[prompt, cached, _]| prompt - cached).sum();
        let floor = turns[19][0] - turns[..19].iter().map(|[.., reply]| reply - 1).sum::<u64>();
        println!("{route}: {evaluated} tokens evaluated, for a floor of {floor}");
        assert!(floor > 5000 && evaluated * 100 <= floor * 105, "{route}: {turns:?}");
    }
}
