"""What a dry run found."""

from msgspec import to_builtins

from egoqa.cache.keys import Json
from egoqa.harness.core.plural import counted
from egoqa.harness.engine.dry_run import DryRun, seed_matters
from egoqa.harness.report.summary import evidence_rates
from egoqa.harness.report.usage import expenses
from egoqa.harness.runs.record import in_order


class Estimate:
    """The calls that are not in the cache. Those whose keys are in `seen` are left out, and the others added to it."""

    def __init__(self, dry: DryRun, seen: set[str]) -> None:
        new = in_order(call for call in dry.new_calls if call.key not in seen)
        seen.update(new)
        models = dict.fromkeys(model for model, _ in dry.misses)
        hosted = [(model, new[job.key]) for model, job in dry.misses if not model.provider.local and job.key in new]
        self.run, self.at_least = dry.run, not dry.saw_every_call
        self.expenses = expenses(new.values(), dry.prices)
        self.billed = expenses((call for _, call in hosted), dry.prices)
        self.unpriced = [m.name for m, _ in hosted if m.provider.vendor and not dry.prices.knows(m.name)]
        self.new_calls = len(new)
        self.cached_calls = sum(call.phase.is_model_call for call in dry.run.calls.values()) - len(new)
        self.evidence = evidence_rates(dry.run)
        self.assumptions = list(dict.fromkeys(text for model in models if (text := model.provider.assumption())))
        self.remarks = list(dry.run.header.remarks)
        if submitted := new.keys() & {key for m in models for key in m.provider.submitted(m.store, m.identity)}:
            calls = counted(len(submitted), "call")
            self.remarks.insert(0, f"Already in a batch job, and billed even if not collected: {calls}.")

    def to_json(self) -> Json:
        header = self.run.header
        return {
            **to_builtins(self.expenses),
            "settings": header.settings,
            "adapter": header.adapter,
            "uses_support": header.uses_support,
            "frames": header.frames,
            "n": len(self.run.records),
            "cached_calls": self.cached_calls,
            "new_calls": self.new_calls,
            "new_usd": self.expenses.usd,
            "hosted_usd": self.billed.usd,
            "known_hosted_usd": self.billed.known_usd,
            "unpriced": sorted(set(self.unpriced)),
            "unpriced_calls": len(self.unpriced),
            "at_least": self.at_least,
            "seed_matters": seed_matters(self.run),
            "evidence": to_builtins(self.evidence),
            "seconds": None,
            "assumptions": self.assumptions,
            "remarks": self.remarks,
        }
