//! Compiles grammars against a tokenizer, and caches the results.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use furcate_core::{Error, ErrorKind, Result, Token, Tokenizer};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use crate::errors::grammar_error;
use crate::schema::complexity::MAX_OPTIONAL_PROPERTIES;

const MAX_GRAMMAR_BYTES: usize = 256 << 10;
const MAX_CACHED_GRAMMARS: usize = 64;
/// This counts the grammars' sources. A compiled grammar can be hundreds of times as large.
const MAX_CACHED_BYTES: usize = 4 * MAX_GRAMMAR_BYTES;
/// The parser holds this many items for each optional property that may come next.
const ITEMS_PER_PROPERTY: usize = 8;
/// The work of computing one mask is limited to this many full rows of the parser.
const ROWS_PER_STEP: usize = 25;
/// Compiling recurses along references and optional properties, so it needs a large stack.
const STACK_BYTES: usize = 256 << 20;

pub(crate) struct Compiler {
    factory: ParserFactory,
    /// The most recently used comes first.
    cache: Mutex<VecDeque<CachedGrammar>>,
}

struct CachedGrammar {
    source: String,
    /// Filled outside the cache's lock, so compiling blocks only those who want the same grammar.
    compiled: Arc<OnceLock<Result<Matcher>>>,
}

impl Compiler {
    pub fn new(tokenizer: &Tokenizer, vocab_size: usize, end_tokens: &[Token]) -> Result<Self> {
        let vocabulary: TokEnv = Arc::new(Vocabulary::new(tokenizer, vocab_size, end_tokens)?);
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(grammar_error)?;
        let limits = factory.quiet().limits_mut();
        limits.verbose_errors = false;
        limits.max_items_in_row = ITEMS_PER_PROPERTY * MAX_OPTIONAL_PROPERTIES;
        limits.step_max_items = ROWS_PER_STEP * limits.max_items_in_row;
        Ok(Self {
            factory,
            cache: Mutex::default(),
        })
    }

    /// A matcher at the start of `grammar`, which shares nothing with another job's.
    pub fn matcher(&self, grammar: String) -> Result<Matcher> {
        check_grammar_size(grammar.len())?;
        let entry = self.cache_entry(&grammar);
        match entry.get_or_init(|| self.compile(grammar)) {
            Ok(matcher) => Ok(matcher.deep_clone()),
            Err(error) => Err(error.clone()),
        }
    }

    /// Finds or makes the entry of `grammar`, and evicts the least recently used.
    fn cache_entry(&self, grammar: &str) -> Arc<OnceLock<Result<Matcher>>> {
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let position = cache.iter().position(|entry| entry.source == grammar);
        let known = position.and_then(|position| cache.remove(position));
        let entry = known.unwrap_or_else(|| CachedGrammar {
            source: grammar.to_owned(),
            compiled: Arc::default(),
        });
        let compiled = entry.compiled.clone();
        cache.push_front(entry);
        cache.truncate(MAX_CACHED_GRAMMARS);
        while cache.iter().map(|entry| entry.source.len()).sum::<usize>() > MAX_CACHED_BYTES {
            cache.pop_back();
        }
        compiled
    }

    fn compile(&self, grammar: String) -> Result<Matcher> {
        on_deep_stack(|| {
            let grammar = TopLevelGrammar::from_lark(grammar);
            let mut matcher = Matcher::new(self.factory.create_parser(grammar));
            // A matcher reports a bad grammar only when it is first used.
            matcher.compute_mask_or_eos().map_err(grammar_error)?;
            Ok(matcher)
        })
    }
}

/// Runs work that recurses as deeply as a grammar nests, which could overflow the caller's stack.
pub(crate) fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, work)
            .map_err(grammar_error)?;
        thread
            .join()
            .unwrap_or_else(|_| Err(grammar_error("the compiler failed")))
    })
}

pub(crate) fn check_grammar_size(bytes: usize) -> Result<()> {
    if bytes > MAX_GRAMMAR_BYTES {
        return Err(Error::limit(format!(
            "it takes {bytes} bytes as a grammar, and the limit is {MAX_GRAMMAR_BYTES}"
        )));
    }
    Ok(())
}

/// Our tokenizer, in the form that llguidance takes.
struct Vocabulary {
    trie: TokTrie,
    tokenizer: Tokenizer,
}

impl Vocabulary {
    fn new(tokenizer: &Tokenizer, vocab_size: usize, end_tokens: &[Token]) -> Result<Self> {
        let mut end_tokens = end_tokens.to_vec();
        end_tokens.retain(|&token| (token as usize) < vocab_size);
        let Some(&first_end_token) = end_tokens.first() else {
            let message = "a constraint needs a model with an end token";
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let mut spellings = Vec::with_capacity(vocab_size);
        for token in 0..vocab_size as Token {
            let mut bytes = Vec::new();
            // With this marker, a control token matches no text of a grammar.
            if tokenizer.is_control(token) {
                bytes.push(TokTrie::SPECIAL_TOKEN_MARKER);
            }
            bytes.extend(tokenizer.token_bytes(token));
            spellings.push(bytes);
        }
        let info = TokRxInfo::new(vocab_size as u32, first_end_token);
        Ok(Self {
            trie: TokTrie::from(&info, &spellings).with_eos_tokens(&end_tokens),
            tokenizer: tokenizer.clone(),
        })
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<Token> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| {
            match self.tokenizer.encode(&self.tokenizer.text(text)) {
                // The tokenizer's normaliser may change a text, and a grammar needs the exact bytes.
                Ok(tokens) if self.trie.decode_raw(&tokens) == text.as_bytes() => tokens,
                _ => self.trie.greedy_tokenize(text.as_bytes()),
            }
        })
    }
}
