//! Measures readouts and heads on labelled rows.

use std::time::Instant;

use anyhow::{Result, bail};
use furcate_core::Model;
use furcate_engine::{Engine, Example, Quality, Question, Readout};
use furcate_records::LabelledRow;
use serde_json::Value;

use crate::failure::at_record;
use crate::quality;
use crate::questions::{Prompts, examples};

pub struct Comparison {
    prompts: Prompts,
    /// The parts of the questions, and which of them have heads.
    questions: Vec<Question>,
    fitted: Vec<bool>,
    pub examples: Vec<Example>,
    lines: Vec<usize>,
}

/// One way to answer.
pub struct Arm {
    pub name: String,
    engine: Engine,
    readout: Readout,
    only_heads: bool,
}

/// How well an arm answers a question.
pub struct Finding {
    pub question: Question,
    pub readout: String,
    pub quality: Quality,
    pub rows_per_second: f64,
}

impl Comparison {
    pub fn new(prompts: Prompts, asked: &[Question], rows: Vec<LabelledRow>) -> Result<Self> {
        let (fitted, (examples, lines)) = (prompts.fitted(asked)?, examples(rows));
        let questions = Vec::from_iter(asked.iter().flat_map(Question::parts));
        for (index, question) in questions.iter().enumerate() {
            if examples
                .iter()
                .all(|example| example.labels[index].is_none())
            {
                bail!(
                    "no row has both a text and a right answer to {}",
                    question.id
                );
            }
        }
        Ok(Self {
            prompts,
            questions,
            fitted,
            examples,
            lines,
        })
    }

    /// The heads, and the `given` readouts or else all that suit the model.
    pub fn arms(&self, engine: &Engine, given: &[Readout]) -> Result<Vec<Arm>> {
        let plain = vec![Readout::Label, Readout::Likelihood, Readout::Verify];
        let readouts = match given {
            [] if self.prompts.has_template => plain,
            [] if engine.model().info().decision.is_some() => vec![Readout::Auto],
            [] => [plain, vec![Readout::Auto]].concat(),
            given => given.to_vec(),
        };
        let heads = Arm {
            name: "head".to_owned(),
            engine: self.prompts.equip(engine)?,
            readout: readouts[0],
            only_heads: true,
        };
        let others = readouts.iter().map(|&readout| Arm {
            name: readout.to_string(),
            engine: engine.clone(),
            readout,
            only_heads: false,
        });
        Ok(self
            .fitted
            .contains(&true)
            .then_some(heads)
            .into_iter()
            .chain(others)
            .collect())
    }

    /// `progress` gets the examples that are done. An error names its `unit`, a line or a row.
    pub fn measure(
        &mut self,
        arm: &Arm,
        unit: &str,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Finding>> {
        let asked = || (0..self.questions.len()).filter(|&at| !arm.only_heads || self.fitted[at]);
        let questions = Vec::from_iter(asked().map(|index| self.questions[index].clone()));
        let examples = Vec::from_iter(self.examples.iter().map(|example| {
            Example::new(&example.text, asked().map(|index| example.labels[index]))
        }));
        self.prompts.options.readout = arm.readout;
        arm.engine.clear_cache();
        let (start, decider) = (Instant::now(), self.prompts.decider(&arm.engine)?);
        let qualities = arm
            .engine
            .measure(&decider, &questions, &examples, progress);
        let place = |index: usize| format!("{unit} {}", self.lines[index]);
        let qualities = qualities.map_err(|error| at_record(error, place))?;
        let rows_per_second = examples.len() as f64 / start.elapsed().as_secs_f64();
        let findings = questions
            .into_iter()
            .zip(qualities)
            .map(|(question, quality)| Finding {
                question,
                readout: arm.name.clone(),
                quality,
                rows_per_second,
            });
        Ok(findings.collect())
    }
}

impl Finding {
    /// With the threshold that reaches `accuracy`, and what `min_probability` leaves.
    pub fn to_json(&self, accuracy: f64, min_probability: Option<f64>) -> Value {
        let Self {
            question,
            readout,
            quality,
            rows_per_second,
        } = self;
        let (mut line, tenths) = (
            quality::to_json(quality, question),
            quality::by_tenths(quality),
        );
        (line["readout"], line["rows_per_second"]) =
            (readout[..].into(), (*rows_per_second).into());
        line["coverage"] = tenths
            .iter()
            .map(|(_, own)| quality::coverage_json(own))
            .collect();
        let given = min_probability.map(|own| quality.coverage_at(own));
        line["for_accuracy"] = quality
            .coverage_for(accuracy)
            .as_ref()
            .map(quality::coverage_json)
            .into();
        line["at_min_probability"] = given.as_ref().map(quality::coverage_json).into();
        line
    }
}
