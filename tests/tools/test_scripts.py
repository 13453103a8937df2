import json
import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import matrix_busy
import pytest
from tool_test import ROOT, ToolTest

sys.path.append(str(ROOT / "scripts"))  # for the modules that the scripts share
ISA_REPORT = runpy.run_path(str(ROOT / "scripts/isa-report.py"))

# What the fake programs share. Each writes down when it begins and ends a step.
STEPS = """
import json, os, signal, sys, time
def step(name):
    def note(event):
        with open(os.environ["STEPS"], "a") as file:
            print(os.getpid(), event, name, file=file)
    note("begin")
    time.sleep(0.05)
    note("end")
"""

# Stands in for crosswave-bench on a GPU. It fails on the case with m=8192, and offers two instances for the rest.
# The case with layout=nn meets the trouble that TROUBLE names, at the step that WHEN names.
FAKE_BENCH = f"""#!{sys.executable} -S
{STEPS}
print(*sys.argv[1:], file=open(sys.argv[0] + ".calls", "a"))
if sys.argv[1] == "info" and "AMD" in os.environ:
    print(json.dumps(dict(backend="rocm", device="B", architecture=os.environ["AMD"], peers=["hipsparse"])))
elif sys.argv[1] == "info":
    print(json.dumps({{"backend": "cuda", "device": 'Card "A"', "peers": ["cublaslt"]}}))
elif "m=8192" in sys.argv:
    sys.exit("out of memory")
else:
    for name in "prepare", "time", "finish":
        step(name)
        if "layout=nn" in sys.argv and name == os.environ.get("WHEN") and not os.path.exists(sys.argv[0] + ".met"):
            open(sys.argv[0] + ".met", "w")
            exec(os.environ["TROUBLE"])
        if name != "finish":
            print("waiting", flush=True)
            input()
    for name, us in ("slow", 30), ("fast", 20):
        baseline = 40 if "--baseline" in sys.argv else None
        print(json.dumps(dict(instance=name, us=us, baseline_us=baseline, workspace_bytes=0, verified=True)))
"""

FAKE_PEER = f"""{STEPS}
def warm_up(arguments, library):
    step("prepare")
def microseconds(arguments, library):
    print("waiting")
    step("time")
    return 50
"""
THREE_CASES = ["gemm.4096", "gemm.nn", "gemm.skinny"]
ONE_WAVE = [*(f"--only={name}" for name in THREE_CASES), "--jobs=3"]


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
        environment["STEPS"] = str(self.write("steps", b""))
        (self.folder / "bench.met").unlink(missing_ok=True)
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=os.environ | environment)
        for process, _, _ in self.steps():
            assert not os.path.exists(f"/proc/{process}")
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def steps(self):
        return [line.split() for line in (self.folder / "steps").read_text().splitlines()]

    def results(self):
        return [json.loads(line) for line in (self.folder / "out").read_text().splitlines()]

    def test_a_line_has_the_fixed_fields_and_the_fastest_instance(self):
        self.sweep("--only", "gemm.4096", "--commit", "abc")
        expected = {"case": "gemm.4096", "device": 'Card "A"', "commit": "abc", "instance": "fast", "us": 20}
        expected |= {"baseline": "cublaslt", "baseline_us": 40, "workspace_bytes": 0, "verified": True}
        assert self.results() == [expected]

    def test_earlier_cases_are_kept_and_a_failed_one_stops_nothing(self):
        self.sweep("--only", "gemm.skinny")
        assert "out of memory" in self.sweep("--only", "gemm.8192", "--only", "gemm.nn", status=1).stdout
        assert [line["case"] for line in self.results()] == ["gemm.skinny", "gemm.nn"]

    def test_a_peer_from_a_file(self):
        peer = self.write("peer.py", b"def microseconds(arguments, library):\n    return len(arguments)\n")
        self.sweep("--only", "gemm.4096", "--peer", f"cublaslt={peer}")
        assert self.results()[0]["baseline_us"] == 4
        self.write("peer.py", b"import a_package_that_is_not_installed\n")
        assert "is absent" in self.sweep("--only", "gemm.4096", "--peer", f"cublaslt={peer}").stdout

    def test_a_peer_that_crashes_costs_only_its_own_figure(self):
        peer = self.write("peer.py", b"import os\nos._exit(1)\n")
        self.sweep("--only", "gemm.4096", "--peer", f"cublaslt={peer}")
        assert [(line["us"], line["baseline_us"]) for line in self.results()] == [(20, None)]

    def test_a_wave_is_timed_one_at_a_time_between_all_preparing_and_all_finishing(self):
        done = self.sweep(*ONE_WAVE, "--peer", f"cublaslt={self.write('peer.py', FAKE_PEER.encode())}")
        steps = self.steps()
        assert [name for _, _, name in steps] == ["prepare"] * 12 + ["time"] * 12 + ["finish"] * 6
        assert [event for _, event, name in steps if name == "time"] == ["begin", "end"] * 6
        assert [(line["case"], line["baseline_us"]) for line in self.results()] == [(name, 50) for name in THREE_CASES]
        assert re.search(r"(?s)prepared in .* timed in .* its peer prepared .*the sweep took", done.stdout)

    def test_one_job_runs_one_process_at_a_time(self):
        self.sweep("--only=gemm.nn", "--jobs=1", "--peer", f"cublaslt={self.write('peer.py', FAKE_PEER.encode())}")
        assert [name for _, _, name in self.steps()][::2] == ["prepare", "time", "finish", "prepare", "time"]

    def test_a_case_that_fails_beside_others_runs_alone_and_only_lack_of_memory_is_excused(self):
        for when in "prepare", "time", "finish":
            for trouble, status in ("sys.exit('out of memory')", 0), ("os.kill(os.getpid(), signal.SIGTERM)", 1):
                self.write("out", b"")
                assert (
                    "gemm.nn: trying alone" in self.sweep(*ONE_WAVE, status=status, WHEN=when, TROUBLE=trouble).stdout
                )
                assert [line["case"] for line in self.results()] == THREE_CASES
                assert len({process for process, _, _ in self.steps()[-6:]}) == 1

    def test_a_case_that_hangs_costs_only_itself(self):
        done = self.sweep(*ONE_WAVE, "--timeout=5", status=1, WHEN="time", TROUBLE="time.sleep(600)")
        assert "gemm.nn: failed: no answer in 5 s" in done.stdout
        assert [line["case"] for line in self.results()] == ["gemm.4096", "gemm.skinny"]

    def test_an_interrupted_sweep_keeps_what_it_finished_and_leaves_no_process(self):
        for when, ending, jobs in ("prepare", "SIGINT", 3), ("time", "SIGTERM", 3), ("time", "SIGINT", 1):
            trouble = f"os.kill(os.getppid(), signal.{ending}); time.sleep(600)"
            self.sweep(*ONE_WAVE, f"--jobs={jobs}", status=130, WHEN=when, TROUBLE=trouble)
        assert [line["case"] for line in self.results()] == ["gemm.4096"]

    def test_an_amd_card_gets_its_own_peers_and_fp8_type(self):
        peer = self.write("peer.py", b"def microseconds(arguments, library):\n    return len(arguments[0])\n")
        globs = [
            f"--only={glob}" for glob in ("gemm.portable", "moe.gemm", "quant.w4a16.m1", "quant.fp8", "spmv.graph")
        ]
        assert "bar" not in self.sweep(*globs, "--peer", f"pytorch={peer}", AMD="gfx942").stdout
        assert [(line["case"], line["baseline"], line["baseline_us"]) for line in self.results()] == [
            ("moe.gemm", "pytorch", len("gemm")),
            ("quant.w4a16.m1", "pytorch", len("gemm")),
            ("quant.fp8", "pytorch", len("scaled_gemm")),
            ("spmv.graph", "hipsparse", 40),
        ]
        calls = (self.folder / "bench.calls").read_text()
        assert "dtype=e4m3fnuz" in calls
        assert "--instance" not in calls

    def test_a_file_that_is_not_ours_is_left_alone(self):
        for text, words in [(b"notes\n", "does not hold"), (b'{"case": "x", "device": "B"}\n', "another card")]:
            self.write("out", text)
            assert words in self.sweep("--only", "gemm.4096", status=2).stderr
            assert (self.folder / "out").read_bytes() == text


class IsaCheck(ToolTest):
    def faults(self, *assembly, spilled=0, promises=3):
        kernel = ISA_REPORT["Kernel"]
        return " ".join(kernel("", "", spilled_bytes=spilled, assembly=list(assembly), promises=promises).faults())

    def test_each_promise_can_fail(self):
        assert self.faults("v_mfma_f32_16x16x16_f16 a[0:3]", "global_store_dword v0") == ""
        assert "no matrix instruction" in self.faults("FFMA R0, R1, R2, R3", "@P0 STG.E [R2], R0")
        assert "scratch" in self.faults("HMMA.16816.F32 R0", spilled=8)
        assert self.faults("FFMA R0", spilled=8, promises=0) == ""
        assert "no body" in self.faults("s_trap 2", "s_endpgm", promises=0)
        assert "no body" in self.faults("MOV R1, c[0x0][0x28]", "BPT.TRAP 0x1", promises=0)
        assert "waits for each" in self.faults("HGMMA.64x64x16.F32 R24, gsb0", "HGMMA.64x64x16.F32 R24, gsb0")

    def test_a_frame_counts_if_anything_can_write_it(self):
        used = ISA_REPORT["used_frame_bytes"]
        assert used(36, ["v_writelane_b32 v1, s4, 7", "global_store_dword v0"]) == 0
        for access in (
            "scratch_store_b32 off, v1",
            "buffer_store_dword v1, off, s[0:3]",
            "s_mov_b64 s[0:1], src_private_base",
        ):
            assert used(36, [access]) == 36


class BarrierCheck(ToolTest):
    # Two waves. Each writes its own words, and reads the other's.
    START = ("v_lshlrev_b32_e32 v1, 2, v0", "v_xor_b32_e32 v2, 0x100, v1")
    WRITE, READ = "ds_write_b32 v1, v3", "ds_read_b32 v3, v2"
    SYNC = ("s_waitcnt lgkmcnt(0)", "s_barrier")

    def faults(self, *assembly):
        kernel = ISA_REPORT["Kernel"]
        return " ".join(kernel("", "", 0, 0, [*self.START, *assembly, "s_endpgm"], threads=128, wave_size=64).faults())

    def test_an_access_on_the_wrong_side(self):
        write, read, sync = self.WRITE, self.READ, self.SYNC
        assert self.faults(write, *sync, read, *sync, write) == ""
        assert "between instructions 7 (ds_read_b32" in self.faults(write, *sync, *sync, read, write)
        assert "race" in self.faults(*sync, write, read, *sync)
        assert "race" in self.faults(write, *sync, read, "s_cbranch_scc1 2")
        assert self.faults(write, *sync, read, *sync, "s_cbranch_scc1 2") == ""

    def test_addresses_decide(self):
        for read, races in [
            ("ds_read_b32 v3, v1", False),
            ("ds_read_b32 v3, v2 offset:512", False),
            ("ds_read_b32 v3, v1 offset:4", True),
            ("ds_read2st64_b32 v[4:5], v1 offset0:2 offset1:3", False),
            ("ds_load_2addr_stride64_b32 v[4:5], v1 offset1:1", True),
        ]:
            assert ("race" in self.faults(*self.SYNC, self.WRITE, read)) == races, read

    def test_what_only_some_lanes_or_paths_do_is_no_race(self):
        begin, end = "s_and_saveexec_b64 s[0:1], vcc", "s_or_b64 exec, exec, s[0:1]"
        assert self.faults(*self.SYNC, begin, self.WRITE, end, self.READ) == ""
        assert "race" in self.faults(*self.SYNC, begin, end, self.WRITE, self.READ)
        assert self.faults(self.WRITE, "s_cbranch_scc1 6", *self.SYNC, self.READ) == ""

    def test_an_access_in_flight(self):
        shuffle, wait = "ds_bpermute_b32 v4, v1, v4", "s_waitcnt vmcnt(0) lgkmcnt(1)"
        assert "in flight" in self.faults(self.READ, "s_barrier")
        assert "in flight" in self.faults(shuffle, self.READ, wait, "s_barrier")
        assert "in flight" in self.faults(self.READ, "s_cbranch_scc1 5", *self.SYNC)
        assert self.faults(self.READ, shuffle, wait, "s_barrier") == ""

    def test_branches_are_read_from_a_listing(self):
        listing = "\tv_mov_b32 v1, 0x100 // 0100: 0 0\n\ts_cbranch_scc1 65533 // 0108: 0 <k>\n\ts_endpgm // 010C: 0"
        assembly = ISA_REPORT["amd_assembly"](listing)
        assert assembly == ["v_mov_b32 v1, 0x100", "s_cbranch_scc1 0", "s_endpgm"]


class MatrixBusy(ToolTest):
    MFMA = "v_mfma_f32_32x32x8_f16 v[0:15], v[16:17], v[18:19], v[0:15]"

    def test_the_main_loop_leaves_out_rare_branches_but_no_product(self):
        inner = ["s_cbranch_scc1 5", "v_mov_b32 v20, 0", "v_mov_b32 v21, 0", "s_cbranch_scc1 7", self.MFMA]
        assembly = [self.MFMA, "s_nop 0", *inner, "s_cbranch_scc0 2", "s_cbranch_scc0 1", "s_endpgm"]
        assert matrix_busy.main_loop(assembly) == [
            "s_cbranch_scc1 5",
            "s_cbranch_scc1 7",
            self.MFMA,
            "s_cbranch_scc0 2",
        ]
        assert matrix_busy.main_loop([self.MFMA, "s_nop 0", "s_cbranch_scc0 1"]) == []

    def test_a_loop_under_its_bar_fails(self):
        if not shutil.which("llvm-mca-22"):
            pytest.skip("needs scripts/setup.sh isa")
        make = ISA_REPORT["Kernel"]

        def kernel(moves, clang=22):
            assembly = [self.MFMA, *["v_mov_b32 v20, 0"] * moves, "s_cbranch_scc0 0", "global_store_dword v0"]
            name = "attention::PipelinedKernel<T>"
            return make("", "gfx942", assembly=assembly, clang_version=clang, name=name, promises=3)

        assert kernel(2).busy > 0.98
        assert kernel(14).busy == pytest.approx(0.5, abs=0.01)  # 8 cycles of 16
        assert list(kernel(2).faults()) == list(kernel(14, clang=19).faults()) == []
        assert list(kernel(14).faults()) == ["keeps its matrix unit busy for 50% of its main loop, under 72%"]

    def test_a_model_that_never_finishes_gives_no_share(self):
        endless = ["sh", "-c", "while :; do :; done"]
        with mock.patch.object(matrix_busy, "MODEL_SECONDS", 1):
            assert matrix_busy.busy_share([self.MFMA, "s_cbranch_scc0 0"], endless) is None

    def test_older_device_libraries_do_not_lift_the_bars(self):
        version = ISA_REPORT["clang_version"]
        assert version(b"Linker: Debian LLD 22.1.8\0clang version 19.1.7\0Debian clang version 22.1.8\0") == 22

    def test_each_bar_names_a_kernel(self):
        if json.loads(self.bench("info", "--json").stdout)["backend"] != "emu":
            pytest.skip("only the emulator's library holds every kernel")
        library = Path(os.environ["CROSSWAVE_BENCH"]).parents[1] / "lib/libcrosswave.so"
        symbols = subprocess.check_output(["nm", "--demangle", "--no-recurse-limit", library], text=True)
        names = ISA_REPORT["short_name"](symbols)
        assert [bar for bar in matrix_busy.BARS if not re.search(rf"entry<[\du, ]+{bar}", names)] == []


class Configuration(ToolTest):
    def ask(self, *command, **environment):
        script = ["bash", "-c", f'source {ROOT}/scripts/environment.sh && "$@"', "bash", *command]
        return subprocess.check_output(script, text=True, env={**os.environ, **environment}).strip()

    def test_a_rocm_from_pip_is_found_under_its_isolation(self):
        if Path("/opt/rocm").exists():
            pytest.skip("/opt/rocm comes first")
        self.write("rocm-sdk", b'#!/bin/sh\n[ -z "$PYTHONPATH" ] && [ "$*" = "path --root" ] && echo /its/root').chmod(
            0o755
        )
        environment = {"PATH": f"{self.folder}:{os.environ['PATH']}", "PYTHONPATH": "/isolated"}
        assert self.ask("rocm_root", ROCM_PATH="", **environment) == "/its/root"
        assert self.ask("rocm_root", ROCM_PATH="/mine", **environment) == "/mine"

    def test_a_machine_with_a_card_builds_for_that_alone(self):
        if self.ask("toolkit_backend") != "cuda":
            pytest.skip("needs nvcc")

        def targets(asked, cards):
            options = [f"-DCROSSWAVE_ARCHITECTURES={asked}", f"-DCROSSWAVE_EXTRA_ARCHITECTURES={cards}"]
            options += ["-DCROSSWAVE_BUILD_TESTS=OFF", "-DCROSSWAVE_BUILD_TOOLS=OFF", "-DCROSSWAVE_FAMILIES=norm"]
            self.ask("cmake", "-GNinja", "-S", ROOT, "-B", self.folder, "-DCROSSWAVE_BACKEND=cuda", *options)
            header = (self.folder / "generated/platform/chips/build_configuration.hpp").read_text()
            return re.findall(r'CW_BUILT_ARCHITECTURES "(.*)"', header)[0].split(",")

        assert targets("", "sm_90") == ["sm_90a"]
        assert targets("sm_80", "sm_90") == ["sm_80", "sm_90a"]
        assert {"sm_80", "sm_86", "sm_90a", "compute_80"} <= set(targets("all", "sm_90")) == set(targets("", ""))

    def test_a_chip_that_is_not_known_is_refused_by_name(self):
        for backend, chip in ("rocm", "gfx1250"), ("rocm", "gfx1170"), ("rocm", "gfx94"), ("cuda", "sm_75"):
            options = [f"-DCROSSWAVE_BACKEND={backend}", f"-DCROSSWAVE_ARCHITECTURES={chip}"]
            command = ["cmake", "-GNinja", "-S", ROOT, "-B", self.folder, *options]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            assert done.returncode == 1
            assert f"cannot build '{chip}'" in done.stderr


class Layers(ToolTest):
    def check(self, *folder):
        command = [sys.executable, ROOT / "scripts/check-layers.py", *folder]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == (1 if done.stderr else 0)
        return done.stderr

    def test_the_sources_keep_the_rules(self):
        assert self.check() == ""

    def test_each_rule_can_fail(self):
        for name, line, words in [
            ("tile/a.hpp", '#include "dispatch/table.hpp"', "tile lies below dispatch"),
            ("ops/norm/a.hip", '#include "ops/ssm/scan/problem.hpp"', "two families"),
            ("ops/norm/a.cpp", '#include "ops/norm/../ssm/problem.hpp"', "from src/"),
            ("python/a.cpp", '#include "dispatch/table.hpp"', "public headers alone"),
            ("dispatch/a.cpp", "#include <cuda_runtime.h>", "names a vendor"),
            ("tile/a.hpp", "#if defined(__gfx942__)", "names a vendor"),
            ("ops/norm/a.hip", "#ifdef FAST", "names a vendor"),
            ("ops/norm/a.hip", 'auto target = target_of("sm_80");', "names a vendor"),
            ("ops/norm/a.hip", "if (is_amd) return;", "names a vendor"),
            ("ops/norm/a.hip", '#include "platform/nvidia/instructions.hpp"', "a back end's folder"),
        ]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path = self.write(name, line.encode())
            assert words in self.check(self.folder)
            path.unlink()
