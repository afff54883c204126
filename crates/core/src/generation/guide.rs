//! The hook for constrained decoding, and for parsing reasoning and tool calls out of the text.

use furcate_forest::{Result, Token, TokenSet};

use super::completion::Finish;
use super::parts::Parts;

/// Follows one generation: says which tokens may come next, and splits the text into its parts.
///
/// All its answers must depend on the tokens alone, or speculation would change the result.
pub trait Guide: Send + Sync {
    /// The tokens that may follow, if the `drafted` ones came next. `None` allows all.
    fn allowed(&self, drafted: &[Token]) -> Option<TokenSet>;

    /// Takes the next token. It is not called with an end token that stops the generation.
    fn push(&mut self, token: Token) -> Result<()>;

    /// Whether the model is reasoning, where stop strings do not apply.
    fn is_reasoning(&self) -> bool {
        false
    }

    /// Takes the whole text after each token. Its first `settled` bytes are final.
    fn read(&mut self, text: &str, settled: usize, finish: Option<Finish>);

    /// Whether the reply may differ from here on when a client sends it back in the next prompt.
    /// A recurrent model then caches its state here.
    fn may_fork_here(&self) -> bool {
        false
    }

    /// The parts so far. They only grow.
    fn parts(&self) -> &Parts;

    /// Whether the text has ended before it met its constraint, as in the middle of a JSON object.
    fn was_cut_off(&self) -> bool {
        false
    }

    /// How the finished text breaks a rule that [`allowed`](Self::allowed) could not enforce.
    fn violation(&self) -> Option<&str> {
        None
    }
}
