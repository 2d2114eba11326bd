import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import get_hf_file_metadata, hf_hub_url

from gearshift.types.model import Model
from gearshift_adapters.models.local import LocalBackend
from gearshift_adapters.models.local.catalog import locate


@pytest.fixture(scope="session")
def tiny():
    """The real SmolLM2-135M, from the user's cache or else the hub."""
    model = Model("local/smollm2-135m", params={"temperature": 0})
    weights = locate(model.id)
    if not weights.path.exists():
        try:
            get_hf_file_metadata(hf_hub_url(weights.repo, "config.json"))
        except Exception as error:
            pytest.skip(f"SmolLM2-135M is not cached and the model hub is unreachable: {error}")
    return model


@pytest.fixture
async def backend():
    backend = LocalBackend()
    yield backend
    await backend.aclose()


class Hub(BaseHTTPRequestHandler):
    """Answers every request with one file, or with `server.status`. Half way, it waits for `server.flowing`."""

    def do_HEAD(self):
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.file)))
        self.send_header("ETag", '"abc"')
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        half = len(self.server.file) // 2
        self.wfile.write(self.server.file[:half])
        if self.path.endswith(".gguf"):
            self.server.downloads += 1
            self.server.downloading.set()
            self.server.flowing.wait()
        self.wfile.write(self.server.file[half:])

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A model hub on loopback and an empty cache, for processes started during the test."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.status, server.file, server.downloads = 200, b"GGUF" + bytes(1000), 0
        server.downloading, server.flowing = threading.Event(), threading.Event()
        server.flowing.set()
        server.handle_error = lambda *args: None
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
        monkeypatch.setenv("GEARSHIFT_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()
