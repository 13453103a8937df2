import gzip

from tool_test import ToolTest, load_npy, npy_bytes

BANNER = b"%%MatrixMarket matrix "
A = BANNER + b"coordinate integer general\r\n2 3 4\r\n2 2 3\r\n1 3 2\r\n2 2 4\r\n1 1 1"
DENSE_A = BANNER + b"array real general\n2 3\n1\n0\n0\n7\n2\n0\n"
X = npy_bytes([1, 10, 100], (3,))


class SparseFiles(ToolTest):
    def run_with(self, operation, output, *keys, status=0, **files):
        inputs = [word for name, data in files.items() for word in ("--in", f"{name}={self.write(name, data)}")]
        result = self.folder / "result.npy"
        options = ["--out", f"{output}={result}", "--verify", "--repeats", 0]
        done = self.bench("run", operation, *inputs, *keys, *options, status=status)
        return load_npy(result) if status == 0 else done.stderr

    def test_every_way_to_give_the_operands_gives_the_same_product(self):
        for a in [
            A,
            gzip.compress(A),
            A.replace(b"integer", b"unsigned-integer"),
            DENSE_A,
            npy_bytes([1, 0, 2, 0, 7, 0], (2, 3)),
        ]:
            for key in ["format=csr", "format=coo"]:
                assert self.run_with("spmv", "y", key, a=a, x=X) == ("<f4", (2,), [201, 70])
        column = BANNER + b"array real general\n3 1\n1\n10\n100\n"
        assert self.run_with("spmv", "y", a=A, x=column) == ("<f8", (2,), [201, 70])

    def test_a_transposed_product_with_a_matrix(self):
        b = npy_bytes([1, 2, 3, 4], (2, 2), "<f8")
        assert self.run_with("spmm", "c", "transpose=1", a=A, b=b) == ("<f8", (3, 2), [1, 2, 21, 28, 2, 4])

    def test_conversions(self):
        assert self.run_with("sparse_to_dense", "dense", a=A)[2] == [1, 0, 2, 0, 7, 0]
        assert self.run_with("sparse_from_dense", "b_columns", dense=DENSE_A)[2] == [0, 2, 1]

    def test_an_entry_that_does_not_fit_the_type_is_refused(self):
        message = self.run_with("spmv", "y", "dtype=f16", status=2, a=A.replace(b"1 3 2", b"1 3 100000"))
        assert "100000 does not fit in f16" in message

    def test_bad_files_are_refused_with_the_cause(self):
        for files, words in [
            ({"a": A.replace(b"1 3 2", b"1 4 2")}, "a: line 4: the column is '4'"),
            ({"a": A, "x": npy_bytes([1, 2], (2,))}, "the file for x has sizes [2]: they must be [3]"),
            ({"a": A, "x": A}, "the file for x is sparse"),
            ({"a": X}, "it must be a matrix"),
            ({"a": BANNER + b"coordinate real general\n999999999999 1 1\n1 1 1\n"}, "do not fit in the host's memory"),
        ]:
            assert words in self.run_with("spmv", "y", status=2, **files)
            assert not (self.folder / "result.npy").exists()
