"""A stand-in for `nvidia-smi`, which answers the two questions that wheelyard asks it."""

import string


def script_nvidia_smi(folder, count=4):
    """GPU 0 is `GPU-aaaa`, GPU 1 is `GPU-bbbb`, and so on. The last is divided into one MIG instance."""
    uuids = [f"GPU-{letter * 4}" for letter in string.ascii_lowercase[:count]]
    rows = [f"{index}, {uuid}, 9.0, 580.1, NVIDIA H100" for index, uuid in enumerate(uuids)]
    listed = [f"GPU {index}: NVIDIA H100 (UUID: {uuid})" for index, uuid in enumerate(uuids)]
    listed.append("  MIG 1g.10gb     Device  0: (UUID: MIG-1234)")
    folder.mkdir(exist_ok=True)
    program = folder / "nvidia-smi"
    query, listing = "\n".join(rows), "\n".join(listed)
    program.write_text(f"#!/bin/sh\nif [ \"$1\" = -L ]; then echo '{listing}'; else echo '{query}'; fi\n")
    program.chmod(0o755)
