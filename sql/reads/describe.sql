-- What describe_schema shows.

CREATE OR REPLACE FUNCTION countersign_private.list_tables(
    agent bigint, person oid, search text, most integer
) RETURNS jsonb LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    needle text := lower(search);
BEGIN
    RETURN (
        WITH found AS (
            SELECT s.relation, s.relation::text AS name FROM countersign.scope_tables s
            WHERE s.agent_id = agent AND has_any_column_privilege(person, s.relation, 'SELECT')
              AND (needle IS NULL OR strpos(lower(s.relation::text), needle) > 0
                   OR strpos(lower(obj_description(s.relation, 'pg_class')), needle) > 0
                   OR CASE WHEN EXISTS (SELECT FROM pg_attribute
                                        WHERE attrelid = s.relation AND strpos(lower(attname), needle) > 0)
                      THEN EXISTS (
                          SELECT FROM countersign_private.scope_entry(agent, s.relation) AS entry,
                                      jsonb_array_elements_text(coalesce(entry->'with_masked', entry->'read')) AS visible
                          WHERE strpos(lower(visible), needle) > 0) END))
        SELECT jsonb_build_object('total', (SELECT count(*) FROM found), 'tables', ARRAY(
            SELECT jsonb_build_array(entry, left(obj_description(relation, 'pg_class'), 200))
            FROM (SELECT * FROM found ORDER BY name LIMIT most) AS page,
                 countersign_private.scope_entry(agent, page.relation) AS entry
            WHERE entry IS NOT NULL ORDER BY name)));
END $$;

-- Whether the scope allows any of these verbs (insert, update, delete) on any table.
CREATE OR REPLACE FUNCTION countersign_private.writes_any_table(agent bigint, verbs text[]) RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM countersign.scope_tables s, unnest(verbs) AS verb,
                    countersign_private.granted(countersign_private.grant_holder(s), s.relation) AS grants
        WHERE s.agent_id = agent AND grants->verb NOT IN ('[]', 'false'))
$$;

CREATE OR REPLACE FUNCTION countersign_private.describe_table(agent bigint, wanted oid) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    entry jsonb := countersign_private.scope_entry(agent, wanted);
    visible jsonb := entry->'read';
BEGIN
    RETURN jsonb_build_object(
        'comment', obj_description(wanted, 'pg_class'),
        'columns', ARRAY(
            SELECT jsonb_strip_nulls(CASE WHEN entry->'masks' ? c.attname THEN jsonb_build_object(
                'name', c.attname, 'type', 'text', 'nullable', NOT c.attnotnull, 'mask', entry->'masks'->c.attname,
                'comment', col_description(wanted, c.attnum)
            ) ELSE jsonb_build_object(
                'name', c.attname, 'type', format_type(c.atttypid, c.atttypmod), 'nullable', NOT c.attnotnull,
                'default', CASE WHEN c.attidentity <> '' THEN 'identity'
                                WHEN c.attgenerated = '' THEN pg_get_expr(d.adbin, d.adrelid) END,
                'generated', nullif(c.attgenerated <> '', false), 'comment', col_description(wanted, c.attnum),
                'values', (SELECT jsonb_agg(enumlabel ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = c.atttypid)) END)
            FROM pg_attribute c LEFT JOIN pg_attrdef d ON d.adrelid = c.attrelid AND d.adnum = c.attnum
            WHERE c.attrelid = wanted AND (visible ? c.attname OR entry->'masks' ? c.attname) ORDER BY c.attnum),
        'primary_key', coalesce((
            SELECT names FROM pg_constraint, countersign_private.column_names(wanted, conkey) AS names
            WHERE conrelid = wanted AND contype = 'p' AND visible ?& names), '{}'),
        'unique_keys', ARRAY(
            SELECT to_jsonb(names) FROM pg_index,
                 countersign_private.column_names(wanted, (indkey::smallint[])[0:indnkeyatts - 1]) AS names
            WHERE indrelid = wanted AND indisunique AND NOT indisprimary AND indpred IS NULL AND indexprs IS NULL
              AND visible ?& names ORDER BY names),
        'foreign_keys', ARRAY(
            SELECT DISTINCT jsonb_build_object('columns', k->'columns', 'references', parent->'name',
                                               'referenced_columns', k->'parent_columns')
            FROM jsonb_array_elements(countersign_private.foreign_keys(wanted)) AS k,
                 countersign_private.scope_entry(agent, (k->>'parent')::oid) AS parent
            WHERE visible @> (k->'columns') AND parent->'read' @> (k->'parent_columns')));
END $$;
