import gzip
import json
import zlib
from pathlib import Path

from tool_test import ToolTest

PROBLEM = ["gemm", "m=40", "n=24", "k=32", "dtype=f32"]
OTHER_PROBLEM = ["gemm", "m=41", "n=24", "k=32", "dtype=f32"]


def tuning_text(*entries, version=1):
    """Written from the manual, and not by the library."""
    body = "".join("\t".join(map(str, entry)) + "\n" for entry in entries)
    return f"crosswave-tuning {version}\n{body}end {zlib.crc32(body.encode()):08x}\n"


class TuningTest(ToolTest):
    def setUp(self):
        super().setUp()
        info = json.loads(self.bench("info", "--json").stdout)
        self.backend = info["backend"]
        self.card = (info["architecture"], info["compute_units"])
        self.file = self.folder / "card.tuning"
        lines = self.bench("explain", *PROBLEM).stdout.splitlines()[1:]
        self.untuned = next(line.split()[1] for line in lines if line.startswith("*"))
        self.other = next(line.split()[0] for line in lines if " cost " in line and not line.startswith("*"))
        self.refusing = next(line.split()[0] for line in lines if " refuses: " in line)

    def entry(self, instance, card=None):
        return (*(card or self.card), "gemm", "f32 batch=1 m=40 n=24 k=32 b.fastest=-2", instance)

    def chosen(self, problem=PROBLEM):
        done = self.bench("run", *problem, "--verify", "--json", "--repeats", 0, CROSSWAVE_TUNING_FILE=str(self.file))
        return json.loads(done.stdout)["instance"]

    def tune(self, *arguments, **options):
        return self.bench("tune", *arguments, "--out", self.file, **options)


class Loading(TuningTest):
    def test_an_entry_chooses_for_its_problem_and_layout_alone(self):
        self.file.write_text(tuning_text(self.entry(self.other)))
        assert self.chosen() == self.other
        assert self.chosen(OTHER_PROBLEM) == self.untuned
        assert self.chosen([*PROBLEM, "layout=nn"]) == self.untuned

    def test_an_instance_that_is_gone_or_refuses_leaves_the_choice_to_the_library(self):
        for instance in ["gone", self.refusing]:
            self.file.write_text(tuning_text(self.entry(instance)))
            assert self.chosen() == self.untuned

    def test_other_cards_entries_do_not_apply(self):
        architecture, units = self.card
        ours = (*self.card, "gone_operation", "any problem", "any")
        self.file.write_text(tuning_text(ours, self.entry(self.other, (architecture, units + 1))))
        assert self.chosen() == self.untuned

    def test_a_file_survives_an_editor(self):
        text = tuning_text(self.entry(self.other))
        for edited in ["\ufeff" + text, text.replace("\n", "\r\n"), text.replace("\n", " \n\n"), text.rstrip()]:
            self.file.write_bytes(edited.encode())
            assert self.chosen() == self.other

    def test_a_damaged_or_foreign_file_is_refused_with_the_cause(self):
        good = tuning_text(self.entry(self.other))
        for text, words in [
            ("", "is not a tuning file"),
            ('{"gemm": 1}', "is not a tuning file"),
            (good[: good.index("end ")], "is cut short"),
            (good.replace("m=40", "m=48"), "checksum"),
            (good + good, 'line 4 follows the "end" line'),
            (tuning_text(self.entry(self.other)[1:]), "line 2 must be"),
            (tuning_text(self.entry(self.other), version=2), "has version 2"),
            (tuning_text(self.entry(self.other, ("gfx1", 7))), "is for other cards, such as gfx1 with 7 compute units"),
            (good + " " * 2**24, "over the limit of 16 MiB"),
        ]:
            self.file.write_text(text)
            message = self.bench("info", status=2, CROSSWAVE_TUNING_FILE=str(self.file)).stderr
            assert words in message
            assert str(self.file) in message
        for path in [self.folder, self.folder / "missing"]:
            assert "cannot be read" in self.bench("info", status=2, CROSSWAVE_TUNING_FILE=str(path)).stderr

    def test_problems_keep_the_names_that_stored_files_know_them_by(self):
        named = set()
        for line in (Path(__file__).parent / "problem_names.tsv").read_text().splitlines():
            words, name = line.split("\t")
            done = self.bench("explain", *words.split(), status=None)
            if "there is no operation" not in done.stderr:  # in a build of some families
                assert done.stdout.partition("\n")[0] == name, done.stderr
                named.add(name.split()[0])
        assert named == {line.split()[0] for line in self.bench("list").stdout.splitlines()}


class Tuning(TuningTest):
    def test_the_file_is_as_the_manual_describes_it_and_keeps_its_other_entries(self):
        foreign = self.entry("any", ("a_chip", 7))
        self.file.write_text(tuning_text(foreign, self.entry("replaced")))
        self.tune(*PROBLEM, "--instance", self.other)
        assert self.file.read_text() == tuning_text(foreign, self.entry(self.other))

    def test_it_may_make_the_file_that_the_environment_names(self):
        self.tune(*PROBLEM, "--instance", self.other, CROSSWAVE_TUNING_FILE=str(self.file))
        assert self.chosen() == self.other

    def test_a_list_keeps_what_came_before_a_bad_line(self):
        lines = ["\ufeff# mine", " ".join(PROBLEM) + "  # a layer", "", "\t".join(OTHER_PROBLEM), "gemm depth=3"]
        problems = self.write("problems.txt", "\r\n".join(lines).encode())
        done = self.tune("--problems", problems, "--instance", self.other, status=2)
        assert "[2/3] gemm m=41" in done.stdout
        assert "gemm depth=3: " in done.stderr
        assert [self.chosen(), self.chosen(OTHER_PROBLEM)] == [self.other] * 2

    def test_a_list_is_read_however_it_was_saved(self):
        text = f"{' '.join(PROBLEM)} # première couche\n{' '.join(OTHER_PROBLEM)}\n"
        for data in [text.encode("utf-16"), text.replace("\n", "\r").encode("latin-1"), gzip.compress(text.encode())]:
            done = self.tune("--problems", self.write("problems", data), "--instance", self.other)
            assert "[2/2] gemm m=41" in done.stdout

    def test_a_link_is_written_through(self):
        self.file.symlink_to(self.write("shared.tuning", tuning_text().encode()))
        self.tune(*PROBLEM, "--instance", self.other)
        assert (self.folder / "shared.tuning").read_text() == tuning_text(self.entry(self.other))

    def test_only_timings_choose_among_instances(self):
        assert "only timings" in self.tune(*PROBLEM, "--repeats", 0, status=2).stderr
        if self.backend == "emu":
            assert "only timings" in self.tune(*PROBLEM, status=2).stderr
            assert not self.file.exists()
        else:
            timed = [json.loads(line) for line in self.tune(*PROBLEM, "--json").stdout.splitlines()]
            assert self.chosen() in [min(timed, key=lambda line: line["us"])["instance"], self.untuned]

    def test_bad_requests_are_refused_and_write_nothing(self):
        for arguments, words in [
            ([], "needs an operation"),
            (["--problems", self.folder / "missing"], "cannot read"),
            (["--problems", self.folder], "cannot read"),
            (["--problems", "/dev/zero"], "over the limit of 16 MiB"),
            (["--problems", self.write("empty.txt", b"# none\n")], "lists no problem"),
            (["gemm", "m=0"], "nothing to tune"),
            ([*PROBLEM, "--instance", self.refusing], "refuses"),
        ]:
            assert words in self.tune(*arguments, status=2).stderr
            assert not self.file.exists()

    def test_a_file_of_another_kind_is_not_replaced(self):
        self.file.write_text("my notes")
        assert "not a tuning file" in self.tune(*PROBLEM, "--instance", self.other, status=2).stderr
        assert self.file.read_text() == "my notes"
