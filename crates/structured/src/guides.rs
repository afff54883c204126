use std::fmt;
use std::sync::OnceLock;

use furcate_core::random::mix;
use furcate_core::{Chat, ChatTemplate, Error, ErrorKind, Prompt, Result, Token, Tokenizer};
use llguidance::Matcher;

use crate::compiler::Compiler;
use crate::rules::{Calls, Phase, Rules};
use crate::splitter::{Splitter, Tag};
use crate::tools::{CallFormat, Tool};
use crate::{ReplyGuide, Structure, ToolChoice, grammar};

/// Makes the guides of one model's replies, and keeps the grammars that it has compiled.
pub struct Guides {
    tokenizer: Tokenizer,
    vocab_size: usize,
    end_tokens: Vec<Token>,
    /// It reads the whole vocabulary, so it waits until a grammar is wanted.
    compiler: OnceLock<Result<Compiler>>,
}

impl Guides {
    /// For a model with `vocab_size` logits, whose texts end at `end_tokens`.
    pub fn new(tokenizer: Tokenizer, vocab_size: usize, end_tokens: Vec<Token>) -> Self {
        Self {
            tokenizer,
            vocab_size,
            end_tokens,
            compiler: OnceLock::new(),
        }
    }

    /// The guide for what follows a raw prompt, which has neither reasoning nor tools.
    pub fn for_prompt(&self, structure: &Structure) -> Result<ReplyGuide> {
        let rules = self.rules(structure, &[], None)?;
        ReplyGuide::new(rules, Phase::Start, Splitter::default())
    }

    /// The guide for the value that follows a key, up to its object's end: null, or else a match
    /// of `pattern` or, without one, a part of `text` between quotes, with nothing escaped.
    #[doc(hidden)]
    pub fn for_value(&self, pattern: Option<&str>, text: &str) -> Result<ReplyGuide> {
        let mut rules = self.rules(&Structure::default(), &[], None)?;
        rules.answer = Some(self.matcher(Ok(grammar::of_value(pattern, text)))?);
        ReplyGuide::new(rules, Phase::Start, Splitter::default())
    }

    /// The guide for the reply in a chat, which `template` has rendered as `prompt`.
    pub fn for_chat(
        &self,
        structure: &Structure,
        chat: &Chat,
        template: &ChatTemplate,
        prompt: &[Token],
    ) -> Result<ReplyGuide> {
        let (source, mut splitter) = (template.source(), Splitter::default());
        let format = match source.contains("<function=") {
            true => Some(CallFormat::Tagged),
            false => source
                .contains(Tag::OpenCall.spelling())
                .then_some(CallFormat::Json),
        };
        // Tools that no call will be read for are only the template's business.
        if format.is_some() {
            splitter.tools = Tool::all(&chat.tools)?;
        }
        let mut rules = self.rules(structure, &splitter.tools, format)?;
        if rules.is_bound() && chat.continue_final_message {
            let message = "a continued message cannot have a constraint, or require a tool";
            return Err(Error::input(message).within("continue_final_message"));
        }
        rules.thought = self.tags([Tag::OpenThought, Tag::CloseThought]);
        let turn = prompt
            .rsplit(|token| self.end_tokens.contains(token))
            .next()
            .unwrap_or_default();
        let last_tag = turn
            .iter()
            .rev()
            .find_map(|token| rules.thought?.iter().position(|tag| tag == token));
        let thinks = chat.thinking != Some(false) && source.contains(Tag::OpenThought.spelling());
        let phase = match last_tag {
            Some(0) => Phase::Reasoning { tokens: 0 },
            None if !chat.continue_final_message && (thinks || !rules.is_bound()) => Phase::Opening,
            _ => Phase::Start,
        };
        if last_tag == Some(0) && !structure.inline_reasoning {
            splitter.apply(Tag::OpenThought);
        }
        splitter.inline_reasoning = structure.inline_reasoning;
        splitter.salt = prompt
            .iter()
            .fold(0, |salt, &token| mix(salt, token.into()));
        ReplyGuide::new(rules, phase, splitter)
    }

    fn rules(
        &self,
        structure: &Structure,
        tools: &[Tool],
        format: Option<CallFormat>,
    ) -> Result<Rules> {
        let calls = self.calls(structure, tools, format)?;
        let constraint = structure
            .constraint
            .as_ref()
            .filter(|_| calls.iter().all(|calls| !calls.is_required));
        let answer = constraint.map(|own| {
            self.matcher(grammar::of_constraint(own))
                .map_err(|error| error.within(own.field()))
        });
        let breaks = ["\n", "\n\n"].into_iter().filter_map(|text| {
            <[Token; 1]>::try_from(self.tokenizer.encode(&Prompt::markup(text)).ok()?).ok()
        });
        let is_banned = structure.tool_choice == ToolChoice::None && !tools.is_empty();
        Ok(Rules {
            vocab_size: self.vocab_size,
            ends: self.end_tokens.clone(),
            breaks: breaks.flatten().collect(),
            thought: None,
            reasoning_budget: structure.reasoning_budget,
            answer: answer.transpose()?,
            banned: self
                .tokenizer
                .token_id(Tag::OpenCall.spelling())
                .filter(|_| is_banned),
            calls,
        })
    }

    fn calls(
        &self,
        structure: &Structure,
        tools: &[Tool],
        format: Option<CallFormat>,
    ) -> Result<Option<Calls>> {
        let choice = &structure.tool_choice;
        let is_required = matches!(choice, ToolChoice::Required | ToolChoice::Named(_));
        let is_chosen = |tool: &&Tool| match choice {
            ToolChoice::Named(name) => tool.name == *name,
            _ => *choice != ToolChoice::None,
        };
        let chosen = Vec::from_iter(
            tools
                .iter()
                .filter(is_chosen)
                .map(|tool| (tool, is_required || tool.is_strict)),
        );
        let (format, tags) = match format.zip(self.tags([Tag::OpenCall, Tag::CloseCall])) {
            Some(known) if !chosen.is_empty() => known,
            _ if !is_required => return Ok(None),
            Some(_) => {
                return Err(Error::input("there is no such tool to call").within("tool_choice"));
            }
            None => {
                let message = "this needs a chat, and a model whose template asks for <tool_call>";
                return Err(Error::new(ErrorKind::Unsupported, message).within("tool_choice"));
            }
        };
        let grammar = chosen
            .iter()
            .any(|(_, binds)| *binds)
            .then(|| self.matcher(grammar::of_call(&chosen, format, tags[1])));
        let grammar = grammar.transpose().map_err(|error| error.within("tools"))?;
        let is_parallel = structure.parallel_tool_calls && !matches!(choice, ToolChoice::Named(_));
        Ok(Some(Calls {
            tags,
            grammar,
            is_required,
            is_parallel,
        }))
    }

    fn tags(&self, tags: [Tag; 2]) -> Option<[Token; 2]> {
        let id = |tag: Tag| {
            self.tokenizer
                .token_id(tag.spelling())
                .filter(|&id| self.tokenizer.is_added(id))
        };
        Some([id(tags[0])?, id(tags[1])?])
    }

    fn matcher(&self, grammar: Result<String>) -> Result<Matcher> {
        let (grammar, new) = (grammar?, || {
            Compiler::new(&self.tokenizer, self.vocab_size, &self.end_tokens)
        });
        self.compiler
            .get_or_init(new)
            .as_ref()
            .map_err(Error::clone)?
            .matcher(grammar)
    }
}

impl fmt::Debug for Guides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guides")
            .field("end_tokens", &self.end_tokens)
            .finish_non_exhaustive()
    }
}
