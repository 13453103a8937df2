import subprocess
import sys

from tool_test import ROOT, ToolTest, load_npy, npy_bytes

# Stands in for crosswave-bench on a GPU. Blocks of side s take as long as cuBLASLt at a density of s / 101, and blocks
# of 3 give a wrong result.
FAKE_BENCH = f"""#!{sys.executable}
import json, sys
keys = dict(word.split("=") for word in sys.argv if "=" in word)
if sys.argv[1] == "info":
    print(json.dumps(dict(backend="cuda", device="Card", peers=["cublaslt"])))
elif sys.argv[2] == "gemm":
    print(json.dumps(dict(instance="dense", us=400, baseline_us=100, verified=True)))
else:
    us = 10100 * float(keys["density"]) / int(keys["block"])
    print(json.dumps(dict(instance="sparse", us=us, verified=keys["block"] != "3")))
"""


class BreakEven(ToolTest):
    def table(self, *blocks, status=0):
        bench = self.write("bench", FAKE_BENCH.encode())
        bench.chmod(0o755)
        command = [sys.executable, ROOT / "scripts/break-even.py", "--bench", bench, "--blocks", *blocks]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        return done

    def test_the_last_winning_density_against_the_faster_dense_product(self):
        lines = self.table("1", "32", "128").stdout.splitlines()
        assert "100.0 µs, with cuBLASLt" in lines[0]
        assert lines[-3:] == ["| 1 | none | |", "| 32 | 31% | `sparse` |", "| 128 | 100% | `sparse` |"]

    def test_a_wrong_result_gives_no_table(self):
        done = self.table("3", status=2)
        assert "wrong result" in done.stderr
        assert done.stdout == ""


class Files(ToolTest):
    def test_a_dense_file_becomes_blocks_that_multiply(self):
        dense = self.write("dense.npy", npy_bytes([0, 0, 1, 2, 0, 0, 0, 0, 3, 4, 5, 6], (3, 4)))
        b = self.write("b.npy", npy_bytes([1, 10, 100, 1000], (4, 1)))
        arrays = [f"{name}={self.folder / name}.npy" for name in ("values", "rows", "columns")]
        saved, loaded = ([word for array in arrays for word in (option, array)] for option in ("--out", "--in"))
        self.bench("run", "bsr_from_dense", "block=1,2", "--in", f"dense={dense}", *saved, "--repeats", 0)
        assert load_npy(self.folder / "rows.npy")[2] == [0, 1, 1, 3]
        self.bench("run", "bsr_mm", *loaded, "--in", f"b={b}", "--out", f"d={self.folder / 'd.npy'}", "--repeats", 0)
        assert load_npy(self.folder / "d.npy") == ("<f4", (3, 1), [2100, 0, 6543])
