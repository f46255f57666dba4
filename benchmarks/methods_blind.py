"""What EgoCross's options give away, from its question files alone.

python benchmarks/methods_blind.py DATA
"""

import statistics
import sys
from pathlib import Path

from egoqa import api
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.data.splits import load_split
from egoqa.harness.engine.baselines import learn_baselines
from egoqa.harness.methods.blind import RULES, credit

FILLERS = {"1.50s", "3.25s", "7.50s", "12.50s"}


def main(data: Path) -> None:
    task, source = api.load_task("egocross"), api.Source(data)
    support, test = (load_split(task, source, split) for split in ("support", "test"))
    picks = learn_baselines(task, source, [*support, *test], shuffled=False, watcher=Watcher()).picks
    domains = sorted({sample.domain for sample in support})
    print("Each support question left out in turn:", *domains, "all")
    for rule in RULES:
        parts = [*([sample for sample in support if sample.domain == domain] for domain in domains), support]
        print(rule, *(f"{statistics.fmean(credit(picks[s.id][rule], s.answer) for s in part):.1%}" for part in parts))
    industry = [sample for sample in test if sample.domain == "industry"]
    print(
        f"Sorted options in industry: {sum(list(s.options) == sorted(s.options) for s in industry)} of {len(industry)}"
    )
    timing = [sample for sample in industry if sample.type == "action temporal localization"]
    filled = [sample for sample in timing if len(FILLERS.intersection(sample.options)) == 3]
    odd = [(s, next(a for a, text in zip(s.letters, s.options, strict=True) if text not in FILLERS)) for s in filled]
    favoured = statistics.fmean(credit(picks[sample.id]["text"], letter) for sample, letter in odd)
    print(f"Three fillers in {len(filled)} of {len(timing)}; the text rule picks the fourth option in {favoured:.0%}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
