mod mock;

use std::fs;

use self::mock::{Fault, Hub};

const FOLDER: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const GGUFS: [&str; 9] = [
    "Q8_0/m-Q8_0-00001-of-00002.gguf",
    "Q8_0/m-Q8_0-00002-of-00002.gguf",
    "m-Q4_K_M.gguf",
    "m-Q6_K.gguf",
    "m-Q6_K_L.gguf",
    "m-bf16.gguf",
    "my model.f16.gguf",
    "mmproj-f16.gguf",
    "config.json",
];
const OFFLINE: &[(&str, &str)] = &[("HF_HUB_OFFLINE", "True")];

#[track_caller]
fn assert_fails(result: Result<std::path::PathBuf, crate::Error>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn paths_never_reach_the_hub() {
    let hub = Hub::with(&FOLDER);
    assert_eq!(hub.resolve("src/tests").unwrap().to_str(), Some("src/tests"));
    for path in
        ["", "model", "./org/model", "/org/model", "../model", "~/model", "a/b/c", "models/m.GGUF", "a/b c"]
    {
        assert_fails(hub.resolve(path), "no such file");
    }
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_folder_gets_only_the_files_it_needs() {
    let needed = ["config.json", "tokenizer.json", "chat_template.jinja", "model.safetensors.index.json"];
    let shards = ["one.safetensors", "two.safetensors"];
    let needless = ["README.md", "consolidated.safetensors", "onnx/model.safetensors", "m-Q4_K_M.gguf"];
    let hub = Hub::with(&[&needed[..], &shards, &needless].concat());
    let index = r#"{"weight_map": {"a": "two.safetensors", "b": "one.safetensors", "c": "two.safetensors"}}"#;
    hub.state().files.insert(needed[3].into(), index.into());
    let folder = hub.resolve("org/model").unwrap();
    assert_eq!(hub.take_downloads(), [&needed[..], &shards].concat());
    assert_eq!(fs::read_to_string(folder.join(shards[1])).unwrap(), shards[1]);
}

#[test]
fn the_cache_has_the_standard_layout() {
    let hub = Hub::with(&FOLDER);
    hub.state().files.insert("config.json".into(), "{}\n".into());
    let folder = hub.resolve("org/model").unwrap();
    let commit = fs::read_to_string(hub.repo_folder().join("refs/main")).unwrap();
    assert_eq!(folder, hub.repo_folder().join("snapshots").join(commit));
    // The name is what `git hash-object` prints.
    let blob = fs::read_link(folder.join("config.json")).unwrap();
    assert_eq!(blob.to_str(), Some("../../blobs/0967ef424bce6791893e9a57bb952f80fd536e93"));
}

#[test]
fn variables_move_the_cache() {
    let hub = Hub::with(&FOLDER);
    let home = hub.home.path().to_str().unwrap();
    for (variable, cache) in [("HF_HUB_CACHE", "x"), ("XDG_CACHE_HOME", "x/huggingface/hub"), ("", ".cache")]
    {
        let folder =
            hub.resolve_with("org/model", &[("HF_HOME", ""), ("HOME", home), (variable, "~/x")]).unwrap();
        assert!(folder.starts_with(hub.home.path().join(cache)), "{folder:?}");
    }
}

#[test]
fn a_label_picks_its_gguf_in_any_letter_case() {
    let hub = Hub::with(&GGUFS);
    for (label, file) in [("", 2), (":q6_k", 3), (":F16", 6), (":q8_0", 0), (":m-bf16.gguf", 5)] {
        let path = hub.resolve(&format!("org/model{label}")).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), GGUFS[file]);
    }
    assert_eq!(
        hub.take_downloads(),
        [GGUFS[2], GGUFS[3], "my%20model.f16.gguf", GGUFS[0], GGUFS[1], GGUFS[5]]
    );
}

#[test]
fn an_unclear_choice_lists_the_models() {
    let hub = Hub::with(&["large-Q8_0.gguf", "small-Q8_0.gguf", "small-F16.gguf", "mmproj-Q4_K_M.gguf"]);
    assert_fails(hub.resolve("org/model"), "colon: large-Q8_0, small-F16, small-Q8_0");
    assert_fails(hub.resolve("org/model:Q8_0"), "colon: large-Q8_0, small-Q8_0");
    assert!(hub.resolve("org/model:small-Q8_0").unwrap().ends_with("small-Q8_0.gguf"));
}

#[test]
fn missing_gated_and_unusable_repositories_are_told_apart() {
    let hub = Hub::with(&FOLDER);
    assert_fails(hub.resolve("org/other"), "org/other is neither a path here nor a repository");
    assert_fails(hub.resolve("org/model:Q8_0"), "has no GGUF model");
    hub.state().fault = Some(Fault::Gated);
    assert_fails(hub.resolve("org/model"), "org/model is gated");
    assert_fails(
        Hub::with(&["config.json", "model.safetensors"]).resolve("org/model"),
        "has no tokenizer.json",
    );
}

#[test]
fn a_new_commit_downloads_only_what_changed() {
    let hub = Hub::with(&FOLDER);
    let old = hub.resolve("org/model").unwrap();
    hub.take_downloads();
    hub.state().commit = "b".repeat(40);
    hub.state().files.insert("config.json".into(), "new".into());
    let new = hub.resolve("org/model").unwrap();
    assert_eq!(hub.take_downloads(), ["config.json"]);
    assert_ne!(new, old);
    assert_eq!(hub.resolve_with("org/model", OFFLINE).unwrap(), new);
}

#[test]
fn only_a_complete_copy_serves_without_the_hub() {
    let hub = Hub::with(&GGUFS);
    assert_fails(hub.resolve_with("org/model:Q8_0", OFFLINE), "HF_HUB_OFFLINE");
    assert!(hub.state().requests.is_empty());
    let path = hub.resolve("org/model:Q8_0").unwrap();
    hub.state().fault = Some(Fault::Down);
    assert_eq!(hub.resolve("org/model:Q8_0").unwrap(), path);
    let second_part = path.with_file_name("m-Q8_0-00002-of-00002.gguf");
    fs::remove_file(second_part.canonicalize().unwrap()).unwrap();
    assert_fails(hub.resolve("org/model:Q8_0"), "cannot fetch");
}

#[test]
fn a_bad_file_is_never_kept() {
    for files in [&FOLDER[..], &GGUFS] {
        for (fault, cause) in
            [(Fault::ServesOtherBytes, "its hash is"), (Fault::ServesTooMuch, "its size is")]
        {
            let hub = Hub::with(files);
            hub.state().fault = Some(fault);
            assert_fails(hub.resolve("org/model"), cause);
            assert_eq!(fs::read_dir(hub.repo_folder().join("blobs")).unwrap().count(), 0);
        }
    }
}

#[test]
fn a_truncated_file_in_the_cache_is_downloaded_again() {
    let hub = Hub::with(&GGUFS);
    fs::write(hub.resolve("org/model").unwrap(), "m").unwrap();
    assert_eq!(fs::read_to_string(hub.resolve("org/model").unwrap()).unwrap(), "m-Q4_K_M.gguf");
}

#[test]
fn an_interrupted_download_carries_on() {
    for later in [None, Some(Fault::IgnoresRange)] {
        let hub = Hub::with(&GGUFS);
        hub.state().fault = Some(Fault::HangsUpHalfway);
        assert_fails(hub.resolve("org/model"), "cannot fetch");
        hub.state().fault = later;
        assert_eq!(fs::read_to_string(hub.resolve("org/model").unwrap()).unwrap(), "m-Q4_K_M.gguf");
        assert_eq!(hub.state().requests.last().unwrap().headers["range"], "bytes=6-");
    }
}

#[test]
fn the_token_goes_to_the_hub_and_no_other_host() {
    for (variable, expected) in [("from-variable", "Bearer from-variable"), ("", "Bearer from-file")] {
        let hub = Hub::with(&[&FOLDER[..], &GGUFS].concat());
        fs::write(hub.home.path().join("token"), "from-file\r\n").unwrap();
        hub.resolve_with("org/model", &[("HF_TOKEN", variable)]).unwrap();
        let state = hub.state();
        assert!(state.requests.iter().any(|request| request.headers["host"].starts_with("localhost")));
        for request in &state.requests {
            let is_hub = request.headers["host"].starts_with("127.0.0.1");
            assert_eq!(request.headers.get("authorization").map(String::as_str), is_hub.then_some(expected));
        }
    }
}

#[test]
fn names_from_the_hub_cannot_leave_the_cache() {
    let outside = tempfile::tempdir().unwrap();
    let absolute = format!("{}/m-Q4_K_M.gguf", outside.path().display());
    for path in ["../../../m-Q4_K_M.gguf", &absolute] {
        assert_fails(Hub::with(&[path]).resolve("org/model"), "unusable");
    }
    let hub = Hub::with(&FOLDER);
    hub.state().commit = "../..".into();
    assert_fails(hub.resolve("org/model"), "is not a commit");
}

#[test]
fn simultaneous_callers_download_each_file_once() {
    let hub = Hub::with(&FOLDER);
    std::thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(|| assert!(hub.resolve("org/model").unwrap().join("model.safetensors").is_file()));
        }
    });
    assert_eq!(hub.take_downloads(), FOLDER);
}
