"""How each model API spells an answer: Anthropic's Messages, OpenAI's Responses, and Gemini's."""

import json
import uuid
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

INPUT_TOKENS = 10_000
OUTPUT_TOKENS = 500


@dataclass
class Answer:
    """Text, or a call of one of the agent's tools."""

    text: str = ""
    tool: str = ""
    arguments: Json | None = None


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def anthropic(request: Json, answer: Answer) -> list[Json]:
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": answer.text}
    if answer.tool:
        block = {"type": "tool_use", "id": new_id("toolu"), "name": answer.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(answer.arguments)}
    stop = {"stop_reason": "tool_use" if answer.tool else "end_turn", "stop_sequence": None}
    return [
        {"type": "message_start", "message": message | {"model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def openai(_request: Json, answer: Answer) -> list[Json]:
    content = [{"type": "output_text", "text": answer.text}]
    item: Json = {"type": "message", "role": "assistant", "id": new_id("msg"), "content": content}
    if answer.tool:
        item = {"type": "function_call", "call_id": new_id("call"), "name": answer.tool}
        item["arguments"] = json.dumps(answer.arguments)
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    usage["total_tokens"] = INPUT_TOKENS + OUTPUT_TOKENS
    response = {"id": new_id("resp")}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]


def gemini(_request: Json, answer: Answer) -> list[Json]:
    part: Json = {"text": answer.text}
    if answer.tool:
        part = {"functionCall": {"name": answer.tool, "args": answer.arguments}}
    usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
    usage["totalTokenCount"] = INPUT_TOKENS + OUTPUT_TOKENS
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return [{"candidates": [candidate], "usageMetadata": usage}]


def tools(request: Json) -> set[str]:
    """The names of the tools that the agent offers."""
    offered = request.get("tools", [])
    offered = [each for tool in offered for each in tool.get("functionDeclarations", [tool])]
    return {tool.get("name", "") for tool in offered}


def write(offered: set[str], path: str, text: str) -> Answer:
    if "Write" in offered:
        return Answer(tool="Write", arguments={"file_path": path, "content": text})
    if "write" in offered:
        return Answer(tool="write", arguments={"filePath": path, "path": path, "content": text})
    if "write_file" in offered:
        return Answer(tool="write_file", arguments={"file_path": path, "content": text})
    lines = "".join(f"+{line}\n" for line in text.splitlines())
    patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch"
    return shell(offered, f"apply_patch <<'PATCH'\n{patch}\nPATCH")


def read(offered: set[str], path: str) -> Answer:
    for tool, key in [("Read", "file_path"), ("read", "filePath"), ("read_file", "file_path")]:
        if tool in offered:
            return Answer(
                tool=tool, arguments={key: path} | ({"path": path} if tool == "read" else {})
            )
    return shell(offered, f"cat {path}")


def shell(offered: set[str], command: str) -> Answer:
    if "exec_command" in offered:
        return Answer(tool="exec_command", arguments={"cmd": command, "yield_time_ms": 30_000})
    tool = next((it for it in ["bash", "shell", "run_shell_command"] if it in offered), "Bash")
    return Answer(tool=tool, arguments={"command": command, "description": "Run a command"})


def refusal(dialect: str, step: str, reset: float, now: float) -> tuple[int, Json, dict[str, str]]:
    """The status, body and headers with which an API refuses a request."""
    status, kind, code, message = {
        "401": (401, "authentication_error", "UNAUTHENTICATED", "API key not valid"),
        "429": (429, "rate_limit_error", "RESOURCE_EXHAUSTED", "Rate limit reached"),
        "quota": (429, "rate_limit_error", "RESOURCE_EXHAUSTED", "Usage limit reached"),
        "overload": (529, "overloaded_error", "UNAVAILABLE", "Overloaded"),
    }[step]
    error: Json = {"type": kind, "message": message}
    headers = {"retry-after": str(max(1, round(reset - now)))} if status == 429 else {}
    if dialect != "anthropic" and status == 529:
        status, error["code"] = 503, "server_is_overloaded"
    if dialect == "gemini":
        error = {"code": status, "status": code, "message": message}
    if step == "quota" and dialect == "openai":
        error |= {"type": "usage_limit_reached", "resets_at": int(reset)}
    if step == "quota" and dialect == "anthropic":
        headers["anthropic-ratelimit-unified-status"] = "rejected"
        headers["anthropic-ratelimit-unified-reset"] = str(int(reset))
        headers["anthropic-ratelimit-unified-representative-claim"] = "five_hour"
    return status, {"type": "error", "error": error}, headers
