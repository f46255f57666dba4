"""What the runs of earlier releases lack or mean otherwise. Each module is named for the run format that it reads.

A run keeps these marks when it is saved again in today's format, so the modules go by its header's fields.
"""

from egoqa.cache.keys import Json


def upgraded(header: Json, run_format: int) -> Json:
    """The content of a run.json, with the fields that were added since it was written."""
    added: Json = {}
    if run_format == 1:  # these were its methods with examples
        added["uses_support"] = header["settings"]["method"] in ("icl", "rd")
    if run_format <= 2:
        added["frame_rules"] = 1
    if "own_scorer" not in header:  # up to the first runs in format 3, only a remark said so
        remarks = header.get("remarks", ())
        added["own_scorer"] = any(text.startswith("Answers are marked right or wrong by a rule") for text in remarks)
    return header | added
