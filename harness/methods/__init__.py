"""Methods decide what a model is asked."""

from egoqa.harness.core.plugins import Registry

METHODS = Registry(
    "method",
    {
        "zero-shot": "egoqa.harness.methods.base:Method",
        "icl": "egoqa.harness.methods.icl:InContext",
        "rd": "egoqa.harness.methods.reflective:ReflectiveDialogue",
        "verify": "egoqa.harness.methods.verify:Verify",
        "pairwise": "egoqa.harness.methods.pairwise:Pairwise",
        "locate": "egoqa.harness.methods.locate:Locate",
        "similar": "egoqa.harness.methods.similar:Similar",
        "route": "egoqa.harness.methods.route:Router",
    },
)
