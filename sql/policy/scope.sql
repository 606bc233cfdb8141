-- An agent's scope, read afresh from the grants on every call.

-- Read from the ACL itself: has_column_privilege() would count what PUBLIC holds.
CREATE OR REPLACE FUNCTION countersign_private.granted(holder oid, relation oid) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT jsonb_build_object(
            'read', coalesce(jsonb_agg(attname ORDER BY attnum) FILTER (WHERE privilege_type = 'SELECT'), '[]'),
            'insert', coalesce(jsonb_agg(attname ORDER BY attnum) FILTER (WHERE privilege_type = 'INSERT'), '[]'),
            'update', coalesce(jsonb_agg(attname ORDER BY attnum) FILTER (WHERE privilege_type = 'UPDATE'), '[]'),
            'delete', EXISTS (SELECT FROM pg_class c, aclexplode(c.relacl) g
                              WHERE c.oid = relation AND g.grantee = holder AND g.privilege_type = 'DELETE'))
        FROM pg_attribute, aclexplode(attacl)
        WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND grantee = holder);
END $$;

-- The scope role holds nothing on a filtered table, so that a missed rewrite is denied. Another role keeps those grants.
CREATE OR REPLACE FUNCTION countersign_private.grant_holder(entry countersign.scope_tables) RETURNS oid
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN to_regrole('{{prefix}}_' || CASE WHEN entry.row_filter IS NULL THEN 'scope_' ELSE 'filtered_' END
                      || entry.agent_id);
END $$;

-- One table of the scope. What the person can't read counts as hidden.
CREATE OR REPLACE FUNCTION countersign_private.scope_entry(agent bigint, wanted oid) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    t record;
    columns record;
BEGIN
    SELECT s AS entry, (SELECT person FROM countersign.agents WHERE id = agent), c.relkind, c.relnamespace, c.relowner,
           c.relhassubclass, c.relrowsecurity, c.relacl, countersign_private.grant_holder(s) AS holder
    INTO t FROM countersign.scope_tables s, pg_class c
    WHERE s.agent_id = agent AND s.relation = wanted::regclass AND c.oid = wanted;
    -- A superuser's grants are recorded as the owner's.
    SELECT bool_or(granted) AS listed,
           coalesce(array_agg(attname) FILTER (WHERE granted AND allowed), '{}') AS visible,
           coalesce(array_agg(attname) FILTER (WHERE (granted AND allowed) IS NOT TRUE), '{}') AS hidden,
           coalesce(array_agg(attname) FILTER (WHERE attacl @> makeaclitem(t.holder, t.relowner, 'INSERT', false)), '{}') AS inserts,
           coalesce(array_agg(attname) FILTER (WHERE attacl @> makeaclitem(t.holder, t.relowner, 'UPDATE', false)), '{}') AS updates
    INTO columns
    FROM (SELECT attname, attacl, attacl @> makeaclitem(t.holder, t.relowner, 'SELECT', false) AS granted,
                 has_column_privilege(t.person, wanted, attnum, 'SELECT') AS allowed
          FROM pg_attribute WHERE attrelid = wanted AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS a;
    IF columns.listed IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    RETURN jsonb_build_object(
        'id', (t.entry).id, 'oid', wanted::bigint, 'name', wanted::regclass, 'kind', t.relkind,
        'schema', t.relnamespace::regnamespace, 'has_children', t.relhassubclass, 'row_security', t.relrowsecurity,
        'read', columns.visible, 'hidden', columns.hidden, 'insert', columns.inserts, 'update', columns.updates,
        'delete', t.relacl @> makeaclitem(t.holder, t.relowner, 'DELETE', false) IS TRUE,
        'key', CASE WHEN columns.hidden <> '{}' OR (t.entry).row_filter IS NOT NULL
                    THEN countersign_private.key_columns(wanted) ELSE '{}' END,
        'row_filter', (t.entry).row_filter, 'filter_alias', (t.entry).filter_alias,
        'gate', (t.entry).gate, 'hold_dry_run', (t.entry).hold_dry_run,
        'problem', CASE WHEN (t.entry).row_filter IS NOT NULL AND NOT countersign_private.filter_holds(t.entry)
                        THEN 'its row filter no longer fits the table'
                        WHEN t.relkind IN ('v', 'm') AND NOT (t.entry).trusted
                        THEN countersign_private.view_exposure(agent, wanted)
                        WHEN t.relrowsecurity THEN countersign_private.session_user_policy(wanted) END);
END $$;

-- session_user is the worker while an agent's SQL runs, so such a policy would judge the wrong role.
CREATE OR REPLACE FUNCTION countersign_private.session_user_policy(relation oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT format('its row-level security policy %I depends on session_user', p.polname) FROM pg_policy p
        WHERE p.polrelid = relation AND concat(
            pg_get_expr(p.polqual, relation), ' ', pg_get_expr(p.polwithcheck, relation), ' ',
            (SELECT string_agg(coalesce(pg_get_function_sqlbody(f.oid), f.prosrc), ' ')
             FROM pg_depend d JOIN pg_proc f ON f.oid = d.refobjid
             WHERE d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_proc'::regclass)
        ) ~* '\msession_user\M'
        LIMIT 1);
END $$;

-- What a view would show that the scope withholds, if anything. Asked at each use, since a view can be replaced.
CREATE OR REPLACE FUNCTION countersign_private.view_exposure(agent bigint, view_id oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    used record;
    entry jsonb;
    problem text;
BEGIN
    FOR used IN
        SELECT c.oid, c.relkind, array_agg(a.attname::text) AS columns,
               bool_or(r.ev_action::text LIKE '%:varattno 0 %') AS whole_row
        FROM pg_rewrite r
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_class'::regclass
        JOIN pg_class c ON c.oid = d.refobjid AND c.oid <> view_id AND c.relkind <> 'c'
        LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid
        WHERE r.ev_class = view_id GROUP BY 1, 2 ORDER BY 1
    LOOP
        entry := countersign_private.scope_entry(agent, used.oid);
        problem := CASE
            WHEN entry IS NULL AND used.relkind IN ('v', 'm') THEN countersign_private.view_exposure(agent, used.oid)
            WHEN entry IS NULL THEN format('it reads %s, which is not in the scope', used.oid::regclass)
            WHEN entry->>'row_filter' IS NOT NULL THEN format('it reads %s past its row filter', used.oid::regclass)
            WHEN entry->'hidden' ?| used.columns OR (used.whole_row AND entry->'hidden' <> '[]')
                THEN format('it reads a hidden column of %s', used.oid::regclass)
            ELSE entry->>'problem' END;
        IF problem IS NOT NULL THEN
            RETURN problem;
        END IF;
    END LOOP;
    RETURN (
        SELECT format('it calls %s, which could read anything', f.oid::regproc) FROM pg_rewrite r
        JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = r.oid AND d.refclassid = 'pg_proc'::regclass
        JOIN pg_proc f ON f.oid = d.refobjid AND f.provolatile <> 'i'
        JOIN countersign.agents a ON a.id = agent
        WHERE r.ev_class = view_id
          AND NOT a.options->'functions' ? format('%s.%I', f.pronamespace::regnamespace, f.proname)
        LIMIT 1);
END $$;

-- The person's own rights can shrink while the policy stays as it is.
CREATE OR REPLACE FUNCTION countersign_private.still_reads(agent bigint, reads jsonb) RETURNS boolean
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT EXISTS (SELECT FROM jsonb_each(reads)
                       WHERE (countersign_private.scope_entry(agent, to_regclass(key))->'read' @> value) IS NOT TRUE)
$$;
