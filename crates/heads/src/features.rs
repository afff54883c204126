//! Runs texts through a model and collects their hidden states. Stored heads depend on how prompts
//! are joined and pooled here.

use std::collections::BTreeMap;

use furcate_core::{
    Chat, ChatTemplate, Forest, KeepId, Model, ModelInfo, Node, Output, Prompt, Read, ReadId,
    Result, State, Token, Tokenizer, check_text_length,
};
use serde::{Deserialize, Serialize};

use crate::pooling::{FeatureSpec, Pooling};

/// The markup before the text and after the question. A file of heads holds its own, so that no
/// later wording or chat template changes their answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Frame {
    before: String,
    after: String,
}

impl Frame {
    pub fn new(tokenizer: &Tokenizer, chat_template: Option<&ChatTemplate>) -> Result<Self> {
        let (before, after) = match chat_template {
            Some(template) => {
                let mut chat = Chat::default();
                chat.thinking = Some(false);
                template.frame(tokenizer, &chat)?
            }
            None => {
                let opening = tokenizer.decode(tokenizer.opening())?;
                (Prompt::markup(&opening), Prompt::markup("\n"))
            }
        };
        Ok(Self {
            before: format!("{before}Text:"),
            after: format!("{after}The answer is \""),
        })
    }
}

type RowsByLayer = BTreeMap<usize, Vec<f32>>;

/// One text: its prompts, and the hidden states that have come of them.
pub(crate) struct TextFeatures {
    tokens: Vec<Token>,
    /// The sum of the text's rows, at each layer that is averaged.
    row_sums: RowsByLayer,
    /// The questions that follow the text, by their instructions.
    questions: BTreeMap<String, QuestionFeatures>,
}

struct QuestionFeatures {
    tokens: Vec<Token>,
    /// The row of the last token, at each layer that a head wants.
    last_rows: RowsByLayer,
}

impl TextFeatures {
    /// The tokens of the text and of all its questions.
    pub fn token_count(&self) -> usize {
        let questions = self.questions.values();
        let question_tokens: usize = questions.map(|question| question.tokens.len()).sum();
        self.tokens.len() + question_tokens
    }

    /// The input of a head.
    pub fn pooled(&self, spec: FeatureSpec) -> Vec<f32> {
        if spec.pooling == Pooling::Last {
            return self.questions[spec.instructions].last_rows[&spec.layer].clone();
        }
        let row_count = self.tokens.len() as f32;
        let mut means = Vec::new();
        for layer in spec.averaged_layers() {
            means.extend(self.row_sums[&layer].iter().map(|sum| sum / row_count));
        }
        means
    }
}

/// Packs whole texts into passes. Such a pass keeps no state, so the model stops at the deepest
/// layer that is read. Only a text that is longer than a pass is prefilled in chunks.
pub(crate) struct FeatureExtractor<S> {
    info: ModelInfo,
    tokenizer: Tokenizer,
    frame: Frame,
    /// The tokens of the frame before the text.
    opening_tokens: Vec<Token>,
    empty_state: S,
    pub texts: Vec<TextFeatures>,
    /// How many of the texts have been planned to their end.
    pub planned_texts: usize,
    /// How many tokens of the next text were in earlier chunks.
    chunked_tokens: usize,
    /// The state after those chunks.
    chunk_state: Option<S>,
    /// Where the current pass leaves the state after its chunk.
    chunk_keep: Option<KeepId>,
    pending_reads: Vec<PendingRead>,
}

/// A hidden state that the current pass reads.
struct PendingRead {
    id: ReadId,
    text: usize,
    /// The question whose last row this is. Without one, it is a row of the text.
    instructions: Option<String>,
    layer: usize,
}

impl<S: State> FeatureExtractor<S> {
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        tokenizer: &Tokenizer,
        frame: &Frame,
    ) -> Self {
        Self {
            info: model.info().clone(),
            tokenizer: tokenizer.clone(),
            frame: frame.clone(),
            opening_tokens: Vec::new(),
            empty_state: model.empty_state(),
            texts: Vec::new(),
            planned_texts: 0,
            chunked_tokens: 0,
            chunk_state: None,
            chunk_keep: None,
            pending_reads: Vec::new(),
        }
    }

    /// Adds a text, and returns how many tokens that adds.
    pub fn push(&mut self, text: &str, specs: &[FeatureSpec]) -> Result<usize> {
        let tokenizer = &self.tokenizer;
        check_text_length(text, tokenizer, &self.info)?;
        if self.opening_tokens.is_empty() {
            self.opening_tokens = tokenizer.encode(&Prompt::markup(&self.frame.before))?;
        }
        let mut features = TextFeatures {
            tokens: tokenizer.encode(&tokenizer.text(&format!(" {}", text.trim())))?,
            row_sums: BTreeMap::new(),
            questions: BTreeMap::new(),
        };
        let mut longest_question = 0;
        for spec in specs {
            for layer in spec.averaged_layers() {
                let zeros = vec![0.0; self.info.hidden_size];
                features.row_sums.insert(layer, zeros);
            }
            if spec.pooling != Pooling::Last {
                continue;
            }
            let question = match features.questions.get_mut(spec.instructions) {
                Some(question) => question,
                None => {
                    let question = self.question(spec.instructions)?;
                    let entry = features.questions.entry(spec.instructions.to_owned());
                    entry.or_insert(question)
                }
            };
            question.last_rows.insert(spec.layer, Vec::new());
            longest_question = longest_question.max(question.tokens.len());
        }
        let longest_prompt = self.opening_tokens.len() + features.tokens.len() + longest_question;
        self.info.check_length(longest_prompt)?;
        let token_count = features.token_count();
        self.texts.push(features);
        Ok(token_count)
    }

    fn question(&self, instructions: &str) -> Result<QuestionFeatures> {
        let question = self
            .tokenizer
            .text(&format!("\n\nQuestion: {instructions}"));
        let prompt = question.join(&Prompt::markup(&self.frame.after));
        Ok(QuestionFeatures {
            tokens: self.tokenizer.encode(&prompt)?,
            last_rows: BTreeMap::new(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.planned_texts == self.texts.len()
    }

    pub fn remaining_tokens(&self) -> usize {
        let remaining_texts = self.texts[self.planned_texts..].iter();
        let tokens: usize = remaining_texts.map(TextFeatures::token_count).sum();
        tokens - self.chunked_tokens
    }

    pub fn peak_bytes(&self) -> usize {
        let longest = self.texts.iter().map(|text| text.tokens.len()).max();
        self.info.state_bytes(longest.unwrap_or(0))
    }

    pub fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        let tokens_before = forest.token_count();
        // All the texts that start in this pass share one opening.
        let mut opening: Option<Node> = None;
        while let Some(text) = self.texts.get(self.planned_texts) {
            let planned_tokens = forest.token_count() - tokens_before;
            if planned_tokens > 0 && planned_tokens + text.token_count() > token_budget {
                return;
            }
            let parent = match self.chunk_state.take() {
                Some(state) => forest.root(state),
                None => *opening.get_or_insert_with(|| {
                    let root = forest.root(self.empty_state.clone());
                    forest.extend(root, &self.opening_tokens)
                }),
            };
            let remaining = &text.tokens[self.chunked_tokens..];
            let chunk = &remaining[..remaining.len().min(token_budget)];
            let text_node = forest.extend(parent, chunk);
            for row in 0..chunk.len() {
                for &layer in text.row_sums.keys() {
                    self.pending_reads.push(PendingRead {
                        id: forest.read(text_node, row, Read::Hidden(layer)),
                        text: self.planned_texts,
                        instructions: None,
                        layer,
                    });
                }
            }
            if chunk.len() < remaining.len() {
                self.chunked_tokens += chunk.len();
                self.chunk_keep = Some(forest.keep(text_node));
                return;
            }
            for (instructions, question) in &text.questions {
                let question_node = forest.extend(text_node, &question.tokens);
                for &layer in question.last_rows.keys() {
                    self.pending_reads.push(PendingRead {
                        id: forest.read_last(question_node, Read::Hidden(layer)),
                        text: self.planned_texts,
                        instructions: Some(instructions.clone()),
                        layer,
                    });
                }
            }
            self.planned_texts += 1;
            self.chunked_tokens = 0;
        }
    }

    /// Rows are added in their order, so the sums do not depend on how a text was chunked.
    pub fn absorb(&mut self, output: &mut Output<S>) {
        self.chunk_state = self.chunk_keep.take().map(|id| output.take_state(id));
        for read in self.pending_reads.drain(..) {
            let text = &mut self.texts[read.text];
            let row = &output.reading(read.id).values;
            if let Some(instructions) = &read.instructions {
                let question = text
                    .questions
                    .get_mut(instructions)
                    .expect("it was planned");
                question.last_rows.insert(read.layer, row.clone());
            } else {
                let sums = text.row_sums.get_mut(&read.layer).expect("it was planned");
                for (sum, value) in sums.iter_mut().zip(row) {
                    *sum += value;
                }
            }
        }
    }
}
