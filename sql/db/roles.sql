-- The names of the toolkit's roles, and what counts as the application's.

CREATE OR REPLACE FUNCTION countersign_private.role_name(purpose text, agent_id bigint DEFAULT NULL) RETURNS text
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT '{{prefix}}_' || purpose || coalesce('_' || agent_id::text, '')
$$;

CREATE OR REPLACE FUNCTION countersign_private.ensure_role(role_name text, attributes text DEFAULT '') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regrole(quote_ident(role_name)) IS NULL THEN
        EXECUTE format('CREATE ROLE %I NOLOGIN %s', role_name, attributes);
    END IF;
END $$;

SELECT countersign_private.ensure_role(countersign_private.role_name(purpose))
FROM unnest(ARRAY['agents', 'approvers', 'analysts', 'recorder']) AS purpose;

CREATE OR REPLACE FUNCTION countersign_private.is_application_schema(schema_name name) RETURNS boolean
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT schema_name !~ '^(pg_.*|information_schema|countersign(_private|_worker|_scope)?)$'
$$;
