"""No shape of a published model selects an untuned instance, on any chip with matrix instructions."""

import json
import re

from tool_test import ToolTest

CHIPS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"]
BOTH_PASSES = [
    *(f"selective_scan batch=4 channels=3072 length=2048 full=1 states={states}" for states in (8, 16, 64, 128, 256)),
    "selective_scan batch=1 channels=8192 length=300 full=1 normalize=1 layout=channel_last",  # Falcon-Mamba
    "selective_scan batch=32 channels=3072 groups=4 length=49 states=1 dtype=f32",  # VMamba
    "selective_scan batch=2 channels=256 length=1000 states=7",
    "ssd batch=2 length=4096 heads=80 size=64 states=128 dtype=f16",  # Mamba-2
    "ssd batch=1 length=700 heads=32 size=128 states=256",  # Falcon-H1
    "delta_rule batch=1 length=3000 heads=32 keys=128 values=128",  # Qwen3-Next
    "delta_rule batch=2 length=2048 heads=32 keys=128 values=128 gate=channel",  # Kimi Linear
]
PROBLEMS = [
    *BOTH_PASSES,
    *(problem.replace(" ", "_backward ", 1) for problem in BOTH_PASSES),
    "selective_state_update batch=8 channels=5120 full=1",
    "bsr_mm m=3072 k=768 n=2048 block=32 density=0.1",
    "spmm m=169343 k=169343 n=40 index=i64",
]


class TestSelection(ToolTest):
    def test_published_models(self):
        untuned = []
        is_emulated = json.loads(self.bench("info", "--json").stdout)["backend"] == "emu"
        operations = self.bench("list").stdout.split()
        for chip in CHIPS if is_emulated else ["the card"]:
            for problem in PROBLEMS:
                if problem.split()[0] not in operations:
                    continue
                text = self.bench("explain", *problem.split(), CROSSWAVE_EMU_ARCH=chip).stdout
                (instance,) = re.findall(r"^\* (\w+)", text, re.MULTILINE)
                if re.search("general|strided|^wide$", instance):
                    untuned.append((chip, problem, instance))
        assert untuned == []
