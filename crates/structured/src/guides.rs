//! Works out the rules of a reply from its request, its chat and the model's template.

use std::fmt;
use std::sync::OnceLock;

use furcate_core::random::mix;
use furcate_core::{
    Chat, ChatTemplate, Error, ErrorKind, FIRST_IMAGE_TOKEN, Prompt, Result, Token, Tokenizer,
};
use llguidance::Matcher;

use crate::calls::{self, CallFormat, Tool, parse_tools};
use crate::compiler::Compiler;
use crate::grammar;
use crate::guide::ReplyGuide;
use crate::rules::{CallRules, Phase, QuotableTag, Rules, TagPair};
use crate::schema::SchemaCheck;
use crate::splitter::{CallPolicy, Splitter, Tag};
use crate::structure::{Constraint, Structure, ToolChoice};

const QUOTABLE_TAGS: [&str; 6] = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
];

/// Makes the guides of one model's replies, and caches the grammars that it has compiled.
pub struct Guides {
    tokenizer: Tokenizer,
    vocab_size: usize,
    end_tokens: Vec<Token>,
    /// Making it reads the whole vocabulary, so that waits until a grammar is wanted.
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
        ReplyGuide::new(rules, Phase::BeforeAnswer, Splitter::default())
    }

    /// The guide for a value between quotes, after the first and up to the full stop after the second.
    ///
    /// The value matches all `patterns`. Without any, it is whole words of `text`, with
    /// nothing escaped.
    #[doc(hidden)]
    pub fn for_value(&self, patterns: &[String], text: &str) -> Result<ReplyGuide> {
        let mut rules = self.rules(&Structure::default(), &[], None)?;
        rules.answer_grammar = Some(self.compile(grammar::for_value(patterns, text))?);
        ReplyGuide::new(rules, Phase::BeforeAnswer, Splitter::default())
    }

    /// The guide for the reply in a chat, which `template` has rendered as `prompt`.
    pub fn for_chat(
        &self,
        structure: &Structure,
        chat: &Chat,
        template: &ChatTemplate,
        prompt: &[Token],
    ) -> Result<ReplyGuide> {
        let call_format = call_format(template);
        // If the template asks for no calls that we can read, the tools are only its business.
        let mut tools = Vec::new();
        if call_format.is_some() {
            tools = parse_tools(&chat.tools)?;
        }
        let bans_calls = structure.tool_choice == ToolChoice::None && !tools.is_empty();
        tools.retain(|tool| structure.tool_choice.allows(&tool.name));
        if structure.tool_choice.requires_call() {
            tools.iter_mut().for_each(Tool::make_strict);
        }

        let mut rules = self.rules(structure, &tools, call_format)?;
        if bans_calls {
            rules.banned_token = self.tokenizer.token_id(Tag::OpenCall.spelling());
        }
        if rules.is_constrained() && chat.continue_final_message {
            let message = "a continued message cannot have a constraint, or require a tool";
            return Err(Error::input(message).within("continue_final_message"));
        }
        rules.reasoning_tags = self.tag_pair(Tag::OpenReasoning, Tag::CloseReasoning);

        let mut splitter = Splitter::default();
        splitter.writer.inline_reasoning = structure.inline_reasoning;
        // An image's id differs between processes, and a call's id must not.
        let stable_ids = prompt.iter().map(|&token| token.min(FIRST_IMAGE_TOKEN));
        splitter.writer.call_id_salt = stable_ids.map(u64::from).fold(0, mix);
        if let Some(calls) = &rules.calls {
            splitter.policy = CallPolicy {
                tools,
                // In a constrained answer, such markup can only be part of the answer.
                takes_bare_calls: call_format == Some(CallFormat::Tagged)
                    && rules.answer_grammar.is_none(),
                allows_several: calls.allows_several,
            };
        }
        let phase = first_phase(&rules, chat, template, prompt);
        if matches!(phase, Phase::Reasoning { .. }) {
            splitter.start_in_thought();
        }
        ReplyGuide::new(rules, phase, splitter)
    }

    fn rules(
        &self,
        structure: &Structure,
        tools: &[Tool],
        call_format: Option<CallFormat>,
    ) -> Result<Rules> {
        let calls = self.call_rules(structure, tools, call_format)?;
        let mut answer_grammar = None;
        let mut answer_check = None;
        if let Some(constraint) = &structure.constraint
            && !structure.tool_choice.requires_call()
        {
            let (matcher, check) = self
                .compile_constraint(constraint)
                .map_err(|error| error.within(constraint.field()))?;
            answer_grammar = Some(matcher);
            answer_check = check;
        }
        Ok(Rules {
            vocab_size: self.vocab_size,
            end_tokens: self.end_tokens.clone(),
            line_breaks: self.line_break_tokens(),
            reasoning_tags: None,
            reasoning_budget: structure.reasoning_budget,
            answer_grammar,
            answer_check,
            calls,
            banned_token: None,
        })
    }

    /// Returns `None` if the reply can have no calls.
    fn call_rules(
        &self,
        structure: &Structure,
        tools: &[Tool],
        format: Option<CallFormat>,
    ) -> Result<Option<CallRules>> {
        let choice = &structure.tool_choice;
        let is_named = matches!(choice, ToolChoice::Named(_));
        let is_required = choice.requires_call();
        let tags = self.tag_pair(Tag::OpenCall, Tag::CloseCall);
        let (format, tags) = match format.zip(tags) {
            Some(syntax) if !tools.is_empty() => syntax,
            _ if !is_required => return Ok(None),
            Some(_) => {
                return Err(Error::input("there is no such tool to call").within("tool_choice"));
            }
            None => {
                let message = "this needs a chat, and a model whose template asks for <tool_call>";
                return Err(Error::new(ErrorKind::Unsupported, message).within("tool_choice"));
            }
        };
        let mut grammar = None;
        if tools.iter().any(Tool::enforces_schema) {
            let matcher = calls::grammar::for_call(tools, format, tags.close)
                .and_then(|source| self.compile(source))
                .map_err(|error| error.within("tools"))?;
            grammar = Some(matcher);
        }
        Ok(Some(CallRules {
            tags,
            grammar,
            is_required,
            allows_several: structure.parallel_tool_calls && !is_named,
            quotable_tags: self.quotable_tags()?,
        }))
    }

    fn quotable_tags(&self) -> Result<Vec<QuotableTag>> {
        let mut tags = Vec::new();
        for spelling in QUOTABLE_TAGS {
            if let Some(token) = self.tokenizer.token_id(spelling) {
                let as_text = self.tokenizer.encode(&self.tokenizer.text(spelling))?;
                tags.push(QuotableTag { token, as_text });
            }
        }
        Ok(tags)
    }

    fn line_break_tokens(&self) -> Vec<Token> {
        let mut line_breaks = Vec::new();
        for text in ["\n", "\n\n"] {
            if let Ok([token]) = self.tokenizer.encode(&Prompt::markup(text)).as_deref() {
                line_breaks.push(*token);
            }
        }
        line_breaks
    }

    /// Tags count only if the tokenizer has an added token for each, which no text can spell.
    fn tag_pair(&self, open: Tag, close: Tag) -> Option<TagPair> {
        let added_token = |tag: Tag| {
            let token = self.tokenizer.token_id(tag.spelling())?;
            self.tokenizer.is_added(token).then_some(token)
        };
        Some(TagPair {
            open: added_token(open)?,
            close: added_token(close)?,
        })
    }

    fn compile_constraint(
        &self,
        constraint: &Constraint,
    ) -> Result<(Matcher, Option<SchemaCheck>)> {
        let grammar = grammar::for_constraint(constraint)?;
        let matcher = self.compile(grammar.source)?;
        if let Some(check) = &grammar.check {
            check.prepare()?;
        }
        Ok((matcher, grammar.check))
    }

    fn compile(&self, grammar: String) -> Result<Matcher> {
        let compiler = self
            .compiler
            .get_or_init(|| Compiler::new(&self.tokenizer, self.vocab_size, &self.end_tokens));
        compiler.as_ref().map_err(Error::clone)?.matcher(grammar)
    }
}

fn call_format(template: &ChatTemplate) -> Option<CallFormat> {
    if template.source().contains("<function=") {
        Some(CallFormat::Tagged)
    } else if template.source().contains(Tag::OpenCall.spelling()) {
        Some(CallFormat::Json)
    } else {
        None
    }
}

/// A template may open the reasoning itself, or open and close it, at the end of the prompt.
fn first_phase(rules: &Rules, chat: &Chat, template: &ChatTemplate, prompt: &[Token]) -> Phase {
    if let Some(tags) = rules.reasoning_tags {
        let last_turn_backwards = prompt
            .iter()
            .rev()
            .take_while(|token| !rules.end_tokens.contains(token));
        for &token in last_turn_backwards {
            if token == tags.open {
                return Phase::Reasoning { tokens: 0 };
            }
            if token == tags.close {
                return Phase::BeforeAnswer;
            }
        }
    }
    let template_reasons = template.source().contains(Tag::OpenReasoning.spelling());
    let expects_reasoning = template_reasons && chat.thinking != Some(false);
    if !chat.continue_final_message && (expects_reasoning || !rules.is_constrained()) {
        Phase::BeforeReasoning
    } else {
        Phase::BeforeAnswer
    }
}

impl fmt::Debug for Guides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guides")
            .field("end_tokens", &self.end_tokens)
            .finish_non_exhaustive()
    }
}
