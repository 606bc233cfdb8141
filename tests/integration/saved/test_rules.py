"""A pipeline is the one saved query that writes."""

from tests.harness import refused
from tests.integration.builds.support import build
from tests.integration.saved.support import apply, publish, time_passes


def test_a_run_that_trips_a_rule_saves_nothing(db, bot):
    build(bot, "CREATE TABLE total (amount numeric)")
    sql, into = "SELECT amount FROM sale", {"kind": "pipeline", "target_table": "work.total"}
    publish(db, bot, sql, schedule="@hourly", **into)
    apply(db, more='[rules.large]\ntable = "work.total"\nwhen = "new.amount > 10"')
    assert refused(bot.refresh_pipeline("q"), "approval_required")["rules"] == ["large"]
    bot.resume_query("q")
    time_passes(db)
    db.run_due()
    assert bot.rows("TABLE work.total") == []
    apply(db, more='[rules.large]\ntable = "work.total"\nwhen = "new.amount > 1000"')
    assert bot.refresh_pipeline("q")["row_count"] > 0
