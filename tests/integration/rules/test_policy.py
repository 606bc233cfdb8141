"""What apply makes of `rules`."""

import psycopg
import pytest

from tests.harness import ok
from tests.integration.rules.conftest import LARGE, rule
from tests.integration.rules.test_judging import GIVE, PAYMENTS

HIDING = {"public.customer": 'update = ["credit"]\nhide = ["risk"]'}
FUNCTIONS = """CREATE FUNCTION risk_of(int) RETURNS int STABLE LANGUAGE sql
                   AS 'SELECT risk FROM customer WHERE id = $1';
               CREATE FUNCTION noisy() RETURNS int LANGUAGE sql AS 'SELECT 1';
               CREATE OPERATOR @@@ (RIGHTARG = int, FUNCTION = risk_of)"""


def refusal(db, *arguments, **named):
    with pytest.raises(psycopg.Error) as error:
        db.apply_policy(db.policy(*arguments, **named))
    return error.value.diag.message_primary


def test_a_rule_that_would_let_an_agent_probe_is_refused(shop):
    shop.execute(FUNCTIONS)
    for keys, words in {
        'when = "new.credit > old.risk"': "reads public.customer.risk, which bot can't see",
        'total = "old.risk"\nper_day = 1': "customer.risk",
        "when = \"new::text LIKE '%1%'\"": "customer.risk",
        "when = \"to_jsonb(old)->>'risk' = '1'\"": "customer.risk",
        'when = "new.credit > (SELECT max(risk) FROM customer)"': "subquery",
        'when = "new.credit > risk_of(old.id)"': "calls public.risk_of",
        'when = "new.credit > @@@ old.id"': "calls public.risk_of",
        "when = \"table_to_xml('customer', true, true, '')::text > new.name\"": "calls table_to_xml",
    }.items():
        assert words in refusal(shop, HIDING, more=rule("r", keys)), keys
    masked = {"public.customer": 'update = ["credit"]\nmask = { name = "hash" }'}
    assert "customer.name" in refusal(shop, masked, more=rule("r", "when = \"old.name > 'm'\""))
    bot = shop.bot(HIDING, agent='functions = ["risk_of"]', more=rule("r", 'when = "risk_of(old.id) IS NULL"'))
    assert ok(bot.propose("UPDATE customer SET credit = 1"))["rules"] == ["r"]


def test_probing_through_an_action_or_a_trigger_is_refused_and_an_agent_that_never_writes_the_table_is_not(shop):
    shop.create(f"{PAYMENTS} {GIVE}")
    risky = rule("r", 'when = "new.credit > old.risk"')
    assert "can't see" in refusal(shop, {"public.payment": "insert = true"}, more=risky)
    assert "can't see" in refusal(shop, {}, agent='actions = ["give"]', more=risky)
    shop.bot({"public.store": "insert = true", "public.customer": 'hide = ["risk"]'}, more=risky)
    shop.bot(HIDING, write="none", more=risky)


def test_a_faulty_rule_is_refused_by_its_key(shop):
    shop.execute(f"{FUNCTIONS}; CREATE VIEW listing AS TABLE customer")
    for section, words in {
        rule("r", 'when = "new.credt > 1"'): "rules.r.when: column",
        rule("r", 'when = "credit > 1"'): "rules.r.when: column",
        rule("r", 'when = "new.credit"'): "boolean",
        rule("r", 'when = "true) OR (true"'): "rules.r.when: syntax error",
        rule("r", 'when = "true; SELECT 1"'): "one expression",
        rule("r", 'when = "true ORDER BY 1"'): "one expression",
        rule("r", "when = \"new.ctid = '(0,1)'\""): "system or virtual column",
        rule("r", 'when = "noisy() > 1"'): "VOLATILE",
        rule("r", 'total = "sum(new.credit)"\nper_day = 1'): "rules.r.total: aggregate",
        rule("r", 'total = "new.credit"'): "both total and per_day",
        rule("r", 'total = "1"\nper_day = 1\nrows = 1'): "two rules",
        rule("r", 'total = "1"\nper_day = nan'): "rules.r.per_day",
        rule("r", "refuse = true\napprovals = 2"): "refuses",
        rule("r", "approvals = 0"): "rules.r.approvals must be between 1 and 100",
        rule("r", 'approvers = ["bot"]'): "is an agent",
        rule("r", 'approvers = ["nobody"]'): "no role nobody",
        rule("r", "approvers = []"): "empty list",
        rule("r", 'agents = ["bto"]'): "no agent bto",
        rule("r", "agents = []"): "empty list",
        rule("r", "", "*"): "not a pattern",
        rule("r", "", "listing"): "not an ordinary table",
        rule("r", "", "custmer"): "no table",
        f"[rules.r]\n{LARGE}": "needs a table",
        "[rules.r]": "needs a table, or rows",
    }.items():
        assert words in refusal(shop, more=section), section


def test_apply_warns_of_too_few_approvers_and_a_second_apply_changes_nothing(shop):
    policy = shop.policy(more=rule("large", f"{LARGE}\napprovals = 2") + rule("day", 'total = "1"\nper_day = 0.1'))
    assert shop.apply_policy(policy)["warnings"] == [
        "The rule large needs 2 to approve for bot, and besides the administrator only carol can."
    ]
    assert shop.apply_policy(policy)["changes"] == []
