-- An administrator who is no superuser acts through memberships: in each person, whose runner it makes, and in the
-- owner of each table and schema, on which it grants and puts triggers.

-- Raises, with every GRANT that is missing: for these people and tables, and for those of the policy in force.
CREATE OR REPLACE FUNCTION countersign_private.require_memberships(people oid[] DEFAULT '{}', tables oid[] DEFAULT '{}')
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    by_grant boolean := current_setting('server_version_num')::integer >= 160000;
    fixes text;
BEGIN
    IF (SELECT rolsuper FROM pg_roles WHERE rolname = current_user) THEN
        RETURN;
    END IF;
    people := people || ARRAY(SELECT proowner FROM pg_proc
                              WHERE pronamespace = 'countersign_private'::regnamespace AND proname ~ '^run_as_person_');
    tables := tables || ARRAY(SELECT relation::oid FROM countersign.scope_tables
                              UNION SELECT relation FROM countersign.filter_anchors
                              UNION SELECT tgrelid FROM pg_trigger WHERE tgfoid = 'countersign_private.capture'::regproc);
    WITH needed (id, is_person, kind, object) AS (
        SELECT id, true, NULL, NULL FROM unnest(people) AS id
        UNION SELECT relowner, false, 'TABLE', oid::regclass::text FROM pg_class WHERE oid = ANY (tables)
        UNION SELECT nspowner, false, 'SCHEMA', n.oid::regnamespace::text
        FROM pg_namespace n JOIN pg_class c ON c.relnamespace = n.oid
        WHERE c.oid = ANY (tables) AND NOT has_schema_privilege('public', n.oid, 'USAGE')
          AND NOT has_schema_privilege(n.oid, 'USAGE WITH GRANT OPTION'))
    SELECT string_agg(DISTINCT CASE
        -- Nobody is made a member of a superuser.
        WHEN r.rolsuper THEN format('ALTER %s %s OWNER TO %I;', kind, object, current_user)
        WHEN NOT by_grant THEN format('GRANT %I TO %I;', r.rolname, current_user)
        ELSE format('GRANT %I TO %I WITH %sINHERIT TRUE, SET TRUE;', r.rolname, current_user,
                    CASE WHEN r.oid = ANY (people) AND lacks_admin THEN 'ADMIN TRUE, ' END) END, E'\n')
    INTO fixes
    FROM needed JOIN pg_roles r ON r.oid = id,
         LATERAL (SELECT by_grant AND NOT pg_has_role(r.oid, 'MEMBER WITH ADMIN OPTION')) AS options (lacks_admin)
    WHERE NOT (r.rolsuper AND is_person) AND (NOT pg_has_role(r.oid, 'USAGE') OR (
        is_person AND (lacks_admin OR NOT pg_has_role(r.oid, CASE WHEN by_grant THEN 'SET' ELSE 'MEMBER' END))));
    IF fixes IS NOT NULL THEN
        RAISE USING ERRCODE = 'CS005', DETAIL = fixes,
            MESSAGE = format('%I lacks a membership or an ownership that this needs. Nothing was changed.', current_user),
            HINT = 'Have the statements above run by a role that may, and try again.';
    END IF;
END $$;
