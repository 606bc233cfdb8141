-- Reads a reply with features/messages/inbound.py, for record_inbound().

CREATE OR REPLACE FUNCTION countersign_private.read_inbound(sender bytea, body bytea, region text) RETURNS jsonb
LANGUAGE plpython3u SET search_path = pg_catalog, pg_temp AS $$
if "inbound" not in SD:
    SD["inbound"] = {{load}}("features.messages.inbound")
return SD["inbound"].read(sender, body, region)
$$;
