"""What the supervisor is told, and what it tells each pytest process. Both travel as JSON."""

from __future__ import annotations

import json
from typing import TypedDict

FORMAT = 1
JOB_FILE = "job.json"
RESULTS_FILE = "results.jsonl"
COVERAGE_FILE = "coverage.json"
ORDERS_FILE = "orders.json"


class Shard(TypedDict):
    index: int
    count: int


class FileTiming(TypedDict):
    seconds: float
    units: dict[str, float]


class Job(TypedDict):
    """The fields of `wheelyard.testing.job.Job` that the runner acts on."""

    args: list[str]
    paths: list[str]
    shard: Shard
    workers: int
    timeout: float | None
    retries: int
    collect_all: bool
    gpu: list[str]
    vendor: str | None
    devices: list[str]
    workers_per_device: int
    timings: dict[str, FileTiming]
    coverage: dict[str, str]
    bats: str | None
    wheel_modules: list[str]
    forbidden_folders: list[str]


class Orders(TypedDict):
    job: Job
    supervisor: int  # its process id
    coverage_data: str
    # Collectors that killed an earlier process, as [file, node id].
    broken: list[list[str]]
    # Once the shard's tests are known: file -> key -> position in the file, of those still to run.
    wanted: dict[str, dict[str, int]] | None
    retry: bool
    maxfail: int | None  # what is left of pytest's --maxfail


def read_orders(folder: str) -> Orders:
    with open(f"{folder}/{ORDERS_FILE}", encoding="utf-8") as stream:
        orders: Orders = json.load(stream)
    return orders
