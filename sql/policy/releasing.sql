-- Gets the disposable views of filter_views.sql out of the way of the application's migrations. PostgreSQL won't retype or
-- drop anything that a view uses, so they are dropped first, and rebuilt when an agent next needs them.

-- Drops the views that use any of these tables, functions or types. Gives the number of entries that had some.
CREATE OR REPLACE FUNCTION countersign_private.release(tables oid[], functions oid[] DEFAULT '{}', types oid[] DEFAULT '{}')
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning SET jit = off AS $$
DECLARE
    views text;
    entries bigint;
BEGIN
    -- Whoever builds an entry's views locks its row first. So this waits for views that are half built, and none are
    -- built again before the migration's transaction has ended.
    PERFORM FROM countersign.scope_tables
    WHERE relation::oid = ANY (tables)
       OR id IN (SELECT entry_id FROM countersign.filter_anchors WHERE relation::oid = ANY (tables))
    FOR KEY SHARE;
    SELECT string_agg(DISTINCT v.oid::regclass::text, ', '), count(DISTINCT substring(v.relname FROM '\d+$'))
    INTO views, entries
    FROM (VALUES ('pg_class'::regclass, tables), ('pg_proc', functions), ('pg_type', types)) AS used (catalog, ids)
    JOIN pg_depend d ON d.refclassid = used.catalog AND d.refobjid = ANY (used.ids)
    JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid
    JOIN pg_class v ON v.oid = r.ev_class AND v.relnamespace = 'countersign_scope'::regnamespace AND v.relname ~ '_\d+$';
    IF views IS NOT NULL THEN
        EXECUTE format('DROP VIEW IF EXISTS %s CASCADE', views);
    END IF;
    RETURN entries;
END $$;

-- Whether whoever has logged in could alter or drop such an object, if need be after SET ROLE.
CREATE OR REPLACE FUNCTION countersign_private.may_migrate(owner oid, schema oid) RETURNS boolean
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN pg_has_role(session_user, owner, 'MEMBER')
        OR pg_has_role(session_user, (SELECT nspowner FROM pg_namespace WHERE oid = schema), 'MEMBER');
END $$;

-- The caller's tables that have views on them, or may get some.
CREATE OR REPLACE FUNCTION countersign_private.tables_to_release() RETURNS oid[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT ARRAY(
        SELECT oid FROM pg_class
        WHERE oid IN (SELECT relation FROM countersign.scope_tables UNION SELECT relation FROM countersign.filter_anchors)
          AND countersign_private.may_migrate(relowner, relnamespace))
$$;

CREATE OR REPLACE FUNCTION countersign.release_table(relation regclass) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(session_user, (SELECT relowner FROM pg_class WHERE oid = relation), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('only the owner of %s can release it', relation);
    END IF;
    RETURN jsonb_build_object('ok', true, 'released', countersign_private.release(countersign_private.family(relation)));
END $$;
COMMENT ON FUNCTION countersign.release_table IS
    'Drops the views that would block a migration of this table. They are rebuilt at next use.';

CREATE OR REPLACE FUNCTION countersign.release_tables() RETURNS jsonb
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('ok', true, 'released', countersign_private.release(countersign_private.tables_to_release()))
$$;
COMMENT ON FUNCTION countersign.release_tables IS 'As release_table, for all of the caller''s tables.';

-- Every name that this SQL could hold, and much else. It need not know where strings and comments begin and end.
CREATE OR REPLACE FUNCTION countersign_private.possible_names(statement text) RETURNS name[]
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT word::name
        FROM regexp_split_to_table(lower(statement COLLATE "C"), '[\x01-#%-/:-@[-^`{-~]+') AS word
        UNION SELECT quoted::name FROM string_to_table(statement, '"') AS quoted
        UNION SELECT replace(quoted, E'\x01', '"')::name FROM string_to_table(replace(statement, '""', E'\x01'), '"') AS quoted);
END $$;

CREATE OR REPLACE FUNCTION countersign_private.release_named(names name[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    tables oid[] := ARRAY(
        SELECT unnest(CASE WHEN relhassubclass THEN countersign_private.family(oid) ELSE ARRAY[oid] END) FROM pg_class
        WHERE relname = ANY (names) AND oid >= 16384 AND relpersistence <> 't'
          AND countersign_private.may_migrate(relowner, relnamespace));
    functions oid[] := ARRAY(
        SELECT oid FROM pg_proc
        WHERE proname = ANY (names) AND oid >= 16384 AND countersign_private.may_migrate(proowner, pronamespace));
    types oid[] := ARRAY(
        SELECT unnest(ARRAY[oid, typarray]) FROM pg_type
        WHERE typname = ANY (names) AND oid >= 16384 AND NOT pg_is_other_temp_schema(typnamespace)
          AND typnamespace <> pg_my_temp_schema() AND countersign_private.may_migrate(typowner, typnamespace));
BEGIN
    IF tables || functions || types <> '{}' THEN
        PERFORM countersign_private.release(tables, functions, types);
    END IF;
END $$;

-- Before a command runs, PostgreSQL tells an event trigger only its kind. So what it is about is taken from its text.
-- A name too many costs a rebuild of some views, and a name too few would fail the migration.
CREATE OR REPLACE FUNCTION countersign_private.release_for_command() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement text;
    digest text;
BEGIN
    -- An agent's own builds release what they need to.
    IF session_user = '{{prefix}}_worker' THEN
        RETURN;
    END IF;
    -- Inside a function or a DO block, the command is on the call stack, below this function's own line.
    GET DIAGNOSTICS statement = PG_CONTEXT;
    statement := substring(statement FROM '\n(.*)');
    IF statement ~ '^[^\n;]*?(DROP (VIEW|TABLE)( IF EXISTS)?|ALTER TABLE) countersign(_scope)?\.' THEN
        RETURN;  -- Countersign's own, such as the DROP VIEW of release()
    END IF;
    -- The stack lacks the text of a function in the language SQL, and some commands drop what they don't name.
    IF strpos(upper(statement COLLATE "C"), split_part(TG_TAG, ' ', 1)) = 0
       OR TG_TAG ~ ' (EXTENSION|OWNED|OPERATOR|COLLATION|CONFIGURATION)$' THEN
        PERFORM countersign_private.release(countersign_private.tables_to_release());
        RETURN;
    END IF;
    -- A whole script may be sent as one query. It is then read once, and not for each of its commands.
    statement := coalesce(statement, current_query());
    digest := encode(sha256(textsend(statement)), 'hex');
    IF current_setting('countersign.released_for', true) IS DISTINCT FROM digest THEN
        IF statement ~* '\m(drop|type)\M' THEN
            PERFORM countersign_private.release_named(countersign_private.possible_names(statement));
        END IF;
        PERFORM set_config('countersign.released_for', digest, true);
    END IF;
EXCEPTION WHEN OTHERS THEN
    RAISE WARNING 'Countersign could not release its views: %', SQLERRM;
END $$;

-- It takes a superuser, or what a managed host gives in place of one. The name begins as those of the other triggers do,
-- so that one pattern leaves them all out of a restore.
DO $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_event_trigger WHERE evtname = 'countersign_capture_ddl') THEN
        CREATE EVENT TRIGGER countersign_capture_ddl ON ddl_command_start
        WHEN TAG IN ('ALTER TABLE', 'ALTER FOREIGN TABLE', 'ALTER TYPE', 'ALTER EXTENSION', 'DROP TABLE', 'DROP FOREIGN TABLE',
                     'DROP VIEW', 'DROP MATERIALIZED VIEW', 'DROP SEQUENCE', 'DROP FUNCTION', 'DROP ROUTINE', 'DROP AGGREGATE',
                     'DROP TYPE', 'DROP DOMAIN', 'DROP EXTENSION', 'DROP OWNED', 'DROP OPERATOR', 'DROP COLLATION',
                     'DROP TEXT SEARCH CONFIGURATION')
        EXECUTE FUNCTION countersign_private.release_for_command();
        -- Some migrations set session_replication_role, to keep the application's own triggers quiet.
        ALTER EVENT TRIGGER countersign_capture_ddl ENABLE ALWAYS;
    END IF;
EXCEPTION WHEN insufficient_privilege THEN
    NULL;
END $$;
