-- All that agentctl administers. None is granted to anyone: they are for a superuser.

-- Every change of policy, switch or key goes through here. See read_standing for what the row lock gives.
CREATE OR REPLACE FUNCTION countersign_private.record_event(kind text, changes text[], source text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_version bigint;
BEGIN
    UPDATE countersign.installation SET policy_version = policy_version + 1 RETURNING policy_version INTO new_version;
    INSERT INTO countersign.policy_events (policy_version, kind, changes, policy_source)
    VALUES (new_version, kind, changes, source);
    RETURN new_version;
END $$;

CREATE OR REPLACE FUNCTION countersign.set_switch(is_on boolean, name text DEFAULT 'all') RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM countersign.switches s WHERE s.name = set_switch.name) THEN
        RAISE invalid_parameter_value USING MESSAGE = format('There is no switch named %L.', name),
            HINT = 'The switches are ' || (SELECT string_agg(s.name, ', ' ORDER BY s.name) FROM countersign.switches s) || '.';
    END IF;
    IF NOT is_on THEN
        PERFORM countersign_private.evict_lock_holders();
    END IF;
    UPDATE countersign.switches s SET is_on = set_switch.is_on
    WHERE s.name = set_switch.name AND s.is_on IS DISTINCT FROM set_switch.is_on;
    IF FOUND THEN
        PERFORM countersign_private.record_event(
            'switch', ARRAY[format('switch %s %s', name, CASE WHEN is_on THEN 'on' ELSE 'off' END)]);
    END IF;
    RETURN jsonb_build_object('ok', true, 'switches', (SELECT jsonb_object_agg(s.name, s.is_on) FROM countersign.switches s));
END $$;

CREATE OR REPLACE FUNCTION countersign.status() RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'ok', true, 'version', version, 'database', current_database(), 'policy_version', policy_version,
        'switches', (SELECT jsonb_object_agg(name, is_on) FROM countersign.switches),
        'waiting', (SELECT count(*) FROM countersign.pending_proposals),
        'agents', ARRAY(
            SELECT jsonb_build_object(
                'name', a.name, 'login', pg_get_userbyid(a.login), 'person', facts->'person', 'write', a.write_mode,
                'key', facts->'key', 'key_expires_at', a.key_expires_at,
                'tables', (SELECT count(*) FROM countersign.scope_tables WHERE agent_id = a.id),
                'writes_this_hour', coalesce(facts->'spent'->'writes_per_hour', '0'),
                'writes_per_hour', a.limits->'writes_per_hour')
            FROM countersign.agents a, countersign_private.agent_facts(a.id) AS facts
            WHERE a.retired_at IS NULL ORDER BY a.name))
    FROM countersign.installation
$$;

CREATE OR REPLACE FUNCTION countersign.apply_policy(policy text, dry_run boolean DEFAULT false) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
    SELECT countersign_private.administration('apply_policy', jsonb_build_object('source', policy, 'dry_run', dry_run))
$$;

CREATE OR REPLACE FUNCTION countersign.export_policy() RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object('ok', true, 'policy', policy_source) FROM countersign.installation
$$;

CREATE OR REPLACE FUNCTION countersign.draft_policy(person text DEFAULT NULL, agent text DEFAULT 'reader') RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT countersign_private.administration('draft_policy', jsonb_build_object('person', person, 'agent', agent))
$$;

CREATE OR REPLACE FUNCTION countersign.create_key(
    agent text, accept_public boolean DEFAULT false, valid_for interval DEFAULT NULL
) RETURNS jsonb LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT countersign_private.administration('create_key', jsonb_build_object(
        'agent', agent, 'accept_public', accept_public, 'valid_for', valid_for))
$$;

CREATE OR REPLACE FUNCTION countersign.revoke_key(agent text) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT countersign_private.administration('revoke_key', jsonb_build_object('agent', agent))
$$;

CREATE OR REPLACE FUNCTION countersign.doctor() RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp SET lock_timeout = '500ms' AS $$
    SELECT countersign_private.administration('doctor')
$$;

-- A query as PostgreSQL prints it, with the names that it found in these schemas written out.
CREATE OR REPLACE FUNCTION countersign_private.print_query(query text, schemas text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET "DateStyle" = ISO AS $$
DECLARE
    printed text;
BEGIN
    PERFORM set_config('search_path', schemas || ', pg_temp', true);
    EXECUTE pg_catalog.concat('CREATE VIEW countersign_scope.printed AS ', query);
    PERFORM pg_catalog.set_config('search_path', 'pg_catalog, pg_temp', true);
    printed := pg_get_viewdef('countersign_scope.printed');
    DROP VIEW countersign_scope.printed;
    RETURN printed;
END $$;

CREATE OR REPLACE FUNCTION countersign_private.setting_problem(name text, value text) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM set_config(name, value, true);
    RAISE USING ERRCODE = 'CS000';  -- takes the setting back
EXCEPTION
    WHEN SQLSTATE 'CS000' THEN RETURN NULL;
    WHEN OTHERS THEN RETURN SQLERRM;
END $$;
