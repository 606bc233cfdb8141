-- What a preview checks besides its rows.

-- The name of the sequence that feeds a column, if it has yet to give out one of these values.
CREATE OR REPLACE FUNCTION countersign_private.sequence_behind(target oid, column_name text, written numeric[]) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    feeding pg_sequence;
    coming numeric;
BEGIN
    FOR feeding IN
        SELECT s.* FROM pg_attribute a LEFT JOIN pg_attrdef f ON f.adrelid = a.attrelid AND f.adnum = a.attnum
        JOIN pg_sequence s ON s.seqrelid IN (
            SELECT refobjid FROM pg_depend WHERE classid = 'pg_attrdef'::regclass AND objid = f.oid
            UNION ALL SELECT pg_get_serial_sequence(target::regclass::text, column_name)::regclass)
        WHERE a.attrelid = target AND a.attname = column_name AND has_table_privilege(s.seqrelid, 'SELECT')
    LOOP
        EXECUTE format('SELECT last_value + is_called::integer * $1::numeric FROM %s', feeding.seqrelid::regclass)
            INTO coming USING feeding.seqincrement;
        IF EXISTS (SELECT FROM unnest(written) AS value WHERE value BETWEEN feeding.seqmin AND feeding.seqmax
                   AND (value - coming) * feeding.seqincrement >= 0) THEN
            RETURN feeding.seqrelid::regclass::text;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;

-- Stores snapshots as a commit would, in a transaction that is rolled back, to find out whether there is the memory.
CREATE OR REPLACE FUNCTION countersign_private.try_saving(agent bigint, snapshots jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    trial uuid := gen_random_uuid();
BEGIN
    INSERT INTO countersign.proposals (id, agent_id, kind, summary, needs_approver, expires_at)
    VALUES (trial, agent, 'write', '', true, now());
    PERFORM countersign_private.save_change(trial, trial, NULL, 0, '{}', 0, snapshots);
END $$;
