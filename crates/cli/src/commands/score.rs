use std::path::PathBuf;

use anyhow::Result;
use furcate_core::json::Json;
use furcate_engine::{ScoreRequest, Scores, Strategy, Usage};
use furcate_report::{printable, standard_error};
use serde_json::json;

use crate::input::InputArgs;
use crate::model::{ModelArgs, count_up_to, one_of};
use crate::output::OutputArgs;
use crate::run::{Run, Tally, parse};
use crate::terminal::plural;

/// Padded batches are sorted by length within this many batches' worth of records.
const SORTED_BATCHES: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  furcate score --model Qwen/Qwen3-0.6B examples/choices.jsonl")]
pub struct Args {
    /// Lines of {"id"?, "context", "choices": […], "gold"?}; - is standard input.
    file: PathBuf,
    /// shared computes each context once. All three give the same bits.
    #[arg(long, default_value_t, value_parser = one_of::<Strategy>(Strategy::NAMES))]
    strategy: Strategy,
    /// The rows of a padded batch, or the records that are packed together.
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = count_up_to(4096))]
    batch_size: usize,
    #[command(flatten)]
    input: InputArgs,
    #[command(flatten)]
    model: ModelArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Default)]
struct Accuracy {
    graded: usize,
    /// By the sum, and by the sum for each character.
    right: [usize; 2],
}

pub fn run(args: &Args) -> Result<()> {
    args.model.name()?;
    let source = args.input.open(&args.file)?;
    args.output.check_for_records(Some(&source))?;
    let engine = args
        .model
        .open_with(|load| args.output.keep_settings(load))?
        .with_limits(|limits| limits.batch_size = args.batch_size);
    let identity = || {
        args.model
            .run_identity(&engine, Some(&source), json!(["score"]))
    };
    let (mut earlier, mut accuracy) = (Tally::default(), Accuracy::default());
    let output = args.output.open(Some(&source), identity, &mut |result| {
        earlier.count(result);
        let index = |key| result.get(key).and_then(|index: &Json| index.to("").ok());
        accuracy.count(
            index("gold"),
            [index("prediction"), index("normalized_prediction")],
        );
    })?;
    let mut run = Run::new(&source, output, earlier, args.output.limit)?;
    if run.is_readable() {
        run.write(&row("id", "prediction", "gold", "log-probabilities"))?;
    }

    let together = match args.strategy {
        Strategy::Serial => 1,
        Strategy::Padded => args.batch_size * SORTED_BATCHES,
        _ => args.batch_size,
    };
    let mut usage = Usage::default();
    loop {
        let mut records = Vec::new();
        while records.len() < together
            && let Some(record) = run.records.take(records.is_empty())?
        {
            records.push(parse(record, ScoreRequest::from_json));
        }
        if records.is_empty() {
            break;
        }
        let requests: Vec<_> = records
            .iter()
            .filter_map(|(_, request)| request.clone().ok())
            .collect();
        let scored = engine.score(&requests, args.strategy);
        usage += scored.usage;
        let mut results = scored.results.into_iter();
        for (origin, request) in records {
            let result = request.and_then(|_| results.next().expect("each request has a result"));
            if let Ok(scores) = &result {
                accuracy.count(
                    scores.gold,
                    [scores.prediction, scores.normalized_prediction].map(Some),
                );
            }
            run.emit(&origin, result, readable)?;
        }
    }

    if accuracy.graded > 0 {
        let [plain, normalised] = accuracy.right.map(|right| accuracy.describe(right));
        run.note(format_args!(
            "accuracy {plain}, by length {normalised}, of {}",
            plural(accuracy.graded, "record")
        ));
    }
    let padding = if usage.padding > 0 {
        format!(", {} of them padding", usage.padding)
    } else {
        String::new()
    };
    run.finish(
        &engine,
        &format!("{} computed{padding}", plural(usage.tokens, "token")),
    )
}

impl Accuracy {
    fn count(&mut self, gold: Option<usize>, predictions: [Option<usize>; 2]) {
        if gold.is_some() {
            self.graded += 1;
            for (right, prediction) in self.right.iter_mut().zip(predictions) {
                *right += usize::from(prediction == gold);
            }
        }
    }

    fn describe(&self, right: usize) -> String {
        let error =
            standard_error(right, self.graded).map(|error| format!(" ± {:.1}", 100.0 * error));
        format!(
            "{:.1}%{}",
            100.0 * right as f64 / self.graded as f64,
            error.unwrap_or_default()
        )
    }
}

fn readable(scores: &Scores) -> String {
    let id = scores
        .id
        .as_ref()
        .map(|id| id.as_str().map_or_else(|_| id.to_string(), str::to_owned));
    let sums: Vec<String> = scores
        .log_probs
        .iter()
        .map(|sum| format!("{sum:.2}"))
        .collect();
    let gold = scores.gold.map(|gold| gold.to_string()).unwrap_or_default();
    row(
        &id.unwrap_or_default(),
        &scores.prediction.to_string(),
        &gold,
        &sums.join("  "),
    )
}

/// Rows are printed as they come, so the columns have fixed widths.
fn row(id: &str, prediction: &str, gold: &str, sums: &str) -> String {
    printable(&format!("{id:<20}  {prediction:>10}  {gold:>4}  {sums}\n"))
}
