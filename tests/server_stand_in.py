"""A stand-in for an OpenAI-compatible server on loopback, with the habits of several real ones."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import tiny
import torch

KEY = "sk-never-shown"


class StandIn(BaseHTTPRequestHandler):
    """It repeats a text, and follows vLLM's rules for `prompt_embeds`.

    `server.fault` may give a status, or a reply, for the request of a number. The invented requests that open a run
    are not counted.
    """

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_probe = "Say OK." in json.dumps(body)
        with server.lock:
            seen = body | {"path": self.path, "key": self.headers["Authorization"]}
            (server.probes if is_probe else server.seen).append(seen)
            server.headers = str(self.headers)
            number, server.running = len(server.seen), server.running + 1
            server.most = max(server.most, server.running)
        reply = server.refuses(seen) or (not is_probe and server.fault(number)) or self.complete(body)
        status = reply if isinstance(reply, int) else 200
        content = {"model": server.name} | reply if status == 200 else {"error": {"message": str(seen)}}
        with server.lock:
            server.running -= 1
        self.send_response(status)
        headers = {"Content-Type": "application/json", "Location": "/moved", "Echo": KEY} | server.sends
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def complete(self, body):
        server = self.server
        if "messages" in body:
            # As Ollama does: the oldest turns go first, and then the words that still do not fit.
            turns = [str(message["content"]).split() for message in body["messages"]]
            while len(turns) > 1 and sum(map(len, turns)) > server.context:
                turns.pop(0)
            return chat_completion(body["messages"][-1]["content"], min(sum(map(len, turns)), server.context))
        if "prompt_embeds" not in body:
            read = server.model.tokenizer.hf(server.template.format(body["prompt"]))["input_ids"]
            return completion(body["prompt"], min(len(read), server.context))
        vectors = torch.load(io.BytesIO(base64.b64decode(body["prompt_embeds"], validate=True)), weights_only=True)
        is_valid = vectors.ndim == 2 and vectors.is_floating_point() and vectors.shape[1] == tiny.WIDTH
        is_clone = vectors.untyped_storage().nbytes() == vectors.nbytes
        if not (is_valid and is_clone) or body.get("prompt") or body.keys() & {"echo", "prompt_logprobs"}:
            return 400
        with self.server.lock:
            (ids,) = self.server.model.generate([vectors], body["max_tokens"])
        return completion(self.server.model.tokenizer.decode(ids, skip_special=True), len(vectors))

    def log_message(self, *_):
        pass


def completion(text, tokens=1, reason="stop"):
    return {"choices": [{"text": text, "finish_reason": reason}], "usage": {"prompt_tokens": tokens}}


def chat_completion(text, tokens=1, reason="stop", **fields):
    choice = {"message": {"role": "assistant", "content": text, **fields}, "finish_reason": reason}
    return {"choices": [choice], "usage": {"prompt_tokens": tokens}}


@contextmanager
def serving(model, port=0):
    with ThreadingHTTPServer(("127.0.0.1", port), StandIn) as own:
        own.model, own.lock, own.seen, own.probes, own.running, own.most = model, threading.Lock(), [], [], 0, 0
        own.fault = own.refuses = lambda _: None
        own.url, own.name, own.sends = f"http://127.0.0.1:{own.server_port}/v1", None, {}
        own.context, own.template = 10**6, "{}"
        threading.Thread(target=own.serve_forever, args=[0.01]).start()
        try:
            yield own
        finally:
            own.shutdown()
