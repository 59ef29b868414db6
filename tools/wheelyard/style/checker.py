"""One pass of the tools over a list of files: cache, then batches in parallel, then suggested fixes."""

from __future__ import annotations

import functools
import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from wheelyard.base import locks
from wheelyard.base.errors import EXIT_ENVIRONMENT, WheelyardError
from wheelyard.base.machine import cpu_count
from wheelyard.style import batches
from wheelyard.style.cache import VerdictCache
from wheelyard.style.configured import configured_paths, exclusion_pattern
from wheelyard.style.fixes import Rewriter
from wheelyard.style.keys import Configs, Keys
from wheelyard.style.processes import ToolRunner
from wheelyard.style.results import Breakage, Fix, StyleFinding, StyleResult, ToolResult
from wheelyard.style.sources import MAX_BYTES, FileContents
from wheelyard.style.tools import Tool

_Result = TypeVar("_Result")
_IS_UTF16 = "is saved as UTF-16 and was not read; save it as UTF-8, or list it in `style.exclude`"


@dataclass
class _Work:
    tool: Tool
    result: ToolResult
    readable: set[str] = field(default_factory=set)
    keys: dict[str, bytes] = field(default_factory=dict)
    # Files that share a batch share their config, since some tools look for it once a run.
    pending: dict[Configs, list[str]] = field(default_factory=lambda: defaultdict(list))
    suspects: set[str] = field(default_factory=set)


def _result_of(future: Future[_Result]) -> _Result:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    locks.wait_for(done)
    return future.result()


class Checker:
    def __init__(
        self, tools: Sequence[Tool], sources: FileContents, all_paths: Sequence[str], cache: VerdictCache
    ) -> None:
        self._tools = tools
        self._sources = sources
        self._all_paths = all_paths
        self._cache = cache
        self._processes = ToolRunner(sources.root)

    def check(self, paths: Sequence[str], affected: Mapping[str, Sequence[str]]) -> StyleResult:
        """Run each tool on its share of `paths`, and on the files that `affected` lists under its name."""
        assigned = self._sources.assign(self._tools, paths)
        for name, more in affected.items():
            assigned[name] = sorted({*assigned[name], *more})
        works = [self._consult_cache(tool, assigned[tool.name]) for tool in self._tools]
        with ThreadPoolExecutor(cpu_count()) as pool:
            try:
                self._judge(self._fetch(works), pool)
                fixes = self._rewrite(works, pool)
            except BaseException:
                self._processes.stop()
                pool.shutdown(wait=False, cancel_futures=True)
                raise
        return StyleResult([work.result for work in works], fixes)

    def _consult_cache(self, tool: Tool, paths: list[str]) -> _Work:
        work = _Work(tool, ToolResult(tool.name))
        keys = Keys(tool, self._sources, self._all_paths)
        if tool.only_if_configured:
            configured = configured_paths(tool, self._sources.root, paths)
            work.result.unconfigured = len(paths) - len(configured)
            paths = configured
        exclusion = functools.cache(functools.partial(exclusion_pattern, tool))
        for path in paths:
            pattern = exclusion(keys.configs(path)) if tool.exclude_key else None
            if pattern and pattern.search(f"{self._sources.root}/{path}"):
                work.result.ignored += 1
                continue
            content = self._sources.content(path)
            if content is None:
                if self._sources.is_utf16(path):
                    work.result.findings.append(StyleFinding(path, 1, 1, tool.name, _IS_UTF16))
                continue
            if tool.only_if_config and not re.search(tool.only_if_config, keys.config_text(path)):
                continue
            if obstacle := _obstacle(tool, content):
                work.result.findings.append(StyleFinding(path, 1, 1, tool.name, obstacle))
                continue
            key = work.keys[path] = keys.key(path)
            known = self._cache.passed.get(key) if tool.cache else None
            if known is False:
                work.result.ignored += 1
                continue
            work.readable.add(path)
            if known:
                work.result.cached += 1
            else:
                work.pending[keys.configs(path)].append(path)
        return work

    def _fetch(self, works: list[_Work]) -> list[_Work]:
        """Return the works whose tools are ready. One that cannot be fetched does not hold up the others."""
        ready = []
        for work in (work for work in works if work.pending):
            try:
                self._processes.prepare(work.tool)
                ready.append(work)
            except WheelyardError as error:
                unread = tuple(path for paths in work.pending.values() for path in paths)
                message = f"{error.cause}\n    {error.remedy}"
                work.result.breakages.append(Breakage(message, unread, error.exit_code == EXIT_ENVIRONMENT))
        return ready

    def _judge(self, works: list[_Work], pool: ThreadPoolExecutor) -> None:
        futures: list[tuple[_Work, Future[batches.Verdicts]]] = []
        for work in works:
            for paths in work.pending.values():
                for chunk in batches.split(paths, cpu_count()):
                    batch = batches.Batch(work.tool, self._sources.root, self._processes)
                    futures.append((work, pool.submit(batch.judge, chunk)))
        for work, future in futures:
            verdicts = _result_of(future)
            for path in verdicts.passed:
                self._remember(work, path, was_read=True)
            for path in verdicts.ignored:
                self._remember(work, path, was_read=False)
            work.readable.difference_update(verdicts.ignored)
            work.suspects.update(verdicts.suspects)
            work.result.ignored += len(verdicts.ignored)
            work.result.findings += verdicts.findings
            work.result.breakages += verdicts.breakages

    def _rewrite(self, works: list[_Work], pool: ThreadPoolExecutor) -> list[Fix]:
        for work in works:
            work.readable.difference_update(path for each in work.result.breakages for path in each.paths)
        futures = {}
        for path in sorted({path for work in works for path in work.suspects}):
            suspecting = [work.tool for work in works if path in work.suspects]
            tools = [work.tool for work in works if work.tool.format and path in work.readable]
            rewriter = Rewriter(path, self._sources[path], self._processes)
            futures[path] = pool.submit(rewriter.rewrite, suspecting, tools)
        by_name = {work.tool.name: work for work in works}
        fixes = []
        for path, future in futures.items():
            rewrite = _result_of(future)
            for name in rewrite.passed:
                self._remember(by_name[name], path, was_read=True)
            for finding in rewrite.findings:
                by_name[finding.tool].result.findings.append(finding)
            for name, breakage in rewrite.breakages.items():
                by_name[name].result.breakages.append(breakage)
                by_name[name].readable.discard(path)
            if rewrite.fix:
                fixes.append(rewrite.fix)
        for work in works:
            work.result.read = len(work.readable)
        return fixes

    def _remember(self, work: _Work, path: str, was_read: bool) -> None:
        # After an edit during the run, the verdict may be about other content than the key's.
        if work.tool.cache and self._sources.is_unchanged(path):
            self._cache.passed[work.keys[path]] = was_read


def _obstacle(tool: Tool, content: bytes) -> str:
    if len(content) > MAX_BYTES:
        return f"is over {MAX_BYTES >> 20} MiB and was not read; list it in `style.exclude`"
    if tool.needs_utf8:
        try:
            content.decode()
        except UnicodeDecodeError:
            return "is not UTF-8, which this tool needs; save it as UTF-8"
    return ""
