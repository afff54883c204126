"""The Vercel AI SDK completes a turn, and each agent edits a file. They are set up as docs/agents.md says."""

import json
import os
import subprocess

import pytest
from conftest import KEY, NODE_MODULES, answer, call

pytestmark = pytest.mark.npm

TEXT = 'print("a \\ b")  # <b>é</b>\n'
DONE = answer("It is written.")


@pytest.mark.parametrize("mode", ["whole", "streamed"])
@pytest.mark.parametrize("provider", ["responses", "chat", "messages"])
def test_the_ai_sdk_runs_a_tool_loop(serve, run_script, provider, mode):
    server = serve(call("search", filters='{"watts": 40}', query='"desk" lamp'), answer("Four."))
    result = json.loads(run_script("ai_sdk.mjs", server.url, KEY, provider, mode))
    assert result == {"text": "Four.", "inputs": [{"query": '"desk" lamp', "filters": {"watts": 40}}]}


class Workspace:
    """A home and a project that only one agent sees."""

    def __init__(self, folder):
        self.home = folder / "home"
        self.project = folder / "project"
        self.project.mkdir()
        self.home.mkdir()
        self.file = self.project / "a.py"

    def configure(self, path, text):
        file = self.home / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def assert_writes_the_file(self, server, program, *arguments, **variables):
        environment = {"HOME": str(self.home), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1", **variables}
        done = subprocess.run(
            [NODE_MODULES / ".bin" / program, *arguments],
            cwd=self.project,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        report = done.stdout + done.stderr + server.logged()
        assert done.returncode == 0, report
        assert "It is written." in done.stdout, report
        assert self.file.exists(), report
        assert self.file.read_text() == TEXT
        assert "400 " not in server.logged()


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path)


# Codex offers `apply_patch`, a custom tool, only for the models that it knows by name.
CODEX_CALLS = {
    "qwen": call("exec_command", cmd=f"cat > a.py <<'END'\n{TEXT}END"),
    "gpt-5.5": call("apply_patch", input=f"*** Begin Patch\n*** Add File: a.py\n+{TEXT}*** End Patch"),
}


@pytest.mark.parametrize("model", CODEX_CALLS)
def test_codex(serve, workspace, model):
    server = serve(call("get_goal"), CODEX_CALLS[model], DONE) if model == "qwen" else serve(CODEX_CALLS[model], DONE)
    config = f"""
        model = "{model}"
        model_provider = "furcate"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false

        [model_providers.furcate]
        name = "furcate"
        base_url = "{server.url}/v1"
        env_key = "FURCATE_API_KEY"
    """
    workspace.configure(".codex/config.toml", config)
    # Its own sandbox does not start inside the tests' namespace.
    flags = ["--skip-git-repo-check", "--sandbox", "danger-full-access"]
    workspace.assert_writes_the_file(server, "codex", "exec", *flags, "Write a.py.", FURCATE_API_KEY=KEY)


def test_opencode(serve, workspace):
    server = serve(call("write", filePath=workspace.file, content=TEXT), DONE)
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{server.url}/v1", "apiKey": KEY},
        "models": {"qwen": {}},
    }
    config = {"model": "furcate/qwen", "provider": {"furcate": provider}, "autoupdate": False, "share": "disabled"}
    workspace.configure(".config/opencode/opencode.json", json.dumps(config))
    switches = ["MODELS_FETCH", "AUTOUPDATE", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]
    offline = {f"OPENCODE_DISABLE_{name}": "1" for name in switches}
    workspace.assert_writes_the_file(server, "opencode", "run", "Write a.py.", **offline)


def test_qwen_code(serve, workspace):
    server = serve(call("write_file", file_path=workspace.file, content=TEXT), DONE)
    settings = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}
    workspace.configure(".qwen/settings.json", json.dumps(settings))
    variables = {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "qwen"}
    workspace.assert_writes_the_file(server, "qwen", "--approval-mode", "auto-edit", "Write a.py.", **variables)


def test_claude_code(serve, workspace):
    server = serve(call("Write", file_path=workspace.file, content=TEXT), DONE)
    variables = {
        "ANTHROPIC_BASE_URL": server.url,
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "ANTHROPIC_MODEL": "qwen",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    flags = ["--permission-mode", "acceptEdits", "--print"]
    workspace.assert_writes_the_file(server, "claude", *flags, "Write a.py.", **variables)
