//! A decision model's own prompts, as transformers and llama.cpp make them.

mod head;
mod marked;
mod reader;
mod trie_builder;
mod variables;

use std::ops::Range;
use std::sync::Arc;

use furcate_core::{
    ChatTemplate, Cursor, Error, ErrorKind, ModelInfo, Prompt, Result, Token, Tokenizer, Trie,
    check_request_tokens,
};

use self::marked::{MarkedPrompt, MarkedTemplate, MarkedTokens, SharedPrefix};
use self::reader::ScoreSlots;
pub(crate) use self::reader::TrainedReader;
use self::trie_builder::TriesBuilder;
use self::variables::{OptionOrder, Variables};
use crate::format::{Format, PromptDialect};
use crate::frame::MessageMarkup;
use crate::labels::{LETTER_COUNT, letter_labels};
use crate::question::{Question, QuestionKind};
use crate::request::{Request, in_question};
use crate::template::template_error;
use crate::tries::Tries;

/// The most options that a question has in llama.cpp's types of decision model.
const MAX_LLAMA_OPTIONS: usize = 255;
/// Lev reads a `noul` on a scale of this many ratings.
const LEV_RATINGS: usize = 9;
/// Bounds the memory of the hidden states that a request reads, which is counted in values.
const MAX_HIDDEN_VALUES: usize = 1 << 27;
/// The token that ends each option in Kev's prompts.
const KEV_OPTION_END: &str = "<|box_end|>";

#[derive(Debug)]
pub(crate) struct TrainedPrompts {
    format: Arc<Format>,
    tokenizer: Tokenizer,
    template: MarkedTemplate,
    /// What stands around the template's output. It is empty if the template writes whole prompts.
    markup: MessageMarkup,
    /// Whether one prompt holds all the questions, with a mark for each.
    is_joint: bool,
    /// The labels for a type of question that the format lists none for.
    default_labels: Vec<String>,
}

/// What one of a request's prompts asks.
struct PromptSpec {
    /// The indices of the questions that it answers.
    questions: Range<usize>,
    order: OptionOrder,
}

impl PromptSpec {
    fn single(question: usize, order: OptionOrder) -> Self {
        Self {
            questions: question..question + 1,
            order,
        }
    }
}

impl TrainedPrompts {
    pub fn new(
        format: Arc<Format>,
        tokenizer: &Tokenizer,
        chat_template: Option<&ChatTemplate>,
    ) -> Result<Self> {
        let template = MarkedTemplate::new(&format.template, &format.special_tokens)?;
        let markup = match chat_template {
            _ if !format.is_message => MessageMarkup::default(),
            Some(chat_template) => MessageMarkup::new(tokenizer, chat_template, None)?,
            None => {
                return Err(template_error(
                    "it has neither a decision nor a chat template",
                ));
            }
        };
        let default_labels = match format.dialect {
            PromptDialect::Transformers => letter_labels().take(LETTER_COUNT).collect(),
            PromptDialect::OpenJev => ('A'..='Z').chain('a'..='z').map(String::from).collect(),
            // A pointer head reads no labels.
            PromptDialect::Kev => vec![String::new(); MAX_LLAMA_OPTIONS],
            _ => letter_labels()
                .filter(|label| label_token(tokenizer, label).is_ok())
                .take(MAX_LLAMA_OPTIONS)
                .collect(),
        };
        Ok(Self {
            is_joint: format.dialect == PromptDialect::Transformers && template.reads("questions"),
            format,
            tokenizer: tokenizer.clone(),
            template,
            markup,
            default_labels,
        })
    }

    pub fn format(&self) -> &Arc<Format> {
        &self.format
    }

    /// The whole prompts that answer one of the request's questions.
    pub fn prompts(&self, request: &Request, question: &Question) -> Result<Vec<Prompt>> {
        let variables = self.variables(request)?;
        let mut prompts = Vec::new();
        for spec in self.prompt_specs(request) {
            if request.questions[spec.questions.clone()].contains(question) {
                prompts.push(self.render(&variables, &spec)?.spelled_out());
            }
        }
        Ok(prompts)
    }

    /// The request's tries, and a reader for each of its questions.
    pub fn prepare(
        &self,
        info: &ModelInfo,
        request: &Request,
        max_tokens: usize,
    ) -> Result<(Tries, Vec<TrainedReader>)> {
        let variables = self.variables(request)?;
        let specs = self.prompt_specs(request);
        let question_list = self.question_list_prefix(&variables, &specs)?;
        let mut readers = vec![TrainedReader::new(&self.format); request.questions.len()];
        let mut tries = TriesBuilder::default();
        for spec in &specs {
            let questions = &request.questions[spec.questions.clone()];
            let first = &questions[0];
            let in_first = |error| in_question(error, first);
            let prompt = self.render(&variables, spec).map_err(in_first)?;

            let trunk = tries.trunk_for(first.kind, || {
                let prefix = self.text_prefix(request, first, &prompt)?;
                let length_checked = info.check_length(prefix.tokens().len());
                length_checked.map_err(|error| error.within("state"))?;
                Ok(prefix)
            })?;
            let trie_index = trunk.trie;
            let known_prefix = question_list.as_ref().unwrap_or(&trunk.prefix);
            let encoded = known_prefix.encode(&self.tokenizer, &prompt)?;
            info.check_length(encoded.tokens.len()).map_err(in_first)?;

            let positions = self.read_positions(&encoded, questions).map_err(in_first)?;
            let cursors = tries.add_prompt(trie_index, encoded.tokens, &positions);
            check_request_tokens(tries.token_count(), max_tokens).map_err(in_first)?;
            for (offset, question) in questions.iter().enumerate() {
                let slots = self
                    .add_reads(
                        tries.trie_mut(trie_index),
                        info,
                        question,
                        &cursors[offset..],
                    )
                    .map_err(|error| in_question(error, question))?;
                let reader = &mut readers[spec.questions.start + offset];
                reader.add_prompt(trie_index, spec.order, slots);
            }
        }
        Ok((tries.finish(), readers))
    }

    /// Nimble's prompts list all the questions, so they share more than the text. Tokenizing that
    /// list once for each question would take quadratic time.
    fn question_list_prefix(
        &self,
        variables: &Variables,
        specs: &[PromptSpec],
    ) -> Result<Option<SharedPrefix>> {
        let (PromptDialect::Nimble, [first, second, ..]) = (self.format.dialect, specs) else {
            return Ok(None);
        };
        let first = self.render(variables, first)?;
        let second = self.render(variables, second)?;
        SharedPrefix::new(&self.tokenizer, &first, &second).map(Some)
    }

    /// The part of a question's `prompt` that later requests about the text can reuse. A template
    /// does not say where that ends, so the prompt is compared with that of a made-up question.
    fn text_prefix(
        &self,
        request: &Request,
        question: &Question,
        prompt: &MarkedPrompt,
    ) -> Result<SharedPrefix> {
        let probe = request.with_questions(vec![Question {
            id: "\0".into(),
            instructions: "\0".into(),
            ..question.clone()
        }]);
        let spec = PromptSpec::single(0, OptionOrder::AsGiven);
        let probe_prompt = self.render(&self.variables(&probe)?, &spec);
        // A template may refuse the made-up question. The whole prompt is the prefix then.
        let probe_prompt = probe_prompt.as_ref().unwrap_or(prompt);
        SharedPrefix::new(&self.tokenizer, prompt, probe_prompt)
    }

    fn variables<'a>(&'a self, request: &'a Request) -> Result<Variables<'a>> {
        // An image in a place where the model was not trained to see one would give answers that only look right.
        if !request.images.is_empty() {
            let message =
                "a decision model's own prompts take no images; use another readout, such as label";
            return Err(Error::input(message));
        }
        let mut labels_by_question = Vec::new();
        for question in &request.questions {
            let labels = self
                .labels(question.kind, question.options.len())
                .map_err(|error| in_question(error.within("criteria"), question))?;
            labels_by_question.push(labels);
        }
        Ok(Variables::new(&self.format, request, labels_by_question))
    }

    /// The first `count` labels for a type of question.
    fn labels(&self, kind: QuestionKind, count: usize) -> Result<Vec<String>> {
        let kind_name = kind.name();
        let is_transformers = self.format.dialect == PromptDialect::Transformers;
        let labels = match self.format.labels.get(kind_name) {
            Some(labels) => labels.as_slice(),
            None if is_transformers && kind == QuestionKind::Noul => &["Yes".into(), "No".into()],
            None => &self.default_labels,
        };
        let mut max = labels.len();
        if let Some(head) = &self.format.head
            && let Some(&first_output) = head.first_outputs.get(kind_name)
        {
            max = max.min(head.biases.len().saturating_sub(first_output));
        }
        if count > max {
            return Err(Error::limit(format!(
                "there are {count} options, but this model reads at most {max} for a {kind_name}; \
                 split the question"
            )));
        }
        Ok(labels[..count].to_vec())
    }

    fn prompt_specs(&self, request: &Request) -> Vec<PromptSpec> {
        if self.is_joint {
            return vec![PromptSpec {
                questions: 0..request.questions.len(),
                order: OptionOrder::AsGiven,
            }];
        }
        let mut specs = Vec::new();
        for (index, question) in request.questions.iter().enumerate() {
            specs.push(PromptSpec::single(index, OptionOrder::AsGiven));
            if self.format.dialect == PromptDialect::Lev
                && question.kind == QuestionKind::Choice
                && question.options.len() > 1
            {
                specs.push(PromptSpec::single(index, OptionOrder::Reversed));
            }
        }
        specs
    }

    fn render(&self, variables: &Variables, spec: &PromptSpec) -> Result<MarkedPrompt> {
        let variables = variables.for_prompt(spec.questions.clone(), spec.order);
        let prompt = self.template.render(&self.tokenizer, &variables)?;
        Ok(prompt.between(&self.markup.before, &self.markup.after))
    }

    /// The counts of tokens after which something is read. There is one for each question. For a
    /// pointer head, there is the whole prompt and then the end of each option.
    fn read_positions(&self, prompt: &MarkedTokens, questions: &[Question]) -> Result<Vec<usize>> {
        let mut positions = vec![prompt.tokens.len()];
        let mut expected_count = questions.len();
        if self.format.dialect == PromptDialect::Kev {
            let option_end = self.tokenizer.token_id(KEV_OPTION_END);
            for (index, &token) in prompt.tokens.iter().enumerate() {
                if Some(token) == option_end {
                    positions.push(index + 1);
                }
            }
            expected_count += questions[0].options.len();
        } else if !prompt.marks.is_empty() {
            positions.clone_from(&prompt.marks);
        }
        if positions.len() != expected_count || positions.contains(&0) {
            let message = format!(
                "the decision template must mark {expected_count} after a token, and marks {}; \
                 it is probably for a kind of head that furcate does not run",
                positions.len()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(positions)
    }

    /// Asks the trie for what a question's scores are made of. `cursors` starts with its own.
    fn add_reads(
        &self,
        trie: &mut Trie,
        info: &ModelInfo,
        question: &Question,
        cursors: &[Cursor],
    ) -> Result<ScoreSlots> {
        let answer_cursor = cursors[0];
        if self.format.head.is_none() {
            let tokens = self.label_tokens(question)?;
            return Ok(ScoreSlots::Labels(trie.read(answer_cursor, &tokens)));
        }
        if trie.slot_count() > MAX_HIDDEN_VALUES {
            let message = "there are too many options in all; split the request";
            return Err(Error::limit(message));
        }
        let hidden = trie.read_hidden(answer_cursor, info);
        if self.format.dialect != PromptDialect::Kev {
            return Ok(ScoreSlots::LinearHead(hidden));
        }
        let option_ends = cursors[1..].iter();
        Ok(ScoreSlots::PointerHead {
            query: hidden,
            keys: option_ends
                .map(|&end| trie.read_hidden(end, info))
                .collect(),
        })
    }

    fn label_tokens(&self, question: &Question) -> Result<Vec<Token>> {
        let count = match (self.format.dialect, question.kind) {
            (PromptDialect::Lev, QuestionKind::Noul) => LEV_RATINGS,
            _ => question.options.len(),
        };
        let labels = self.labels(question.kind, count)?;
        let token = |label: &String| label_token(&self.tokenizer, label);
        labels.iter().map(token).collect()
    }
}

fn label_token(tokenizer: &Tokenizer, label: &str) -> Result<Token> {
    match tokenizer.encode(&Prompt::markup(label))?[..] {
        [token] => Ok(token),
        _ => Err(template_error(format!(
            "the decision model's label {label:?} is not one token"
        ))),
    }
}
