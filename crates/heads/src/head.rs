//! One fitted head: the question that it answers, and its linear layer.

use furcate_decide::{Answer, Question, QuestionKind};

use crate::pooling::{FeatureSpec, Pooling};
use crate::ridge::Linear;

#[derive(Debug, PartialEq)]
pub(crate) struct Head {
    pub id: String,
    /// The name of the question's type.
    pub kind: String,
    pub instructions: String,
    /// The options' names, in the order of the linear layer's outputs.
    pub options: Vec<String>,
    pub layer: usize,
    pub pooling: Pooling,
    pub linear: Linear,
}

impl Head {
    /// Whether it was fitted on this question. The id and the order of the options do not count.
    pub fn answers(&self, question: &Question) -> bool {
        let mut options = question.options.iter();
        self.kind == question.kind.name()
            && self.instructions == question.instructions
            && self.options.len() == question.options.len()
            && options.all(|option| self.options.contains(&option.name))
    }

    /// The question that it was fitted on, without the options' descriptions.
    pub fn question(&self) -> Question {
        let mut question = Question::choice(&self.id, &self.instructions, self.options.clone());
        let mut other_kinds = [QuestionKind::Noul, QuestionKind::Score].into_iter();
        if let Some(kind) = other_kinds.find(|kind| kind.name() == self.kind) {
            question.kind = kind;
        }
        question
    }

    pub fn feature_spec(&self) -> FeatureSpec<'_> {
        FeatureSpec {
            instructions: &self.instructions,
            layer: self.layer,
            pooling: self.pooling,
        }
    }

    pub fn answer(&self, question: &Question, features: &[f32]) -> Answer {
        let outputs = self.linear.scores(features);
        let mut scores = Vec::new();
        for option in &question.options {
            let output = self.options.iter().position(|name| *name == option.name);
            scores.push(outputs[output.expect("the head was fitted on this question")]);
        }
        let mut answer = Answer::from_scores(question.clone(), &scores);
        answer.fitted = true;
        answer
    }
}
