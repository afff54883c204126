//! The list of cached models, and what a checkpoint says about sampling.

use crate::harness::{Folder, assert_contains, copy_files};
use crate::mock_hub::{Behaviour, COMMIT, Hub};

#[test]
fn cached_models_are_listed_with_their_sizes_and_whether_they_run() {
    let hub = Hub::start();
    assert_contains(&hub.folder.run("models").err, &["No model is cached yet"]);
    for model in ["tiny/qwen2", "tiny/qwen3", "tiny/gguf:Q4_0"] {
        hub.outcome(Behaviour::Serves, model).assert_succeeds();
    }
    let config = format!("home/hub/models--tiny--qwen3/snapshots/{COMMIT}/config.json");
    hub.folder.write(&config, r#"{"model_type": "bert"}"#);
    insta::assert_snapshot!(hub.folder.run("models").out);
}

#[test]
fn the_models_sampling_settings_serve_where_no_flag_is_given() {
    let folder = Folder::new();
    copy_files("tests/fixtures/qwen3", &folder.path("."));
    let run = |flags: &str| folder.run(&format!("generate --model . --prompt a --seed 1 {flags}"));
    // The counters of adaptive speculation follow the clock.
    let sampled = |flags: &str| run(&format!("--max-tokens 30 --speculate off {flags}")).lines();
    run("--sampling model").assert_fails(1, "no sampling settings");

    folder.write(
        "generation_config.json",
        r#"{"do_sample": true, "temperature": 1.5, "top_k": 9}"#,
    );
    assert_eq!(
        sampled("--sampling model"),
        sampled("--temperature 1.5 --top-k 9")
    );
    assert_eq!(
        sampled("--sampling model --top-k 2"),
        sampled("--temperature 1.5 --top-k 2")
    );
    assert_ne!(sampled("--sampling model"), sampled("--sampling default"));
}
