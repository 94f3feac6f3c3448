"""A mock model on loopback, which plays scripts.

The first `[mock:NAME]` in a conversation selects the script, which is the file NAME in the scripts'
directory, or NAME.review for a reviewer. Each request gets the script's next line:

    write PATH TEXT          write a file; \\n in TEXT is a line break
    read PATH                read a file
    shell COMMAND            run a command
    tool NAME JSON           call any other tool
    say TEXT                 end the turn
    approve TEXT             end the turn with a verdict; also `reject TEXT`
    hang                     never answer; makes the file NAME.hung
    429 SECONDS              refuse for that long; also `quota` (a plan's limit) and `overload`
    401                      refuse until this line is taken out

Every request is appended to NAME.requests.
"""

import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from . import dialects
from .dialects import Answer, Json


class Model(ThreadingHTTPServer):
    def __init__(self, scripts: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.scripts = scripts
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.played: dict[str, int] = {}
        self.resets: dict[tuple[str, int], float] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def step(self, name: str) -> tuple[str, str, float]:
        """A script's next verb, its text, and when a refusal ends."""
        script = self.scripts / name
        lines = script.read_text().strip().splitlines() if script.exists() else []
        with self.lock:
            for at in range(self.played.get(name, 0), len(lines)):
                verb, _, text = lines[at].strip().partition(" ")
                self.played[name] = at
                if verb == "401":
                    return verb, text, 0
                if verb not in ("429", "quota", "overload"):
                    self.played[name] = at + 1
                    return verb, text, 0
                reset = self.resets.setdefault((name, at), time.time() + float(text))
                if time.time() < reset:
                    return verb, text, reset
        return "say", f"The script {name} has ended.", 0


class Handler(BaseHTTPRequestHandler):
    server: Model

    def log_message(self, format: str, *args: object) -> None:
        pass

    def send(self, status: int, kind: str, body: str, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in (headers | {"content-type": kind}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        path = self.path.partition("?")[0]
        endings = {"/messages": "anthropic", "/responses": "openai", "GenerateContent": "gemini"}
        dialect = next((it for end, it in endings.items() if path.endswith(end)), None)
        if dialect is None:
            return self.send(404, "application/json", "{}", {})
        request: Json = json.loads(body)
        offered, tag = dialects.tools(request), re.search(r"\[mock:([\w.-]+)\]", body)
        # An agent asks for titles and the like with no tools.
        if not offered or not tag:
            return self.answer(dialect, request, Answer("Mock"))
        tokens = re.findall(r"review token is (\w+)", body)
        name = tag[1] + (".review" if tokens else "")
        with open(self.server.scripts / f"{name}.requests", "a") as log:
            log.write(json.dumps(request) + "\n")
        verb, text, reset = self.server.step(name)
        target, _, content = text.partition(" ")
        match verb:
            case "write":
                answer = dialects.write(offered, target, content.replace("\\n", "\n") + "\n")
            case "read":
                answer = dialects.read(offered, text)
            case "shell":
                answer = dialects.shell(offered, text)
            case "tool":
                answer = Answer(tool=target, arguments=json.loads(content))
            case "say":
                answer = Answer(text.replace("\\n", "\n"))
            case "approve" | "reject":
                verdict = {"token": tokens[-1], "reasons": text, "verdict": verb}
                answer = Answer(json.dumps(verdict))
                if "StructuredOutput" in offered:
                    answer = Answer(tool="StructuredOutput", arguments=verdict)
            case "hang":
                (self.server.scripts / f"{name}.hung").touch()
                self.rfile.read()
                return None
            case _:
                status, error, headers = dialects.refusal(dialect, verb, reset, time.time())
                return self.send(status, "application/json", json.dumps(error), headers)
        return self.answer(dialect, request, answer)

    def answer(self, dialect: str, request: Json, answer: Answer) -> None:
        stream = ""
        for event in getattr(dialects, dialect)(request, answer):
            stream += f"event: {event['type']}\n" if "type" in event else ""
            stream += f"data: {json.dumps(event)}\n\n"
        self.send(200, "text/event-stream", stream, {})
