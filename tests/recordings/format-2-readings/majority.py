from collections import Counter

from egoqa.api import Answer, Method, read_reply


class Majority(Method):
    def request(self, prefix, sample, prompts):
        prompts = prompts.using(temperature=0.7)
        replies = yield [prompts.request(prefix.messages, prompts.question(sample))] * 3
        votes = Counter(read_reply(reply, sample.options) for reply in replies)
        return Answer(votes.most_common(1)[0][0])
