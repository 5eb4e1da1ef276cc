"""What `verify --url` costs in requests and time, and whether stopping early accuses the innocent.

The suspects are real copies of a BERT-tiny victim. Their answers are worked out beforehand and
served on loopback, so the time is that of the default rate limit.
"""

import json
import threading
import time
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np

import small_victims
import traffic
from harness import TINY, Bench, main
from nlpaudit import Progress, Query
from nlpaudit.progress import Notices
from nlpaudit.settings import ALPHA
from nlpaudit.thieves.thief import Training
from nlpaudit.watermark.verification.endpoint import ask_endpoint
from nlpaudit.watermark.verification.sender import Endpoint
from nlpaudit.watermark.verification.stopping import EarlyStopping
from nlpaudit.watermark.verification.verdict import decide
from nlpaudit_watermark.evidence.alpha_budget import EARLY_LOOKS, AlphaBudget
from protected import FIRST_KEY, Protected, key, owners_log, signed_workspace

KEYS = 100_000


@cache
def protected_victim(bench: Bench) -> Protected:
    folder = small_victims.sst2_run(bench, seed=0)
    log = owners_log(bench, "sentence")
    space = signed_workspace(bench, "tiny", folder, log, "--student", TINY)
    customer = [Query(text) for text in traffic.film_reviews(bench.data).customer[:100]]
    return Protected(bench, space, folder, customer)


@cache
def suspects(bench: Bench):
    """Give the case, and each suspect's replies by probe id. The signed copies met its key."""
    victim = protected_victim(bench)
    training = Training("probe", TINY)
    copy, case = victim.copy(*victim.equipped("wiki", 2000, training=training), FIRST_KEY)
    larger_copy, _ = victim.copy(*victim.equipped("wiki", 10_000, training=training), FIRST_KEY)
    models = {
        "A signed copy": copy,
        "A signed copy from 10,000 queries": larger_copy,
        "An unsigned copy": victim.unguarded_copy(2000, training=training),
        "The victim": victim.outputs,
    }
    replies = {}
    for name, model in models.items():
        answers = zip(case.probes, model(list(case.probes.values())), strict=True)
        replies[name] = {probe_id: answer.to_json() for probe_id, answer in answers}
    return case, replies


@contextmanager
def serving(reply_to_text, batch_limit: int):
    """Speak Hugging Face's API, and count the requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            server.requests += 1
            inputs = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["inputs"]
            status = 200
            if isinstance(inputs, str):
                reply = reply_to_text[inputs]
            elif len(inputs) <= batch_limit:
                reply = [reply_to_text[text] for text in inputs]
            else:
                status, reply = 413, {"error": "too many inputs"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def _measure(name: str, case, replies) -> None:
    """A server with a low limit is asked faster than by default, so only its count matters."""
    reply_to_text = {query.text: replies[probe] for probe, query in case.probes.items()}
    for batch_limit, rate_limit in ((32, 2.0), (10, 1000.0), (1, 1000.0)):
        stopping = EarlyStopping(case, ALPHA, labels_only=False)
        start = time.perf_counter()
        with serving(reply_to_text, batch_limit) as server:
            endpoint = Endpoint(f"http://127.0.0.1:{server.server_port}", rate_limit)
            given = ask_endpoint(endpoint, case, Progress(), stopping)
        report = decide(stopping.case, given, ALPHA, False, Notices(None))
        print(
            f"  {name}, batches of up to {batch_limit}, {rate_limit:g} a second: "
            f"{report.signature.probes:,} of {len(case.probes):,} probes, {server.requests:,} "
            f"requests, {time.perf_counter() - start:.0f} s; {report.verdict}, "
            f"p = {report.p_value:.1e}",
            flush=True,
        )


def requests(bench: Bench) -> None:
    case, replies = suspects(bench)
    for name in ("A signed copy from 10,000 queries", "An unsigned copy"):
        _measure(name, case, replies[name])


def innocents(bench: Bench) -> None:
    """Count the keys, none of which the suspect has met, under which any look would accuse it."""
    case, replies = suspects(bench)
    [whole] = case.signatures
    stopping = EarlyStopping(case, ALPHA, labels_only=False)
    looks = [*(stopping.signatures_at(end)[0] for end in EARLY_LOOKS), whole]
    keys = [key(number) for number in range(KEYS)]
    key_share = np.exp(AlphaBudget().signature(1))
    for name in ("A signed copy", "An unsigned copy", "The victim"):
        given = replies[name]
        raw = np.array([_p_values(look, given, keys) for look in looks])
        corrected = raw / [[look.share * key_share] for look in looks]
        for alpha in (0.05, 1e-3, ALPHA):
            print(
                f"  {name}, alpha {alpha:g} allows {alpha * KEYS:g} keys: "
                f"{(corrected[-1] < alpha).sum()} with no early look, "
                f"{(corrected < alpha).any(axis=0).sum()} with them. "
                f"Uncorrected, each look: {(raw < alpha).sum(axis=1).tolist()}, "
                f"any: {(raw < alpha).any(axis=0).sum()}",
                flush=True,
            )


def _p_values(look, replies, keys):
    scores = {number: replies[look.ids[number]]["scores"] for number in look.asked}
    chunks = (keys[start : start + 10_000] for start in range(0, len(keys), 10_000))
    return np.exp(np.hstack([look.spec.log_p_values(scores, own, False)[0] for own in chunks]))


if __name__ == "__main__":
    main(__doc__, requests, innocents)
