"""Runs a command under ptrace, and reports each file that it or its children open.

The wrappers of the compilers and of git start this file as a program, so it imports nothing of wheelyard:

    tracer.py compile FIXED PROJECT COMPILER ARGUMENT...   add the files to the compiler's dependency file
    tracer.py rustc PROJECT RUSTC ARGUMENT...              exit with UNLISTED_INPUT if its own list lacks one
    tracer.py log FILE COMMAND ARGUMENT...                 append their paths to FILE, once for each open

FIXED lists the directories whose files the compiler's identity already covers, and PROJECT those in which
even a shared library is an input, as a plugin is. Both are separated by colons, and
PROJECT starts with the working directory.

A seccomp filter stops the command only at the calls that open a file, so all else runs at full speed.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys

_CREAT, _OPENAT2 = 85, 437
# By machine: its AUDIT_ARCH, and for each call that opens a file, which argument is the path.
_CALLS = {
    "x86_64": (0xC000003E, {2: 0, 257: 1, _CREAT: 0, _OPENAT2: 1}),  # 2 is open, and 257 openat
    "aarch64": (0xC00000B7, {56: 1, _OPENAT2: 1}),
}
_TRACE_ME, _CONTINUE, _SET_OPTIONS, _GET_SYSCALL_INFO = 0, 7, 0x4200, 0x420E
# Follow fork, vfork, clone and exec, stop for seccomp, and kill the command if this process dies.
_OPTIONS = 0x2 | 0x4 | 0x8 | 0x10 | 0x80 | 0x100000
_SECCOMP_EVENT, _ALL_CHILDREN, _SIGPIPE, _SIGSTOP, _SIGXFSZ = 7, 0x40000000, 13, 19, 25
_NO_NEW_PRIVILEGES, _SET_SECCOMP, _FILTER_MODE = 38, 22, 2
_SYSCALL_INFO = struct.Struct("24xQ6Q")  # struct ptrace_syscall_info: the call's number and its arguments
_CURRENT_DIRECTORY = -100
_PATH_MAX = 4096
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/locale/", "/usr/share/locale/")
# What rustc reads of other crates, and sccache hashes by itself.
_RUST_LIBRARIES = (".rlib", ".rmeta", ".so", ".a")
_HEADER_SUFFIXES = ("", ".h", ".hh", ".hpp", ".hxx", ".h++", ".cuh", ".inc", ".inl", ".ipp", ".tcc", ".def")
ALL_NAMES_FILE = "all-names.txt"  # in the working directory: the paths of all the project's files
_IS_TRACED = "WHEELYARD_TRACED"  # an environment variable. A process can have only one tracer
UNLISTED_INPUT, CANNOT_TRACE = 124, 125  # exit codes

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_libc.prctl.argtypes = (ctypes.c_int, ctypes.c_ulong, ctypes.c_void_p, ctypes.c_ulong, ctypes.c_ulong)


def _check(result: int) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))


def _stop_at_opens(architecture: int, calls: dict[int, int]) -> None:
    """Install the seccomp filter in this process."""
    load, jump_if_equal, give = 0x20, 0x15, 0x06
    program = [(load, 0, 0, 4), (jump_if_equal, 0, len(calls) + 1, architecture), (load, 0, 0, 0)]
    program += [(jump_if_equal, len(calls) - index, 0, call) for index, call in enumerate(calls)]
    program += [(give, 0, 0, 0x7FFF0000), (give, 0, 0, 0x7FF00000)]  # allow; trace
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    _check(_libc.prctl(_NO_NEW_PRIVILEGES, 1, None, 0, 0))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _check(_libc.prctl(_SET_SECCOMP, _FILTER_MODE, header, 0, 0))


def _start(argv: list[str], architecture: int, calls: dict[int, int]) -> int:
    child = os.fork()
    if child:
        return child
    try:
        for ignored_by_python in (_SIGPIPE, _SIGXFSZ):
            _libc.signal(ignored_by_python, None)
        _check(_libc.ptrace(_TRACE_ME, 0, None, None))
        os.kill(os.getpid(), _SIGSTOP)
        _stop_at_opens(architecture, calls)
        os.execve(argv[0], argv, {**os.environ, _IS_TRACED: "1", "CCACHE_DISABLE": "1"})
    except OSError as error:
        print(f"wheelyard: cannot trace {argv[0]}: {error}", file=sys.stderr)
    finally:
        os._exit(CANNOT_TRACE)


def _file_being_opened(process: int, calls: dict[int, int]) -> tuple[bytes, bool]:
    """Return the absolute path that a stopped process is about to open, and whether it creates the file."""
    info = ctypes.create_string_buffer(_SYSCALL_INFO.size)
    _check(_libc.ptrace(_GET_SYSCALL_INFO, process, _SYSCALL_INFO.size, info))
    call, *arguments = _SYSCALL_INFO.unpack(info.raw)
    memory = os.open(f"/proc/{process}/mem", os.O_RDONLY)
    try:
        path = os.pread(memory, _PATH_MAX, arguments[calls[call]]).partition(b"\0")[0]
    finally:
        os.close(memory)
    creates = call == _CREAT or (call != _OPENAT2 and bool(arguments[calls[call] + 1] & os.O_CREAT))
    if path.startswith(b"/"):
        return path, creates
    directory = ctypes.c_int(arguments[0]).value if calls[call] else _CURRENT_DIRECTORY
    link = b"cwd" if directory == _CURRENT_DIRECTORY else b"fd/%d" % directory
    return os.readlink(b"/proc/%d/%b" % (process, link)) + b"/" + path, creates


def trace(argv: list[str]) -> tuple[int, list[str], set[str]]:
    """Run a command. Return its exit code, the files that it tried to read, and those that it created.

    A file that was read is listed once for each open.
    """
    architecture, calls = _CALLS[os.uname().machine]
    child = _start(argv, architecture, calls)
    opens: list[tuple[bytes, bool]] = []
    known: set[int] = set()
    code = CANNOT_TRACE
    while True:
        try:
            process, status = os.waitpid(-1, _ALL_CHILDREN)
        except ChildProcessError:
            created = {path for path, creates in opens if creates}
            read = [os.fsdecode(path) for path, _ in opens if path not in created]
            return code, read, set(map(os.fsdecode, created))
        if not os.WIFSTOPPED(status):
            known.discard(process)
            if process == child:
                code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else 128 + os.WTERMSIG(status)
            continue
        event, signal = status >> 16, os.WSTOPSIG(status)
        if event == _SECCOMP_EVENT:
            try:  # noqa: SIM105 (contextlib is slow to import)
                opens.append(_file_being_opened(process, calls))
            except (ProcessLookupError, FileNotFoundError):  # it was killed, or names no open directory
                pass
        if process not in known and signal == _SIGSTOP:  # each traced process starts with this stop
            known.add(process)
            signal = 0
            if process == child:
                _check(_libc.ptrace(_SET_OPTIONS, child, None, _OPTIONS))
        _libc.ptrace(_CONTINUE, process, None, 0 if event else signal)


def dependency_file(argv: list[str]) -> str:
    """Return the path at which a compiler's command writes its list of dependencies."""
    words = []
    for word in argv:
        if word.startswith("@") and os.path.isfile(word[1:]):
            import shlex

            with open(word[1:], errors="surrogateescape") as stream:
                words += shlex.split(stream.read())
        else:
            words.append(word)
    output = dependencies = ""
    for previous, word in zip(["", *words], words, strict=False):
        if previous in ("-MF", "--dependency-output"):
            dependencies = word
        elif previous in ("-o", "--output-file"):
            output = word
        elif word.startswith(("-MF", "--dependency-output=")):
            dependencies = word.removeprefix("-MF").removeprefix("--dependency-output").removeprefix("=")
        elif word.startswith(("-Wp,-MD,", "-Wp,-MMD,")):
            dependencies = word.split(",")[2]
        elif word.startswith("-o") and not output:
            output = word[2:]
    return dependencies or f"{os.path.splitext(output)[0]}.d"


def _is_input(path: str, fixed: tuple[str, ...], project: tuple[str, ...]) -> bool:
    """Return whether a file that the compiler opened may change while the compiler itself stays the same."""
    if path.startswith(fixed) or not os.path.isfile(path):
        return False
    if path.startswith(project):
        return True
    if path.startswith(_SYSTEM):
        return False
    try:
        with open(path, "rb") as stream:
            return stream.read(4) != b"\x7fELF"  # one of the system's libraries, with which the compiler runs
    except OSError:
        return False


def may_be_header(path: str) -> bool:
    name = os.path.basename(path)
    return os.path.splitext(name)[1] in _HEADER_SUFFIXES and not name.startswith((".", "PKG-INFO"))


def _searched_for_data(paths: list[str], work: str) -> bool:
    """Return whether the compiler looked in the project for a file that is absent, and is no header."""
    sought = (path for path in paths if path.startswith(work) and not may_be_header(path))
    # The loader searches for the compiler's own libraries.
    return any(".so" not in os.path.basename(path) and not os.path.exists(path) for path in sought)


def with_dependencies(rules: str, paths: list[str]) -> str:
    """Add prerequisites to the first rule of a dependency file."""
    end = rules.replace("\\\n", "  ").find("\n")
    first, rest = (rules, "\n") if end < 0 else (rules[:end], rules[end:])
    escaped = (path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$") for path in paths)
    return " \\\n ".join([first, *escaped]) + rest


def _compile(fixed: tuple[str, ...], project: tuple[str, ...], argv: list[str]) -> int:
    """Compile, and complete the dependency file with the inputs that the compiler left out of it."""
    code, paths, _ = trace(argv)
    dependencies = dependency_file(argv)
    if code or not os.path.isfile(dependencies):
        return code
    with open(dependencies, errors="surrogateescape") as stream:
        rules = stream.read()
    listed = {os.path.abspath(word) for word in rules.split()}
    inputs = set()
    for path in filter(os.path.exists, set(paths) - listed):
        tidy = os.path.normpath(path)
        if not (os.path.exists(tidy) and os.path.samefile(tidy, path)):  # `..` followed a link
            tidy = os.path.realpath(path)
        if tidy not in listed and _is_input(tidy, fixed, project):
            inputs.add(tidy)
    if _searched_for_data(paths, project[0]):
        inputs.add(project[0] + ALL_NAMES_FILE)
    if inputs:
        with open(dependencies, "w", errors="surrogateescape") as stream:
            stream.write(with_dependencies(rules, sorted(inputs)))
    return code


def _compile_rust(project: str, argv: list[str]) -> int:
    """Compile a crate, and say if rustc read a file that it does not report, as a macro or `.incbin` may."""
    code, paths, created = trace(argv)
    if code:
        return code
    known = set(map(os.path.realpath, created))
    for dependencies in (path for path in created if path.endswith(".d") and os.path.isfile(path)):
        with open(dependencies, errors="surrogateescape") as stream:
            words = stream.read().replace("\\ ", "\0").split()
        known.update(os.path.realpath(word.replace("\0", " ")) for word in words)
    known.update(os.path.realpath(word[1:]) for word in argv if word.startswith("@"))
    for path in set(map(os.path.realpath, paths)) - known:
        if path.startswith(f"{project}/") and os.path.isfile(path) and not path.endswith(_RUST_LIBRARIES):
            return UNLISTED_INPUT
    return 0


def main(action: str, *arguments: str) -> int:
    if action == "log" and _IS_TRACED in os.environ:  # as when a Rust macro runs git
        os.execv(arguments[1], arguments[1:])
    if action == "rustc":
        return _compile_rust(arguments[0], list(arguments[1:]))
    if action == "compile":
        fixed, project = (tuple(f"{folder}/" for folder in each.split(":")) for each in arguments[:2])
        return _compile(fixed, project, list(arguments[2:]))
    code, paths, _ = trace(list(arguments[1:]))
    with open(arguments[0], "ab", buffering=0) as stream:
        stream.write(b"".join(os.fsencode(os.path.normpath(path)) + b"\0" for path in paths))
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
