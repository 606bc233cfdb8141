from tests.harness import EVERYTHING, ok, refused
from tests.integration.writes.conftest import counts, refused_undo, round_trip
from tests.previews import unnamed


def test_cascades_are_previewed_counted_and_undone(teams):
    teams.bot()
    change = round_trip(teams, "DELETE FROM team")
    assert (change["row_count"], counts(change["cascades"])) == (4, [("DELETE", "member", 2), ("UPDATE", "room", 1)])
    assert unnamed(change["cascades"][1]["rows"]) == [
        {"key": {"id": 5}, "before": {"team": 1}, "after": {"team": None}}
    ]
    assert round_trip(teams, "UPDATE team SET id = 2")["row_count"] == 4


def test_set_default_and_cascades_of_cascades(teams):
    teams.create(
        """INSERT INTO member VALUES (0, NULL);
           CREATE TABLE desk (owner int DEFAULT 0 REFERENCES member ON DELETE SET DEFAULT);
           CREATE TABLE badge (member int REFERENCES member ON DELETE CASCADE);
           INSERT INTO desk VALUES (10), (11), (0); INSERT INTO badge VALUES (10), (10)"""
    )
    teams.bot()
    assert round_trip(teams, "DELETE FROM team")["row_count"] == 8


def test_self_references_cycles_and_deferred_constraints(db):
    db.create(
        """CREATE TABLE node (id int PRIMARY KEY, parent int REFERENCES node ON DELETE CASCADE ON UPDATE CASCADE);
           INSERT INTO node VALUES (1, 3), (2, 1), (3, 2), (4, 4), (5, 4);
           CREATE TABLE shop (id int PRIMARY KEY, manager int NOT NULL);
           CREATE TABLE staff (id int PRIMARY KEY, shop int NOT NULL REFERENCES shop ON DELETE CASCADE);
           INSERT INTO shop VALUES (1, 1); INSERT INTO staff VALUES (1, 1);
           ALTER TABLE shop ADD FOREIGN KEY (manager) REFERENCES staff DEFERRABLE INITIALLY DEFERRED"""
    )
    bot = db.bot()
    change = round_trip(db, "DELETE FROM node WHERE id = 1")
    assert (counts(change["statements"]), counts(change["cascades"])) == (
        [("DELETE", "node", 1)],
        [("DELETE", "node", 2)],
    )
    round_trip(db, "UPDATE node SET id = id + 10")
    round_trip(db, "UPDATE node SET id = 9 WHERE id = 4")
    round_trip(db, "DELETE FROM shop")
    round_trip(db, "INSERT INTO shop VALUES (2, 2); INSERT INTO staff VALUES (2, 2)")
    assert "foreign key" in refused(bot.propose("INSERT INTO shop VALUES (2, 2)"), "database_error")["message"]


def test_a_cascade_needs_the_scope_to_allow_it(teams):
    for member, room in (("", EVERYTHING), (EVERYTHING, 'update = ["id"]'), (f'{EVERYTHING}\nwhere = "id = 10"',) * 2):
        bot = teams.bot({"team": EVERYTHING, "member": member, "room": room.replace("10", "5")})
        assert "11" not in str(refused(bot.propose("DELETE FROM team"), "out_of_scope"))
    refused(teams.bot({"team": EVERYTHING}).propose("DELETE FROM team"), "out_of_scope")
    teams.bot({"public.*": EVERYTHING, "member": f'{EVERYTHING}\nwhere = "team = 1"'})
    round_trip(teams, "DELETE FROM team")
    refused(teams.agent("bot").propose("UPDATE team SET id = 2"), "out_of_scope")


def test_a_cascade_does_not_pass_row_level_security(teams):
    teams.execute("ALTER TABLE member ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON member USING (id = 10)")
    refused(teams.bot().propose("DELETE FROM team"), "out_of_scope")


def test_a_gate_applies_to_a_cascade(teams):
    bot = teams.bot({"public.*": EVERYTHING, "room": f"{EVERYTHING}\ngate = true"})
    refused(bot.confirm_write(ok(bot.propose("DELETE FROM team"))["pending_id"]), "approval_required")


def test_a_cascade_into_a_table_newer_than_the_policy_is_refused(teams):
    bot = teams.bot()
    change = bot.write("INSERT INTO team VALUES (2)")
    teams.create("CREATE TABLE flag (team int REFERENCES team ON DELETE CASCADE); INSERT INTO flag VALUES (1), (2)")
    assert "public.flag" in refused(bot.propose("DELETE FROM team WHERE id = 1"), "out_of_scope")["message"]
    assert "public.flag" in refused_undo(teams, change, "out_of_scope")["message"]


def test_an_undo_does_not_cascade_to_rows_added_since(teams):
    bot = teams.bot()
    for sql, number in (("INSERT INTO team VALUES (2)", 2), ("UPDATE team SET id = 3 WHERE id = 1", 3)):
        change = bot.write(sql)
        teams.execute("INSERT INTO member VALUES (%s, %s)", 20 + number, number)
        assert [(row["table"], row["key"]) for row in refused_undo(teams, change)["conflicts"]] == [
            ("public.member", {"id": 20 + number})
        ]


def test_an_undo_does_not_take_back_a_row_that_has_found_another_parent(teams):
    change = teams.bot().write("DELETE FROM team")
    teams.execute("INSERT INTO team VALUES (2); UPDATE room SET team = 2")
    assert refused_undo(teams, change)["conflicts"][0]["columns"] == ["team"]
