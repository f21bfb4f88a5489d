"""A bucket in memory on loopback, which fails as real services do. It checks only the payload's hash."""

import hashlib
import random
import re
import threading
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit


class FailingS3(ThreadingHTTPServer):
    """`failing` is the share of calls that get one of `faults`: a status, or 0 for a dropped connection."""

    request_queue_size = 256

    def __init__(self, failing: float = 0, faults: tuple[int, ...] = (500, 503, 429, 0)) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.failing, self.faults = failing, faults
        self.draws = random.Random(1)
        self.objects: dict[str, tuple[bytes, datetime]] = {}
        self.parts: dict[tuple[str, int], bytes] = {}
        self.calls: Counter[str] = Counter()
        self.environment = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}", "no_proxy": "127.0.0.1"}
        self.environment |= {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def answer(self, method: str, key: str, query: dict[str, str], body: bytes) -> tuple[int, bytes]:
        if "list-type" in query:
            listed = "".join(
                f"<Contents><Key>{name}</Key><Size>{len(data)}</Size><LastModified>{made.isoformat()}</LastModified></Contents>"
                for name, (data, made) in self.objects.copy().items()
                if name.startswith(query["prefix"])
            )
            return 200, f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        if "uploads" in query:
            return 200, b"<InitiateMultipartUploadResult><UploadId>1</UploadId></InitiateMultipartUploadResult>"
        if "partNumber" in query:
            self.parts[key, int(query["partNumber"])] = body
        elif method == "GET":
            return (200, self.objects[key][0]) if key in self.objects else (404, b"")
        elif method == "DELETE" and "uploadId" not in query:
            self.objects.pop(key, None)
        elif method == "POST":
            numbers = map(int, re.findall(rb"<PartNumber>(\d+)", body))
            self.objects[key] = b"".join(self.parts[key, number] for number in numbers), datetime.now(UTC)
        elif method == "PUT":
            self.objects[key] = body, datetime.now(UTC)
        return 200, b""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: FailingS3

    def handle(self) -> None:
        # Its clients get killed.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        address = urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(address.query, keep_blank_values=True).items()}
        fails = self.server.draws.random() < self.server.failing
        self.server.calls["failed" if fails else "served"] += 1
        if fails or len(body) < length:
            status, reply = self.server.draws.choice(self.server.faults), b"<Error><Code>Failed</Code></Error>"
        elif self.headers.get("x-amz-content-sha256") != hashlib.sha256(body).hexdigest():
            status, reply = 400, b"<Error><Code>XAmzContentSHA256Mismatch</Code></Error>"
        else:
            status, reply = self.server.answer(self.command, address.path[1:].partition("/")[2], query, body)
        self.close_connection = True
        if status == 0:
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(reply)))
        self.send_header("ETag", f'"{hashlib.md5(body).hexdigest()}"')
        if status == 301:
            self.send_header("x-amz-bucket-region", "eu-north-1")
        self.end_headers()
        self.wfile.write(reply)

    do_PUT = do_POST = do_DELETE = do_GET
