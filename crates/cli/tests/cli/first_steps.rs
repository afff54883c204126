//! What a new user tries first: `pull`, short names, `models rm`, `chat`, and likely mistakes.

use std::io::{BufRead, BufReader};

use crate::harness::{Folder, Outcome, assert_contains, copy_files, repository, repository_bytes};
use crate::mock_hub::{GENERATE, Hub};

fn file_count(folder: &Folder, path: &str) -> usize {
    std::fs::read_dir(folder.path(path)).unwrap().count()
}

#[test]
fn a_pulled_model_runs_offline_by_its_last_part_until_it_is_removed() {
    let hub = Hub::start();
    hub.run_online("pull tiny/qwen2").assert_succeeds();
    hub.run_online("pull tiny/qwen3").assert_succeeds();
    let generate = |model: &str| hub.folder.run(&format!("{GENERATE} -m {model}"));
    assert_eq!(generate("QWEN2").lines(), generate("tiny/qwen2").lines());

    hub.folder.run("models rm qwen2").assert_succeeds();
    assert!(!hub.folder.path("home/hub/models--tiny--qwen2").exists());
    generate("tiny/qwen2").assert_fails(1, "HF_HUB_OFFLINE forbids downloading it");
    generate("qwen3").assert_succeeds();
}

#[test]
fn removing_one_gguf_file_leaves_the_others_of_its_repository() {
    let hub = Hub::start();
    hub.run_online("pull tiny/gguf:Q4_0").assert_succeeds();
    hub.run_online("pull tiny/gguf:Q4_K_M").assert_succeeds();
    let blobs = "home/hub/models--tiny--gguf/blobs";
    let before = file_count(&hub.folder, blobs);

    hub.folder
        .run("models rm gguf")
        .assert_fails(1, "could be any of");
    assert_eq!(file_count(&hub.folder, blobs), before);

    hub.folder.run("models rm gguf:Q4_0").assert_succeeds();
    assert_eq!(file_count(&hub.folder, blobs), before - 1);
    hub.folder
        .run(&format!("{GENERATE} -m gguf"))
        .assert_succeeds();
}

#[test]
fn a_folder_of_ones_own_is_never_removed() {
    let folder = Folder::new();
    copy_files("tests/fixtures/qwen3", &folder.path("mine"));
    folder.run("models rm mine").assert_fails(1, "mine");
    assert!(folder.path("mine/config.json").exists());
}

#[test]
fn a_mistake_gets_the_likely_command() {
    let folder = Folder::new();
    folder.write("parcel.png", repository_bytes("examples/parcel.png"));
    folder.write("my note.txt", "The lamp broke.");
    let mistakes: [&[&str]; 13] = [
        &["decide", "my note.txt", "--ask", "Broken?"],
        &["decide", "parcel.png", "--ask", "Whole?"],
        &["chat", "https://huggingface.co/Qwen/Qwen3-4B/tree/main"],
        &["pull", "qwen3:4b-instruct-2507-q4_K_M"],
        &["serve", "qwen3-coder", "--port", "0"],
        &["run", "qwen3"],
        &["run", "qwen3:0.6b"],
        &["run", "qwen3:30b", "Why is the sky blue?"],
        &["list"],
        &["chat", "qwen2.5-coder:7b"],
        &["chat", "Qwen/Qwne3-4B"],
        &["pull", "hf.co/unsloth/Qwen3-4B-GGUF:Q4_K_M"],
        &["generate", "Why is the sky blue?"],
    ];
    let mut messages = String::new();
    for arguments in mistakes {
        let (command, rest) = arguments.split_first().unwrap();
        let outcome = Outcome::of(folder.command(command).args(rest), "");
        assert_ne!(outcome.status, 0);
        let hint = outcome.err.lines().rfind(|line| line.contains("furcate "));
        let hint = hint.unwrap_or_default().trim();
        messages += &format!("$ furcate {}\n{hint}\n", arguments.join(" "));
    }
    insta::assert_snapshot!(messages);
}

#[test]
fn serve_takes_the_environments_model_only_if_no_other_is_named() {
    let folder = Folder::new();
    copy_files("tests/fixtures/qwen3", &folder.path("first"));
    copy_files("tests/fixtures/qwen3", &folder.path("second"));
    let served = |arguments: &str| {
        let mut command = folder.command(format!("serve --port 0 {arguments}").trim_end());
        let mut server = command.env("FURCATE_MODEL", "second").spawn().unwrap();
        let log = BufReader::new(server.stderr.as_mut().unwrap());
        let lines = log.lines().map(Result::unwrap);
        // A request to try is the last thing that the server prints as it starts.
        let start: String = lines.take_while(|line| !line.contains("curl ")).collect();
        server.kill().unwrap();
        server.wait().unwrap();
        assert!(start.contains("listening on"), "{start}");
        ["first", "second"].map(|name| start.contains(name))
    };
    assert_eq!(served(""), [false, true]);
    assert_eq!(served("first"), [true, false]);
    assert_eq!(served("-m first"), [true, false]);
    assert_eq!(served("first -m second"), [true, true]);
}

#[test]
fn chats_commands_do_not_go_to_the_model() {
    let folder = Folder::new();
    let chat = |input: &str| {
        let mut command = folder.command("chat --max-tokens 3 --ignore-eos --verbose");
        command
            .env_remove("FURCATE_MODEL")
            .arg(repository("tests/fixtures/qwen3.5"));
        let outcome = Outcome::of(&mut command, input);
        outcome.assert_succeeds();
        outcome
    };
    let commands = chat("/help\n/hepl\n/exit\nHello\n");
    assert_contains(&commands.err, &["/clear", "There is no command /hepl"]);
    assert!(!commands.err.contains("tokens"), "{}", commands.err);
    assert_contains(&chat("/etc/hosts is what?\n").err, &["tokens a second"]);
}
