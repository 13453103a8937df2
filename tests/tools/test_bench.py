import json
import random

from support import ToolTest, load_npy, npy_bytes

A = npy_bytes([1, 2, 3, 4, 5, 6], (2, 3))
B_VALUES = [1, 0, -1, 2, 2, 2]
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
        ]:
            self.multiply(b)
            self.assertEqual(load_npy(self.folder / "d.npy"), PRODUCT)

    def test_bf16_rounds_on_load_and_is_saved_as_float32(self):
        self.multiply(npy_bytes([257, 0, 0], (1, 3)), "dtype=bf16")
        self.assertEqual(load_npy(self.folder / "d.npy"), ("<f4", (2, 1), [256, 1024]))

    def test_a_batch_of_files(self):
        self.multiply(npy_bytes(B_VALUES, (2, 1, 3)))
        self.assertEqual(load_npy(self.folder / "d.npy"), ("<f4", (2, 2, 1), [-2, -2, 12, 30]))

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
        ]:
            self.assertIn(words, self.multiply(b, status=2).stderr)
            self.assertEqual(sorted(path.name for path in self.folder.iterdir()), ["a.npy", "b.npy"])

    def test_damaged_headers_never_crash(self):
        generator = random.Random(1)
        for _ in range(25):
            b = bytearray(npy_bytes(B_VALUES, (2, 3)))
            b[generator.choice([*range(6), *range(11, 19), *range(27, 42)])] = generator.randrange(128, 140)
            self.assertIn("cannot read", self.multiply(bytes(b), status=2).stderr)


class CommandLine(ToolTest):
    def test_json_names_an_instance_that_is_listed(self):
        lines = self.bench("run", "gemm", "m=8", "n=8", "k=8", "--instance", "all", "--verify", "--json").stdout
        results = [json.loads(line) for line in lines.splitlines()]
        listed = self.bench("list", "gemm").stdout.split()
        self.assertGreater(len(results), 1)
        self.assertTrue(all(result["verified"] is True and result["instance"] in listed for result in results))
        emulated = json.loads(self.bench("info", "--json").stdout)["backend"] == "emu"
        self.assertEqual(results[0]["us"] is None, emulated)

    def test_explain_and_the_log_agree(self):
        explained = self.bench("explain", "gemm", "m=8").stdout
        (chosen,) = [line.split()[1] for line in explained.splitlines() if line.startswith("*")]
        self.assertIn("refuses: it takes f32 only", explained)
        logged = self.bench("run", "gemm", "m=8", "--repeats", 0, CROSSWAVE_LOG="dispatch,trace").stderr
        self.assertRegex(logged, f"gemm bf16 batch=1 m=8 n=128 k=128 b.fastest=-2 on .* -> {chosen},")
        self.assertEqual(self.bench("run", "gemm", "m=8", "--repeats", 0).stderr, "")

    def test_a_wrong_result_exits_with_1(self):
        # f32 sums overflow where the float64 reference does not.
        big = self.write("big.npy", npy_bytes([3e38] * 64 + [-3e38] * 64, (1, 128)))
        twos = self.write("twos.npy", npy_bytes([2] * 128, (1, 128)))
        done = self.bench("run", "gemm", "--in", f"a={big}", "--in", f"b={twos}", "--verify", status=1)
        self.assertIn("WRONG: d[0, 0]", done.stdout)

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
            (["run", "gemm", "--in", "a=/no/such.npy"], "No such file"),
            (["run", "gemm", "--in", f"x={self.write('a.npy', A)}"], "no operand 'x'"),
            (["run", "gemm", "--out", f"d={self.folder}/missing/d.npy"], "cannot write"),
            (["run", "gemm", "--fast"], "--fast"),
        ]:
            self.assertIn(words, self.bench(*arguments, status=2).stderr)
