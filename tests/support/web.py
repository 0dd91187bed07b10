"""Talks to a running web app without a browser."""

import http.client
import json
from dataclasses import dataclass
from urllib.parse import urlencode, urlsplit


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Client:
    def __init__(self, url):
        self.url = url

    def request(self, path, headers=None, body=None):
        """Send to this server's own socket, whatever the headers claim."""
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=120)
        try:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def get(self, route, query="", **more):
        answer = self.request(f"/api/{route}?{'&'.join(filter(None, [query, urlencode(more)]))}")
        assert answer.status == 200, answer.body
        return answer.json if "json" in answer.headers["content-type"] else answer.body

    def post(self, route, headers=None, **body):
        headers = {"Content-Type": "application/json"} | (headers or {})
        return self.request(f"/api/{route}", headers, json.dumps(body))
