from __future__ import annotations

from pathlib import Path

import msgspec

from wheelyard.errors import WheelyardError
from wheelyard.plan import recipes
from wheelyard.run.context import Done, TargetRun
from wheelyard.run.keys import Key
from wheelyard.run.logs import StepLog
from wheelyard.run.store import Product
from wheelyard.run.workspace import code_digest


def audit(state: TargetRun, log: StepLog) -> Done:
    policy = recipes.audit_policy(state.target, has_native_sources=state.entries["sdist"].data["native"])

    def produce(_: Path) -> Product:
        from wheelyard.audit.render import describe
        from wheelyard.audit.wheel import audit_wheel

        assert state.wheel
        found = audit_wheel(state.wheel, policy)
        log.line(describe(found))
        return Product(msgspec.to_builtins(found), keep=found.ok)

    inputs = {
        "wheel": state.result.sha256,
        "policy": msgspec.to_builtins(policy),
        "wheelyard": code_digest("audit"),
    }
    entry = state.obtain(Key("audit", inputs), produce)
    state.result.audit = entry.data
    if findings := entry.data["findings"]:
        more = f" (and {len(findings) - 1} more findings)" if len(findings) > 1 else ""
        raise WheelyardError(f"{findings[0]['path']}: {findings[0]['message']}{more}", findings[0]["remedy"])
    return Done.of(entry)
