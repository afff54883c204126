//! The library as a Rust program uses it. The command's tests cover formats and resuming in depth.

use std::fs;
use std::path::PathBuf;

use furcate_tables::furcate_engine::settings::GenerationSettings;
use furcate_tables::furcate_engine::{
    Engine, Error, GenerateOptions, Question, Readout, Result, Strategy,
};
use furcate_tables::{
    AnswerOptions, Evaluation, LabelledTable, Observer, Outcome, OutputOptions, PromptSettings,
    RecordRun, Silent, TableOptions, TableRun,
};
use serde_json::json;
use tempfile::TempDir;

fn engine() -> Engine {
    Engine::load("random:tiny-qwen3").unwrap()
}

fn questions() -> [Question; 1] {
    [Question::choice("team", "Who?", ["returns", "sales"])]
}

fn write(folder: &TempDir, name: &str, content: &str) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    path
}

#[derive(Default)]
struct Recorder {
    done_at_start: usize,
    total: Option<usize>,
    lines: Vec<String>,
    failures: Vec<String>,
    /// It stops the run once it has so many lines.
    max_lines: Option<usize>,
}

impl Observer for Recorder {
    fn started(&mut self, done: usize, total: Option<usize>) {
        self.done_at_start = done;
        self.total = total;
    }

    fn finished(&mut self, line: &str, _outcome: Outcome) -> Result<()> {
        self.lines.push(line.to_owned());
        if Some(self.lines.len()) == self.max_lines {
            return Err(Error::input("enough"));
        }
        Ok(())
    }

    fn failure(&mut self, message: &str) {
        self.failures.push(message.to_owned());
    }
}

#[test]
fn a_run_that_its_observer_stops_resumes_to_the_same_table() {
    let folder = TempDir::new().unwrap();
    let input = write(&folder, "in.csv", "text\nlamp\nsofa\nchair\n");
    let out = folder.path().join("out.csv");
    let engine = engine();
    let answer = |options: serde_json::Value, observer: &mut dyn Observer| {
        let options: AnswerOptions = serde_json::from_value(options).unwrap();
        TableRun::new(&input, &questions(), &options)?.answer(&engine, observer)
    };
    let mut whole = Recorder::default();
    answer(json!({}), &mut whole).unwrap().check().unwrap();

    let mut impatient = Recorder {
        max_lines: Some(2),
        ..Recorder::default()
    };
    let stopped = answer(json!({"output": {"out": out}}), &mut impatient);
    assert_eq!(stopped.unwrap_err().message(), "enough");

    let mut rest = Recorder::default();
    let summary = answer(json!({"output": {"out": out, "resume": true}}), &mut rest).unwrap();
    assert_eq!(rest.done_at_start, 2);
    assert_eq!(rest.total, Some(3));
    assert_eq!(rest.lines, whole.lines[2..]);
    assert_eq!(summary.records, 3);
    assert!(
        fs::read_to_string(&out)
            .unwrap()
            .ends_with(&whole.lines.concat())
    );
}

#[test]
fn a_bad_record_fails_alone_and_no_message_names_a_flag() {
    let folder = TempDir::new().unwrap();
    let records = ["a".to_owned(), "lamp ".repeat(9)].map(|context| {
        format!(
            "{}\n",
            json!({"context": context, "choices": ["b"], "gold": 0})
        )
    });
    let input = write(&folder, "in.jsonl", &records.concat());
    let engine = engine().with_limits(|limits| limits.max_request_tokens = 8);
    let mut recorder = Recorder::default();
    let run = RecordRun::new(&input, None, &OutputOptions::default()).unwrap();
    let summary = run.score(&engine, Strategy::Shared, &mut recorder).unwrap();
    assert_eq!(
        summary.check().unwrap_err().message(),
        "1 of 2 records failed"
    );
    assert_eq!(summary.accuracy.right, 1);
    assert!(recorder.failures[0].ends_with("(max_request_tokens)"));

    let mut options = AnswerOptions::default();
    options.output.out = Some(folder.path().join("out.csv"));
    options.output.json = true;
    let refusal = TableRun::new(&input, &questions(), &options).err().unwrap();
    assert!(refusal.message().starts_with("`json` cannot go to"));
}

#[test]
fn settings_give_what_a_record_to_generate_for_leaves_out() {
    let folder = TempDir::new().unwrap();
    let records = "{\"prompt\": \"a\"}\n{\"prompt\": \"a\", \"max_tokens\": 2}\n";
    let input = write(&folder, "in.jsonl", records);
    let settings = GenerationSettings {
        max_tokens: 5,
        ignore_eos: true,
        ..GenerationSettings::default()
    };
    let run = RecordRun::new(&input, None, &OutputOptions::default()).unwrap();
    let summary = run.generate(
        &engine(),
        &settings,
        &GenerateOptions::default(),
        &mut Silent,
    );
    assert_eq!(summary.unwrap().tokens, 5 + 2);
}

#[test]
fn a_later_table_corrects_the_labels_that_are_evaluated() {
    let folder = TempDir::new().unwrap();
    let read = |name: &str, rows: &str| {
        let path = write(&folder, name, &format!("text,team\n{rows}"));
        LabelledTable::read(&path, &questions(), &TableOptions::default(), None).unwrap()
    };
    let mut table = read("first.csv", "lamp,returns\nsofa,returns\n");
    table.append(read("second.csv", "lamp,sales\n"));
    let labels = Vec::from_iter(table.examples().iter().map(|example| example.labels[0]));
    assert_eq!(labels, [Some(0), Some(1)]);

    let evaluation = Evaluation::new(table, PromptSettings::default().read().unwrap()).unwrap();
    let contenders = evaluation
        .contenders(&engine(), &[Readout::Verify])
        .unwrap();
    let findings = evaluation.measure(&contenders[0], &mut |_| {}).unwrap();
    assert_eq!(findings[0].readout, "verify");
    assert_eq!(findings[0].quality.count(), 2);
}
