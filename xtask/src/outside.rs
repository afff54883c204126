//! Uses the last commit as strangers will, from a folder outside the repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::process::{Result, cargo, repository, succeed};

const MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";
/// How much slower than the command an outside project may be, given the noise.
const MAX_TIME_RATIO: f64 = 1.2;
const TIMING_ROUNDS: usize = 7;

struct Outside {
    folder: PathBuf,
    /// A clone of the last commit.
    clone: PathBuf,
}

pub fn check() -> Result<()> {
    let folder = std::env::temp_dir().join(format!("furcate-release-{}", std::process::id()));
    let outside = Outside {
        clone: folder.join("furcate"),
        folder,
    };
    succeed(
        Command::new("git")
            .args(["clone", "--quiet"])
            .args([repository(), &outside.clone]),
    )?;
    let checked = outside.check();
    fs::remove_dir_all(&outside.folder)?;
    checked
}

impl Outside {
    fn check(&self) -> Result<()> {
        let file = |path: &str| self.clone.join(path).display().to_string();
        let ticket = file("examples/ticket.json");
        // Cargo takes the files of a git checkout to be unchanged, so it would reuse the
        // repository's own build of these crates, however old.
        succeed(
            self.cargo(&self.clone)
                .args(["clean", "--release", "--workspace"]),
        )?;
        let installed = self.install(
            "from-git",
            &[
                "--git".into(),
                self.url(),
                "--locked".into(),
                "furcate-cli".into(),
            ],
        )?;
        let projects = [
            (
                "report_alone",
                vec![file("tests/fixtures/reports/v1/native.json")],
            ),
            ("batching_alone", vec![]),
            ("speculative_alone", vec![]),
            (
                "speculative_with_qwen",
                vec![file("tests/fixtures/qwen3.5-mtp")],
            ),
            ("state_cache_with_qwen", vec![MODEL.into(), ticket.clone()]),
            ("engine_in_a_service", vec![]),
            ("concurrent_service", vec![]),
        ];
        for (name, arguments) in projects {
            succeed(
                self.cargo(&self.project(name)?)
                    .args(["run", "--release", "--"])
                    .args(arguments),
            )?;
        }
        let mut project = Command::new(target().join("release/state_cache_with_qwen"));
        let ratio = time_ratio(
            project.args([MODEL, &ticket]),
            Command::new(installed).args(["decide", &ticket, "--model", MODEL]),
        )?;
        self.install("from-packages", &self.packages()?)?;
        println!("An outside project takes {ratio:.2} times as long as the command.");
        if ratio > MAX_TIME_RATIO {
            Err(format!("that is more than {MAX_TIME_RATIO}").into())
        } else {
            Ok(())
        }
    }

    fn url(&self) -> String {
        format!("file://{}", self.clone.display())
    }

    /// All builds share the repository's compiled dependencies.
    fn cargo(&self, folder: &Path) -> Command {
        let mut cargo = cargo();
        cargo.current_dir(folder).env("CARGO_TARGET_DIR", target());
        cargo
    }

    /// Installs the command, and runs the README's job and a benchmark with it.
    fn install(&self, name: &str, source: &[String]) -> Result<PathBuf> {
        let root = self.folder.join(name);
        succeed(
            self.cargo(&self.folder)
                .args(["install", "--root"])
                .arg(&root)
                .args(source),
        )?;
        fs::copy(
            self.clone.join("examples/ticket.json"),
            root.join("ticket.json"),
        )?;
        let binary = root.join("bin/furcate");
        let jobs: [&[&str]; 2] = [
            &[
                "decide",
                "ticket.json",
                "--model",
                MODEL,
                "--readout",
                "likelihood",
            ],
            &["bench", "native", "--questions", "2", "--samples", "1"],
        ];
        jobs.iter()
            .try_for_each(|job| succeed(Command::new(&binary).args(*job).current_dir(&root)))?;
        Ok(binary)
    }

    /// Packages and unpacks each crate, and returns the arguments that install from those.
    fn packages(&self) -> Result<Vec<String>> {
        // Cargo would verify each package against the others as it first saw them at this version,
        // however old. Instead, each crate is checked alone, and the install builds the packages.
        succeed(
            self.cargo(&self.clone)
                .args(["package", "--workspace", "--no-verify"]),
        )?;
        let mut arguments = Vec::new();
        for entry in fs::read_dir(self.clone.join("crates"))? {
            let name = format!("furcate-{}", entry?.file_name().display());
            succeed(self.cargo(&self.clone).args(["check", "--package", &name]))?;
            let package = format!("{name}-{}", env!("CARGO_PKG_VERSION"));
            let archive = target().join(format!("package/{package}.crate"));
            succeed(
                Command::new("tar")
                    .arg("-xzmf")
                    .arg(archive)
                    .current_dir(&self.folder),
            )?;
            let path = self.folder.join(package).display().to_string();
            arguments.extend(match &name[..] {
                "furcate-cli" => ["--path".to_owned(), path],
                _ => [
                    "--config".to_owned(),
                    format!("patch.crates-io.{name}.path={path:?}"),
                ],
            });
        }
        Ok(arguments)
    }

    /// Makes a project of one of `tests/examples`, whose first line lists its dependencies.
    fn project(&self, name: &str) -> Result<PathBuf> {
        let examples = self.clone.join("tests/examples");
        let project = self.folder.join(name);
        let source = fs::read_to_string(examples.join(format!("{name}.rs")))?;
        let uses = source
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("//! Uses: "))
            .ok_or("no dependencies are listed")?;
        let dependencies = uses.split(' ').map(|name| match name {
            "tokio" => {
                "tokio = { version = \"1\", features = [\"macros\", \"rt-multi-thread\"] }\n"
                    .to_owned()
            }
            _ => format!("{name} = {{ git = {:?} }}\n", self.url()),
        });
        let manifest = format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n[dependencies]\n{}",
            dependencies.collect::<String>()
        );
        fs::create_dir_all(project.join("src"))?;
        fs::write(project.join("Cargo.toml"), manifest)?;
        fs::write(project.join("src/main.rs"), source)?;
        fs::copy(
            examples.join("own_model/mod.rs"),
            project.join("src/own_model.rs"),
        )?;
        Ok(project)
    }
}

fn target() -> PathBuf {
    repository().join("target")
}

/// The ratio of two commands' best times, taken in turns.
fn time_ratio(first: &mut Command, second: &mut Command) -> Result<f64> {
    let mut first_best = f64::INFINITY;
    let mut second_best = f64::INFINITY;
    for _ in 0..TIMING_ROUNDS {
        first_best = first_best.min(seconds(first)?);
        second_best = second_best.min(seconds(second)?);
    }
    Ok(first_best / second_best)
}

fn seconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    succeed(command.stdout(Stdio::null()).stderr(Stdio::null()))?;
    Ok(start.elapsed().as_secs_f64())
}
