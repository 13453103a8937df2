"""What release 0.1.0 wrote still opens whole.

tests/data/bench/0.1.0.tuning is from its `crosswave-bench tune` on the emulator, with an entry for each line of
problem_names.tsv. 0.1.0.jsonl holds lines of its sweep's results.
"""

import json
import runpy

from tool_test import ROOT, ToolTest

TUNING = ROOT / "tests/data/bench/0.1.0.tuning"
RESULTS = ROOT / "tests/data/bench/0.1.0.jsonl"


def entries_of(path):
    return [line.split("\t") for line in path.read_text().splitlines()[1:-1]]


class Tuning(ToolTest):
    def test_every_entry_chooses_its_instance_on_its_card_and_other_cards_are_told(self):
        info = json.loads(self.bench("info", "--json", CROSSWAVE_EMU_ARCH="gfx942").stdout)
        environment = {"CROSSWAVE_TUNING_FILE": str(TUNING), "CROSSWAVE_EMU_ARCH": "gfx942"}
        card = [info["architecture"], str(info["compute_units"])]
        ours = [entry[2:] for entry in entries_of(TUNING) if entry[:2] == card and entry[2] in info["operations"]]
        if not ours:
            assert "is for other cards" in self.bench("info", status=2, **environment).stderr
        lines = (ROOT / "tests/tools/problem_names.tsv").read_text().splitlines()
        words_by_name = dict(reversed(line.split("\t")) for line in lines)
        for operation, problem, instance in ours:
            with self.subTest(operation):
                explained = self.bench("explain", *words_by_name[f"{operation} {problem}"].split(), **environment)
                assert f"\n* {instance} " in explained.stdout

    def test_a_new_entry_leaves_all_the_others(self):
        copy = self.write("card.tuning", TUNING.read_bytes())
        self.bench("tune", "gemm", "m=3", "--instance", "general", "--repeats", 0, "--out", copy)
        assert [entry for entry in entries_of(copy) if " m=3 " not in entry[3]] == entries_of(TUNING)
        assert len(entries_of(copy)) == len(entries_of(TUNING)) + 1


class SweepResults(ToolTest):
    def test_they_are_read_and_written_back_unchanged_through_a_link(self):
        sweep = runpy.run_path(str(ROOT / "scripts/sweep.py"))
        results = sweep["read_results"](RESULTS, "NVIDIA H100 80GB HBM3")
        assert results["gemm.4096"]["baseline"] == "cublaslt"
        link = self.folder / "link"
        link.symlink_to("results.jsonl")
        sweep["write_results"](link, results)
        assert link.is_symlink()
        assert (self.folder / "results.jsonl").read_text() == RESULTS.read_text()
