//! Compiles grammars against a tokenizer, once each.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use furcate_core::{Error, ErrorKind, Result, Token, Tokenizer};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use crate::cost::{MOST_OPTIONAL_PROPERTIES, too_complex};

const MOST_BYTES: usize = 256 << 10;
const KEPT_GRAMMARS: usize = 64;
/// Of their sources. A compiled grammar can be hundreds of times as large.
const KEPT_BYTES: usize = 4 * MOST_BYTES;
/// The parser's items for each optional property that may come next.
const ITEMS_PER_PROPERTY: usize = 8;
/// Compiling recurses along references and optional properties.
const STACK_BYTES: usize = 256 << 20;

/// By these, llguidance says that it has met one of its limits.
const LIMIT_WORDS: [&str; 7] = [
    "fuel",
    "too big (limit",
    "Current row has",
    "Too many items",
    "too many states",
    "too many expressions",
    "schema too large",
];

type Compiled = Arc<OnceLock<Result<Matcher>>>;

pub(crate) struct Compiler {
    factory: ParserFactory,
    /// The latest used comes first.
    compiled: Mutex<VecDeque<(String, Compiled)>>,
}

struct Vocabulary {
    trie: TokTrie,
    tokenizer: Tokenizer,
}

impl Compiler {
    pub fn new(tokenizer: &Tokenizer, vocab_size: usize, end_tokens: &[Token]) -> Result<Self> {
        let ends = Vec::from_iter(
            end_tokens
                .iter()
                .copied()
                .filter(|&token| (token as usize) < vocab_size),
        );
        let Some(&end) = ends.first() else {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a constraint needs a model with an end token",
            ));
        };
        // With this mark, a control token matches no text of a grammar.
        let words = (0..vocab_size as Token).map(|token| {
            let mark = tokenizer
                .is_control(token)
                .then_some(TokTrie::SPECIAL_TOKEN_MARKER);
            mark.into_iter()
                .chain(tokenizer.token_bytes(token))
                .collect()
        });
        let trie = TokTrie::from(
            &TokRxInfo::new(vocab_size as u32, end),
            &Vec::from_iter(words),
        );
        let vocabulary: TokEnv = Arc::new(Vocabulary {
            trie: trie.with_eos_tokens(&ends),
            tokenizer: tokenizer.clone(),
        });
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(refusal)?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        limits.max_items_in_row = ITEMS_PER_PROPERTY * MOST_OPTIONAL_PROPERTIES;
        limits.step_max_items = 25 * limits.max_items_in_row;
        Ok(Self {
            factory,
            compiled: Mutex::default(),
        })
    }

    /// A matcher that shares nothing with another job's. Compiling holds up only those who want
    /// the same grammar.
    pub fn matcher(&self, grammar: String) -> Result<Matcher> {
        check_size(grammar.len())?;
        let mut all = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all
            .iter()
            .position(|(own, _)| *own == grammar)
            .and_then(|at| all.remove(at));
        let compiled = known.map(|(_, compiled)| compiled).unwrap_or_default();
        all.push_front((grammar.clone(), compiled.clone()));
        all.truncate(KEPT_GRAMMARS);
        while all.iter().map(|(source, _)| source.len()).sum::<usize>() > KEPT_BYTES {
            all.pop_back();
        }
        drop(all);
        compiled
            .get_or_init(|| self.compile(grammar))
            .as_ref()
            .map(Matcher::deep_clone)
            .map_err(Error::clone)
    }

    fn compile(&self, grammar: String) -> Result<Matcher> {
        on_deep_stack(|| {
            let parser = self
                .factory
                .create_parser(TopLevelGrammar::from_lark(grammar));
            let mut matcher = Matcher::new(parser);
            matcher
                .compute_mask_or_eos()
                .map(|_| matcher)
                .map_err(refusal)
        })
    }
}

/// Runs work that recurses as deeply as a grammar nests, which a caller's stack may not bear.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work);
        thread
            .map_err(refusal)?
            .join()
            .unwrap_or_else(|_| Err(refusal("the compiler failed")))
    })
}

pub(crate) fn check_size(grammar_bytes: usize) -> Result<()> {
    if grammar_bytes <= MOST_BYTES {
        return Ok(());
    }
    let message =
        format!("it takes {grammar_bytes} bytes as a grammar, and the limit is {MOST_BYTES}");
    Err(Error::limit(message))
}

/// llguidance's message, without the place in our own grammar and the excerpt of it.
pub(crate) fn refusal(cause: impl ToString) -> Error {
    let message = cause.to_string();
    if LIMIT_WORDS.iter().any(|words| message.contains(words)) {
        return too_complex("it passes the bound on a grammar's work; simplify it".to_owned());
    }
    let lines = message.lines().map(str::trim);
    let cause = lines
        .clone()
        .find_map(|line| line.strip_prefix("error: "))
        .or(lines.clone().next())
        .unwrap_or_default();
    let cause = cause
        .strip_prefix("at ")
        .and_then(|rest| rest.split_once("): "))
        .map_or(cause, |(_, rest)| rest);
    let cause = cause
        .trim_start_matches("failed to compile JSON schema: ")
        .split(". Enable")
        .next()
        .unwrap_or_default();
    Error::new(
        ErrorKind::Unsupported,
        format!("it cannot be enforced: {cause}"),
    )
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<Token> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            // A normaliser may change a text, and a grammar wants its very bytes.
            let tokens = self.tokenizer.encode(&self.tokenizer.text(text)).ok();
            let tokens = tokens.filter(|tokens| self.trie.decode_raw(tokens) == text.as_bytes());
            tokens.unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
        })
    }
}
