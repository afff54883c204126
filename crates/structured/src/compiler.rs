//! Compiles grammars against a tokenizer, once each.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use furcate_core::{Error, ErrorKind, Result, Token, Tokenizer};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

const MOST_BYTES: usize = 256 << 10;
const KEPT_GRAMMARS: usize = 64;
/// Compiling recurses along references and optional properties.
const STACK_BYTES: usize = 256 << 20;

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
            end_tokens.iter().copied().filter(|&token| (token as usize) < vocab_size),
        );
        let Some(&end) = ends.first() else {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "a constraint needs a model with an end token",
            ));
        };
        // With this mark, an added token matches no text of a grammar.
        let words = (0..vocab_size as Token).map(|token| {
            let mark = tokenizer.is_added(token).then_some(TokTrie::SPECIAL_TOKEN_MARKER);
            mark.into_iter().chain(tokenizer.token_bytes(token)).collect()
        });
        let trie = TokTrie::from(&TokRxInfo::new(vocab_size as u32, end), &Vec::from_iter(words));
        let vocabulary: TokEnv = Arc::new(Vocabulary {
            trie: trie.with_eos_tokens(&ends),
            tokenizer: tokenizer.clone(),
        });
        let mut factory = ParserFactory::new_simple(&vocabulary).map_err(refusal)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Self { factory, compiled: Mutex::default() })
    }

    /// A matcher that shares nothing with another job's. Compiling holds up only those who want
    /// the same grammar.
    pub fn matcher(&self, grammar: String) -> Result<Matcher> {
        if grammar.len() > MOST_BYTES {
            let message = format!(
                "it takes {} bytes as a grammar, and the limit is {MOST_BYTES}",
                grammar.len()
            );
            return Err(Error::limit(message));
        }
        let mut all = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.iter().position(|(own, _)| *own == grammar).and_then(|at| all.remove(at));
        let compiled = known.map(|(_, compiled)| compiled).unwrap_or_default();
        all.push_front((grammar.clone(), compiled.clone()));
        all.truncate(KEPT_GRAMMARS);
        drop(all);
        compiled
            .get_or_init(|| self.compile(grammar))
            .as_ref()
            .map(Matcher::deep_clone)
            .map_err(Error::clone)
    }

    fn compile(&self, grammar: String) -> Result<Matcher> {
        let compile = || {
            let mut matcher =
                Matcher::new(self.factory.create_parser(TopLevelGrammar::from_lark(grammar)));
            matcher.compute_mask_or_eos().map(|_| matcher).map_err(refusal)
        };
        std::thread::scope(|scope| {
            let thread =
                std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compile);
            thread.map_err(refusal)?.join().unwrap_or_else(|_| Err(refusal("the compiler failed")))
        })
    }
}

/// llguidance's message, without the place in our own grammar and the excerpt of it.
pub(crate) fn refusal(cause: impl ToString) -> Error {
    let message = cause.to_string();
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
    Error::new(ErrorKind::Unsupported, format!("it cannot be enforced: {cause}"))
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
