//! Compiles grammars for one vocabulary, and says which tokens each allows next.

use std::sync::{Arc, OnceLock};

use llguidance::ParserFactory;
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{SimpleVob, TokEnv, TokRxInfo, TokTrie, TokenizerEnv};

use super::check_size;
use crate::{Error, Tokenizer};

/// llguidance compiles by recursion, as deep as the grammar is. Only what is touched takes memory.
const COMPILER_STACK_BYTES: usize = 512 << 20;
/// Of text that the grammar leaves no choice about. Each step needs only its first token.
const MAX_TOKENIZED_BYTES: usize = 256;
const MAX_ERROR_CHARS: usize = 400;

pub struct Grammars {
    tokenizer: Arc<Tokenizer>,
    end_tokens: Vec<u32>,
    /// Made for the first constrained request: it takes a moment, and memory for the whole vocabulary.
    factory: OnceLock<Result<ParserFactory, String>>,
}

impl Grammars {
    pub fn new(tokenizer: Arc<Tokenizer>, end_tokens: Vec<u32>) -> Self {
        Self { tokenizer, end_tokens, factory: OnceLock::new() }
    }

    /// A matcher for a reply that has had `tokens`. This may take a second: keep it off busy threads.
    pub fn compile(&self, grammar: &str, tokens: &[u32]) -> Result<Matcher, Error> {
        check_size(grammar).map_err(Error::Constraint)?;
        let compile = || {
            let factory = self.factory.get_or_init(|| self.factory()).as_ref().map_err(refusal)?;
            let parser =
                factory.create_parser(TopLevelGrammar::from_lark(grammar.to_owned())).map_err(refusal)?;
            let mut matcher = Matcher { inner: llguidance::Matcher::new(Ok(parser)), mask: None };
            tokens.iter().try_for_each(|&token| matcher.advance(token))?;
            matcher.mask()?;
            Ok(matcher)
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().name("grammar".into()).stack_size(COMPILER_STACK_BYTES);
            thread
                .spawn_scoped(scope, compile)
                .map_err(refusal)?
                .join()
                .map_err(|_| refusal("the compiler failed"))?
        })
    }

    fn factory(&self) -> Result<ParserFactory, String> {
        let word = |(id, bytes): (u32, &[u8])| match self.tokenizer.is_control(id)
            || self.end_tokens.contains(&id)
        {
            true => [&[TokTrie::SPECIAL_TOKEN_MARKER], bytes].concat(),
            false => bytes.to_vec(),
        };
        let words = Vec::from_iter((0..).zip(self.tokenizer.spellings()).map(word));
        let ends = Vec::from_iter(self.end_tokens.iter().copied().filter(|&id| (id as usize) < words.len()));
        let info = TokRxInfo::new(
            words.len() as u32,
            *ends.first().ok_or("the model has no token that ends a reply")?,
        );
        let trie = TokTrie::from(&info, &words).with_eos_tokens(&ends);
        let vocabulary: TokEnv = Arc::new(Vocabulary { trie, tokenizer: self.tokenizer.clone() });
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(|error| error.to_string())?;
        // Errors would otherwise quote the reply.
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(factory)
    }
}

/// Bit `id % 32` of word `id / 32` is set if the token is allowed. Those past the end are not.
pub type Mask<'a> = &'a [u32];

/// The state of one reply in its grammar. It depends on nothing but the reply's tokens.
pub struct Matcher {
    inner: llguidance::Matcher,
    mask: Option<SimpleVob>,
}

impl Matcher {
    /// The tokens that end a reply are among them once the grammar is satisfied.
    pub fn mask(&mut self) -> Result<Mask<'_>, Error> {
        let mask = self.mask.take().map_or_else(|| self.inner.compute_mask_or_eos(), Ok).map_err(refusal)?;
        Ok(self.mask.insert(mask).as_slice())
    }

    /// Takes a token that does not end the reply.
    pub fn advance(&mut self, token: u32) -> Result<(), Error> {
        self.mask = None;
        self.inner.consume_token(token).map_err(refusal)
    }
}

/// Without llguidance's place in the Lark and its excerpt of it, which no client wrote.
fn refusal(cause: impl ToString) -> Error {
    let cause = cause.to_string().replace("<non-verbose/>", "");
    let cause = cause.replace("NoExtensionBias", "it leaves no way to go on");
    let is_excerpt =
        |line: &str| line.trim_start_matches(char::is_numeric).trim_start().starts_with(['|', '^']);
    let cause = Vec::from_iter(cause.lines().map(str::trim).filter(|line| !is_excerpt(line))).join(" ");
    let placed = cause.strip_prefix("at ").and_then(|placed| placed.split_once("): "));
    let cause = placed.map_or(&*cause, |(_, rest)| rest).trim();
    Error::Constraint(format!("cannot be enforced: {cause:.MAX_ERROR_CHARS$}"))
}

/// Lets llguidance spell forced text as the tokenizer would, so that it is found cached when it comes back.
struct Vocabulary {
    trie: TokTrie,
    tokenizer: Arc<Tokenizer>,
}

impl Vocabulary {
    /// The tokens for `text` when it follows `context`, if they spell exactly that.
    fn encode_after(&self, context: &str, text: &str) -> Option<Vec<u32>> {
        let tokens = self.tokenizer.encode_plain(&format!("{context}{text}")).ok()?;
        let mut rest = text.as_bytes();
        let own = tokens
            .iter()
            .rev()
            .map_while(|&id| rest.strip_suffix(self.trie.token(id)).map(|left| rest = left));
        let first = tokens.len() - own.count();
        rest.is_empty().then(|| tokens[first..].to_vec())
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(&bytes[..bytes.len().min(MAX_TOKENIZED_BYTES)], |text| {
            // SentencePiece puts a space before the start of a text, and normalizers may change it.
            let exact = self.encode_after("", text).or_else(|| self.encode_after("\n", text));
            exact.unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}
