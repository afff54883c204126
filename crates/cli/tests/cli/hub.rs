//! Downloads, from a mock of Hugging Face.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::harness::{Folder, Outcome, repository};
use crate::mock_hub::{Behaviour, COMMIT, CUT, GENERATE, Hub, Request, is_weights};

fn cache(hub: &Hub) -> PathBuf {
    hub.folder.path("home/hub/models--tiny--qwen2")
}

fn local(flags: &str) -> Vec<Value> {
    let mut command = Folder::new().command(&format!("{GENERATE} --model {flags}"));
    Outcome::of(command.current_dir(repository("tests/fixtures")), "").lines()
}

fn weight_bytes(requests: &[Request]) -> usize {
    requests
        .iter()
        .filter(|request| is_weights(&request.name))
        .map(|request| request.bytes)
        .sum()
}

fn size(fixtures: &[&str]) -> usize {
    let path = |name: &&str| repository("tests/fixtures").join(name);
    fixtures
        .iter()
        .map(|name| path(name).metadata().unwrap().len() as usize)
        .sum()
}

const SHARDS: [&str; 2] = [
    "qwen2/model-00001-of-00002.safetensors",
    "qwen2/model-00002-of-00002.safetensors",
];

/// Each blob must be whole, which its name proves, or have the name that Python gives a partial one.
fn assert_only_whole_blobs(hub: &Hub) {
    for blob in std::fs::read_dir(cache(hub).join("blobs"))
        .unwrap()
        .map(Result::unwrap)
    {
        let hash = format!("{:x}", Sha256::digest(std::fs::read(blob.path()).unwrap()));
        let name = blob.file_name().into_string().unwrap();
        assert!(name == hash || name.ends_with(".incomplete"), "{name}");
    }
}

#[test]
fn a_model_is_fetched_once_into_pythons_layout_and_then_works_offline() {
    let hub = Hub::start();
    let local = local("qwen2");
    let offline = || hub.folder.run(&format!("{GENERATE} --model tiny/qwen2"));
    offline().assert_fails(1, "HF_HUB_OFFLINE forbids downloading it");

    let (fetched, requests) = hub.run(Behaviour::Stutters, "tiny/qwen2");
    assert_eq!(fetched.lines(), local);
    assert_eq!(weight_bytes(&requests), size(&SHARDS));
    assert_eq!(
        std::fs::read_to_string(cache(&hub).join("refs/main")).unwrap(),
        COMMIT
    );
    let config = cache(&hub)
        .join("snapshots")
        .join(COMMIT)
        .join("config.json");
    assert!(!cfg!(unix) || config.read_link().unwrap().starts_with("../../blobs"));
    assert_only_whole_blobs(&hub);

    for (behaviour, model) in [
        (Behaviour::Serves, format!("tiny/qwen2@{COMMIT}")),
        (Behaviour::Refuses, "tiny/qwen2".into()),
    ] {
        let (again, requests) = hub.run(behaviour, &model);
        assert_eq!(again.lines(), local);
        assert!(requests.iter().all(|request| request.bytes == 0));
    }
    assert_eq!(offline().lines(), local);
}

#[test]
fn a_failed_download_names_its_cause_and_the_next_loses_no_byte() {
    let hub = Hub::start();
    let fails = |behaviour, model, cause| hub.outcome(behaviour, model).assert_fails(1, cause);
    fails(
        Behaviour::Refuses,
        "tiny/qwen2",
        "tiny/qwen2 with status 403; check the id, set HF_TOKEN",
    );
    fails(
        Behaviour::Serves,
        "tiny/qwen2@v9",
        "check the id and the revision",
    );
    fails(Behaviour::Breaks, "tiny/qwen2", "status 403");
    assert_only_whole_blobs(&hub);
    let offline = hub.folder.run(&format!("{GENERATE} --model tiny/qwen2"));
    offline.assert_fails(1, "is not in the cache");
    let (retried, requests) = hub.run(Behaviour::Serves, "tiny/qwen2");
    retried.assert_succeeds();
    assert_eq!(weight_bytes(&requests), size(&SHARDS) - CUT);

    fails(Behaviour::Corrupts, "tiny/qwen3", "arrived damaged");
    assert_eq!(
        hub.outcome(Behaviour::Serves, "tiny/qwen3").lines(),
        local("qwen3")
    );
}

#[test]
fn a_stall_and_a_busy_hub_are_waited_out() {
    let (stalled, requests) = Hub::start().run_with(Behaviour::Stalls, "tiny/qwen2", |command| {
        command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    });
    assert_eq!(stalled.lines(), local("qwen2"));
    assert_eq!(weight_bytes(&requests), size(&SHARDS));

    let (busy, requests) = Hub::start().run(Behaviour::IsBusy, "tiny/qwen2");
    assert_eq!(busy.lines(), local("qwen2"));
    assert!(requests[1].received - requests[0].received >= Duration::from_secs(1));
}

#[test]
fn the_token_goes_to_the_endpoint_and_not_where_it_redirects() {
    let hub = Hub::start();
    hub.folder.write("secret", "hf_abc\r\n");
    let (fetched, requests) = hub.run_with(Behaviour::Redirects, "tiny/qwen2", |command| {
        command.env("HF_TOKEN_PATH", "secret")
    });
    assert_eq!(fetched.lines(), local("qwen2"));
    for request in requests {
        assert_eq!(
            request.token.as_deref(),
            (!request.is_to_storage).then_some("hf_abc")
        );
    }
}

#[test]
fn weights_that_would_be_refused_are_refused_from_their_header() {
    let (refused, requests) = Hub::start().run(Behaviour::HasOddWeights, "tiny/qwen3");
    refused.assert_fails(1, "tiny/qwen3/model.safetensors: ");
    assert!(weight_bytes(&requests) < 1 << 20);
}

#[test]
fn a_gguf_is_picked_by_its_name_or_its_type_and_then_works_offline() {
    let parts = [
        "formats/types-00001-of-00002.gguf",
        "formats/types-00002-of-00002.gguf",
    ];
    for (model, files) in [
        ("tiny/gguf:Q4_0.gguf", &["gguf/Q4_0.gguf"][..]),
        ("tiny/gguf:q4_k_m", &["gguf/Q4_K_M.gguf"]),
        ("tiny/formats:types", &parts),
    ] {
        let hub = Hub::start();
        let (fetched, requests) = hub.run(Behaviour::Serves, model);
        assert_eq!(fetched.lines(), local(files[0]));
        assert_eq!(weight_bytes(&requests), size(files));
        assert_eq!(
            hub.folder
                .run(&format!("{GENERATE} --model {model}"))
                .lines(),
            fetched.lines()
        );
    }
    let hub = Hub::start();
    hub.outcome(Behaviour::Serves, "tiny/gguf:Q9.gguf")
        .assert_fails(1, "has no Q9.gguf");
    let listed = hub.outcome(Behaviour::Serves, "tiny/gguf");
    listed.assert_fails(
        1,
        "write tiny/gguf:TYPE, with one of BF16, Q4_0, Q4_1, Q4_K_M",
    );
}

#[test]
fn an_adapter_and_a_head_are_fetched_by_their_ids() {
    let hub = Hub::start();
    let adapted = hub.outcome(Behaviour::Serves, "tiny/qwen2 --adapter tiny/qwen2-lora");
    assert_eq!(adapted.lines(), local("qwen2 --adapter qwen2-lora"));

    let model = "tiny/qwen3.5-moe --drafter tiny/qwen3.5-moe-head:head.safetensors";
    let expected = local("qwen3.5-moe --drafter qwen3.5-moe-head/head.safetensors");
    assert_eq!(hub.outcome(Behaviour::Serves, model).lines(), expected);
}

#[test]
fn only_the_hubs_own_word_records_a_file_as_absent() {
    let fetched = |behaviour| {
        let hub = Hub::start();
        assert_eq!(hub.outcome(behaviour, "tiny/qwen3").lines(), local("qwen3"));
        let cache = hub.folder.path("home/hub/models--tiny--qwen3");
        let has = |folder: &str, name: &str| cache.join(folder).join(COMMIT).join(name).exists();
        assert!(
            has("snapshots", "chat_template.jinja") && !has(".no_exist", "chat_template.jinja")
        );
        has(".no_exist", "decision.json")
    };
    assert!(fetched(Behaviour::LosesTemplate));
    assert!(!fetched(Behaviour::IsTerse));
}

#[test]
fn an_expired_login_does_not_block_a_public_model() {
    let (fetched, requests) =
        Hub::start().run_with(Behaviour::RefusesTokens, "tiny/qwen2", |command| {
            command.env("HF_TOKEN", "hf_old")
        });
    assert_eq!(fetched.lines(), local("qwen2"));
    assert_eq!(
        requests
            .iter()
            .filter(|request| request.token.is_some())
            .count(),
        1
    );
}
