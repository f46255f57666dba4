"""Finding samples that are too long, before any weights are loaded. Nothing is ever cut."""

from egoqa.errors import InputError
from egoqa.harness.core.chat import Video
from egoqa.harness.core.watcher import Watcher
from egoqa.harness.models.hf.counting import DOUBT, TokenCounter
from egoqa.harness.models.hf.encoding import PromptEncoder
from egoqa.harness.models.hf.frames import media
from egoqa.harness.models.hf.loading import Loaded
from egoqa.harness.train.schedule import Chat, TrainingSchedule


def check_lengths(schedule: TrainingSchedule, loaded: Loaded, watcher: Watcher) -> None:
    asked = schedule.recipe.max_length
    if not (limit := min(filter(None, (asked, loaded.context)), default=None)):
        return
    square = schedule.forms[0].prompts.frame_plan.square
    encoder, problems = PromptEncoder(loaded), []
    counter = TokenCounter(encoder)

    def measured(chat: Chat) -> int:
        """Exact wherever that decides whether the chat fits."""
        frames = sum(part.frames if isinstance(part, Video) else 1 for part in media(chat))
        length = counter.count(chat)
        return encoder.encode(chat).length if abs(length - limit) < DOUBT * frames else length

    bound = f"--max-length is {limit:,}" if limit == asked else f"the model's context holds {limit:,}"
    watcher.begin("Measuring lengths", len(schedule.samples))
    for index, sample in enumerate(schedule.samples):
        if (length := max(measured(form.chat(index, 0)) for form in schedule.forms)) > limit:
            problems.append(
                f"question {sample.id} has {length:,} tokens and {bound}; "
                f"lower --max-frames or {'--resolution' if sample.clip and square else '--max-pixels'}"
            )
        watcher.advance()
    watcher.end()
    if problems:
        raise InputError(problems, more="")
