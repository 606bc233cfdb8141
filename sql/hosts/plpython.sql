-- The plpython host's way from SQL into the Python package. The package's folder is written here at install and never
-- read from a setting, which any role could SET.

CREATE OR REPLACE FUNCTION countersign_private.door(tool text, caller bytea, arguments bytea[]) RETURNS text
LANGUAGE plpython3u SET search_path = pg_catalog, pg_temp AS $$
if "doors" not in SD:
    SD["doors"] = {{load}}("hosts.plpython.doors")
return SD["doors"].answer(tool, caller, arguments)
$$;

CREATE OR REPLACE FUNCTION countersign_private.operate(operation text, arguments jsonb) RETURNS jsonb
LANGUAGE plpython3u SET search_path = pg_catalog, pg_temp SET standard_conforming_strings = on
SET client_min_messages = warning AS $$
if "doors" not in SD:
    SD["doors"] = {{load}}("hosts.plpython.doors")
return SD["doors"].administer(operation, arguments)
$$;

-- Raises an operation's error from here, since PL/Python would put the name of an exception before its message.
CREATE OR REPLACE FUNCTION countersign_private.administration(operation text, arguments jsonb DEFAULT '{}') RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    reply jsonb := countersign_private.operate(operation, arguments);
    hint text := coalesce(nullif(reply->>'hint', ''), 'Nothing was changed.');
BEGIN
    IF reply ? 'sqlstate' AND reply->>'detail' IS NOT NULL THEN
        RAISE USING ERRCODE = reply->>'sqlstate', MESSAGE = reply->>'message', HINT = hint, DETAIL = reply->>'detail';
    ELSIF reply ? 'sqlstate' THEN
        RAISE USING ERRCODE = reply->>'sqlstate', MESSAGE = reply->>'message', HINT = hint;
    END IF;
    RETURN reply;
END $$;

-- Bytes, because PL/Python would raise on text that is not UTF-8 before the call could be logged.
-- Cut a little past the largest limit, so that a gigabyte is refused without being copied.
CREATE OR REPLACE FUNCTION countersign_private.argument(value text) RETURNS bytea
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN convert_to(substr(value, 1, {{argument_bytes}} + 1),
                      CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END);
END $$;

-- For a worker on a standby, whose process is out of the host's reach. A standby may lack the package's files, so the
-- source stands here.
CREATE OR REPLACE FUNCTION countersign_private.limit_own_memory(megabytes integer) RETURNS void
LANGUAGE plpython3u SET search_path = pg_catalog, pg_temp AS $$
import os, types
memory = types.ModuleType("memory")
exec({{memory_source}}, vars(memory))
memory.limit(os.getpid(), megabytes)
$$;
