"""An object is rebuilt when any file that its compiler opened has changed, and only then."""

import re

# Each source file embeds `NAME.txt` in a way that its compiler's own list of dependencies does not show.
SOURCES = {
    "macro.S": '#define NAME "pebble/macro.txt"\n.data\n.incbin NAME\n',
    "inline.c": '#define DIRECTIVE ".inc" "bin"\n__asm__(".data\\n" DIRECTIVE " \\"pebble/inline.txt\\"");\n',
    "included.S": '.data\n.include "pebble/included.txt"\n',
    "plain.s": '.data\n.include "pebble/plain.txt"\n',
    "specs.c": "#define Q(x) #x\n#define TEXT(x) Q(x)\nconst char from_specs[] = TEXT(MARK);\n",
}
DATA = {
    "macro": "{}",
    "inline": "{}",
    "included": '.ascii "{}"\n',
    "plain": '.ascii "{}"\n',
    "nested": "*cpp_unique_options:\n+ -DMARK={}\n\n",
}
SETUP = """from distutils.unixccompiler import UnixCCompiler
UnixCCompiler.src_extensions += [".S", ".s"]
setup("""


def test_an_edit_to_any_file_that_a_compiler_opened_reaches_the_wheel(pebble):
    project = pebble().settings('build.flags."specs.c" = ["-specs=pebble/outer.specs"]')
    project.write("pebble/outer.specs", "%include <./pebble/nested.txt>\n")
    for name, text in SOURCES.items():
        stack_note = '.section .note.GNU-stack,""\n' if name.lower().endswith(".s") else ""
        project.write(f"pebble/{name}", text + stack_note)
    project.edit("setup.py", "c.c']", f"c.c', *{[f'pebble/{name}' for name in SOURCES]}]")
    project.edit("setup.py", "setup(", SETUP)

    def build(mark):
        for name, text in DATA.items():
            project.write(f"pebble/{name}.txt", text.format(f"{name}_is_{mark}"))
        ran = project.run("build")
        (library,) = (content for name, content in ran.members.items() if name.endswith(".so"))
        assert set(re.findall(rb"(%b)_is_(old|new)" % "|".join(DATA).encode(), library)) == {
            (name.encode(), mark.encode()) for name in DATA
        }
        return ran.log("wheel")

    build("old")
    assert "compiler cache: 1 hits, 4 misses" in build("new")
    project.write("pebble/__init__.py", "")
    assert "compiler cache: 5 hits, 0 misses" in build("old")
