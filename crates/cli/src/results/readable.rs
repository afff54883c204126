//! Results as a person reads them. Rows are printed as they come, so columns have fixed widths.

use furcate_core::json::Json;
use furcate_engine::{Finish, QuestionKind, Reply, Reranking, Scores};
use furcate_report::{Table, printable, standard_error};
use furcate_tables::internal::{brief_answer, brief_vector, plural};
use furcate_tables::{Accuracy, Generated, Outcome};

/// The characters that a table's row shows of its text.
const TEXT_WIDTH: usize = 44;

pub const CUT_OFF: &str = "[cut off at the token limit]";

/// If a generated text `was_streamed`, only what follows it is left to show.
pub fn outcome(outcome: Outcome, was_streamed: bool) -> String {
    match outcome {
        Outcome::Row { text, answers } => table_row(text, answers),
        Outcome::Reply(reply) => answers(reply),
        Outcome::Scores(record) => scores(record),
        Outcome::Generated(result) if was_streamed => generation_ending(result),
        Outcome::Generated(result) => generation(result),
        Outcome::Embedding(embedding) => {
            title(&embedding.id) + &brief_vector(&embedding.vector) + "\n"
        }
        Outcome::Reranking(reranking) => ranking(reranking),
        _ => String::new(),
    }
}

pub fn table_row(text: &str, cells: &[String]) -> String {
    let mut text = Vec::from_iter(text.split_whitespace()).join(" ");
    if text.chars().count() > TEXT_WIDTH {
        text = format!("{text:.*}…", TEXT_WIDTH - 1);
    }
    let mut line = format!("{text:<TEXT_WIDTH$}");
    for cell in cells {
        line += &format!("  {cell:<16}");
    }
    printable(line.trim_end()) + "\n"
}

pub fn score_row(id: &str, prediction: &str, gold: &str, sums: &str) -> String {
    printable(&format!("{id:<20}  {prediction:>10}  {gold:>4}  {sums}\n"))
}

pub fn accuracy(accuracy: &Accuracy) -> String {
    let percent = |right: usize| {
        let share = format!("{:.1}%", 100.0 * right as f64 / accuracy.graded as f64);
        match standard_error(right, accuracy.graded) {
            Some(error) => format!("{share} ± {:.1}", 100.0 * error),
            None => share,
        }
    };
    format!(
        "accuracy {}, by length {}, of {}",
        percent(accuracy.right),
        percent(accuracy.right_by_length),
        plural(accuracy.graded, "record")
    )
}

fn answers(reply: &Reply) -> String {
    let mut table = Table::new(["question", "answer", "probability", "score"]);
    for answer in &reply.answers {
        let probability = format!("{:.0}%", 100.0 * answer.probability());
        let score = match answer.question.kind {
            QuestionKind::Score => format!("{:.2}", answer.score()),
            _ => String::new(),
        };
        let id = answer.question.id.clone();
        table.push([id, brief_answer(answer), probability, score]);
    }
    format!("{}{table}\n", title(&reply.id))
}

fn ranking(reranking: &Reranking) -> String {
    let mut table = Table::new(["document", "score"]);
    for index in reranking.order() {
        table.push([index.to_string(), format!("{:.4}", reranking.scores[index])]);
    }
    format!("{}{table}\n", title(&reranking.id))
}

fn title(id: &Option<Json>) -> String {
    let line = id.as_ref().map(|id| printable(&format!("id {id}\n")));
    line.unwrap_or_default()
}

fn scores(scores: &Scores) -> String {
    let id = match &scores.id {
        Some(id) => id.as_str().map_or_else(|_| id.to_string(), str::to_owned),
        None => String::new(),
    };
    let gold = scores.gold.map(|gold| gold.to_string()).unwrap_or_default();
    let sums = Vec::from_iter(scores.log_probs.iter().map(|sum| format!("{sum:.2}")));
    score_row(&id, &scores.prediction.to_string(), &gold, &sums.join("  "))
}

fn generation(result: &Generated) -> String {
    let title = result.id.as_ref().map(|id| format!("id {id}\n"));
    let text = title.unwrap_or_default() + &result.completion.text;
    printable(&text) + &generation_ending(result) + "\n"
}

fn generation_ending(result: &Generated) -> String {
    let mut ending = "\n".to_owned();
    if result.completion.finish == Finish::Length {
        ending += &format!("{CUT_OFF}\n");
    }
    if let Some(seed) = result.completion.seed {
        ending += &format!("[seed {seed}]\n");
    }
    ending
}
