//! Tells which level of a `score` a number stands for.
//!
//! People write a level as the number in its name (`1` for "1 star"), as its index from 0, or as
//! its place from 1. One cell cannot tell these apart, so the whole column decides.

use furcate_core::{Error, Result};
use furcate_decide::{Question, QuestionKind};

/// The ways of numbering a question's levels that fit all its labels so far.
pub(crate) struct LevelNumbers<'a> {
    question: &'a Question,
    /// For each way of numbering, the levels' numbers, or `None` once a label has ruled it out.
    by_name: Option<Vec<f64>>,
    from_zero: Option<Vec<f64>>,
    from_one: Option<Vec<f64>>,
    /// Whether some label fitted none of the ways that were left. It gets an error of its own.
    has_misfit: bool,
}

impl<'a> LevelNumbers<'a> {
    pub fn new(question: &'a Question) -> Self {
        let is_scale = question.kind == QuestionKind::Score;
        // Where a name is a bare number, that number can only mean its own level.
        let has_bare_number = question
            .options
            .iter()
            .any(|level| number(&level.name).is_some());
        let counted_from = |first: usize| {
            let numbers = (first..first + question.options.len()).map(|place| place as f64);
            (is_scale && !has_bare_number).then(|| numbers.collect())
        };
        Self {
            question,
            by_name: numbers_in_names(question).filter(|_| is_scale),
            from_zero: counted_from(0),
            from_one: counted_from(1),
            has_misfit: false,
        }
    }

    /// Rules out the ways under which `label` is no level.
    pub fn observe(&mut self, label: &str) {
        let Some(label) = number(label) else { return };
        let mut ways = [&mut self.by_name, &mut self.from_zero, &mut self.from_one];
        if !ways
            .iter()
            .any(|way| way.as_ref().is_some_and(|numbers| numbers.contains(&label)))
        {
            self.has_misfit = true;
            return;
        }
        for way in &mut ways {
            way.take_if(|numbers| !numbers.contains(&label));
        }
    }

    /// The index of the level that `label` stands for, once all labels have been observed.
    pub fn level(&self, label: &str) -> Result<Option<usize>> {
        let Some(label) = number(label) else {
            return Ok(None);
        };
        let numbers = match (&self.by_name, &self.from_zero, &self.from_one) {
            (Some(by_name), _, _) => by_name,
            (None, Some(from_zero), None) => from_zero,
            (None, None, Some(from_one)) => from_one,
            (None, Some(_), Some(_)) => return Err(self.ambiguity()),
            (None, None, None) => return Ok(None),
        };
        let level = numbers.iter().position(|&number| number == label);
        // A misfit casts doubt on the labels that do fit.
        if self.has_misfit && level.is_some() {
            return Err(self.ambiguity());
        }
        Ok(level)
    }

    fn ambiguity(&self) -> Error {
        let Question { id, options, .. } = self.question;
        let cause = if self.has_misfit {
            format!(
                "do not all fit its {} levels, counted from 0 or from 1",
                options.len()
            )
        } else {
            "are ambiguous: they could count its levels from 0 or from 1".to_owned()
        };
        let example = &options[0].name;
        Error::input(format!(
            "the numbers in the column {id} {cause}; write the levels' names, such as {example:?}"
        ))
    }
}

fn number(text: &str) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite())
}

/// The number in each level's name, if each has exactly one and no two are the same.
fn numbers_in_names(question: &Question) -> Option<Vec<f64>> {
    let mut numbers = Vec::new();
    for level in &question.options {
        let words = level
            .name
            .split(|character: char| !"0123456789.-".contains(character));
        let found: Vec<f64> = words
            .filter_map(|word| number(word.trim_end_matches('-')))
            .collect();
        match found[..] {
            [only] if !numbers.contains(&only) => numbers.push(only),
            _ => return None,
        }
    }
    Some(numbers)
}
