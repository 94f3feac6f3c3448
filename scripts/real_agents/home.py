"""An empty home in which every agent talks to the mock model and to nothing else."""

import json
from pathlib import Path

CODEX = """\
model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
[projects."{workspace}"]
trust_level = "trusted"
"""


def furnish(home: Path, workspace: Path, url: str, programs: Path) -> dict[str, str]:
    """Writes the agents' settings, and returns their whole environment."""
    opencode = {
        "model": "anthropic/claude-sonnet-4-5",
        "provider": {"anthropic": {"options": {"baseURL": f"{url}/v1"}}},
    }
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
        "model": {"name": "gemini-2.5-pro"},
        "privacy": {"usageStatisticsEnabled": False},
    }
    # As for a user who has opened the agents' own interfaces in the workspace before.
    claude = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["mock"]},
        "projects": {str(workspace): {"hasTrustDialogAccepted": True}},
    }
    for name, text in {
        ".claude.json": json.dumps(claude),
        ".codex/config.toml": CODEX.format(url=url, workspace=workspace),
        ".config/opencode/opencode.json": json.dumps(opencode),
        ".gemini/settings.json": json.dumps(gemini),
        ".gitconfig": "[user]\nname = Test\nemail = test@example.com\n",
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    return {
        "HOME": str(home),
        "PATH": f"{programs}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
        "LC_ALL": "C.UTF-8",
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "mock",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "OPENAI_API_KEY": "mock",
        "OPENCODE_DISABLE_MODELS_FETCH": "1",
        "OPENCODE_DISABLE_AUTOUPDATE": "1",
        "GOOGLE_GEMINI_BASE_URL": url,
        "GEMINI_API_KEY": "mock",
        "npm_config_offline": "true",
    }
