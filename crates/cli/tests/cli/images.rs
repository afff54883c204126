//! Images in the commands: one by one, as a folder, and as a table's column.

use serde_json::{Value, json};

use crate::harness::*;
use crate::mock_hub::Hub;

fn folder() -> Folder {
    let folder = Folder::new();
    copy_files("tests/fixtures/vision/qwen3.5", &folder.path("model"));
    copy_files(
        "tests/fixtures/vision/pictures/saved",
        &folder.path("saved"),
    );
    std::fs::create_dir_all(folder.path("photos/wide ones")).unwrap();
    for (from, to) in [("wide.png", "wide ones/a.PNG"), ("tall.png", "b.png")] {
        let bytes = repository_bytes(&format!("tests/fixtures/vision/pictures/{from}"));
        folder.write(&format!("photos/{to}"), bytes);
    }
    folder
}

fn probability(row: &Value) -> &Value {
    &row["answer_probability"]
}

#[test]
fn a_folder_a_table_and_a_flag_give_the_same_answers() {
    let folder = folder();
    folder
        .write("photos/broken.jpg", "no image")
        .write("photos/notes.txt", "")
        .write("photos/._b.png", "");
    let decide = |more: &str| folder.run(&format!("decide --model model --ask Red? --json {more}"));
    let rows = decide("photos").lines();
    let files = Vec::from_iter(rows.iter().map(|row| &row["file"]));
    let expected_files = json!(["b.png", "broken.jpg", "wide ones/a.PNG"]);
    assert_eq!(
        json!(files).to_string().replace(r"\\", "/"),
        expected_files.to_string()
    );
    assert_contains(
        rows[1]["error"].as_str().unwrap(),
        &["broken.jpg", "no image"],
    );
    assert_ne!(probability(&rows[0]), probability(&rows[2]));

    let hex = String::from_iter(
        folder
            .read_bytes("photos/b.png")
            .iter()
            .map(|byte| format!("{byte:02x}")),
    );
    folder.write(
        "photos/list.csv",
        format!("id,Picture\n1,wide ones/a.PNG\n2,{hex}\n3,\n"),
    );
    let listed = decide("photos/list.csv --image-column picture").lines();
    assert_eq!(probability(&listed[0]), probability(&rows[2]));
    assert_eq!(probability(&listed[1]), probability(&rows[0]));
    assert!(probability(&listed[2]).is_null() && listed[2]["error"].is_null());

    let yes = decide("--image photos/b.png").first_line()["answers"]["answer"]["noul"]
        .as_f64()
        .unwrap();
    assert!((yes.max(1.0 - yes) - probability(&rows[0]).as_f64().unwrap()).abs() < 1e-3);
}

#[test]
fn a_sorted_folder_is_a_labelled_table() {
    let folder = folder();
    for file in std::fs::read_dir(folder.path("saved")).unwrap().flatten() {
        let name = file.file_name().into_string().unwrap();
        let kind = if name.starts_with("turned") {
            "turned"
        } else {
            "upright"
        };
        std::fs::create_dir_all(folder.path(&format!("sorted/{kind}"))).unwrap();
        std::fs::rename(file.path(), folder.path(&format!("sorted/{kind}/{name}"))).unwrap();
    }
    let fit =
        "fit answers --model model sorted --ask Which? --labels folder --out heads.safetensors";
    folder.run(fit).assert_succeeds();
    let eval =
        folder.run("eval --model model sorted --heads heads.safetensors --readout label --json");
    let head = eval.first_line();
    assert_eq!(
        (&head["readout"], &head["accuracy"]),
        (&json!("head"), &json!(1.0)),
        "{head}"
    );
    let sorted = folder.run("decide --model model photos --heads heads.safetensors --json");
    assert!(sorted.first_line()["folder"].is_string());

    let smaller = folder
        .run("decide --model model photos --heads heads.safetensors --json --max-image-tokens 4");
    assert_contains(
        smaller.first_line()["error"].as_str().unwrap(),
        &["at most 512 tokens", "is now 4"],
    );
}

#[test]
fn generate_and_chat_take_an_image_and_the_limit_shrinks_it() {
    let folder = folder();
    let generate = |more: &str| {
        let command = format!("generate --model model --chat What? --max-tokens 6 --json {more}");
        folder.run(command.trim_end()).first_line()
    };
    let tokens = |more: &str| generate(more)["prompt_tokens"].as_u64().unwrap();
    // The picture has 19 by 30 pixels, and grows to 4 by 6 tokens. Two more mark its ends.
    assert_eq!(tokens("--image photos/b.png") - tokens(""), 26);
    assert_eq!(
        tokens("--image photos/b.png --max-image-tokens 1") - tokens(""),
        3
    );

    let mut chat =
        folder.command("chat --model model --max-tokens 6 --verbose --image photos/b.png");
    let read = format!("{} tokens", tokens("--image photos/b.png"));
    assert_contains(&Outcome::of(&mut chat, "What?\n").err, &[&read]);
    folder
        .run("generate --chat What? --image none.png")
        .assert_fails(1, "cannot read none.png");
}

#[test]
fn the_tower_is_fetched_with_its_model() {
    let hub = Hub::start();
    hub.folder.write(
        "wide.png",
        repository_bytes("tests/fixtures/vision/pictures/wide.png"),
    );
    for model in ["tiny/vision-qwen3.5-gguf:model.gguf", "tiny/vision-smolvlm"] {
        hub.run_online(&format!("pull {model}")).assert_succeeds();
        let offline = format!("generate --chat What? --image wide.png --max-tokens 2 -m {model}");
        hub.folder.run(&offline).assert_succeeds();
    }
}

#[test]
fn a_run_over_a_folder_resumes_only_with_the_same_pictures() {
    let folder = folder();
    let decide = |more: &str| {
        folder.run(&format!(
            "decide --model model photos --ask Red? --out a.csv {more}"
        ))
    };
    decide("--limit 1").assert_succeeds();
    let picture = folder.read_bytes("photos/b.png");
    folder.write("photos/b.png", folder.read_bytes("photos/wide ones/a.PNG"));
    decide("--resume").assert_fails(1, "cannot resume");
    folder.write("photos/b.png", picture);
    decide("--resume").assert_succeeds();
    // Now it is finished.
    decide("--resume").assert_succeeds();
    folder.write("photos/b.png", folder.read_bytes("photos/wide ones/a.PNG"));
    decide("--resume").assert_fails(1, "has changed since");
}
