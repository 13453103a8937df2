"""scripts/check-abi.py, on a small library that is changed in every way."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/check-abi.py"
HEADER = """
#include <stddef.h>
#include <stdint.h>
#define CW_API __attribute__((visibility("default")))
#define CW_MOST 8
typedef int32_t cw_mode;
enum { CW_FAST = 0, CW_SLOW = 1 };
typedef struct cw_view { void* data; int64_t sizes[2]; } cw_view;
typedef struct cw_add_args { size_t struct_size; float alpha; cw_mode mode; int32_t last; } cw_add_args;
static inline void cw_add_args_init(cw_add_args* args) { args->alpha = 1; }
CW_API int cw_add(const cw_add_args* args, size_t bytes);
"""


class AbiTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.list = self.folder / "abi.tsv"
        self.export("cw_add")
        self.check("--afresh")

    def export(self, *names):
        source = "".join(f"void {name}(void) {{}}" for name in names)
        command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", self.folder / "library.so"]
        subprocess.run(command, input=source, text=True, check=True)

    def check(self, *options, change=("", ""), status=0):
        (self.folder / "crosswave.h").write_text(HEADER.replace(*change))
        command = [sys.executable, SCRIPT, self.folder / "library.so", "--list", self.list, "--headers", self.folder]
        done = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done.stderr

    def test_a_break_is_named_and_never_recorded(self):
        before = self.list.read_text()
        for change, words in [
            (("CW_SLOW = 1", "CW_SLOW = 2"), "constant CW_SLOW was '1', and is now '2'"),
            (("#define CW_MOST 8", ""), "constant CW_MOST is gone"),
            (("cw_mode mode; int32_t last", "int32_t last; cw_mode mode"), "field cw_add_args.mode was 'at 12"),
            (("int32_t last", "float last"), "4 bytes, float"),
            (("int32_t last;", "int32_t last; int32_t more;"), "more is at 20, within the released struct's 24"),
            (("sizes[2];", "sizes[2]; int64_t more;"), "struct cw_view was '24 bytes'"),
            (("alpha = 1", "alpha = 2"), "default 0x40000000"),
            (("size_t bytes", "int bytes"), "function cw_add was"),
        ]:
            with self.subTest(words):
                assert words in self.check("--update", change=change, status=1)
        assert self.list.read_text() == before

    def test_an_addition_must_be_recorded_and_then_stays(self):
        longer = ("int32_t last;", "int32_t last; int64_t more;")
        assert "cw_add_args.more is newer than the list" in self.check(change=longer, status=1)
        self.check("--update", change=longer)
        self.check(change=longer)
        assert "cw_add_args.more is gone" in self.check(status=1)
        self.check("--afresh")
        self.check(change=("size_t bytes", "size_t renamed"))

    def test_the_exports_are_the_declarations(self):
        self.export("cw_secret")
        message = self.check("--afresh", status=1)
        assert "cw_secret is exported" in message
        assert "cw_add is declared" in message

    def test_what_it_cannot_read_is_not_passed(self):
        assert "cannot read" in self.check(change=("int32_t last;", "int32_t last : 3;"), status=2)
        (self.folder / "forgotten.h").write_text("")
        assert "does not include forgotten.h" in self.check(status=2)
