//! Lets a llama-server launch line start reprise, by rewriting it before it is parsed.

use std::ffi::OsString;

use Meaning::{GpuLayers, Needless, NeedlessSwitch, NeedlessWithValue, Only, Ours};

enum Meaning {
    /// Another name for one of our flags.
    Ours(&'static str),
    /// Tuning that changes nothing here.
    Needless,
    NeedlessWithValue,
    /// The same, with a value that older launch lines leave out.
    NeedlessSwitch,
    /// Needless with one of these values. Any other asks for something that we lack.
    Only(&'static [&'static str]),
    /// 0 keeps to the CPU. Any other count leaves the choice to `--device`, which prefers a GPU.
    GpuLayers,
}

const FLAGS: &[(&str, Meaning)] = &[
    ("-hf -hfr --hf-repo", Ours("--model")),
    ("-np", Ours("--parallel")),
    ("-cram", Ours("--cache-ram")),
    ("-Cr", Ours("--cpu-range")),
    ("-dev", Ours("--device")),
    ("--no-webui --no-ui", Ours("--no-page")),
    ("--ssl-cert-file", Ours("--tls-cert-file")),
    ("--ssl-key-file", Ours("--tls-key-file")),
    ("-ngl --gpu-layers --n-gpu-layers", GpuLayers),
    ("-ctk --cache-type-k -ctv --cache-type-v", Only(&["f16"])),
    ("--reasoning-budget", Only(&["-1"])),
    ("--mirostat", Only(&["0"])),
    ("-fa --flash-attn -fit --fit", NeedlessSwitch),
    // Batching and threads.
    ("-cb --cont-batching -nocb --no-cont-batching", Needless),
    ("-b --batch-size -ub --ubatch-size -tb --threads-batch --threads-http", NeedlessWithValue),
    ("--numa --cpu-strict --cpu-strict-batch --poll --poll-batch --prio --prio-batch", NeedlessWithValue),
    // Loading.
    ("--mlock --mmap --no-mmap -dio --direct-io -ndio --no-direct-io --repack -nr --no-repack", Needless),
    ("--warmup --no-warmup --no-mmproj", Needless),
    ("-lm --load-mode", NeedlessWithValue),
    // The cache.
    ("--swa-full -kvu --kv-unified -no-kvu --no-kv-unified --no-context-shift --cache-prompt", Needless),
    ("--cache-reuse -sps --slot-prompt-similarity -dt --defrag-thold --keep", NeedlessWithValue),
    ("-ctxcp --ctx-checkpoints --swa-checkpoints -cms --checkpoint-min-step", NeedlessWithValue),
    // What reprise does anyway.
    ("--jinja --metrics --slots --perf --no-perf --log-prefix --log-timestamps", Needless),
    ("-to --timeout", NeedlessWithValue),
];

pub struct Translated {
    pub arguments: Vec<OsString>,
    /// The flags that were dropped as needless.
    pub needless: Vec<String>,
}

/// `arguments` start with the program's name and the command.
pub fn translate(arguments: impl IntoIterator<Item = OsString>) -> Result<Translated, String> {
    let mut rest = arguments.into_iter().peekable();
    let (mut arguments, mut needless) = (Vec::from_iter(rest.by_ref().take(2)), Vec::new());
    if arguments.last().is_some_and(|command| command == "bench") {
        arguments.extend(rest.by_ref());
    }
    while let Some(argument) = rest.next() {
        let Some((name, attached)) = argument.to_str().and_then(split_flag) else {
            arguments.push(argument);
            continue;
        };
        let mut value = || {
            let next = || rest.next().map(|value| value.to_string_lossy().into_owned());
            attached.map(str::to_owned).or_else(next).ok_or_else(|| format!("{name} needs a value"))
        };
        let renamed = |name: &str| attached.map_or(name.to_owned(), |value| format!("{name}={value}")).into();
        match FLAGS.iter().find(|(names, _)| names.split(' ').any(|known| known == name)).map(|flag| &flag.1)
        {
            // Our parser would read `-md draft.gguf` as `-m d`.
            None if name.len() > 2 && name[1..].bytes().all(|byte| byte.is_ascii_alphabetic()) => {
                return Err(format!("{name} is not supported"));
            }
            None => arguments.push(renamed(&name)),
            Some(Ours(ours)) => arguments.push(renamed(ours)),
            Some(GpuLayers) => match value()?.as_str() {
                // Ahead of the other flags, so that a `--device` among them wins.
                "0" => arguments.insert(2, "--device=cpu".into()),
                layers if matches!(layers, "all" | "auto") || layers.parse::<i32>().is_ok() => {}
                other => return Err(format!("{name} is {other:?}; it must be a number, all or auto")),
            },
            Some(Only(supported)) => match value()? {
                value if supported.contains(&value.to_lowercase().as_str()) => needless.push(name),
                value => {
                    return Err(format!("{name} {value} is not supported, only {}", supported.join(" or ")));
                }
            },
            Some(Needless) => needless.push(name),
            Some(NeedlessWithValue) => {
                value()?;
                needless.push(name);
            }
            Some(NeedlessSwitch) => {
                rest.next_if(|next| !next.as_encoded_bytes().starts_with(b"-"));
                needless.push(name);
            }
        }
    }
    Ok(Translated { arguments, needless })
}

/// The name, and any value attached with `=`. llama-server reads `--top_k` as `--top-k`.
fn split_flag(argument: &str) -> Option<(String, Option<&str>)> {
    let (name, value) =
        argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)));
    name.starts_with('-')
        .then(|| (if name.starts_with("--") { name.replace('_', "-") } else { name.into() }, value))
}
