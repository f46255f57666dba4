from itertools import count

import pytest

from egoqa.harness.core.chat import say
from egoqa.harness.models.hosted.tickets import Lease, Tickets
from egoqa.harness.models.openai.backend import OpenAIBatches
from egoqa.harness.report.usage import expenses
from egoqa.harness.runs.record import Call
from kit.caches import names_in
from kit.servers import DROP, AnthropicServer, GeminiServer, OpenAIServer, error
from kit.servers_bench import MODELS, PRO, Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path, monkeypatch)


@pytest.fixture(params=[OpenAIServer, GeminiServer, AnthropicServer])
def server(request):
    with request.param() as running:
        yield running


def leave(bench, server, jobs):
    """Submit, and press Ctrl-C at the first poll."""

    def interrupt(text):
        if text.endswith(("running", "done")):
            raise KeyboardInterrupt

    server.hold_batches = True
    with pytest.raises(KeyboardInterrupt):
        bench.complete(server, jobs, batch=True, on_notice=interrupt)
    server.hold_batches = False


def test_a_batch_gives_the_same_answers_at_half_the_price(bench, server):
    jobs = bench.jobs(8, seed=3, max_tokens=99)
    batched, direct = bench.complete(server, jobs, batch=True), bench.complete(server, jobs)
    assert (len(server.batches), server.requests["chat"]) == (1, 8)
    assert server.requests["delete_file"] == (not isinstance(server, AnthropicServer))
    for label, response in direct.responses.items():
        other = batched.responses[label]
        assert (other.text, other.usage, other.batch, response.batch) == (response.text, response.usage, True, False)
        costs = [bench.prices.cost(MODELS[type(server)], one).total for one in (response, other)]
        assert costs[0] == pytest.approx(2 * costs[1])
    assert not names_in(bench.store.folder, "batches:")


def test_dialogue_turns_do_not_wait_for_a_batch(bench, server):
    outcome = bench.complete(
        server, bench.jobs(2, "d", phase="dialogue") + bench.jobs(2, "j", phase="judge"), batch=True
    )
    assert {label for label, response in outcome.responses.items() if response.batch} == {"j0", "j1"}


@pytest.mark.parametrize("flag", [True, False])
def test_a_rerun_collects_the_job_with_or_without_the_flag(bench, server, flag):
    leave(bench, server, bench.jobs(5))
    outcome = bench.complete(server, bench.jobs(7), batch=flag)
    assert (len(outcome.responses), server.calls, server.requests["chat"]) == (7, 7, 0 if flag else 2)


def test_a_smaller_rerun_leaves_the_other_answers_to_collect(bench, server):
    jobs = bench.jobs(5)
    leave(bench, server, jobs)
    assert len(bench.complete(server, jobs[:2]).responses) == 2
    assert len(bench.complete(server, jobs[2:]).responses) == 3
    assert server.calls == 5 and not names_in(bench.store.folder, "batches:")


@pytest.mark.parametrize("submitted", [True, False])
def test_a_kill_around_the_submission_leads_to_one_job(bench, server, monkeypatch, submitted):
    put = Tickets.put

    def dying(notes, ticket):
        if not ticket.name:
            put(notes, ticket)
        if bool(ticket.name) == submitted:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Tickets, "put", dying)
        bench.complete(server, bench.jobs(4), batch=True)
    assert len(server.batches) == submitted
    assert (len(bench.complete(server, bench.jobs(4), batch=True).responses), len(server.batches)) == (4, 1)


@pytest.mark.parametrize("fault", [DROP, error(503)])
def test_a_lost_reply_to_the_submission_leads_to_one_job(bench, server, fault):
    server.inject(fault, on="create_batch", after=True)
    for route in (
        "list_batches",
        "get_batch",
        "download",
        "start_upload" if isinstance(server, GeminiServer) else "upload",
    ):
        server.inject(fault, on=route)
    assert (len(bench.complete(server, bench.jobs(4), batch=True).responses), len(server.batches)) == (4, 1)


def test_failed_rows_are_retried_alone(bench, server):
    jobs = bench.jobs(5)
    server.fail_row = lambda body: "Question 3?" in str(body)
    outcome = bench.complete(server, jobs, batch=True)
    assert len(outcome.responses) == 4 and "the row failed" in outcome.failures["3"]
    server.fail_row = lambda body: False
    assert list(bench.complete(server, [jobs[3]], batch=True).responses) == ["3"]
    assert [len(batch["rows"]) for batch in server.batches.values()] == [5, 1]


def test_a_job_that_fails_as_a_whole_says_why(bench):
    with OpenAIServer() as server:
        leave(bench, server, bench.jobs(2))
        for batch in server.batches.values():
            batch |= {"status": "failed", "errors": {"data": [{"message": "The file is not valid"}]}}
        assert "The file is not valid" in bench.complete(server, bench.jobs(2), batch=True).failures["1"]


def test_a_job_that_cannot_be_found_is_not_submitted_again_unasked(bench, server):
    leave(bench, server, bench.jobs(2))
    server.batches.clear()
    assert "Use the key that submitted it" in bench.complete(server, bench.jobs(2), batch=True).stopped
    assert len(bench.complete(server, bench.jobs(2), batch=True).failures) == 2
    assert not server.batches
    assert len(bench.complete(server, bench.jobs(2), batch=True).responses) == 2


def test_a_server_without_batches_says_so(bench, server):
    server.inject(error(404), on="create_batch")
    assert "leave out --batch" in bench.complete(server, bench.jobs(2), batch=True).stopped
    assert not server.files and not names_in(bench.store.folder, "batches:")


def test_large_batches_are_split_and_wait_for_room(bench, monkeypatch):
    monkeypatch.setattr(OpenAIBatches, "file_bytes", 5000)
    with OpenAIServer() as server:

        def fill_queue(text):
            if text.startswith("Submitted") and len(server.batches) == 1:
                server.inject(error(429, "limit per day"), on="create_batch")

        outcome = bench.complete(server, bench.jobs(12), batch=True, on_notice=fill_queue)
    assert (len(outcome.responses), server.calls) == (12, 12) and len(server.batches) > 2


@pytest.mark.parametrize("kind", [OpenAIServer, GeminiServer])
def test_a_job_over_the_accounts_queue_is_split_and_a_rerun_remembers(bench, kind):
    with kind() as server:
        server.image_tokens, server.queue_tokens = 255, 1200 if kind is OpenAIServer else 5000
        outcome = bench.complete(server, bench.jobs(14), batch=True)
        assert (len(outcome.responses), server.calls) == (14, 14)
        assert any("queue is full" in notice for notice in outcome.notices)
        again = bench.complete(server, bench.jobs(14, "more"), batch=True)
        assert len(again.responses) == 14 and not any("queue is full" in notice for notice in again.notices)
        server.queue_tokens = 10
        assert "no room for even one call" in bench.complete(server, bench.jobs(3, "last"), batch=True).stopped
    assert not names_in(bench.store.folder, ("batches:", "queue:"))


def test_a_small_job_that_was_rejected_behind_a_large_one_follows_it(bench, monkeypatch):
    monkeypatch.setattr(OpenAIBatches, "file_rows", 6)
    with OpenAIServer() as server:
        server.image_tokens, server.queue_tokens = 255, 1700
        assert len(bench.complete(server, bench.jobs(7), batch=True).responses) == 7
    assert [(len(job["rows"]), job["status"]) for job in server.batches.values()][1:] == [
        (1, "failed"),
        (1, "completed"),
    ]


def test_a_gemini_job_is_no_larger_than_a_first_tier_queue(bench):
    with GeminiServer(keep_bodies=False) as server:
        server.queue_tokens = 5_100_000
        jobs = [bench.job(say("user", f"{n}" + "word " * 700_000), label=str(n)) for n in range(7)]
        outcome = bench.complete(server, jobs, batch=True)
    assert len(outcome.responses) == 7 and [len(job["rows"]) for job in server.batches.values()] == [5, 2]


def test_an_earlier_job_of_the_same_size_is_not_taken_for_a_lost_one(bench):
    with AnthropicServer() as server:
        bench.complete(server, bench.jobs(3, "earlier"), batch=True)
        server.inject(error(503), on="create_batch")
        assert (len(bench.complete(server, bench.jobs(3), batch=True).responses), len(server.batches)) == (3, 2)


def test_a_gemini_batch_uses_caches_where_they_pay_and_they_outlive_the_process(bench):
    jobs = bench.jobs(20, "many", support=5) + bench.jobs(3, "few", support=5)
    with GeminiServer() as server:
        leave(bench, server, jobs)
        assert [cache["ttl"] for cache in server.caches.values()] == ["3600s"]
        outcome = bench.complete(server, jobs, batch=True)
        tokens = server.made[0]["tokens"]
        assert (outcome.total("cached"), outcome.total("cache_created"), server.caches) == (20 * tokens, tokens, {})
        assert outcome.total("storage_hours") > 0 and len(outcome.responses) == 23


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("answered", [1, 10])
def test_rows_that_read_a_cache_cost_what_was_billed_though_the_others_failed(bench, resumed, answered):
    jobs, rows, calls, billed = bench.jobs(20, support=5), count(), [], 0.0
    with GeminiServer() as server:
        server.fail_row = lambda body: answered <= next(rows) < 20
        if resumed:
            leave(bench, server, jobs)
        for left in (20 - answered, 0):
            replies = bench.complete(server, jobs, batch=True).responses
            calls += [Call(j.key, PRO, j.phase, "all", j.label, j.request, replies[j.label]) for j in jobs
                      if j.label in replies]  # fmt: skip
            jobs = [job for job in jobs if job.label not in replies]
            billed += bench.prices.total((PRO, reply) for reply in replies.values())
            assert (len(jobs), expenses(calls, bench.prices).usd) == (left, pytest.approx(billed))


def test_a_batchs_caches_are_renewed_while_it_is_awaited(bench, monkeypatch):
    monkeypatch.setattr(Lease, "due", True)
    with GeminiServer() as server:
        server.hold_batches = True
        bench.complete(
            server,
            bench.jobs(40, support=5),
            batch=True,
            on_notice=lambda text: setattr(server, "hold_batches", "Subm" in text),
        )
        assert server.requests["update_cache"] == 1 and not server.caches


def test_rows_whose_cache_expired_fail_with_advice(bench):
    jobs = bench.jobs(20, support=5)
    with GeminiServer() as server:
        leave(bench, server, jobs)
        server.expire_caches()
        assert "--no-context-cache" in bench.complete(server, jobs, batch=True).failures["0"]
