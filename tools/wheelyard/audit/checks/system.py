"""The libraries, and the versions of them, that each platform promises."""

from __future__ import annotations

import re

from wheelyard.audit.formats.binary import Format

# manylinux's list, which a test compares with auditwheel's.
MANYLINUX_LIBRARIES = frozenset(
    """
    libc.so.6 libm.so.6 libmvec.so.1 libdl.so.2 librt.so.1 libpthread.so.0 libutil.so.1 libanl.so.1
    libnsl.so.1 libresolv.so.2 libgcc_s.so.1 libstdc++.so.6 libatomic.so.1 libz.so.1 libexpat.so.1
    libGL.so.1 libX11.so.6 libXext.so.6 libXrender.so.1 libICE.so.6 libSM.so.6 libglib-2.0.so.0
    libgobject-2.0.so.0 libgthread-2.0.so.0
    """.split()  # noqa: SIM905
)
_LOADER_OR_MUSL = re.compile(
    r"(/lib(64)?/)?(ld-linux[\w-]*|ld64|ld-musl-\w+|libc\.musl-\w+)\.so\.[0-9]|libc\.so"
)
_WINDOWS = re.compile(
    r"""(
    (api|ext)-ms-.* | python3[0-9]*t?(_d)? | libpypy.* | (vcruntime|msvcp|msvcr|vcomp|concrt)\w* | ucrtbase
    | aclui | activeds | adsldpc | advapi32 | authz | avicap32 | avifil32 | avrt | bcrypt | bcryptprimitives
    | bluetoothapis | cabinet | cfgmgr32 | clusapi | combase | comctl32 | comdlg32 | credui | crypt32
    | cryptui | d2d1 | d3d\w+ | dbgeng | dbghelp | dcomp | ddraw | dhcpcsvc | dinput8? | dnsapi | dsound
    | dwmapi | dwrite | dxcore | dxgi | dxva2 | esent | evr | fltlib | fwpuclnt | gdi32 | gdiplus | glu32
    | hid | httpapi | icu | imagehlp | imm32 | iphlpapi | kernel32 | ktmw32 | loadperf | lz32 | mapi32 | mf
    | mfcore | mfplat | mfreadwrite | mmdevapi | mpr | msacm32 | mscms | mscoree | msi | msimg32 | msvfw32
    | mswsock | ncrypt | netapi32 | normaliz | ntdll | ntdsapi | odbc32 | odbccp32 | ole32 | oleacc
    | oleaut32 | oledlg | opengl32 | pdh | powrprof | propsys | psapi | query | rasapi32 | rasdlg | rpcrt4
    | rstrtmgr | sechost | secur32 | sensapi | setupapi | sfc | shcore | shell32 | shlwapi | sspicli
    | synchronization | tbs | tdh | uiautomationcore | urlmon | user32 | userenv | usp10 | uxtheme | version
    | virtdisk | websocket | wer | wevtapi | windowscodecs | winhttp | wininet | winmm | winscard | wintrust
    | winusb | wlanapi | wldap32 | ws2_32 | wsock32 | wtsapi32 | xinput\w+ | xmllite
    )\.dll | winspool\.drv""",
    re.VERBOSE | re.IGNORECASE,
)
# From each glibc of a manylinux tag on: the newest symbol versions that its C++ runtime has.
_CXX_CEILINGS = {
    (2, 5): {"GLIBCXX": (3, 4, 8), "CXXABI": (1, 3, 1)},
    (2, 12): {"GLIBCXX": (3, 4, 13), "CXXABI": (1, 3, 3)},
    (2, 17): {"GLIBCXX": (3, 4, 19), "CXXABI": (1, 3, 7)},
    (2, 24): {"GLIBCXX": (3, 4, 22), "CXXABI": (1, 3, 10)},
    (2, 27): {"GLIBCXX": (3, 4, 24), "CXXABI": (1, 3, 11)},
    (2, 31): {"GLIBCXX": (3, 4, 28), "CXXABI": (1, 3, 12)},
    (2, 34): {"GLIBCXX": (3, 4, 29), "CXXABI": (1, 3, 13)},
    (2, 35): {"GLIBCXX": (3, 4, 30), "CXXABI": (1, 3, 13)},
    (2, 39): {"GLIBCXX": (3, 4, 33), "CXXABI": (1, 3, 15)},
    (2, 42): {},  # newer than anything that is known
}


def is_system_library(name: str, binary_format: Format) -> bool:
    if binary_format == "mach-o":
        return name.startswith(("/usr/lib/", "/System/Library/", "@rpath/libswift"))
    if binary_format == "pe":
        return bool(_WINDOWS.fullmatch(name))
    return name in MANYLINUX_LIBRARIES or bool(_LOADER_OR_MUSL.fullmatch(name))


def manylinux_ceilings(glibc: tuple[int, int]) -> dict[str, tuple[int, ...]]:
    known = max((version for version in _CXX_CEILINGS if version <= glibc), default=(2, 5))
    return {"GLIBC": glibc, **_CXX_CEILINGS[known]}
