from tests.harness import EVERYTHING, ok, refused
from tests.integration.calls.conftest import done, finish
from tests.previews import unnamed

HELPER = '[agents.helper]\nperson = "bob"\nwrite = "confirm"\n[agents.helper.tables.job]\nupdate = true'


def names(session):
    return {tool["name"] for tool in ok(session.list_tools())["tools"]}


def test_confirm_mode_saves_nothing_until_the_confirm(jobs):
    bot = jobs.bot()
    proposal = ok(bot.propose_write("Close the first job", finish(), 1))
    assert unnamed(proposal["statements"][0]["rows"]) == [
        {"key": {"id": 1}, "before": {"status": "open"}, "after": {"status": "done"}}
    ]
    assert (proposal["state"], proposal["expected_rows"], proposal["warnings"], done(jobs)) == ("waiting", 1, [], 0)
    change = ok(bot.confirm_write(proposal["pending_id"]))
    assert (change["row_count"], done(jobs)) == (1, 1)
    assert bot.confirm_write(proposal["pending_id"]) == change
    assert ok(bot.check_proposal(proposal["pending_id"]))["undo_id"] == change["undo_id"]
    undone = ok(bot.undo_write(change["undo_id"]))
    assert (undone["row_count"], done(jobs), bot.undo_write(change["undo_id"])) == (1, 0, undone)
    assert refused(bot.confirm_write(proposal["pending_id"]), "not_waiting")["state"] == "undone"


def test_a_new_proposal_cancels_the_last_in_confirm_mode(jobs):
    bot = jobs.bot()
    first, second = (ok(bot.propose(finish(n)))["pending_id"] for n in (1, 2))
    refused(bot.confirm_write(first), "not_waiting")
    assert [(p["pending_id"], p["state"]) for p in ok(bot.list_proposals())["proposals"]] == [
        (second, "waiting"),
        (first, "cancelled"),
    ]
    assert ok(bot.cancel_proposal(second))["state"] == "cancelled"
    refused(bot.confirm_write(second), "not_waiting")


def test_review_mode_needs_an_approver(jobs):
    bot, carol = jobs.bot(write="review"), jobs.login("carol")
    proposal = ok(bot.propose(finish()))
    refused(bot.confirm_write(proposal["pending_id"]), "approval_required")
    refused(bot.approve_write(proposal["pending_id"], proposal["preview_id"]), "not_permitted")
    assert carol.all("SELECT agent, person, summary, sql FROM countersign.pending_proposals") == [
        ("bot", "alice", "A test", finish())
    ]
    refused(carol.approve_write(proposal["pending_id"], proposal["pending_id"]), "not_found")
    change = ok(carol.approve(proposal))
    assert (done(jobs), ok(bot.check_proposal(proposal["pending_id"]))["state"]) == (1, "committed")
    assert ok(carol.undo_write(change["undo_id"]))["row_count"] == 1


def test_the_sixth_waiting_proposal_is_refused_until_one_is_rejected(jobs):
    bot = jobs.bot(write="review")
    waiting = [ok(bot.propose(finish(n)))["pending_id"] for n in range(1, 6)]
    refused(bot.propose(finish(6)), "queue_full")
    assert [
        row[0] for row in jobs.login("carol").all("SELECT pending_id FROM countersign.pending_proposals")
    ] == waiting
    ok(jobs.login("carol").reject_write(waiting[0], "Not this one"))
    assert [ok(bot.check_proposal(waiting[0]))[field] for field in ("state", "note")] == ["rejected", "Not this one"]
    ok(bot.propose(finish(6)))


def test_a_proposal_expires_without_anything_running(jobs):
    for mode, wait in (("confirm", "00:30:00"), ("review", "1 day")):
        proposal = ok(jobs.bot(write=mode).propose(finish()))
        assert (
            jobs.value(
                "SELECT date_trunc('minute', expires_at - created_at + '1s')::text FROM countersign.pending_proposals"
            )
            == wait
        )
        jobs.execute("UPDATE countersign.proposals SET expires_at = now()")
        assert (
            refused(jobs.login("carol").approve_write(proposal["pending_id"], proposal["preview_id"]), "not_waiting")[
                "state"
            ]
            == "expired"
        )


def test_direct_mode_commits_what_is_small_and_undoable(jobs):
    bot = jobs.bot(write="direct")
    assert (ok(bot.propose(finish()))["state"], done(jobs)) == ("committed", 1)
    assert ok(bot.propose("UPDATE job SET status = 'done'"))["state"] == "waiting"
    jobs.execute("REVOKE INSERT ON job FROM alice")
    assert ok(bot.propose("DELETE FROM job WHERE id = 2"))["state"] == "waiting"


def test_a_gate_needs_an_approver_in_any_mode_and_even_if_added_later(jobs):
    early = ok(jobs.bot().propose(finish()))
    bot = jobs.bot({"job": f"{EVERYTHING}\ngate = true"}, write="direct")
    for proposal in (early, ok(bot.propose(finish()))):
        refused(bot.confirm_write(proposal["pending_id"]), "approval_required")
    assert done(jobs) == 0


def test_more_than_bulk_rows_needs_allow_bulk(jobs):
    bot = jobs.bot()
    pending_id = ok(bot.propose("UPDATE job SET status = 'done' WHERE id <= 6"))["pending_id"]
    refused(bot.confirm_write(pending_id), "bulk_not_allowed")
    refused(bot.confirm_write(pending_id, None), "bulk_not_allowed")
    assert ok(bot.confirm_write(pending_id, allow_bulk=True))["row_count"] == 6


def test_a_proposal_holds_only_a_few_writing_statements(jobs):
    bot = jobs.bot(write_rows=9)
    for sql in (
        "TRUNCATE job",
        "DROP TABLE job",
        "SELECT 1",
        f"{finish()}; COMMIT",
        f"BEGIN; {finish()}",
        "CALL anything()",
    ):
        refused(bot.propose(sql), "statement_not_allowed")
    refused(bot.propose(";".join([finish()] * 21)), "too_large")
    refused(bot.propose("DELETE FROM job"), "too_many_rows")


def test_list_tools_gives_what_the_caller_may_use_now(jobs):
    reading = {"list_tools", "whoami", "describe_schema", "run_sql", "explain_sql", "check_proposal"}
    reading |= {"export_csv", "fetch_export", "revoke_export"}
    assert names(jobs.bot(write="none")) == reading
    refused(jobs.agent("bot").propose(finish()), "not_permitted")
    assert names(jobs.bot()) - names(jobs.bot(write="review")) == {"confirm_write"}
    assert "approve_write" in names(jobs.login("carol")) - names(jobs.agent("bot"))


def test_whoami_gives_the_person_the_budget_and_the_instructions(jobs):
    bot = jobs.bot(top='instructions = "Be brief."', agent='instructions = "Only jobs."')
    bot.write(finish())
    me = ok(bot.whoami())
    assert (me["person"], me["write"], me["instructions"]) == ("alice", "confirm", "Be brief.\n\nOnly jobs.")
    assert (me["limits"]["read_rows"], me["budget_left"]["writes_per_hour"]) == (500, 199)


def test_an_agent_reaches_only_its_own_work(jobs):
    bot, helper = jobs.bot(more=HELPER), jobs.agent("helper")
    change, waiting = bot.write(finish()), ok(bot.propose(finish(2)))["pending_id"]
    for reply in (
        helper.check_proposal(waiting),
        helper.confirm_write(waiting),
        helper.cancel_proposal(waiting),
        helper.undo_write(change["undo_id"]),
        helper.check_proposal("no id"),
    ):
        refused(reply, "not_found")
    assert ok(helper.list_proposals())["proposals"] == []


def test_a_new_agent_of_an_old_name_is_a_stranger_to_its_work(jobs):
    change = jobs.bot().write(finish())
    jobs.apply_policy('approvers = ["carol"]')
    bot = jobs.bot()
    refused(bot.check_proposal(change["pending_id"]), "not_found")
    refused(bot.undo_write(change["undo_id"]), "not_found")
    ok(jobs.login("carol").undo_write(change["undo_id"]))


def test_an_approver_for_one_agent_sees_nothing_of_another(jobs):
    bot = jobs.bot(more=HELPER.replace("[agents.helper.", 'approvers = ["erin"]\n[agents.helper.'))
    erin, ours, theirs = jobs.login("erin"), ok(bot.propose(finish())), ok(jobs.agent("helper").propose(finish(2)))
    for view in ("pending_proposals", "ai_activity_log"):
        assert erin.all(f"SELECT DISTINCT agent FROM countersign.{view}") == [("helper",)]
    refused(erin.approve_write(ours["pending_id"], ours["preview_id"]), "not_found")
    refused(jobs.login("dana").dry_run(ours["pending_id"]), "not_permitted")
    ok(erin.approve(theirs))


def test_approving_ones_own_agent_can_be_forbidden(jobs):
    alice = jobs.login("alice")
    proposal = ok(
        jobs.bot(write="review", agent='approvers = ["alice"]', top="self_approval = false").propose(finish())
    )
    refused(alice.approve(proposal), "not_permitted")
    jobs.bot(write="review", agent='approvers = ["alice"]')
    ok(alice.approve(proposal))
