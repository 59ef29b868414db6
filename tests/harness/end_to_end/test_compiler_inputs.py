"""An object is rebuilt when any file that its compiler opened has changed, and only then."""

import re
import shutil
import tarfile

import pytest

from subjects import lay_out

# Each source file embeds `NAME.txt` in a way that its compiler's own list of dependencies does not show.
SOURCES = {
    "macro.S": '#define NAME "macro.txt"\n.data\n.incbin NAME\n',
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
    project = pebble().settings(
        'build.flags = { "specs.c" = ["-specs=pebble/outer.specs"], "macro.S" = ["-Wa,-Ipebble"] }'
    )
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

    # The assembler looks in the current directory first, where a new file now hides the one that it found.
    ran = (
        project.write("macro.txt", "hides it")
        .write("MANIFEST.in", "graft pebble\ninclude *.txt")
        .run("build")
    )
    assert any(b"hides it" in content for content in ran.members.values())
    assert "compiler cache: 4 hits, 1 misses" in ran.log("wheel")


def crate(name, more=""):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{more}'


RUST = {
    "pyproject.toml": '[build-system]\nrequires = ["maturin"]\nbuild-backend = "maturin"\n'
    '[project]\nname = "rusty"\nversion = "1.0"\n[tool.maturin]\nbindings = "bin"\n',
    "Cargo.toml": crate("rusty", '[dependencies]\nplain.path = "plain"\nuser.path = "user"\n'),
    "src/main.rs": 'fn main() { print!("{} {}", plain::TEXT, user::TEXT); }',
    "plain/Cargo.toml": crate("plain"),
    "plain/src/lib.rs": 'pub static TEXT: &str = "plain";',
    "user/Cargo.toml": crate("user", '[dependencies]\nreader.path = "../reader"\n'),
    "user/src/lib.rs": "pub static TEXT: &str = reader::text!();",
    "reader/Cargo.toml": crate("reader", "[lib]\nproc-macro = true\n"),
    "reader/src/lib.rs": """use proc_macro::TokenStream;
#[proc_macro]
pub fn text(_: TokenStream) -> TokenStream {
    let path = std::env::var("CARGO_MANIFEST_DIR").unwrap() + "/text";
    std::fs::read_to_string(path).unwrap().parse().unwrap()
}""",
    "user/text": '"text_is_old"',
}


@pytest.mark.slow
def test_a_crate_whose_macro_reads_a_file_is_not_cached_and_the_others_are(subject, tmp_path):
    project = subject("plain")
    shutil.rmtree(project.folder)
    lay_out(project.folder, RUST)
    project.settings('store = { url = "../store", write = true }').commit()
    project.run("build")
    ran = project.write("user/text", '"text_is_new"').run("build")
    assert any(b"text_is_new" in content for content in ran.members.values())
    assert "Cache hits (Rust) 1" in ran.log("wheel")
    stored = set()
    for blob in filter(tarfile.is_tarfile, (tmp_path / "store").glob("*/blobs/*")):
        with tarfile.open(blob) as archive:
            stored.update(name for name in archive.getnames() if name.startswith("rust/"))
    assert len(stored) == 1
