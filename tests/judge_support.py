"""A task that can be seen, and judges that read its pixels."""

import base64
import contextlib
import http.server
import io
import json
import threading

import numpy as np
from design_support import Slider
from PIL import Image

from scoutrl.algos import PPO
from scoutrl.rewards.llm import Reply

QUICK = PPO.Config(rollout_steps=20, epochs=4, minibatch_size=160, lr=0.01, hidden=(8,), gamma=0.5)
SETTINGS = {"num_envs": 8, "device": "cpu"}
SILENT = {"progress": False, "eval_episodes": 0}


def picture(x):
    """It is redder the further right the point is."""
    return np.full((16, 16, 3), [round(127 + 100 * x), 40, 40], np.uint8)


def position(image):
    return (int(np.asarray(image)[0, 0, 0]) - 127) / 100


class SeenSlider(Slider):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        return picture(self.x)


class Scorer:
    answers_by = "logits"
    unsaved = ("asked",)

    def __init__(self, sign=1):
        self.sign, self.asked = sign, 0

    def complete(self, messages, *, seed=0):
        raise NotImplementedError

    def score(self, messages):
        self.asked += 1
        return Reply("", score=self.sign * position(messages[-1]["images"][0]))

    def settings(self):
        return {"name": "scorer", "sign": self.sign}


@contextlib.contextmanager
def vision_server(answer):
    """OpenAI's protocol on the loopback address. `answer` is given the positions in a request's pictures."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            parts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1][
                "content"
            ]
            urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
            images = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in urls]
            server.asked += 1
            choice = {"message": {"content": answer([*map(position, images)])}, "finish_reason": "stop"}
            body = json.dumps({"choices": [choice]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
