-- Who has opted out, as the application reports it.

SELECT countersign_private.ensure_role(countersign_private.role_name('inbound'));

-- One side's own form must be among the other's, so two numbers that both name their country match only if equal.
CREATE OR REPLACE FUNCTION countersign_private.opt_outs_of(forms jsonb) RETURNS SETOF text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    wanted text[] := ARRAY(SELECT jsonb_array_elements_text(forms));
BEGIN
    RETURN QUERY SELECT contact FROM countersign.opt_outs WHERE contact = ANY (wanted) OR spellings @> ARRAY[wanted[1]];
END $$;

CREATE OR REPLACE FUNCTION countersign_private.read_inbound(sender bytea, body bytea, region text) RETURNS jsonb
LANGUAGE plpython3u SET search_path = pg_catalog, pg_temp AS $$
if "inbound" not in SD:
    SD["inbound"] = {{load}}("features.messages.inbound")
return SD["inbound"].read(sender, body, region)
$$;

CREATE OR REPLACE FUNCTION countersign.record_inbound(sender text, text text) RETURNS jsonb
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    said jsonb;
BEGIN
    -- An agent's person may be the application's role, and its writes may fire a trigger that calls this.
    IF session_user = countersign_private.role_name('worker')
       OR EXISTS (SELECT FROM countersign.agents WHERE login = to_regrole(quote_ident(session_user))) THEN
        RAISE insufficient_privilege USING MESSAGE = 'record_inbound is for the application, and never for an agent';
    END IF;
    said := countersign_private.read_inbound(
        countersign_private.argument(left(sender, 1000)), countersign_private.argument(left(text, 10000)),
        (SELECT options->'messaging'->>'phone_region' FROM countersign.installation));
    IF said->>'action' = 'stop' THEN
        INSERT INTO countersign.opt_outs AS o (contact, spellings)
        VALUES (said->>'contact', ARRAY(SELECT jsonb_array_elements_text(said->'spellings')))
        ON CONFLICT (contact) DO UPDATE SET spellings = o.spellings || excluded.spellings
        WHERE NOT o.spellings @> excluded.spellings;
    ELSIF said->>'action' = 'start' THEN
        DELETE FROM countersign.opt_outs WHERE contact = ANY (ARRAY(SELECT countersign_private.opt_outs_of(said->'spellings')));
    END IF;
    RETURN said - 'spellings';
END $$;
COMMENT ON FUNCTION countersign.record_inbound IS
    'Applies STOP, UNSUBSCRIBE or START from an email address or a phone number, for all agents. The text is not kept.';
