"""The model of large_frames.py. It answers at once and reads no frame, so that filling the cache is quick."""

from egoqa.api import Backend, Provider, Response


class Replies(Backend):
    def complete(self, jobs):
        yield [(job, Response("The hands show it. " * 20 + "\nFinal Answer: A")) for job in jobs]


class Instant(Provider):
    local = True

    def identify(self, store, known, online):
        return {"model": "instant"}

    def open(self, context):
        return Replies()
