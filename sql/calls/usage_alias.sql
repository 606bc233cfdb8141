-- The usage statistics once more, in the first schema on the database's search path, so that an analyst sets none.

DO $$
DECLARE
    path text := coalesce(
        (SELECT substr(setting, length('search_path=') + 1) FROM pg_db_role_setting, unnest(setconfig) AS setting
         WHERE setrole = 0 AND setting LIKE 'search\_path=%'
           AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())), 'public');
    home regnamespace := (
        SELECT to_regnamespace(trim(name)) FROM string_to_table(path, ',') AS name
        WHERE trim(name) NOT IN ('', '""', 'pg_catalog') AND to_regnamespace(trim(name)) IS NOT NULL LIMIT 1);
    alias text := home || '.prio_mcp_usage_statistics';
BEGIN
    IF home IS NULL OR home = 'countersign'::regnamespace THEN
        RETURN;
    END IF;
    IF to_regclass(alias) IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_rewrite r JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid
        WHERE r.ev_class = to_regclass(alias) AND d.refobjid = 'countersign.prio_mcp_usage_statistics'::regclass
    ) THEN
        RAISE duplicate_table USING MESSAGE = format('%s already exists, and is not Countersign''s.', alias),
                                    HINT = 'Rename it, then install again.';
    END IF;
    IF NOT has_schema_privilege(home, 'CREATE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('%I may not create %s. Nothing was changed.', current_user, alias),
            HINT = format('Have this run, and install again: GRANT USAGE, CREATE ON SCHEMA %s TO %I;', home, current_user);
    END IF;
    EXECUTE format('CREATE OR REPLACE VIEW %s WITH (security_invoker) AS TABLE countersign.prio_mcp_usage_statistics', alias);
END $$;
