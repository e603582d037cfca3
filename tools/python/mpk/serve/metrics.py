"""What /metrics reports."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from .._llm import LLM
from .._reply import Reply

# From a field of LLM.stats() to a metric's name and meaning.
_GAUGES = {
    "running": ("replies_running", "Replies in the batch"),
    "waiting": ("replies_waiting", "Replies that wait for a place in the batch"),
    "pages": ("cache_pages", "Pages of the KV cache"),
    "used_pages": ("cache_pages_used", "Pages that replies hold"),
    "window_pages": ("window_pages", "Pages of the layers with a sliding window"),
    "used_window_pages": ("window_pages_used", "Those of them that replies hold"),
    "cached_pages": ("cache_pages_reusable", "Pages in the prefix cache, whether in use or not"),
}
_COUNTERS = {
    "prompt_tokens": ("prompt_tokens", "Tokens in prompts"),
    "cached_tokens": ("cached_tokens", "Tokens of prompts that came from the prefix cache"),
    "new_tokens": ("generated_tokens", "Tokens generated"),
    "drafted_tokens": ("drafted_tokens", "Tokens that were drafted"),
    "accepted_tokens": ("accepted_tokens", "Drafted tokens that were right"),
    "preemptions": ("preemptions", "Times that a reply was set aside for lack of pages"),
}
_SECONDS = [digit * 10.0**power for power in range(-4, 2) for digit in (1, 2, 5)]


class _Engine(Collector):
    def __init__(self, llm: LLM) -> None:
        self._llm = llm

    def collect(self) -> Iterator[Metric]:
        stats = self._llm.stats()
        for family, fields in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for field, (name, meaning) in fields.items():
                yield family(f"mpk_{name}", meaning, getattr(stats, field))


class Metrics:
    def __init__(self, llm: LLM) -> None:
        self.registry = registry = CollectorRegistry()
        registry.register(_Engine(llm))
        ProcessCollector(registry=registry)

        def histogram(name: str, meaning: str) -> Histogram:
            return Histogram(f"mpk_{name}_seconds", meaning, buckets=_SECONDS, registry=registry)

        meaning = "Requests for completions, by HTTP status. 499 is a client that left."
        self._requests = Counter("mpk_requests", meaning, ["status"], registry=registry)
        self._queue = histogram("queue", "Time that a reply waited for its first step")
        self._first_token = histogram("first_token", "The engine's time to a reply's first token")
        self._token = histogram("token", "A reply's mean time from one token to the next")

    def count(self, status: int) -> None:
        self._requests.labels(status).inc()

    def observe(self, reply: Reply) -> None:
        if reply.queue_seconds is not None:
            self._queue.observe(reply.queue_seconds)
        if reply.first_token_seconds is not None:
            self._first_token.observe(reply.first_token_seconds)
        if reply.tokens_per_second:
            self._token.observe(1 / reply.tokens_per_second)
