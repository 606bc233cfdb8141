-- What a build needs to know of the types that a query gives, and of the indexes that it has made.

-- For each type: its schema, its name, and how it is written.
CREATE OR REPLACE FUNCTION countersign_private.named_types(types oid[]) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT to_jsonb(ARRAY(
        SELECT ARRAY[n.nspname::text, t.typname::text, format_type(t.oid, NULL)]
        FROM unnest(types) WITH ORDINALITY AS wanted (id, position)
        JOIN pg_type t ON t.oid = wanted.id JOIN pg_namespace n ON n.oid = t.typnamespace ORDER BY position))
$$;

-- An index that a build has made with CREATE INDEX, on a table that is still the agent's. Null for any other name.
CREATE OR REPLACE FUNCTION countersign_private.built_index(agent bigint, build_schema text, index_name text) RETURNS jsonb
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'oid', c.oid::bigint, 'name', c.oid::regclass::text, 'table', t.relname,
        'needed', i.indisreplident OR EXISTS (SELECT FROM pg_constraint WHERE conindid = c.oid))
    FROM countersign_private.built(agent) AS b JOIN pg_class t ON t.oid = b.relation
    JOIN pg_index i ON i.indrelid = t.oid JOIN pg_class c ON c.oid = i.indexrelid
    WHERE b.column_name IS NULL AND b.schema_name = build_schema AND c.relname = index_name::name
      AND obj_description(c.oid, 'pg_class') = countersign_private.build_comment()
$$;
