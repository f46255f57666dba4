"""A dry run as the object that `--dry-run --json` prints."""

from egoqa.cache.keys import Json
from egoqa.harness.core.plural import counted
from egoqa.harness.engine.dry_run import DryRun
from egoqa.harness.engine.seeds import seed_matters
from egoqa.harness.report.evidence import evidence
from egoqa.harness.report.usage import usage
from egoqa.harness.runs.record import in_order


def summarize_estimate(dry: DryRun, seen: set[str]) -> Json:
    """Calls whose keys are in `seen` are left out, and the others are added to it."""
    header = dry.run.header
    new = in_order(call for call in dry.new_calls if call.key not in seen)
    seen.update(new)
    spending = usage(new.values(), dry.prices)
    models = dict.fromkeys(model for model, _ in dry.misses)
    hosted = [(model, new[job.key]) for model, job in dry.misses if not model.provider.local and job.key in new]
    billed = usage((call for _, call in hosted), dry.prices)
    unpriced = [model.name for model, _ in hosted if model.provider.vendor and not dry.prices.knows(model.name)]
    remarks = list(header.remarks)
    if submitted := new.keys() & {key for m in models for key in m.provider.submitted(m.store, m.identity)}:
        remarks.insert(
            0, f"Already in a batch job, and billed even if not collected: {counted(len(submitted), 'call')}."
        )
    return spending | {
        "settings": header.settings,
        "adapter": header.adapter,
        "uses_support": header.uses_support,
        "frames": header.frames,
        "n": len(dry.run.records),
        "cached_calls": sum(call.phase.is_model_call for call in dry.run.calls.values()) - len(new),
        "new_calls": len(new),
        "new_usd": spending["usd"],
        "hosted_usd": billed["usd"],
        "known_hosted_usd": billed["known_usd"],
        "unpriced": sorted(set(unpriced)),
        "unpriced_calls": len(unpriced),
        "at_least": not dry.saw_every_call,
        "seed_matters": seed_matters(dry.run),
        "evidence": evidence(dry.run),
        "seconds": None,
        "assumptions": list(dict.fromkeys(text for model in models if (text := model.provider.assumption()))),
        "remarks": remarks,
    }
