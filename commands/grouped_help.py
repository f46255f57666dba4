"""Help that lists a command's many options under headings."""

import click

HEADINGS = {
    "Common options": "model data method method-option out limit domain type split dry-run show budget yes",
    "Frames": "max-frames fps max-pixels resolution frames-by frames-model embed timestamps video video-input "
    "pixel-grid min-pixels skip-damaged",
    "Examples and dialogues": "support-data support-size support-frames shuffle-support classify icl-timestamps "
    "dialogues dialogue-tokens dialogue-keep dialogue-frames dialogue-answer-tokens reflection-tokens "
    "dialogue-temperature",
    "Prompts and replies": "protocol prompts trust max-tokens temperature thinking seed answer-by shuffles vote "
    "follow-up-tokens",
    "Scoring": "judge reader clean update-answers",
    "Hosted models": "base-url api-key-env media-resolution batch flex context-cache concurrency rpm timeout prices",
    "Local models": "adapter dtype device batch-size reuse workers ray-address",
    "The cache": "cache offline revision",
    "Output": "by format json help",
}


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        given = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        left = {max(param.opts, key=len)[2:]: record for param in given if (record := param.get_help_record(ctx))}
        groups = {heading: [left.pop(n) for n in names.split() if n in left] for heading, names in HEADINGS.items()}
        for heading, records in (groups | {"Other options": list(left.values())}).items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
