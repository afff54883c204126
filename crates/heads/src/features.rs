//! Hidden states of texts. Stored heads depend on how prompts are joined and pooled here.

use std::collections::{BTreeMap, BTreeSet};

use furcate_core::{
    Chat, ChatTemplate, Forest, KeepId, Model, ModelInfo, Node, Output, Prompt, Read, ReadId,
    Result, State, Token, Tokenizer, check_text_length, named_enum,
};

const QUARTERS: usize = 4;

named_enum! {
    /// Which rows of the prompt a head looks at.
    pub enum Pooling {
        /// The last one, after the text and the question.
        #[default]
        Last = "last",
        /// The mean of the text's. The question is then never computed.
        Mean = "mean",
        /// That mean after each quarter of the layers that are run, side by side.
        Means = "means",
    }
}

impl Pooling {
    pub(crate) fn width(self, hidden_size: usize) -> usize {
        if self == Self::Means {
            QUARTERS * hidden_size
        } else {
            hidden_size
        }
    }
}

/// What one head needs of a text.
#[derive(Clone, Copy)]
pub(crate) struct Tap<'a> {
    pub instructions: &'a str,
    pub layer: usize,
    pub pooling: Pooling,
}

/// The markup before the text and after the question. A file of heads holds its own, so that no
/// later wording or chat template changes their answers.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Frame {
    before: String,
    after: String,
}

impl Frame {
    pub fn new(tokenizer: &Tokenizer, chat_template: Option<&ChatTemplate>) -> Result<Self> {
        let mut chat = Chat::default();
        chat.thinking = Some(false);
        let turn = chat_template
            .map(|template| template.frame(tokenizer, &chat))
            .transpose()?;
        let (before, after) = turn.unwrap_or((
            Prompt::markup(&tokenizer.decode(tokenizer.opening())?),
            Prompt::markup("\n"),
        ));
        Ok(Self {
            before: format!("{before}Text:"),
            after: format!("{after}The answer is \""),
        })
    }
}

impl Tap<'_> {
    /// The layers after which the text's rows are averaged.
    fn averaged(self) -> impl Iterator<Item = usize> {
        let first = match self.pooling {
            Pooling::Last => QUARTERS + 1,
            Pooling::Mean => QUARTERS,
            Pooling::Means => 1,
        };
        (first..=QUARTERS).map(move |quarters| (quarters * self.layer).div_ceil(QUARTERS))
    }
}

type ByLayer = BTreeMap<usize, Vec<f32>>;

/// One text: its prompts, and the hidden states that have come of them.
pub(crate) struct Item {
    text: Vec<Token>,
    /// By instructions: the tokens that follow the text, and the last row at each layer.
    questions: BTreeMap<String, (Vec<Token>, ByLayer)>,
    /// By layer: the sum of the text's rows.
    sums: ByLayer,
}

/// Packs whole texts into passes. Such a pass keeps no state, so the model stops at the deepest
/// layer that is read.
pub(crate) struct Features<S> {
    info: ModelInfo,
    tokenizer: Tokenizer,
    frame: Frame,
    empty: S,
    pub items: Vec<Item>,
    /// How many items are planned.
    pub done: usize,
    /// A text that is longer than a pass: how much of it is planned, and its state.
    partial: (usize, Option<S>),
    kept: Option<KeepId>,
    opening: Vec<Token>,
    /// An item, its question unless the row is the text's, and a layer.
    reads: Vec<(usize, Option<String>, usize, ReadId)>,
}

impl Item {
    pub fn tokens(&self) -> usize {
        self.text.len()
            + self
                .questions
                .values()
                .map(|(tokens, _)| tokens.len())
                .sum::<usize>()
    }

    pub fn features(&self, tap: Tap) -> Vec<f32> {
        let means = tap
            .averaged()
            .flat_map(|layer| &self.sums[&layer])
            .map(|sum| sum / self.text.len() as f32);
        if tap.pooling == Pooling::Last {
            self.questions[tap.instructions].1[&tap.layer].clone()
        } else {
            means.collect()
        }
    }
}

impl<S: State> Features<S> {
    pub fn new<M: Model<State = S> + ?Sized>(
        model: &M,
        tokenizer: &Tokenizer,
        frame: &Frame,
    ) -> Self {
        Self {
            info: model.info().clone(),
            tokenizer: tokenizer.clone(),
            frame: frame.clone(),
            empty: model.empty_state(),
            items: Vec::new(),
            done: 0,
            partial: (0, None),
            kept: None,
            opening: Vec::new(),
            reads: Vec::new(),
        }
    }

    pub fn push(&mut self, text: &str, taps: &[Tap]) -> Result<()> {
        let (tokenizer, info) = (&self.tokenizer, &self.info);
        check_text_length(text, tokenizer, info)?;
        if self.opening.is_empty() {
            self.opening = tokenizer.encode(&Prompt::markup(&self.frame.before))?;
        }
        let text = tokenizer.encode(&tokenizer.text(&format!(" {}", text.trim())))?;
        let sums = taps
            .iter()
            .flat_map(|tap| tap.averaged())
            .map(|layer| (layer, vec![0.0; info.hidden_size]))
            .collect();
        let mut item = Item {
            text,
            questions: BTreeMap::new(),
            sums,
        };
        let asked = || taps.iter().filter(|tap| tap.pooling == Pooling::Last);
        let mut longest = 0;
        for instructions in asked().map(|tap| tap.instructions).collect::<BTreeSet<_>>() {
            let question = tokenizer.text(&format!("\n\nQuestion: {instructions}"));
            let tokens = tokenizer.encode(&question.join(&Prompt::markup(&self.frame.after)))?;
            let layers = asked()
                .filter(|tap| tap.instructions == instructions)
                .map(|tap| (tap.layer, Vec::new()));
            longest = longest.max(tokens.len());
            item.questions
                .insert(instructions.to_owned(), (tokens, layers.collect()));
        }
        info.check_length(self.opening.len() + item.text.len() + longest)?;
        self.items.push(item);
        Ok(())
    }

    pub fn demand(&self) -> usize {
        self.items[self.done..]
            .iter()
            .map(Item::tokens)
            .sum::<usize>()
            - self.partial.0
    }

    pub fn peak_bytes(&self) -> usize {
        self.info.state_bytes(
            self.items
                .iter()
                .map(|item| item.text.len())
                .max()
                .unwrap_or(0),
        )
    }

    pub fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        let (start, mut opened) = (forest.token_count(), None::<Node>);
        while let Some(item) = self.items.get(self.done) {
            let (planned, rest) = (forest.token_count() - start, &item.text[self.partial.0..]);
            if planned > 0 && planned + item.tokens() > token_budget {
                return;
            }
            let above = match self.partial.1.take() {
                Some(state) => forest.root(state),
                None => *opened.get_or_insert_with(|| {
                    let root = forest.root(self.empty.clone());
                    forest.extend(root, &self.opening)
                }),
            };
            let chunk = &rest[..rest.len().min(token_budget)];
            let text = forest.extend(above, chunk);
            for row in 0..chunk.len() {
                for &layer in item.sums.keys() {
                    let read = forest.read(text, row, Read::Hidden(layer));
                    self.reads.push((self.done, None, layer, read));
                }
            }
            if chunk.len() < rest.len() {
                (self.partial.0, self.kept) =
                    (self.partial.0 + chunk.len(), Some(forest.keep(text)));
                return;
            }
            for (instructions, (tokens, layers)) in &item.questions {
                let end = forest.extend(text, tokens);
                for &layer in layers.keys() {
                    self.reads.push((
                        self.done,
                        Some(instructions.clone()),
                        layer,
                        forest.read_last(end, Read::Hidden(layer)),
                    ));
                }
            }
            (self.done, self.partial.0) = (self.done + 1, 0);
        }
    }

    /// Rows are added in their order, so the sums do not depend on how a text was cut.
    pub fn absorb(&mut self, output: &mut Output<S>) {
        self.partial.1 = self.kept.take().map(|id| output.take_state(id));
        for (item, question, layer, id) in self.reads.drain(..) {
            let (item, row) = (&mut self.items[item], &output.reading(id).values);
            if let Some(instructions) = question {
                let (_, layers) = item
                    .questions
                    .get_mut(&instructions)
                    .expect("it was planned");
                layers.insert(layer, row.clone());
            } else {
                let sums = item.sums.get_mut(&layer).expect("it was planned");
                sums.iter_mut()
                    .zip(row)
                    .for_each(|(sum, value)| *sum += value);
            }
        }
    }
}
