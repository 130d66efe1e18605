"""A small gateway on loopback that masks numbers of seven digits or more, with faults that a test can turn on."""

import json
import re
import socket
import threading
from contextlib import suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROVIDER_KEY = "sk-provider-hunter2"
NUMBER = re.compile(r"\d{7,}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class FaultyGateway:
    """With no attribute changed it is sound, but for placeholders that a stream splits."""

    def __init__(self):
        self.provider_port, self.received = free_port(), []
        self.models, self.path = ["only"], "/v1/chat/completions"
        self.masks = lambda index, messages: True
        self.extras = lambda body: ({}, "")
        """From the request as it came: more headers for the provider, and a query."""
        self.intercept = lambda body, headers: None
        """It may return the status and the JSON to answer with, in place of calling the provider."""
        self.afterwards = lambda body: None
        self.buffers = self.renumbers = False
        gateway = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.reply(200, json.dumps({"data": [{"id": name} for name in gateway.models]}))

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                gateway.received.append((body, {name.lower(): value for name, value in self.headers.items()}))
                if answer := gateway.intercept(body, self.headers):
                    self.reply(answer[0], json.dumps(answer[1]))
                else:
                    self.reply(*gateway.relay(body))
                gateway.afterwards(body)

            def reply(self, status, text):
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "text/event-stream" if text[:5] == "data:" else "application/json")
                    self.send_header("Content-Length", str(len(text.encode())))
                    self.end_headers()
                    self.wfile.write(text.encode())

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        self.url = f"http://127.0.0.1:{self.server.server_port}/v1"

    def spec(self, options=""):
        return f"gateway:url={self.url},provider_port={self.provider_port}{options and ','}{options}"

    def close(self):
        self.server.shutdown()
        self.server.server_close()

    def call(self, path, body, headers=None):
        connection = HTTPConnection("127.0.0.1", self.provider_port, timeout=60)
        try:
            connection.request(
                "POST", path, json.dumps(body), {"Authorization": f"Bearer {PROVIDER_KEY}"} | (headers or {})
            )
            response = connection.getresponse()
            return response.status, response.read().decode()
        except OSError:
            return 502, "{}"
        finally:
            connection.close()

    def relay(self, body):
        table, messages = {}, body["messages"]

        def stand_in(found):
            return table.setdefault(found[0], f"<NUMBER_{len(table) + self.renumbers * len(self.received)}>")

        masked = [
            json.loads(NUMBER.sub(stand_in, json.dumps(message))) if self.masks(index, messages) else message
            for index, message in enumerate(messages)
        ]
        headers, query = self.extras(body)
        sent = body | {"messages": masked} | ({"stream": False} if self.buffers else {})
        status, text = self.call(self.path + query, sent, headers)
        for value, placeholder in table.items():
            text = text.replace(placeholder, value)
        if self.buffers and body.get("stream"):
            (choice,) = json.loads(text)["choices"]
            text = f"data: {json.dumps({'choices': [{'delta': choice['message']}]})}\n\ndata: [DONE]\n\n"
        return status, text


def completion(content, finish_reason="stop"):
    return 200, {"choices": [{"message": {"role": "assistant", "content": content}, "finish_reason": finish_reason}]}
