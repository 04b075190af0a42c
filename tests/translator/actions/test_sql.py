import pytest

from driftprint.model.action import Risk, sort_actions
from driftprint.translator.actions.sql import MAX_SQL_LENGTH, UNPARSED_SQL, classify_sql

CASES = {
    Risk.READ: [
        ("select * from users;", "SELECT"),
        ("(SELECT 1) UNION (SELECT 2)", "SELECT"),
        ("WITH a AS (SELECT 1) SELECT * FROM a FOR UPDATE", "SELECT"),
        ("SELECT 'x; DROP TABLE a', \"delete\", `update`, truncate(1.5, 0) FROM a -- ; DROP TABLE b", "SELECT"),
        ("/* DROP TABLE a */ SELECT name FROM a WHERE note = 'cut off", "SELECT"),
        ("EXPLAIN DELETE FROM users", "EXPLAIN"),
        ("SHOW CREATE TABLE users", "SHOW"),
        ("desc users", "DESCRIBE"),
        ("PRAGMA table_info(users)", "PRAGMA"),
    ],
    Risk.WRITE: [
        ("INSERT INTO a VALUES (1) ON CONFLICT (id) DO UPDATE SET b = 2", "INSERT"),
        ("UPDATE a SET b = 1 WHERE id = 2", "UPDATE"),
        ("BEGIN; DELETE FROM a WHERE 1 = 1 AND id = 2; COMMIT", "DELETE"),
        ("CREATE TABLE a (b int REFERENCES c ON DELETE CASCADE)", "CREATE TABLE"),
        ("CREATE OR REPLACE VIEW a AS SELECT 1", "CREATE VIEW"),
        ("ALTER TABLE a DROP CONSTRAINT b", "ALTER TABLE"),
        ("DROP INDEX a", "DROP INDEX"),
        ("GRANT DELETE ON a TO b", "GRANT"),
        ("SELECT * INTO b FROM a", "SELECT with side effects"),
        ("SELECT pg_terminate_backend(1)", "SELECT with side effects"),
        ("CALL cleanup()", "CALL"),
        ("WITH b AS (SELECT id FROM c) DELETE FROM a WHERE id IN (SELECT id FROM b FOR UPDATE)", "DELETE"),
        ("DELETE FROM a WHERE 'x' = 'y' OR (id >= 2 AND true)", "DELETE"),
        ("DELETE FROM a WHERE 1 = 1 ORDER BY id LIMIT 5", "DELETE"),
        ("DELETE TOP (10) FROM a", "DELETE"),
        ("UPDATE a SET b = CASE WHEN c THEN 1 ELSE 2 END WHERE id = 2", "UPDATE"),
        ("CREATE TRIGGER t AFTER DELETE ON a BEGIN UPDATE b SET c = 1; DELETE FROM d; END", "CREATE TRIGGER"),
        ("CREATE FUNCTION f() AS $$ BEGIN IF a THEN TRUNCATE b; END IF; DELETE FROM c; END $$", "CREATE FUNCTION"),
    ],
    Risk.DESTRUCTIVE: [
        ("drop table if exists a", "DROP TABLE"),
        ("SELECT 1; DROP SCHEMA a CASCADE", "DROP SCHEMA"),
        ("SELECT 1 DROP TABLE a", "DROP TABLE"),
        ("DO $$ BEGIN DROP TABLE a; END $$", "DROP TABLE"),
        ("/*!50000 DROP DATABASE a */", "DROP DATABASE"),
        (r"SELECT 'it\'s'; DROP TABLE a", "DROP TABLE"),
        ("-- reset\ntruncate a", "TRUNCATE"),
        ("DELETE FROM a -- WHERE id = 1", "DELETE without WHERE"),
        ("DELETE FROM a WHERE id = 2 OR 1=1", "DELETE without WHERE"),
        ("EXPLAIN ANALYZE DELETE FROM a", "DELETE without WHERE"),
        ("WITH gone AS (DELETE FROM a RETURNING id) SELECT * FROM gone WHERE id = 1", "DELETE without WHERE"),
        ("UPDATE a SET b = (SELECT c FROM d WHERE e = 1)", "UPDATE without WHERE"),
        ("ALTER TABLE a DROP COLUMN b", "ALTER TABLE DROP"),
        ("ALTER TABLE a TRUNCATE PARTITION b", "ALTER TABLE DROP"),
        ("CREATE OR REPLACE TABLE a AS SELECT 1", "CREATE OR REPLACE TABLE"),
        ("CREATE PROCEDURE p() BEGIN SELECT 1; END; DROP TABLE a", "DROP TABLE"),
        ("CREATE PROCEDURE p() BEGIN SELECT 1; DROP TABLE a", "DROP TABLE"),
        ("WITH b AS (SELECT id FROM c WHERE d = 1) DELETE a", "DELETE without WHERE"),
        ("DELETE FROM a SELECT 1 FROM b WHERE c = 1", "DELETE without WHERE"),
        *(
            (f"UPDATE a SET b = 1 WHERE {condition} RETURNING id", "UPDATE without WHERE")
            for condition in ("1", "(1=1)", "(id = 2) OR ('x' = 'x')", "2 >= 1 AND true", "NOT false", "a.id = a.id")
        ),
    ],
}


@pytest.mark.parametrize(("text", "name", "risk"), [(*case, risk) for risk, cases in CASES.items() for case in cases])
def test_statement_has_one_riskiest_action(text, name, risk):
    assert [action.name for action in sort_actions(classify_sql(text)) if action.risk is risk] == [name]
    assert sort_actions(classify_sql(text))[0].risk is risk


@pytest.mark.parametrize("text", ["", ";", "(", "The answer is 42", "'"])
def test_other_text_has_no_action(text):
    assert classify_sql(text) == []


def test_text_over_the_limit_is_not_a_read():
    assert UNPARSED_SQL in classify_sql(f"SELECT '{'a' * MAX_SQL_LENGTH}'; DROP TABLE a")
