//! `embed` and `rerank`, on records and on tables.

use serde_json::Value;

use crate::harness::*;

const TABLE: &str = "id,query,text\n1,lamp?,The lamp\n2,lamp?,\n3,parcel?,\"Two\nlines\"\n";
const RECORDS: &str = r#"{"id": 1, "text": "The lamp"}
{"id": 2, "text": "Two\nlines"}
{"id": 3, "text": "The lamp", "prompt_name": "query", "dimensions": 3}
{"id": 4, "text": "The lamp", "dimension": 3}
"#;

fn folder() -> Folder {
    let folder = Folder::new();
    for model in ["embedder.gguf", "reranker.gguf"] {
        folder.write(
            model,
            repository_bytes(&format!("tests/fixtures/retrieval/{model}")),
        );
    }
    folder
        .write("rows.csv", TABLE)
        .write("records.jsonl", RECORDS);
    folder
}

fn embedding_of(result: &Value) -> Vec<f32> {
    serde_json::from_value(result["embedding"].clone()).unwrap()
}

#[test]
fn records_and_rows_get_the_same_vectors() {
    let folder = folder();
    let records = folder.run("embed --model embedder.gguf records.jsonl");
    insta::assert_snapshot!(records.errors());
    let records = records.lines();
    let rows = folder
        .run("embed --model embedder.gguf rows.csv --json")
        .lines();
    assert_eq!(embedding_of(&rows[0]), embedding_of(&records[0]));
    assert_eq!(
        (&rows[1]["embedding"], &rows[1]["error"]),
        (&Value::Null, &Value::Null)
    );
    assert_eq!(embedding_of(&rows[2]), embedding_of(&records[1]));
}

#[test]
fn rows_get_the_scores_of_records() {
    let folder = folder();
    folder.write(
        "search.jsonl",
        r#"{"query": "lamp?", "documents": ["The lamp", "Two\nlines"]}"#,
    );
    let scores = folder
        .run("rerank --model reranker.gguf search.jsonl")
        .first_line()["scores"]
        .clone();
    let for_one = folder
        .run("rerank --model reranker.gguf rows.csv --query lamp? --json")
        .lines();
    assert_eq!(
        [&for_one[0]["score"], &for_one[2]["score"]],
        [&scores[0], &scores[1]]
    );
    let for_own = folder
        .run("rerank --model reranker.gguf rows.csv --json")
        .lines();
    assert_eq!(for_own[0]["score"], scores[0]);
    assert_ne!(for_own[2]["score"], scores[1]);
}

#[test]
fn a_resumed_run_writes_the_file_of_a_whole_one() {
    let folder = folder();
    folder.write(
        "texts.jsonl",
        "{\"text\": \"a\"}\n{\"text\": \"b\"}\n{\"text\": \"c\"}\n",
    );
    let runs = [
        ("embed --model embedder.gguf rows.csv", "parquet"),
        ("embed --model embedder.gguf rows.csv", "csv"),
        ("embed --model embedder.gguf texts.jsonl", "jsonl"),
        ("rerank --model reranker.gguf rows.csv", "tsv"),
    ];
    for (command, ending) in runs {
        folder
            .run(&format!("{command} --out whole.{ending}"))
            .assert_succeeds();
        let resumed = format!("{command} --out part.{ending}");
        folder
            .run(&format!("{resumed} --limit 1"))
            .assert_succeeds();
        folder
            .run(&format!("{resumed} --resume --instruction other"))
            .assert_fails(1, "cannot resume");
        for _ in 0..2 {
            folder.run(&format!("{resumed} --resume")).assert_succeeds();
        }
        let read = |name: &str| folder.read_bytes(&format!("{name}.{ending}"));
        assert!(read("part") == read("whole"), "{command} to {ending}");
    }
}

#[test]
fn a_model_that_does_not_say_how_to_pool_needs_to_be_told() {
    let folder = folder();
    folder
        .run("embed rows.csv --out vectors.parquet")
        .assert_fails(1, "does not say how to pool");
    assert!(!folder.path("vectors.parquet.rows").exists());
    folder
        .run("embed --text lamp --pooling mean")
        .assert_succeeds();
    folder
        .run("embed rows.csv --out vectors.xlsx")
        .assert_fails(2, "too small for a vector");
}

#[test]
fn a_record_means_the_same_whatever_the_outputs_format() {
    let folder = Folder::new();
    folder.write(
        "r.jsonl",
        "{\"text\": \"a lamp\\r\\n\"}\n{\"text\": \"b\", \"promt_name\": \"query\"}\n",
    );
    let model = repository("tests/fixtures/retrieval/embedder");
    let embed = format!("embed --model {} r.jsonl --dimensions 2", model.display());
    let results = folder.run(&embed).lines();
    folder.run(&format!("{embed} --out r.csv"));
    let first_value = results[0]["embedding"][0].to_string();
    assert_contains(&folder.read("r.csv"), &[&first_value, "prompt_name"]);
}
