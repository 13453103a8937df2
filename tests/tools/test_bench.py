import gzip
import json
import math
import os
import random
import re
import stat
import tempfile

from tool_test import ToolTest, load_npy, npy_bytes

A = npy_bytes([1, 2, 3, 4, 5, 6], (2, 3))
B_VALUES = [1, 0, -1, 2, 2, 2]
B_AS_BF16 = [0x3F80, 0, 0xBF80, 0x4000, 0x4000, 0x4000]
B_AS_TEXT = "%%MatrixMarket matrix array integer general\n2 3\n1\n2\n0\n2\n-1\n2\n"
PRODUCT = ("<f4", (2, 2), [-2, 12, -2, 30])


class Files(ToolTest):
    def multiply(self, b, *keys, status=0):
        inputs = ["--in", f"a={self.write('a.npy', A)}", "--in", f"b={self.write('b.npy', b)}"]
        output = ["--out", f"d={self.folder / 'd.npy'}"]
        return self.bench("run", "gemm", *inputs, *keys, *output, "--verify", "--repeats", 0, status=status)

    def test_every_way_to_save_a_matrix_gives_the_same_product(self):
        for b in [
            npy_bytes(B_VALUES, (2, 3)),
            npy_bytes(B_VALUES, (2, 3), ">f4"),
            npy_bytes(B_VALUES, (2, 3), ">f8", version=2),
            npy_bytes(B_VALUES, (2, 3), "<f2", version=3),
            npy_bytes(B_VALUES, (2, 3), ">i2"),
            npy_bytes([1, 2, 0, 2, -1, 2], (2, 3), fortran=True),
            npy_bytes(B_AS_BF16, (2, 3), "<V2"),
            npy_bytes(B_AS_BF16, (2, 3), "|V2"),
            gzip.compress(npy_bytes(B_VALUES, (2, 3))),
            B_AS_TEXT.encode(),
            gzip.compress(B_AS_TEXT.encode("utf-16")),
        ]:
            self.multiply(b)
            assert load_npy(self.folder / "d.npy") == PRODUCT

    def test_bf16_rounds_on_load_and_is_saved_as_float32(self):
        self.multiply(npy_bytes([257, 0, 0], (1, 3)), "dtype=bf16")
        assert load_npy(self.folder / "d.npy") == ("<f4", (2, 1), [256, 1024])

    def test_a_bf16_file_of_jax_gives_the_problem_its_type(self):
        b = self.write("b.npy", npy_bytes(B_AS_BF16, (2, 3), "<V2"))
        assert "gemm bf16 batch=1 m=128 n=2 k=3" in self.bench("explain", "gemm", "--in", f"b={b}").stdout

    def test_a_value_is_rounded_at_most_and_else_refused_by_name(self):
        for value, descr, dtype, words in [
            (1e5, "<f4", "f16", "the file for b: 100000 does not fit in f16 (element [0, 1])"),
            (-65520, "<i4", "f16", "-65520 does not fit in f16"),
            (1e300, "<f8", "f32", "1e+300 does not fit in f32"),
            (3.4e38, "<f4", "bf16", "3.4e+38 does not fit in bf16"),
            (465, "<f4", "e4m3", "465 does not fit in e4m3"),
            (math.inf, "<f4", "e4m3", "inf does not fit in e4m3"),
            (1e-9, "<f4", "f16", "1e-09 is the largest value, and would be 0 in f16"),
            (128, "<i8", "i8", "128 does not fit in i8"),
            (0.5, "<f4", "i8", "0.5 is not a whole number"),
            (math.nan, "<f4", "i8", "nan is not a whole number"),
        ]:
            b = npy_bytes([0, value, 0], (1, 3), descr)
            assert words in self.multiply(b, f"dtype={dtype}", status=2).stderr
        for value, product in [(65519, 65504), (-math.inf, -math.inf)]:
            self.multiply(npy_bytes([value, 1e-9, 0], (1, 3)), "dtype=f16", "out_dtype=f32")
            assert load_npy(self.folder / "d.npy")[2] == [product, 4 * product]

    def test_an_optional_operand_is_never_random_beside_files(self):
        self.multiply(npy_bytes(B_VALUES, (2, 3)), "bias=rows", "beta=1")
        assert load_npy(self.folder / "d.npy") == PRODUCT
        self.multiply(npy_bytes(B_VALUES, (2, 3)), "bias=rows", "random_optional=1")
        assert load_npy(self.folder / "d.npy") != PRODUCT

    def test_one_number_with_no_axes_serves_a_whole_optional_operand(self):
        self.multiply(npy_bytes(B_VALUES, (2, 3)), "--in", f"bias={self.write('bias.npy', npy_bytes([2], ()))}")
        assert load_npy(self.folder / "d.npy")[2] == [0, 14, 0, 32]

    def test_a_pipe_is_read(self):
        for b in [npy_bytes(B_VALUES, (2, 3)), B_AS_TEXT.encode(), gzip.compress(B_AS_TEXT.encode())]:
            read_end, write_end = os.pipe()
            self.addCleanup(os.close, read_end)
            os.write(write_end, b)
            os.close(write_end)
            inputs = ["--in", f"a={self.write('a.npy', A)}", "--in", f"b=/proc/{os.getpid()}/fd/{read_end}"]
            self.bench("run", "gemm", *inputs, "--out", f"d={self.folder / 'd.npy'}", "--repeats", 0)
            assert load_npy(self.folder / "d.npy") == PRODUCT

    def test_an_output_goes_through_links_and_keeps_its_permissions(self):
        (self.folder / "store").mkdir()
        (self.folder / "d.npy").symlink_to("store/link")
        (self.folder / "store/link").symlink_to("result.npy")
        result = self.folder / "store/result.npy"
        self.multiply(npy_bytes([1, 1, 1], (1, 3)))  # the links lead to nothing yet
        result.chmod(0o640)
        self.multiply(npy_bytes(B_VALUES, (2, 3)))
        assert load_npy(result) == PRODUCT
        assert stat.S_IMODE(result.stat().st_mode) == 416
        assert (self.folder / "d.npy").is_symlink() and (self.folder / "store/link").is_symlink()
        assert sorted(os.listdir(self.folder / "store")) == ["link", "result.npy"]

    def test_a_write_that_fails_leaves_what_a_link_led_to(self):
        old = self.write("old.npy", A)
        (self.folder / "d.npy").symlink_to(old)
        arguments = ["run", "gemm", "k=1", "--repeats", 0, "--out", f"d={self.folder / 'd.npy'}"]
        assert "File too large" in self.bench(*arguments, status=2, limits="trap '' XFSZ; ulimit -f 4").stderr
        assert old.read_bytes() == A
        assert sorted(os.listdir(self.folder)) == ["d.npy", "old.npy"]

    def test_a_loop_of_links_is_refused(self):
        (self.folder / "d.npy").symlink_to("d.npy")
        assert "symbolic links" in self.multiply(A, status=2).stderr

    def test_an_open_file_with_no_name_is_written(self):
        with tempfile.TemporaryFile(dir=self.folder) as file:
            path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
            self.bench("run", "gemm", "m=2", "n=3", "--repeats", 0, "--out", f"d={path}")
            assert load_npy(path)[1] == (2, 3)
            assert os.listdir(self.folder) == []

    def test_a_batch_of_files(self):
        self.multiply(npy_bytes(B_VALUES, (2, 1, 3)))
        assert load_npy(self.folder / "d.npy") == ("<f4", (2, 2, 1), [-2, -2, 12, 30])

    def test_a_bad_file_is_refused_with_the_cause_and_nothing_is_written(self):
        good = npy_bytes(B_VALUES, (2, 3))
        for b, words in [
            (b"", "empty"),
            (good[:4], "truncated"),
            (good[:30], "truncated: the header"),
            (good[:-1], "needs 24 bytes, and 23 are left"),
            (b"1,2,3\n4,5,6\n", "not a .npy file"),
            (b"PK\x03\x04" + good, "zip archive"),
            (good[:6] + b"\x09" + good[7:], "version is 9"),
            (npy_bytes([], (2, 3), "|O"), "its type is '|O'"),
            (npy_bytes([], (2**20, 2**19)), "truncated"),
            (npy_bytes([], (2**40, 2**40)), "2^40"),
            (npy_bytes([], (-2, 3)), "negative"),
            (good.replace(b"shape", b"shope"), "unknown key"),
            (npy_bytes(B_VALUES, (3, 2)), "has sizes [3, 2]: they must be [3, 3]"),
            (npy_bytes(B_VALUES, (6,)), "has sizes [6]"),
            (gzip.compress(good)[:-1], "gzip data is cut short"),
            (gzip.compress(good)[:-8] + bytes(8), "gzip data is damaged"),
            (npy_bytes([True] * 6, (2, 3), "|b1"), "the file for b: bool values cannot be read as f32"),
        ]:
            assert words in self.multiply(b, status=2).stderr
            assert sorted(path.name for path in self.folder.iterdir()) == ["a.npy", "b.npy"]

    def test_damaged_headers_never_crash(self):
        generator = random.Random(1)
        for _ in range(25):
            b = bytearray(npy_bytes(B_VALUES, (2, 3)))
            b[generator.choice([*range(6), *range(11, 19), *range(27, 42)])] = generator.randrange(128, 140)
            assert "cannot read" in self.multiply(bytes(b), status=2).stderr


class CommandLine(ToolTest):
    def test_json_names_an_instance_that_is_listed(self):
        lines = self.bench("run", "gemm", "m=8", "n=8", "k=8", "--instance", "all", "--verify", "--json").stdout
        results = [json.loads(line) for line in lines.splitlines()]
        listed = self.bench("list", "gemm").stdout.split()
        assert len(results) > 1
        assert all(result["verified"] is True and result["instance"] in listed for result in results)
        emulated = json.loads(self.bench("info", "--json").stdout)["backend"] == "emu"
        assert (results[0]["us"] is None) == emulated

    def test_explain_and_the_log_agree(self):
        explained = self.bench("explain", "gemm", "m=8").stdout
        (chosen,) = [line.split()[1] for line in explained.splitlines() if line.startswith("*")]
        assert "refuses: it takes f32 only" in explained
        logged = self.bench("run", "gemm", "m=8", "--repeats", 0, CROSSWAVE_LOG="dispatch,trace").stderr
        assert re.search(f"gemm bf16 batch=1 m=8 n=128 k=128 b.fastest=-2 on .* -> {chosen},", logged)
        assert self.bench("run", "gemm", "m=8", "--repeats", 0).stderr == ""

    def test_keys_take_an_input_to_the_ends_of_its_type(self):
        def rows(*keys):
            problem = ["gemm", "m=16", "n=1", "k=4", "dtype=f16", *keys]
            self.bench("run", *problem, "--out", f"a={self.folder / 'a.npy'}", "--repeats", 0)
            values = load_npy(self.folder / "a.npy")[2]
            return [values[first : first + 4] for first in range(0, 64, 4)]

        plain = rows()
        assert rows("a.exponent=15") == [[value * 2**15 for value in row] for row in plain]
        assert rows("a.exponent=99") == [[math.copysign(65504, value) for value in row] for row in plain]
        for fill, value in [("constant", plain[0][0]), ("zero", 0), ("lowest", -65504), ("masked", -math.inf)]:
            filled = rows(f"a.fill={fill}")
            assert filled[0] == [value] * 4
            assert any(row in plain for row in filled)

    def test_a_wrong_result_exits_with_1(self):
        # f32 sums overflow where the float64 reference does not.
        big = self.write("big.npy", npy_bytes([3e38] * 64 + [-3e38] * 64, (1, 128)))
        twos = self.write("twos.npy", npy_bytes([2] * 128, (1, 128)))
        done = self.bench("run", "gemm", "--in", f"a={big}", "--in", f"b={twos}", "--verify", status=1)
        assert "WRONG: d[0, 0]" in done.stdout

    def test_bad_input_exits_with_2(self):
        for arguments, words in [
            (["run", "gem"], "no operation 'gem'"),
            (["list", "gem"], "no operation 'gem'"),
            (["run", "gemm", "q=1"], "no key 'q'"),
            (["run", "gemm", "m"], "key=value"),
            (["run", "gemm", "m=-1"], "must not be negative"),
            (["run", "gemm", "m=1e3"], "integer"),
            (["run", "gemm", "dtype=i8"], "a.dtype is i8"),
            (["run", "gemm", "--instance", "best"], '"best"'),
            (["run", "gemm", "d.exponent=1"], "no key 'd.exponent'"),
            (["run", "gemm", "--in", "a=/dev/zero"], "not a .npy file"),
            (["run", "gemm", "--in", f"a={self.folder}"], "Is a directory"),
            (["run", "gemm", "--in", "a=/no/such.npy"], "No such file"),
            (["run", "gemm", "--in", f"x={self.write('a.npy', A)}"], "no operand 'x'"),
            (["run", "gemm", "--out", f"d={self.folder}/missing/d.npy"], "cannot write"),
            (["run", "gemm", "--fast"], "--fast"),
        ]:
            assert words in self.bench(*arguments, status=2).stderr
