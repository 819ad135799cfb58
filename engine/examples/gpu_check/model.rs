//! Llama models of random weights, written as GGUF.
//!
//! The tensors of a type overlap in the file, each starting a little after the last, so the file is no
//! larger than the largest of them. In memory each has its own copy.

use std::io::Write;
use std::path::Path;

use half::{bf16, f16};
use rand::rngs::StdRng;
use rand::{Rng, RngExt, SeedableRng};
use reprise_engine::ModelFiles;

use crate::Result;
use crate::gguf::Header;

/// A multiple of every type's block, and of GGUF's alignment in every type.
const RUN: usize = 4096;
/// The runs after which weights repeat: a prime, so that rows do not.
const PERIOD: usize = 4099;

#[derive(Clone, Copy)]
pub struct Sizes {
    pub layers: usize,
    pub width: usize,
    pub inner_width: usize,
    pub query_heads: usize,
    pub key_heads: usize,
    pub vocab_size: usize,
}

/// A GGUF type, with what it takes to make up its blocks.
#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    code: u32,
    block_values: usize,
    block_bytes: usize,
    /// Where a block of random bytes has its F16 scales, and what they are for a deviation of 1.
    scales: &'static [(usize, f32)],
}

const fn kind(code: u32, block_values: usize, block_bytes: usize, scales: &'static [(usize, f32)]) -> Type {
    Type { code, block_values, block_bytes, scales }
}

const F32: Type = kind(0, 1, 4, &[]);
const F16: Type = kind(1, 1, 2, &[]);
const BF16: Type = kind(30, 1, 2, &[]);
const Q8_0: Type = kind(8, 32, 34, &[(0, 1.0 / 74.0)]);
const Q4_0: Type = kind(2, 32, 18, &[(0, 1.0 / 4.6)]);
const Q5_0: Type = kind(6, 32, 22, &[(0, 1.0 / 9.2)]);
const Q4_1: Type = kind(3, 32, 20, &[(0, 1.0 / 4.6), (2, -7.5 / 4.6)]);
const Q5_1: Type = kind(7, 32, 24, &[(0, 1.0 / 9.2), (2, -15.5 / 9.2)]);
const IQ4_NL: Type = kind(20, 32, 18, &[(0, 1.0 / 68.0)]);
const IQ4_XS: Type = kind(23, 256, 136, &[(0, 1.0 / 1260.0)]);
const Q2_K: Type = kind(10, 256, 84, &[(80, 1.0 / 14.0), (82, 1.5 / 14.0)]);
const Q3_K: Type = kind(11, 256, 110, &[(108, 1.0 / 43.0)]);
const Q4_K: Type = kind(12, 256, 144, &[(0, 1.0 / 258.0), (2, 7.5 / 258.0)]);
const Q5_K: Type = kind(13, 256, 176, &[(0, 1.0 / 527.0), (2, 15.5 / 527.0)]);
const Q6_K: Type = kind(14, 256, 210, &[(208, 1.0 / 1367.0)]);

/// The type of most matrices, and that of the output and of every other layer's values and down projection.
#[derive(Clone, Copy)]
pub struct Mix(pub &'static str, Type, Type);

pub const Q4_K_M: Mix = Mix("Q4_K_M", Q4_K, Q6_K);
pub const MIXES: [Mix; 9] = [
    Mix("BF16", BF16, BF16),
    Mix("F16+F32", F16, F32),
    Mix("Q8_0", Q8_0, Q8_0),
    Mix("Q4_0+Q4_1", Q4_0, Q4_1),
    Mix("Q5_0+Q5_1", Q5_0, Q5_1),
    Mix("Q2_K+Q3_K", Q2_K, Q3_K),
    Q4_K_M,
    Mix("Q5_K_M", Q5_K, Q6_K),
    Mix("IQ4_XS+IQ4_NL", IQ4_XS, IQ4_NL),
];

impl Type {
    fn bytes(self, values: usize) -> usize {
        values / self.block_values * self.block_bytes
    }

    fn random(self, values: usize, mean: f32, deviation: f32, rng: &mut StdRng) -> Vec<u8> {
        let mut bytes = vec![0; self.bytes(values)];
        rng.fill_bytes(&mut bytes);
        for block in bytes.chunks_mut(self.block_bytes) {
            // Triangular, with the deviation that was asked for.
            let value = mean + deviation * 6f32.sqrt() * (rng.random::<f32>() - rng.random::<f32>());
            match self {
                F32 => block.copy_from_slice(&value.to_le_bytes()),
                F16 => block.copy_from_slice(&f16::from_f32(value).to_le_bytes()),
                BF16 => block.copy_from_slice(&bf16::from_f32(value).to_le_bytes()),
                _ => self.scales.iter().for_each(|&(at, scale)| {
                    block[at..at + 2].copy_from_slice(&f16::from_f32(value * scale).to_le_bytes());
                }),
            }
        }
        bytes
    }
}

impl Sizes {
    fn key_width(self) -> usize {
        self.width / self.query_heads * self.key_heads
    }

    /// Each tensor's name and shape, innermost first, and the pool that its values come from: 0 for norms,
    /// and then the two types of a [`Mix`].
    fn tensors(self) -> Vec<(String, Vec<usize>, usize)> {
        let Self { width, inner_width, vocab_size, .. } = self;
        let mut tensors = vec![
            ("token_embd".into(), vec![width, vocab_size], 1),
            ("output_norm".into(), vec![width], 0),
            ("output".into(), vec![width, vocab_size], 2),
        ];
        for layer in 0..self.layers {
            let own = [
                ("attn_norm", vec![width], 0),
                ("attn_q", vec![width, width], 1),
                ("attn_k", vec![width, self.key_width()], 1),
                ("attn_v", vec![width, self.key_width()], 1 + layer % 2),
                ("attn_output", vec![width, width], 1),
                ("ffn_norm", vec![width], 0),
                ("ffn_gate", vec![width, inner_width], 1),
                ("ffn_up", vec![width, inner_width], 1),
                ("ffn_down", vec![inner_width, width], 1 + layer % 2),
            ];
            tensors.extend(own.map(|(name, shape, pool)| (format!("blk.{layer}.{name}"), shape, pool)));
        }
        tensors
    }

    /// The bytes of the one tensor that a step does not read whole.
    pub fn embedding_bytes(self, mix: Mix) -> usize {
        mix.1.bytes(self.width * self.vocab_size)
    }

    /// Operations in the products for one token of a prompt, which skips the last feed-forward.
    pub fn prefill_operations(self) -> usize {
        let attention = 2 * self.width * (self.width + self.key_width());
        2 * (self.layers * attention + (self.layers - 1) * 3 * self.width * self.inner_width)
    }

    pub fn open(self, mix: Mix) -> Result<ModelFiles> {
        let file = tempfile::NamedTempFile::new()?;
        self.write(mix, file.path())?;
        // The file stays open, and so outlives its name.
        Ok(ModelFiles::open(file.path())?)
    }

    pub fn write(self, Mix(_, most, some): Mix, path: &Path) -> Result<()> {
        let (tensors, types) = (self.tensors(), [F32, most, some]);
        let largest = self.width * self.vocab_size.max(self.inner_width);
        let pool_values =
            [self.width, largest, largest].map(|values| (values.div_ceil(RUN) + tensors.len()) * RUN);
        let settings = [
            ("block_count", self.layers),
            ("embedding_length", self.width),
            ("feed_forward_length", self.inner_width),
            ("attention.head_count", self.query_heads),
            ("attention.head_count_kv", self.key_heads),
            ("context_length", 1 << 17),
        ];

        let mut header = Header::default();
        header.set("general.architecture", "llama");
        for (key, value) in settings {
            header.set(&format!("llama.{key}"), value);
        }
        add_tokenizer(&mut header, self.vocab_size);
        for (index, (name, shape, pool)) in tensors.iter().enumerate() {
            let start: usize = (0..*pool).map(|earlier| types[earlier].bytes(pool_values[earlier])).sum();
            let offset = start + types[*pool].bytes(index * RUN);
            header.add_tensor(&format!("{name}.weight"), shape, types[*pool].code, offset);
        }

        let (mut file, mut rng) = (std::fs::File::create(path)?, StdRng::seed_from_u64(1));
        file.write_all(&header.finish())?;
        let weights = (0.0, 1.0 / (self.width as f32).sqrt());
        for ((kind, values), (mean, deviation)) in
            types.into_iter().zip(pool_values).zip([(1.0, 0.2), weights, weights])
        {
            let period = kind.random(values.min(PERIOD * RUN), mean, deviation, &mut rng);
            for done in (0..kind.bytes(values)).step_by(period.len()) {
                file.write_all(&period[..period.len().min(kind.bytes(values) - done)])?;
            }
        }
        Ok(())
    }
}

/// SentencePiece with ChatML's two tokens, every byte, and then every string of letters, the shortest first.
fn add_tokenizer(header: &mut Header, vocab_size: usize) {
    const TEMPLATE: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n\
        {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
    let (normal, control, byte) = (1, 3, 6);
    let word = |number: usize| {
        let digits = std::iter::successors(Some(number), |rest| (rest / 26).checked_sub(1));
        String::from_iter(digits.map(|digit| char::from(b'a' + (digit % 26) as u8)))
    };
    let tokens = ["<|im_start|>", "<|im_end|>"].map(|token| (token.into(), control)).into_iter();
    let tokens = tokens.chain((0..=255).map(|value| (format!("<0x{value:02X}>"), byte)));
    let tokens = tokens.chain([("▁".into(), normal)]).chain((0..).map(|number| (word(number), normal)));
    let (tokens, kinds): (Vec<String>, Vec<usize>) = tokens.take(vocab_size).unzip();
    header.set("tokenizer.ggml.model", "llama");
    header.set("tokenizer.ggml.tokens", Vec::from_iter(tokens.iter().map(String::as_str)));
    header.set("tokenizer.ggml.token_type", kinds);
    header.set("tokenizer.ggml.scores", vec![0; vocab_size]);
    header.set("tokenizer.ggml.bos_token_id", 0);
    header.set("tokenizer.ggml.eos_token_id", 1);
    header.set("tokenizer.chat_template", TEMPLATE);
}
