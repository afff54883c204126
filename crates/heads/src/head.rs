use furcate_core::{
    Error, ErrorKind, Forest, Job, Model, ModelInfo, Output, Result, State, Tokenizer,
};
use furcate_decide::{Answer, Question};

use crate::Pooling;
use crate::features::{Features, Frame, Tap};
use crate::ridge::Linear;

/// Fitted heads, for one model and some questions.
#[derive(Clone, Debug, PartialEq)]
pub struct Heads {
    pub(crate) model: String,
    pub(crate) fingerprint: String,
    pub(crate) frame: Frame,
    pub(crate) heads: Vec<std::sync::Arc<Head>>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Head {
    pub id: String,
    pub kind: String,
    pub instructions: String,
    pub options: Vec<String>,
    pub layer: usize,
    pub pooling: Pooling,
    pub linear: Linear,
}

/// The job of answering questions with their heads. [`Heads::job`] makes one.
pub struct HeadJob<S> {
    heads: Heads,
    features: Features<S>,
    asked: Vec<Vec<(Question, usize)>>,
}

impl Head {
    fn fits(&self, question: &Question) -> bool {
        let names = || question.options.iter().map(|option| &option.name);
        (&self.kind[..], &self.instructions, self.options.len())
            == (
                question.kind.name(),
                &question.instructions,
                names().count(),
            )
            && names().all(|name| self.options.contains(name))
    }

    pub fn tap(&self) -> Tap<'_> {
        Tap {
            instructions: &self.instructions,
            layer: self.layer,
            pooling: self.pooling,
        }
    }

    pub fn answer(&self, question: &Question, features: &[f32]) -> Answer {
        let own = self.linear.scores(features);
        let scores = question.options.iter().map(|option| {
            own[self
                .options
                .iter()
                .take_while(|name| **name != option.name)
                .count()]
        });
        let mut answer = Answer::from_scores(question.clone(), &scores.collect::<Vec<_>>());
        answer.fitted = true;
        answer
    }
}

impl Heads {
    /// Refuses any other model than the one that they were fitted on.
    pub fn check(&self, info: &ModelInfo, fingerprint: &str) -> Result<()> {
        let fits = |head: &Head| {
            head.layer <= info.layers
                && head.linear.means.len() == head.pooling.width(info.hidden_size)
        };
        if fingerprint == self.fingerprint && self.heads.iter().all(|head| fits(head)) {
            return Ok(());
        }
        let message = format!(
            "the heads were fitted on other weights, those of {}; use that model and its adapter, or fit them again",
            self.model
        );
        Err(Error::new(ErrorKind::Checkpoint, message))
    }

    /// Whether a head was fitted on a question of this type, wording and options. One that has
    /// only its id in common with a head is refused, because it was probably edited since.
    pub fn covers(&self, question: &Question) -> Result<bool> {
        if self.heads.iter().any(|head| head.fits(question)) {
            return Ok(true);
        }
        let Some(head) = self.heads.iter().find(|head| head.id == question.id) else {
            return Ok(false);
        };
        let (kind, instructions, options) = (&head.kind, &head.instructions, head.options.len());
        let message = format!(
            "its head was fitted on another question, the {kind} {instructions:?} with {options} \
             options; restore that, fit again, or change the id"
        );
        Err(Error::input(message)
            .within(&question.id)
            .within("questions"))
    }

    /// A job without texts. [`check`](Self::check) the model first.
    pub fn job<M: Model + ?Sized>(&self, model: &M, tokenizer: &Tokenizer) -> HeadJob<M::State> {
        HeadJob {
            heads: self.clone(),
            features: Features::new(model, tokenizer, &self.frame),
            asked: Vec::new(),
        }
    }
}

impl<S: State> HeadJob<S> {
    /// Adds a text with questions that the heads cover, and returns how many tokens that adds.
    pub fn push(&mut self, text: &str, questions: &[Question]) -> Result<usize> {
        let heads = &self.heads.heads;
        let asked = questions.iter().map(|question| {
            // Of two heads for the same question, that with its id serves.
            let fitting = (0..heads.len()).filter(|&index| heads[index].fits(question));
            let index = fitting.min_by_key(|&index| heads[index].id != question.id);
            Ok((
                question.clone(),
                index.ok_or_else(|| {
                    Error::input("no head was fitted on this question").within(&question.id)
                })?,
            ))
        });
        let asked = asked.collect::<Result<Vec<_>>>()?;
        self.features.push(
            text,
            &asked
                .iter()
                .map(|(_, index)| heads[*index].tap())
                .collect::<Vec<_>>(),
        )?;
        self.asked.push(asked);
        Ok(self.features.items[self.asked.len() - 1].tokens())
    }

    /// The answers about each text, once the job is done.
    pub fn answers(&self) -> Vec<Vec<Answer>> {
        let texts = self
            .asked
            .iter()
            .zip(&self.features.items[..self.features.done])
            .map(|(asked, item)| {
                let heads = asked
                    .iter()
                    .map(|(question, index)| (question, &self.heads.heads[*index]));
                heads
                    .map(|(question, head)| head.answer(question, &item.features(head.tap())))
                    .collect()
            });
        texts.collect()
    }
}

impl<S: State> Job<S> for HeadJob<S> {
    fn plan(&mut self, forest: &mut Forest<S>, token_budget: usize) {
        self.features.plan(forest, token_budget);
    }

    fn absorb(&mut self, output: &mut Output<S>) -> Result<()> {
        self.features.absorb(output);
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.features.done == self.asked.len()
    }

    fn demand(&self) -> usize {
        self.features.demand()
    }

    fn peak_bytes(&self) -> usize {
        self.features.peak_bytes()
    }
}
