from egoqa.api import Method, say


class Look(Method):
    def request(self, prefix, sample, prompts):
        seen = yield prompts.request((), say("user", *prompts.media(sample), "Describe it.")).titled("A first look")
        return prompts.request(prefix.messages, prompts.question(sample, lead=seen.text))
