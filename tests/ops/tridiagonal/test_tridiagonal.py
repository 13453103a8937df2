import math

from tool_test import ToolTest, load_npy, npy_bytes


class Files(ToolTest):
    def solve(self, d, b, b_shape, *more, descr="<f4", status=0):
        files = {
            "dl": npy_bytes([0, 1, 1, 1], (4,), descr),
            "d": npy_bytes(d, (len(d),), descr),
            "du": npy_bytes([1, 1, 1, 0], (4,), descr),
            "b": npy_bytes(b, b_shape, descr),
        }
        inputs = [word for name, data in files.items() for word in ("--in", f"{name}={self.write(name, data)}")]
        output = ["--out", f"x={self.folder / 'x.npy'}"]
        return self.bench("run", "tridiagonal", *inputs, *output, *more, "--verify", "--repeats", 0, status=status)

    def test_columns_come_back_in_the_shape_and_type_that_they_had(self):
        self.solve([0, 0, 0, 0], [2, 4, 4, 8, 6, 12, 3, 6], (4, 2))
        assert load_npy(self.folder / "x.npy") == ("<f4", (4, 2), [1, 2, 2, 4, 3, 6, 4, 8])
        self.solve([0, 0, 0, 0], [2, 4, 6, 3], (4,), descr="<f8")
        assert load_npy(self.folder / "x.npy") == ("<f8", (4,), [1, 2, 3, 4])

    def test_a_singular_system_gives_nan_and_a_flag(self):
        self.solve([-1, -2, -2, -1], [1, 1, 1, 1], (4, 1), "flags=1", "--out", f"singular={self.folder / 'flag.npy'}")
        assert all(map(math.isnan, load_npy(self.folder / "x.npy")[2]))
        assert load_npy(self.folder / "flag.npy")[2] == [1]

    def test_files_of_different_lengths_are_refused(self):
        assert "the file for dl has sizes [4]" in self.solve([1, 2, 3], [1, 2, 3], (3, 1), status=2).stderr
