from egoqa.api import Answer, Clip, Method, Sample, Task, read_reply


class Lenient(Task):
    name = "lenient"

    def load(self, source, split):
        clip = Clip(str(source.data / "short.mp4"))
        return [Sample(f"{split}{n}", f"Where is {n}?", ("far", "near", "here"), "C", clip=clip) for n in range(2)]

    def is_correct(self, prediction, sample, usual):
        return usual or prediction == "B"


class Twice(Method):
    def request(self, prefix, sample, prompts):
        prompts = prompts.using(temperature=0.7)
        replies = yield [prompts.request(prefix.messages, prompts.question(sample))] * 2
        return Answer(read_reply(replies[-1], sample.options))
