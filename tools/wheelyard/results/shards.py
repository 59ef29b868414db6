"""The proof that shards add up to one whole suite, with every test in exactly one of them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from wheelyard.base.text import abridged
from wheelyard.inside.messages.job_spec import SuiteJob, nodeid_of
from wheelyard.inside.test_runner.planner import function_of
from wheelyard.results.records import Recording


class _RecordedShard(NamedTuple):
    job: SuiteJob
    recording: Recording

    def __str__(self) -> str:
        return f"shard {self.job.shard} in {self.recording.folder}"


def find_gaps(recordings: Sequence[Recording]) -> list[str]:
    """Return each reason why the recordings are not the whole suite."""
    shards = [_RecordedShard(each.job, each) for each in recordings if each.job]
    if not shards:
        return ["no shard has a result"]
    traits = [_traits(shard) for shard in shards]
    usual = max(traits, key=lambda each: (len(each), traits.count(each)))
    gaps = []
    for shard, own in zip(shards, traits, strict=True):
        if difference := _difference(own, usual):
            gaps.append(f"{shard} is foreign: {difference}")
    count = shards[traits.index(usual)].job.shard.count
    gaps += _missing_or_repeated([shard for shard in shards if shard.job.shard.count == count], count)
    return gaps or list(_gaps_in_split_files(shards))


def _traits(shard: _RecordedShard) -> dict[str, object]:
    """Return what all the shards of one suite have in common."""
    job, plan, collection = shard.job, shard.recording.plan, shard.recording.collection
    traits: dict[str, object] = {
        "the number of shards": job.shard.count,
        "the wheel": job.wheel_sha256,
        "the variant": job.variant,
        "--collect-all": job.collect_all,
        "the list of GPU tests": sorted(job.gpu),
    }
    if plan:
        traits["the choice of tests"] = plan.filters
        traits["the set of test files, or their content"] = {
            file: crc for file, (crc, _) in plan.files.items()
        }
        traits["the plan (were the timings the same?)"] = {file: at for file, (_, at) in plan.files.items()}
    if collection:
        traits["the collection"] = collection.outline
    return traits


def _difference(own: Mapping[str, object], usual: Mapping[str, object]) -> str:
    for name, value in own.items():
        other = usual.get(name, value)
        if value == other:
            continue
        if isinstance(value, dict) and isinstance(other, dict):
            differing = sorted(key for key in value.keys() | other.keys() if value.get(key) != other.get(key))
            return f"it differs from the others in {name}: {abridged(differing)}"
        return f"it differs from the others in {name}: {value} against {other}"
    return ""


def _missing_or_repeated(shards: Sequence[_RecordedShard], count: int) -> Iterator[str]:
    folders = defaultdict(list)
    for shard in shards:
        folders[shard.job.shard.index].append(str(shard.recording.folder))
    if missing := [f"{index}/{count}" for index in range(1, count + 1) if index not in folders]:
        if len(missing) == 1:
            yield f"shard {missing[0]} is missing"
        else:
            yield f"shards {abridged(missing)} are missing"
    for index, places in sorted(folders.items()):
        if len(places) > 1:
            yield f"shard {index}/{count} is repeated, in {abridged(places)}"


def _tests(keys: Iterable[str]) -> str:
    return abridged(map(nodeid_of, keys))


def _by_function(keys: Iterable[str]) -> dict[str, list[str]]:
    functions = defaultdict(list)
    for key in keys:
        functions[function_of(nodeid_of(key))].append(key)
    return functions


def _gaps_in_split_files(shards: Sequence[_RecordedShard]) -> Iterator[str]:
    """Yield the tests of split files that no shard ran, or that several did.

    Each shard with a part of a file saw all of it, so their views and their shares can be compared.
    """
    views: dict[str, list[dict[str, list[str]]]] = defaultdict(list)
    taken: dict[str, list[str]] = defaultdict(list)
    owners: dict[str, int] = Counter()
    for shard in shards:
        if (collection := shard.recording.collection) is None:
            return  # that shard has failed already
        for file, keys in collection.split.items():
            views[file].append(_by_function(keys))
        for file, key, _, _ in collection.tests:
            if file in collection.split:
                taken[file].append(key)
        for file in {test[0] for test in collection.tests} - collection.split.keys():
            owners[file] += 1
    if twice := sorted(file for file, count in owners.items() if count > 1):
        yield f"more than one shard ran {abridged(twice)}"
    for file, seen in views.items():
        shares = _by_function(taken[file])
        for function in sorted({name for view in seen for name in view}):
            yield from _gaps_in_function(
                function, [view.get(function, []) for view in seen], shares.get(function, [])
            )


def _gaps_in_function(function: str, views: Sequence[list[str]], taken: list[str]) -> Iterator[str]:
    # Ids may differ between shards, as long as what ran is exactly what one shard saw, and none saw more.
    most = max(map(len, views))
    if any(len(view) == most and sorted(view) == sorted(taken) for view in views):
        return
    counts = Counter(taken)
    if unstable := set().union(*views) - set(views[0]).intersection(*views):
        yield (
            f"the ids of {function} differ between shards, so some may not have run: "
            f"{_tests(sorted(unstable))}; give its parameters a fixed order and fixed `ids=`"
        )
    elif lost := [key for key in views[0] if not counts[key]]:
        yield f"no shard ran {_tests(lost)}; were the timings the same in all?"
    else:
        yield f"more than one shard ran {_tests(key for key in counts if counts[key] > 1)}"
