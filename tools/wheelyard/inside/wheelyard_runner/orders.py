"""What the supervisor is told, and what it tells each pytest process. Both travel as JSON."""

from __future__ import annotations

import json
from typing import TypedDict

FORMAT = 1
JOB_FILE = "job.json"
RESULTS_FILE = "results.jsonl"
COVERAGE_FILE = "coverage.json"
ORDERS_FILE = "orders.json"


class ShardFields(TypedDict):
    index: int
    count: int


class TimingFields(TypedDict):
    seconds: float
    units: dict[str, float]


class _OptionalJobFields(TypedDict, total=False):
    first: list[str]


class JobFields(_OptionalJobFields):
    """The fields of `wheelyard.results.job.SuiteJob` that the runner acts on."""

    args: list[str]
    paths: list[str]
    shard: ShardFields
    workers: int
    timeout: float | None
    retries: int
    collect_all: bool
    gpu: list[str]
    vendor: str | None
    devices: list[str]
    workers_per_device: int
    timings: dict[str, TimingFields]
    coverage: dict[str, str]
    bats: str | None
    wheel_modules: list[str]


class Orders(TypedDict):
    job: JobFields
    supervisor: int  # its process id
    coverage_data: str
    # Collectors that killed an earlier process, as [file, node id].
    broken: list[list[str]]
    # Once the shard's tests are known: file -> key -> position in the file, of those still to run.
    wanted: dict[str, dict[str, int]] | None
    retry: bool
    maxfail: int | None  # what is left of pytest's --maxfail


def nodeid_of(key: str) -> str:
    """A test's key is its node id. Where an id is repeated, a NUL and a number follow it."""
    return key.partition("\0")[0]


def read_orders(folder: str) -> Orders:
    with open(f"{folder}/{ORDERS_FILE}", encoding="utf-8") as stream:
        orders: Orders = json.load(stream)
    return orders
