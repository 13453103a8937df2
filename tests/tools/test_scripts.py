import json
import os
import runpy
import subprocess
import sys

from support import ROOT, ToolTest

# Stands in for crosswave-bench on a GPU. It fails on the case with m=8192, and offers two instances for the rest.
FAKE_BENCH = f"""#!{sys.executable}
import json, os, signal, sys
print(*sys.argv[1:], file=open(sys.argv[0] + ".calls", "a"))
if sys.argv[1] == "info" and "AMD" in os.environ:
    print(json.dumps(dict(backend="rocm", device="B", architecture=os.environ["AMD"], peers=["hipsparse"])))
elif "layout=nn" in sys.argv and "INTERRUPT" in os.environ:
    os.kill(os.getppid(), signal.SIGINT)
elif sys.argv[1] == "info":
    print(json.dumps({{"backend": "cuda", "device": 'Card "A"', "peers": ["cublaslt"]}}))
elif "m=8192" in sys.argv:
    sys.exit("out of memory")
else:
    for name, us in ("slow", 30), ("fast", 20):
        baseline = 40 if "--baseline" in sys.argv else None
        print(json.dumps(dict(instance=name, us=us, baseline_us=baseline, workspace_bytes=0, verified=True)))
"""


class Sweep(ToolTest):
    def sweep(self, *arguments, status=0, **environment):
        bench = self.write("bench", FAKE_BENCH.encode())
        bench.chmod(0o755)
        command = [
            sys.executable,
            ROOT / "scripts/sweep.py",
            "--bench",
            bench,
            "--out",
            self.folder / "out",
            *arguments,
        ]
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | environment)
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def results(self):
        return [json.loads(line) for line in (self.folder / "out").read_text().splitlines()]

    def test_a_line_has_the_fixed_fields_and_the_fastest_instance(self):
        self.sweep("--only", "gemm.4096", "--commit", "abc")
        expected = {"case": "gemm.4096", "device": 'Card "A"', "commit": "abc", "instance": "fast", "us": 20}
        expected |= {"baseline": "cublaslt", "baseline_us": 40, "workspace_bytes": 0, "verified": True}
        self.assertEqual(self.results(), [expected])

    def test_earlier_cases_are_kept_and_a_failed_one_stops_nothing(self):
        self.sweep("--only", "gemm.skinny")
        self.assertIn("out of memory", self.sweep("--only", "gemm.8192", "--only", "gemm.nn", status=1).stdout)
        self.assertEqual([line["case"] for line in self.results()], ["gemm.skinny", "gemm.nn"])

    def test_a_peer_from_a_file(self):
        peer = self.write("peer.py", b"def microseconds(arguments, library):\n    return len(arguments)\n")
        self.sweep("--only", "gemm.4096", "--peer", f"cublaslt={peer}")
        self.assertEqual(self.results()[0]["baseline_us"], 4)
        self.write("peer.py", b"import a_package_that_is_not_installed\n")
        self.assertIn("is absent", self.sweep("--only", "gemm.4096", "--peer", f"cublaslt={peer}").stdout)

    def test_a_peer_that_crashes_costs_only_its_own_figure(self):
        peer = self.write("peer.py", b"import os\nos._exit(1)\n")
        self.sweep("--only", "gemm.4096", "--peer", f"cublaslt={peer}")
        self.assertEqual([(line["us"], line["baseline_us"]) for line in self.results()], [(20, None)])

    def test_an_interrupted_sweep_keeps_what_it_finished(self):
        done = self.sweep("--only", "gemm.4096", "--only", "gemm.nn", status=130, INTERRUPT="1")
        self.assertIn("[2/2] gemm.nn", done.stdout)
        self.assertEqual([line["case"] for line in self.results()], ["gemm.4096"])

    def test_an_amd_card_gets_its_own_peers_and_fp8_type(self):
        peer = self.write("peer.py", b"def microseconds(arguments, library):\n    return len(arguments[0])\n")
        globs = [
            f"--only={glob}" for glob in ("gemm.portable", "moe.gemm", "quant.w4a16.m1", "quant.fp8", "spmv.graph")
        ]
        self.assertNotIn("bar", self.sweep(*globs, "--peer", f"pytorch={peer}", AMD="gfx942").stdout)
        self.assertEqual(
            [(line["case"], line["baseline"], line["baseline_us"]) for line in self.results()],
            [
                ("moe.gemm", "pytorch", len("gemm")),
                ("quant.w4a16.m1", "pytorch", len("gemm")),
                ("quant.fp8", "pytorch", len("scaled_gemm")),
                ("spmv.graph", "hipsparse", 40),
            ],
        )
        calls = (self.folder / "bench.calls").read_text()
        self.assertIn("dtype=e4m3fnuz", calls)
        self.assertNotIn("--instance", calls)

    def test_a_file_that_is_not_ours_is_left_alone(self):
        for text, words in [(b"notes\n", "does not hold"), (b'{"case": "x", "device": "B"}\n', "another card")]:
            self.write("out", text)
            self.assertIn(words, self.sweep("--only", "gemm.4096", status=2).stderr)
            self.assertEqual((self.folder / "out").read_bytes(), text)


class IsaCheck(ToolTest):
    def faults(self, *assembly, spilled=0, promises=3):
        kernel = runpy.run_path(str(ROOT / "scripts/isa-report.py"))["Kernel"]
        return " ".join(kernel("", "", spilled_bytes=spilled, assembly=list(assembly), promises=promises).faults())

    def test_each_promise_can_fail(self):
        self.assertEqual(self.faults("v_mfma_f32_16x16x16_f16 a[0:3]", "global_store_dword v0"), "")
        self.assertIn("no matrix instruction", self.faults("FFMA R0, R1, R2, R3", "@P0 STG.E [R2], R0"))
        self.assertIn("scratch", self.faults("HMMA.16816.F32 R0", spilled=8))
        self.assertEqual(self.faults("FFMA R0", spilled=8, promises=0), "")
        self.assertIn("no body", self.faults("s_trap 2", "s_endpgm", promises=0))
        self.assertIn("no body", self.faults("MOV R1, c[0x0][0x28]", "BPT.TRAP 0x1", promises=0))
        self.assertIn("waits for each", self.faults("HGMMA.64x64x16.F32 R24, gsb0", "HGMMA.64x64x16.F32 R24, gsb0"))


class Layers(ToolTest):
    def check(self, *folder):
        command = [sys.executable, ROOT / "scripts/check-layers.py", *folder]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1 if done.stderr else 0)
        return done.stderr

    def test_the_sources_keep_the_rules(self):
        self.assertEqual(self.check(), "")

    def test_each_rule_can_fail(self):
        for name, line, words in [
            ("tile/a.hpp", '#include "dispatch/table.hpp"', "tile lies below dispatch"),
            ("ops/norm/a.hip", '#include "ops/ssm/problem.hpp"', "two families"),
            ("ops/norm/a.cpp", '#include "ops/norm/../ssm/problem.hpp"', "from src/"),
            ("python/a.cpp", '#include "dispatch/table.hpp"', "public headers alone"),
            ("dispatch/a.cpp", "#include <cuda_runtime.h>", "names a vendor"),
            ("tile/a.hpp", "#if defined(__gfx942__)", "names a vendor"),
        ]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path = self.write(name, line.encode())
            self.assertIn(words, self.check(self.folder))
            path.unlink()
