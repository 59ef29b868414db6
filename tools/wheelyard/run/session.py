"""Resolve: reads the world once (cache, engine, sources, date), and gives the steps what they share."""

from __future__ import annotations

import contextlib
import datetime
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from wheelyard.config.load import Project
from wheelyard.engines.downloads import Downloads
from wheelyard.engines.options import EngineOptions, open_engine
from wheelyard.errors import UsageError
from wheelyard.files import sha256_json
from wheelyard.plan.targets import Target
from wheelyard.run import owner, resources
from wheelyard.run.cache import Cache, discard
from wheelyard.run.context import Request, Run
from wheelyard.run.digests import Digests
from wheelyard.run.slots import Slots
from wheelyard.run.sources import Sources
from wheelyard.run.store import Store
from wheelyard.toolchains.lockbook import LockBook


def _day() -> str:
    """The jobs of one workflow agree on a date through the variable, even across midnight."""
    day = os.environ.get("WHEELYARD_NIGHTLY_DATE") or datetime.datetime.now(datetime.timezone.utc).strftime(
        "%Y%m%d"
    )
    if not re.fullmatch(r"[1-9][0-9]{7}", day):
        raise UsageError(f"WHEELYARD_NIGHTLY_DATE is `{day}`", "Write it as YYYYMMDD.")
    return day


@contextlib.contextmanager
def open_run(
    project: Project,
    targets: Sequence[Target],
    request: Request,
    downloads: Downloads,
    notify: Callable[[str], None],
) -> Iterator[Run]:
    settings = project.settings(targets[0].profiles)
    cache = Cache.locate()
    device_code = any(target.toolchain.vendor for target in targets)
    slots = Slots(settings.jobs or resources.measure().jobs(device_code=device_code))
    with contextlib.ExitStack() as stack:
        stack.enter_context(cache.claimed(lambda: notify("Waiting for `wheelyard cache prune` to finish.")))
        # Results are moved into the store, which needs one file system; only compilers need the plain path.
        staging, scratch = (
            root / "work" / f"{owner.run_name()}-{os.urandom(2).hex()}" for root in (cache.root, cache.plain)
        )
        for folder in (staging, scratch):
            folder.mkdir(parents=True)
            stack.callback(discard, folder)
        digests = Digests(cache.root / "digests" / sha256_json(str(project.root))[:40])
        options = EngineOptions(
            cache.root,
            cache.plain,
            scratch,
            downloads,
            slots,
            notify,
            settings.pull,
            settings.registry,
            settings.offline,
        )
        engine = open_engine(settings.engine, options)
        stack.callback(engine.close)
        yield Run(
            root=project.root,
            settings=settings,
            request=request,
            cache=cache,
            scratch=scratch,
            engine=engine,
            store=Store(cache.root, staging, digests, force=not settings.cache),
            digests=digests,
            sources=Sources(project.root, digests, (request.out, cache.root)),
            locks=LockBook(project.root, cache.root, offline=settings.offline),
            downloads=downloads,
            slots=slots,
            chores=stack.enter_context(ThreadPoolExecutor(1)),
            day=_day(),
            notify=notify,
        )
        digests.save()
