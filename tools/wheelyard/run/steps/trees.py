"""Steps for the directories that stay on an engine: installing conda packages there, and exporting one."""

from __future__ import annotations

import tarfile
from dataclasses import dataclass

from wheelyard.engines.diagnosis import explain_exit
from wheelyard.engines.protocol import Command, Image
from wheelyard.run.steps import code
from wheelyard.run.steps.files import File
from wheelyard.run.steps.sandbox import StepSandbox
from wheelyard.run.steps.step import KeptTree, PrefixInputs, SandboxInputs, Step, unkeyed

EXPORTED_FOLDER = "exported"


@dataclass(frozen=True, kw_only=True)
class ExportInputs(SandboxInputs):
    image: Image = unkeyed()  # any image that its engine has will do
    tree: str  # its key
    folder: str = EXPORTED_FOLDER  # where the sandbox has it


@dataclass(frozen=True)
class Exported:
    archive: File


def _install_prefix(inputs: PrefixInputs, sandbox: StepSandbox) -> KeptTree:
    from wheelyard.toolchains import installer

    doing = f"installing {', '.join(inputs.packages.specs)}"
    sandbox.log.status(doing)
    archive = sandbox.new_file("installer.tar", b"")
    with tarfile.open(archive.path, "w") as tar:
        installer.add_installer(tar, "", [inputs.packages], inputs.image.platform)
    sandbox.unpack("installer", archive)
    prefix = f"{sandbox.folder}/prefix"
    argv = [
        "sh",
        f"installer/{installer.SCRIPT}",
        *installer.install_arguments(inputs.packages, prefix, prefix),
    ]
    explain_exit(sandbox.context.sandbox.run(Command(argv), sandbox.log), sandbox.log, doing)
    return KeptTree(sandbox.keep("prefix"))


PREFIX: Step[PrefixInputs, KeptTree] = Step(
    name="prefix",
    produce=_install_prefix,
    result_type=KeptTree,
    code=code.PREFIX,
)
EXPORT: Step[ExportInputs, Exported] = Step(
    name="export",
    produce=lambda inputs, sandbox: Exported(sandbox.pack(inputs.folder)),
    result_type=Exported,
    code=code.EXPORT,
)
