"""The Codabench leaderboard's zip."""

import json
import zipfile
from pathlib import Path

from egoqa.errors import EgoqaError
from egoqa.harness.core.files import read_rows, replacing
from egoqa.harness.core.sample import id_text
from egoqa.harness.runs.record import Run
from egoqa.tasks.egocross.taxonomy import DOMAINS
from egoqa.tasks.submissions import filler_letter, listed, require_submittable

MEMBER = "predictions.json"


def write_submission(run: Run, template: Path, out: Path, allow_missing: bool, filler: str | None) -> list[str]:
    """Returns the ids of the questions without an answer, which are blank or hold the filler."""
    require_submittable(run, "egocross", ("test",), out, (".zip",))
    filler = filler_letter(filler, "ABCD")

    rows = read_rows(template)
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict) or not {"id", "question_id", "dataset"} <= row.keys():
            raise EgoqaError(f"{template}: row {number} needs id, question_id and dataset; is this the template?")
    ids = [id_text(row["id"]) for row in rows]
    records = {record.id: record for record in run.records}
    if len(set(ids)) < len(ids):
        raise EgoqaError(f"{template}: id {next(name for name in ids if ids.count(name) > 1)} is repeated")
    if extra := sorted(records.keys() - set(ids)):
        raise EgoqaError(f"{template}: has no row for the run's questions {listed(extra)}")
    for name, row in zip(ids, rows, strict=True):
        if name in records and DOMAINS.get(str(row["dataset"])) != records[name].domain:
            raise EgoqaError(
                f"{template}: id {name} is from {row['dataset']}, but is {records[name].domain} in the run"
            )
    missing = [name for name in ids if name not in records or records[name].status == "error"]
    if missing and not allow_missing:
        raise EgoqaError(
            f"{len(missing)} of {len(ids)} questions are missing or failed: {listed(missing)}. "
            "Finish the run, or pass --allow-missing to leave them blank"
        )

    answers = {name: records[name].prediction if name in records else None for name in ids}
    filled = [row | {"answer": answers[name] or filler} for name, row in zip(ids, rows, strict=True)]
    if odd := [name for name, answer in answers.items() if answer not in (None, "A", "B", "C", "D")]:
        raise EgoqaError(f"the predictions for {listed(odd)} are not letters from A to D")
    with replacing(out) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        # ZipInfo's fixed date makes the same run give the same bytes.
        member = zipfile.ZipInfo(MEMBER)
        member.external_attr = 0o644 << 16
        archive.writestr(member, json.dumps(filled, indent=2), zipfile.ZIP_DEFLATED)
    return [name for name in ids if not answers[name]]
