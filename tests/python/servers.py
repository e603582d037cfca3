"""Starts `mpk serve` as a user does, and calls it."""

import http.client
import json
import re
import subprocess
import sys
import time
from contextlib import closing, contextmanager

import openai


class Server:
    def __init__(self, process, port, key):
        self.process, self.port = process, port
        self.url = f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)
        self._headers = {"content-type": "application/json", "authorization": f"Bearer {key}"}

    def chat(self, messages="Hi", extra=None, **parameters):
        if isinstance(messages, str):
            messages = [{"role": "user", "content": messages}]
        create = self.client.chat.completions.create
        return create(model="model", messages=messages, extra_body=extra, **parameters)

    def complete(self, prompt, extra=None, **parameters):
        create = self.client.completions.create
        return create(model="model", prompt=prompt, extra_body=extra, **parameters)

    def send(self, path, body=None, headers=(), method=None):
        """The connection, with no response read."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        method = method or ("GET" if body is None else "POST")
        connection.request(method, path, data, self._headers | dict(headers))
        return connection

    def call(self, *arguments, **keywords):
        """The status and the text."""
        with closing(self.send(*arguments, **keywords)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode()

    def metric(self, name):
        found = re.search(f"(?m)^mpk_{re.escape(name)} (.*)", self.call("/metrics")[1])
        return float(found[1]) if found else 0


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(model, *flags, key=None):
    command = [sys.executable, "-m", "mpk", "serve", model, "--name=model", "--port=0"]
    command += [*map(str, flags), *([f"--api-key={key}"] if key else [])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        log = ""
        try:
            while not (found := re.search(r"Serving model at http://127.0.0.1:(\d+)/v1", log)):
                line = process.stderr.readline()
                assert line, log
                log += line
            yield Server(process, int(found[1]), key or "none")
        finally:
            process.kill()
        log += process.stderr.read()
        assert "Traceback" not in log and "leaked" not in log, log
