//! `devices`, the precision, and the GPUs.

use crate::harness::{Folder, assert_contains};

#[test]
fn the_cpu_is_listed_and_passes_its_check() {
    let folder = Folder::new();
    let listed = folder.run("devices");
    assert_contains(&listed.out, &["\ncpu     yes", "Its precision is"]);
    folder
        .run("devices --check cuda:99")
        .assert_fails(1, "cuda:99 is unavailable");
    let checked = folder.run("devices --check cpu");
    checked.assert_succeeds();
    assert_contains(&checked.out, &["tiny-qwen3.5-moe"]);
}

#[test]
fn the_flag_or_the_variable_sets_the_instructions_that_are_listed_and_checked() {
    let folder = Folder::new();
    let portable = if cfg!(target_arch = "aarch64") {
        "NEON"
    } else {
        "portable"
    };
    let by_flag = folder.run("devices --instruction-set portable");
    let cpu_row = by_flag.out.lines().find(|row| row.starts_with("cpu"));
    assert_contains(cpu_row.unwrap(), &[portable]);
    let by_variable = folder.run_with_variable("devices", "FURCATE_INSTRUCTION_SET", "portable");
    assert_eq!(by_variable.out, by_flag.out);
    let checked = folder.run("devices --check cpu --instruction-set portable");
    checked.assert_succeeds();
    assert_contains(&checked.out, &[portable]);
    for command in ["devices", "devices --check cpu"] {
        let refused = folder.run_with_variable(command, "FURCATE_INSTRUCTION_SET", "mmx");
        refused.assert_fails(1, "no instruction set \"mmx\"");
    }
}

#[test]
fn the_flag_or_the_variable_sets_the_precision() {
    let folder = Folder::new();
    folder.write(
        "in",
        r#"{"context": "The lamp", "choices": [" is lit", " is not"]}"#,
    );
    let scores = |flags: &str| folder.run(&format!("score in --device cpu{flags}")).lines();
    let in_f32 = scores(" --precision f32");
    assert_ne!(in_f32, scores(" --precision int16+int8"));
    let by_variable = folder.run_with_variable("score in --device cpu", "FURCATE_PRECISION", "f32");
    assert_eq!(by_variable.lines(), in_f32);
    let fastest = furcate_engine::Device::Cpu.fastest_precision();
    assert_eq!(scores(""), scores(&format!(" --precision {fastest}")));
    folder
        .run("score in --precision f8")
        .assert_fails(2, "auto, f32, f32+int8, int16+int8, f16, bf16");
    folder
        .run("score in --device cpu --precision f16")
        .assert_fails(1, "the precision f16 on the CPU");
}

#[test]
fn a_report_has_the_checks_and_the_timings_and_can_be_read_back() {
    let folder = Folder::new();
    let command = "devices --check cpu --report cpu.json --shapes";
    folder
        .run(&format!("{command} qwen9"))
        .assert_fails(1, "not a known shape");
    let outcome = folder.run(&format!("{command} tiny-qwen3.5"));
    outcome.assert_succeeds();
    let rows = [
        "checks passed.",
        "of the bandwidth",
        "delta rule, 512",
        "a token of one stream",
    ];
    assert_contains(&outcome.out, &rows);
    let report: serde_json::Value = serde_json::from_str(&folder.read("cpu.json")).unwrap();
    let shape = &report["shapes"][0];
    assert!(
        shape["native"]["complete"] == true && shape["mtp"]["complete"] == true,
        "{shape}"
    );
    assert_eq!(folder.run("report show cpu.json").out, outcome.out);
    folder
        .run(&format!("{command} tiny-qwen3"))
        .assert_fails(1, "--force");
}

#[cfg(feature = "cuda")]
mod gpu_cuda {
    use crate::harness::{Folder, Outcome};

    #[test]
    #[ignore = "it needs an NVIDIA GPU"]
    fn on_hardware_every_kernel_and_family_passes_the_check() {
        let checked = Folder::new().run("devices --check cuda");
        checked.assert_succeeds();
    }

    #[test]
    fn a_hidden_gpu_is_explained() {
        let folder = Folder::new();
        let run = |device: &str| {
            let mut command =
                folder.command(&format!("generate --prompt a --max-tokens 1 {device}"));
            let hidden = [("CUDA_VISIBLE_DEVICES", ""), ("VK_DRIVER_FILES", "none")];
            Outcome::of(command.envs(hidden), "")
        };
        run("--device cuda").assert_fails(1, "the device cuda:0 is unavailable");
        let automatic = run("--device auto");
        assert!(automatic.status == 0 && automatic.err.contains("Using the CPU, not cuda:0: "));
    }
}

#[cfg(feature = "metal")]
#[test]
#[ignore = "it needs an Apple GPU"]
fn on_hardware_metal_every_kernel_and_family_passes_the_check() {
    let checked = Folder::new().run("devices --check metal");
    checked.assert_succeeds();
}

/// Mesa's software Vulkan will do, from 26.2 on.
#[cfg(feature = "wgpu")]
mod gpu {
    use serde_json::Value;

    use crate::harness::{Folder, Outcome, assert_contains, repository};

    #[test]
    #[ignore = "it needs a Vulkan device"]
    fn every_kernel_and_family_passes_the_check() {
        let checked = Folder::new().run("devices --check wgpu");
        checked.assert_succeeds();
        assert_contains(&checked.out, &["synchronisations", " f16  "]);
    }

    #[test]
    #[ignore = "it needs a Vulkan device"]
    fn an_integer_precision_is_refused() {
        Folder::new()
            .run("generate --prompt a --device wgpu --precision int16+int8")
            .assert_fails(1, "the precision int16+int8 on a GPU");
    }

    fn assert_alike(gpu: &Value, cpu: &Value) {
        match (gpu, cpu) {
            (Value::Array(gpu), Value::Array(cpu)) if gpu.len() == cpu.len() => {
                for (gpu_item, cpu_item) in gpu.iter().zip(cpu) {
                    assert_alike(gpu_item, cpu_item);
                }
            }
            (Value::Object(gpu), Value::Object(cpu)) => {
                for (key, cpu_value) in cpu {
                    assert_alike(&gpu[key], cpu_value);
                }
            }
            (Value::Number(gpu), Value::Number(cpu)) => {
                let difference = gpu.as_f64().unwrap() - cpu.as_f64().unwrap();
                assert!(difference.abs() < 1e-3, "{gpu} is not {cpu}");
            }
            _ => assert_eq!(gpu, cpu),
        }
    }

    #[test]
    #[ignore = "it needs a Vulkan device"]
    fn the_commands_give_the_cpus_results() {
        let folder = Folder::new();
        for (command, example) in [
            ("decide", "ticket.json"),
            ("score", "choices.jsonl"),
            (
                "generate --speculate forced --max-tokens 12 --limit 3",
                "prompts.jsonl",
            ),
        ] {
            folder.write(
                "in",
                std::fs::read(repository("examples").join(example)).unwrap(),
            );
            let [gpu, cpu] = ["wgpu", "cpu"].map(|device| {
                let mut command =
                    folder.command(&format!("{command} in --device {device} --precision f32"));
                Outcome::of(
                    command.env("FURCATE_MODEL", repository("tests/fixtures/qwen3.5-mtp")),
                    "",
                )
            });
            gpu.assert_succeeds();
            cpu.assert_succeeds();
            assert_alike(&gpu.lines().into(), &cpu.lines().into());
        }
    }

    #[test]
    #[ignore = "it needs a Vulkan device"]
    fn a_report_names_the_gpu_and_its_peak_memory() {
        let folder = Folder::new();
        let outcome =
            folder.run("bench native --device wgpu --text-tokens 9 --questions 1 --samples 1");
        outcome.assert_succeeds();
        let report: Value = serde_json::from_str(&folder.read("bench-native.json")).unwrap();
        assert!(
            report["gpu_peak_mb"].as_f64() > Some(0.0)
                && outcome.out.contains(report["gpu_name"].as_str().unwrap())
        );
    }
}
