"""Which calls go into which batch job, within the service's limits and the budget."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from egoqa.harness.models.base import Job
from egoqa.harness.models.hosted.batch.service import BatchService
from egoqa.harness.models.hosted.meter import Meter
from egoqa.harness.models.hosted.sharing import Round

_AMPLE = 4  # with this many times the worst case to spare, a server's own count needs no trial


@dataclass
class Parcel:
    jobs: list[Job] = field(default_factory=list)
    bytes: int = 0
    tokens: int = 0


def parcels_of(
    jobs: Sequence[Job], shared: Round, service: BatchService, meter: Meter, most_tokens: float
) -> list[Parcel]:
    """What the budget allows now. The rest must wait until these have cost less than they hold."""
    rows = {job.key: meter.demand(job, batch=True) for job in jobs}
    held = {key: meter.held(row) for key, row in rows.items()}
    unmeasured = [job for job in jobs if not meter.measured(rows[job.key].size)]
    if unmeasured and not meter.spending.fits(_AMPLE * sum(held.values())):
        trial = min(unmeasured, key=lambda job: held[job.key])
        if meter.spending.fits(held[trial.key]):
            return [Parcel([trial])]
        jobs = [job for job in jobs if meter.measured(rows[job.key].size)]
    parcels, total = [Parcel()], 0.0
    for group in shared.by_prefix(jobs):
        share = shared.shares[group[0].key]
        cache = service.caches.worst(share)
        if cache is not None and not meter.spending.fits(total + cache + held[group[0].key]):
            cache = None
        total += cache or 0.0
        spared = share.context.size.bytes if share.context and cache is not None else 0
        # A prefix whose calls are in two jobs is paid for twice.
        together = sum(rows[job.key].size.tokens for job in group)
        if share.longest and together <= most_tokens < parcels[-1].tokens + together:
            parcels.append(Parcel())
        for job in group:
            if not meter.affords(rows[job.key], total):
                continue
            total += held[job.key]
            size, last = rows[job.key].size, parcels[-1]
            too_heavy = last.bytes + size.bytes - spared > service.file_bytes
            if too_heavy or len(last.jobs) >= service.file_rows or last.tokens + size.tokens > most_tokens:
                parcels.append(last := Parcel())
            last.jobs.append(job)
            last.bytes, last.tokens = last.bytes + size.bytes - spared, last.tokens + size.tokens
    return [parcel for parcel in parcels if parcel.jobs]
