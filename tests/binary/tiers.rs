//! State outlasts a replica's memory and its process, and comes back with the same bits.

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::etcd::Etcd;
use crate::metrics::sum;
use crate::process::{Client, FAMILIES, Process, Server, eventually, timing, tokens};

/// The reply's log probabilities, and how much of the prompt was reused.
fn sample(client: &Client, prompt: &[u64]) -> (Value, usize) {
    let reply = client.complete(prompt, 10, json!({"temperature": 1.0, "seed": 3, "n_probs": 3}));
    (reply["completion_probabilities"].clone(), timing(&reply, "cache_n"))
}

fn stop(mut process: Process) {
    process.terminate();
    assert!(process.wait().success());
}

fn cache_files(root: &TempDir) -> Vec<std::path::PathBuf> {
    let list = |path| std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    list(root.path().to_owned()).flat_map(list).filter(|path| !path.ends_with("lock")).collect()
}

#[test]
fn a_restart_resumes_from_disk_and_damaged_files_cost_only_time() {
    for model in FAMILIES {
        let root = TempDir::new().unwrap();
        let (arguments, prompt) =
            (format!("--model {model} --cache-dir {}", root.path().display()), tokens(1, 2000));
        let run = || {
            let server = Server::serve(&arguments);
            let outcome = sample(&server.client, &prompt);
            stop(server.process);
            outcome
        };
        let (cold, _) = run();
        assert_eq!(run(), (cold.clone(), 1999), "{model}");

        for file in cache_files(&root) {
            let mut bytes = std::fs::read(&file).unwrap();
            bytes[0] ^= 1;
            std::fs::write(file, bytes).unwrap();
        }
        assert_eq!(run(), (cold, 0), "{model}");
    }
}

#[test]
fn what_memory_evicts_comes_back_from_host_memory_and_reaches_the_disk_too() {
    for model in FAMILIES {
        let (root, prompt) = (TempDir::new().unwrap(), tokens(1, 1000));
        let arguments = format!("--model {model} --cache-dir {}", root.path().display());
        let server = Server::serve(&format!("{arguments} --cache-ram 2 --cache-host 256"));
        let restored = |tier| sum(&server.client, "replica_restored_bytes_total", tier);
        let (cold, _) = sample(&server.client, &prompt);
        eventually("a copy on disk", || cache_files(&root).len() >= prompt.len() / 64);
        (2..14).for_each(|other| drop(sample(&server.client, &tokens(other, 1000))));
        assert_eq!(sample(&server.client, &prompt), (cold.clone(), 999), "{model}");
        eventually("a restore from the host", || restored("\"host\"") > 0);
        assert_eq!(restored("\"disk\""), 0);
        stop(server.process);
        assert_eq!(sample(&Server::serve(&arguments).client, &prompt), (cold, 999), "{model}");
    }
}

#[test]
fn a_model_with_one_weight_changed_finds_nothing_on_disk() {
    let (root, folder) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let (path, mut bytes) =
        (folder.path().join("model.gguf"), std::fs::read(crate::process::QUANTIZED).unwrap());
    for cached in [0, 0] {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        std::fs::write(&path, &bytes).unwrap();
        let server =
            Server::serve(&format!("--model {} --cache-dir {}", path.display(), root.path().display()));
        assert_eq!(sample(&server.client, &tokens(1, 300)).1, cached);
        stop(server.process);
        assert!(!cache_files(&root).is_empty());
    }
}

#[test]
fn a_worker_that_leaves_hands_its_chats_to_one_that_stays() {
    let Some(etcd) = Etcd::start() else { return };
    for model in FAMILIES {
        let router = Server::listen(&format!("router --etcd {}", etcd.url())).unwrap();
        let start = |name| {
            let worker =
                Process::start(&format!("worker --etcd {} --model {model} --name {name}", etcd.url()));
            router.process.await_log("in rotation").unwrap();
            worker
        };
        let leaving = start("leaving");
        let prompts = [tokens(1, 2000), tokens(2, 100)];
        let cold = prompts.each_ref().map(|prompt| sample(&router.client, prompt).0);

        let staying = start("staying");
        stop(leaving);
        for (prompt, cold) in prompts.iter().zip(cold) {
            assert_eq!(sample(&router.client, prompt), (cold, prompt.len() - 1), "{model}");
        }
        stop(staying);
    }
}
