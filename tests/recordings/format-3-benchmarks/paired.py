from egoqa.api import Clip, Sample, Task


class Paired(Task):
    name = "paired"

    def load(self, source, split):
        video = Clip(str(source.data / "short.mp4"), name="video 1")
        still = Clip(str(source.data / "tall.mp4"), span=(0.1, 0.1), name="image 1")
        return [Sample("1", "Is image 1 in video 1?", ("yes", "no"), "B", clip=video, other_clips=(still,))]
