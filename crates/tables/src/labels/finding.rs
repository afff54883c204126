//! How well one contender answers one question, and what follows from that.

use std::collections::BTreeMap;
use std::sync::Arc;

use furcate_engine::{Answer, Coverage, Lead, OptionCounts, Quality, Question};
use furcate_records::{comparable_value, is_same_value};

use super::table::{Part, is_extraction};

/// The name of the contender that answers with the heads.
pub(super) const HEAD: &str = "head";

/// An extraction is counted as a choice among these. The first two have the indices of the yes and
/// the no that say whether a text has the value.
const EXTRACTION_OUTCOMES: [&str; 3] = ["the value", "nothing", "a wrong value"];
pub(super) const VALUE: usize = 0;
pub(super) const NOTHING: usize = 1;
const WRONG_VALUE: usize = 2;

/// How well one contender answers one question.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// The question. Each tag is one of its own.
    pub question: Question,
    /// The id of the question as it was asked, which differs for a tag.
    pub asked_id: String,
    /// The contender's name.
    pub readout: String,
    /// The accuracy, the calibration and the confusions, among the [`outcomes`](Self::outcomes).
    pub quality: Quality,
    /// The speed, with all the questions that the contender answers.
    pub rows_per_second: f64,
    /// Each row's answer, in the table's order.
    pub rows: Vec<AnsweredText>,
    /// What the rows' numbers count: `line` in a file, and `row` in memory.
    pub unit: &'static str,
    /// The minimum probability that the prompts give this question, if they give any.
    pub min_probability: Option<f64>,
    /// As `quality`, without the rows that a head has learned from.
    on_new_rows: Quality,
}

/// A row, with its right answer and the given one. An absent value is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AnsweredText {
    /// Its line in a file, or its index in memory.
    pub number: usize,
    /// The start of its text.
    pub excerpt: Arc<str>,
    /// Its label.
    pub right: String,
    /// The answer.
    pub given: String,
    /// The answer's probability.
    pub probability: f64,
    /// Whether the two agree.
    pub is_right: bool,
}

/// The guess that answers have to beat: always the commonest label, which for an extraction may be
/// nothing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Baseline {
    /// What it answers.
    pub answer: String,
    /// How often that is right.
    pub accuracy: f64,
    /// How the measured answers compare with it.
    pub lead: Lead,
}

/// A row's right answer to one question.
pub(super) struct Label<'a> {
    pub row_number: usize,
    pub excerpt: Arc<str>,
    pub option: usize,
    pub value: Option<&'a str>,
    /// Whether the head that answers has learned from this row.
    pub was_learned: bool,
}

impl Baseline {
    /// For answers to a question with options.
    pub fn of(quality: &Quality, question: &Question) -> Self {
        let commonest = quality.commonest_label();
        Self::always(commonest, &question.options[commonest].name, quality)
    }

    fn always(option: usize, name: &str, quality: &Quality) -> Self {
        Self {
            answer: name.to_owned(),
            accuracy: quality.accuracy_of_always(option),
            lead: quality.lead_over_always(option),
        }
    }
}

impl Finding {
    pub(super) fn new(part: &Part, readout: &str, unit: &'static str) -> Self {
        Self {
            question: part.question.clone(),
            asked_id: part.asked_id.clone(),
            readout: readout.to_owned(),
            quality: Quality::default(),
            rows_per_second: 0.0,
            rows: Vec::new(),
            unit,
            min_probability: None,
            on_new_rows: Quality::default(),
        }
    }

    pub(super) fn add(&mut self, answer: &Answer, label: Label) {
        let format = self.question.format;
        let given = match (&answer.value, label.value) {
            _ if !self.is_extraction() => answer.best_index(),
            (None, _) => NOTHING,
            (Some(found), Some(value)) if is_same_value(format, value, found) => VALUE,
            (Some(_), _) => WRONG_VALUE,
        };
        let right = match self.question.options.get(label.option) {
            Some(option) => &option.name,
            None => label.value.unwrap_or_default(),
        };
        let probability = answer.probability();
        self.rows.push(AnsweredText {
            number: label.row_number,
            excerpt: label.excerpt,
            right: right.to_owned(),
            given: answer.best().to_owned(),
            probability,
            is_right: given == label.option,
        });
        self.quality.add_outcome(label.option, given, probability);
        if !label.was_learned {
            self.on_new_rows
                .add_outcome(label.option, given, probability);
        }
    }

    /// Whether the question extracts a value.
    pub fn is_extraction(&self) -> bool {
        is_extraction(&self.question)
    }

    /// Whether the heads gave the answers.
    #[doc(hidden)]
    pub fn is_by_head(&self) -> bool {
        self.readout == HEAD
    }

    /// The names of what the quality counts: the options or, for an extraction, `the value`,
    /// `nothing` and `a wrong value`.
    pub fn outcomes(&self) -> Vec<&str> {
        if self.is_extraction() {
            return EXTRACTION_OUTCOMES.to_vec();
        }
        let options = self.question.options.iter();
        options.map(|option| option.name.as_str()).collect()
    }

    /// For an extraction, the counts of the rows whose value is present, and of those where it is
    /// absent.
    #[doc(hidden)]
    pub fn present_and_absent(&self) -> Option<(OptionCounts, OptionCounts)> {
        let counts = |outcome| self.quality.option_counts(outcome);
        self.is_extraction()
            .then(|| (counts(VALUE), counts(NOTHING)))
    }

    /// The guess that the answers have to beat.
    pub fn baseline(&self) -> Baseline {
        let quality = &self.quality;
        if !self.is_extraction() {
            return Baseline::of(quality, &self.question);
        }
        match self.commonest_value() {
            Some((value, count)) if count > quality.option_counts(NOTHING).labelled => {
                let accuracy = count as f64 / quality.count() as f64;
                Baseline {
                    answer: value.to_owned(),
                    accuracy,
                    lead: quality.lead_over(accuracy),
                }
            }
            _ => Baseline::always(NOTHING, EXTRACTION_OUTCOMES[NOTHING], quality),
        }
    }

    /// The value that the most rows have as their label, as it is first spelt, and those rows.
    fn commonest_value(&self) -> Option<(&str, usize)> {
        let mut values = BTreeMap::new();
        for row in self.rows.iter().filter(|row| !row.right.is_empty()) {
            let entry = values.entry(comparable_value(&row.right));
            let (_, count) = entry.or_insert((row.right.as_str(), 0));
            *count += 1;
        }
        values.into_values().max_by_key(|&(_, count)| count)
    }

    /// The rows that the head has learned from, which flatter it.
    pub fn learned_rows(&self) -> usize {
        self.quality.count() - self.on_new_rows.count()
    }

    /// The threshold that the rows support for this `accuracy`. Rows that the head has learned from
    /// support none, and neither do answers that are no better than guessing.
    pub fn threshold_for(&self, accuracy: f64) -> Option<Coverage> {
        let supported = self.on_new_rows.supported_coverage(accuracy);
        supported.filter(|_| self.baseline().lead != Lead::None)
    }

    /// The wrong rows, surest first. At the top are the worst mistakes, and any wrong labels.
    pub fn wrong_rows(&self) -> Vec<&AnsweredText> {
        let mut wrong = Vec::from_iter(self.rows.iter().filter(|row| !row.is_right));
        wrong.sort_by(|left, right| right.probability.total_cmp(&left.probability));
        wrong
    }
}

/// For each question, the finding that one run would give: its head's, or else that of the readout
/// with the most right answers to the questions without a head. A tie goes to the later readout.
pub fn choose(findings: &[Finding]) -> Vec<&Finding> {
    let head_of = |finding: &Finding| {
        let mut heads = findings.iter().filter(|other| other.is_by_head());
        heads.find(|head| head.question.id == finding.question.id)
    };
    let right_answers = |readout: &&str| {
        let of_readout = findings.iter().filter(|other| other.readout == *readout);
        let without_head = of_readout.filter(|finding| head_of(finding).is_none());
        let rows = without_head.flat_map(|finding| &finding.rows);
        rows.filter(|row| row.is_right).count()
    };
    let by_readouts = findings.iter().filter(|finding| !finding.is_by_head());
    let mut readouts = Vec::from_iter(by_readouts.map(|finding| finding.readout.as_str()));
    readouts.dedup();
    let best = readouts.into_iter().max_by_key(right_answers);
    let of_best = findings
        .iter()
        .filter(|finding| finding.readout == best.unwrap_or(HEAD));
    of_best
        .map(|finding| head_of(finding).unwrap_or(finding))
        .collect()
}

#[cfg(test)]
mod tests {
    use furcate_engine::ValueFormat;

    use super::*;

    /// Each pair has the right value and the one that was found.
    fn extracted(readout: &str, pairs: &[(Option<&str>, Option<&str>)]) -> Finding {
        let question = Question::extract("shop", "Where?", ValueFormat::String);
        let part = Part {
            question: question.clone(),
            asked_id: question.id.clone(),
        };
        let mut finding = Finding::new(&part, readout, "line");
        for (row_number, &(value, found)) in pairs.iter().enumerate() {
            let label = Label {
                row_number,
                excerpt: "".into(),
                option: if value.is_some() { VALUE } else { NOTHING },
                value,
                was_learned: false,
            };
            let probability = row_number as f64 / 10.0;
            let answer = Answer::from_value(question.clone(), found.map(Into::into), probability);
            finding.add(&answer, label);
        }
        finding
    }

    #[test]
    fn an_extraction_is_measured_against_the_commonest_value_or_nothing() {
        let tesco = Some("Tesco");
        let pairs = [
            (tesco, Some("TESCO ")),
            (tesco, Some("Aldi")),
            (tesco, None),
            (None, None),
            (None, tesco),
        ];
        let finding = extracted("auto", &pairs);
        let (present, absent) = finding.present_and_absent().unwrap();
        assert_eq!([present.right, present.labelled], [1, 3]);
        assert_eq!([absent.right, absent.labelled], [1, 2]);
        assert_eq!(finding.baseline().answer, "Tesco");
        assert_eq!(finding.baseline().accuracy, 0.6);
        assert_eq!(extracted("auto", &pairs[1..]).baseline().answer, "nothing");
        assert_eq!(finding.baseline().lead, Lead::None);
        let wrong = finding.wrong_rows().into_iter().map(|row| row.number);
        assert_eq!(Vec::from_iter(wrong), [4, 2, 1]);
    }

    #[test]
    fn a_head_is_chosen_and_otherwise_the_best_readout() {
        let right = [(None, None)];
        let wrong = [(None, Some("a"))];
        let mut findings = vec![
            extracted("label", &right),
            extracted("verify", &right),
            extracted("auto", &wrong),
        ];
        assert_eq!(choose(&findings)[0].readout, "verify");
        findings.insert(0, extracted(HEAD, &wrong));
        assert_eq!(choose(&findings)[0].readout, HEAD);
    }
}
