"""Reflective Dialogue with random weights in Qwen3-VL-4B's shape, in bfloat16 on a GPU, against the plain loop.

Run: python benchmarks/gpu_reuse.py --data DIR          (needs 9 GB of temporary disk)
     python benchmarks/gpu_reuse.py --data DIR --small  (the same steps on any machine; its figures mean little)

Random weights leave many tokens nearly tied. To see how often bfloat16 changes a real reply, add
--model Qwen/Qwen3-VL-4B-Instruct.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import torch
from prefix_reuse_common import add_sampling, against_sample, hardware, random_model, timed

from egoqa.harness.models.hf import devices
from egoqa.harness.models.hf.memory import release_memory

ROTATION = {"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20], "mrope_interleaved": True}
TEXT = {
    "num_hidden_layers": 36, "hidden_size": 2560, "num_attention_heads": 32, "num_key_value_heads": 8,
    "head_dim": 128, "intermediate_size": 9728, "vocab_size": 151_936, "rope_parameters": ROTATION,
    "max_position_embeddings": 262_144, "tie_word_embeddings": True,
}  # fmt: skip
VISION = {
    "depth": 24, "hidden_size": 1024, "num_heads": 16, "intermediate_size": 4096, "out_hidden_size": 2560,
    "num_position_embeddings": 2304, "deepstack_visual_indexes": [5, 11, 17],
}  # fmt: skip
SMALL_TEXT = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 1}
SMALL_VISION = {"depth": 2, "hidden_size": 32, "num_heads": 2, "out_hidden_size": 64, "deepstack_visual_indexes": [0]}
CUDA_CONTEXT = 0.5  # GiB of a card that torch cannot use


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True, help="the EgoCross folder")
    parser.add_argument("--model", help="real weights instead of random ones")
    add_sampling(parser, each=5)
    parser.add_argument("--reply", type=int, default=32, help="tokens in every reply")
    parser.add_argument("--card", type=float, default=16, help="GiB that egoqa may use; the plain loop has no cap")
    parser.add_argument("--domain", help="only this domain")
    parser.add_argument("--limit", type=int, help="only the first N questions")
    parser.add_argument("--small", action="store_true", help="two narrow layers, 8 questions, one frame each")
    given = parser.parse_args()
    gpu = torch.cuda.is_available()
    if not gpu and not given.small:
        parser.error("torch finds no CUDA GPU; --small runs on the CPU")
    print(f"{torch.cuda.get_device_name() if gpu else 'no GPU'}, {hardware()}")
    options = {"dtype": "bfloat16", "device": "cuda" if gpu else "cpu"}
    text: dict[str, Any] = TEXT | (SMALL_TEXT | {"intermediate_size": 128, "vocab_size": 4096} if given.small else {})
    vision: dict[str, Any] = VISION | (SMALL_VISION | {"intermediate_size": 64} if given.small else {})
    subset = {"limit": given.limit, "domain": given.domain}
    subset |= {"limit": 8, "max_frames": 1, "domain": "xsports"} if given.small else {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with torch.device(options["device"]):  # a CPU takes minutes to draw so many numbers
            shape = {"text": text, "vision": vision, "dtype": "bfloat16", "sharp": False}
            model = given.model or random_model("qwen3_vl", folder / "model", given.data, **shape)
        release_memory()
        if gpu:
            total = torch.cuda.mem_get_info()[1] / 2**30
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.set_per_process_memory_fraction(min(1.0, (given.card - CUDA_CONTEXT) / total))
            # egoqa plans its groups by the card's own size, which the fraction does not change.
            card = devices.cards("cuda:0")[0]._replace(memory=int(min(given.card, total) * 2**30))
            devices.cards = lambda device: [card]
        rd = timed(folder, model, method="rd", data=given.data, max_tokens=given.reply, **options, **subset)
        print(f"RD: {len(rd.run.records)} questions, {len(rd.calls)} calls, {rd.seconds:.1f} s", flush=True)
        if gpu:
            used, held = torch.cuda.max_memory_allocated() / 2**30, torch.cuda.max_memory_reserved() / 2**30
            print(f"peak memory: {used:.1f} GiB in use, {held:.1f} GiB reserved, on a card of {given.card:g} GiB")
            torch.cuda.set_per_process_memory_fraction(1.0)
        against_sample(rd, model, given, **options)


if __name__ == "__main__":
    main()
