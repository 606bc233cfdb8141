-- Drops the functions that an older version made and this one has not written again.
-- The entry points' wrappers go too, and are made afresh next. It must come before the grants, which touch every
-- function's row, so that all would look new.

DO $$
DECLARE
    stale text := (
        SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
        WHERE pronamespace = ANY ('{countersign, countersign_private, countersign_worker, countersign_scope}'::regnamespace[]::oid[])
          AND proname !~ '^run_as_'
          AND age(xmin) > age((SELECT xmin FROM pg_proc WHERE oid = 'countersign_private.role_name'::regproc)));
BEGIN
    IF stale IS NOT NULL THEN
        EXECUTE 'DROP FUNCTION ' || stale;
    END IF;
END $$;
