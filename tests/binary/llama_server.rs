//! What stands in for llama-server: its launch lines, its routes, and the requests of its clients.

use std::fs;

use serde_json::json;

use crate::process::{LLAMA, Process, QUANTIZED, Server, command, eventually};
use crate::routes::*;

#[test]
#[cfg(target_os = "linux")]
fn a_tuned_launch_line_starts_and_one_log_line_names_what_is_ignored() {
    let flags = format!(
        "-m {QUANTIZED} -t 2 --cpu-range 0-1 --numa numactl --cont-batching --parallel 8 --ctx-size 8192 \
         --reasoning-format none --jinja --mlock -fa auto --no-mmap --cache-reuse 256 --swa-checkpoints 10 \
         --swa-full -sps 0.1"
    );
    assert_eq!(
        Process::start(&format!("serve --port 0 {flags}")).await_log("does not need: ").unwrap(),
        "--numa --cont-batching --jinja --mlock -fa --no-mmap --cache-reuse --swa-checkpoints --swa-full -sps"
    );
    let props = Server::serve(&flags).client.get("/props").1;
    assert_eq!([&props["total_slots"], &props["default_generation_settings"]["n_ctx"]], [8, 8192]);
    let help = String::from_utf8(command("serve --help").output().unwrap().stdout).unwrap();
    assert!(help.contains("--cpu-range") && !help.contains("--mlock"), "{help}");
}

#[test]
fn a_gpu_launch_line_starts_in_short_and_long_forms() {
    for flags in [
        "--alias name -c 8192 --ctx-checkpoints 32 -fa on -ctk f16 -ctv f16 -ngl 999 --batch-size 2048 \
         --kv-unified --no-context-shift -n -2",
        "-a name --flash-attn --n-gpu-layers=-1 --n_predict -2 --cache-type-k f16 -c 1 -c 8192 --parallel -1 \
         --threads -1 --cache-ram -1 --seed -1",
    ] {
        let client = &Server::serve(&format!("--model {QUANTIZED} {flags}")).client;
        assert_eq!(client.get("/v1/models").1["data"][0]["meta"]["n_ctx"], 8192);
        assert_eq!(client.ask(NATIVE, &json!({"model": "name", "prompt": "a", "n_predict": 1})).status, 200);
    }
    let on_cpu = Process::start(&format!("serve --port 0 -m {QUANTIZED} -ngl 0"));
    assert!(on_cpu.await_log("replica 0 on ").unwrap().starts_with("cpu"));
}

#[test]
fn a_hub_launch_line_starts_with_its_sampling_defaults() {
    let cache = tempfile::tempdir().unwrap();
    let repo = cache.path().join("models--org--repo");
    ["refs", "snapshots/abc"].iter().for_each(|folder| fs::create_dir_all(repo.join(folder)).unwrap());
    fs::write(repo.join("refs/main"), "abc").unwrap();
    fs::copy("tests/fixtures/llama-quantized/q8_0.gguf", repo.join("snapshots/abc/repo-Q8_0.gguf")).unwrap();
    for flag in ["-hf", "--hf-repo"] {
        let mut serve = command(&format!(
            "serve --port 0 {flag} org/repo:Q8_0 -np 2 --repeat-penalty 1.05 --temp 0.6 --top-p 0.95"
        ));
        let server = Server::spawn(serve.env("HF_HUB_CACHE", cache.path()).env("HF_HUB_OFFLINE", "1"));
        let props = server.client.get("/props").1;
        let params = &props["default_generation_settings"]["params"];
        assert_eq!(["repeat_penalty", "temperature", "top_p"].map(|name| &params[name]), [1.05, 0.6, 0.95]);
        assert_eq!((&props["total_slots"], &props["model_alias"]), (&json!(2), &json!("org/repo:Q8_0")));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_cpu_range_decides_where_threads_run() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let process = Process::start(&format!("serve --port 0 -m {LLAMA} --device cpu --cpu-range {cpu}-{cpu}"));
    assert!(process.await_log("pinned to CPUs ").unwrap().starts_with(&format!("[{cpu}]")));
}

#[test]
fn props_and_slots_describe_the_server_and_nothing_of_a_request() {
    let client = &Server::serve(&format!("--model {LLAMA} --parallel 2 --ctx-size 500000 -t 1")).client;
    let request = json!({"prompt": "secret", "stop": ["secret"], "stream": true, "ignore_eos": true});
    let _running = client.send(NATIVE, &request.to_string());
    eventually("a slot is taken", || client.get("/slots").1[0]["is_processing"] == true);
    let ((status, slots), (_, props)) =
        (client.get("/slots?fail_on_no_slot=1"), client.get("/props?model=llama"));
    assert_eq!((status, &slots[1]["id"], &slots[1]["is_processing"]), (200, &json!(1), &json!(false)));
    assert_eq!(props["chat_template"], fs::read_to_string(format!("{LLAMA}/chat_template.jinja")).unwrap());
    assert_eq!([&props["bos_token"], &props["eos_token"]], ["<|im_start|>", "<|im_end|>"]);
    assert!(!format!("{slots}{props}").contains("secret"));
}

#[test]
fn tokens_come_with_their_pieces_and_go_back_to_text() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let text = "Helloá<|im_end|>";
    let answer = client.ask("/tokenize", &json!({"content": text, "with_pieces": true}));
    let pieces = answer.all(&["/tokens/0/piece", "/tokens/1/piece", "/tokens/2/piece", "/tokens/3/piece"]);
    assert_eq!(json!(pieces), json!(["Hello", [0xc3], [0xa1], "<|im_end|>"]));
    let tokens = client.tokenize(json!({"content": text}));
    assert_eq!(client.ask("/detokenize", &json!({"tokens": tokens})).one("/content"), text);
    client.ask("/detokenize", &json!({"tokens": [357]})).assert_refused(&["357", "vocabulary"]);
    client.ask("/tokenize", &json!({"text": text})).assert_refused(&["content"]);
}

#[test]
fn a_completion_says_how_it_ended_and_can_be_cut_down_to_some_fields() {
    let client = &Server::serve(&format!("--model {LLAMA} --ctx-size 5")).client;
    let fields = [
        "prompt",
        "has_new_line",
        "truncated",
        "stop_type",
        "stopping_word",
        "generation_settings/n_predict",
        "absent",
    ];
    let request = with(&client.forcing("x\nyzq"), json!({"response_fields": fields}));
    let expected = json!({
        "prompt": "~", "has_new_line": true, "truncated": true, "stop_type": "limit", "stopping_word": "",
        "generation_settings/n_predict": -1,
    });
    assert_eq!(client.ask(NATIVE, &request).events, std::slice::from_ref(&expected));
    let stopped =
        json!({"has_new_line": false, "truncated": false, "stop_type": "word", "stopping_word": "\n"});
    assert_eq!(
        client.ask("/completions", &with(&request, json!({"stop": ["\n"]}))).events,
        [with(&expected, stopped)]
    );
}

#[test]
fn what_sillytavern_and_open_webui_send_is_served_unless_it_switches_on_what_we_lack() {
    let client = &Server::serve(&format!("--model {LLAMA}")).client;
    let silly_tavern = json!({
        "prompt": "User: Hello\nBot:", "max_new_tokens": 7, "max_tokens": 7, "n_predict": 7, "num_predict": 7,
        "stream": true, "logprobs": 10, "n_probs": 10, "temperature": 0.7, "top_p": 0.5, "top_k": 40, "min_p": 0,
        "typical_p": 1, "typical": 1, "tfs": 1, "tfs_z": 1, "top_a": 0, "skew": 0, "seed": -1, "sampler_seed": -1,
        "repetition_penalty": 1.2, "repeat_penalty": 1.2, "rep_pen": 1.2, "repeat_last_n": 0, "rep_pen_range": 0,
        "frequency_penalty": 0, "presence_penalty": 0, "min_tokens": 0, "add_bos_token": true, "ignore_eos": true,
    });
    let more = json!({
        "smoothing_factor": 0, "dry_allowed_length": 2, "dry_multiplier": 0, "dry_base": 1.75,
        "dry_sequence_breakers": r#"["\n", ":", "\"", "*"]"#, "dry_penalty_last_n": 0, "xtc_threshold": 0.1,
        "xtc_probability": 0, "samplers": ["top_k", "tfs_z", "typical_p", "top_p", "min_p", "temperature"],
        "stopping_strings": ["\nUser:"], "stop": ["\nUser:"], "truncation_length": 4096, "num_ctx": 4096,
        "mirostat": 0, "mirostat_mode": 0, "mirostat_tau": 5, "mirostat_eta": 0.1, "custom_token_bans": "",
        "banned_strings": [], "api_type": "llamacpp", "guidance_scale": 1, "negative_prompt": "",
        "grammar_string": "", "grammar": "", "json_schema": {}, "logit_bias": [[5, false]], "cache_prompt": true,
    });
    let open_webui = json!({
        "model": "llama", "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}],
        "stream": true, "stream_options": {"include_usage": true}, "max_tokens": 7, "temperature": 0.8, "top_p": 0.9,
        "min_p": 0.0, "frequency_penalty": 1.1, "presence_penalty": 0.0, "reasoning_effort": "medium", "seed": 0,
        "logit_bias": {"2": -100, "0": -100}, "top_k": 40, "repeat_last_n": 64, "mirostat": 0, "keep_alive": "5m",
    });
    for (route, request) in [(NATIVE, with(&silly_tavern, more)), (CHAT, open_webui)] {
        assert_eq!(client.ask(route, &request).one("/timings/predicted_n"), 7);
        for (name, value) in
            [("mirostat", json!(2)), ("grammar_lazy", json!(true)), ("lora", json!([{"id": 0}]))]
        {
            client.ask(route, &with(&request, json!({name: value}))).assert_refused(&[name, "not supported"]);
        }
    }
}
